//! What an OSD tells the leader about itself. Reports are never stored.

mod bulletin;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use prost::{Message, Oneof};
use shoal_placement::{Epoch, OsdId, PgId, PgIdV1};

pub use self::bulletin::{Bases, Bulletin, Serial};
use crate::{Slowness, Traffic};

/// How often an OSD reports when nothing changes. After three are missed it counts as silent.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(2);
const REASON_CHARS_MAX: usize = 200;
const NAME_CHARS_MAX: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OsdReport {
    pub osd: OsdId,
    /// The map that `inactive` speaks of.
    pub epoch: Epoch,
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// It refuses new data.
    pub full: bool,
    /// The placement groups of which it is the primary.
    pub groups: BTreeMap<PgId, GroupReport>,
    /// Every other placement group of this OSD is active in its term.
    pub inactive: BTreeMap<PgId, PgState>,
    /// The groups of which it holds a half, or less: a rebuilt quorum has lost their split.
    pub split: BTreeSet<PgId>,
    /// The groups that it holds whole in a later layout: a rebuilt quorum may have lost their
    /// hand-over.
    pub inherited: BTreeSet<PgId>,
    /// Since it booted. Each byte is to be counted by one OSD only.
    pub recovered_bytes: u64,
    /// Since it booted.
    pub repaired_objects: u64,
    /// Where its data, log and metadata lie, for people. At most [`Self::MEDIA_MAX`] are passed on.
    pub media: BTreeMap<String, String>,
    pub traffic: Option<Traffic>,
    pub slowness: Slowness,
}

impl OsdReport {
    pub const MEDIA_MAX: usize = 32;
}

/// What its primary knows of a placement group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupReport {
    pub objects: u64,
    /// Counted once, whatever the layout.
    pub stored_bytes: u64,
    /// What the part of `stored_bytes` that is compressed has shrunk to. Counted once, too.
    pub compressed_bytes: u64,
    /// That part, as it was written.
    pub uncompressed_bytes: u64,
    /// How far a learner or the heirs have been filled, if they are being filled.
    pub copied_permille: Option<u16>,
    /// Why recovery or conversion cannot go on, for people.
    pub obstacle: Option<String>,
    /// The map at which its last finished scrub began.
    pub scrubbed: Epoch,
    /// When that was, by the wall clock. Zero if it has never been scrubbed.
    pub scrubbed_ms: u64,
    /// The group lacked a member during that scrub.
    pub scrub_was_partial: bool,
    /// Objects with no good copy of some bytes. At most [`Self::NAMES_MAX`] are passed on.
    pub lost: Vec<String>,
    /// Copies that cannot be repaired in place. At most [`Self::NAMES_MAX`] are passed on.
    pub damaged: Vec<(OsdId, String)>,
}

impl GroupReport {
    pub const NAMES_MAX: usize = 16;

    /// What one copy takes on disk.
    pub fn packed_bytes(&self) -> u64 {
        let saved = self.uncompressed_bytes.saturating_sub(self.compressed_bytes);
        self.stored_bytes.saturating_sub(saved)
    }
}

/// Why a placement group does not serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PgState {
    Peering,
    WaitingFor(OsdId),
    /// With the reason, for people.
    Halted(String),
}

#[derive(Message)]
pub struct ReportsV1 {
    #[prost(message, repeated, tag = "1")]
    reports: Vec<ReportV1>,
}

