//! What clients do while the faults go on. Each layer of the product has one [`Workload`].

mod buckets;
mod chase;
mod fencing;
mod files;
mod filler;
mod images;
mod loss;
mod objects;
mod snapshots;
mod table;
mod transactions;

use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

pub(crate) use self::files::NAME as FILE_SYSTEM;
use crate::plan::Plan;
use crate::session::Session;

/// One layer's use of the cluster. Its state belongs to no host, and so outlives the clients.
/// A failed check panics.
pub(crate) trait Workload {
    /// Runs once, on a healthy cluster.
    fn prepare<'a>(&'a self, _session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// One client's work, for as long as [`Session::next_turn`] allows. Several run at once, and
    /// any may be dropped at any point.
    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()>;

    /// After the last client has gone, and before health is demanded: takes away whatever it did
    /// to keep the cluster from healing.
    fn relent<'a>(&'a self, _session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// Once the faults have ended: reads everything back, and checks all that clients saw.
    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()>;

    /// Deletes all that it made, through the layer, and checks that the layer leaves nothing.
    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum WorkloadKind {
    Objects,
    Table,
    Buckets,
    /// Images, their snapshots and clones, and writers that take their locks
    Images,
    /// Writes until the OSDs are full
    Filler,
    /// Writes to large objects while recovery copies them
    Chase,
    /// Writers that fence one another
    Fencing,
    /// An object with a block that has rotted on every member
    Loss,
    /// Objects that are preserved, read at snapshots, rolled back and forgotten
    Snapshots,
    /// A file system that every client has mounted. No seed draws it unasked
    Files,
}

impl WorkloadKind {
    pub(crate) fn create(self, plan: &Plan, rng: &mut fastrand::Rng) -> Rc<dyn Workload> {
        match self {
            Self::Objects => Rc::new(objects::Objects::new(rng)),
            Self::Table => Rc::new(table::Rows::new(rng)),
            Self::Buckets => Rc::new(buckets::Gateways::new(plan, rng)),
            Self::Images => Rc::new(images::Disks::new(rng)),
            Self::Filler => Rc::new(filler::Filler::default()),
            Self::Chase => Rc::new(chase::Chase::new(rng)),
            Self::Fencing => Rc::new(fencing::Fencing::default()),
            Self::Loss => Rc::new(loss::Loss::new(plan, rng)),
            Self::Files => Rc::new(files::Files::new(rng)),
            Self::Snapshots => Rc::new(snapshots::Snapshots::new(rng)),
        }
    }
}

/// Bytes that follow from `tag`, and differ from those of any other.
pub(crate) fn pattern(tag: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(tag).fill(&mut bytes);
    if tag.is_multiple_of(4) {
        // These shrink when they are compressed.
        bytes.chunks_mut(512).for_each(|it| it.get_mut(128..).unwrap_or_default().fill(7));
    }
    bytes.into()
}
