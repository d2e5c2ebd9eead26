//! The journal: numbered pages of rows, which are the pairs of one object.
//!
//! One page is written at a time, and the changes that come meanwhile share the next. The
//! transactions that add and trim pages also note where the journal ends and begins.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;

use bytes::Bytes;
use shoal_client::{KeyRange, Namespace, Transaction, limits};
use tokio::sync::Notify;

use super::{COUNTERS_END, Changes, weight};
use crate::Error;
use crate::rows::{Page, Row, decode, encode};

const JOURNAL: &str = "journal";
/// Attributes with the number of a page. The first is absent until the journal has been trimmed.
const FIRST: &str = "first";
const LAST: &str = "last";
/// With the largest change on top, a page is still one that a full OSD takes.
const PAGE_BYTES: usize = 32 << 10;

pub struct Journal {
    objects: Namespace,
    durable: Cell<u64>,
    /// The number of the last page, and its size while it takes more rows.
    last: Cell<(u64, Option<usize>)>,
    waiting: RefCell<VecDeque<Page>>,
    is_full: Cell<bool>,
    appended: Notify,
    advanced: Notify,
}

fn key(number: u64) -> Bytes {
    Bytes::copy_from_slice(&number.to_be_bytes())
}

/// The number of the oldest page, if that is below `page`.
async fn oldest_before(objects: &Namespace, page: u64) -> Result<Option<u64>, Error> {
    let older = KeyRange { start: Bytes::new(), end: Some(key(page)) };
    Ok(objects.pairs(JOURNAL, older, 1).await?.pairs.pop().map(|(key, _)| page_number(&key)))
}

fn page_number(key: &[u8]) -> u64 {
    key.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// The page that [`FIRST`] or [`LAST`] names.
async fn bound(objects: &Namespace, attribute: &'static str) -> Result<Option<u64>, Error> {
    match objects.attribute(JOURNAL, attribute).await {
        Err(error) if error.is_not_found() => Ok(None),
        stored => stored?.as_ref().map(decode).transpose(),
    }
}

fn missing(page: u64) -> Error {
    Error::Damaged(format!("page {page} of the journal is missing"))
}

impl Journal {
    /// With the rows that its pages hold. It is known to have `reached` that page.
    pub async fn replay(objects: Namespace, reached: u64) -> Result<(Self, Changes), Error> {
        // A live server raises both bounds, so the end is read before the pages, and the start after.
        let reached = reached.max(bound(&objects, LAST).await?.unwrap_or(0));
        let (mut first, mut last, mut changes) = (None, 0, Changes::new());
        loop {
            let range = KeyRange::default().after(&key(last));
            let pages = match objects.pairs(JOURNAL, range, limits::PAGE_ITEMS_MAX).await {
                Err(error) if error.is_not_found() => break,
                pages => pages?,
            };
            for (number, stored) in &pages.pairs {
                let number = page_number(number);
                if number <= last || number >= COUNTERS_END {
                    return Err(Error::Damaged(format!(
                        "page {number} of the journal is out of order"
                    )));
                }
                if last != 0 && number != last + 1 {
                    // A live server may have trimmed past this reader. That takes the oldest pages
                    // first, and only once the table has their rows.
                    if oldest_before(&objects, number).await?.is_some() {
                        return Err(missing(last + 1));
                    }
                    changes.clear();
                    first = None;
                }
                first = first.or(Some(number));
                let rows = decode::<Page>(stored)?.rows;
                changes.extend(rows.into_iter().map(|row| (row.key, row.value)));
                last = number;
            }
            if !pages.more {
                break;
            }
        }
        if last < reached {
            return Err(Error::Damaged(format!(
                "the journal has lost its end: it had reached page {reached}"
            )));
        }
        let start = bound(&objects, FIRST).await?.unwrap_or(1);
        if first.is_some_and(|first| first > start) {
            return Err(missing(start));
        }
        let (durable, last, is_full) = (Cell::new(last), Cell::new((last, None)), Cell::new(false));
        let journal = Self {
            objects,
            durable,
            last,
            waiting: RefCell::default(),
            is_full,
            appended: Notify::new(),
            advanced: Notify::new(),
        };
        Ok((journal, changes))
    }

    pub fn durable(&self) -> u64 {
        self.durable.get()
    }

    /// The page that holds the latest change.
    pub fn last(&self) -> u64 {
        self.last.get().0
    }

    /// The same, and later changes go to later pages.
    pub fn seal(&self) -> u64 {
        self.last.set((self.last(), None));
        self.last()
    }

    /// Whether the last page had to go into the space that is kept for deleting.
    pub fn is_full(&self) -> bool {
        self.is_full.get()
    }

    pub fn append(&self, rows: Vec<Row>) {
        let bytes: usize = rows.iter().map(|row| weight(&row.key, &row.value)).sum();
        let mut waiting = self.waiting.borrow_mut();
        match (self.last.get(), waiting.back_mut()) {
            ((number, Some(filled)), Some(page)) if filled + bytes <= PAGE_BYTES => {
                page.rows.extend(rows);
                self.last.set((number, Some(filled + bytes)));
            }
            ((number, _), _) => {
                waiting.push_back(Page { rows });
                self.last.set((number + 1, Some(bytes)));
            }
        }
        self.appended.notify_one();
    }

    pub async fn reach(&self, page: u64) {
        while self.durable() < page {
            self.advanced.notified().await;
        }
    }

    pub async fn run(&self) -> Result<Infallible, Error> {
        loop {
            let Some(page) = self.waiting.borrow_mut().pop_front() else {
                self.appended.notified().await;
                continue;
            };
            let number = self.durable() + 1;
            let write = Transaction::new()
                .set_pair(key(number), encode(&page))
                .set_attribute(LAST, encode(&number));
            let outcome = self.objects.transact(JOURNAL, write.clone()).await.map_err(Error::from);
            self.is_full.set(outcome.as_ref().is_err_and(Error::is_full));
            if self.is_full() {
                // The change has been seen, so it must go in. From now on the server refuses growth.
                self.objects.transact(JOURNAL, write.remove_pair(key(0)).freeing()).await?;
            } else {
                outcome?;
            }
            self.durable.update(|number| number + 1);
            self.advanced.notify_waiters();
        }
    }

    /// Removes the pages before this one, which stays to carry the count.
    pub async fn trim(&self, page: u64) -> Result<(), Error> {
        while let Some(first) = oldest_before(&self.objects, page).await? {
            let kept = page.min(first + limits::REMOVED_PAIRS_MAX as u64);
            let range = KeyRange { start: Bytes::new(), end: Some(key(kept)) };
            let trim = Transaction::new().remove_pairs(range).set_attribute(FIRST, encode(&kept));
            self.objects.transact(JOURNAL, trim).await?;
        }
        Ok(())
    }
}
