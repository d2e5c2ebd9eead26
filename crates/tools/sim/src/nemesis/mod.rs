//! Decides when and where things go wrong. Each fault is an episode that ends by mending itself,
//! and episodes overlap.

mod castaway;
mod conversion;
mod disks;
mod files;
mod forfeit;
mod learners;
mod membership;
mod monitors;
mod network;
mod processes;
mod tails;
mod tear;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use shoal_io::Host;
use shoal_ops::ObjectName;
use shoal_placement::{ClusterMap, NameHash, OsdId, Uuid};
use tokio::sync::Mutex;

use crate::cluster::Cluster;
use crate::node::Node;
use crate::plan::pick;
use crate::session::{Application, Pace, Session};
use crate::trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FaultKind {
    Kill,
    PowerCut,
    Blackout,
    Pause,
    ClientCrash,
    Drift,
    WallJump,
    Skew,
    Partition,
    OneWay,
    Reset,
    Delay,
    Rot,
    IoError,
    Stall,
    FullDisk,
    Add,
    Out,
    Reweight,
    Remove,
    DrainNode,
    LoseLearner,
    Wipe,
    Split,
    Convert,
    Scrub,
    RotEntry,
    Tear,
    RotLog,
    Hang,
    Flap,
    Feud,
    Maroon,
    LateDisks,
    Outage,
    WipeMonitor,
    Rebuild,
    ForceRemove,
    Depose,
    Freeze,
}

impl FaultKind {
    /// How many times less often than the usual kinds a plan has it. What costs much is rare.
    pub(crate) fn rarity(self) -> u16 {
        match self {
            Self::Tear | Self::Skew | Self::DrainNode => 2,
            Self::Hang | Self::Flap => 3,
            Self::Outage | Self::Maroon => 6,
            Self::Feud | Self::LateDisks | Self::ForceRemove => 10,
            _ => 1,
        }
    }

    /// These mean nothing without a file system.
    pub(crate) fn is_for_files(self) -> bool {
        matches!(self, Self::Depose | Self::Freeze)
    }

    /// These outlast the storm.
    fn is_long(self) -> bool {
        use FaultKind::{Feud, Flap, Freeze, Hang, LateDisks, Maroon, Outage};
        matches!(self, Hang | Flap | Feud | Maroon | LateDisks | Outage | Freeze)
    }

    /// These are survived only while no other fault goes on, and so follow the storm.
    fn is_aftershock(self) -> bool {
        matches!(self, Self::RotLog | Self::Rebuild | Self::ForceRemove)
    }

    fn strikes_once(self) -> bool {
        self.is_long() || matches!(self, Self::WipeMonitor | Self::Tear)
    }
}

pub(crate) struct Nemesis<'a> {
    cluster: &'a Cluster,
    operator: &'a Session,
    applications: &'a [Application],
    pace: &'a Pace,
    /// The true time at which all faults end.
    end: Duration,
    end_polls: u64,
    /// The disks that may rot or be wiped: so few that every group keeps k sound members.
    doomed: RefCell<Vec<Uuid>>,
    /// Whether a conversion may be on its way into the map.
    has_converted: Cell<bool>,
    /// Held through a change of membership, so that each sees the outcome of the last.
    operator_turn: Mutex<()>,
    /// The acknowledged writes whose record was made to rot on one member.
    tails: RefCell<Vec<(String, Bytes)>>,
    logbook: castaway::Logbook,
    remains: RefCell<forfeit::Remains>,
}

impl<'a> Nemesis<'a> {
    pub fn new(operator: &'a Session, applications: &'a [Application], pace: &'a Pace) -> Self {
        let cluster = &*operator.cluster;
        let end = cluster.world.elapsed() + cluster.plan.storm;
        let end_polls = cluster.world.polls() + cluster.plan.storm_polls_max;
        let (doomed, operator_turn, tails, logbook, remains) = Default::default();
        Self {
            cluster,
            operator,
            applications,
            pace,
            end,
            end_polls,
            doomed,
            has_converted: Cell::new(false),
            operator_turn,
            tails,
            logbook,
            remains,
        }
    }

