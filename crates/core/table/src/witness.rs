//! One header's word is not enough to give up a shard, since that header may be damaged. A second
//! must agree.

use crate::cache::Shard;
use crate::header::{HEADER, Header, Next};
use crate::names::ShardId;
use crate::{Error, Table};

impl Shard {
    /// Whether an offer to this shard comes from its successor. Taking another's would cut the
    /// shards between them out of the chain.
    pub fn may_absorb(&self, offered: &Self) -> bool {
        let next = Next { start: offered.header.start.clone(), shard: offered.id.0 };
        self.header.is_steady() && self.header.next == Some(next)
    }
}

impl Table {
    /// Fails unless the shard that a heir has absorbed is gone, or was offered to it.
    pub(crate) async fn confirm_absorbed(
        &self,
        heir: &Shard,
        absorbed: &Next,
    ) -> Result<(), Error> {
        let id = ShardId(absorbed.shard);
        // Past the cache, where it would stand in for the heir.
        let header = match self.shared.objects().attribute(self.object(id), HEADER).await {
            Err(error) if error.is_not_found() => return Ok(()),
            stored => Header::parse(&stored?.unwrap_or_default())?,
        };
        let is_offered = header.offer.is_some_and(|offer| offer.heir == heir.id.0);
        if is_offered && header.start == absorbed.start && header.next == heir.header.next {
            return Ok(());
        }
        let (heir, shard) = (self.object(heir.id), self.object(id));
        Err(Error::Damaged(format!(
            "{heir} claims the rows of {shard}, which is not offered to it"
        )))
    }

    /// Whether a search for its first key ends at this shard.
    pub(crate) async fn is_in_chain(&self, shard: &Shard) -> Result<bool, Error> {
        match self.find(&shard.header.start, &[]).await {
            Err(Error::Gone) => Ok(false),
            found => Ok(found?.0.id == shard.id),
        }
    }
}
