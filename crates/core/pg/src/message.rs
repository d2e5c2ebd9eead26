//! What the members of a group say to each other.
//!
//! Messages may be lost, repeated or late. Each belongs to one term, and is ignored in any other.

use std::rc::Rc;

use bytes::Bytes;
use prost::Message as _;
use shoal_ops::codec::{Malformed, decode_pg};
use shoal_ops::request::position;
use shoal_placement::{OsdId, PgId, PgIdV1, Term};

use crate::{EncodedEntry, Entry, EntryId, Index, Seat};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Message {
    /// From the primary: make this term durable, then report.
    Fence,
    /// `None` from a member whose copy is not whole.
    Report(Option<Report>),
    /// From the primary: send your shard of this entry.
    Fetch(Index),
    Piece(Rc<Entry>),
    /// From the primary: drop what follows `keep`; the term starts after `cut`. A repeat asks
    /// whether everything up to `sent` has arrived.
    Adopt {
        keep: Index,
        cut: Index,
        sent: Index,
    },
    /// The answer to an [`Adopt`](Self::Adopt) when the log ends early, at this index.
    Missing(Index),
    Prepare {
        entry: Rc<Entry>,
        committed: Index,
    },
    /// The adopted log is durable up to this index.
    Prepared(Index),
    /// In place of [`Prepared`](Self::Prepared), from a member that disputes an entry.
    Dispute,
    Commit(Index),
}

/// A member's durable log at the start of a term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    pub committed: EntryId,
    /// The term of each entry after the committed one.
    pub prepared: Vec<Term>,
    /// The first of them that was planned against an older object than this member holds.
    pub disputed: Option<Index>,
}

/// A message with its addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub pg: PgId,
    pub term: Term,
    pub from: Seat,
    pub to: Seat,
    pub message: Message,
}

#[derive(prost::Message)]
struct Head {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(message, required, tag = "2")]
    pg: PgIdV1,
    #[prost(uint64, tag = "3")]
    term: u64,
    #[prost(uint32, tag = "4")]
    from_osd: u32,
    #[prost(uint32, tag = "5")]
    from_position: u32,
    #[prost(uint32, tag = "6")]
    to_osd: u32,
    #[prost(uint32, tag = "7")]
    to_position: u32,
    #[prost(uint64, tag = "8")]
    index: u64,
    #[prost(message, optional, tag = "9")]
    entry: Option<EncodedEntry>,
    /// The committed entry's term, then those of the prepared ones.
    #[prost(uint64, repeated, tag = "10")]
    terms: Vec<u64>,
    #[prost(uint64, tag = "11")]
    cut: u64,
    #[prost(uint64, tag = "12")]
    sent: u64,
    #[prost(uint64, optional, tag = "13")]
    disputed: Option<u64>,
}

impl Envelope {
    /// Returns the header, and adds an entry's data to `pieces`.
    pub fn encode(&self, pieces: &mut impl Extend<Bytes>) -> Bytes {
        let mut head = Head {
            pg: self.pg.into(),
            term: self.term.0,
            from_osd: self.from.osd.0,
            from_position: self.from.position.0.into(),
            to_osd: self.to.osd.0,
            to_position: self.to.position.0.into(),
            ..Head::default()
        };
        (head.kind, Index(head.index)) = match &self.message {
            Message::Fence => (1, Index(0)),
            Message::Report(None) => (10, Index(0)),
            Message::Report(Some(Report { committed, prepared, disputed })) => {
                head.disputed = disputed.map(|index| index.0);
                head.terms = [committed.term].iter().chain(prepared).map(|term| term.0).collect();
                (2, committed.index)
            }
            Message::Fetch(index) => (3, *index),
            Message::Piece(entry) => {
                head.entry = Some(entry.encode(pieces));
                (4, Index(0))
            }
            Message::Adopt { keep, cut, sent } => {
                (head.cut, head.sent) = (cut.0, sent.0);
                (5, *keep)
            }
            Message::Missing(index) => (6, *index),
            Message::Prepare { entry, committed } => {
                head.entry = Some(entry.encode(pieces));
                (7, *committed)
            }
            Message::Prepared(index) => (8, *index),
            Message::Commit(index) => (9, *index),
            Message::Dispute => (11, Index(0)),
        };
        head.encode_to_vec().into()
    }

