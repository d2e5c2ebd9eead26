//! The messages of the monitor service. A reply has its request's kind, or is a [`Failure`].

use bytes::Bytes;
use prost::{Message, Oneof};
use shoal_io::Address;
use shoal_placement::{
    Candidacy, GrantV1, LevelsV1, Node, PgIdV1, PoolId, Position, ReleaseV1, Term, Uuid,
    decode_members, encode_members,
};

use crate::operation::Operate;
use crate::pieces::Place;
use crate::{
    Deed, Error, NodeSpec, OsdBoot, OsdSpec, PoolChange, PoolConversion, PoolSpec, Proposal,
};

pub mod kind {
    pub const FAILURE: u16 = 0;
    /// [`Request`](super::Request), then [`Outcome`](super::Outcome).
    pub const COMMAND: u16 = 1;
    /// Nothing, then the epoch as a `u64` message.
    pub const LATEST_EPOCH: u16 = 2;
    /// The caller's epoch as a `u64` message, then [`Maps`](super::Maps), in head and body.
    pub const MAPS: u16 = 3;
    /// [`ReportsV1`](crate::report::ReportsV1), then whether to send them whole as a `bool` message.
    pub const REPORT: u16 = 4;
    /// Nothing, then JSON in a `String` message.
    pub const STATUS: u16 = 5;
    /// Seconds of life as a `u64` message, then the token in a `String` message.
    pub const JOIN_TOKEN: u16 = 6;
    /// An [`Inquiry`](crate::inquiry::Inquiry), then its answer, each JSON in a `String` message.
    pub const INQUIRY: u16 = 7;
    /// A [`Place`](crate::pieces::Place) in the map that this connection was last offered, then
    /// that piece as the body.
    pub const MAP_PIECE: u16 = 8;
    /// [`TestimonyV1`](crate::failure::TestimonyV1), then nothing.
    pub const TESTIFY: u16 = 30;
    /// A new seat as a `u64` message, then whether the group has it as a `bool` message.
    pub const OFFER: u16 = 31;
    /// A seat as a `u64` message, then whether the group still has it as a `bool` message.
    pub const SEATED: u16 = 32;
    /// The caller's era as a `u64` message, then nothing.
    pub const ERA: u16 = 33;
    /// Nothing, then a new credential for the caller, compact, in a `bytes` message.
    pub const RENEW: u16 = 40;
    /// Nothing, then [`AuditLog`](crate::audit::AuditLog).
    pub const AUDIT: u16 = 41;
    /// Nothing, then [`LevelsV1`](shoal_placement::LevelsV1).
    pub const LEVELS: u16 = 60;
}

/// How long a monitor keeps a request for maps waiting when it has nothing newer.
pub const MAPS_HOLD: std::time::Duration = std::time::Duration::from_secs(1);

/// In one command.
pub const PROPOSALS_MAX: usize = 4096;

pub fn monitor_address(node: &Node) -> Address {
    Address::new(node.address, 0)
}

#[derive(Clone, Message)]
pub struct Request {
    /// Sixteen random bytes, the same in every retry.
    #[prost(bytes, tag = "1")]
    pub id: Vec<u8>,
    #[prost(
        oneof = "Command",
        tags = "2, 4, 5, 6, 7, 8, 9, 20, 21, 22, 23, 40, 41, 42, 50, 60, 61"
    )]
    pub command: Option<Command>,
}

#[derive(Clone, Oneof)]
pub enum Command {
    #[prost(message, tag = "2")]
    Join(Join),
    #[prost(message, tag = "4")]
    RegisterOsd(RegisterOsd),
    #[prost(message, tag = "5")]
    BootOsds(BootOsds),
    #[prost(message, tag = "6")]
    CreatePool(CreatePool),
    #[prost(message, tag = "7")]
    SetPool(SetPool),
    #[prost(uint32, tag = "8")]
    RemovePool(u32),
    #[prost(message, tag = "9")]
    ConvertPool(ConvertPool),
    #[prost(message, tag = "20")]
    Propose(Propose),
    #[prost(message, tag = "21")]
    Fence(FenceClient),
    #[prost(message, tag = "22")]
    Scrub(()),
    #[prost(message, tag = "23")]
    Operate(Operate),
    #[prost(message, tag = "40")]
    Admit(Admit),
    #[prost(string, tag = "41")]
    Revoke(String),
    #[prost(message, tag = "42")]
    Record(Deed),
    #[prost(message, tag = "50")]
    Move(Move),
    #[prost(message, tag = "60")]
    Announce(ReleaseV1),
    #[prost(message, tag = "61")]
    Finalize(Finalize),
}

