//! The Raft log and vote. Snapshots keep the log short, so all of it is also in memory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::RangeBounds;
use std::rc::Rc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use shoal_io::{Batch, Completion, Host, Task};
use tokio::sync::{mpsc, oneshot};

use super::codec::{EntryV1, LogIdV1, VoteV1};
use super::store::{PURGED, Store, VOTE, damaged, entry_key, seal};
use super::{Entry, LogId, Types, Vote, within};

const COMMITS_MAX: usize = 64;
/// One message to a follower takes no further entry once it carries this much.
const APPEND_BYTES_HIGH: usize = 1 << 20;

type Done = Box<dyn FnOnce(io::Result<()>)>;

pub struct Log {
    store: Store,
    reader: Reader,
    /// Commits under way. Raft must hear of them in order.
    commits: mpsc::Sender<(Completion<()>, Done)>,
    _announcer: Task<()>,
}

#[derive(Clone)]
pub struct Reader(Rc<RefCell<Contents>>);

struct Contents {
    vote: Option<Vote>,
    purged: Option<LogId>,
    entries: BTreeMap<u64, Entry>,
}

impl Reader {
    /// The latest, even if it is not yet durable.
    pub fn vote(&self) -> Option<Vote> {
        self.0.borrow().vote
    }
}

impl Log {
    pub async fn open(host: &Host, store: Store) -> io::Result<Self> {
        let vote = store.get::<VoteV1>(VOTE).await?.map(Into::into);
        let purged = store.get::<LogIdV1>(PURGED).await?.map(LogId::from);
        let entries = store.entries().await?;
        if !entries
            .iter()
            .zip(purged.next_index()..)
            .all(|(entry, index)| entry.log_id.index == index)
        {
            return Err(store.locate(damaged("the log has a gap")));
        }
        let entries = entries.into_iter().map(|entry| (entry.log_id.index, entry)).collect();
        let reader = Reader(Rc::new(RefCell::new(Contents { vote, purged, entries })));

        let (commits, mut pending) = mpsc::channel::<(Completion<()>, Done)>(COMMITS_MAX);
        let _announcer = host.spawn(within(host, async move {
            while let Some((commit, done)) = pending.recv().await {
                done(commit.await);
            }
        }));
        Ok(Self { store, reader, commits, _announcer })
    }

    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    async fn submit(&self, batch: Batch, done: Done) -> io::Result<()> {
        let commit = self.store.commit(batch);
        self.commits.send((commit, done)).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    async fn write(&self, batch: Batch) -> io::Result<()> {
        let (sender, result) = oneshot::channel();
        self.submit(batch, Box::new(|result| drop(sender.send(result)))).await?;
        result.await.map_err(io::Error::other)?
    }

    fn forget(&self, range: impl RangeBounds<u64>) -> Batch {
        let mut batch = Batch::new();
        let mut contents = self.reader.0.borrow_mut();
        for (index, _) in contents.entries.extract_if(range, |_, _| true) {
            batch.delete(entry_key(index));
        }
        batch
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.reader.0.borrow();
        let last = contents.entries.values().next_back().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: last.or(contents.purged) })
    }

    async fn get_log_reader(&mut self) -> Reader {
        self.reader()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let mut batch = Batch::new();
        batch.put(VOTE, seal(&VoteV1::from(*vote)));
        self.reader.0.borrow_mut().vote = Some(*vote);
        self.write(batch).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry>,
    {
        let mut batch = Batch::new();
        for entry in entries {
            batch.put(entry_key(entry.log_id.index), seal(&EntryV1::from(&entry)));
            self.reader.0.borrow_mut().entries.insert(entry.log_id.index, entry);
        }
        self.submit(batch, Box::new(|result| callback.io_completed(result))).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write(self.forget(last.next_index()..)).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut batch = self.forget(..=last.index);
        batch.put(PURGED, seal(&LogIdV1::from(last)));
        self.reader.0.borrow_mut().purged = Some(last);
        // Raft would send no heartbeat while it waited. A crash only leaves the log longer, and a
        // failure fails the next commit too.
        self.submit(batch, Box::new(drop)).await
    }
}

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R: RangeBounds<u64>>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        // Not `BTreeMap::range`, which panics at a range that ends before it starts.
        let contents = self.0.borrow();
        let wanted = contents.entries.values().filter(|entry| range.contains(&entry.log_id.index));
        Ok(wanted.cloned().collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut entries = self.try_get_log_entries(start..end).await?;
        let mut bytes = 0;
        entries.retain(|entry| {
            let fits = bytes < APPEND_BYTES_HIGH;
            if let EntryPayload::Normal(update) = &entry.payload {
                bytes += prost::Message::encoded_len(update);
            }
            fits
        });
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}
