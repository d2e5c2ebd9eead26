//! Finds an object's preserved states. Their keys follow its own, oldest first.

use std::collections::BTreeMap;
use std::io;

use shoal_ops::{Answer, ObjectName, Query, Refusal, SnapshotId, Stat};
use shoal_pg::Index;

use crate::engine::Engine;
use crate::keys::ObjectKey;
use crate::read::Sight;
use crate::snapshot::{COMMITTED, PREPARED, Snapshot, Want};
use crate::{Shard, Store};

impl Store {
    /// Reads committed state as a client sees it: at a snapshot, or without one at present.
    pub async fn read_at(
        &self,
        shard: Shard,
        object: &ObjectName,
        at: SnapshotId,
        queries: &[Query],
    ) -> Result<Vec<Answer>, Refusal> {
        self.engine().read(shard, object, Sight::At(at), queries).await
    }

    /// The name of the committed state that [`read_at`](Self::read_at) would find.
    pub async fn resolve(
        &self,
        shard: Shard,
        object: &ObjectName,
        at: SnapshotId,
    ) -> Result<ObjectName, Refusal> {
        let (engine, key) = (self.engine(), self.engine().key(shard, object)?);
        let found = engine.state_at(shard, &key, at, &[]).await.map_err(refuse(object))?;
        found.map(|(name, _)| object.sibling(name)).ok_or(Refusal::NotFound)
    }

    /// An object's preserved states, oldest first, with every entry submitted so far.
    pub async fn siblings(
        &self,
        shard: Shard,
        object: &ObjectName,
    ) -> Result<Vec<(SnapshotId, Stat)>, Refusal> {
        let (engine, key) = (self.engine(), self.engine().key(shard, object)?);
        engine.await_plans(shard, &key).await?;
        engine.siblings(shard, &key, PREPARED).await.map_err(refuse(object))
    }
}

pub(crate) fn refuse(object: &ObjectName) -> impl Fn(io::Error) -> Refusal + Copy {
    move |error| Refusal::Damaged(format!("{object}: {error}"))
}

impl Engine {
    /// With the undecided entries up to `through`.
    pub async fn siblings(
        &self,
        shard: Shard,
        key: &ObjectKey,
        through: Index,
    ) -> io::Result<Vec<(SnapshotId, Stat)>> {
        self.siblings_after(shard, key.sibling(SnapshotId::NONE), through, usize::MAX).await
    }

    /// At least the first `count`, if there are so many.
    async fn siblings_after(
        &self,
        shard: Shard,
        after: ObjectKey,
        through: Index,
        count: usize,
    ) -> io::Result<Vec<(SnapshotId, Stat)>> {
        // These are looked at first, since they may be committed behind the scan.
        let undecided: BTreeMap<_, _> = {
            let state = self.state.borrow();
            let effects =
                state.shards.get(&shard).into_iter().flat_map(|log| log.touching_akin(&after));
            let seen = effects.filter(|(entry, it)| entry.id.index <= through && it.key > after);
            seen.map(|(_, it)| (it.key.snapshot(), it.changes.head.as_ref().map(|head| head.stat)))
                .collect()
        };
        let (count, beyond) = (count.saturating_add(undecided.len()), after.beyond_siblings());
        let (mut found, mut resume) = (BTreeMap::new(), Some(after));
        while let Some(after) = resume.filter(|_| found.len() < count) {
            let stretch = self.stretch(&after, &beyond, count.min(256)).await?;
            found.extend(
                stretch.objects.iter().map(|(key, head)| (key.snapshot(), Some(head.stat))),
            );
            resume = stretch.resume;
        }
        found.extend(undecided);
        Ok(found.into_iter().filter_map(|(name, stat)| Some((name, stat?))).collect())
    }

    /// The preserved state that serves a snapshot, and its name.
    pub async fn preserved_at(
        &self,
        shard: Shard,
        key: &ObjectKey,
        (at, through): (SnapshotId, Index),
        wants: &[Want<'_>],
    ) -> io::Result<Option<(SnapshotId, Snapshot<'_>)>> {
        let Some(before) = at.0.checked_sub(1).map(SnapshotId) else { return Ok(None) };
        let later = self.siblings_after(shard, key.sibling(before), through, 1).await?;
        let Some(&(name, _)) = later.first() else { return Ok(None) };
        let found = self.snapshot(shard, &key.sibling(name), through, wants).await?;
        Ok(found.filter(|it| it.head.stat.is_seen_at(name, at)).map(|it| (name, it)))
    }

    /// The committed state that a reader at a snapshot finds, and its name. Once the current state
    /// is past the snapshot, no write changes the answer.
    pub async fn state_at(
        &self,
        shard: Shard,
        key: &ObjectKey,
        at: SnapshotId,
        wants: &[Want<'_>],
    ) -> io::Result<Option<(SnapshotId, Snapshot<'_>)>> {
        match self.snapshot(shard, key, COMMITTED, wants).await? {
            Some(current) if current.head.stat.is_seen_at(SnapshotId::NONE, at) => {
                return Ok(Some((SnapshotId::NONE, current)));
            }
            Some(current) if at <= current.head.stat.era.after => {}
            _ => return Ok(None),
        }
        Box::pin(self.preserved_at(shard, key, (at, COMMITTED), wants)).await
    }
}
