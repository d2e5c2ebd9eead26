//! `shoal bench`: measures a cluster, and shows and compares the reports.

mod files;
mod load;
mod tables;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use shoal_bench::{Job, Kind, built_in};

use self::load::{Baselines, Load};
use crate::session::Session;

#[derive(Args)]
pub struct Bench {
    /// [default: all]
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    load: Load,
    /// Also write the report here, as JSON
    #[arg(short, long, global = true, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write the report here, as a page with charts
    #[arg(long, global = true, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Verb {
    /// The baselines, and then objects, images and S3
    All,
    /// Each disk, on its free space, and the network between each pair of nodes
    Baseline,
    /// Native objects
    Object,
    /// Images
    Image,
    /// S3, at this cluster or at any other endpoint
    S3,
    /// The jobs that a TOML file describes
    Run { file: PathBuf },
    /// List the built-in jobs
    Profiles,
    /// Show a stored report again
    Report { file: PathBuf },
    /// Show how the second of two stored reports differs from the first
    Compare { a: PathBuf, b: PathBuf },
}

impl Bench {
    pub async fn run(self, session: &Session) -> Result<()> {
        let everything = || [Kind::Object, Kind::Image, Kind::S3].into_iter().flat_map(built_in);
        let outputs = files::Outputs::check(self.output, self.html)?;
        let (baselines, jobs): (_, Vec<Job>) = match self.verb.unwrap_or(Verb::All) {
            Verb::All => (Baselines::Taken, everything().collect()),
            Verb::Baseline => (Baselines::Taken, Vec::new()),
            Verb::Object => (Baselines::IfAsked, built_in(Kind::Object)),
            Verb::Image => (Baselines::IfAsked, built_in(Kind::Image)),
            Verb::S3 => (Baselines::IfAsked, built_in(Kind::S3)),
            Verb::Run { file } => (Baselines::IfAsked, files::read_jobs(&file)?),
            Verb::Profiles => {
                let jobs = self.load.choose(everything().collect())?;
                let names: Vec<_> = jobs.iter().map(Job::name).collect();
                return session.show(&names, || names.join("\n") + "\n");
            }
            Verb::Report { file } => {
                let report = files::read_report(&file)?;
                outputs.write(&report)?;
                return session.show(&report, || tables::report(&report));
            }
            Verb::Compare { a, b } => {
                let changes =
                    shoal_bench::compare(&files::read_report(&a)?, &files::read_report(&b)?);
                return session.show(&changes, || tables::comparison(&changes));
            }
        };
        // What was measured before a failure is still worth having.
        let (report, ending) = self.load.measure(session, baselines, jobs).await?;
        if ending.is_ok() || !report.jobs.is_empty() || !report.disks.is_empty() {
            let written = outputs.write(&report);
            let shown = session.show(&report, || tables::report(&report));
            return ending.and(written).and(shown);
        }
        ending
    }
}
