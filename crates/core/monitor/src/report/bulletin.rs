//! A report as it travels: without the groups of which the leader has heard the same. No I/O.

use std::collections::BTreeMap;

use shoal_placement::{OsdId, PgId};

use super::{GroupReport, OsdReport};

/// Names one report. It is random, so that no restart brings one back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Serial(pub u64);

#[derive(Clone, Debug)]
pub struct Bulletin {
    pub serial: Serial,
    /// The report that it amends. Without one, it is whole.
    pub base: Option<Serial>,
    /// Of its groups, only those that the base lacks or has otherwise.
    pub report: OsdReport,
    /// The groups that only the base has.
    pub dropped: Vec<PgId>,
}

/// The groups in the last report of each OSD, if a leader has acknowledged that.
#[derive(Debug, Default)]
pub struct Bases(BTreeMap<OsdId, (Serial, BTreeMap<PgId, GroupReport>)>);

impl Bases {
    /// Uses the base up, so the next bulletin is whole unless this one is acknowledged.
    pub fn abridge(&mut self, report: &OsdReport, serial: Serial) -> Bulletin {
        let (base, known) = self.0.remove(&report.osd).unzip();
        let known = known.unwrap_or_default();
        let changed = report.groups.iter().filter(|&(pg, group)| known.get(pg) != Some(group));
        let dropped = known.keys().copied().filter(|pg| !report.groups.contains_key(pg)).collect();
        let report = OsdReport {
            groups: changed.map(|(pg, group)| (*pg, group.clone())).collect(),
            inactive: report.inactive.clone(),
            split: report.split.clone(),
            inherited: report.inherited.clone(),
            media: report.media.clone(),
            traffic: report.traffic.clone(),
            slowness: report.slowness.clone(),
            ..*report
        };
        Bulletin { serial, base, report, dropped }
    }

    pub fn acknowledge(&mut self, report: OsdReport, serial: Serial) {
        self.0.insert(report.osd, (serial, report.groups));
    }
}
