//! Says in words what is wrong with a cluster, and what to do about it.

use std::cmp::Reverse;

use shoal_placement::{ClusterMap, Crush, Pool, Standing};

use super::deadlines::is_outage;
use super::survey::Causes;
use super::wording::{list, osd_list, quoted, size, span};
use crate::{
    Casualty, Health, HealthMessage, Liveness, MonitorRole, OsdStatus, SlowRequest, Status,
};

const NEARLY_FULL_PERCENT: u128 = 85;
const MAKE_ROOM: &str = "delete data, or add a disk with `shoal osd add`";

#[derive(Default)]
struct Messages(Vec<HealthMessage>);

/// The worst first. There is one whenever any placement group is not whole and unharmed, or has
/// not been active for more than a moment.
pub fn messages(
    status: &Status,
    map: &ClusterMap,
    causes: &Causes,
    monitors_wanted: usize,
) -> Vec<HealthMessage> {
    let mut messages = Messages::default();
    messages.harm(status, causes);
    messages.placement_groups(status, causes);
    messages.recovery(status, causes);
    messages.conversions(status);
    messages.osds(status);
    messages.slowness(status);
    messages.placement(status, map, causes);
    messages.monitors(status, monitors_wanted);
    messages.0.extend(super::upgrade::message(map));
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
            let mut summary = format!(
                "{} halted to protect data; of {pg}, osd.{osd} says: {reason}",
                share(pgs.halted)
            );
            let remedy = if causes.former_heirs.is_empty() {
                format!(
                    "keep every disk as it is, and read the log of osd.{osd}'s node for the cause"
                )
            } else {
                let heirs = osd_list(causes.former_heirs.iter().copied());
                summary += &format!(
                    "; it may have been handed over to {heirs} in an epoch that the rebuilt quorum \
                     has lost"
                );
                format!(
                    "keep the disks of {heirs}, which may hold its only copy; no command makes \
                     them members, so copy what can be read to a new pool, restore the rest from a \
                     backup, and only then remove this pool"
                )
            };
            self.add(Health::Error, "pg_halted", summary, remedy);
        }
        if pgs.waiting > 0 {
            let mut summary =
                format!("{} take no writes until more members answer", share(pgs.waiting));
            if pgs.unreadable > 0 {
                summary += &format!("; {} have too few shards up to be read", pgs.unreadable);
            }
            let remedy = match list(causes.unreachable.iter().map(|osd| format!("osd.{osd}"))) {
                Some(osds) => format!("check the network between the other OSDs and {osds}"),
                None if causes.absent.is_empty() => {
                    "wait for recovery, or add hosts until each pool has its min_size".into()
                }
                None => format!(
                    "bring back {}; `shoal osd remove` gives up one that is gone for good",
                    osd_list(causes.absent.iter().copied())
                ),
            };
            self.add(Health::Error, "pg_waiting", summary, remedy);
        }
        let peering = pgs.peering - causes.between_terms.peering;
        if peering > 0 {
            let summary = format!("{} peering", share(peering));
            self.add(
                Health::Warn,
                "pg_peering",
                summary,
                "wait a few seconds; if it lasts, read the nodes' logs",
            );
        }
        let unknown = pgs.unknown - causes.between_terms.unknown;
        if unknown > 0 {
            let summary = format!("{} not yet reported on", share(unknown));
            self.add(Health::Warn, "pg_unknown", summary, "wait a few seconds");
        }
    }

    fn harm(&mut self, status: &Status, causes: &Causes) {
        let name = |it: &Casualty| {
            let copy = it.osd.map(|osd| format!(" on osd.{osd}")).unwrap_or_default();
            format!("{} in pool {}{copy}", quoted(&it.object), it.pool)
        };
        if let Some(names) = list(status.lost.iter().map(name)) {
            let summary = format!(
                "objects with no good copy of some bytes, at least {}: {names}",
                causes.lost
            );
            let remedy = "restore them from a backup, or delete them; `shoal pg ls` shows the groups that are `lost`";
            self.add(Health::Error, "objects_lost", summary, remedy);
        }
        if let Some(names) = list(status.damaged.iter().map(name)) {
            let summary = format!(
                "copies that cannot be repaired in place, at least {}: {names}",
                causes.damaged
            );
            let remedy = "run `shoal osd drain` on that OSD, and replace its disk";
            self.add(Health::Warn, "copies_damaged", summary, remedy);
        }
        if status.scrub.overdue_pgs > 0 {
            let summary = format!(
                "{} placement groups are long overdue for a scrub",
                status.scrub.overdue_pgs
            );
            self.add(Health::Warn, "scrub_overdue", summary, "run `shoal scrub`");
        }
    }

    fn recovery(&mut self, status: &Status, causes: &Causes) {
        let Status { pgs, recovery, .. } = status;
        let wait = match (recovery.progress_permille, recovery.remaining_s) {
            (Some(_), Some(left)) => {
                Some(format!("wait about {}, while data is copied", span(left)))
            }
            (Some(_), None) => {
                Some("wait while data is copied; `shoal status` shows how far".into())
            }
            (None, _) => None,
        };
        if pgs.degraded > 0 {
            let degraded = status.pools.iter().filter(|pool| pool.pgs.degraded > 0);
            let worst = match degraded.map(|pool| pool.spare_shards).min().flatten() {
                None => "cannot be read".into(),
                Some(0) => "has no redundancy left".into(),
                Some(spare) => format!("can lose {spare} more"),
            };
            let summary = format!(
                "{} of {} placement groups degraded: {} objects lack {} of copies or shards, and \
                 the worst {worst}",
                pgs.degraded,
                pgs.total,
                recovery.degraded_objects,
                size(recovery.degraded_bytes)
            );
            let is_awaited = |osd: &OsdStatus| osd.liveness == Liveness::Down && osd.is_in;
            let remedy =
                wait.clone().unwrap_or_else(|| {
                    match status.osds.iter().any(is_awaited) {
                true => "bring back the OSDs that are down, or have their data rebuilt elsewhere \
                         now with `shoal osd out`",
                false => "add a host with `shoal node join`, or a disk with `shoal osd add`",
            }.into()
                });
            self.add(Health::Warn, "pg_degraded", summary, remedy);
        }
        if pgs.misplaced > 0 {
            let summary = format!(
                "{} of {} placement groups misplaced: {} objects have {} to move",
                pgs.misplaced,
                pgs.total,
                recovery.misplaced_objects,
                size(recovery.misplaced_bytes)
            );
            let remedy = wait.unwrap_or_else(|| "bring back the OSDs that are down".into());
            self.add(Health::Ok, "pg_misplaced", summary, remedy);
        }
        if let (blocked, first) = &causes.blocked
            && blocked.count > 0
        {
            let summary = format!("recovery cannot go on in {blocked}: {first}");
            let remedy = format!("`shoal pg query` shows its OSDs; if one is full, {MAKE_ROOM}");
            self.add(Health::Warn, "recovery_blocked", summary, remedy);
        }
    }

    fn conversions(&mut self, status: &Status) {
        for pool in &status.pools {
            let Some(conversion) = &pool.conversion else { continue };
            let (name, percent) = (&pool.name, conversion.progress_permille / 10);
            if let Some(obstacle) = &conversion.obstacle {
                let summary =
                    format!("the conversion of pool {name} is held up at {percent}%: {obstacle}");
                let remedy = "mend that, and it goes on by itself";
                self.add(Health::Warn, "conversion_blocked", summary, remedy);
            }
        }
    }

    /// What keeps data from being put where it should be.
    fn placement(&mut self, status: &Status, map: &ClusterMap, causes: &Causes) {
        let suspects =
            status.pools.iter().filter(|it| it.pgs.degraded > 0 || !causes.stranded.is_empty());
        let mut short = suspects.filter_map(|pool| map.pool(pool.id)).filter_map(
            |Pool { name, shape, .. }| {
                Some((name, Crush::new(map, shape.layout, &shape.rule).err()?))
            },
        );
        if let Some((first, error)) = short.next() {
            let pools = list([first].into_iter().chain(short.map(|it| it.0)).cloned());
            let summary = format!(
                "cannot place every copy of the pools {}; in {first}, {error}",
                pools.unwrap_or_default()
            );
            let remedy = "use `shoal node join`, `shoal osd add` or `shoal osd in`";
            self.add(Health::Warn, "pool_short", summary, remedy);
        }
        if !causes.stranded.is_empty() {
            let summary = format!(
                "nowhere to move the data of {}",
                osd_list(causes.stranded.iter().copied())
            );
            let remedy =
                "add a disk with `shoal osd add`, make room on the others, or run `shoal osd in`";
            self.add(Health::Warn, "osd_stranded", summary, remedy);
        }
        if is_outage(map) {
            let summary = "over a third of the OSDs are down, so none goes out by itself";
            let remedy = "check the network and the power; run `shoal osd out` on those that are gone for good";
            self.add(Health::Warn, "outage", summary.into(), remedy);
        }
        if status.policy.noout {
            let summary = "noout is set, so the data of a failed OSD is not rebuilt";
            self.add(
                Health::Warn,
                "noout",
                summary.into(),
                "run `shoal osd unset noout` when done",
            );
        }
        if let Some(hosts) = list(status.policy.maintenance.iter().cloned()) {
            let remedy = "run `shoal node maintenance off HOST` when done";
            self.add(Health::Warn, "maintenance", format!("in maintenance: {hosts}"), remedy);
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
        if let Some(osds) = those(|osd| osd.liveness == Liveness::Down && osd.is_in) {
            let remedy = "start the node with `shoal node run`; if it runs, check its log, disks and network";
            self.add(Health::Warn, "osd_down", format!("down: {osds}"), remedy);
        }
        let is_gone = |osd: &OsdStatus| {
            osd.liveness == Liveness::Down
                && matches!(osd.standing, Standing::Out | Standing::TimedOut)
        };
        if let Some(osds) = those(is_gone) {
            let remedy = "start its node, or forget it with `shoal osd remove`";
            self.add(Health::Ok, "osd_out", format!("down and out: {osds}"), remedy);
        }
        if let Some(osds) = those(|osd| osd.liveness == Liveness::Unknown) {
            self.add(
                Health::Warn,
                "osd_unknown",
                format!("yet to report: {osds}"),
                "wait a few seconds",
            );
        }
        if let Some(osds) = those(|osd| osd.full && osd.liveness != Liveness::Down) {
            self.add(
                Health::Error,
                "osd_full",
                format!("full, and refusing new data: {osds}"),
                MAKE_ROOM,
            );
        }
        let nearly_full = |osd: &OsdStatus| {
            !osd.full
                && osd.liveness != Liveness::Down
                && u128::from(osd.used_bytes) * 100
                    > u128::from(osd.total_bytes) * NEARLY_FULL_PERCENT
        };
        if let Some(osds) = those(nearly_full) {
            let summary = format!("over {NEARLY_FULL_PERCENT}% full: {osds}");
            self.add(Health::Warn, "osd_nearly_full", summary, MAKE_ROOM);
        }
    }

    fn slowness(&mut self, status: &Status) {
        let stuck = status.osds.iter().map(|osd| (osd.id, osd.performance.slow_requests.stuck));
        let stuck = stuck.filter(|(_, count)| *count > 0);
        let count = stuck.clone().map(|(_, count)| count).fold(0, u64::saturating_add);
        if count > 0 {
            let (osds, time) = (osd_list(stuck.map(|it| it.0)), SlowRequest::STUCK_AFTER.as_secs());
            let summary = format!("requests unanswered for over {time} s: {count}, at {osds}");
            let remedy = "`shoal osd slow` shows what each waits for; check that disk or link";
            self.add(Health::Warn, "requests_stuck", summary, remedy);
        }
        let describe = |osd: &OsdStatus| {
            let disks = [("log", osd.performance.log), ("data", osd.performance.data)];
            let (part, disk) =
                disks.into_iter().find_map(|(part, it)| Some((part, it.filter(|it| it.slow)?)))?;
            let [own, peers] = [disk.median_us, disk.peers_us?].map(|us| us as f64 / 1000.0);
            let OsdStatus { id, node_name, .. } = osd;
            Some(format!("osd.{id} on {node_name} ({part}: {own:.1} ms against {peers:.1})"))
        };
        if let Some(osds) = list(status.osds.iter().filter_map(describe)) {
            let summary = format!("disks much slower than the others of their class: {osds}");
            let remedy = "check the disk's SMART data, its cable and the kernel's log; if it is \
                          failing, run `shoal osd drain` on that OSD, and replace it";
            self.add(Health::Warn, "osd_slow", summary, remedy);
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
