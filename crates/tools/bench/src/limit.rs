//! What a job took of each resource, from samples before and after it; and so, what held it back.

use std::collections::BTreeMap;

use crate::report::{DiskLoad, Resource, Use};
use crate::usage::Sample;
use crate::{DiskFigures, Report};

/// A resource that is busier than this has requests queuing for it.
const SATURATED: f64 = 0.8;

/// Two samples of one lane, or of the process that makes the load.
pub(crate) struct Span<'a> {
    pub place: &'a str,
    pub before: &'a Sample,
    pub after: &'a Sample,
}

pub(crate) struct Consumption {
    /// Of all the nodes' processes.
    pub server_cpu_s: f64,
    pub disks: Vec<DiskLoad>,
    /// The busiest of each kind, the busiest first.
    pub resources: Vec<Use>,
}

impl Span<'_> {
    fn seconds(&self) -> f64 {
        self.after.at_s - self.before.at_s
    }

    fn machine_share(&self) -> f64 {
        let busy = self.after.machine_busy_s - self.before.machine_busy_s;
        busy / (busy + self.after.machine_idle_s - self.before.machine_idle_s)
    }

    fn thread_share(&self) -> f64 {
        let spent =
            |(id, after): (&u32, &f64)| after - self.before.threads_cpu_s.get(id).unwrap_or(&0.0);
        self.after.threads_cpu_s.iter().map(spent).fold(0.0, f64::max) / self.seconds()
    }

    /// Of the busiest interface, in its busier direction. A sum would count a bond twice.
    fn network_bytes_per_s(&self) -> f64 {
        let moved = self.after.interfaces.iter().filter_map(|(name, after)| {
            let before = self.before.interfaces.get(name)?;
            (0..2).map(|way| after[way].saturating_sub(before[way])).max()
        });
        moved.max().unwrap_or(0) as f64 / self.seconds()
    }

    fn disks(&self) -> impl Iterator<Item = (u32, DiskFigures)> {
        self.after.disks.iter().filter_map(|(osd, after)| {
            let before = self.before.disks.get(osd)?;
            let rate = |after: u64, before| after.saturating_sub(before) as f64 / self.seconds();
            let figures = DiskFigures {
                reads_per_s: rate(after.reads, before.reads),
                writes_per_s: rate(after.writes, before.writes),
                read_bytes_per_s: rate(after.read_bytes, before.read_bytes),
                written_bytes_per_s: rate(after.written_bytes, before.written_bytes),
            };
            Some((*osd, figures))
        })
    }
}

impl Consumption {
    /// `report` has the baselines, if any were taken.
    pub fn of(lanes: &[Span], client: Option<&Span>, client_thread: f64, report: &Report) -> Self {
        let mut uses = Vec::new();
        let mut note = |resource, place: &str, share: f64| {
            if share.is_finite() {
                uses.push(Use { resource, place: place.into(), share });
            }
        };
        let processes: BTreeMap<_, _> =
            lanes.iter().rev().map(|it| (it.after.process, it)).collect();
        for span in processes.values() {
            note(Resource::ServerCpu, span.place, span.machine_share());
            note(Resource::ServerThread, span.place, span.thread_share());
            let links = report.links.iter().filter(|link| link.from == span.place);
            let best = links.map(|link| link.bytes_per_s).fold(0.0, f64::max);
            // The loopback of nodes that share a machine carries the traffic of them all.
            let neighbours = processes.values().filter(|it| it.after.network == span.after.network);
            note(
                Resource::Network,
                span.place,
                span.network_bytes_per_s() / best / neighbours.count() as f64,
            );
        }
        if let Some(span) =
            client.filter(|it| lanes.iter().all(|lane| lane.after.machine != it.after.machine))
        {
            note(Resource::ClientCpu, span.place, span.machine_share());
        }
        note(Resource::ClientThread, "load", client_thread);

        let mut disks = Vec::new();
        for (osd, figures) in lanes.iter().flat_map(Span::disks) {
            let baseline = report.disks.iter().find(|disk| disk.osd == osd);
            let baseline_share =
                baseline.map(|it| share_of(figures, it.together)).filter(|it| it.is_finite());
            note(Resource::Disk, &format!("osd.{osd}"), baseline_share.unwrap_or(f64::NAN));
            disks.push(DiskLoad { osd, figures, baseline_share });
        }
        disks.sort_by_key(|disk| disk.osd);

        uses.sort_by(|a, b| b.share.total_cmp(&a.share));
        let mut resources: Vec<Use> = Vec::new();
        for one in uses {
            if resources.iter().all(|kept| kept.resource != one.resource) {
                resources.push(one);
            }
        }
        let spent = |span: &&Span| span.after.process_cpu_s - span.before.process_cpu_s;
        Self { server_cpu_s: processes.values().map(spent).sum(), disks, resources }
    }