    /// Returns when the storm is over, and everything that it broke has been mended.
    pub async fn rage(&self) {
        let (aftershocks, mut kinds): (Vec<FaultKind>, Vec<_>) =
            self.cluster.plan.faults.iter().partition(|kind| kind.is_aftershock());
        let mut episodes = FuturesUnordered::new();
        let mut next = Box::pin(self.aim());
        while !self.time_left().is_zero() {
            tokio::select! {
                biased;
                Some(()) = episodes.next() => {}
                node = &mut next => {
                    if let Some(kind) = self.rng().choice(&kinds).copied()
                        && !self.time_left().is_zero()
                    {
                        kinds.retain(|other| *other != kind || !kind.strikes_once());
                        episodes.push(self.strike(kind, node));
                    }
                    next.set(self.aim());
                }
            }
        }
        self.pace.slacken();
        while episodes.next().await.is_some() {}
        for kind in aftershocks {
            self.strike(kind, self.cluster.nodes().swap_remove(0)).await;
        }
    }

    /// Once the cluster has healed: reads back what the faults wrote, and deletes it.
    pub async fn verify(&self) {
        self.verify_tails().await;
        self.verify_logbook().await;
        self.verify_remains().await;
    }

    /// Waits for the moment of the next fault, and chooses its node.
    async fn aim(&self) -> Rc<Node> {
        let (cluster, mut rng) = (self.cluster, self.rng());
        let gap = cluster.plan.fault_gap.mul_f32(2.0 * rng.f32()).min(self.time_left());
        let operator = cluster.operator();
        let mut culprit = None;
        match rng.u8(..8) {
            // Just as a host takes a rare path, which is how swaps, splits and repairs are hit.
            0..3 => {
                operator.sleep(gap / 4).await;
                let ambush = trace::ambush(pick(&mut rng, &[0, 3, 20, 200]));
                culprit = operator.timeout(gap, ambush).await.ok().flatten();
            }
            // While some hosts have the new map, and others have not.
            3..5 => {
                operator.sleep(gap / 4).await;
                let change = cluster.watch.changed(cluster.watch.current().epoch());
                let _ = operator.timeout(gap, change).await;
            }
            _ => operator.sleep(gap).await,
        }
        self.pace.rush();
        if rng.u8(..4) > 0 {
            operator.sleep(Duration::from_millis(rng.u64(..25))).await;
        }
        let mut nodes = cluster.nodes();
        let named = nodes.iter().position(|node| Some(&*node.name) == culprit.as_deref());
        let any = rng.usize(..nodes.len());
        nodes.swap_remove(named.filter(|_| rng.u8(..4) > 0).unwrap_or(any))
    }

