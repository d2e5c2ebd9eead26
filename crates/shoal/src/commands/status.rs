//! `shoal status`: the cluster's health on one screen.

use anyhow::Result;
use shoal_monitor::{Liveness, MonitorRole, PgCounts, Status};

use super::pool::describe_progress;
use crate::session::Session;
use crate::terminal::{counted, percent, printable, size, span};

pub async fn run(session: &Session) -> Result<()> {
    let status = session.monitors()?.status().await?;
    session.show(&status, || describe(&status))
}

fn describe(status: &Status) -> String {
    let Status { monitors, osds, pools, raw_used_bytes: used, raw_total_bytes: total, .. } = status;
    let mut lines = vec![
        ("cluster", format!("{}, epoch {}", status.cluster, status.epoch)),
        ("health", status.health.to_string()),
    ];
    for message in &status.messages {
        lines.push(("", format!("{}: {}", message.severity, message.summary)));
        lines.push(("", format!("  {}", message.remedy)));
    }
    let names = monitors.iter().map(|monitor| match monitor.role {
        MonitorRole::Follower if monitor.in_quorum => monitor.name.clone(),
        MonitorRole::Follower => format!("{} (down)", monitor.name),
        role => format!("{} ({role})", monitor.name),
    });
    let names = names.collect::<Vec<_>>().join(", ");
    let in_quorum = monitors.iter().filter(|monitor| monitor.in_quorum).count();
    let up = osds.iter().filter(|osd| osd.liveness == Liveness::Up).count();
    let placed = osds.iter().filter(|osd| osd.is_in).count();
    let objects = counted(pools.iter().map(|pool| pool.objects).sum::<u64>(), "object");
    let stored = size(pools.iter().map(|pool| pool.stored_bytes).sum());
    lines.extend([
        ("monitors", format!("{in_quorum} of {} in quorum: {names}", monitors.len())),
        ("osds", format!("{up} of {} up, {placed} in", osds.len())),
        ("groups", groups(status.pgs)),
        ("data", format!("{}, {objects}, {stored}", counted(pools.len(), "pool"))),
        ("raw", format!("{} of {} used ({})", size(*used), size(*total), percent(*used, *total))),
    ]);
    lines.extend(recovery_lines(status));
    lines.extend(pools.iter().filter_map(describe_progress).map(|line| ("convert", line)));
    if status.scrub.pending_pgs > 0 {
        lines.push(("scrub", format!("{} to go", counted(status.scrub.pending_pgs, "group"))));
    }
    let line = |(label, text): &(_, String)| format!("{label:<9} {}\n", printable(text.as_bytes()));
    lines.iter().map(line).collect()
}

/// How much redundancy there is, and how far its restoration has come.
pub fn recovery_lines(status: &Status) -> Vec<(&'static str, String)> {
    let Status { recovery, pgs, pools, .. } = status;
    let objects: u64 = pools.iter().map(|pool| pool.objects).sum();
    let whole = objects.saturating_sub(recovery.degraded_objects);
    let mut copies = format!("{whole} of {} with all copies", counted(objects, "object"));
    if pgs.degraded > 0 {
        let (objects, bytes) = (recovery.degraded_objects, size(recovery.degraded_bytes));
        copies += &format!(", {objects} degraded ({bytes} lacking)");
    }
    if pgs.misplaced > 0 {
        let (objects, bytes) = (recovery.misplaced_objects, size(recovery.misplaced_bytes));
        copies += &format!(", {objects} misplaced ({bytes} to move)");
    }
    if pgs.active < pgs.total {
        copies += "; groups that are not active count as last reported";
    }
    let mut lines = vec![("copies", copies)];
    if let Some(permille) = recovery.progress_permille {
        let done = percent(permille.into(), 1000);
        let (bytes, rate) = (size(recovery.remaining_bytes), size(recovery.bytes_per_s));
        let left = recovery.remaining_s.map(|left| format!(", about {} left", span(left)));
        let left = left.unwrap_or_default();
        lines.push(("recovery", format!("{done} done, at most {bytes} to copy at {rate}/s{left}")));
    }
    lines
}

fn groups(pgs: PgCounts) -> String {
    let PgCounts { total, active, unknown, peering, waiting, halted, .. } = pgs;
    let others = [
        (peering, "peering"),
        (waiting, "waiting"),
        (halted, "halted"),
        (unknown, "unknown"),
        (pgs.clean, "clean"),
        (pgs.degraded, "degraded"),
        (pgs.unreadable, "unreadable"),
        (pgs.misplaced, "misplaced"),
        (pgs.recovering, "recovering"),
        (pgs.converting, "converting"),
    ];
    let others = others.iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, state)| format!(", {count} {state}")).collect();
    format!("{active} of {total} active{others}")
}
