//! The latest report of each OSD and placement group, and whether it can still be believed.
//!
//! A group that a bulletin leaves out counts as reported again. Mostly that would only move two
//! times forward, so such a group is *steady*: it takes them from its OSD's last report, and costs
//! nothing. Every other group is *loose*, and is recorded anew with each report of its OSD.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use shoal_io::Instant;
use shoal_placement::{
    ClusterMap, Epoch, Generation, GroupSounding, NameHash, Osd, OsdId, PgId, PgRecord, Soundings,
    Space, Term,
};

use super::meter::Meter;
use crate::report::{Bulletin, Serial};
use crate::{GroupReport, Liveness, OsdReport, PgState, REPORT_INTERVAL};

const REPORT_AGE_MAX: Duration = REPORT_INTERVAL.saturating_mul(3);
/// How long after it was last reported to serve a group may take to begin a term, and be healthy.
const MOMENT: Duration = REPORT_INTERVAL.saturating_add(Duration::from_secs(3));

/// One connection to this monitor. Later ones have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel(pub u64);

/// A bulletin amends a report that is not the last one here, and so says nothing.
#[derive(Debug)]
pub struct UnknownBase;

#[derive(Default)]
pub struct Census {
    /// The Raft term in which these were gathered, and since when.
    term: u64,
    began: Instant,
    heard: BTreeMap<OsdId, Heard>,
    /// Kept apart, so that what is known of a group outlasts a change of its primary.
    groups: BTreeMap<PgId, Group>,
    /// Which of `heard` say that which groups are halted.
    halts: BTreeSet<(PgId, OsdId)>,
    /// Which of `heard` have which channel open.
    channels: BTreeSet<(Channel, OsdId)>,
    pub recovery: Meter,
    has_news: bool,
}

struct Group {
    report: Rc<GroupReport>,
    /// Who said so, and of which map.
    source: (OsdId, Epoch),
    /// Its bytes when they were last news.
    noted_bytes: u64,
    /// The term that it had at its last report, and when that was first seen to follow another.
    term: (Term, Option<Instant>),
    /// When its primary last said that it, or the group that it came from, serves.
    served: Option<Instant>,
    /// Each report of its source since has said the same, and that it serves.
    is_steady: bool,
}

/// As in a [`GroupReport`].
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub objects: u64,
    pub stored_bytes: u64,
    pub packed_bytes: u64,
    pub compressed_bytes: u64,
    pub uncompressed_bytes: u64,
}