    pub fn limit(&self) -> Option<Resource> {
        self.resources.first().filter(|it| it.share >= SATURATED).map(|it| it.resource)
    }

    /// The mean over the disks.
    pub fn baseline_share(&self) -> Option<f64> {
        let shares: Vec<_> = self.disks.iter().filter_map(|disk| disk.baseline_share).collect();
        (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64)
    }
}

/// Reads and writes each take the time of their count or of their bytes, whichever is longer.
fn share_of(load: DiskFigures, most: DiskFigures) -> f64 {
    let reads = f64::max(
        load.reads_per_s / most.reads_per_s,
        load.read_bytes_per_s / most.read_bytes_per_s,
    );
    let writes = f64::max(
        load.writes_per_s / most.writes_per_s,
        load.written_bytes_per_s / most.written_bytes_per_s,
    );
    reads + writes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::DiskUse;
    use crate::{DiskBaseline, Link};

    /// Ten seconds of two lanes in one process, in which `load` changes what an idle node shows.
    fn consume(client_thread: f64, load: impl Fn(&mut Sample)) -> Consumption {
        let before = Sample {
            disks: [(3, DiskUse::default())].into(),
            interfaces: [("eth0".into(), [0, 0])].into(),
            ..Sample::default()
        };
        let mut after =
            Sample { at_s: 10.0, machine_idle_s: 40.0, process_cpu_s: 2.0, ..before.clone() };
        load(&mut after);
        let diskless = Sample { disks: BTreeMap::new(), ..after.clone() };
        let together = DiskFigures {
            reads_per_s: 200.0,
            writes_per_s: 100.0,
            read_bytes_per_s: 2e8,
            written_bytes_per_s: 1e8,
        };
        let (node, class, alone) = ("a".into(), "hdd".into(), DiskFigures::default());
        let report = Report {
            disks: vec![DiskBaseline { osd: 3, node, class, alone, together }],
            links: vec![Link {
                from: "a".into(),
                to: "b".into(),
                round_trip_s: 1e-4,
                bytes_per_s: 1e9,
            }],
            ..Report::default()
        };
        let lanes = [&diskless, &after].map(|after| Span { place: "a", before: &before, after });
        Consumption::of(&lanes, None, client_thread, &report)
    }

    #[test]
    fn the_saturated_resource_is_the_limit() {
        let limit = |load: fn(&mut Sample)| consume(0.1, load).limit();
        assert_eq!(limit(|_| {}), None);
        assert_eq!(
            limit(|it| (it.machine_busy_s, it.machine_idle_s) = (36.0, 4.0)),
            Some(Resource::ServerCpu)
        );
        assert_eq!(
            limit(|it| it.threads_cpu_s = [(1, 0.5), (2, 9.5)].into()),
            Some(Resource::ServerThread)
        );
        assert_eq!(
            limit(|it| it.interfaces = [("eth0".into(), [5, 9e9 as u64])].into()),
            Some(Resource::Network)
        );
        assert_eq!(consume(0.95, |_| {}).limit(), Some(Resource::ClientThread));
    }

    #[test]
    fn a_disks_seeks_and_bytes_add_up_and_a_process_counts_once() {
        let used =
            DiskUse { reads: 1000, read_bytes: 4_096_000, writes: 100, written_bytes: 4e8 as u64 };
        let consumption = consume(0.1, |it| it.disks = [(3, used)].into());
        assert_eq!(consumption.baseline_share(), Some(0.5 + 0.4));
        assert_eq!(consumption.limit(), Some(Resource::Disk));
        assert_eq!(consumption.resources[0].place, "osd.3");
        assert_eq!(consumption.server_cpu_s, 2.0);
    }
}
