//! `shoal status`: the cluster's health on one screen.

use anyhow::Result;
use shoal_monitor::{Liveness, MonitorRole, PgCounts, Status};

use crate::session::Session;
use crate::terminal::{counted, percent, printable, size};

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
    let line = |(label, text): &(_, String)| format!("{label:<9} {}\n", printable(text.as_bytes()));
    lines.iter().map(line).collect()
}

fn groups(pgs: PgCounts) -> String {
    let PgCounts { total, active, unknown, peering, waiting, halted, .. } = pgs;
    let others =
        [(peering, "peering"), (waiting, "waiting"), (halted, "halted"), (unknown, "unknown")];
    let others = others.iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, state)| format!(", {count} {state}")).collect();
    format!("{active} of {total} active{others}")
}
