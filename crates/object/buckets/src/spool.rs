//! Cutting a stream of bytes into a run of blobs, with a few in flight.
//!
//! A *keeper* task renews the run's intent. If the spool is dropped uncommitted, it frees the blobs.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::{Buf, Bytes};
use shoal_io::{BLOCK_BYTES, Buffer};
use shoal_table::{Batch, Table};
use tokio::sync::{Mutex, Semaphore, oneshot};

use crate::blob::BLOB_BYTES;
use crate::format::{Id, Run};
use crate::gateway::Gateway;
use crate::intent::Intent;
use crate::limits::INLINE_BYTES_MAX;
use crate::{Bucket, Error, rows};

const BLOBS_IN_FLIGHT: u32 = 3;
/// How far an intent reaches beyond the blob at hand. After a crash, all of that is deleted in vain.
const RESERVED_AHEAD_BYTES: u64 = 64 * BLOB_BYTES;
/// A buffer for a stream of unknown size grows by this factor.
const BUFFER_GROWTH: usize = 8;

pub(crate) struct Spool {
    pub bucket: Bucket,
    pub group: Bytes,
    pub id: Id,
    pool: u32,
    size_hint: Option<u64>,
    /// The bytes that have been handed to blob writes.
    sent_bytes: u64,
    buffer: Option<Buffer>,
    filled: usize,
    /// Set during a write, so it stays set if that fails or is dropped.
    torn: bool,
    /// Dropping the sender wakes the keeper.
    flight: Option<(Rc<Flight>, oneshot::Sender<()>)>,
}

/// What the spool shares with its keeper and its blob writes.
struct Flight {
    gateway: Rc<Gateway>,
    id: Id,
    pool: u32,
    size_hint: Option<u64>,
    intent: Mutex<Intent>,
    slots: Semaphore,
    /// The end of the last blob that may exist.
    written_bytes: Cell<u64>,
    /// A blob may be yet to land.
    straggling: Cell<bool>,
    failure: RefCell<Option<Error>>,
}

impl Spool {
    /// Unless the bytes will sit in the table, it writes the intent, which confirms the bucket.
    pub async fn open(
        bucket: Bucket,
        group: Bytes,
        pool: u32,
        size_hint: Option<u64>,
    ) -> Result<Self, Error> {
        let id = Id::random(&bucket.gateway().host);
        let (buffer, flight) = (None, None);
        let mut spool = Self {
            bucket,
            group,
            id,
            pool,
            size_hint,
            sent_bytes: 0,
            buffer,
            filled: 0,
            torn: false,
            flight,
        };
        match size_hint {
            Some(size) if size <= INLINE_BYTES_MAX as u64 => {}
            Some(_) => spool.flight().reserve(0).await?,
            None => spool.bucket.confirm().await?,
        }
        Ok(spool)
    }

    pub fn run(&self) -> Run {
        Run { id: self.id, size: self.sent_bytes + self.filled as u64, pool: self.pool }
    }

    pub async fn write(&mut self, mut data: Bytes) -> Result<(), Error> {
        self.check()?;
        self.torn = true;
        const BLOB: usize = BLOB_BYTES as usize;
        while !data.is_empty() {
            if self.filled == 0
                && data.len() >= BLOB
                && data.as_ptr().addr().is_multiple_of(BLOCK_BYTES)
            {
                self.send(data.split_to(BLOB)).await?;
                continue;
            }
            let (start, end) = (self.filled, BLOB.min(self.filled + data.len()));
            data.copy_to_slice(&mut self.room(end)[start..end]);
            self.filled = end;
            if end == BLOB {
                let blob = self.take();
                self.send(blob).await?;
            }
        }
        self.torn = false;
        Ok(())
    }

    /// All the bytes, if they are few enough to sit in the table.
    pub fn take_inline(&mut self) -> Result<Option<Bytes>, Error> {
        self.check()?;
        Ok((self.run().size <= INLINE_BYTES_MAX as u64).then(|| self.take()))
    }

