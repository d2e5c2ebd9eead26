//! Bringing writes to the OSDs, and then their size to the server.
//!
//! Each object has one write in flight at most, so they land in order. A size is reported only after
//! the bytes below it, so no crash shows zeros in their place.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::join_all;
use shoal_client::{Error, Refusal, Transaction};
use shoal_io::Task;
use shoal_mds::protocol::{Op, Report, Reserve};
use shoal_mds::{OBJECT_BYTES, Span};
use tokio::sync::Mutex;

use crate::cache::Node;
use crate::extents::Extents;
use crate::{Fault, Fs, Result};

const RUNS_PER_TRANSACTION: usize = 1000;
/// Whole objects on their way to the OSDs. More would only take memory.
const STREAMED_MAX: usize = 10;
/// A file that is written in order reserves as many objects again as it has, up to this.
const RESERVED_AHEAD_MAX: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The bytes and the size.
    Data,
    /// The time too.
    All,
}

/// The writes to one object.
#[derive(Default)]
pub struct Chunk {
    pub dirty: RefCell<Extents>,
    pub flying: RefCell<Extents>,
    turn: Mutex<()>,
}

impl Fs {
    pub(crate) fn buffer(&self, node: &Rc<Node>, number: u64, offset: u64, data: Bytes) {
        let chunk = node.state.borrow_mut().chunks.entry(number).or_default().clone();
        let ends_object = offset + data.len() as u64 == OBJECT_BYTES;
        let added = chunk.dirty.borrow_mut().insert(offset, data);
        self.dirty_bytes.update(|bytes| bytes + added);
        if ends_object && chunk.dirty.borrow().weight >= OBJECT_BYTES as usize / 2 {
            let (fs, node) = (self.clone(), node.clone());
            self.streamed.update(|count| count + 1);
            let stream = async move {
                fs.fly(&node, number, &chunk).await;
                fs.streamed.update(|count| count - 1);
            };
            self.host.spawn(stream).detach();
        }
    }

    pub(crate) async fn make_room(&self) {
        while self.streamed.get() >= STREAMED_MAX {
            self.landed.notified().await;
        }
        while self.dirty_bytes.get() >= self.options.dirty_bytes_max {
            for node in Vec::from_iter(self.edited.borrow().iter().map(|ino| self.node(*ino))) {
                // One that has a task already is on its way.
                let idle = self
                    .chunks(&node)
                    .into_iter()
                    .filter(|(_, chunk)| Rc::strong_count(chunk) == 2);
                idle.for_each(|(number, chunk)| self.launch(&node, number, chunk).detach());
            }
            self.landed.notified().await;
        }
    }

    fn chunks(&self, node: &Node) -> Vec<(u64, Rc<Chunk>)> {
        node.state.borrow().chunks.iter().map(|(number, chunk)| (*number, chunk.clone())).collect()
    }

    fn launch(&self, node: &Rc<Node>, number: u64, chunk: Rc<Chunk>) -> Task<()> {
        let (fs, node) = (self.clone(), node.clone());
        self.host.spawn(async move { fs.fly(&node, number, &chunk).await })
    }

    /// Writes whatever the chunk holds once its turn comes.
    async fn fly(&self, node: &Node, number: u64, chunk: &Rc<Chunk>) {
        let _turn = chunk.turn.lock().await;
        if !chunk.dirty.borrow().is_empty() {
            let _slot = self.flights.acquire().await;
            let trusted = self.until_trusted().await;
            let (era, losses) = (self.era.get(), node.state.borrow().losses.0);
            chunk.flying.replace(chunk.dirty.take());
            let runs = chunk.flying.borrow().runs();
            let outcome =
                if trusted.is_ok() { self.write_runs(node, number, runs).await } else { trusted };
            self.dirty_bytes.update(|bytes| bytes - chunk.flying.take().weight);
            if let Err(fault) = outcome
                && (era, losses) == (self.era.get(), node.state.borrow().losses.0)
            {
                self.fail(node, fault);
            }
        }
        let mut state = node.state.borrow_mut();
        let is_listed = state.chunks.get(&number).is_some_and(|listed| Rc::ptr_eq(listed, chunk));
        if is_listed && chunk.dirty.borrow().is_empty() {
            state.chunks.remove(&number);
        }
        self.landed.notify_waiters();
    }

