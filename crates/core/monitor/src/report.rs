//! What an OSD tells the leader about itself. Reports are never stored.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::{Message, Oneof};
use shoal_placement::{Epoch, Generation, NameHash, OsdId, PgId, PoolId};

/// How often an OSD reports when nothing changes. After three are missed it counts as silent.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(2);
const REASON_CHARS_MAX: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OsdReport {
    pub osd: OsdId,
    /// The map that `inactive` speaks of.
    pub epoch: Epoch,
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// It refuses new data.
    pub full: bool,
    /// Summed over the placement groups of which it is the primary.
    pub pools: BTreeMap<PoolId, PoolUsage>,
    /// Every other placement group of this OSD is active in its term.
    pub inactive: BTreeMap<PgId, PgState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolUsage {
    pub objects: u64,
    /// Counted once, whatever the layout.
    pub stored_bytes: u64,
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
    pools: Vec<UsageV1>,
    #[prost(message, repeated, tag = "7")]
    inactive: Vec<InactiveV1>,
}

#[derive(Message)]
struct UsageV1 {
    #[prost(uint32, tag = "1")]
    pool: u32,
    #[prost(uint64, tag = "2")]
    objects: u64,
    #[prost(uint64, tag = "3")]
    stored_bytes: u64,
}

#[derive(Message)]
struct InactiveV1 {
    #[prost(uint32, tag = "1")]
    pool: u32,
    #[prost(uint32, tag = "2")]
    generation: u32,
    #[prost(fixed32, tag = "3")]
    start: u32,
    #[prost(uint32, tag = "4")]
    depth: u32,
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
    pub fn new(reports: Vec<OsdReport>) -> Self {
        Self { reports: reports.into_iter().map(Into::into).collect() }
    }

    /// `None` if any is malformed.
    pub fn parse(self) -> Option<Vec<OsdReport>> {
        self.reports.into_iter().map(ReportV1::parse).collect()
    }
}

fn shorten(reason: &str) -> String {
    reason.chars().take(REASON_CHARS_MAX).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

impl From<OsdReport> for ReportV1 {
    fn from(report: OsdReport) -> Self {
        let usage = |(pool, usage): (PoolId, PoolUsage)| UsageV1 {
            pool: pool.0,
            objects: usage.objects,
            stored_bytes: usage.stored_bytes,
        };
        let inactive = |(pg, state): (PgId, PgState)| InactiveV1 {
            pool: pg.pool.0,
            generation: pg.generation.0,
            start: pg.start.0,
            depth: pg.depth.into(),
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
            pools: report.pools.into_iter().map(usage).collect(),
            inactive: report.inactive.into_iter().map(inactive).collect(),
        }
    }
}

impl ReportV1 {
    fn parse(self) -> Option<OsdReport> {
        let usage = |UsageV1 { pool, objects, stored_bytes }| {
            (PoolId(pool), PoolUsage { objects, stored_bytes })
        };
        let inactive = |entry: InactiveV1| {
            let pg = PgId {
                pool: PoolId(entry.pool),
                generation: Generation(entry.generation),
                start: NameHash(entry.start),
                depth: entry.depth.try_into().ok()?,
            };
            let state = match entry.cause {
                None => PgState::Peering,
                Some(CauseV1::WaitingFor(osd)) => PgState::WaitingFor(OsdId(osd)),
                Some(CauseV1::Halted(reason)) => PgState::Halted(shorten(&reason)),
            };
            Some((pg, state))
        };
        Some(OsdReport {
            osd: OsdId(self.osd),
            epoch: Epoch(self.epoch),
            total_bytes: self.total_bytes,
            used_bytes: self.used_bytes,
            full: self.full,
            pools: self.pools.into_iter().map(usage).collect(),
            inactive: self.inactive.into_iter().map(inactive).collect::<Option<_>>()?,
        })
    }
}