    /// Ends the run, and waits until every blob is durable.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.check()?;
        self.torn = true;
        if self.filled > 0 {
            let blob = self.take();
            self.send(blob).await?;
        }
        self.torn = false;
        self.flight().drain().await;
        self.check()
    }

    /// Flushes, and hands the blobs over by the batch that `plan` makes.
    pub async fn commit(
        mut self,
        plan: impl AsyncFnMut(&Table) -> Result<Batch, Error>,
    ) -> Result<(), Error> {
        self.flush().await?;
        let flight = self.flight();
        flight.reserve(self.sent_bytes).await?;
        flight.intent.lock().await.commit(plan).await
    }

    fn check(&self) -> Result<(), Error> {
        if let Some((flight, _)) = &self.flight {
            flight.check()?;
        }
        if self.torn { Err(Error::torn()) } else { Ok(()) }
    }

    /// The buffer, grown if need be to hold `needed` bytes.
    fn room(&mut self, needed: usize) -> &mut Buffer {
        let old = self.buffer.take();
        let length = old.as_ref().map_or(0, |old| old.len());
        if length >= needed {
            self.buffer = old;
            return self.buffer.as_mut().expect("at least one byte is needed");
        }
        let expected =
            self.size_hint.map(|size| size.saturating_sub(self.sent_bytes).min(BLOB_BYTES));
        let length = match expected {
            Some(expected) if expected as usize >= needed => expected as usize,
            _ if self.sent_bytes > 0 => BLOB_BYTES as usize,
            _ => needed.max(length * BUFFER_GROWTH).clamp(BLOCK_BYTES, BLOB_BYTES as usize),
        };
        let new = self.buffer.insert(Buffer::new(length));
        if let Some(old) = old {
            new[..self.filled].copy_from_slice(&old[..self.filled]);
        }
        new
    }

    fn take(&mut self) -> Bytes {
        let Some(mut buffer) = self.buffer.take() else { return Bytes::new() };
        buffer.truncate(std::mem::take(&mut self.filled));
        buffer.freeze()
    }

    async fn send(&mut self, blob: Bytes) -> Result<(), Error> {
        let flight = self.flight();
        flight.slots.acquire().await.expect("never closed").forget();
        let offset = self.sent_bytes;
        self.sent_bytes += blob.len() as u64;
        let task = flight.clone();
        let write = async move {
            if let Err(error) = task.write(offset, blob).await {
                task.fail(error);
            }
            task.slots.add_permits(1);
        };
        flight.gateway.host.spawn(write).detach();
        flight.check()
    }

    fn flight(&mut self) -> Rc<Flight> {
        let start = || {
            let intent =
                Intent::new(self.bucket.clone(), rows::with_id(&self.group, self.id), self.pool);
            let flight = Rc::new(Flight {
                gateway: self.bucket.gateway().clone(),
                id: self.id,
                pool: self.pool,
                size_hint: self.size_hint,
                intent: Mutex::new(intent),
                slots: Semaphore::new(BLOBS_IN_FLIGHT as usize),
                written_bytes: Cell::new(0),
                straggling: Cell::new(false),
                failure: RefCell::new(None),
            });
            let (alive, dropped) = oneshot::channel();
            flight.gateway.host.spawn(flight.clone().keep(dropped)).detach();
            (flight, alive)
        };
        self.flight.get_or_insert_with(start).0.clone()
    }
}

impl Flight {
    fn check(&self) -> Result<(), Error> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    fn written(&self) -> Run {
        Run { id: self.id, size: self.written_bytes.get(), pool: self.pool }
    }

    fn fail(&self, error: Error) {
        self.failure.borrow_mut().get_or_insert(error);
    }

    async fn drain(&self) {
        drop(self.slots.acquire_many(BLOBS_IN_FLIGHT).await.expect("never closed"));
    }

    /// Makes sure that the intent reaches `end`.
    async fn reserve(&self, end: u64) -> Result<(), Error> {
        let mut intent = self.intent.lock().await;
        self.check()?;
        if intent.covers(end) {
            return Ok(());
        }
        let expected = self.size_hint.filter(|size| *size >= end).unwrap_or(u64::MAX);
        let renewal = intent.renew(expected.min(end + RESERVED_AHEAD_BYTES)).await;
        renewal.inspect_err(|error| self.fail(error.clone()))
    }

    /// Never repeated: a copy that landed late could outlive the object.
    async fn write(&self, offset: u64, blob: Bytes) -> Result<(), Error> {
        let end = offset + blob.len() as u64;
        self.reserve(end).await?;
        self.written_bytes.set(self.written_bytes.get().max(end));
        let written = self.gateway.blobs.write(self.written(), offset / BLOB_BYTES, blob).await;
        if matches!(written, Err(shoal_client::Error::OutcomeUnknown(_))) {
            self.straggling.set(true);
        }
        Ok(written?)
    }

    async fn keep(self: Rc<Self>, mut dropped: oneshot::Receiver<()>) {
        let Gateway { host, settings, .. } = &*self.gateway;
        // A failure is noted for the spool to find.
        let _ = self.reserve(0).await;
        while host.timeout(settings.pulse(), &mut dropped).await.is_err() {
            // The next pulse may fare better, and the commit finds out if none did.
            let _ = self.intent.lock().await.renew(0).await;
        }
        if let Err(error) = self.clean_up().await {
            tracing::debug!(%error, "an unfinished upload is left to the collector");
        }
    }

    async fn clean_up(&self) -> Result<(), Error> {
        self.drain().await;
        let intent = self.intent.lock().await;
        if !intent.is_open() {
            return Ok(());
        }
        self.gateway.blobs.free(&[self.written()]).await?;
        if self.straggling.get() { Ok(()) } else { intent.withdraw().await }
    }
}
