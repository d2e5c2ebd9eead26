//! The handle through which an OSD uses its store.
#![allow(unused)]

use std::rc::Rc;

use bytes::Bytes;
use shoal_io::{Host, Volume};
use shoal_ops::request::RequestId;
use shoal_ops::{Answer, ObjectName, Query, Refusal};
use shoal_pg::{Entry, EntryId, Index, Seen};
use shoal_placement::{PgId, Position, Term};

use crate::{Fatal, OpenError, Options};

/// One group's log and objects on this OSD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard {
    pub pg: PgId,
    pub position: Position,
}

/// Numbers the submissions to a store, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardState {
    pub promised: Term,
    pub committed: EntryId,
    /// The entries after `committed`, in order.
    pub prepared: Vec<Rc<Entry>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Committed,
    /// With every entry submitted so far, durable or not.
    Prepared,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// New data must be refused. Writes in flight, terms and deletes still fit.
    pub full: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardUsage {
    pub objects: u64,
    pub bytes: u64,
}

#[derive(Clone)]
pub struct Store(Rc<()>);

impl Store {
    /// Makes a store in an empty directory, and opens it.
    pub async fn format(
        host: &Host,
        volume: Volume,
        identity: Bytes,
        options: &Options,
    ) -> Result<Self, OpenError> {
        todo!()
    }
    pub async fn open(host: &Host, volume: Volume, options: &Options) -> Result<Self, OpenError> {
        todo!()
    }
    /// The identity of the store in a directory; `None` if it is yet to be formatted.
    pub async fn identify(volume: &Volume) -> Result<Option<Bytes>, OpenError> {
        todo!()
    }
    pub fn identity(&self) -> &Bytes {
        todo!()
    }
    pub fn shards(&self) -> Vec<Shard> {
        todo!()
    }
    /// The state found at open. Call it before submitting anything to the shard.
    pub async fn recover(&self, shard: Shard) -> Result<ShardState, Refusal> {
        todo!()
    }
    pub fn promise(&self, shard: Shard, term: Term) -> Ticket {
        todo!()
    }
    pub fn prepare(&self, shard: Shard, entry: Rc<Entry>) -> Ticket {
        todo!()
    }
    pub fn truncate(&self, shard: Shard, keep: Index) -> Ticket {
        todo!()
    }
    /// Commits the entries up to `index`, which were reported durable. An old index is ignored.
    pub fn commit(&self, shard: Shard, index: Index) {
        todo!()
    }
    pub fn remove(&self, shard: Shard) {
        todo!()
    }
    /// Waits for progress, and appends each advanced shard's highest durable ticket. Cancel-safe.
    pub async fn next_durable(&self, durable: &mut Vec<(Shard, Ticket)>) -> Result<(), Fatal> {
        todo!()
    }
    pub async fn read(
        &self,
        shard: Shard,
        object: &ObjectName,
        view: View,
        queries: &[Query],
    ) -> Result<Vec<Answer>, Refusal> {
        todo!()
    }
    pub fn has_prepared(&self, shard: Shard, object: &ObjectName) -> bool {
        todo!()
    }
    pub async fn list(
        &self,
        shard: Shard,
        namespace: &[u8],
        after: Option<&ObjectName>,
        limit: u32,
    ) -> Result<(Vec<Bytes>, bool), Refusal> {
        todo!()
    }
    pub fn receipt(&self, shard: Shard, request: &RequestId) -> Seen {
        todo!()
    }
    pub fn usage(&self) -> Usage {
        todo!()
    }
    pub fn shard_usage(&self, shard: Shard) -> ShardUsage {
        todo!()
    }
    pub fn has_room(&self) -> bool {
        todo!()
    }
    pub async fn ready(&self) {
        todo!()
    }
    pub async fn close(&self) -> Result<(), Fatal> {
        todo!()
    }
}
