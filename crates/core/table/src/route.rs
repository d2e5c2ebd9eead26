//! Finding the shard of a key, and reading and changing headers.

use std::rc::Rc;

use bytes::Bytes;
use shoal_client::{Answer, Query, Transaction};

use crate::cache::Shard;
use crate::header::{HEADER, Header};
use crate::names::ShardId;
use crate::{Error, Table};

impl Table {
    /// The shard that holds `key`, or did when it was last seen.
    pub(crate) async fn locate(&self, key: &Bytes) -> Result<Rc<Shard>, Error> {
        match self.nearest(key) {
            Some(shard) if shard.header.forward(key).is_none() => Ok(shard),
            _ => Ok(self.read(key, &[]).await?.0),
        }
    }

    /// Puts queries to the shard that holds `key` at the instant that they are answered.
    pub(crate) async fn read(
        &self,
        key: &Bytes,
        queries: &[Query],
    ) -> Result<(Rc<Shard>, Vec<Answer>), Error> {
        let mut nearest = self.nearest(key);
        loop {
            let id = self.guess(key, nearest.as_deref()).await?;
            let all = queries.iter().cloned().chain([Query::Attribute(HEADER)]).collect();
            let answers = self.shared.objects().query(self.object(id), all).await;
            let mut answers = answers.map_err(Error::of_shard)?;
            let Some(Answer::Value(stored)) = answers.pop() else {
                unreachable!("the client checks the kind of each answer")
            };
            let shard = match nearest {
                Some(known) if known.id == id && Some(&known.stored) == stored.as_ref() => known,
                _ => self.record(id, &stored.unwrap_or_default())?,
            };
            if shard.header.start > *key {
                return Err(Error::Damaged(format!("{} is out of order", self.object(id))));
            }
            if shard.header.generation > self.generation.0 {
                return Err(Error::Stale);
            }
            // A child that has been ceded to has all its rows, even before it is activated.
            if shard.header.forward(key).is_none() {
                return Ok((shard, answers));
            }
            self.help_if_overdue(&shard);
            nearest = Some(shard);
        }
    }

    /// A shard of the chain that starts at or before `key`, and after `nearest` if that ends too soon.
    async fn guess(&self, key: &Bytes, nearest: Option<&Shard>) -> Result<ShardId, Error> {
        let Some(nearest) = nearest else {
            return Ok(self.find_hint(key).await?.map_or(ShardId::FIRST, |(_, id)| id));
        };
        let Some(next) = nearest.header.forward(key) else { return Ok(nearest.id) };
        if next.start == key {
            return Ok(ShardId(next.shard));
        }
        match self.find_hint(key).await? {
            Some((start, id)) if start >= next.start => return Ok(id),
            // The split that made the next shard is over, so its hint was lost.
            _ if nearest.header.split.is_none() && !self.shared.is_snapshot() => {
                drop(self.add_hint(next).await)
            }
            _ => {}
        }
        Ok(ShardId(next.shard))
    }

    pub(crate) fn nearest(&self, key: &Bytes) -> Option<Rc<Shard>> {
        self.shared.cache.borrow().nearest(&self.name, key)
    }

    /// The present header of a shard.
    pub(crate) async fn load(&self, id: ShardId) -> Result<Rc<Shard>, Error> {
        let stored = self.shared.objects().attribute(self.object(id), HEADER).await;
        self.record(id, &stored.map_err(Error::of_shard)?.unwrap_or_default())
    }

    /// Replaces the header, together with the rest of `transaction`. `None` if the header is no
    /// longer as seen.
    pub(crate) async fn swap(
        &self,
        shard: &Shard,
        mut header: Header,
        mut transaction: Transaction,
    ) -> Result<Option<Rc<Shard>>, Error> {
        header.revision = shard.header.revision + 1;
        let stored = header.to_bytes();
        transaction.checks.insert(0, shard.unchanged());
        // A full cluster starts no split. Any other change of header may stand before a deletion.
        transaction.frees_space = shard.header.split.is_some() || header.split.is_none();
        let transaction = transaction.set_attribute(HEADER, stored.clone());
        if let Err(error) = self.shared.objects().transact(self.object(shard.id), transaction).await
        {
            return match error.failed_check() {
                Some(0) => Ok(None),
                Some(place) => Err(Error::CheckFailed(place - 1)),
                None => Err(error.into()),
            };
        }
        let swapped = self.record(shard.id, &stored)?;
        if let Some(split) = shard.header.undecided_split()
            && split.at.is_some()
            && header.child() != shard.header.child()
        {
            self.discard_soon(ShardId(split.child));
        }
        Ok(Some(swapped))
    }

    /// Changes the header for as long as `change` has a change to make.
    pub(crate) async fn update(
        &self,
        mut shard: Rc<Shard>,
        change: impl Fn(&Header) -> Option<Header>,
    ) -> Result<Rc<Shard>, Error> {
        while let Some(header) = change(&shard.header) {
            shard = match self.swap(&shard, header, Transaction::new()).await? {
                Some(swapped) => swapped,
                None => self.load(shard.id).await?,
            };
        }
        Ok(shard)
    }

    /// Opens a shard for writes. Only for one that the chain or the directory has led to.
    pub(crate) async fn activate(&self, shard: Rc<Shard>) -> Result<Rc<Shard>, Error> {
        self.update(shard, |old| old.parent.map(|_| Header { parent: None, ..old.clone() })).await
    }

    pub(crate) fn record(&self, id: ShardId, stored: &[u8]) -> Result<Rc<Shard>, Error> {
        // Copied, or the cache would hold on to the whole reply.
        let (header, stored) = (Header::parse(stored)?, Bytes::copy_from_slice(stored));
        let split_seen = self.shared.host.now();
        let shard = Shard { id, header, stored, split_seen, notes: Rc::default() };
        Ok(self.shared.cache.borrow_mut().record(&self.name, shard))
    }
}
