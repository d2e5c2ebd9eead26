//! Goes through a shard's committed objects in hash order.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound::{Excluded, Included};

use bytes::Bytes;
use shoal_io::Limit;
use shoal_ops::{ObjectName, Refusal, SnapshotId};

use crate::Shard;
use crate::engine::Engine;
use crate::head::Head;
use crate::keys::ObjectKey;

/// All the objects in a stretch of keys.
pub(crate) struct Stretch {
    pub objects: Vec<(ObjectKey, Head)>,
    /// Where the stretch ends, unless that is the end of the range.
    pub resume: Option<ObjectKey>,
}

impl Engine {
    /// The first stretch between two keys that holds about `count` objects of the tree.
    pub async fn stretch(
        &self,
        after: &ObjectKey,
        beyond: &ObjectKey,
        count: usize,
    ) -> io::Result<Stretch> {
        if after >= beyond {
            return Ok(Stretch { objects: Vec::new(), resume: None });
        }
        // The checkpoint under way may end during the scan, which may or may not see it.
        let (_reading, frozen) = {
            let state = self.state.borrow();
            (self.reading(&state), state.frozen.clone())
        };
        let range = (Excluded(after.bytes.clone()), Excluded(beyond.bytes.clone()));
        let page = self.tree.scan(range, Limit { count, bytes: 1 << 20 }).await?;
        let mut objects = BTreeMap::new();
        for (key, head) in page.entries {
            objects.insert(ObjectKey::parse(key)?, Head::decode(&head)?);
        }
        let resume = objects.keys().next_back().filter(|_| page.more).cloned();
        let range = (Excluded(after), Included(resume.as_ref().unwrap_or(beyond)));
        let state = self.state.borrow();
        for layer in frozen.as_deref().into_iter().chain(state.layers().rev()) {
            for (key, changes) in layer.objects.range::<ObjectKey, _>(range) {
                match &changes.head {
                    Some(head) => objects.insert(key.clone(), head.clone()),
                    None => objects.remove(key),
                };
            }
        }
        Ok(Stretch { objects: objects.into_iter().collect(), resume })
    }

    pub async fn list(
        &self,
        shard: Shard,
        namespace: &[u8],
        after: Option<&ObjectName>,
        at: SnapshotId,
        limit: usize,
    ) -> Result<(Vec<Bytes>, bool), Refusal> {
        let mut names = Vec::new();
        let Some(lineage) = self.lineage(shard)? else { return Ok((names, false)) };
        let refuse = |error| Refusal::Damaged(format!("the names of group {}: {error}", shard.pg));
        let after = after.map(|object| ObjectKey::new(shard, lineage, object).beyond_siblings());
        let mut resume = after.max(Some(ObjectKey::before(shard, lineage)));
        let beyond = ObjectKey::beyond(shard, lineage);
        while let Some(after) = resume {
            let stretch =
                self.stretch(&after, &beyond, limit.max(255) + 1).await.map_err(refuse)?;
            for (key, head) in stretch.objects {
                let object = key.name().map_err(refuse)?;
                // A state may be preserved between two stretches, and so be met twice.
                if object.namespace == namespace
                    && head.stat.is_seen_at(object.snapshot, at)
                    && names.last() != Some(&object.name)
                {
                    if names.len() == limit {
                        return Ok((names, true));
                    }
                    names.push(object.name);
                }
            }
            resume = stretch.resume;
        }
        Ok((names, false))
    }
}
