//! Counts the cluster's state from the map and the OSDs' reports.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

use shoal_placement::{ClusterMap, OsdId, PgId, Pool, Shape};

use super::assessment::{Assessment, Assessor};
use super::census::Census;
use super::conversion::Gauge;
use super::permission::Audience;
use super::service::Server;
use super::wording::Tally;
use super::{health, recruit};
use crate::raft::Metrics;
use crate::{
    Casualty, Health, Liveness, MonitorStatus, OsdStatus, PgCondition, PgCounts, PgState,
    PolicyStatus, PoolStatus, Recovery, ScrubStatus, Status,
};

/// Beyond two intervals, so that a short interval does not raise a warning by itself.
const SCRUB_GRACE: Duration = Duration::from_secs(24 * 60 * 60);

/// What lies behind the counts of placement groups.
#[derive(Default)]
pub struct Causes {
    /// Members that are down.
    pub absent: BTreeSet<OsdId>,
    /// OSDs that report, but that others wait for.
    pub unreachable: BTreeSet<OsdId>,
    /// The first halted group, the member that says so, and its reason.
    pub halted: Option<(PgId, OsdId, String)>,
    /// The OSDs to which that group may have been handed over, in an epoch that was lost.
    pub former_heirs: Vec<OsdId>,
    /// The groups whose recovery cannot go on, and why the first cannot.
    pub blocked: (Tally, String),
    /// OSDs that are out or have no weight, and are still targets.
    pub stranded: BTreeSet<OsdId>,
    /// How many of the groups that are peering, or not reported on, have only just begun a term.
    pub between_terms: PgCounts,
    pub lost: u64,
    pub damaged: u64,
}

struct Survey<'a> {
    cluster: &'a Assessor<'a>,
    /// A scrub before this time is overdue.
    scrub_horizon_ms: u128,
    osds: BTreeMap<OsdId, OsdStatus>,
    status: Status,
    causes: Causes,
}

pub fn status(server: &Server, metrics: &Metrics, census: &Census, audience: Audience) -> Status {
    let (state, now) = (server.machine.state(), server.host.now());
    let (map, policy) = (&*state.map, state.map.policy());
    let cluster = Assessor::new(map, census, now, audience);
    let status = Status {
        cluster: map.cluster().to_string(),
        epoch: map.epoch(),
        health: Health::Ok,
        messages: Vec::new(),
        monitors: monitors(server, metrics, map),
        osds: Vec::new(),
        pgs: PgCounts::default(),
        pools: Vec::new(),
        raw_used_bytes: 0,
        raw_total_bytes: 0,
        recovery: Recovery { bytes_per_s: census.recovery.bytes_per_s(now), ..Recovery::default() },
        scrub: ScrubStatus { requested: map.scrub_requested(), ..ScrubStatus::default() },
        lost: Vec::new(),
        damaged: Vec::new(),
        policy: PolicyStatus {
            out_after_s: policy.out_after.as_secs(),
            scrub_interval_s: policy.scrub_interval.as_secs(),
            noout: policy.noout,
            maintenance: policy.maintenance.iter().cloned().collect(),
        },
    };
    let wall = server.host.wall().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut survey = Survey {
        cluster: &cluster,
        scrub_horizon_ms: wall.saturating_sub(policy.scrub_interval * 2 + SCRUB_GRACE).as_millis(),
        osds: osds(&cluster),
        status,
        causes: Causes::default(),
    };
    map.pools().for_each(|pool| survey.pool(pool));
    let (mut status, causes) = survey.finish();
    super::laggards::assess(&cluster, &mut status.osds);
    status.messages =
        health::messages(&status, map, &causes, state.settings.monitors_wanted as usize);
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

fn osds(cluster: &Assessor) -> BTreeMap<OsdId, OsdStatus> {
    let Assessor { map, census, .. } = cluster;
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
            device: osd.device.map(|device| device.to_string()),
            media: report.map(|report| report.media.clone()).unwrap_or_default(),
            weight: osd.weight,
            liveness: cluster.liveness(osd.id),
            is_in: osd.is_in(),
            total_bytes: report.map_or(osd.capacity_bytes, |report| report.total_bytes),
            used_bytes: report.map_or(0, |report| report.used_bytes),
            full: report.is_some_and(|report| report.full),
            pgs: 0,
            primary_pgs: 0,
            target_pgs: 0,
            standing: osd.standing,
            traffic: report.and_then(|report| report.traffic.clone()),
            performance: Default::default(),
        };
        (osd.id, status)
    });
    osds.collect()
}

