//! Finding the shard of a key, and reading and changing headers.

use std::rc::Rc;

use bytes::Bytes;
use shoal_client::{Answer, Query, Stat, Transaction};

use crate::cache::Shard;
use crate::header::{HEADER, Header, Next};
use crate::names::ShardId;
use crate::{Error, Table};

/// A shard to try, which starts at or before the key that is sought.
enum Lead {
    Plain(Next),
    /// The directory should name it, and does not.
    Unlisted(Next),
}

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
        let (shard, answers) = self.find(key, queries).await?;
        if shard.header.generation > self.generation.0 {
            return Err(Error::Stale);
        }
        Ok((shard, answers))
    }

    /// The same, whatever the shard's generation.
    pub(crate) async fn find(
        &self,
        key: &Bytes,
        queries: &[Query],
    ) -> Result<(Rc<Shard>, Vec<Answer>), Error> {
        let (mut nearest, mut missing) = (self.nearest(key), Vec::new());
        loop {
            let lead = self.guess(key, nearest.as_deref(), &missing).await?;
            let (Lead::Plain(place) | Lead::Unlisted(place)) = &lead;
            let id = ShardId(place.shard);
            let Some((shard, answers)) = self.ask(id, queries, nearest.take()).await? else {
                if id == ShardId::FIRST {
                    return Err(Error::Gone);
                }
                // Its neighbours in the cache may be gone as well, so the directory is next.
                self.forget(&place.start, id);
                missing.push(id);
                continue;
            };
            let header = &shard.header;
            if header.start != place.start || header.start > *key {
                return Err(Error::Damaged(format!("{} is out of order", self.object(id))));
            }
            if matches!(lead, Lead::Unlisted(_)) && header.offer.is_none() && !header.sealed {
                drop(self.add_hint(place).await);
            }
            // A child that has been ceded to has all its rows, even before it is activated.
            let Some(next) = header.forward(key) else { return Ok((shard, answers)) };
            // A merge takes a shard out of the chain before it deletes it, so this was no merge.
            if missing.contains(&ShardId(next.shard)) {
                return Err(Error::Gone);
            }
            self.help_if_overdue(&shard);
            nearest = Some(shard);
        }
    }

    /// The lead is past `nearest` if that ends too soon.
    async fn guess(
        &self,
        key: &Bytes,
        nearest: Option<&Shard>,
        missing: &[ShardId],
    ) -> Result<Lead, Error> {
        let Some(nearest) = nearest else {
            let hint = if key.is_empty() { None } else { self.find_hint(key, missing).await? };
            return Ok(Lead::Plain(
                hint.unwrap_or(Next { start: Bytes::new(), shard: ShardId::FIRST.0 }),
            ));
        };
        let header = &nearest.header;
        let Some(next) = header.forward(key).cloned() else {
            return Ok(Lead::Plain(Next { start: header.start.clone(), shard: nearest.id.0 }));
        };
        if next.start == key {
            return Ok(Lead::Plain(next));
        }
        Ok(match self.find_hint(key, missing).await? {
            Some(hint) if hint.start >= next.start => Lead::Plain(hint),
            // The split that made the next shard is over, so if that still exists, its hint was lost.
            _ if header.split.is_none() && !self.shared.is_snapshot() => Lead::Unlisted(next),
            _ => Lead::Plain(next),
        })
    }

    /// Puts queries to a shard, unless it does not exist. `known` may spare parsing its header.
    pub(crate) async fn ask(
        &self,
        id: ShardId,
        queries: &[Query],
        known: Option<Rc<Shard>>,
    ) -> Result<Option<(Rc<Shard>, Vec<Answer>)>, Error> {
        let all = queries.iter().cloned().chain([Query::Attribute(HEADER)]).collect();
        let mut answers = match self.shared.objects().query(self.object(id), all).await {
            Err(error) if error.is_not_found() => return Ok(None),
            answers => answers?,
        };
        let Some(Answer::Value(stored)) = answers.pop() else {
            unreachable!("the client checks the kind of each answer")
        };
        let shard = match known {
            Some(known) if known.id == id && Some(&known.stored) == stored.as_ref() => known,
            _ => self.record(id, &stored.unwrap_or_default())?,
        };
        Ok(Some((shard, answers)))
    }

    pub(crate) fn forget(&self, start: &Bytes, id: ShardId) {
        self.shared.cache.borrow_mut().forget(&self.name, start, id);
    }

    pub(crate) fn nearest(&self, key: &Bytes) -> Option<Rc<Shard>> {
        self.shared.cache.borrow().nearest(&self.name, key)
    }

    /// The present header of a shard, if it exists.
    pub(crate) async fn look_up(&self, id: ShardId) -> Result<Option<Rc<Shard>>, Error> {
        Ok(self.ask(id, &[], None).await?.map(|(shard, _)| shard))
    }

    /// The same, for work that is over if the shard is gone. Its error is not for a table's user,
    /// since the shard may merely have been merged away.
    pub(crate) async fn load(&self, id: ShardId) -> Result<Rc<Shard>, Error> {
        self.look_up(id).await?.ok_or(Error::Gone)
    }

    /// The header and the size of a shard, if it exists.
    pub(crate) async fn weigh(&self, id: ShardId) -> Result<Option<(Rc<Shard>, Stat)>, Error> {
        Ok(self.ask(id, &[Query::Stat], None).await?.map(with_stat))
    }

    /// Brings the cache up to date on a shard, and returns it if it still exists.
    pub(crate) async fn refresh(&self, shard: &Shard) -> Result<Option<Rc<Shard>>, Error> {
        let present = self.look_up(shard.id).await?;
        if present.is_none() {
            self.forget(&shard.header.start, shard.id);
        }
        Ok(present)
    }

    /// One attempt to replace the header. Either way it ends as [`refresh`](Self::refresh) does.
    pub(crate) async fn amend(
        &self,
        shard: &Shard,
        header: Header,
    ) -> Result<Option<Rc<Shard>>, Error> {
        match self.swap(shard, header, Transaction::new()).await? {
            None => self.refresh(shard).await,
            swapped => Ok(swapped),
        }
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

    /// Changes the header for as long as `change` has a change to make. It fails as
    /// [`load`](Self::load) does.
    pub(crate) async fn update(
        &self,
        mut shard: Rc<Shard>,
        change: impl Fn(&Header) -> Option<Header>,
    ) -> Result<Rc<Shard>, Error> {
        while let Some(header) = change(&shard.header) {
            shard = self.amend(&shard, header).await?.ok_or(Error::Gone)?;
        }
        Ok(shard)
    }

    /// Opens a shard for writes. Only for one that the chain or the directory has led to.
    pub(crate) async fn activate(&self, shard: Rc<Shard>) -> Result<(), Error> {
        let mut present = Some(shard);
        while let Some(shard) = present.filter(|shard| shard.header.parent.is_some()) {
            present = self.amend(&shard, Header { parent: None, ..shard.header.clone() }).await?;
        }
        Ok(())
    }

    pub(crate) fn record(&self, id: ShardId, stored: &[u8]) -> Result<Rc<Shard>, Error> {
        // Copied, or the cache would hold on to the whole reply.
        let (header, stored) = (Header::parse(stored)?, Bytes::copy_from_slice(stored));
        let step_seen = self.shared.host.now();
        let shard = Shard { id, header, stored, step_seen, notes: Rc::default() };
        Ok(self.shared.cache.borrow_mut().record(&self.name, shard))
    }
}

/// For the answer to a lone [`Query::Stat`].
pub(crate) fn with_stat((shard, answers): (Rc<Shard>, Vec<Answer>)) -> (Rc<Shard>, Stat) {
    let [Answer::Stat(stat)] = answers[..] else {
        unreachable!("the client checks the kind of each answer")
    };
    (shard, stat)
}