#[derive(Clone, Message)]
pub struct Finalize {
    #[prost(uint32, tag = "1")]
    pub level: u32,
    #[prost(bool, tag = "2")]
    pub shuts_out_old_clients: bool,
}

/// Where the calling node now listens.
#[derive(Clone, Message)]
pub struct Move {
    #[prost(string, tag = "1")]
    pub address: String,
    #[prost(string, optional, tag = "2")]
    pub cluster_address: Option<String>,
}

#[derive(Clone, Message)]
pub struct Admit {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub grants: Vec<GrantV1>,
}

#[derive(Clone, Message)]
pub struct Propose {
    #[prost(message, repeated, tag = "1")]
    pub proposals: Vec<ProposalV1>,
}

#[derive(Clone, Message)]
pub struct ProposalV1 {
    #[prost(message, required, tag = "1")]
    pg: PgIdV1,
    #[prost(uint64, tag = "2")]
    term: u64,
    #[prost(uint64, repeated, tag = "3")]
    members: Vec<u64>,
    #[prost(uint32, optional, tag = "4")]
    primary: Option<u32>,
    #[prost(bool, tag = "5")]
    hands_over: bool,
}

#[derive(Clone, Message)]
pub struct FenceClient {
    /// Sixteen bytes, little-endian.
    #[prost(bytes, tag = "1")]
    pub client: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub lifetime_ms: u64,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct Join {
    #[prost(bytes, tag = "1")]
    pub uuid: Vec<u8>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub host: String,
    #[prost(string, tag = "4")]
    pub rack: String,
    #[prost(string, tag = "5")]
    pub address: String,
    #[prost(bool, tag = "6")]
    pub monitor_candidate: bool,
    #[prost(string, optional, tag = "50")]
    pub cluster_address: Option<String>,
    #[prost(bytes, tag = "51")]
    pub secret: Vec<u8>,
    #[prost(message, required, tag = "60")]
    pub release: ReleaseV1,
}

impl std::fmt::Debug for Join {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Join").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone, Message)]
pub struct RegisterOsd {
    #[prost(bytes, tag = "1")]
    pub uuid: Vec<u8>,
    #[prost(uint32, tag = "2")]
    pub class: u32,
    #[prost(uint64, tag = "3")]
    pub capacity_bytes: u64,
    /// An OSD of the same node, whose disk has been emptied.
    #[prost(uint32, optional, tag = "4")]
    pub replaces: Option<u32>,
    #[prost(bytes, optional, tag = "5")]
    pub device: Option<Vec<u8>>,
}

#[derive(Clone, Message)]
pub struct BootOsds {
    #[prost(message, repeated, tag = "1")]
    pub boots: Vec<Boot>,
}

#[derive(Clone, Message)]
pub struct Boot {
    #[prost(uint32, tag = "1")]
    pub osd: u32,
    #[prost(bytes, tag = "2")]
    pub uuid: Vec<u8>,
    #[prost(string, tag = "3")]
    pub address: String,
}

#[derive(Clone, Message)]
pub struct CreatePool {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub k: u32,
    #[prost(uint32, tag = "3")]
    pub m: u32,
    #[prost(uint32, optional, tag = "4")]
    pub min_size: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub failure_domain: Option<u32>,
    #[prost(uint32, optional, tag = "6")]
    pub class: Option<u32>,
    #[prost(uint32, optional, tag = "7")]
    pub stripe_unit_bytes: Option<u32>,
    /// As people write it.
    #[prost(string, optional, tag = "8")]
    pub under: Option<String>,
    #[prost(uint32, tag = "9")]
    pub compression: u32,
}

#[derive(Clone, Message)]
pub struct SetPool {
    #[prost(uint32, tag = "1")]
    pub pool: u32,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
    #[prost(uint32, optional, tag = "3")]
    pub min_size: Option<u32>,
    #[prost(uint32, optional, tag = "4")]
    pub former_min_size: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub compression: Option<u32>,
}

/// What is absent stays as it is.
#[derive(Clone, Message)]
pub struct ConvertPool {
    #[prost(uint32, tag = "1")]
    pub pool: u32,
    #[prost(uint32, optional, tag = "2")]
    pub k: Option<u32>,
    #[prost(uint32, tag = "3")]
    pub m: u32,
    #[prost(uint32, optional, tag = "4")]
    pub min_size: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub failure_domain: Option<u32>,
    /// Zero for any.
    #[prost(uint32, optional, tag = "6")]
    pub class: Option<u32>,
    #[prost(uint32, optional, tag = "7")]
    pub stripe_unit_bytes: Option<u32>,
    /// Empty for the whole cluster.
    #[prost(string, optional, tag = "8")]
    pub under: Option<String>,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct Outcome {
    /// The first epoch that shows the command's effect.
    #[prost(uint64, tag = "1")]
    pub epoch: u64,
    /// The id of the node, OSD or pool that was made, or how many groups a removal emptied.
    #[prost(uint32, tag = "2")]
    pub value: u32,
    /// After a join or an admission: the new credential.
    #[prost(bytes, tag = "3")]
    pub credential: Vec<u8>,
    /// After a join: the monitors' addresses.
    #[prost(string, repeated, tag = "4")]
    pub monitors: Vec<String>,
}

/// What brings a caller's map up to date: perhaps a whole map, and then deltas. They travel as the
/// pieces of the body, which all callers share.
#[derive(Default)]
pub struct Maps {
    pub map: Option<Bytes>,
    /// If there is one, `map` is only the first piece, and the caller asks for the others.
    pub place: Option<Place>,
    pub deltas: Vec<Bytes>,
    /// Of the map that these lead to. The caller looks here first, whatever their format.
    pub levels: Option<LevelsV1>,
}

#[derive(Message)]
struct MapsV1 {
    /// The first piece is a whole map.
    #[prost(bool, tag = "3")]
    has_map: bool,
    #[prost(message, optional, tag = "4")]
    place: Option<Place>,
    #[prost(message, optional, tag = "60")]
    levels: Option<LevelsV1>,
}

impl Maps {
    pub fn into_reply(self, id: u64) -> shoal_wire::Message {
        let head = MapsV1 { has_map: self.map.is_some(), place: self.place, levels: self.levels };
        shoal_wire::Message::new(kind::MAPS, id, &head)
            .with_body(self.map.into_iter().chain(self.deltas))
    }