    async fn write_runs(&self, node: &Node, number: u64, runs: Vec<(u64, Bytes)>) -> Result<()> {
        let (era, contents, ino) = (self.era.get(), self.contents(), node.ino);
        let has = |number| node.state.borrow().inode.may_have_object(number);
        if !runs.is_empty() && !has(number) {
            let ahead =
                if number > 0 && has(number - 1) { number.min(RESERVED_AHEAD_MAX) } else { 0 };
            self.ask(Op::Reserve(Reserve {
                ino,
                span: Span { start: number, end: number + 1 + ahead },
            }))
            .await?;
        }
        for runs in runs.chunks(RUNS_PER_TRANSACTION) {
            let writes = runs
                .iter()
                .fold(Transaction::new(), |all, (at, data)| all.write(*at, data.clone()));
            self.change_objects(era, contents.write(ino, number, writes)).await?;
        }
        Ok(())
    }

    /// Nothing is sent while the leases are in doubt, since a fence does not last for ever. A write that
    /// may yet land ends the session, since only a fence can stop it.
    pub(crate) async fn change_objects(
        &self,
        era: u64,
        change: impl Future<Output = std::result::Result<(), Error>>,
    ) -> Result<()> {
        let mut change = std::pin::pin!(change);
        let outcome = loop {
            self.until_trusted().await?;
            let step = |context: &mut Context<'_>| match era == self.era.get()
                && !self.trust().is_zero()
            {
                true => change.as_mut().poll(context).map(Some),
                false => Poll::Ready(None),
            };
            match poll_fn(step).await {
                _ if era != self.era.get() => return Err(Fault::Io),
                Some(outcome) => break outcome,
                None => {}
            }
        };
        let error = match outcome {
            Ok(()) => return Ok(()),
            Err(Error::Refused(Refusal::Full(_))) => return Err(Fault::NoSpace),
            Err(error) => error,
        };
        tracing::error!("a write to a file has failed: {error}");
        if matches!(error, Error::OutcomeUnknown(_) | Error::Refused(Refusal::Fenced)) {
            self.abandoned.replace(Some(era));
            self.alarm.notify_one();
            while era == self.era.get() {
                self.renewed.notified().await;
            }
        }
        Err(Fault::Io)
    }

    fn fail(&self, node: &Node, fault: Fault) {
        node.state.borrow_mut().failures += 1;
        self.spoil(node, fault);
    }

    /// Gives up a file's unsynced writes, and tells its handles. Its size falls back to the last reported.
    pub(crate) fn spoil(&self, node: &Node, fault: Fault) {
        let mut state = node.state.borrow_mut();
        (state.losses, state.is_ragged) = ((state.losses.0 + 1, fault), true);
        if let Some(edit) = &mut state.edit {
            (edit.size, edit.writes) = (None, edit.writes + 1);
        }
        state.chunks.retain(|_, chunk| {
            self.dirty_bytes
                .update(|bytes| bytes - chunk.dirty.take().weight - chunk.flying.take().weight);
            Rc::strong_count(chunk) > 1
        });
        drop(state);
        self.landed.notify_waiters();
        (self.options.on_loss)(node.ino);
    }

    /// It fails if writes are lost meanwhile. Dropping it only loses the answer.
    pub(crate) async fn sync(&self, node: &Rc<Node>, durability: Durability) -> Result<()> {
        if node.state.borrow().edit.is_none() && node.state.borrow().chunks.is_empty() {
            return Ok(());
        }
        let (fs, node, (answer, answered)) =
            (self.clone(), node.clone(), tokio::sync::oneshot::channel());
        self.host.spawn(async move { answer.send(fs.sync_now(&node, durability).await) }).detach();
        answered.await.unwrap_or(Err(Fault::Io))
    }

    async fn sync_now(&self, node: &Rc<Node>, durability: Durability) -> Result<()> {
        let _turn = node.syncing.lock().await;
        let (era, edit, losses) =
            (self.era.get(), node.state.borrow().edit, node.state.borrow().losses.0);
        let size = node.state.borrow().size();
        join_all(
            self.chunks(node).into_iter().map(|(number, chunk)| self.launch(node, number, chunk)),
        )
        .await;
        let (losses_now, fault) = node.state.borrow().losses;
        if losses_now != losses {
            return Err(fault);
        }
        let is_due = durability == Durability::All || size != node.state.borrow().inode.size;
        let Some(edit) = edit.filter(|_| is_due && era == self.era.get()) else { return Ok(()) };
        let reported =
            self.ask(Op::Report(Report { ino: node.ino, size, modified: edit.modified })).await;
        if era != self.era.get() {
            return reported.map(drop);
        }
        reported.inspect_err(|fault| self.fail(node, *fault))?;
        let mut state = node.state.borrow_mut();
        match &mut state.edit {
            Some(later) if *later != edit => later.since = self.host.now(),
            own => {
                *own = None;
                self.edited.borrow_mut().remove(&node.ino);
            }
        }
        Ok(())
    }
}
