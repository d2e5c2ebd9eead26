//! An object of which one block, or one row of shards, has rotted on every member before the faults begin.
//!
//! Those blocks must never be read, the others must, recovery must end all the same, and the object
//! must be named as lost until it is deleted.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use shoal_client::{Error, Refusal};
use shoal_erasure::{Reading, Rewrite, Striping};
use shoal_io::BLOCK_BYTES;
use shoal_ops::{Edit, ObjectName};
use shoal_placement::{NameHash, PgRecord, Shape};

use super::{Workload, pattern};
use crate::plan::Plan;
use crate::session::Session;
use crate::{FaultKind, audit};

const NAMESPACE: &str = "loss";
const NAME: &str = "casualty";
const BLOCKS: usize = 6;
/// Long enough for every member to hear of a commit.
const COMMIT_TIME: Duration = Duration::from_millis(1200);

pub(super) struct Loss {
    contents: Bytes,
    striping: Striping,
    lost: usize,
}

fn hash() -> NameHash {
    ObjectName::new(NAMESPACE, NAME).name_hash()
}

impl Loss {
    pub fn new(plan: &Plan, rng: &mut fastrand::Rng) -> Self {
        let unit_bytes = plan.data.stripe_unit_bytes.unwrap_or(Shape::STRIPE_UNIT_BYTES_DEFAULT);
        Self {
            // With an odd tag it does not shrink, and so can be found on the disks.
            contents: pattern(rng.u64(..) | 1, BLOCKS * BLOCK_BYTES),
            striping: Striping::new(plan.data.layout, unit_bytes, hash()),
            lost: rng.usize(..BLOCKS),
        }
    }

    /// Where a block lies in its shard.
    fn row(&self, number: usize) -> usize {
        let reading = Reading::new(self.striping, (number * BLOCK_BYTES) as u64, 1, |_| true);
        reading.expect("every shard is present").extents()[0].range.start as usize
    }

    fn is_lost(&self, number: usize) -> bool {
        self.row(number) == self.row(self.lost)
    }

    /// What the members store in the row that is to be lost.
    fn doomed_blocks(&self) -> BTreeSet<Vec<u8>> {
        let write = [Edit::Write { offset: 0, data: self.contents.clone() }];
        let shards = Rewrite::new(self.striping, 0, &write, |_| true).expect("it is small");
        let block = |edits: Vec<Edit>| {
            let mut shard = shoal_ops::model::Object::default();
            edits.iter().for_each(|edit| shard.apply(edit));
            Some(shard.data.get(self.row(self.lost)..)?.get(..BLOCK_BYTES)?.to_vec())
        };
        shards.finish([]).into_iter().filter_map(block).collect()
    }

    fn block(&self, number: usize) -> &[u8] {
        &self.contents[number * BLOCK_BYTES..][..BLOCK_BYTES]
    }

    /// For the lost block, the right refusal is a success.
    async fn read(&self, session: &Session, number: usize) -> Result<(), Error> {
        let (objects, length) = (session.data(NAMESPACE), BLOCK_BYTES as u64);
        match objects.read(NAME, number as u64 * length, length).await {
            Err(Error::Refused(Refusal::Damaged(_))) if self.is_lost(number) => {}
            Ok(_) if self.is_lost(number) => panic!("a block that no member holds is read"),
            data => assert!(data? == self.block(number), "block {number} has other bytes"),
        }
        Ok(())
    }
}

/// Waits until the object is in its members' data files, and the balancer has no copy on its way.
async fn settle(session: &Session) -> PgRecord {
    let cluster = &session.cluster;
    let record = async || {
        let map = cluster.admin.latest_map().await.expect("no fault has begun");
        map.locate(cluster.pool("data"), hash()).expect("the map has the pool").1.clone()
    };
    loop {
        let before = record().await;
        session.host.sleep(COMMIT_TIME).await;
        for (_, drive) in cluster.drives() {
            let store = drive.store.borrow().clone().expect("every OSD runs");
            store.checkpoint().await.expect("no fault has begun");
        }
        if before.members == before.target && record().await == before {
            return before;
        }
    }
}

impl Workload for Loss {
    fn prepare<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let (cluster, objects) = (&session.cluster, session.data(NAMESPACE));
            objects.write(NAME, 0, self.contents.clone()).await.expect("no fault has begun");
            let record = settle(session).await;
            let (blocks, row) = (self.doomed_blocks(), self.row(self.lost) as u64);
            let has_row = |at| self.striping.length(at, self.contents.len() as u64) > row;
            for (node, drive) in cluster.drives() {
                let rotted: usize = blocks.iter().map(|block| node.rot_block(&drive, block)).sum();
                let position = drive.osd.get().and_then(|it| record.position_of(it));
                assert!(rotted > 0 || !position.is_some_and(has_row), "each member has its block");
            }
        })
    }

    /// In half the runs nobody reads, so that recovery or a scrub is the first to meet the damage.
    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            while self.lost.is_multiple_of(2) && session.next_turn().await {
                if let number @ 0..BLOCKS = session.rng().usize(..4 * BLOCKS) {
                    session.count(self.read(session, number).await);
                }
            }
        })
    }

    fn relent<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            audit::await_loss(&session.cluster, NAME).await;
            // Recovery cannot mend this object, so it copies as lost what one disk cannot read.
            let plan = &session.cluster.plan;
            let may_lose_more = [FaultKind::Rot, FaultKind::IoError, FaultKind::Tear]
                .iter()
                .any(|kind| plan.has(*kind));
            for number in 0..BLOCKS {
                match self.read(session, number).await {
                    Err(Error::Refused(Refusal::Damaged(_))) if may_lose_more => {}
                    read => read.unwrap_or_else(|error| panic!("block {number}: {error}")),
                }
            }
            session.data(NAMESPACE).delete(NAME).await.expect("a lost object can be deleted");
        })
    }

    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let stat = session.data(NAMESPACE).stat(NAME).await;
            assert_eq!(stat, Err(Refusal::NotFound.into()), "a deleted object has returned");
        })
    }

    fn clear<'a>(&'a self, _session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }
}
