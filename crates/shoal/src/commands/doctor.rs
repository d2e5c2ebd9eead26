//! `shoal doctor`: what slows the hosts down, and how to fix it.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use futures_util::{StreamExt, stream};
use shoal_client::Config;
use shoal_doctor::{Duty, Entry, Program, Report, Verdict};
use shoal_io::Address;
use shoal_placement::Node;

use crate::failure::one_line;
use crate::session::Session;
use crate::terminal::{counted, printable};

const VISITS_IN_FLIGHT: usize = 64;
const NODES_NAMED_MAX: usize = 8;

#[derive(Args)]
pub struct Doctor {
    /// Examine this host and all its disks and cards, as happens when there is no client file
    #[arg(long)]
    local: bool,
    /// Exit with 1 if anything needs fixing
    #[arg(long)]
    strict: bool,
}

impl Doctor {
    pub async fn run(self, session: &Session) -> Result<()> {
        let has_cluster =
            session.named_config().is_some() || Path::new(Config::DEFAULT_PATH).exists();
        let report = match has_cluster && !self.local {
            true => cluster(session).await.unwrap_or_else(|why| this_host(Some(&one_line(&why)))),
            false => this_host(None),
        };
        let shown = session.show(&report, || describe(&report));
        // First, since a closed pipe counts as success.
        ensure!(!self.strict || report.verdict == Verdict::Ok, "{}", tally(&report));
        shown
    }
}

fn this_host(obstacle: Option<&str>) -> Report {
    let examination = shoal_doctor::examine("/".as_ref(), &Program::this(), &Duty::default());
    Report::of_host(&rustix::system::uname().nodename().to_string_lossy(), examination, obstacle)
}

async fn cluster(session: &Session) -> Result<Report> {
    let (endpoint, monitors) = session.reach(&session.config()?);
    let map = monitors.latest_map().await?;
    let visit = async |node: &Node| {
        (node.name.clone(), shoal_bench::visit(&endpoint, Address::new(node.address, 0)).await)
    };
    let visits = stream::iter(map.nodes()).map(visit).buffered(VISITS_IN_FLIGHT);
    Ok(Report::of_cluster(&visits.collect::<Vec<_>>().await))
}

fn describe(report: &Report) -> String {
    let mut lines = Vec::new();
    for Entry { finding, nodes } in &report.findings {
        let place = match nodes.len() {
            all if all == report.nodes.len() => String::new(),
            ..=NODES_NAMED_MAX => format!("{}: ", nodes.join(", ")),
            all => format!("{} and {} more: ", nodes[0], all - 1),
        };
        lines.push(format!(
            "{:<8} {:<13} {place}{}",
            finding.verdict, finding.check, finding.summary
        ));
        lines.extend(finding.remedy.iter().map(|remedy| format!("{:<22} Fix: {remedy}", "")));
    }
    lines.extend([String::new(), format!("{}. Nothing was changed.", tally(report))]);
    lines.iter().map(|line| printable(line.as_bytes()) + "\n").collect()
}

fn tally(report: &Report) -> String {
    let faults = report.findings.iter().filter(|it| it.finding.verdict > Verdict::Ok).count();
    let place = match &report.nodes[..] {
        [only] => only.clone(),
        all => counted(all.len(), "node"),
    };
    format!("{} to fix on {place}", counted(faults, "thing"))
}
