//! What siblings cost, and what they tell of each other. `crash` checks their contents.

use std::ops::Range;

use bytes::Bytes;
use futures_util::FutureExt;
use shoal_ops::{Answer, Edit, Era, Preserved, Query, Role, SnapshotId, Stat, Version};
use shoal_pg::{Base, Sibling, Update};
use shoal_store::View;

use crate::damage::is_damaged;
use crate::rig::{KIB, MIB, Rig, name, noise, prose, shard, simulate, small, write};

const BLOCK: u64 = 4096;

fn stat(after: u64, role: Role) -> Option<Stat> {
    Some(Stat { era: Era { after: SnapshotId(after), role }, ..Stat::default() })
}

fn preserved(snapshot: u64) -> Option<Stat> {
    stat(snapshot - 1, Role::Preserved(Version(0)))
}

async fn run(rig: &mut Rig, update: Update) {
    let (ticket, _) = rig.submit_update(shard(1), update);
    rig.await_durable(shard(1), ticket).await;
    rig.commit(shard(1));
}

/// The first write after a snapshot.
async fn preserve(rig: &mut Rig, snapshot: u64, edits: Vec<Edit>) {
    let sibling = Some(Sibling { snapshot: SnapshotId(snapshot), stat: preserved(snapshot) });
    run(
        rig,
        Update {
            object: name("a"),
            sibling,
            base: Base::Any,
            stat: stat(snapshot, Role::Current),
            edits,
        },
    )
    .await;
}

async fn data_bytes(rig: &Rig) -> u64 {
    rig.store.audit().await.unwrap().data_bytes
}

async fn read(rig: &Rig, snapshot: u64) -> Bytes {
    rig.read(&name("a").sibling(SnapshotId(snapshot)), 0, 4 * MIB).await.unwrap()
}

async fn ranges(rig: &Rig, query: Query) -> Vec<Range<u64>> {
    match rig.store.read(shard(1), &name("a"), View::Committed, &[query]).await.unwrap().pop() {
        Some(Answer::Ranges(ranges)) => ranges,
        other => panic!("{other:?} are no ranges"),
    }
}

#[test]
fn the_first_write_after_a_snapshot_takes_only_its_own_blocks() {
    simulate(small(), async |world, mut rig| {
        let (old, patch) = (noise(1, 2 * MIB), noise(2, 4 * KIB));
        rig.apply(&name("a"), vec![write(0, &old)]).await;
        preserve(&mut rig, 1, vec![write(300 * KIB, &patch)]).await;
        assert_eq!(data_bytes(&rig).await, 2 * MIB as u64 + BLOCK);

        let mut rig = rig.restart(world).await;
        assert!(read(&rig, 1).await == old);
        assert!(read(&rig, 0).await == [&old[..300 * KIB], &patch, &old[304 * KIB..]].concat());
        rig.apply(&name("a"), vec![Edit::Delete]).await;
        assert_eq!(data_bytes(&rig).await, 2 * MIB as u64);
        assert!(read(&rig, 1).await == old);
        rig.apply(&name("a").sibling(SnapshotId(1)), vec![Edit::Delete]).await;
        assert_eq!(data_bytes(&rig).await, 0);
    });
}

#[test]
fn extents_and_changes_are_exact_to_the_block() {
    simulate(small(), async |_, mut rig| {
        let (at, data) = (|block: u64| block * BLOCK, noise(1, 400 * KIB));
        rig.apply(&name("a"), vec![write(0, &data), write(MIB, &noise(2, 10))]).await;
        let hole = Edit::Zero { offset: at(70), length: at(2) };
        preserve(&mut rig, 1, vec![write(8 * KIB + 5, &noise(3, 10)), hole]).await;
        preserve(&mut rig, 2, vec![Edit::Truncate(at(200))]).await;

        let extents = Query::Extents { offset: 7, length: u64::MAX };
        assert_eq!(ranges(&rig, extents).await, [7..at(70), at(72)..at(100)]);
        let since = |id| Query::Changes { since: SnapshotId(id), offset: 0, length: u64::MAX };
        let cut = at(256)..at(256) + 10;
        assert_eq!(ranges(&rig, since(1)).await, [at(2)..at(3), at(70)..at(72), cut.clone()]);
        assert_eq!(ranges(&rig, since(2)).await, [cut]);
        assert_eq!(ranges(&rig, since(3)).await, []);
    });
}

