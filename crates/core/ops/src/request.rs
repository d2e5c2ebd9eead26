//! The messages between a client and an OSD.

use bytes::Bytes;
use prost::Message as _;
use shoal_placement::{Epoch, OsdId, PgId, PgIdV1, Position};

use crate::codec::{EncodedRefusal, EncodedStat, Malformed, Operation};
use crate::codec::{decode_all, decode_pg, encode_all};
use crate::watch::{self, EncodedWatch};
use crate::{Answer, ObjectName, Query, Refusal, SnapshotId, Stat, Transaction};

/// The message kind of both [`Request`] and [`Reply`].
pub const KIND: u16 = 1;

/// One run of one client: a random number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u128);

/// Names a write, so that a retry is answered and not applied again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RequestId {
    pub client: ClientId,
    pub sequence: u64,
    /// When the client made the request, in milliseconds. It only orders requests against what a
    /// group has forgotten, so a wrong clock costs a round trip, or leaves the outcome of an
    /// interrupted write unknown, and never gives a wrong answer.
    pub stamp: u64,
    /// The client no longer waits for any request below this sequence number.
    pub settled_below: u64,
}

/// What a transaction came to: the object after it, or `None` if it deleted the object.
pub type Outcome = Result<Option<Stat>, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub osd: OsdId,
    pub pg: PgId,
    pub position: Position,
    /// The OSD must know this epoch before it serves the request. That is also how the successor
    /// of a fenced client makes sure that the fence is known.
    pub epoch: Epoch,
    /// The client has fenced another, so it may read only where every undecided write is known.
    pub has_fenced: bool,
    /// For a write, the newest snapshot that the client knows. Otherwise the one that it reads.
    pub snapshot: SnapshotId,
    pub object: ObjectName,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Read(Vec<Query>),
    /// Like a read, but offsets are within the shard at the request's position.
    ReadShard(Vec<Query>),
    Write(RequestId, Transaction),
    /// The names in the group and namespace that follow the request's object, in hash order. An
    /// empty name starts the list.
    List {
        limit: u32,
    },
    Watch(watch::Call),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Read(Vec<Answer>),
    Written(Option<Stat>),
    Listed {
        names: Vec<Bytes>,
        more: bool,
    },
    Watched(watch::Response),
    Refused(Refusal),
    /// Not served here and now, and nothing was done: ask the primary, by a map of this epoch.
    Retry {
        epoch: Epoch,
        reason: String,
    },
    /// The term ended with the write undecided: ask again, by a map of this epoch.
    Interrupted {
        epoch: Epoch,
    },
    /// The group no longer knows whether it applied requests stamped up to here.
    Forgotten {
        stamp: u64,
    },
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct EncodedRequestId {
    #[prost(fixed64, tag = "1")]
    client_high: u64,
    #[prost(fixed64, tag = "2")]
    client_low: u64,
    #[prost(uint64, tag = "3")]
    sequence: u64,
    #[prost(uint64, tag = "4")]
    stamp: u64,
    #[prost(uint64, tag = "5")]
    settled_below: u64,
}

impl From<RequestId> for EncodedRequestId {
    fn from(RequestId { client, sequence, stamp, settled_below }: RequestId) -> Self {
        let (client_high, client_low) = ((client.0 >> 64) as u64, client.0 as u64);
        Self { client_high, client_low, sequence, stamp, settled_below }
    }
}

impl From<EncodedRequestId> for RequestId {
    fn from(id: EncodedRequestId) -> Self {
        let client = ClientId(u128::from(id.client_high) << 64 | u128::from(id.client_low));
        Self { client, sequence: id.sequence, stamp: id.stamp, settled_below: id.settled_below }
    }
}

#[derive(prost::Message)]
struct RequestHead {
    #[prost(uint32, tag = "1")]
    action: u32,
    #[prost(uint32, tag = "2")]
    osd: u32,
    #[prost(message, required, tag = "3")]
    pg: PgIdV1,
    #[prost(uint32, tag = "4")]
    position: u32,
    #[prost(uint64, tag = "5")]
    epoch: u64,
    #[prost(uint64, tag = "6")]
    snapshot: u64,
    #[prost(bytes = "bytes", tag = "7")]
    namespace: Bytes,
    #[prost(bytes = "bytes", tag = "8")]
    name: Bytes,
    #[prost(message, optional, tag = "9")]
    id: Option<EncodedRequestId>,
    #[prost(message, repeated, tag = "10")]
    checks: Vec<Operation>,
    #[prost(message, repeated, tag = "11")]
    operations: Vec<Operation>,
    #[prost(uint32, tag = "12")]
    limit: u32,
    #[prost(bool, tag = "13")]
    frees_space: bool,
    #[prost(bool, tag = "14")]
    has_fenced: bool,
    #[prost(message, optional, tag = "20")]
    watch: Option<EncodedWatch>,
}

/// Reads a shard position from the wire.
pub fn position(number: u32) -> Result<Position, Malformed> {
    u8::try_from(number).map(Position).map_err(|_| Malformed(format!("{number} is no position")))
}

