//! Streaming an object's bytes as they are stored.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use shoal_io::Task;

use crate::blob::BLOB_BYTES;
use crate::format::{Id, Run};
use crate::gateway::Gateway;
use crate::{Error, pins};

/// Reads of blobs that are under way or waiting to be taken.
const READS_AHEAD: usize = 3;

#[derive(Clone)]
pub(crate) enum Stored {
    Inline(Bytes),
    Blobs(Rc<Pinned>),
}

pub(crate) struct Pinned {
    gateway: Rc<Gateway>,
    runs: Vec<Run>,
    _pin: Task<()>,
}

impl Stored {
    /// The blobs of the entry `id`. They stay while this or a reader of it is held.
    pub fn pinned(gateway: &Rc<Gateway>, id: Id, runs: Vec<Run>) -> Self {
        let _pin = pins::hold(gateway.clone(), id);
        Self::Blobs(Rc::new(Pinned { gateway: gateway.clone(), runs, _pin }))
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(data) => data.len() as u64,
            Self::Blobs(pinned) => {
                pinned.runs.iter().fold(0, |size, run| run.size.saturating_add(size))
            }
        }
    }

    /// The range lies within it.
    pub fn reader(&self, rest: Range<u64>) -> StoredReader {
        StoredReader { stored: self.clone(), rest, run: 0, run_start: 0, reads: VecDeque::new() }
    }
}

pub(crate) struct StoredReader {
    stored: Stored,
    /// What has not been asked for.
    rest: Range<u64>,
    /// The run that `rest` starts in or after, and where in the object that starts.
    run: usize,
    run_start: u64,
    reads: VecDeque<Task<Result<Bytes, Error>>>,
}

impl StoredReader {
    /// Cancel-safe. After an error it must not be used.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let pinned = match &self.stored {
            Stored::Blobs(pinned) => pinned.clone(),
            Stored::Inline(data) => {
                let Range { start, end } = std::mem::take(&mut self.rest);
                return Ok((start < end).then(|| data.slice(start as usize..end as usize)));
            }
        };
        while self.reads.len() < READS_AHEAD && !self.rest.is_empty() {
            self.ask(&pinned);
        }
        let Some(first) = self.reads.front_mut() else { return Ok(None) };
        let data = first.await;
        self.reads.pop_front();
        data.map(Some)
    }

    fn ask(&mut self, pinned: &Pinned) {
        while self.run_start + pinned.runs[self.run].size <= self.rest.start {
            self.run_start += pinned.runs[self.run].size;
            self.run += 1;
        }
        let (run, offset) = (pinned.runs[self.run], self.rest.start - self.run_start);
        let in_blob = (BLOB_BYTES - offset % BLOB_BYTES).min(run.size - offset);
        let length = in_blob.min(self.rest.end - self.rest.start);
        self.rest.start += length;
        let gateway = pinned.gateway.clone();
        let read = async move { gateway.blobs.read(run, offset, length).await };
        self.reads.push_back(pinned.gateway.host.spawn(read));
    }
}