struct Heard {
    /// Without its groups.
    report: OsdReport,
    at: Instant,
    /// `None` once it has closed.
    channel: Option<Channel>,
    serial: Serial,
    /// The groups of the whole report, each with its term when it was last recorded.
    claims: BTreeMap<PgId, (Rc<GroupReport>, Term)>,
    /// Those of `claims` that are not steady.
    loose: Vec<PgId>,
    /// Of the leader's own map at the time.
    checked: Epoch,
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
        bulletin: Bulletin,
        channel: Channel,
        now: Instant,
    ) -> Result<(), UnknownBase> {
        let last = self.heard.get(&bulletin.report.osd);
        if bulletin.base.is_some() && bulletin.base != last.map(|heard| heard.serial) {
            return Err(UnknownBase);
        }
        // A report held up on a connection that its sender gave up must not undo a later one.
        if last.is_some_and(|it| it.channel > Some(channel) && now - it.at <= REPORT_AGE_MAX) {
            return Ok(());
        }
        for pg in last.map(|heard| heard.shaken_by(&bulletin, map)).unwrap_or_default() {
            self.loosen(pg, bulletin.report.osd);
        }
        let Bulletin { serial, base, mut report, dropped } = bulletin;
        let last = self.heard.get_mut(&report.osd).filter(|_| base.is_some());
        let (mut claims, mut loose) = last
            .map(|it| (std::mem::take(&mut it.claims), std::mem::take(&mut it.loose)))
            .unwrap_or_default();
        for pg in dropped {
            claims.remove(&pg);
        }
        for (pg, group) in std::mem::take(&mut report.groups) {
            claims.insert(pg, (Rc::new(group), Term(0)));
            loose.push(pg);
        }
        loose.sort_unstable();
        loose.dedup();
        loose.retain(|&pg| {
            let Some((group, term)) = claims.get_mut(&pg) else { return false };
            let Some(record) = map.record(pg) else { return true };
            *term = record.term;
            !self.record_group((pg, record), group.clone(), &report, now)
        });
        self.note_changes(map, &report, now);
        let (osd, checked) = (report.osd, map.epoch());
        let heard =
            Heard { report, at: now, channel: Some(channel), serial, claims, loose, checked };
        if let Some(former) = self.heard.insert(osd, heard).and_then(|old| old.channel) {
            self.channels.remove(&(former, osd));
        }
        self.channels.insert((channel, osd));
        Ok(())
    }

    /// Compares what an OSD says of itself with its last report.
    fn note_changes(&mut self, map: &ClusterMap, report: &OsdReport, now: Instant) {
        let old = self.heard.get(&report.osd).map(|heard| &heard.report);
        let outline = |it: &OsdReport| {
            let percent = it.used_bytes / (it.total_bytes / 100).max(1);
            (it.epoch, it.full, percent, it.inactive.len(), it.split.len())
        };
        self.has_news |= old.map(outline) != Some(outline(report));
        for pg in old.into_iter().flat_map(halted) {
            self.halts.remove(&(pg, report.osd));
        }
        self.halts.extend(halted(report).map(|pg| (pg, report.osd)));
        if let Some(old) = old {
            let has_booted = map
                .osd(report.osd)
                .is_some_and(|it| old.epoch < it.booted && it.booted <= report.epoch);
            let before = if has_booted { 0 } else { old.recovered_bytes };
            self.recovery.add(report.recovered_bytes.saturating_sub(before), now);
        }
    }

    /// Has a group that is steady by the word of `osd` keep the times that it has now.
    fn loosen(&mut self, pg: PgId, osd: OsdId) {
        let Some(heard) = self.heard.get_mut(&osd) else { return };
        match self.groups.get_mut(&pg) {
            Some(group) if group.is_steady && group.source.0 == osd => {
                group.is_steady = false;
                (group.source.1, group.served) = (heard.report.epoch, Some(heard.at));
            }
            // It is loose already, or not claimed.
            _ => return,
        }
        heard.loose.push(pg);
    }

    /// True if the group is steady now.
    fn record_group(
        &mut self,
        (pg, record): (PgId, &PgRecord),
        report: Rc<GroupReport>,
        from: &OsdReport,
        now: Instant,
    ) -> bool {
        if let Some(rival) = self.groups.get(&pg).filter(|old| old.is_steady) {
            self.loosen(pg, rival.source.0);
        }
        let before = self.group_or_forebear(pg);
        let is_steady = from.osd == record.primary_osd()
            && from.epoch.0 >= record.term.0
            && !from.inactive.contains_key(&pg);
        let mut new = Group {
            noted_bytes: report.stored_bytes,
            report,
            source: (from.osd, from.epoch),
            term: (record.term, before.map(|_| now)),
            served: if is_steady { Some(now) } else { before.and_then(|old| self.served(old)) },
            is_steady,
        };
        match self.groups.get(&pg) {
            Some(old) if old.source.1 > new.source.1 => return false,
            Some(old) => {
                if new.noted_bytes.abs_diff(old.noted_bytes) > old.noted_bytes / 32
                    || new.report.obstacle.is_some() != old.report.obstacle.is_some()
                {
                    self.has_news = true;
                } else {
                    new.noted_bytes = old.noted_bytes;
                }
                if old.term.0 == record.term {
                    new.term = old.term;
                }
            }
            None => self.has_news = true,
        }
        self.groups.insert(pg, new);
        is_steady
    }

    /// The last report of the OSD that keeps a group steady, if one does.
    fn keeper(&self, group: &Group) -> Option<&Heard> {
        self.heard.get(&group.source.0).filter(|_| group.is_steady)
    }

    fn served(&self, group: &Group) -> Option<Instant> {
        self.keeper(group).map(|heard| heard.at).or(group.served)
    }

    /// Whether reports have said anything that steering goes by, since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Forgets what the map no longer has, and a recovery that has ended.
    pub fn review(&mut self, map: &ClusterMap) {
        let removed = self.heard.iter().filter(|(osd, _)| map.osd(**osd).is_none());
        let claims =
            removed.flat_map(|(&osd, heard)| heard.claims.keys().map(move |&pg| (pg, osd)));
        for (pg, osd) in claims.collect::<Vec<_>>() {
            self.loosen(pg, osd);
        }
        self.heard.retain(|&osd, _| map.osd(osd).is_some());
        self.channels.retain(|&(_, osd)| map.osd(osd).is_some());
        self.halts.retain(|&(_, osd)| map.osd(osd).is_some());
        // A group stands for its halves, or for its next generation, until they have reported.
        let stands_in = |pg: PgId| {
            let has_reported =
                |next: &PgId| self.groups.contains_key(next) || map.record(*next).is_none();
            !has_reported(&pg.heir()) || pg.depth < 32 && !pg.halves().iter().all(has_reported)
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
        self.groups.get(&pg).map(|group| &*group.report)
    }

    /// Whether its primary has reported on a group in its current term.
    pub fn is_current(&self, pg: PgId, record: &PgRecord) -> bool {
        let is_in_term = |epoch: Epoch| epoch.0 >= record.term.0;
        self.groups.get(&pg).is_some_and(|group| {
            group.source.0 == record.primary_osd()
                && (is_in_term(group.source.1)
                    || self.keeper(group).is_some_and(|heard| is_in_term(heard.report.epoch)))
        })
    }

    /// An OSD that says that a group is halted in its present term, and why. It need not be a
    /// member: it may hold what the group became in an epoch which the monitors have lost.
    pub fn halt(&self, pg: PgId, record: &PgRecord) -> Option<(OsdId, &str)> {
        self.halts.range((pg, OsdId(0))..=(pg, OsdId(u32::MAX))).find_map(|&(_, osd)| {
            let heard = self.heard.get(&osd).filter(|heard| heard.channel.is_some())?;
            match heard.report.inactive.get(&pg)? {
                PgState::Halted(reason) if heard.report.epoch.0 >= record.term.0 => {
                    Some((osd, &**reason))
                }
                _ => None,
            }
        })
    }

    /// The OSDs that hold a group in a later layout, from before the quorum was rebuilt.
    pub fn former_heirs(&self, pg: PgId) -> impl Iterator<Item = OsdId> {
        let heirs = self.heard.iter().filter(move |(_, it)| it.report.inherited.contains(&pg));
        heirs.map(|(&osd, _)| osd)
    }

    /// Whether a group served unharmed until its present term, and that has only just begun.
    pub fn is_between_terms(&self, pg: PgId, record: &PgRecord, now: Instant) -> bool {
        let is_recent = |time: Option<Instant>| time.is_some_and(|time| now - time <= MOMENT);
        self.group_or_forebear(pg).is_some_and(|group| {
            is_recent(self.served(group))
                && (group.term.0 != record.term || is_recent(group.term.1))
                && group.report.lost.is_empty()
                && group.report.damaged.is_empty()
        })
    }

    /// Just after a conversion, that of its former generation; after a split, half of its parent's.
    pub fn usage(&self, pg: PgId) -> Option<Usage> {
        let own = self.groups.get(&pg).or_else(|| self.groups.get(&former(pg)?));
        let (report, share): (_, fn(u64) -> u64) = match own {
            Some(group) => (&*group.report, |all| all),
            None => {
                let parent = parent(pg)?;
                let is_first = parent.start == pg.start;
                let half = if is_first { |all: u64| all.div_ceil(2) } else { |all| all / 2 };
                (self.group_report(parent)?, half)
            }
        };
        Some(Usage {
            objects: share(report.objects),
            stored_bytes: share(report.stored_bytes),
            packed_bytes: share(report.packed_bytes()),
            compressed_bytes: share(report.compressed_bytes),
            uncompressed_bytes: share(report.uncompressed_bytes),
        })
    }

    fn group_or_forebear(&self, pg: PgId) -> Option<&Group> {
        [Some(pg), former(pg), parent(pg)].iter().flatten().find_map(|pg| self.groups.get(pg))
    }

    pub fn hang_up(&mut self, channel: Channel) {
        let open = (channel, OsdId(0))..=(channel, OsdId(u32::MAX));
        for (_, osd) in self.channels.extract_if(open, |_| true) {
            self.heard.entry(osd).and_modify(|heard| heard.channel = None);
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

fn halted(report: &OsdReport) -> impl Iterator<Item = PgId> {
    report.inactive.iter().filter(|it| matches!(it.1, PgState::Halted(_))).map(|(&pg, _)| pg)
}

fn parent(pg: PgId) -> Option<PgId> {
    let depth = pg.depth.checked_sub(1)?;
    Some(PgId { start: NameHash(pg.start.0 & !(u32::MAX >> depth)), depth, ..pg })
}

fn former(pg: PgId) -> Option<PgId> {
    Some(PgId { generation: Generation(pg.generation.0.checked_sub(1)?), ..pg })
}

impl Heard {
    /// The groups that may not stay steady through the next bulletin.
    fn shaken_by(&self, next: &Bulletin, map: &ClusterMap) -> Vec<PgId> {
        if next.base.is_none() || next.report.epoch < self.report.epoch {
            return self.claims.keys().copied().collect();
        }
        let named = next.report.groups.keys().chain(next.report.inactive.keys());
        let mut shaken: Vec<_> = named.chain(&next.dropped).copied().collect();
        if map.epoch() != self.checked {
            // Every change to a record begins a term.
            let has_ended = |pg: PgId, term| map.record(pg).is_none_or(|it| it.term != term);
            let ended = self.claims.iter().filter(|(pg, claim)| has_ended(**pg, claim.1));
            shaken.extend(ended.map(|(pg, _)| *pg));
        }
        shaken
    }
}

impl Soundings for Census {
    fn group(&self, pg: PgId, record: &PgRecord) -> Option<GroupSounding> {
        let group = self.groups.get(&pg).or_else(|| self.groups.get(&former(pg)?))?;
        let is_current = self.is_current(pg, record);
        let serves = |report: &OsdReport| !report.inactive.contains_key(&pg);
        Some(GroupSounding {
            objects: group.report.objects,
            stored_bytes: group.report.packed_bytes(),
            is_active: is_current
                && self.report(group.source.0).is_some_and(serves)
                && self.halt(pg, record).is_none(),
            is_blocked: is_current && group.report.obstacle.is_some(),
        })
    }

    fn has_spoken(&self, map: &ClusterMap, osd: OsdId) -> bool {
        let era_began = Epoch(map.epoch().0 / Epoch::ERA * Epoch::ERA);
        let since = map.osd(osd).map_or(era_began, |osd| osd.booted.max(era_began));
        self.report(osd).is_some_and(|report| report.epoch >= since)
    }

    fn lost_splits(&self) -> BTreeSet<PgId> {
        self.heard.values().flat_map(|heard| &heard.report.split).copied().collect()
    }

    fn space(&self, osd: OsdId) -> Option<Space> {
        let &OsdReport { total_bytes, used_bytes, full, .. } = self.report(osd)?;
        Some(Space { total_bytes, used_bytes, full })
    }
}