    pub fn decode(head: Bytes, pieces: impl IntoIterator<Item = Bytes>) -> Result<Self, Malformed> {
        let head = Head::decode(head)?;
        let (index, pg) = (Index(head.index), decode_pg(head.pg)?);
        let entry = || {
            let entry = head.entry.ok_or_else(|| Malformed::missing("the entry"))?;
            let entry = Entry::decode(entry, &mut pieces.into_iter())?;
            entry.check_for(pg).map(|()| Rc::new(entry))
        };
        let message = match head.kind {
            1 => Message::Fence,
            2 if index.0 > u64::MAX / 2 => {
                return Err(Malformed(format!("no log reaches {index}")));
            }
            2 => {
                let mut terms = head.terms.into_iter().map(Term);
                let term = terms.next().ok_or_else(|| Malformed::missing("the committed term"))?;
                Message::Report(Some(Report {
                    committed: EntryId { term, index },
                    prepared: terms.collect(),
                    disputed: head.disputed.map(Index),
                }))
            }
            3 => Message::Fetch(index),
            4 => Message::Piece(entry()?),
            5 => Message::Adopt { keep: index, cut: Index(head.cut), sent: Index(head.sent) },
            6 => Message::Missing(index),
            7 => Message::Prepare { entry: entry()?, committed: index },
            8 => Message::Prepared(index),
            9 => Message::Commit(index),
            10 => Message::Report(None),
            11 => Message::Dispute,
            kind => return Err(Malformed::unknown("a group's message", kind)),
        };
        Ok(Self {
            pg,
            term: Term(head.term),
            from: Seat { osd: OsdId(head.from_osd), position: position(head.from_position)? },
            to: Seat { osd: OsdId(head.to_osd), position: position(head.to_position)? },
            message,
        })
    }
}

#[cfg(test)]
mod tests {
    use shoal_ops::{Edit, ObjectName, SnapshotId, Stat};
    use shoal_placement::Position;

    use super::*;
    use crate::{Sibling, Update};

    fn is_taken(pg: PgId, update: &Update) -> bool {
        let entry = Rc::new(Entry { update: Some(update.clone()), ..Entry::default() });
        let seat = Seat { osd: OsdId(1), position: Position(0) };
        let message = Message::Prepare { entry, committed: Index(0) };
        let envelope = Envelope { pg, term: Term(1), from: seat, to: seat, message };
        let mut pieces = Vec::<Bytes>::new();
        let head = envelope.encode(&mut pieces);
        Envelope::decode(head, pieces).is_ok()
    }

    #[test]
    fn an_entry_that_would_stop_the_store_is_malformed() {
        let pg: PgId = "1.0.00000000/0".parse().unwrap();
        let (object, stat) = (ObjectName::new("", "a"), Stat::default());
        let good = Update { object, stat: Some(stat), ..Update::default() };
        assert!(is_taken(pg, &good));
        assert_eq!(pg.halves().into_iter().filter(|half| is_taken(*half, &good)).count(), 1);

        let edited = |edits| Update { edits, ..good.clone() };
        let sibling = Some(Sibling { snapshot: SnapshotId::NONE, stat: None });
        for bad in [
            Update { object: ObjectName::default(), ..good.clone() },
            Update { sibling, ..good.clone() },
            Update { stat: Some(Stat { size: u64::MAX, ..stat }), ..good.clone() },
            Update { stat: Some(Stat { pair_bytes: u64::MAX, ..stat }), ..good.clone() },
            edited(vec![Edit::Write { offset: u64::MAX, data: "a".into() }]),
            edited(vec![Edit::RemovePair(vec![0; 5000].into())]),
            edited(vec![Edit::Share(SnapshotId(1)), Edit::Truncate(0)]),
        ] {
            assert!(!is_taken(pg, &bad), "{bad:?}");
        }
    }
}
