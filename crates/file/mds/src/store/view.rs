//! The rows as a snapshot has them. They never change.

use std::cell::RefCell;

use bytes::Bytes;
use shoal_client::{KeyRange, SnapshotId};
use shoal_table::Table;

use super::cache::Cache;
use super::{COLUMN, PAGE_ROWS, Slice, Store};
use crate::Error;

pub struct View {
    pub id: SnapshotId,
    table: Table,
    cache: RefCell<Cache>,
}

/// What a request reads.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Present(&'a Store),
    Past(&'a View),
}

impl View {
    pub(super) fn new(id: SnapshotId, table: Table, cache_bytes_max: usize) -> Self {
        Self { id, table, cache: RefCell::new(Cache::new(cache_bytes_max)) }
    }
}

/// Each does what the [`Store`]'s method of its name does.
impl Source<'_> {
    pub fn get(self, key: &Bytes) -> Option<Option<Bytes>> {
        match self {
            Self::Present(store) => store.get(key),
            Self::Past(view) => view.cache.borrow_mut().get(key),
        }
    }

    pub async fn load(self, key: &Bytes) -> Result<Option<Bytes>, Error> {
        match self {
            Self::Present(store) => store.load(key).await,
            Self::Past(view) => {
                let [value] = view.table.get([(COLUMN, key)]).await?;
                view.cache.borrow_mut().insert(key, value.as_ref());
                Ok(value)
            }
        }
    }

    pub async fn scan(self, range: &KeyRange) -> Result<Slice, Error> {
        let view = match self {
            Self::Present(store) => return store.scan(range).await,
            Self::Past(view) => view,
        };
        let rows = super::first_rows(&view.table, range).await?;
        let rest = rows.get(PAGE_ROWS - 1).map(|(last, _)| range.clone().after(last));
        Ok((rows, rest.filter(|rest| !rest.is_empty())))
    }

    pub fn remember(self, rows: &[(Bytes, Bytes)]) {
        match self {
            Self::Present(store) => store.remember(rows),
            Self::Past(view) => rows
                .iter()
                .for_each(|(key, value)| view.cache.borrow_mut().insert(key, Some(value))),
        }
    }
}
