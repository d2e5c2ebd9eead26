//! The latest report of each OSD and placement group, and whether it can still be believed.

use std::collections::BTreeMap;
use std::time::Duration;

use shoal_io::Instant;
use shoal_placement::{
    ClusterMap, Epoch, GroupSounding, NameHash, Osd, OsdId, PgId, PgRecord, Soundings, Space,
};

use super::meter::Meter;
use crate::{GroupReport, Liveness, OsdReport, REPORT_INTERVAL};

const REPORT_AGE_MAX: Duration = REPORT_INTERVAL.saturating_mul(3);

/// One connection to this monitor. Later ones have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel(pub u64);

#[derive(Default)]
pub struct Census {
    /// The Raft term in which these were gathered, and since when.
    term: u64,
    began: Instant,
    heard: BTreeMap<OsdId, Heard>,
    /// Kept apart, so that what is known of a group outlasts a change of its primary.
    groups: BTreeMap<PgId, Group>,
    pub recovery: Meter,
    has_news: bool,
}

struct Group {
    report: GroupReport,
    /// Who said so, and of which map.
    source: (OsdId, Epoch),
    /// Its bytes when they were last news.
    noted_bytes: u64,
}

struct Heard {
    /// Without its groups.
    report: OsdReport,
    at: Instant,
    /// `None` once it has closed.
    channel: Option<Channel>,
}

impl Census {
    /// Forgets earlier terms: in between, OSDs may have told another leader something else.
    pub fn begin_term(&mut self, term: u64, now: Instant) {
        if term != self.term {
            *self = Self { term, began: now, ..Self::default() };
        }
    }

    pub fn record(
        &mut self,
        map: &ClusterMap,
        mut report: OsdReport,
        channel: Channel,
        now: Instant,
    ) {
        // A report held up on a connection that its sender gave up must not undo a later one.
        let overtaken = self
            .heard
            .get(&report.osd)
            .is_some_and(|heard| heard.channel > Some(channel) && now - heard.at <= REPORT_AGE_MAX);
        if overtaken {
            return;
        }
        for (pg, group) in std::mem::take(&mut report.groups) {
            if map.record(pg).is_some() {
                self.record_group(pg, group, (report.osd, report.epoch));
            }
        }
        let old = self.heard.get(&report.osd).map(|heard| &heard.report);
        let outline = |it: &OsdReport| {
            let percent = it.used_bytes / (it.total_bytes / 100).max(1);
            (it.epoch, it.full, percent, it.inactive.len())
        };
        self.has_news |= old.map(outline) != Some(outline(&report));
        if let Some(old) = old {
            let has_booted = map
                .osd(report.osd)
                .is_some_and(|it| old.epoch < it.booted && it.booted <= report.epoch);
            let before = if has_booted { 0 } else { old.recovered_bytes };
            self.recovery.add(report.recovered_bytes.saturating_sub(before), now);
        }
        self.heard.insert(report.osd, Heard { report, at: now, channel: Some(channel) });
    }

    fn record_group(&mut self, pg: PgId, report: GroupReport, source: (OsdId, Epoch)) {
        let bytes = report.stored_bytes;
        match self.groups.get_mut(&pg) {
            Some(old) if old.source.1 > source.1 => {}
            Some(old) => {
                if bytes.abs_diff(old.noted_bytes) > old.noted_bytes / 32
                    || report.obstacle.is_some() != old.report.obstacle.is_some()
                {
                    (old.noted_bytes, self.has_news) = (bytes, true);
                }
                (old.report, old.source) = (report, source);
            }
            None => {
                self.groups.insert(pg, Group { report, source, noted_bytes: bytes });
                self.has_news = true;
            }
        }
    }

    /// Whether reports have said anything that steering goes by, since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Forgets what the map no longer has, and a recovery that has ended.
    pub fn review(&mut self, map: &ClusterMap) {
        self.heard.retain(|&osd, _| map.osd(osd).is_some());
        // A group that has split stands for its halves until both have reported.
        let stands_in = |pg: PgId| {
            let has_reported =
                |half: &PgId| self.groups.contains_key(half) || map.record(*half).is_none();
            map.pool(pg.pool).is_some() && pg.depth < 32 && !pg.halves().iter().all(has_reported)
        };
        let gone =
            self.groups.keys().copied().filter(|&pg| map.record(pg).is_none() && !stands_in(pg));
        for pg in gone.collect::<Vec<_>>() {
            self.groups.remove(&pg);
        }
        if map.pgs().all(|(_, record)| record.learners().all(|(_, osd)| !map.is_up(osd))) {
            self.recovery.done_bytes = 0;
        }
    }

    /// The last word on a group, however old.
    pub fn group_report(&self, pg: PgId) -> Option<&GroupReport> {
        self.groups.get(&pg).map(|group| &group.report)
    }

    /// Whether its primary has reported on a group in its current term.
    pub fn is_current(&self, pg: PgId, record: &PgRecord) -> bool {
        self.groups.get(&pg).is_some_and(|group| group.is_current(record))
    }

    /// A group's objects and bytes. Just after a split, half of its parent's.
    pub fn usage(&self, pg: PgId) -> Option<(u64, u64)> {
        if let Some(own) = self.group_report(pg) {
            return Some((own.objects, own.stored_bytes));
        }
        let depth = pg.depth.checked_sub(1)?;
        let start = NameHash(pg.start.0 & !(u32::MAX >> depth));
        let parent = self.group_report(PgId { start, depth, ..pg })?;
        let half = |all: u64| if start == pg.start { all.div_ceil(2) } else { all / 2 };
        Some((half(parent.objects), half(parent.stored_bytes)))
    }

    pub fn hang_up(&mut self, channel: Channel) {
        for heard in self.heard.values_mut() {
            heard.channel.take_if(|open| *open == channel);
        }
    }

    /// The last report, however old.
    pub fn report(&self, osd: OsdId) -> Option<&OsdReport> {
        self.heard.get(&osd).map(|heard| &heard.report)
    }

    pub fn liveness(&self, osd: &Osd, now: Instant) -> Liveness {
        match self.heard.get(&osd.id) {
            _ if !osd.is_up => Liveness::Down,
            None if now - self.began <= REPORT_AGE_MAX => Liveness::Unknown,
            Some(heard) if heard.channel.is_some() && now - heard.at <= REPORT_AGE_MAX => {
                if heard.report.epoch >= osd.booted { Liveness::Up } else { Liveness::Unknown }
            }
            _ => Liveness::Down,
        }
    }
}

impl Group {
    fn is_current(&self, record: &PgRecord) -> bool {
        self.source.0 == record.primary_osd() && self.source.1.0 >= record.term.0
    }
}

impl Soundings for Census {
    fn group(&self, pg: PgId, record: &PgRecord) -> Option<GroupSounding> {
        let group = self.groups.get(&pg)?;
        let is_current = group.is_current(record);
        let serves = |report: &OsdReport| !report.inactive.contains_key(&pg);
        Some(GroupSounding {
            objects: group.report.objects,
            stored_bytes: group.report.stored_bytes,
            is_active: is_current && self.report(group.source.0).is_some_and(serves),
            is_blocked: is_current && group.report.obstacle.is_some(),
        })
    }

    fn space(&self, osd: OsdId) -> Option<Space> {
        let &OsdReport { total_bytes, used_bytes, full, .. } = self.report(osd)?;
        Some(Space { total_bytes, used_bytes, full })
    }
}
