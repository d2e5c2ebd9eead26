//! What one seed stands for: the cluster's shape, its workloads, and the kinds of fault it meets.
//!
//! Each seed takes only some kinds of fault. With all at once, each would hide the others' bugs.

use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use shoal_io::sim::Latency;
use shoal_monitor::{MonitorCount, PoolSpec};
use shoal_placement::{Compression, FailureDomain, Layout};
use shoal_wire::Mode;

use crate::{FaultKind, WorkloadKind};

const MIB: u64 = 1 << 20;
const OSDS_MAX: usize = 8;
const LEAN_OSDS_MAX: usize = 4;

/// Narrows what seeds may draw, to corner a bug.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Scope {
    /// Inject exactly these kinds of fault, whatever the seed draws; none, if the list is empty
    #[arg(long, value_delimiter = ',', num_args = 0..=1, value_name = "KINDS")]
    pub faults: Option<Vec<FaultKind>>,
    /// Never inject these kinds of fault
    #[arg(long, value_delimiter = ',', value_name = "KINDS", hide_possible_values = true)]
    pub without: Vec<FaultKind>,
    /// Run exactly these workloads
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    pub workloads: Vec<WorkloadKind>,
    /// Start the data pool with this layout
    #[arg(long)]
    pub layout: Option<Layout>,
}

