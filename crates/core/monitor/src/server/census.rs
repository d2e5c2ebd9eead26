//! The latest report of each OSD, and whether it can still be believed.

use std::collections::BTreeMap;
use std::time::Duration;

use shoal_io::Instant;
use shoal_placement::{Osd, OsdId};

use crate::{Liveness, OsdReport, REPORT_INTERVAL};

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
}

struct Heard {
    report: OsdReport,
    at: Instant,
    /// `None` once it has closed.
    channel: Option<Channel>,
}

impl Census {
    /// Forgets earlier terms: in between, OSDs may have told another leader something else.
    pub fn begin_term(&mut self, term: u64, now: Instant) {
        if term != self.term {
            *self = Self { term, began: now, heard: BTreeMap::new() };
        }
    }

    pub fn record(&mut self, report: OsdReport, channel: Channel, now: Instant) {
        // A report held up on a connection that its sender gave up must not undo a later one.
        let overtaken = self
            .heard
            .get(&report.osd)
            .is_some_and(|heard| heard.channel > Some(channel) && now - heard.at <= REPORT_AGE_MAX);
        if !overtaken {
            self.heard.insert(report.osd, Heard { report, at: now, channel: Some(channel) });
        }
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