impl<'a> Survey<'a> {
    fn pool(&mut self, pool: &'a Pool) {
        let Shape { layout, stripe_unit_bytes, min_size, ref rule, .. } = pool.shape;
        let mut status = PoolStatus {
            id: pool.id,
            name: pool.name.clone(),
            layout,
            stripe_unit_bytes: (layout.k > 1).then_some(stripe_unit_bytes),
            min_size,
            failure_domain: rule.failure_domain,
            class: rule.class,
            under: rule.under.clone(),
            prefers_flash: rule.prefers_flash,
            compression: pool.compression,
            conversion: None,
            pgs: PgCounts::default(),
            objects: 0,
            stored_bytes: 0,
            compressed_bytes: 0,
            uncompressed_bytes: 0,
            raw_bytes: 0,
            available_bytes: 0,
            spare_shards: Some(u8::MAX),
        };
        let mut gauge = Gauge::default();
        // For each OSD, how much it is to take of every 2^48 bytes that are written.
        let mut parts: BTreeMap<OsdId, u64> = BTreeMap::new();
        for group in self.cluster.pool(pool) {
            count(&mut status.pgs, &group);
            count(&mut self.status.pgs, &group);
            add(&mut status.objects, group.usage.objects);
            add(&mut status.stored_bytes, group.usage.stored_bytes);
            add(&mut status.compressed_bytes, group.usage.compressed_bytes);
            add(&mut status.uncompressed_bytes, group.usage.uncompressed_bytes);
            let members = group.record.osds().count() as u64;
            add(&mut status.raw_bytes, group.shard_bytes().saturating_mul(members));
            status.spare_shards = status.spare_shards.min(group.spare_shards());
            let part = (1 << (48 - group.pg.depth)) / u64::from(group.shape.layout.k);
            group.record.targets().for_each(|(_, osd)| *parts.entry(osd).or_default() += part);
            gauge.add(self.cluster, &group);
            self.holders(&group);
            self.troubles(&group);
            self.recovery(&group);
            self.scrub(&group);
        }
        let holders = parts.iter().map(|(osd, &part)| (&self.osds[osd], part));
        let room = holders.filter(|(osd, _)| osd.liveness != Liveness::Down).map(|(osd, part)| {
            let free = if osd.full { 0 } else { osd.total_bytes.saturating_sub(osd.used_bytes) };
            (u128::from(free) << 48) / u128::from(part)
        });
        status.available_bytes = room.min().unwrap_or(0).try_into().unwrap_or(u64::MAX);
        status.conversion = gauge.finish(self.cluster, pool);
        self.status.pools.push(status);
    }

    fn holders(&mut self, group: &Assessment) {
        const KNOWN: &str = "a map has what records name";
        for (position, id) in group.record.osds() {
            let osd = self.osds.get_mut(&id).expect(KNOWN);
            osd.pgs += 1;
            osd.primary_pgs += u64::from(position == group.record.primary);
            self.causes.absent.extend((osd.liveness == Liveness::Down).then_some(id));
        }
        for (_, id) in group.record.targets() {
            let osd = self.osds.get_mut(&id).expect(KNOWN);
            osd.target_pgs += 1;
            self.causes.stranded.extend((!osd.is_in || osd.weight == 0).then_some(id));
        }
    }

