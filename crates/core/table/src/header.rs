//! The stored state of a shard: its range, its successor, and any split or merge under way.

use bytes::Bytes;
use prost::Message;
use shoal_client::KeyRange;

use crate::Error;
use crate::names::ShardId;

/// The attribute that holds the header.
pub(crate) const HEADER: Bytes = Bytes::from_static(b"header");
const FORMAT: u8 = 1;
const REVISIONS_END: u64 = 1 << 62;

/// The version of whatever configuration a table's owner keeps elsewhere. A shard refuses handles of
/// an earlier generation than the latest that it has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u64);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Header {
    /// Rises with every change, so that a late write never finds the header that it expects.
    #[prost(uint64, tag = "1")]
    pub revision: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub start: Bytes,
    #[prost(message, optional, tag = "3")]
    pub next: Option<Next>,
    #[prost(uint64, tag = "4")]
    pub generation: u64,
    #[prost(bool, tag = "5")]
    pub sealed: bool,
    #[prost(bool, tag = "6")]
    pub marked: bool,
    #[prost(message, optional, tag = "7")]
    pub split: Option<Split>,
    /// The shard that this one is being copied from. It is cleared on activation.
    #[prost(fixed64, optional, tag = "8")]
    pub parent: Option<u64>,
    /// This shard is frozen, and offered to the one before it.
    #[prost(message, optional, tag = "9")]
    pub offer: Option<Offer>,
    /// The shard whose rows this one has taken. They stay frozen for as long as it may exist.
    #[prost(message, optional, tag = "10")]
    pub absorbed: Option<Next>,
}

/// The forwarding pointer: where this shard ends, and which one starts there.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Next {
    #[prost(bytes = "bytes", tag = "1")]
    pub start: Bytes,
    #[prost(fixed64, tag = "2")]
    pub shard: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Split {
    #[prost(fixed64, tag = "1")]
    pub child: u64,
    /// Keys from here on are frozen. `None` while the point is being chosen.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub at: Option<Bytes>,
    /// How often the split has been taken over.
    #[prost(uint32, tag = "3")]
    pub takeovers: u32,
}

/// It stands while the heir's header has this revision, and can never be taken afterwards.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Offer {
    #[prost(fixed64, tag = "1")]
    pub heir: u64,
    #[prost(uint64, tag = "2")]
    pub revision: u64,
}

impl Header {
    pub fn to_bytes(&self) -> Bytes {
        [vec![FORMAT], self.encode_to_vec()].concat().into()
    }

    pub fn parse(stored: &[u8]) -> Result<Self, Error> {
        let damaged =
            |why: &dyn std::fmt::Display| Error::Damaged(format!("a shard's header {why}"));
        let header = match stored {
            [FORMAT, rest @ ..] => {
                Self::decode(rest).map_err(|error| damaged(&format!("is malformed: {error}")))?
            }
            [] | [0, ..] => return Err(damaged(&"is missing")),
            [format, ..] => return Err(Error::NewerFormat(*format)),
        };
        match header.flaw() {
            Some(flaw) => Err(damaged(&flaw)),
            None => Ok(header),
        }
    }

    /// What no step of a split or a merge could have written.
    fn flaw(&self) -> Option<&'static str> {
        let range = self.range();
        let divides = |at: &Bytes| *at > self.start && range.contains(at);
        let cut = self.undecided_split().and_then(|split| split.at.as_ref());
        // Walks end because the chain ascends.
        if range.is_empty() {
            Some("has an empty range")
        } else if self.revision >= REVISIONS_END {
            Some("has a revision out of range")
        } else if !cut.into_iter().chain(self.absorbed.as_ref().map(|it| &it.start)).all(divides) {
            Some("is split or merged outside its range")
        } else if self.is_merging() && (self.split.is_some() || self.parent.is_some()) {
            Some("is in both a split and a merge")
        } else {
            None
        }
    }

    pub fn range(&self) -> KeyRange {
        let end = self.next.as_ref().map(|next| next.start.clone());
        KeyRange { start: self.start.clone(), end }
    }

    /// Where to go for a key that lies past this shard.
    pub fn forward(&self, key: &[u8]) -> Option<&Next> {
        self.next.as_ref().filter(|next| *next.start <= *key)
    }

    pub fn child(&self) -> Option<ShardId> {
        self.split.as_ref().map(|split| ShardId(split.child))
    }

    /// The split, if it has not yet ceded its range, and so can still be called off.
    pub fn undecided_split(&self) -> Option<&Split> {
        let next = self.next.as_ref().map(|next| next.shard);
        self.split.as_ref().filter(|split| Some(split.child) != next)
    }

    pub fn is_merging(&self) -> bool {
        self.offer.is_some() || self.absorbed.is_some()
    }

    /// Whether it has no part in a split or a merge.
    pub fn is_steady(&self) -> bool {
        self.split.is_none() && self.parent.is_none() && !self.is_merging()
    }

    pub fn is_frozen(&self, key: &[u8]) -> bool {
        let leaving = self.undecided_split().and_then(|split| split.at.as_ref());
        let arrived = self.absorbed.as_ref().map(|absorbed| &absorbed.start);
        self.offer.is_some() || leaving.or(arrived).is_some_and(|at| **at <= *key)
    }
}
