//! The handles on a namespace of tables and on one table, and point reads.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use shoal_client::{Answer, Check, KeyRange, Namespace, Query, SnapshotId, Stat, Transaction};
use shoal_io::Host;

use crate::cache::Cache;
use crate::header::{HEADER, Header};
use crate::names::{self, ShardId};
use crate::route::with_stat;
use crate::snapshots::Vantage;
use crate::sparse::Backlog;
use crate::{Column, Error, Generation, KEY_BYTES_MAX};

/// Where and when the shards of a table split. They merge at a quarter of the limits.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The length of the prefix that names a key's *group*. A split never falls within a group, and
    /// a batch stays within one. If a group has several keys, its name must not start another's.
    /// All handles on a table must agree on this.
    pub group_length: fn(&[u8]) -> usize,
    pub shard_rows_max: u64,
    pub shard_bytes_max: u64,
}

impl Default for Shape {
    /// Every key is its own group. A split moves at most about 1,500 rows or 1.5 MiB.
    fn default() -> Self {
        Self { group_length: <[u8]>::len, shard_rows_max: 4096, shard_bytes_max: 4 << 20 }
    }
}

impl Shape {
    pub(crate) fn group(&self, key: &Bytes) -> Bytes {
        key.slice(..(self.group_length)(key))
    }
}

/// The tables of one namespace of a replicated pool. Clones share a cache.
#[derive(Clone)]
pub struct Tables(pub(crate) Rc<Shared>);

pub(crate) struct Shared {
    pub host: Host,
    /// It knows no snapshot.
    pub present: Namespace,
    pub vantage: Cell<Vantage>,
    pub shape: Shape,
    pub cache: RefCell<Cache>,
    pub backlog: RefCell<Backlog>,
}

impl Tables {
    pub fn new(host: Host, objects: Namespace, shape: Shape) -> Self {
        let vantage = Cell::new(Vantage::After(SnapshotId::NONE));
        let (cache, backlog) = Default::default();
        Self(Rc::new(Shared { host, present: objects, vantage, shape, cache, backlog }))
    }

    /// A handle, which costs no I/O. The name of a destroyed table must never be used again.
    pub fn table(&self, name: &str, generation: Generation) -> Table {
        Table { shared: self.0.clone(), name: name.into(), generation }
    }
}

/// One table, as of one generation. Operations within a group are linearizable.
#[derive(Clone)]
pub struct Table {
    pub(crate) shared: Rc<Shared>,
    pub(crate) name: Rc<str>,
    pub(crate) generation: Generation,
}

impl Table {
    /// Makes the table, empty, unless it exists. A creation whose outcome is unknown may land even
    /// after [`destroy`](Self::destroy): if the table will ever be destroyed, take another name
    /// instead of trying again.
    pub async fn create(&self) -> Result<(), Error> {
        let header = Header { generation: self.generation.0, ..Header::default() };
        let create =
            Transaction::new().check(Check::Absent).set_attribute(HEADER, header.to_bytes());
        match self.shared.objects().transact(self.object(ShardId::FIRST), create).await {
            Err(error) if error.failed_check().is_none() => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Reads rows of one group at one instant.
    pub async fn get<const N: usize>(
        &self,
        rows: [(Column, &Bytes); N],
    ) -> Result<[Option<Bytes>; N], Error> {
        Ok(self.get_all(&rows).await?.try_into().expect("each row has its answer"))
    }

    /// The same, for any number of rows.
    pub async fn get_all(&self, rows: &[(Column, &Bytes)]) -> Result<Vec<Option<Bytes>>, Error> {
        let group = self.common_group(rows.iter().map(|(_, key)| *key))?;
        Ok(values(self.read(&group, &pair_queries(rows)).await?.1))
    }

    /// The keys from `key` to the end of its shard, and a summary that differs after any write to
    /// that shard. A walk from each end to the next covers every key once, even if shards merge.
    pub async fn survey(&self, key: &Bytes) -> Result<(KeyRange, Stat), Error> {
        let (shard, stat) = with_stat(self.read(key, &[Query::Stat]).await?);
        Ok((KeyRange { start: key.clone(), ..shard.header.range() }, stat))
    }

    pub(crate) fn common_group<'a>(
        &self,
        keys: impl Iterator<Item = &'a Bytes>,
    ) -> Result<Bytes, Error> {
        let mut common = None;
        for key in keys {
            if key.len() > KEY_BYTES_MAX {
                return Err(Error::Invalid(format!("a key is longer than {KEY_BYTES_MAX} bytes")));
            }
            let group = self.shared.shape.group(key);
            if *common.get_or_insert_with(|| group.clone()) != group {
                return Err(Error::Invalid("the keys are of different groups".into()));
            }
        }
        Ok(common.unwrap_or_default())
    }

    pub(crate) fn object(&self, id: ShardId) -> String {
        names::shard(&self.name, id)
    }
}

pub(crate) fn pair_queries(rows: &[(Column, &Bytes)]) -> Vec<Query> {
    rows.iter().map(|(column, key)| Query::Pair(column.pair_key(key))).collect()
}

/// For the answers to [`pair_queries`].
pub(crate) fn values(answers: Vec<Answer>) -> Vec<Option<Bytes>> {
    let value = |answer| match answer {
        Answer::Value(value) => value,
        _ => unreachable!("the client checks the kind of each answer"),
    };
    answers.into_iter().map(value).collect()
}