#[test]
fn states_that_are_recovered_one_by_one_share_their_equal_blocks() {
    for (is_compressed, length) in [(false, MIB), (true, MIB), (false, 32 * KIB)] {
        simulate(small(), async |world, mut rig| {
            rig.store.compress_pools(is_compressed.then_some(shard(1).pg.pool));
            let mut states = vec![prose(1, length).to_vec()];
            for block in 0..3 {
                let mut next = states[block].clone();
                next[block * 8 * KIB] ^= 1;
                states.push(next);
            }
            // The current state comes first, and then the others from the oldest.
            states.rotate_right(1);
            let mut first_bytes = 0;
            for (snapshot, data) in (0..).zip(&states) {
                let stat = if snapshot == 0 { stat(3, Role::Current) } else { preserved(snapshot) };
                let (object, edits) =
                    (name("a").sibling(SnapshotId(snapshot)), vec![write(0, &data.clone().into())]);
                run(&mut rig, Update { object, sibling: None, base: Base::Any, stat, edits }).await;
                if snapshot == 0 && length == MIB {
                    first_bytes = data_bytes(&rig).await;
                }
            }
            let rig = rig.restart(world).await;
            let more =
                data_bytes(&rig).await - if length == MIB { first_bytes } else { length as u64 };
            assert_eq!(more, 3 * BLOCK);
            for (snapshot, data) in (0..).zip(&states) {
                assert!(read(&rig, snapshot).await == data, "state {snapshot} is wrong");
            }
        });
    }
}

/// Begins a read, commits the removal of the object and its one sibling, and ends the read.
async fn read_during_removal(rig: &mut Rig, at: u64, queries: &[Query]) -> Vec<Answer> {
    let sibling = Some(Sibling { snapshot: SnapshotId(1), stat: None });
    let removal = Update {
        object: name("a"),
        sibling,
        base: Base::Any,
        stat: None,
        edits: vec![Edit::Delete],
    };
    let (ticket, _) = rig.submit_update(shard(1), removal);
    rig.await_durable(shard(1), ticket).await;
    let object = name("a");
    let mut read = Box::pin(rig.store.read_at(shard(1), &object, SnapshotId(at), queries));
    assert!((&mut read).now_or_never().is_none(), "it reads the tree");
    rig.commit(shard(1));
    read.await.unwrap()
}

#[test]
fn a_read_that_a_removal_overtakes_sees_the_siblings_as_they_were() {
    let (old, changed) = (noise(1, 16 * KIB), BLOCK..2 * BLOCK);
    let states = vec![Preserved { after: SnapshotId(0), through: SnapshotId(1) }];
    let changes = Query::Changes { since: SnapshotId(1), offset: 0, length: u64::MAX };
    for (at, query, expected) in [
        (0, Query::Preserved, Answer::Preserved(states)),
        (0, changes, Answer::Ranges(vec![changed])),
        (1, Query::Data { offset: 0, length: 1 << 20 }, Answer::Data(old.clone())),
    ] {
        simulate(small(), async |_, mut rig| {
            for is_in_tree in [false, true] {
                rig.apply(&name("a"), vec![write(0, &old)]).await;
                preserve(&mut rig, 1, vec![write(4 * KIB, &noise(2, 4 * KIB))]).await;
                if is_in_tree {
                    rig.store.checkpoint().await.unwrap();
                }
                let found = read_during_removal(&mut rig, at, std::slice::from_ref(&query)).await;
                assert!(found == std::slice::from_ref(&expected), "{query:?} finds {found:?}");
            }
        });
    }
}

async fn assert_lost(rig: &Rig, snapshot: u64) {
    let object = name("a").sibling(SnapshotId(snapshot));
    let ask = async |query| rig.store.read(shard(1), &object, View::Committed, &[query]).await;
    assert!(rig.store.is_lost(shard(1), &object).await && ask(Query::Stat).await.is_ok());
    let (offset, length) = (0, 10);
    for query in [
        Query::Data { offset, length },
        Query::Extents { offset, length },
        Query::Attributes,
        Query::Pair("key".into()),
    ] {
        assert!(is_damaged(ask(query).await));
    }
}