    fn troubles(&mut self, group: &Assessment) {
        let Assessment { pool, pg, record, .. } = *group;
        let audience = self.cluster.audience;
        for (_, osd) in record.osds().filter(|_| group.condition > PgCondition::Peering) {
            if let Some(&PgState::WaitingFor(other)) = self.cluster.testimony(pg, record, osd).1
                && self.cluster.liveness(other) == Liveness::Up
            {
                self.causes.unreachable.insert(other);
            }
        }
        if self.causes.halted.is_none()
            && let Some((osd, reason)) = self.cluster.census.halt(pg, record)
        {
            self.causes.halted = Some((pg, osd, reason.into()));
            self.causes.former_heirs = self.cluster.census.former_heirs(pg).collect();
        }
        if group.is_between_terms {
            count(&mut self.causes.between_terms, group);
        }
        if let Some(obstacle) = group.obstacle().filter(|_| !group.is_converting()) {
            let (blocked, first) = &mut self.causes.blocked;
            if blocked.count == 0 {
                audience.show(obstacle).clone_into(first);
            }
            blocked.add(pg);
        }
        let note = |listed: &mut Vec<Casualty>, count: &mut u64, object: &str, osd| {
            *count += 1;
            if listed.len() < Casualty::LISTED_MAX {
                let object = audience.show(object).into();
                listed.push(Casualty { pool: pool.name.clone(), pg, object, osd });
            }
        };
        for object in group.lost() {
            note(&mut self.status.lost, &mut self.causes.lost, object, None);
        }
        for (osd, object) in group.damaged() {
            note(&mut self.status.damaged, &mut self.causes.damaged, object, Some(*osd));
        }
    }

    fn recovery(&mut self, group: &Assessment) {
        let recovery = &mut self.status.recovery;
        let (objects, shard_bytes) = (group.usage.objects, group.shard_bytes());
        add(&mut recovery.degraded_objects, objects * group.missing.min(1));
        add(&mut recovery.degraded_bytes, shard_bytes.saturating_mul(group.missing));
        add(&mut recovery.misplaced_objects, objects * group.misplaced.min(1));
        add(&mut recovery.misplaced_bytes, shard_bytes.saturating_mul(group.misplaced));
        if group.learners > 0 {
            let left_permille =
                group.learners * 1000 - u64::from(group.copied_permille().unwrap_or(0));
            add(&mut recovery.remaining_bytes, shard_bytes.saturating_mul(left_permille) / 1000);
            recovery.progress_permille = Some(0);
        }
    }

    fn scrub(&mut self, group: &Assessment) {
        let scrub = &mut self.status.scrub;
        let (epoch, at_ms) =
            group.report.map(|it| (it.scrubbed, it.scrubbed_ms)).unwrap_or_default();
        if epoch < scrub.requested || group.is_rescrubbing() {
            scrub.pending_pgs += 1;
            scrub.stalled_pgs += u64::from(group.condition >= PgCondition::Waiting);
        } else {
            scrub.partial_pgs += u64::from(group.scrub_was_partial());
        }
        scrub.overdue_pgs += u64::from((1..self.scrub_horizon_ms).contains(&at_ms.into()));
    }

    fn finish(self) -> (Status, Causes) {
        let Self { cluster: Assessor { census, .. }, mut status, .. } = self;
        status.osds = self.osds.into_values().collect();
        for osd in status.osds.iter().filter(|osd| osd.is_in || osd.liveness != Liveness::Down) {
            add(&mut status.raw_used_bytes, osd.used_bytes);
            add(&mut status.raw_total_bytes, osd.total_bytes);
        }
        let recovery = &mut status.recovery;
        for report in status.osds.iter().filter_map(|osd| census.report(osd.id)) {
            add(&mut recovery.repaired_objects, report.repaired_objects);
        }
        if let Some(progress) = &mut recovery.progress_permille {
            let (done, left) = (u128::from(census.recovery.done_bytes), recovery.remaining_bytes);
            *progress = (done * 1000 / (done + u128::from(left)).max(1)) as u16;
            let rate = recovery.bytes_per_s;
            recovery.remaining_s = (rate > 0).then(|| left.div_ceil(rate));
        }
        (status, self.causes)
    }
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

fn count(counts: &mut PgCounts, group: &Assessment) {
    counts.total += 1;
    *match group.condition {
        PgCondition::Active => &mut counts.active,
        PgCondition::Unknown => &mut counts.unknown,
        PgCondition::Peering => &mut counts.peering,
        PgCondition::Waiting => &mut counts.waiting,
        PgCondition::Halted => &mut counts.halted,
    } += 1;
    counts.clean += u64::from(group.is_clean());
    counts.degraded += u64::from(group.missing > 0);
    counts.misplaced += u64::from(group.misplaced > 0);
    counts.recovering += u64::from(group.is_recovering());
    counts.unreadable += u64::from(group.spare_shards().is_none());
    counts.converting += u64::from(group.is_converting());
}
