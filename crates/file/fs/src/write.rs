//! Taking writes, and removing data.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_mds::OBJECT_BYTES;
use shoal_mds::limits::FILE_BYTES_MAX;
use shoal_mds::protocol::{Level, Op, Report};

use crate::cache::{Edit, Node, State};
use crate::{Fault, File, Fs, Ino, Result, Time};

/// How long other clients wait for the rest of an append.
const REST_PATIENCE: Duration = Duration::from_millis(500);

impl File {
    /// With no offset it appends, atomically. Returns where the bytes went.
    pub async fn write(&self, offset: Option<u64>, data: Bytes) -> Result<u64> {
        self.write_provided(offset, data, || true).await
    }

    /// It asks `is_wanted` after its waits, as with [`Fs::provided`].
    pub async fn write_provided(
        &self,
        offset: Option<u64>,
        mut data: Bytes,
        is_wanted: impl Fn() -> bool,
    ) -> Result<u64> {
        let Self { fs, node, .. } = self;
        self.check()?;
        if data.is_empty() {
            return Ok(offset.unwrap_or(0));
        }
        fs.make_room().await;
        let _gate = fs.hold(node, Level::Exclusive).await?;
        self.check()?;
        if !is_wanted() {
            return Err(Fault::Interrupted);
        }
        let start = offset.unwrap_or(node.state.borrow().size());
        let end = start
            .checked_add(data.len() as u64)
            .filter(|end| *end <= FILE_BYTES_MAX)
            .ok_or(Fault::TooLarge)?;
        fs.note_edit(node, end);
        while !data.is_empty() {
            let at = end - data.len() as u64;
            let piece = data.split_to(data.len().min((OBJECT_BYTES - at % OBJECT_BYTES) as usize));
            fs.buffer(node, at / OBJECT_BYTES, at % OBJECT_BYTES, piece);
        }
        Ok(start)
    }

    /// Keeps other clients from the file until the next write or change of size, or for a moment. Call it
    /// straight after writing what may be only the first piece of an append.
    pub fn expect_more(&self) {
        self.node.state.borrow_mut().rest_due = Some(self.fs.host.now() + REST_PATIENCE);
    }

    /// Makes a range read as zeros, and frees its space. The size stays.
    pub async fn punch(&self, range: Range<u64>) -> Result<()> {
        let Self { fs, node, .. } = self;
        let _gate = fs.hold_alone(node).await?;
        self.check()?;
        let size = node.state.borrow().size();
        fs.note_edit(node, 0);
        fs.clear(node, range.start..if range.end < size { range.end } else { u64::MAX }).await
    }

    /// Raises the size, if it is lower. No space is set aside.
    pub async fn extend(&self, size: u64) -> Result<()> {
        self.check()?;
        self.fs.resize(&self.node, |old| Ok((old < size).then_some(size))).await
    }

    /// As [`Fs::truncate`], but not once this has lost a write or a lock.
    pub async fn truncate(&self, size: u64) -> Result<()> {
        self.check()?;
        // The client may hear of its eviction only while it waits for the lease.
        self.fs.resize(&self.node, |_| self.check_locks().map(|()| Some(size))).await
    }
}

impl Fs {
    /// It is durable when it returns.
    pub async fn truncate(&self, ino: Ino, size: u64) -> Result<()> {
        self.resize(&self.node(ino), |_| Ok(Some(size))).await
    }

    async fn resize(
        &self,
        node: &Rc<Node>,
        choose: impl Fn(u64) -> Result<Option<u64>>,
    ) -> Result<()> {
        let _gate = self.hold_untrimmed(node).await?;
        node.state.borrow_mut().rest_due = None;
        let (era, _turn) = (self.era.get(), node.syncing.lock().await);
        let (old, modified) = (node.state.borrow().size(), self.next_time(&node.state.borrow()));
        let Some(size) = choose(old)? else { return Ok(()) };
        // Cutting an object short can take space, which emptying a file must not.
        if size > old {
            self.trim(node).await?;
        }
        if era != self.era.get() {
            return Err(Fault::Io);
        } else if !self.is_wanted() {
            return Err(Fault::Interrupted);
        }
        // The size goes first. If this client dies then, the next writer removes what is beyond it.
        node.state.borrow_mut().is_ragged |= size < old;
        node.state.borrow_mut().ahead = Default::default();
        self.ask(Op::Report(Report { ino: node.ino, size, modified })).await?;
        if era == self.era.get() {
            node.state.borrow_mut().edit = None;
            self.edited.borrow_mut().remove(&node.ino);
            // The file has its size in any case.
            let _ = self.trim(node).await;
        }
        Ok(())
    }

    /// For the holder of the whole gate of a synced file.
    pub(crate) async fn trim(&self, node: &Node) -> Result<()> {
        let (is_ragged, size) = (node.state.borrow().is_ragged, node.state.borrow().size());
        if is_ragged {
            self.clear(node, size..u64::MAX).await?;
            node.state.borrow_mut().is_ragged = false;
        }
        Ok(())
    }

    async fn clear(&self, node: &Node, range: Range<u64>) -> Result<()> {
        let (era, contents, spans) =
            (self.era.get(), self.contents(), node.state.borrow().inode.spans.clone());
        node.state.borrow_mut().ahead = Default::default();
        if range.is_empty() {
            return Ok(());
        }
        self.change_objects(era, contents.clear(node.ino, &spans, range)).await
    }

    fn note_edit(&self, node: &Node, end: u64) {
        let mut state = node.state.borrow_mut();
        let (old, modified) = (state.edit, self.next_time(&state));
        let size = if end > state.size() { Some(end) } else { old.and_then(|old| old.size) };
        let (since, writes) = old.map_or((self.host.now(), 0), |old| (old.since, old.writes + 1));
        state.edit = Some(Edit { size, modified, since, writes });
        (state.ahead, state.rest_due) = Default::default();
        self.edited.borrow_mut().insert(node.ino);
    }

    /// Never the file's present time, by which caches tell that it has changed.
    fn next_time(&self, state: &State) -> Time {
        let (now, old) =
            (self.host.wall(), state.edit.map_or(state.inode.modified, |edit| edit.modified));
        if Time::from(now) == old { (now + Duration::from_nanos(1)).into() } else { now.into() }
    }
}