#[derive(Message)]
struct ReportV1 {
    #[prost(uint32, tag = "1")]
    osd: u32,
    #[prost(uint64, tag = "2")]
    epoch: u64,
    #[prost(uint64, tag = "3")]
    total_bytes: u64,
    #[prost(uint64, tag = "4")]
    used_bytes: u64,
    #[prost(bool, tag = "5")]
    full: bool,
    #[prost(message, repeated, tag = "6")]
    groups: Vec<GroupV1>,
    #[prost(message, repeated, tag = "7")]
    inactive: Vec<InactiveV1>,
    #[prost(uint64, tag = "8")]
    recovered_bytes: u64,
    #[prost(uint64, tag = "9")]
    repaired_objects: u64,
    #[prost(btree_map = "string, string", tag = "10")]
    media: BTreeMap<String, String>,
    #[prost(message, optional, tag = "11")]
    traffic: Option<Traffic>,
    #[prost(message, repeated, tag = "12")]
    split: Vec<PgIdV1>,
    #[prost(message, repeated, tag = "13")]
    inherited: Vec<PgIdV1>,
    #[prost(message, required, tag = "70")]
    slowness: Slowness,
    #[prost(fixed64, tag = "80")]
    serial: u64,
    #[prost(fixed64, optional, tag = "81")]
    base: Option<u64>,
    #[prost(message, repeated, tag = "82")]
    dropped: Vec<PgIdV1>,
}

#[derive(Message)]
struct GroupV1 {
    #[prost(message, required, tag = "1")]
    pg: PgIdV1,
    #[prost(uint64, tag = "2")]
    objects: u64,
    #[prost(uint64, tag = "3")]
    stored_bytes: u64,
    #[prost(uint32, optional, tag = "4")]
    copied_permille: Option<u32>,
    #[prost(string, optional, tag = "5")]
    obstacle: Option<String>,
    #[prost(uint64, tag = "6")]
    scrubbed: u64,
    #[prost(uint64, tag = "7")]
    scrubbed_ms: u64,
    #[prost(string, repeated, tag = "8")]
    lost: Vec<String>,
    #[prost(message, repeated, tag = "9")]
    damaged: Vec<DamagedV1>,
    #[prost(uint64, tag = "10")]
    compressed_bytes: u64,
    #[prost(uint64, tag = "11")]
    uncompressed_bytes: u64,
    #[prost(bool, tag = "70")]
    scrub_was_partial: bool,
}

#[derive(Message)]
struct DamagedV1 {
    #[prost(uint32, tag = "1")]
    osd: u32,
    #[prost(string, tag = "2")]
    object: String,
}

#[derive(Message)]
struct InactiveV1 {
    #[prost(message, required, tag = "1")]
    pg: PgIdV1,
    /// Peering, if none; so a state from a later release is at least not taken for active.
    #[prost(oneof = "CauseV1", tags = "5, 6")]
    cause: Option<CauseV1>,
}

#[derive(Oneof)]
enum CauseV1 {
    #[prost(uint32, tag = "5")]
    WaitingFor(u32),
    #[prost(string, tag = "6")]
    Halted(String),
}

impl ReportsV1 {
    pub fn new(bulletins: impl IntoIterator<Item = Bulletin>) -> Self {
        Self { reports: bulletins.into_iter().map(Into::into).collect() }
    }

    /// `None` if any is malformed.
    pub fn parse(self) -> Option<Vec<Bulletin>> {
        self.reports.into_iter().map(ReportV1::parse).collect()
    }
}

