//! Deleting many keys, with one read and one batch for those that share a shard.
//!
//! The batch is the sum of those that would delete each key alone. Whatever it cannot take, and all
//! of it after a conflict, is left to [`Bucket::delete`].

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use shoal_client::limits::HANDOVER_BYTES_MAX;
use shoal_table::{Batch, Table};

use crate::limits::KEY_BYTES_MAX;
use crate::rows::{self, ENTRIES, LAYOUTS};
use crate::view::View;
use crate::{Bucket, Condition, Error, VersionId, Versioning};

/// Enough to share the cluster's commits, and too few to crowd out other requests.
const IN_FLIGHT_MAX: usize = 32;
/// Other writes to the shard wait while a batch is checked.
const BATCH_KEYS_MAX: usize = 100;
/// An object with a longer list of blobs is deleted alone.
const LAYOUT_BYTES_MAX: usize = 1024;
/// Its key is a column, an escaped and terminated key, and an id.
const GARBAGE_ROW_BYTES_MAX: usize = 2 * KEY_BYTES_MAX + 32 + LAYOUT_BYTES_MAX;
// A full OSD takes any batch.
const _: () = assert!(BATCH_KEYS_MAX * GARBAGE_ROW_BYTES_MAX <= HANDOVER_BYTES_MAX);

type Outcome = Result<Option<VersionId>, Error>;

struct Victim {
    /// Among the caller's keys.
    place: usize,
    group: Bytes,
}

impl Bucket {
    /// Does what [`delete`](Self::delete) with [`Condition::Always`] does to each key, in no
    /// particular order. The outcomes are in the order of the keys.
    pub async fn delete_each(&self, keys: &[&[u8]]) -> Vec<Result<Option<VersionId>, Error>> {
        let mut outcomes: Vec<Option<Outcome>> = vec![None; keys.len()];
        let shards = self.by_shard(keys).await;
        let batches = shards.iter().flat_map(|victims| victims.chunks(BATCH_KEYS_MAX));
        let batches = stream::iter(batches).map(|victims| self.delete_together(victims));
        let settled: Vec<_> = batches.buffer_unordered(IN_FLIGHT_MAX).collect().await;
        for (place, outcome) in settled.into_iter().flatten() {
            outcomes[place] = Some(outcome);
        }
        let all = stream::iter(keys.iter().zip(outcomes)).map(|(key, outcome)| async move {
            match outcome {
                Some(outcome) => outcome,
                None => self.delete(key, &Condition::Always).await,
            }
        });
        all.buffered(IN_FLIGHT_MAX).collect().await
    }

    /// The keys that are worth trying together, each once. It is only a guess, and confirms nothing.
    async fn by_shard(&self, keys: &[&[u8]]) -> Vec<Vec<Victim>> {
        let profile = self.profile();
        if profile.configuration().versioning() != Versioning::Off {
            return Vec::new();
        }
        let mut victims = Vec::new();
        for (place, key) in keys.iter().enumerate() {
            victims.extend(rows::group(key).ok().map(|group| Victim { place, group }));
        }
        victims.sort_by(|a, b| a.group.cmp(&b.group));
        victims.dedup_by(|a, b| a.group == b.group);
        let starts = stream::iter(&victims).map(|it| profile.table.shard_start(&it.group));
        let starts: Result<Vec<Bytes>, _> = starts.buffered(IN_FLIGHT_MAX).try_collect().await;
        let (starts, mut victims) = (starts.unwrap_or_default(), victims.into_iter());
        let runs = starts.chunk_by(|a, b| a == b);
        runs.map(|run| victims.by_ref().take(run.len()).collect()).collect()
    }

    /// The outcomes that it has settled, by place. Nothing has happened to the other keys.
    async fn delete_together(&self, victims: &[Victim]) -> Vec<(usize, Outcome)> {
        match self.with_table(async |table| self.remove_plain(table, victims).await).await {
            Ok(gone) => gone.into_iter().map(|place| (place, Ok(None))).collect(),
            // The batch may yet land, so it is not repeated.
            Err(error @ (Error::Unavailable(_) | Error::NoSuchBucket)) => {
                victims.iter().map(|victim| (victim.place, Err(error.clone()))).collect()
            }
            // A refusal may be the fault of one key, or of the size of the read.
            Err(_) => Vec::new(),
        }
    }

    /// The places of the keys that were absent, or that it has removed.
    async fn remove_plain(&self, table: &Table, victims: &[Victim]) -> Result<Vec<usize>, Error> {
        let versioning = self.versioning(table)?;
        let asked = victims.iter().flat_map(|it| [(ENTRIES, &it.group), (LAYOUTS, &it.group)]);
        // Read in any case, because success tells the handle that its profile is current.
        let stored = table.get_neighbours(&Vec::from_iter(asked)).await?;
        let Some(stored) = stored.filter(|_| versioning == Versioning::Off) else {
            return Ok(Vec::new());
        };
        let (mut gone, mut doomed, mut batch) = (Vec::new(), Vec::new(), Batch::new());
        let mut stored = stored.into_iter();
        for Victim { place, group } in victims {
            let (entry, layout) = (stored.next().flatten(), stored.next().flatten());
            let view = View::of_unversioned_key(group, entry, layout)?;
            let Some(found) = &view.found else {
                gone.push(*place);
                continue;
            };
            let is_small = found.layout.as_ref().is_none_or(|it| it.len() <= LAYOUT_BYTES_MAX);
            if is_small && found.entry.lock.is_none() && found.entry.info().is_ok() {
                batch = batch.and(view.discard(view.guard(), found)?.remove(ENTRIES, group));
                doomed.push(*place);
            }
        }
        if !doomed.is_empty() {
            match table.apply_to_neighbours(&batch).await {
                Ok(true) => gone.extend(doomed),
                Ok(false) | Err(shoal_table::Error::CheckFailed(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(gone)
    }
}
