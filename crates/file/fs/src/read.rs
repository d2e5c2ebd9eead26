//! Reading a file, with this client's unsynced writes on top, and ahead of a reader that goes in order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Shared, try_join_all};
use shoal_io::{Buffer, Task};
use shoal_mds::OBJECT_BYTES;
use shoal_mds::protocol::Level;
use tokio::sync::OwnedSemaphorePermit;

use crate::{Fault, File, Result};

/// What is read ahead at a time. An object is a whole number of them.
const WINDOW_BYTES: u64 = OBJECT_BYTES;
/// For one file, and for all.
const WINDOWS_AHEAD_MAX: u64 = 6;
pub const WINDOWS_MAX: usize = 32;
/// A reader has gone in order for so long before anything is read ahead.
const STREAK_BYTES_MIN: u64 = 512 << 10;
/// A kernel's own reads ahead come a little out of order.
const SLACK_BYTES: u64 = 4 << 20;
const READ_BYTES_MAX: u64 = 64 << 20;

type Window = Shared<Task<Result<Bytes>>>;

/// Any change to the file, and the loss of the lease, replaces it with an empty one.
#[derive(Default)]
pub struct Ahead {
    next: u64,
    streak_bytes: u64,
    windows: BTreeMap<u64, (Window, OwnedSemaphorePermit)>,
}

impl File {
    /// It is short only at the end of the file, and beyond 64 MiB.
    pub async fn read(&self, offset: u64, length: u64) -> Result<Bytes> {
        let Self { fs, node, .. } = self;
        loop {
            let _gate = fs.hold(node, Level::Shared).await?;
            self.check_locks()?;
            let (era, size) = (fs.era.get(), node.state.borrow().size());
            let range = offset..size.min(offset.saturating_add(length.min(READ_BYTES_MAX)));
            if range.is_empty() {
                return Ok(Bytes::new());
            }
            self.look_ahead(&range, size);
            let windows = range.start / WINDOW_BYTES..range.end.div_ceil(WINDOW_BYTES);
            let part = |it: u64| {
                self.read_part(
                    range.start.max(it * WINDOW_BYTES)..range.end.min((it + 1) * WINDOW_BYTES),
                )
            };
            let parts = try_join_all(windows.map(part)).await;
            // Otherwise another may have written meanwhile, and the size would not go with the bytes.
            if era == fs.era.get() && !fs.trust().is_zero() {
                return parts.map(|mut parts| {
                    if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() }
                });
            }
        }
    }

    /// A loss by eviction may have cost a lock that the reader counts on.
    pub(crate) fn check_locks(&self) -> Result<()> {
        self.check().or_else(|fault| if fault == Fault::Io { Err(fault) } else { Ok(()) })
    }

    fn look_ahead(&self, range: &Range<u64>, size: u64) {
        let mut state = self.node.state.borrow_mut();
        let is_written = !state.chunks.is_empty();
        let ahead = &mut state.ahead;
        let is_in_order = range.start.abs_diff(ahead.next) <= SLACK_BYTES.min(ahead.streak_bytes);
        ahead.streak_bytes =
            if is_in_order { ahead.streak_bytes + (range.end - range.start) } else { 0 };
        ahead.next = if is_in_order { ahead.next.max(range.end) } else { range.end };
        let kept = range.start.saturating_sub(SLACK_BYTES) / WINDOW_BYTES;
        ahead.windows.retain(|number, _| (kept..=kept + 1 + WINDOWS_AHEAD_MAX).contains(number));
        if is_written || ahead.streak_bytes < STREAK_BYTES_MIN {
            return;
        }
        let (first, count) = (
            ahead.next / WINDOW_BYTES,
            ahead.streak_bytes.div_ceil(WINDOW_BYTES / 2).min(WINDOWS_AHEAD_MAX),
        );
        for number in
            (first..first + count).take_while(|it| it * WINDOW_BYTES < size && ahead.next < size)
        {
            if !ahead.windows.contains_key(&number)
                && let Ok(permit) = self.fs.windows.clone().try_acquire_owned()
            {
                let read = self.fetch(number * WINDOW_BYTES..size.min((number + 1) * WINDOW_BYTES));
                ahead.windows.insert(number, (self.fs.host.spawn(read).shared(), permit));
            }
        }
    }

    /// What the OSDs have of a range within one object. It may be short.
    fn fetch(&self, range: Range<u64>) -> impl Future<Output = Result<Bytes>> + use<> {
        let (contents, ino, base) =
            (self.fs.contents(), self.ino(), range.start / OBJECT_BYTES * OBJECT_BYTES);
        async move {
            contents
                .read(ino, base / OBJECT_BYTES, range.start - base..range.end - base)
                .await
                .map_err(|error| {
                    tracing::error!("cannot read inode {ino} at byte {}: {error}", range.start);
                    Fault::Io
                })
        }
    }

    /// Of one window. It takes note of the unsynced writes at once, before they can land and go.
    fn read_part(&self, range: Range<u64>) -> impl Future<Output = Result<Bytes>> {
        let (state, number) = (self.node.state.borrow(), range.start / OBJECT_BYTES);
        let within = range.start - number * OBJECT_BYTES..range.end - number * OBJECT_BYTES;
        let mut patches = Vec::new();
        if let Some(chunk) = state.chunks.get(&number).map(Rc::as_ref) {
            patches.extend(chunk.flying.borrow().within(within.clone()));
            patches.extend(chunk.dirty.borrow().within(within.clone()));
        }
        let window = state
            .ahead
            .windows
            .get(&(range.start / WINDOW_BYTES))
            .map(|(window, _)| window.clone());
        let (length, may_exist) =
            ((range.end - range.start) as usize, state.inode.may_have_object(number));
        let is_covered = patches.iter().any(|(_, data)| data.len() == length);
        async move {
            let stored = match window {
                _ if is_covered || !may_exist => Bytes::new(),
                // One bad block must not fail the reads of all its neighbours.
                Some(window) if let Ok(data) = window.clone().await => {
                    let start = ((range.start % WINDOW_BYTES) as usize).min(data.len());
                    data.slice(start..data.len().min(start + length))
                }
                _ => self.fetch(range).await?,
            };
            if stored.len() == length && patches.is_empty() {
                return Ok(stored);
            }
            let mut whole = Buffer::new(length);
            whole[..stored.len()].copy_from_slice(&stored);
            whole[stored.len()..].fill(0);
            for (at, data) in patches {
                whole[(at - within.start) as usize..][..data.len()].copy_from_slice(&data);
            }
            Ok(whole.freeze())
        }
    }
}
