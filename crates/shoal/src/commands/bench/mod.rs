//! `shoal bench`: measures a cluster, and shows and compares the reports.

mod bucket;
mod directory;
pub(super) mod files;
mod load;
mod store;
mod tables;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use shoal_bench::{FileJob, Job, Kind, Report, built_in};

use self::bucket::Bucket;
use self::directory::Directory;
use self::load::{Baselines, Load};
use self::store::Store;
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
    /// Millions of small objects in one bucket, measured as it grows. It can be resumed
    Bucket(Bucket),
    /// One OSD's store alone, filled with tiny objects as far as a disk allows
    Store(Store),
    /// Small files and a large one, in a directory of any file system
    File(Directory),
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
            Verb::File(place) => {
                return conclude(session, &outputs, place.measure(session, &self.load).await?);
            }
            Verb::Bucket(bucket) => return bucket.run(session, &self.load, &outputs).await,
            Verb::Store(store) => {
                return conclude(session, &outputs, store.measure(session, &self.load).await?);
            }
            Verb::Profiles => {
                let jobs = self.load.at_depths(everything().collect());
                let files = FileJob::all().into_iter().map(FileJob::name);
                let names = jobs.iter().map(Job::name).chain(files).collect();
                let names = self.load.only(names, String::clone)?;
                return session.show(&json!({ "names": names }), || names.join("\n") + "\n");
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
        conclude(session, &outputs, self.load.measure(session, baselines, jobs).await?)
    }
}

/// What was measured before a failure is still worth having.
fn conclude(
    session: &Session,
    outputs: &files::Outputs,
    (report, ending): (Report, Result<()>),
) -> Result<()> {
    if ending.is_err() && report.is_empty() {
        return ending;
    }
    let written = outputs.write(&report);
    let shown = session.show(&report, || tables::report(&report));
    ending.and(written).and(shown)
}