    pub fn from_reply(reply: shoal_wire::Message) -> Result<Self, shoal_wire::Error> {
        let MapsV1 { has_map, place, levels } = reply.decode()?;
        let mut pieces = reply.body.into_iter();
        let map = has_map.then(|| pieces.next().unwrap_or_default());
        Ok(Self { map, place, deltas: pieces.collect(), levels })
    }
}

#[derive(Message)]
pub struct Failure {
    #[prost(oneof = "Refusal", tags = "1, 2, 3, 4, 5, 6, 60")]
    pub refusal: Option<Refusal>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Refusal {
    #[prost(string, tag = "1")]
    Denied(String),
    #[prost(string, tag = "2")]
    Invalid(String),
    #[prost(string, tag = "3")]
    NotFound(String),
    #[prost(string, tag = "4")]
    Conflict(String),
    /// Ask the leader, at this address.
    #[prost(string, tag = "5")]
    Redirect(String),
    /// Ask another monitor, for this reason.
    #[prost(string, tag = "6")]
    NotNow(String),
    #[prost(string, tag = "60")]
    Incompatible(String),
}

impl Refusal {
    /// `None` if the request is worth trying elsewhere.
    pub fn verdict(self) -> Option<Error> {
        match self {
            Self::Denied(text) => Some(Error::Denied(text)),
            Self::Invalid(text) => Some(Error::Invalid(text)),
            Self::NotFound(text) => Some(Error::NotFound(text)),
            Self::Conflict(text) => Some(Error::Conflict(text)),
            Self::Incompatible(text) => Some(Error::Incompatible(text)),
            Self::Redirect(_) | Self::NotNow(_) => None,
        }
    }

