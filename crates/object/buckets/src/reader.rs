//! Finding an object, and streaming its bytes.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use shoal_io::Task;

use crate::blob::BLOB_BYTES;
use crate::format::{Body, Entry, Origin, Run, Runs, decode};
use crate::gateway::Gateway;
use crate::rows::{self, BODIES, ENTRIES, LAYOUTS, ORIGINS};
use crate::{Bucket, Error, Metadata, ObjectInfo, Part, pins};

/// Reads of blobs that are under way or waiting to be taken.
const READS_AHEAD: usize = 3;

/// One version of an object. It stays readable while this or a reader of it is held.
pub struct Object {
    pub info: ObjectInfo,
    pub metadata: Metadata,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Inline(Bytes),
    Blobs(Rc<Pinned>),
}

struct Pinned {
    gateway: Rc<Gateway>,
    runs: Vec<Run>,
    _pin: Task<()>,
}

impl Bucket {
    /// Finds an object, for HEAD or GET, in one read.
    pub async fn object(&self, key: &[u8]) -> Result<Object, Error> {
        let group = rows::group(key)?;
        let rows = [ENTRIES, BODIES, LAYOUTS].map(|column| (column, &group));
        self.assemble(self.with_table(async |table| Ok(table.get(rows).await?)).await?)
    }

    /// The same, with its parts in order. There are none unless it came from a multipart upload.
    pub async fn object_with_parts(&self, key: &[u8]) -> Result<(Object, Vec<Part>), Error> {
        let group = rows::group(key)?;
        let rows = [ORIGINS, ENTRIES, BODIES, LAYOUTS].map(|column| (column, &group));
        let [origin, rest @ ..] = self.with_table(async |table| Ok(table.get(rows).await?)).await?;
        let object = self.assemble(rest)?;
        let parts = origin.map(|origin| decode::<Origin>(&origin)?.parts(&object.info));
        Ok((object, parts.transpose()?.unwrap_or_default()))
    }

    fn assemble(&self, [entry, body, layout]: [Option<Bytes>; 3]) -> Result<Object, Error> {
        let entry: Entry = decode(&entry.ok_or(Error::NoSuchKey)?)?;
        let body: Body = decode(&body.unwrap_or_default())?;
        let (size, content) = match layout {
            None => (body.data.len() as u64, Content::Inline(body.data)),
            Some(layout) => {
                let (gateway, Runs { runs, .. }) = (self.gateway().clone(), decode(&layout)?);
                let size = runs.iter().fold(0, |size, run| run.size.saturating_add(size));
                let _pin = pins::hold(gateway.clone(), entry.id);
                (size, Content::Blobs(Rc::new(Pinned { gateway, runs, _pin })))
            }
        };
        if size != entry.size {
            return Err(Error::Damaged(format!("an object of {} bytes has {size}", entry.size)));
        }
        Ok(Object { info: entry.info()?, metadata: body.metadata.into(), content })
    }
}

impl Object {
    /// Reads the part of `range` that lies within the object.
    pub fn reader(&self, range: Range<u64>) -> Reader {
        let rest = range.start..range.end.min(self.info.size);
        let (content, reads) = (self.content.clone(), VecDeque::new());
        Reader { content, rest, run: 0, run_start: 0, reads, failure: None }
    }
}

/// A range of an object's bytes, in order.
pub struct Reader {
    content: Content,
    /// What has not been asked for.
    rest: Range<u64>,
    /// The run that `rest` starts in or after, and where in the object that starts.
    run: usize,
    run_start: u64,
    reads: VecDeque<Task<Result<Bytes, Error>>>,
    failure: Option<Error>,
}

impl Reader {
    /// The next bytes, or `None` once the whole range has been returned. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let pinned = match &self.content {
            Content::Blobs(pinned) => pinned.clone(),
            Content::Inline(data) => {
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
        self.failure = data.as_ref().err().cloned();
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
        let read = async move { gateway.blobs.read(run.id, offset, length).await };
        self.reads.push_back(pinned.gateway.host.spawn(read));
    }
}