    async fn strike(&self, kind: FaultKind, node: Rc<Node>) {
        trace::note(&[kind as u8]);
        match kind {
            FaultKind::Kill => self.kill(&node).await,
            FaultKind::PowerCut => self.cut_power(&node).await,
            FaultKind::Blackout => self.black_out().await,
            FaultKind::Pause => self.pause(&node).await,
            FaultKind::ClientCrash => self.crash_client(),
            FaultKind::Drift => self.drift(&node),
            FaultKind::WallJump => self.jump_wall(&node).await,
            FaultKind::Skew => self.skew().await,
            FaultKind::Partition => self.partition(&node).await,
            FaultKind::OneWay => self.partition_one_way(&node).await,
            FaultKind::Reset => self.reset(&node),
            FaultKind::Delay => self.delay().await,
            FaultKind::Rot => self.rot().await,
            FaultKind::IoError => self.fail_io(&node).await,
            FaultKind::Stall => self.stall(&node).await,
            FaultKind::FullDisk => self.fill_disk(&node).await,
            FaultKind::Add => self.add(&node).await,
            FaultKind::Out => self.take_out(&node).await,
            FaultKind::Reweight => self.reweight(&node).await,
            FaultKind::Remove => self.remove(&node).await,
            FaultKind::DrainNode => self.drain_node().await,
            FaultKind::LoseLearner => self.lose_learner().await,
            FaultKind::Wipe => self.wipe().await,
            FaultKind::Split => self.split(&node).await,
            FaultKind::Convert => self.convert().await,
            FaultKind::Scrub => self.scrub().await,
            FaultKind::RotEntry => self.rot_entry().await,
            FaultKind::Tear => self.tear().await,
            FaultKind::RotLog => self.rot_log().await,
            FaultKind::Hang => self.hang(&node).await,
            FaultKind::Flap => self.flap(&node).await,
            FaultKind::Feud => self.feud(&node).await,
            FaultKind::Maroon => self.maroon(&node).await,
            FaultKind::LateDisks => self.delay_disks().await,
            FaultKind::Outage => self.take_away(&node).await,
            FaultKind::WipeMonitor => self.wipe_monitor().await,
            FaultKind::Rebuild => self.rebuild_quorum().await,
            FaultKind::Depose => self.depose().await,
            FaultKind::Freeze => self.freeze().await,
            FaultKind::ForceRemove => self.force_remove().await,
        }
    }

    fn rng(&self) -> Rng {
        Rng::with_seed(self.cluster.world.random_u64())
    }

    fn time_left(&self) -> Duration {
        let world = &self.cluster.world;
        let is_spent = world.polls() >= self.end_polls;
        if is_spent { Duration::ZERO } else { self.end.saturating_sub(world.elapsed()) }
    }

    /// How long a fault lasts: less than a lease, less than a failure timeout, or longer than both.
    fn span(&self) -> Duration {
        let mut rng = self.rng();
        let ms_max = pick(&mut rng, &[50, 700, 3000, 9000]);
        Duration::from_millis(rng.u64(ms_max / 4..ms_max)).min(self.time_left())
    }

    /// Waits out a fault. Its end, too, should meet calls in flight.
    async fn endure(&self, span: Duration) {
        self.cluster.world.sleep(span).await;
        self.pace.rush();
    }

    /// Waits for a map in which `find` finds something.
    async fn await_map<T>(
        &self,
        limit: Duration,
        find: impl Fn(&ClusterMap) -> Option<T>,
    ) -> Option<T> {
        let watch = &self.cluster.watch;
        let search = async {
            let mut map = watch.current();
            loop {
                match find(&map) {
                    Some(found) => return found,
                    None => map = watch.changed(map.epoch()).await,
                }
            }
        };
        self.cluster.operator().timeout(limit, search).await.ok()
    }

    /// A new name in the data pool, in a group of which `osd` is a member.
    fn name_held_by(&self, namespace: &'static str, osd: OsdId) -> Option<String> {
        let (map, pool, mut rng) =
            (self.cluster.watch.current(), self.cluster.pool("data"), self.rng());
        (0..32).map(|_| rng.u64(..).to_string()).find(|name| {
            let group = map.locate(pool, name_hash(namespace, name));
            group.is_some_and(|(_, record)| record.position_of(osd).is_some())
        })
    }

    /// Every host that a fault may touch, with its name.
    fn hosts(&self) -> Vec<(String, Host)> {
        let nodes = self.cluster.nodes().into_iter().map(|node| (node.name.clone(), node.host()));
        nodes.chain(self.applications.iter().map(|it| (it.name().into(), it.host()))).collect()
    }

    /// Mostly the node, and now and then any host.
    fn around(&self, node: &Node) -> (String, Host) {
        let mut rng = self.rng();
        let other = rng.choice(self.hosts()).filter(|_| rng.u8(..3) == 0);
        other.unwrap_or_else(|| (node.name.clone(), node.host()))
    }
}

fn name_hash(namespace: &'static str, name: &str) -> NameHash {
    ObjectName::new(namespace, name.to_owned()).name_hash()
}