impl Scope {
    /// The command line that gives this scope.
    pub fn arguments(&self) -> Vec<String> {
        fn list<T: ValueEnum>(flag: &str, kinds: &[T]) -> String {
            let values = kinds.iter().filter_map(T::to_possible_value);
            let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
            if names.is_empty() { flag.into() } else { format!("{flag}={}", names.join(",")) }
        }
        let mut arguments = Vec::from_iter(self.faults.as_ref().map(|it| list("--faults", it)));
        arguments.extend((!self.without.is_empty()).then(|| list("--without", &self.without)));
        arguments
            .extend((!self.workloads.is_empty()).then(|| list("--workloads", &self.workloads)));
        arguments.extend(self.layout.map(|layout| format!("--layout={layout}")));
        arguments
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PoolPlan {
    pub name: &'static str,
    pub layout: Layout,
    pub stripe_unit_bytes: Option<u32>,
    pub min_size: Option<u8>,
    pub failure_domain: FailureDomain,
    pub compression: Compression,
}

impl PoolPlan {
    /// A layout that is wider than the cluster has hosts is spread over OSDs.
    fn draw(rng: &mut Rng, name: &'static str, layout: Layout, hosts: usize) -> Self {
        let is_by_host = rng.bool() && layout.width() <= hosts;
        let failure_domain = if is_by_host { FailureDomain::Host } else { FailureDomain::Osd };
        Self {
            stripe_unit_bytes: draw_stripe_unit(rng, layout),
            // A group then freezes with more than k members up.
            min_size: (layout.k > 1 && layout.m > 1 && rng.u8(..8) == 0).then_some(layout.k + 2),
            failure_domain,
            compression: if rng.u8(..5) == 0 { Compression::Zstd } else { Compression::None },
            ..Self::plain(name, layout)
        }
    }

    pub const fn plain(name: &'static str, layout: Layout) -> Self {
        let (failure_domain, compression) = (FailureDomain::Osd, Compression::None);
        Self { name, layout, stripe_unit_bytes: None, min_size: None, failure_domain, compression }
    }

    pub fn spec(self) -> PoolSpec {
        let Self { name, layout, stripe_unit_bytes, min_size, failure_domain, compression } = self;
        let failure_domain = Some(failure_domain);
        let usual = PoolSpec::new(name, layout);
        PoolSpec { stripe_unit_bytes, min_size, failure_domain, compression, ..usual }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// For each node, the lane of each of its OSDs.
    pub nodes: Vec<Vec<u16>>,
    /// A seed costs about as much as it has groups, and with few they each hold several objects.
    pub groups_per_osd: u8,
    pub monitors: MonitorCount,
    /// The cluster's default, which witnesses of a failure must not share.
    pub failure_domain: FailureDomain,
    pub data: PoolPlan,
    /// Always copies.
    pub meta: PoolPlan,
    pub mode: Mode,
    pub latency: Latency,
    pub store: shoal_store::Options,
    pub clients: usize,
    pub workloads: Vec<WorkloadKind>,
    pub faults: Vec<FaultKind>,
    pub out_after: Duration,
    pub storm: Duration,
    /// Bounds what a seed costs: a storm that has made this much work ends early.
    pub storm_polls_max: u64,
    /// The mean time between faults.
    pub fault_gap: Duration,
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

pub(crate) fn draw_copies(rng: &mut Rng) -> Layout {
    Layout { k: 1, m: pick(rng, &[1, 2, 2, 2]) }
}

/// Narrow codes cost less, and meet the same cases.
pub(crate) fn draw_layout(rng: &mut Rng) -> Layout {
    let (k, m) = pick(rng, &[(2, 1), (2, 1), (2, 2), (2, 2), (2, 2), (3, 1), (3, 2), (4, 2)]);
    if rng.u8(..5) < 2 { draw_copies(rng) } else { Layout { k, m } }
}

pub(crate) fn draw_stripe_unit(rng: &mut Rng, layout: Layout) -> Option<u32> {
    pick(rng, &[None, None, Some(8 << 10), Some(64 << 10)]).filter(|_| layout.k > 1)
}

impl Plan {
    /// No faults, and one OSD on each of as many hosts as the layout is wide.
    pub fn calm(layout: Layout, rng: &mut Rng) -> Self {
        Self {
            nodes: vec![vec![0]; layout.width()],
            data: PoolPlan::plain("data", layout),
            meta: PoolPlan::plain("meta", Layout { k: 1, m: 2 }),
            mode: Mode::Crc,
            store: shoal_store::Options { log_bytes: 4 * MIB, ..Default::default() },
            workloads: vec![WorkloadKind::Buckets],
            faults: Vec::new(),
            ..Self::draw(rng, &Scope::default())
        }
    }

    pub fn draw(rng: &mut Rng, scope: &Scope) -> Self {
        let faults = Self::draw_faults(rng, scope);
        let (data_layout, meta_layout) = (draw_layout(rng), draw_copies(rng));
        // A file system's servers and clients cost much, and care little for the cluster's size.
        let is_lean = scope.workloads.contains(&WorkloadKind::Files) && rng.u8(..8) > 0;
        let narrow = Layout { k: data_layout.k.min(2), m: 1 };
        let is_narrowed = is_lean && data_layout.width() > 3;
        let data_layout = scope.layout.unwrap_or(if is_narrowed { narrow } else { data_layout });
        let width_max = data_layout.width().max(meta_layout.width());
        // Mostly with an OSD to spare, so that data has somewhere to move.
        let osds = width_max.max(3) + pick(rng, &[0, 0, 0, 1, 1, 1, 1, 1, 1, 2, 2, 3, 4, 5]);
        let osds = osds.min(if is_lean { LEAN_OSDS_MAX } else { OSDS_MAX }.max(width_max));
        let mut nodes = vec![vec![0]; rng.usize(3..=osds.min(5))];
        for _ in nodes.len()..osds {
            let node = rng.usize(..nodes.len());
            nodes[node].push(rng.u16(..2));
        }
        let workloads = Self::draw_workloads(rng, scope);
        let is_cramped = workloads.contains(&WorkloadKind::Filler);
        let store = shoal_store::Options {
            capacity_bytes: if is_cramped { pick(rng, &[6 * MIB, 8 * MIB]) } else { 256 * MIB },
            log_bytes: pick(rng, &[MIB / 4, MIB / 4, MIB]),
            memory_bytes: pick(rng, &[MIB / 4, MIB, 16 * MIB]),
            ..shoal_store::Options::default()
        };
        Self {
            groups_per_osd: pick(rng, &[1, 1, 1, if is_lean { 1 } else { 2 }]),
            monitors: match rng.u8(..8) {
                0 => MonitorCount::One,
                1..3 if nodes.len() == 5 => MonitorCount::Five,
                _ => MonitorCount::Three,
            },
            failure_domain: pick(rng, &[FailureDomain::Host, FailureDomain::Osd]),
            mode: if rng.u8(..8) == 0 { Mode::Secure } else { Mode::Crc },
            latency: Latency {
                disk_ms_max: pick(rng, &[1, 4, 4, 15]),
                network_ms_max: pick(rng, &[0, 2, 2, 8]),
            },
            clients: rng.usize(2..=3),
            faults,
            out_after: Duration::from_secs(pick(rng, &[1, 3, 600])),
            storm: Duration::from_secs(rng.u64(4..if is_lean { 10 } else { 14 })),
            storm_polls_max: if is_lean { 30_000 } else { 50_000 },
            fault_gap: Duration::from_millis(pick(
                rng,
                &[400, 1000, if is_lean { 1000 } else { 2500 }],
            )),
            data: PoolPlan::draw(rng, "data", data_layout, nodes.len()),
            meta: PoolPlan::draw(rng, "meta", meta_layout, nodes.len()),
            nodes,
            store,
            workloads,
        }
    }

    fn draw_workloads(rng: &mut Rng, scope: &Scope) -> Vec<WorkloadKind> {
        use WorkloadKind::*;
        // `Loss` waits for recovery, for which `Filler` must first have made room.
        let odds = [
            (Objects, 60),
            (Table, 20),
            (Buckets, 20),
            (Filler, 10),
            (Chase, 30),
            (Fencing, 15),
            (Loss, 15),
            (Snapshots, 20),
            (Images, 20),
        ];
        let drawn = odds.into_iter().filter(|(_, percent)| rng.u8(..100) < *percent);
        let drawn: Vec<_> = drawn.map(|(kind, _)| kind).collect();
        [scope.workloads.clone(), drawn]
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or(vec![Objects])
    }

    fn draw_faults(rng: &mut Rng, scope: &Scope) -> Vec<FaultKind> {
        let percent = pick(rng, &[20, 35, 60]);
        let all = FaultKind::value_variants().iter().copied().filter(|kind| !kind.is_for_files());
        let mut drawn = Vec::from_iter(all.filter(|kind| rng.u16(..100 * kind.rarity()) < percent));
        if scope.workloads.contains(&WorkloadKind::Files) {
            // Few of the others, or they would leave the file system no time to work.
            drawn.retain(|kind| *kind == FaultKind::ClientCrash || rng.u8(..3) == 0);
            let own = [(FaultKind::Depose, 75), (FaultKind::Freeze, 50)];
            drawn.extend(own.into_iter().filter(|it| rng.u8(..100) < it.1).map(|it| it.0));
        }
        let mut faults = scope.faults.clone().unwrap_or(drawn);
        faults.retain(|kind| !scope.without.contains(kind));
        faults
    }

    /// Whether the OSDs are small enough to fill up.
    pub fn is_cramped(&self) -> bool {
        self.workloads.contains(&WorkloadKind::Filler)
    }

    /// A pool that nothing uses would only cost time.
    pub fn pools(&self) -> Vec<PoolPlan> {
        use WorkloadKind::{Buckets, Files, Images, Table};
        let is_meta_used =
            self.workloads.iter().any(|kind| matches!(kind, Table | Buckets | Images | Files));
        [self.data].into_iter().chain(is_meta_used.then_some(self.meta)).collect()
    }

    /// Whether some copy of an object's data may rot, or seem to.
    pub fn may_rot(&self) -> bool {
        [FaultKind::Rot, FaultKind::RotEntry, FaultKind::Tear].iter().any(|kind| self.has(*kind))
    }

    pub fn has(&self, kind: FaultKind) -> bool {
        self.faults.contains(&kind)
    }
}
