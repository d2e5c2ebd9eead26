//! Counts the cluster's state from the map and the OSDs' reports.

use std::collections::{BTreeMap, BTreeSet};

use shoal_placement::{ClusterMap, OsdId, PgId, PgRecord, Pool};

use super::census::Census;
use super::service::Server;
use super::{health, recruit};
use crate::raft::Metrics;
use crate::{Health, Liveness, MonitorStatus, OsdStatus, PgCounts, PgState, PoolStatus, Status};

/// What lies behind the counts of placement groups.
#[derive(Default)]
pub struct Causes {
    /// OSDs that report, but that others wait for.
    pub unreachable: BTreeSet<OsdId>,
    /// The first halted group, the member that says so, and its reason.
    pub halted: Option<(PgId, OsdId, String)>,
}

/// From best to worst. A placement group is in the worst that any member puts it in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    Active,
    Unknown,
    Peering,
    Waiting,
    Halted,
}

struct Survey<'a> {
    census: &'a Census,
    osds: BTreeMap<OsdId, OsdStatus>,
    pgs: PgCounts,
    causes: Causes,
}

pub fn status(server: &Server, metrics: &Metrics, census: &Census) -> Status {
    let state = server.machine.state();
    let map = &*state.map;
    let osds = osds(map, census, server.host.now());
    let mut survey = Survey { census, osds, pgs: PgCounts::default(), causes: Causes::default() };
    let pools = map.pools().map(|pool| survey.pool(pool)).collect();
    let osds: Vec<OsdStatus> = survey.osds.into_values().collect();
    let mut status = Status {
        cluster: map.cluster().to_string(),
        epoch: map.epoch(),
        health: Health::Ok,
        messages: Vec::new(),
        monitors: monitors(server, metrics, map),
        raw_used_bytes: osds.iter().map(|osd| osd.used_bytes).fold(0, u64::saturating_add),
        raw_total_bytes: osds.iter().map(|osd| osd.total_bytes).fold(0, u64::saturating_add),
        osds,
        pgs: survey.pgs,
        pools,
    };
    status.messages =
        health::messages(&status, &survey.causes, state.settings.monitors_wanted as usize);
    status.health = status.messages.first().map_or(Health::Ok, |worst| worst.severity);
    status
}

fn monitors(server: &Server, metrics: &Metrics, map: &ClusterMap) -> Vec<MonitorStatus> {
    let monitors = map.monitors().map(|node| {
        let (role, in_quorum) = recruit::standing(server, metrics, node.id);
        MonitorStatus {
            node: node.id,
            name: node.name.clone(),
            address: node.address,
            role,
            in_quorum,
        }
    });
    monitors.collect()
}

fn osds(map: &ClusterMap, census: &Census, now: shoal_io::Instant) -> BTreeMap<OsdId, OsdStatus> {
    let osds = map.osds().map(|osd| {
        let node = map.node(osd.node).expect("a map has the node of every OSD");
        let report = census.report(osd.id);
        let status = OsdStatus {
            id: osd.id,
            node: node.id,
            node_name: node.name.clone(),
            host: node.host.clone(),
            rack: node.rack.clone(),
            class: osd.class,
            weight: osd.weight,
            liveness: census.liveness(osd, now),
            is_in: osd.is_in(),
            total_bytes: report.map_or(osd.capacity_bytes, |report| report.total_bytes),
            used_bytes: report.map_or(0, |report| report.used_bytes),
            full: report.is_some_and(|report| report.full),
            pgs: 0,
        };
        (osd.id, status)
    });
    osds.collect()
}

impl Survey<'_> {
    fn pool(&mut self, pool: &Pool) -> PoolStatus {
        let mut pgs = PgCounts::default();
        // For each OSD, how many of the 2^32 hashes it holds a shard of.
        let mut hashes: BTreeMap<OsdId, u64> = BTreeMap::new();
        for (pg, record) in pool.pgs() {
            let condition = self.condition(pg, record);
            count(&mut pgs, condition);
            count(&mut self.pgs, condition);
            for (_, osd) in record.osds() {
                *hashes.entry(osd).or_default() += 1 << (32 - pg.depth);
                self.osds.get_mut(&osd).expect("a map has every member").pgs += 1;
            }
        }
        let room = hashes.iter().map(|(osd, &hashes)| {
            let osd = &self.osds[osd];
            let free = if osd.full { 0 } else { osd.total_bytes.saturating_sub(osd.used_bytes) };
            (u128::from(free) << 32) * u128::from(pool.layout.k) / u128::from(hashes)
        });
        let usage = || {
            pool.pgs().filter_map(|(pg, it)| self.census.report(it.primary_osd())?.groups.get(&pg))
        };
        PoolStatus {
            id: pool.id,
            name: pool.name.clone(),
            layout: pool.layout,
            min_size: pool.min_size,
            failure_domain: pool.rule.failure_domain,
            class: pool.rule.class,
            pgs,
            objects: usage().map(|usage| usage.objects).fold(0, u64::saturating_add),
            stored_bytes: usage().map(|usage| usage.stored_bytes).fold(0, u64::saturating_add),
            available_bytes: room.min().unwrap_or(0).try_into().unwrap_or(u64::MAX),
        }
    }

    fn condition(&mut self, pg: PgId, record: &PgRecord) -> Condition {
        let members = record.members.iter().map(|member| match member {
            Some(osd) => self.testimony(pg, record, *osd),
            None => Condition::Waiting,
        });
        members.max().expect("a record has a primary")
    }

    fn testimony(&mut self, pg: PgId, record: &PgRecord, osd: OsdId) -> Condition {
        let report = match (self.osds[&osd].liveness, self.census.report(osd)) {
            (Liveness::Up, Some(report)) => report,
            (Liveness::Down, _) => return Condition::Waiting,
            _ => return Condition::Unknown,
        };
        if report.epoch.0 < record.term.0 {
            return Condition::Peering;
        }
        match report.inactive.get(&pg) {
            None => Condition::Active,
            Some(PgState::Peering) => Condition::Peering,
            Some(PgState::WaitingFor(other)) => {
                if self.osds.get(other).is_some_and(|other| other.liveness == Liveness::Up) {
                    self.causes.unreachable.insert(*other);
                }
                Condition::Waiting
            }
            Some(PgState::Halted(reason)) => {
                self.causes.halted.get_or_insert_with(|| (pg, osd, reason.clone()));
                Condition::Halted
            }
        }
    }
}

fn count(counts: &mut PgCounts, condition: Condition) {
    counts.total += 1;
    *match condition {
        Condition::Active => &mut counts.active,
        Condition::Unknown => &mut counts.unknown,
        Condition::Peering => &mut counts.peering,
        Condition::Waiting => &mut counts.waiting,
        Condition::Halted => &mut counts.halted,
    } += 1;
}
