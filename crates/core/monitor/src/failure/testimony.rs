//! What one reactor tells the leader about its own OSDs and those that it watches.

use prost::Message;
use shoal_placement::{ClusterMap, Epoch, Osd, OsdId};

/// One boot of an OSD. What is said of it is void once the OSD has booted again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Incarnation {
    pub osd: OsdId,
    pub booted: Epoch,
}

impl Incarnation {
    pub fn of(osd: &Osd) -> Self {
        Self { osd: osd.id, booted: osd.booted }
    }

    /// The OSD, if this boot of it is up.
    pub fn find(self, map: &ClusterMap) -> Option<&Osd> {
        map.osd(self.osd).filter(|osd| osd.is_up && osd.booted == self.booted)
    }
}

/// It replaces the reactor's last one, so a suspicion is withdrawn by leaving it out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Testimony {
    /// The reactor's own OSDs that serve.
    pub running: Vec<Incarnation>,
    /// Its own OSDs that have stopped.
    pub stopped: Vec<Incarnation>,
    /// Other OSDs, which refuse connections or have fallen silent.
    pub suspects: Vec<Incarnation>,
    /// How many of the other nodes that it watches answer.
    pub nodes_reached: u32,
    /// How many do not, if only of late.
    pub nodes_missed: u32,
}

#[derive(Message)]
pub struct TestimonyV1 {
    #[prost(message, repeated, tag = "1")]
    running: Vec<IncarnationV1>,
    #[prost(message, repeated, tag = "2")]
    stopped: Vec<IncarnationV1>,
    #[prost(message, repeated, tag = "3")]
    suspects: Vec<IncarnationV1>,
    #[prost(uint32, tag = "4")]
    nodes_reached: u32,
    #[prost(uint32, tag = "5")]
    nodes_missed: u32,
}

#[derive(Message)]
struct IncarnationV1 {
    #[prost(uint32, tag = "1")]
    osd: u32,
    #[prost(uint64, tag = "2")]
    booted: u64,
}

impl From<&Testimony> for TestimonyV1 {
    fn from(testimony: &Testimony) -> Self {
        let list = |all: &[Incarnation]| {
            all.iter().map(|it| IncarnationV1 { osd: it.osd.0, booted: it.booted.0 }).collect()
        };
        Self {
            running: list(&testimony.running),
            stopped: list(&testimony.stopped),
            suspects: list(&testimony.suspects),
            nodes_reached: testimony.nodes_reached,
            nodes_missed: testimony.nodes_missed,
        }
    }
}

impl From<TestimonyV1> for Testimony {
    fn from(testimony: TestimonyV1) -> Self {
        let list = |all: Vec<IncarnationV1>| {
            let each = all.into_iter();
            each.map(|it| Incarnation { osd: OsdId(it.osd), booted: Epoch(it.booted) }).collect()
        };
        Self {
            running: list(testimony.running),
            stopped: list(testimony.stopped),
            suspects: list(testimony.suspects),
            nodes_reached: testimony.nodes_reached,
            nodes_missed: testimony.nodes_missed,
        }
    }
}
