//! Says in words what is wrong with a cluster, and what to do about it.

use std::cmp::Reverse;

use super::survey::Causes;
use crate::{Health, HealthMessage, Liveness, MonitorRole, OsdStatus, Status};

const NEARLY_FULL_PERCENT: u128 = 85;
/// A message names this many, and counts the rest.
const NAMES_MAX: usize = 8;

#[derive(Default)]
struct Messages(Vec<HealthMessage>);

/// The worst first. There is one whenever any placement group is not active.
pub fn messages(status: &Status, causes: &Causes, monitors_wanted: usize) -> Vec<HealthMessage> {
    let mut messages = Messages::default();
    messages.placement_groups(status, causes);
    messages.osds(status);
    messages.monitors(status, monitors_wanted);
    messages.0.sort_by_key(|message| Reverse(message.severity));
    messages.0
}

impl Messages {
    fn add(&mut self, severity: Health, code: &str, summary: String, remedy: impl Into<String>) {
        self.0.push(HealthMessage { severity, code: code.into(), summary, remedy: remedy.into() });
    }

    fn placement_groups(&mut self, status: &Status, causes: &Causes) {
        let pgs = status.pgs;
        let share = |count: u64| format!("{count} of {} placement groups", pgs.total);
        if let Some((pg, osd, reason)) = &causes.halted {
            let summary = format!(
                "{} halted to protect data; of {pg}, osd.{osd} says: {reason}",
                share(pgs.halted)
            );
            let remedy = format!(
                "keep every disk as it is, and read the log of osd.{osd}'s node for the cause"
            );
            self.add(Health::Error, "pg_halted", summary, remedy);
        }
        if pgs.waiting > 0 {
            let summary = format!("{} cannot serve until all members answer", share(pgs.waiting));
            let remedy = match list(causes.unreachable.iter().map(|osd| format!("osd.{osd}"))) {
                Some(osds) => format!("check the network between the other OSDs and {osds}"),
                None => "bring back the OSDs that are down".into(),
            };
            self.add(Health::Error, "pg_waiting", summary, remedy);
        }
        if pgs.peering > 0 {
            let summary = format!("{} peering", share(pgs.peering));
            self.add(
                Health::Warn,
                "pg_peering",
                summary,
                "wait a few seconds; if it lasts, read the nodes' logs",
            );
        }
        if pgs.unknown > 0 {
            let summary = format!("{} not yet reported on", share(pgs.unknown));
            self.add(Health::Warn, "pg_unknown", summary, "wait a few seconds");
        }
    }

    fn osds(&mut self, status: &Status) {
        let those = |test: fn(&OsdStatus) -> bool| {
            let osds = status.osds.iter().filter(|osd| test(osd));
            list(osds.map(|osd| format!("osd.{} on {}", osd.id, osd.node_name)))
        };
        if status.osds.is_empty() {
            self.add(
                Health::Warn,
                "no_osds",
                "the cluster has no OSDs".into(),
                "join a node that has disks",
            );
        }
        if let Some(osds) = those(|osd| osd.liveness == Liveness::Down) {
            let remedy = "start the node with `shoal node run`; if it runs, check its log, disks and network";
            self.add(Health::Warn, "osd_down", format!("down: {osds}"), remedy);
        }
        if let Some(osds) = those(|osd| osd.liveness == Liveness::Unknown) {
            self.add(
                Health::Warn,
                "osd_unknown",
                format!("yet to report: {osds}"),
                "wait a few seconds",
            );
        }
        if let Some(osds) = those(|osd| osd.full) {
            self.add(
                Health::Error,
                "osd_full",
                format!("full, and refusing new data: {osds}"),
                "delete data",
            );
        }
        let nearly_full = |osd: &OsdStatus| {
            !osd.full
                && u128::from(osd.used_bytes) * 100
                    > u128::from(osd.total_bytes) * NEARLY_FULL_PERCENT
        };
        if let Some(osds) = those(nearly_full) {
            let summary = format!("over {NEARLY_FULL_PERCENT}% full: {osds}");
            self.add(Health::Warn, "osd_nearly_full", summary, "delete data before it fills");
        }
    }

    fn monitors(&mut self, status: &Status, wanted: usize) {
        let voters =
            || status.monitors.iter().filter(|monitor| monitor.role != MonitorRole::Learner);
        let absent = voters().filter(|monitor| !monitor.in_quorum);
        if let Some(names) =
            list(absent.map(|monitor| format!("{} at {}", monitor.name, monitor.address)))
        {
            let remedy =
                "start the node with `shoal node run`; if it runs, check its log and network";
            self.add(
                Health::Warn,
                "monitor_down",
                format!("monitors out of the quorum: {names}"),
                remedy,
            );
        }
        if voters().count() < wanted {
            let summary = format!("voting monitors: {} of the {wanted} wanted", voters().count());
            let learners =
                status.monitors.iter().filter(|monitor| monitor.role == MonitorRole::Learner);
            let remedy = match wanted.saturating_sub(status.monitors.len()) {
                0 => {
                    let names =
                        list(learners.map(|monitor| monitor.name.clone())).unwrap_or_default();
                    format!("wait a few seconds; if it lasts, check that these nodes run: {names}")
                }
                missing => format!("add {missing} more with `shoal node join` on other hosts"),
            };
            self.add(Health::Warn, "monitors_few", summary, remedy);
        }
    }
}

/// `None` if there are no names.
fn list(mut names: impl Iterator<Item = String>) -> Option<String> {
    let shown: Vec<String> = names.by_ref().take(NAMES_MAX).collect();
    match names.count() {
        _ if shown.is_empty() => None,
        0 => Some(shown.join(", ")),
        rest => Some(format!("{} and {rest} more", shown.join(", "))),
    }
}