pub(crate) fn shorten(reason: &str) -> String {
    reason.chars().take(REASON_CHARS_MAX).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn bounded(media: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    media.iter().take(OsdReport::MEDIA_MAX).map(|(key, it)| (shorten(key), shorten(it))).collect()
}

/// An object's name as one line, in which it can still be recognised.
fn legible(name: &str) -> String {
    let mut line = String::new();
    for c in name.chars().take(NAME_CHARS_MAX) {
        if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

impl GroupV1 {
    fn new((pg, group): (PgId, GroupReport)) -> Self {
        let damaged = group.damaged.iter().take(GroupReport::NAMES_MAX);
        Self {
            pg: pg.into(),
            objects: group.objects,
            stored_bytes: group.stored_bytes,
            compressed_bytes: group.compressed_bytes,
            uncompressed_bytes: group.uncompressed_bytes,
            copied_permille: group.copied_permille.map(Into::into),
            obstacle: group.obstacle.as_deref().map(shorten),
            scrubbed: group.scrubbed.0,
            scrubbed_ms: group.scrubbed_ms,
            scrub_was_partial: group.scrub_was_partial,
            lost: group.lost.iter().take(GroupReport::NAMES_MAX).map(|it| legible(it)).collect(),
            damaged: damaged
                .map(|(osd, it)| DamagedV1 { osd: osd.0, object: legible(it) })
                .collect(),
        }
    }

    fn parse(self) -> Option<(PgId, GroupReport)> {
        let damaged = self.damaged.iter().take(GroupReport::NAMES_MAX);
        let group = GroupReport {
            objects: self.objects,
            stored_bytes: self.stored_bytes,
            compressed_bytes: self.compressed_bytes,
            uncompressed_bytes: self.uncompressed_bytes,
            copied_permille: self.copied_permille.map(|permille| permille.min(1000) as u16),
            obstacle: self.obstacle.as_deref().map(shorten),
            scrubbed: Epoch(self.scrubbed),
            scrubbed_ms: self.scrubbed_ms,
            scrub_was_partial: self.scrub_was_partial,
            lost: self.lost.iter().take(GroupReport::NAMES_MAX).map(|it| legible(it)).collect(),
            damaged: damaged.map(|it| (OsdId(it.osd), legible(&it.object))).collect(),
        };
        Some((self.pg.try_into().ok()?, group))
    }
}

impl From<Bulletin> for ReportV1 {
    fn from(Bulletin { serial, base, report, dropped }: Bulletin) -> Self {
        let inactive = |(pg, state): (PgId, PgState)| InactiveV1 {
            pg: pg.into(),
            cause: match state {
                PgState::Peering => None,
                PgState::WaitingFor(osd) => Some(CauseV1::WaitingFor(osd.0)),
                PgState::Halted(reason) => Some(CauseV1::Halted(shorten(&reason))),
            },
        };
        Self {
            osd: report.osd.0,
            epoch: report.epoch.0,
            total_bytes: report.total_bytes,
            used_bytes: report.used_bytes,
            full: report.full,
            groups: report.groups.into_iter().map(GroupV1::new).collect(),
            recovered_bytes: report.recovered_bytes,
            repaired_objects: report.repaired_objects,
            media: bounded(&report.media),
            traffic: report.traffic,
            slowness: report.slowness.bounded(),
            inactive: report.inactive.into_iter().map(inactive).collect(),
            split: report.split.into_iter().map(Into::into).collect(),
            inherited: report.inherited.into_iter().map(Into::into).collect(),
            serial: serial.0,
            base: base.map(|base| base.0),
            dropped: dropped.into_iter().map(Into::into).collect(),
        }
    }
}

impl ReportV1 {
    fn parse(self) -> Option<Bulletin> {
        let inactive = |entry: InactiveV1| {
            let pg = entry.pg.try_into().ok()?;
            let state = match entry.cause {
                None => PgState::Peering,
                Some(CauseV1::WaitingFor(osd)) => PgState::WaitingFor(OsdId(osd)),
                Some(CauseV1::Halted(reason)) => PgState::Halted(shorten(&reason)),
            };
            Some((pg, state))
        };
        let pgs = |pgs: Vec<PgIdV1>| -> Option<BTreeSet<PgId>> {
            pgs.into_iter().map(|pg| pg.try_into().ok()).collect()
        };
        let report = OsdReport {
            osd: OsdId(self.osd),
            epoch: Epoch(self.epoch),
            total_bytes: self.total_bytes,
            used_bytes: self.used_bytes,
            full: self.full,
            groups: self.groups.into_iter().map(GroupV1::parse).collect::<Option<_>>()?,
            recovered_bytes: self.recovered_bytes,
            repaired_objects: self.repaired_objects,
            media: bounded(&self.media),
            traffic: self.traffic.map(Traffic::bounded),
            slowness: self.slowness.bounded(),
            inactive: self.inactive.into_iter().map(inactive).collect::<Option<_>>()?,
            split: pgs(self.split)?,
            inherited: pgs(self.inherited)?,
        };
        let dropped = self.dropped.into_iter().map(|pg| pg.try_into().ok());
        Some(Bulletin {
            serial: Serial(self.serial),
            base: self.base.map(Serial),
            report,
            dropped: dropped.collect::<Option<_>>()?,
        })
    }
}