impl Request {
    /// Returns the header, and adds the data to `pieces`.
    pub fn encode(&self, pieces: &mut impl Extend<Bytes>) -> Bytes {
        let mut head = RequestHead {
            osd: self.osd.0,
            pg: self.pg.into(),
            position: self.position.0.into(),
            epoch: self.epoch.0,
            has_fenced: self.has_fenced,
            snapshot: self.snapshot.0,
            namespace: self.object.namespace.clone(),
            name: self.object.name.clone(),
            ..RequestHead::default()
        };
        match &self.action {
            Action::Read(queries) => {
                (head.action, head.operations) = (1, encode_all(queries, pieces))
            }
            Action::ReadShard(queries) => {
                (head.action, head.operations) = (4, encode_all(queries, pieces))
            }
            Action::Write(id, transaction) => {
                (head.action, head.id) = (2, Some((*id).into()));
                head.checks = encode_all(&transaction.checks, pieces);
                head.operations = encode_all(&transaction.changes, pieces);
                head.frees_space = transaction.frees_space;
            }
            Action::List { limit } => (head.action, head.limit) = (3, *limit),
            Action::Watch(call) => (head.action, head.watch) = (5, Some(call.into())),
        }
        head.encode_to_vec().into()
    }

    pub fn decode(head: Bytes, pieces: impl IntoIterator<Item = Bytes>) -> Result<Self, Malformed> {
        let head = RequestHead::decode(head)?;
        let pieces = &mut pieces.into_iter();
        let action = match head.action {
            1 => Action::Read(decode_all(head.operations, pieces)?),
            2 => Action::Write(
                head.id.ok_or_else(|| Malformed::missing("the request id"))?.into(),
                Transaction {
                    checks: decode_all(head.checks, pieces)?,
                    changes: decode_all(head.operations, pieces)?,
                    frees_space: head.frees_space,
                },
            ),
            3 => Action::List { limit: head.limit },
            4 => Action::ReadShard(decode_all(head.operations, pieces)?),
            5 => Action::Watch(head.watch.try_into()?),
            kind => return Err(Malformed::unknown("a request", kind)),
        };
        Ok(Self {
            osd: OsdId(head.osd),
            pg: decode_pg(head.pg)?,
            position: position(head.position)?,
            epoch: Epoch(head.epoch),
            has_fenced: head.has_fenced,
            snapshot: SnapshotId(head.snapshot),
            object: ObjectName::new(head.namespace, head.name),
            action,
        })
    }
}

#[derive(prost::Message)]
struct ReplyHead {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(message, repeated, tag = "2")]
    answers: Vec<Operation>,
    #[prost(message, optional, tag = "3")]
    stat: Option<EncodedStat>,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    names: Vec<Bytes>,
    #[prost(uint64, tag = "5")]
    number: u64,
    #[prost(message, optional, tag = "6")]
    refusal: Option<EncodedRefusal>,
    #[prost(string, tag = "7")]
    reason: String,
    #[prost(message, optional, tag = "8")]
    watch: Option<EncodedWatch>,
}

impl From<Outcome> for Reply {
    fn from(outcome: Outcome) -> Self {
        outcome.map_or_else(Self::Refused, Self::Written)
    }
}

impl Reply {
    /// Returns the header, and adds the data to `pieces`.
    pub fn encode(self, pieces: &mut impl Extend<Bytes>) -> Bytes {
        let mut head = ReplyHead::default();
        match self {
            Self::Read(answers) => (head.kind, head.answers) = (1, encode_all(&answers, pieces)),
            Self::Written(stat) => (head.kind, head.stat) = (2, stat.map(Into::into)),
            Self::Listed { names, more } => {
                (head.kind, head.names, head.number) = (3, names, more.into())
            }
            Self::Refused(refusal) => (head.kind, head.refusal) = (4, Some(refusal.into())),
            Self::Retry { epoch, reason } => {
                (head.kind, head.number, head.reason) = (5, epoch.0, reason)
            }
            Self::Interrupted { epoch } => (head.kind, head.number) = (7, epoch.0),
            Self::Forgotten { stamp } => (head.kind, head.number) = (6, stamp),
            Self::Watched(response) => (head.kind, head.watch) = (8, Some(response.into())),
        }
        head.encode_to_vec().into()
    }

    pub fn decode(head: Bytes, pieces: impl IntoIterator<Item = Bytes>) -> Result<Self, Malformed> {
        let head = ReplyHead::decode(head)?;
        Ok(match head.kind {
            1 => Self::Read(decode_all(head.answers, &mut pieces.into_iter())?),
            2 => Self::Written(head.stat.map(Into::into)),
            3 => Self::Listed { names: head.names, more: head.number != 0 },
            4 => {
                Self::Refused(head.refusal.ok_or_else(|| Malformed::missing("the reason"))?.into())
            }
            5 => Self::Retry { epoch: Epoch(head.number), reason: head.reason },
            6 => Self::Forgotten { stamp: head.number },
            7 => Self::Interrupted { epoch: Epoch(head.number) },
            8 => Self::Watched(head.watch.try_into()?),
            kind => return Err(Malformed::unknown("a reply", kind)),
        })
    }
}
