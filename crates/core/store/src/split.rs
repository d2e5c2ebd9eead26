//! Splits a shard in two, and then counts what each half holds.
//!
//! Keys hold the hash, and the halves keep their parent's lineage, so no key changes.

use crate::engine::Engine;
use crate::keys::ObjectKey;
use crate::shard::{Prepared, ShardLog};
use crate::state::State;
use crate::{Fatal, Shard, ShardUsage, record};

const OBJECTS_PER_STEP: usize = 1024;

/// The exact usage of the objects up to a key. After a restart it begins again.
#[derive(Default)]
pub(crate) struct Recount {
    through: Option<ObjectKey>,
    usage: ShardUsage,
    /// The objects cannot be read, so the estimate stays until a restart.
    has_failed: bool,
}

impl Recount {
    pub fn is_under_way(&self) -> bool {
        !self.has_failed
    }

    pub fn note_change(&mut self, key: &ObjectKey, old: ShardUsage, new: ShardUsage) {
        if self.through.as_ref().is_some_and(|through| key <= through) {
            self.usage.change(old, new);
        }
    }
}

impl State {
    pub fn split(&mut self, shard: Shard) {
        let mut parent = self.shards.remove(&shard).expect("the shard exists");
        let is_quiet = parent.waiting.is_empty() && parent.logged() == parent.prepared.len();
        assert!(is_quiet, "a shard is split with writes on their way to the log");
        self.active.split_shards.push(shard);
        for half in shard.pg.halves().map(|pg| Shard { pg, ..shard }) {
            let inherit = |entry: &mut Prepared| {
                let effect =
                    entry.effect.take_if(|effect| half.pg.hashes().contains(&effect.key.hash));
                // The charge goes with the effect, which is what holds the memory.
                let charge = match entry.effect {
                    Some(_) => 0,
                    None => std::mem::take(&mut entry.charge),
                };
                Prepared {
                    record: record::inherit(&entry.record, half, effect.as_ref()),
                    receipt: entry.receipt.clone(),
                    effect,
                    landed: None,
                    charge,
                    ..*entry
                }
            };
            let log = ShardLog {
                promised: parent.promised,
                committed: parent.committed,
                usage: parent.usage.combine(parent.usage, |count, _| count / 2),
                recount: Some(Recount::default()),
                receipts: parent.receipts.clone(),
                note: parent.note.clone(),
                prepared: parent.prepared.iter_mut().map(inherit).collect(),
                ..ShardLog::new(parent.lineage)
            };
            assert!(self.shards.insert(half, log).is_none(), "a half exists beside its parent");
        }
    }
}

pub(crate) async fn recount_forever(engine: &Engine) -> Result<(), Fatal> {
    loop {
        let next = engine.until(&engine.signals.recount, |state| {
            state.shards.iter().find_map(|(shard, log)| {
                let through = log.recount.as_ref().filter(|it| it.is_under_way())?.through.clone();
                Some((*shard, through.unwrap_or_else(|| ObjectKey::before(*shard, log.lineage))))
            })
        });
        let (shard, after) = next.await?;
        let beyond = ObjectKey::beyond(shard, after.lineage);
        let stretch = engine.patiently(|| engine.stretch(&after, &beyond, OBJECTS_PER_STEP)).await;

        let state = &mut *engine.state.borrow_mut();
        let Some(log) = state.living(shard, after.lineage) else { continue };
        let Some(mut recount) = log.recount.take() else { continue };
        let stretch = match stretch {
            Ok(stretch) => stretch,
            // To stop the store would stop it again at every start, and only for a statistic.
            Err(error) => {
                tracing::error!("the usage of group {} stays an estimate: {error}", shard.pg);
                log.recount = Some(Recount { has_failed: true, ..recount });
                engine.signals.progress.notify_waiters();
                continue;
            }
        };
        stretch
            .objects
            .iter()
            .for_each(|(_, head)| recount.usage.change(ShardUsage::default(), head.usage()));
        match stretch.resume {
            Some(through) => log.recount = Some(Recount { through: Some(through), ..recount }),
            None => {
                (log.usage, log.is_dirty) = (recount.usage, true);
                engine.touch(state);
                engine.signals.progress.notify_waiters();
            }
        }
    }
}
