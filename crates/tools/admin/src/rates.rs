//! From the OSDs' counters to the cluster's rates.

use std::collections::BTreeMap;

use serde::Serialize;
use shoal_monitor::{Flow, Traffic};
use shoal_placement::OsdId;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rates {
    reads: Rate,
    writes: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Rate {
    requests_per_s: f64,
    bytes_per_s: f64,
    /// The mean. `None` without requests.
    latency_ms: Option<f64>,
}

/// The last two different readings of each OSD.
#[derive(Default)]
pub struct Speedometer(BTreeMap<OsdId, (Option<Traffic>, Traffic)>);

impl Speedometer {
    /// An OSD that has not reported again keeps its rate. `None` until one has reported twice.
    pub fn update<'a>(
        &mut self,
        readings: impl Iterator<Item = (OsdId, &'a Traffic)>,
    ) -> Option<Rates> {
        let mut known = std::mem::take(&mut self.0);
        for (osd, new) in readings {
            let before = known.remove(&osd).and_then(|(older, last)| {
                if last == *new { older } else { follows(new, &last).then_some(last) }
            });
            self.0.insert(osd, (before, new.clone()));
        }
        self.steps().next()?;
        Some(Rates { reads: self.rate(|it| &it.reads), writes: self.rate(|it| &it.writes) })
    }

    fn steps(&self) -> impl Iterator<Item = (&Traffic, &Traffic)> {
        self.0.values().filter_map(|(old, new)| Some((old.as_ref()?, new)))
    }

    fn rate(&self, flow: fn(&Traffic) -> &Flow) -> Rate {
        let per_s = |count: fn(&Flow) -> u64| {
            self.steps().fold(0.0, |sum, (old, new)| {
                let grown = count(flow(new)) - count(flow(old));
                sum + grown as f64 * 1000.0 / (new.span_ms - old.span_ms) as f64
            })
        };
        let requests_per_s = per_s(|it| it.requests);
        let mean_ms = || per_s(|it| it.latency_us) / requests_per_s / 1000.0;
        Rate {
            requests_per_s,
            bytes_per_s: per_s(|it| it.bytes),
            latency_ms: (requests_per_s > 0.0).then(mean_ms),
        }
    }
}

/// Not so, if the OSD has started again.
fn follows(new: &Traffic, old: &Traffic) -> bool {
    let has_grown = |new: &Flow, old: &Flow| {
        new.requests >= old.requests && new.bytes >= old.bytes && new.latency_us >= old.latency_us
    };
    new.span_ms > old.span_ms
        && has_grown(&new.reads, &old.reads)
        && has_grown(&new.writes, &old.writes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is an OSD, its seconds, and its count of reads, which take 2 ms and 10 bytes.
    fn reads(meter: &mut Speedometer, readings: &[(u32, u64, u64)]) -> Option<Rate> {
        let traffic = |&(osd, seconds, requests): &(u32, u64, u64)| {
            let (bytes, latency_us) = (requests * 10, requests * 2000);
            let reads = Flow { requests, bytes, latency_us, histogram: Vec::new() };
            (OsdId(osd), Traffic { span_ms: seconds * 1000, reads, writes: Flow::default() })
        };
        let readings: Vec<_> = readings.iter().map(traffic).collect();
        meter.update(readings.iter().map(|(osd, it)| (*osd, it))).map(|rates| rates.reads)
    }

    fn rate(requests_per_s: f64) -> Option<Rate> {
        Some(Rate { requests_per_s, bytes_per_s: requests_per_s * 10.0, latency_ms: Some(2.0) })
    }

    #[test]
    fn rates_go_by_each_osds_own_clock_and_survive_late_reports_and_restarts() {
        let meter = &mut Speedometer::default();
        assert_eq!(reads(meter, &[(1, 100, 5000), (2, 50, 0)]), None);
        assert_eq!(reads(meter, &[(1, 102, 5200), (2, 54, 40)]), rate(110.0));
        assert_eq!(reads(meter, &[(1, 102, 5200), (2, 56, 100)]), rate(130.0), "1 is late");
        assert_eq!(reads(meter, &[(1, 1, 7), (2, 58, 160)]), rate(30.0), "1 has restarted");
        assert_eq!(reads(meter, &[(1, 3, 17)]), rate(5.0), "2 is down");
        let idle = Rate { requests_per_s: 0.0, bytes_per_s: 0.0, latency_ms: None };
        assert_eq!(reads(meter, &[(1, 5, 17)]), Some(idle));
    }
}
