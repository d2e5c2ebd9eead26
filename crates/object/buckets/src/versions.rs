//! Listing every version of every key.

use std::collections::VecDeque;

use bytes::Bytes;
use shoal_table::{KeyRange, Scan, Table};

use crate::format::{Entry, History, Id, decode};
use crate::list::Rows;
use crate::rows::{self, ENTRIES, HISTORIES, VERSIONS};
use crate::{Bucket, Error, ListQuery, Listing, ObjectInfo, VersionId, Versioning};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub info: ObjectInfo,
    pub is_latest: bool,
}

impl Bucket {
    /// By key, and then latest first. With `after_version`, the older ones of `query.after` come first.
    pub async fn list_versions(
        &self,
        query: &ListQuery,
        after_version: Option<VersionId>,
    ) -> Result<Listing<Version>, Error> {
        let (mut place, mut history) = (None, None::<History>);
        if let Some(VersionId(version)) = after_version {
            let group = rows::group(&query.after)?;
            let [stored] =
                self.with_table(async |table| Ok(table.get([(HISTORIES, &group)]).await?)).await?;
            history = stored.as_ref().map(decode).transpose()?;
            place = version.or(history.map(|history| history.null));
        }
        let Listing { items, common_prefixes, next } = self.list_places(query, place).await?;
        let (mut previous, latest) = (query.after.clone(), history.map(|history| history.latest));
        let version = |(key, (place, info)): (Bytes, (Option<Id>, ObjectInfo))| {
            let is_first = std::mem::replace(&mut previous, key.clone()) != key;
            let is_latest = if key == query.after { place == latest } else { is_first };
            (key, Version { info, is_latest })
        };
        Ok(Listing { items: items.into_iter().map(version).collect(), common_prefixes, next })
    }

    /// The same by places in the keys' histories, which stay when a null version is replaced.
    pub(crate) async fn list_places(
        &self,
        query: &ListQuery,
        after_place: Option<Id>,
    ) -> Result<Listing<(Option<Id>, ObjectInfo)>, Error> {
        let item = |row: &Bytes, stored: &Bytes| {
            let place =
                (row.len() > rows::group_length(row)).then(|| Id::ending(row)).transpose()?;
            Ok((place.map(Id::inverse), decode::<Entry>(stored)?.info()?))
        };
        self.with_table(async |table| {
            let (range, page_rows) =
                (query.range(table, after_place.map(Id::inverse)).await?, query.page_rows());
            match self.versioning(table)? {
                Versioning::Off => query.fill(table.scan(ENTRIES, range, page_rows), item).await,
                _ => query.fill(Merged::new(table, range, page_rows), item).await,
            }
        })
        .await
    }
}

/// The column of versions, and the entries of keys that have nothing there.
///
/// A key gains a history at any time, and may lose its entry in the same batch. So the versions of a
/// range are always read after its entries, and whatever exists throughout is in one or the other.
struct Merged {
    table: Table,
    page_rows: usize,
    entries: Scan,
    /// What lies beyond the window.
    rest: Option<KeyRange>,
    window: Option<Window>,
}

/// The keys that one page of entries covers. Neither column is searched beyond it for its next row.
struct Window {
    entries: VecDeque<(Bytes, Bytes)>,
    versions: Scan,
    /// Taken from the scan, and not yet returned.
    version: Option<(Bytes, Bytes)>,
}

impl Merged {
    fn new(table: &Table, rest: KeyRange, page_rows: usize) -> Self {
        let entries = table.scan(ENTRIES, rest.clone(), page_rows);
        Self { table: table.clone(), page_rows, entries, rest: Some(rest), window: None }
    }

    async fn open(&mut self, KeyRange { start, end }: KeyRange) -> Result<Window, Error> {
        let (entries, unfetched) = self.entries.next_page().await?;
        let past_last = entries.back().and_then(|(group, _)| KeyRange::prefix(group).end);
        let edge = unfetched.and_then(|start| Some(start).max(past_last));
        self.rest = edge.clone().map(|start| KeyRange { start, end: end.clone() });
        let versions =
            self.table.scan(VERSIONS, KeyRange { start, end: edge.or(end) }, self.page_rows);
        Ok(Window { entries, versions, version: None })
    }
}

impl Window {
    async fn next(&mut self) -> Result<Option<(Bytes, Bytes)>, Error> {
        if self.version.is_none() {
            self.version = self.versions.next().await?;
        }
        let Some((row, _)) = &self.version else { return Ok(self.entries.pop_front()) };
        match self.entries.front() {
            Some((group, _)) if row.starts_with(group) => drop(self.entries.pop_front()),
            Some((group, _)) if group < row => return Ok(self.entries.pop_front()),
            _ => {}
        }
        Ok(self.version.take())
    }
}

impl Rows for Merged {
    async fn next(&mut self) -> Result<Option<(Bytes, Bytes)>, Error> {
        loop {
            if let Some(window) = &mut self.window
                && let Some(row) = window.next().await?
            {
                return Ok(Some(row));
            }
            let Some(rest) = self.rest.take().filter(|rest| !rest.is_empty()) else {
                return Ok(None);
            };
            self.window = Some(self.open(rest).await?);
        }
    }

    fn seek(&mut self, key: Bytes) {
        if let Some(Window { entries, versions, version }) = &mut self.window {
            entries.drain(..entries.partition_point(|(group, _)| *group < key));
            version.take_if(|(row, _)| *row < key);
            versions.seek(key.clone());
        }
        if let Some(rest) = self.rest.as_mut().filter(|rest| rest.start < key) {
            rest.start = key.clone();
            self.entries.seek(key);
        }
    }
}
