//! A key and one of its versions at one instant, and batches that hold only while that lasts.
//!
//! A key has no history until it is written under versioning: its entry is its null version. After
//! that every change to any version replaces the history's stamp.

use bytes::Bytes;
use shoal_io::Host;
use shoal_table::{Batch, Column, Table};

use crate::format::{Entry, History, Id, Runs, decode, encode, time};
use crate::limits::ATTEMPTS_MAX;
use crate::rows::{self, BODIES, ENTRIES, HISTORIES, LAYOUTS, ORIGINS, VERSIONS};
use crate::{Error, VersionId, Versioning};

#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    Nothing,
    Latest,
    Version(VersionId),
}

impl From<Option<VersionId>> for Wanted {
    fn from(version: Option<VersionId>) -> Self {
        version.map_or(Self::Latest, Self::Version)
    }
}

pub(crate) struct View {
    pub group: Bytes,
    /// The latest version, unless that is a delete marker.
    pub current: Option<Entry>,
    pub history: Option<History>,
    /// Those two as they are stored.
    stored: [Option<Bytes>; 2],
    pub found: Option<Found>,
}

/// The version that was wanted. It has those of its rows that were asked for.
pub(crate) struct Found {
    pub entry: Entry,
    /// `None` if the key has no history.
    pub place: Option<Id>,
    pub body: Option<Bytes>,
    pub layout: Option<Bytes>,
    pub origin: Option<Bytes>,
}

impl View {
    /// A guess, which costs no read.
    pub fn of_absent_key(group: &Bytes) -> Self {
        Self {
            group: group.clone(),
            current: None,
            history: None,
            stored: [None, None],
            found: None,
        }
    }

    /// The null version in a bucket that has never had versioning, from rows of one instant.
    pub fn of_unversioned_key(
        group: &Bytes,
        entry: Option<Bytes>,
        layout: Option<Bytes>,
    ) -> Result<Self, Error> {
        let current: Option<Entry> = entry.as_ref().map(decode).transpose()?;
        let null = current.clone().filter(|entry| entry.version.is_none());
        let found =
            null.map(|entry| Found { entry, place: None, body: None, layout, origin: None });
        Ok(Self { group: group.clone(), current, history: None, stored: [entry, None], found })
    }

    /// One read, or two if the first must tell where the version is.
    pub async fn read(
        table: &Table,
        versioning: Versioning,
        group: &Bytes,
        wanted: Wanted,
        columns: &[Column],
    ) -> Result<Self, Error> {
        let named = if let Wanted::Version(VersionId(id)) = wanted { id } else { None };
        let (mut place, mut version) = (named, named);
        for _ in 0..ATTEMPTS_MAX {
            let (content, row) =
                (rows::content(group, version), place.map(|it| rows::version(group, it)));
            let mut asked = Vec::with_capacity(3 + columns.len());
            asked.push((ENTRIES, group));
            asked.extend((versioning != Versioning::Off).then_some((HISTORIES, group)));
            asked.extend(row.iter().map(|row| (VERSIONS, row)));
            asked.extend(columns.iter().map(|column| (*column, &content)));
            let mut answers = table.get_all(&asked).await?;
            let mut take = |column| answers[asked.iter().position(|it| it.0 == column)?].take();

            let stored = [take(ENTRIES), take(HISTORIES)];
            let current: Option<Entry> = stored[0].as_ref().map(decode).transpose()?;
            let history: Option<History> = stored[1].as_ref().map(decode).transpose()?;
            let is_at = match (wanted, history) {
                (Wanted::Latest, Some(it)) => {
                    (Some(it.latest), Some(it.latest).filter(|id| *id != it.null))
                }
                (Wanted::Version(VersionId::NULL), Some(it)) => (Some(it.null), None),
                _ => (named, named),
            };
            if is_at != (place, version) {
                (place, version) = is_at;
                continue;
            }
            let entry = match (wanted, place) {
                (Wanted::Nothing, _) => None,
                (_, None) => current.clone(),
                (_, Some(_)) => take(VERSIONS).as_ref().map(decode::<Entry>).transpose()?,
            };
            let (body, layout, origin) = (take(BODIES), take(LAYOUTS), take(ORIGINS));
            let entry = entry.filter(|entry| entry.version == version);
            let found = entry.map(|entry| Found { entry, place, body, layout, origin });
            return Ok(Self { group: group.clone(), current, history, stored, found });
        }
        Err(Error::contended())
    }

    /// Takes out the object that was wanted, or says why there is none.
    pub fn object(&mut self, version: Option<VersionId>, now_ms: u64) -> Result<Found, Error> {
        let absent = if version.is_some() { Error::NoSuchVersion } else { Error::NoSuchKey };
        let found =
            self.found.take().filter(|it| version.is_some() || !it.entry.has_expired(now_ms));
        match found {
            Some(Found { entry, .. }) if entry.is_marker => {
                Err(Error::DeleteMarker(VersionId(entry.version), time(entry.modified_ms)))
            }
            found => found.ok_or(absent),
        }
    }

    /// A batch that fails if any version of the key has changed.
    pub fn guard(&self) -> Batch {
        let [entry, history] = self.stored.clone();
        Batch::new().check(ENTRIES, &self.group, entry).check(HISTORIES, &self.group, history)
    }

    pub fn with_history(&self, batch: Batch, history: History, host: &Host) -> Batch {
        batch.put(HISTORIES, &self.group, encode(&History { stamp: host.random_u64(), ..history }))
    }

    /// A guarded batch that changes the entry of a version which is no delete marker.
    pub fn rewrite(&self, place: Option<Id>, entry: &Entry, host: &Host) -> Batch {
        let (mut batch, stored) = (self.guard(), encode(entry));
        if let Some((history, place)) = self.history.zip(place) {
            batch = self.with_history(batch, history, host);
            batch = batch.put(VERSIONS, &rows::version(&self.group, place), stored.clone());
        }
        let is_latest = place == self.history.map(|history| history.latest);
        if is_latest { batch.put(ENTRIES, &self.group, stored) } else { batch }
    }

    /// Adds the removal of a version's own rows, and that its blobs are garbage. It must have been
    /// read with its layout.
    pub fn discard(&self, mut batch: Batch, found: &Found) -> Result<Batch, Error> {
        let content = rows::content(&self.group, found.entry.version);
        if let Some(place) = found.place {
            batch = batch.remove(VERSIONS, &rows::version(&self.group, place));
        }
        batch = batch.remove(BODIES, &content);
        let Some(layout) = &found.layout else { return Ok(batch) };
        let batch = batch.remove(LAYOUTS, &content).remove(ORIGINS, &content);
        Ok(rows::queue(batch, &self.group, found.entry.id, &decode::<Runs>(layout)?))
    }
}