    pub fn malformed(field: &str) -> Self {
        Self::Invalid(format!("the request has a malformed {field}"))
    }
}

pub fn uuid(bytes: &[u8]) -> Result<Uuid, Refusal> {
    bytes.try_into().map(Uuid).map_err(|_| Refusal::malformed("uuid"))
}

impl From<&NodeSpec> for Join {
    fn from(node: &NodeSpec) -> Self {
        Self {
            uuid: node.uuid.0.into(),
            name: node.name.clone(),
            host: node.host.clone(),
            rack: node.rack.clone(),
            address: node.address.to_string(),
            monitor_candidate: node.candidacy == Candidacy::Candidate,
            cluster_address: node.cluster_address.map(|address| address.to_string()),
            secret: node.secret.0.into(),
            release: (&crate::this_release()).into(),
        }
    }
}

impl From<&OsdSpec> for RegisterOsd {
    fn from(osd: &OsdSpec) -> Self {
        Self {
            uuid: osd.uuid.0.into(),
            class: osd.class as u32,
            capacity_bytes: osd.capacity_bytes,
            replaces: None,
            device: osd.device.map(|device| device.0.into()),
        }
    }
}

impl From<&OsdBoot> for Boot {
    fn from(boot: &OsdBoot) -> Self {
        Self { osd: boot.osd.0, uuid: boot.uuid.0.into(), address: boot.address.to_string() }
    }
}

impl From<&PoolSpec> for CreatePool {
    fn from(pool: &PoolSpec) -> Self {
        Self {
            name: pool.name.clone(),
            k: pool.layout.k.into(),
            m: pool.layout.m.into(),
            min_size: pool.min_size.map(Into::into),
            failure_domain: pool.failure_domain.map(|domain| domain as u32),
            class: pool.class.map(|class| class as u32),
            stripe_unit_bytes: pool.stripe_unit_bytes,
            under: pool.under.as_ref().map(ToString::to_string),
            compression: pool.compression as u32,
        }
    }
}

impl SetPool {
    pub fn new(pool: PoolId, change: &PoolChange) -> Self {
        Self {
            pool: pool.0,
            name: change.name.clone(),
            min_size: change.min_size.map(Into::into),
            former_min_size: change.former_min_size.map(Into::into),
            compression: change.compression.map(|compression| compression as u32),
        }
    }
}

impl ConvertPool {
    pub fn new(pool: PoolId, to: &PoolConversion) -> Self {
        Self {
            pool: pool.0,
            k: to.layout.map(|layout| layout.k.into()),
            m: to.layout.map_or(0, |layout| layout.m.into()),
            min_size: to.min_size.map(Into::into),
            failure_domain: to.failure_domain.map(|domain| domain as u32),
            class: to.class.map(|class| class.map_or(0, |class| class as u32)),
            stripe_unit_bytes: to.stripe_unit_bytes,
            under: to
                .under
                .as_ref()
                .map(|it| it.as_ref().map_or(String::new(), |it| it.to_string())),
        }
    }
}

impl From<&Proposal> for ProposalV1 {
    fn from(proposal: &Proposal) -> Self {
        Self {
            pg: proposal.pg.into(),
            term: proposal.term.0,
            members: encode_members(&proposal.members).collect(),
            primary: proposal.primary.map(|position| position.0.into()),
            hands_over: proposal.hands_over,
        }
    }
}

impl ProposalV1 {
    pub fn parse(&self) -> Option<Proposal> {
        Some(Proposal {
            pg: self.pg.try_into().ok()?,
            term: Term(self.term),
            members: decode_members(&self.members).ok()?,
            primary: self.primary.map(u8::try_from).transpose().ok()?.map(Position),
            hands_over: self.hands_over,
        })
    }
}