#[test]
fn a_rollback_to_a_missing_state_loses_only_its_object_until_that_is_replaced() {
    simulate(small(), async |world, mut rig| {
        let data = noise(1, 100 * KIB);
        rig.apply(&name("a"), vec![write(0, &data)]).await;
        rig.apply(&name("a"), vec![Edit::Share(SnapshotId(1))]).await;
        assert_lost(&rig, 0).await;
        preserve(&mut rig, 2, vec![write(0, &data)]).await;
        let mut rig = rig.restart(world).await;
        assert_lost(&rig, 0).await;
        assert_lost(&rig, 2).await;

        let (stat, edits) = (stat(2, Role::Current), vec![Edit::Delete, write(0, &data)]);
        run(&mut rig, Update { object: name("a"), sibling: None, base: Base::Any, stat, edits })
            .await;
        assert!(read(&rig, 0).await == data && !rig.store.is_lost(shard(1), &name("a")).await);
        let changes = [Query::Changes { since: SnapshotId(2), offset: 0, length: u64::MAX }];
        assert!(is_damaged(rig.store.read(shard(1), &name("a"), View::Committed, &changes).await));
        assert_eq!(data_bytes(&rig).await, data.len() as u64);
    });
}

#[test]
fn a_write_that_preserves_a_missing_object_does_not_pass_for_all_of_it() {
    simulate(small(), async |world, mut rig| {
        preserve(&mut rig, 1, vec![write(8 * KIB, &noise(1, 10))]).await;
        let rig = rig.restart(world).await;
        assert_lost(&rig, 0).await;
        assert_lost(&rig, 1).await;
        rig.store.audit().await.unwrap();
    });
}

/// A write to an object that its primary found.
async fn amend(rig: &mut Rig, edits: Vec<Edit>) {
    let stat = stat(0, Role::Current);
    run(rig, Update { object: name("a"), sibling: None, base: Base::Present, stat, edits }).await;
}

#[test]
fn a_partial_write_to_a_missing_object_leaves_it_lost_until_it_is_begun_afresh() {
    let data = noise(1, 8 * KIB);
    let pair = Edit::SetPair { key: "key".into(), value: "value".into() };
    simulate(small(), async |world, mut rig| {
        for edits in [vec![write(8 * KIB, &data)], vec![pair.clone()], vec![]] {
            amend(&mut rig, edits).await;
            assert_lost(&rig, 0).await;
            amend(&mut rig, vec![write(0, &data)]).await;
            rig = rig.restart(world).await;
            assert_lost(&rig, 0).await;

            rig.apply(&name("a"), vec![Edit::Delete, write(0, &data)]).await;
            assert!(read(&rig, 0).await == data);
            rig.apply(&name("a"), vec![Edit::Delete]).await;
        }
        assert_eq!(data_bytes(&rig).await, 0);
    });
}

#[test]
fn a_write_that_replaces_a_missing_object_or_edits_a_present_one_loses_nothing() {
    simulate(small(), async |_, mut rig| {
        let data = noise(1, 8 * KIB);
        amend(&mut rig, vec![Edit::Delete, write(0, &data)]).await;
        amend(&mut rig, vec![write(8 * KIB, &data)]).await;
        assert!(read(&rig, 0).await == data.repeat(2));
    });
}

#[test]
fn a_write_to_another_version_is_lost_with_what_it_preserves_and_disputed_if_that_is_later() {
    let data = noise(1, 8 * KIB);
    for (base, disputes) in
        [(Base::At(Version(6)), 0), (Base::At(Version(4)), 1), (Base::Absent, 1)]
    {
        simulate(small(), async |_, mut rig| {
            let held = Some(Stat { version: Version(5), ..Stat::default() });
            let edits = vec![write(0, &data)];
            let update = Update { object: name("a"), stat: held, edits, ..Update::default() };
            run(&mut rig, Update { base: Base::Absent, ..update.clone() }).await;
            run(&mut rig, Update { base: Base::At(Version(5)), ..update.clone() }).await;
            assert!(read(&rig, 0).await == data && rig.store.take_disputes().is_empty());

            let sibling = Some(Sibling { snapshot: SnapshotId(1), stat: preserved(1) });
            run(&mut rig, Update { base, sibling, stat: stat(1, Role::Current), ..update }).await;
            assert_eq!(rig.store.take_disputes().len(), disputes);
            assert_lost(&rig, 0).await;
            assert_lost(&rig, 1).await;
            rig.store.audit().await.unwrap();
        });
    }
}
