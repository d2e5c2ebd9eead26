//! The objects that hold the bytes of files.

use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use shoal_client::{Check, Error, Namespace, SnapshotId, Transaction};

use crate::{Ino, Span};

/// Part of the stored format.
pub const OBJECT_BYTES: u64 = 4 << 20;
const CLEARED_AT_ONCE: usize = 16;
/// Spans of a sparse file can cover any number. Beyond so many, a listing says which exist.
const CLEARED_BLINDLY_MAX: u64 = 1 << 16;

/// An object that is absent or short reads as zeros.
#[derive(Clone)]
pub struct Contents(pub(crate) Namespace);

fn name(ino: Ino, number: u64) -> String {
    format!("{ino:x}.{number:x}")
}

impl Contents {
    /// For a writer that has heard of the snapshots up to this one.
    pub fn after(&self, newest: SnapshotId) -> Self {
        Self(self.0.after(newest))
    }

    pub fn at(&self, snapshot: SnapshotId) -> Self {
        Self(self.0.at(snapshot))
    }

    /// It may be short.
    pub async fn read(&self, ino: Ino, number: u64, range: Range<u64>) -> Result<Bytes, Error> {
        match self.0.read(name(ino, number), range.start, range.end - range.start).await {
            Err(error) if error.is_not_found() => Ok(Bytes::new()),
            data => data,
        }
    }

    pub async fn write(&self, ino: Ino, number: u64, writes: Transaction) -> Result<(), Error> {
        self.0.transact(name(ino, number), writes).await.map(drop)
    }

    /// Makes a range of a file a hole. It returns only once nothing is in flight, and an unknown
    /// outcome comes before any other error.
    pub async fn clear(&self, ino: Ino, spans: &[Span], range: Range<u64>) -> Result<(), Error> {
        let (first, end) = (range.start / OBJECT_BYTES, range.end.div_ceil(OBJECT_BYTES));
        let spans = spans.iter().map(|span| span.start.max(first)..span.end.min(end));
        if spans.clone().map(|span| span.end.saturating_sub(span.start)).sum::<u64>()
            <= CLEARED_BLINDLY_MAX
        {
            return self.clear_each(ino, spans.flatten(), &range).await;
        }
        let (mut listing, prefix) = (self.0.list(), format!("{ino:x}."));
        while let Some(names) = listing.next_page().await? {
            let number = |name: &Bytes| {
                u64::from_str_radix(str::from_utf8(name).ok()?.strip_prefix(&prefix)?, 16).ok()
            };
            let numbers = names.iter().filter_map(number).filter(|it| (first..end).contains(it));
            self.clear_each(ino, numbers, &range).await?;
        }
        Ok(())
    }

    async fn clear_each(
        &self,
        ino: Ino,
        numbers: impl Iterator<Item = u64>,
        range: &Range<u64>,
    ) -> Result<(), Error> {
        let clear = async |number: u64| {
            let base = number * OBJECT_BYTES;
            let (start, end) =
                (range.start.saturating_sub(base), (range.end - base).min(OBJECT_BYTES));
            let existing = Transaction::new().check(Check::Exists).freeing();
            let change = match (start, end) {
                (0, OBJECT_BYTES) => Transaction::new().delete(),
                (_, OBJECT_BYTES) => existing.truncate(start),
                _ => existing.zero(start, end - start),
            };
            self.write(ino, number, change)
                .await
                .or_else(|error| error.failed_check().map(drop).ok_or(error))
        };
        let failure = std::cell::RefCell::new(None);
        let numbers = numbers.take_while(|_| failure.borrow().is_none());
        let mut clearings = stream::iter(numbers).map(clear).buffer_unordered(CLEARED_AT_ONCE);
        while let Some(outcome) = clearings.next().await {
            if let Err(error) = outcome
                && !matches!(*failure.borrow(), Some(Error::OutcomeUnknown(_)))
            {
                failure.replace(Some(error));
            }
        }
        failure.take().map_or(Ok(()), Err)
    }
}
