//! Maps and deltas as bytes: a version, then a protocol buffer. A whole map is written as the
//! changes that build it from nothing, so both pass the same checks.

use std::net::SocketAddr;

use prost::Message;

use crate::{
    Candidacy, Change, ClusterMap, Delta, DeltaError, DeviceClass, Epoch, FailureDomain,
    Generation, Groups, Layout, Node, NodeId, Osd, OsdAddress, OsdId, PgRecord, Pool, PoolId,
    Position, Rule, Term, Uuid,
};

const VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the cluster map has format version {0}, and this Shoal reads {VERSION}: upgrade it")]
    Version(u8),
    #[error("the cluster map is malformed: {0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("the cluster map is malformed: bad {0}")]
    Field(&'static str),
    #[error("the cluster map is inconsistent: {0}")]
    Inconsistent(#[from] DeltaError),
}

impl ClusterMap {
    pub fn encode(&self) -> Vec<u8> {
        let nodes = self.nodes().cloned().map(Change::SetNode);
        let monitors = [Change::SetMonitors(self.monitors.clone())];
        let osds = self.osds().cloned().map(Change::SetOsd);
        let pools = self.pools().cloned().map(Change::CreatePool);
        let changes = nodes.chain(monitors).chain(osds).chain(pools).map(|change| (&change).into());
        ChangesV1 {
            epoch: self.epoch.0,
            changes: changes.collect(),
            cluster: self.cluster.0.into(),
        }
        .versioned()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let message = ChangesV1::parse(bytes)?;
        let mut map = Self { epoch: Epoch(message.epoch), ..Self::new(uuid(message.cluster)?) };
        for change in message.changes {
            map.change(&change.try_into()?)?;
        }
        Ok(map)
    }
}

impl Delta {
    pub fn encode(&self) -> Vec<u8> {
        let changes = self.changes.iter().map(Into::into).collect();
        ChangesV1 { epoch: self.epoch.0, changes, cluster: Vec::new() }.versioned()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let message = ChangesV1::parse(bytes)?;
        let changes = message.changes.into_iter().map(TryInto::try_into);
        Ok(Self { epoch: Epoch(message.epoch), changes: changes.collect::<Result<_, _>>()? })
    }
}

#[derive(Message)]
struct ChangesV1 {
    #[prost(uint64, tag = "1")]
    epoch: u64,
    #[prost(message, repeated, tag = "2")]
    changes: Vec<ChangeV1>,
    /// Empty in a delta.
    #[prost(bytes, tag = "3")]
    cluster: Vec<u8>,
}

impl ChangesV1 {
    fn versioned(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        self.encode(&mut bytes).expect("a vector grows");
        bytes
    }

    fn parse(bytes: &[u8]) -> Result<Self, DecodeError> {
        match bytes {
            [VERSION, message @ ..] => Ok(Self::decode(message)?),
            [version, ..] => Err(DecodeError::Version(*version)),
            [] => Err(DecodeError::Field("length")),
        }
    }
}

#[derive(Message)]
struct ChangeV1 {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5, 6, 7")]
    kind: Option<Kind>,
}

#[derive(prost::Oneof)]
enum Kind {
    #[prost(message, tag = "1")]
    SetNode(NodeV1),
    #[prost(message, tag = "2")]
    SetMonitors(MonitorsV1),
    #[prost(message, tag = "3")]
    SetOsd(OsdV1),
    #[prost(message, tag = "4")]
    BootOsds(BootsV1),
    #[prost(message, tag = "5")]
    CreatePool(PoolV1),
    /// With only the id, name and min_size.
    #[prost(message, tag = "6")]
    SetPool(PoolV1),
    #[prost(uint32, tag = "7")]
    RemovePool(u32),
}

#[derive(Message)]
struct NodeV1 {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(bytes, tag = "2")]
    uuid: Vec<u8>,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    host: String,
    #[prost(string, tag = "5")]
    rack: String,
    #[prost(string, tag = "6")]
    address: String,
    #[prost(bool, tag = "7")]
    monitor_candidate: bool,
}

#[derive(Message)]
struct MonitorsV1 {
    #[prost(uint32, repeated, tag = "1")]
    nodes: Vec<u32>,
}

#[derive(Message)]
struct OsdV1 {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(bytes, tag = "2")]
    uuid: Vec<u8>,
    #[prost(uint32, tag = "3")]
    node: u32,
    #[prost(uint32, tag = "4")]
    class: u32,
    #[prost(uint64, tag = "5")]
    capacity_bytes: u64,
    #[prost(uint32, tag = "6")]
    weight: u32,
    #[prost(bool, tag = "7")]
    is_up: bool,
    #[prost(bool, tag = "8")]
    is_in: bool,
    #[prost(message, optional, tag = "9")]
    address: Option<AddressV1>,
    #[prost(uint64, tag = "10")]
    booted: u64,
}

#[derive(Message)]
struct AddressV1 {
    #[prost(string, tag = "1")]
    socket: String,
    #[prost(uint32, tag = "2")]
    lane: u32,
}

#[derive(Message)]
struct BootsV1 {
    #[prost(message, repeated, tag = "1")]
    boots: Vec<BootV1>,
}

#[derive(Message)]
struct BootV1 {
    #[prost(uint32, tag = "1")]
    osd: u32,
    #[prost(message, required, tag = "2")]
    address: AddressV1,
}

/// The records lie in columns, in hash order.
#[derive(Message)]
struct PoolV1 {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint32, tag = "3")]
    min_size: u32,
    #[prost(uint32, tag = "4")]
    k: u32,
    #[prost(uint32, tag = "5")]
    m: u32,
    #[prost(uint32, tag = "6")]
    generation: u32,
    #[prost(uint32, tag = "7")]
    failure_domain: u32,
    #[prost(uint32, optional, tag = "8")]
    class: Option<u32>,
    #[prost(bytes, tag = "9")]
    depths: Vec<u8>,
    #[prost(uint64, repeated, tag = "10")]
    terms: Vec<u64>,
    #[prost(bytes, tag = "11")]
    primaries: Vec<u8>,
    /// k+m for each record: the OSD's id plus one, or zero for none.
    #[prost(uint64, repeated, tag = "12")]
    members: Vec<u64>,
}

impl From<&Change> for ChangeV1 {
    fn from(change: &Change) -> Self {
        let kind = match change {
            Change::SetNode(node) => Kind::SetNode(NodeV1 {
                id: node.id.0,
                uuid: node.uuid.0.into(),
                name: node.name.clone(),
                host: node.host.clone(),
                rack: node.rack.clone(),
                address: node.address.to_string(),
                monitor_candidate: node.candidacy == Candidacy::Candidate,
            }),
            Change::SetMonitors(nodes) => {
                Kind::SetMonitors(MonitorsV1 { nodes: nodes.iter().map(|node| node.0).collect() })
            }
            Change::SetOsd(osd) => Kind::SetOsd(OsdV1 {
                id: osd.id.0,
                uuid: osd.uuid.0.into(),
                node: osd.node.0,
                class: osd.class as u32,
                capacity_bytes: osd.capacity_bytes,
                weight: osd.weight,
                is_up: osd.is_up,
                is_in: osd.is_in,
                address: osd.address.map(Into::into),
                booted: osd.booted.0,
            }),
            Change::BootOsds(boots) => {
                let boots =
                    boots.iter().map(|&(osd, at)| BootV1 { osd: osd.0, address: at.into() });
                Kind::BootOsds(BootsV1 { boots: boots.collect() })
            }
            Change::CreatePool(pool) => Kind::CreatePool(pool.into()),
            Change::SetPool { pool, name, min_size } => Kind::SetPool(PoolV1 {
                id: pool.0,
                name: name.clone(),
                min_size: (*min_size).into(),
                ..PoolV1::default()
            }),
            Change::RemovePool(pool) => Kind::RemovePool(pool.0),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<ChangeV1> for Change {
    type Error = DecodeError;

    fn try_from(change: ChangeV1) -> Result<Self, DecodeError> {
        Ok(match change.kind.ok_or(DecodeError::Field("kind of change"))? {
            Kind::SetNode(node) => Self::SetNode(Node {
                id: NodeId(node.id),
                uuid: uuid(node.uuid)?,
                name: node.name,
                host: node.host,
                rack: node.rack,
                address: socket(&node.address)?,
                candidacy: if node.monitor_candidate {
                    Candidacy::Candidate
                } else {
                    Candidacy::Never
                },
            }),
            Kind::SetMonitors(set) => {
                Self::SetMonitors(set.nodes.into_iter().map(NodeId).collect())
            }
            Kind::SetOsd(osd) => Self::SetOsd(Osd {
                id: OsdId(osd.id),
                uuid: uuid(osd.uuid)?,
                node: NodeId(osd.node),
                class: class(osd.class)?,
                capacity_bytes: osd.capacity_bytes,
                weight: osd.weight,
                is_up: osd.is_up,
                is_in: osd.is_in,
                address: osd.address.map(TryInto::try_into).transpose()?,
                booted: Epoch(osd.booted),
            }),
            Kind::BootOsds(list) => {
                let boot = |boot: BootV1| Ok((OsdId(boot.osd), boot.address.try_into()?));
                Self::BootOsds(
                    list.boots.into_iter().map(boot).collect::<Result<_, DecodeError>>()?,
                )
            }
            Kind::CreatePool(pool) => Self::CreatePool(pool.try_into()?),
            Kind::SetPool(pool) => Self::SetPool {
                pool: PoolId(pool.id),
                name: pool.name,
                min_size: narrow(pool.min_size, "min_size")?,
            },
            Kind::RemovePool(pool) => Self::RemovePool(PoolId(pool)),
        })
    }
}

impl From<OsdAddress> for AddressV1 {
    fn from(address: OsdAddress) -> Self {
        Self { socket: address.socket.to_string(), lane: address.lane.into() }
    }
}

impl TryFrom<AddressV1> for OsdAddress {
    type Error = DecodeError;

    fn try_from(address: AddressV1) -> Result<Self, DecodeError> {
        Ok(Self { socket: socket(&address.socket)?, lane: narrow(address.lane, "lane")? })
    }
}

impl From<&Pool> for PoolV1 {
    fn from(pool: &Pool) -> Self {
        let members = pool.pgs().flat_map(|(_, record)| &record.members);
        Self {
            id: pool.id.0,
            name: pool.name.clone(),
            min_size: pool.min_size.into(),
            k: pool.layout.k.into(),
            m: pool.layout.m.into(),
            generation: pool.generation.0,
            failure_domain: pool.rule.failure_domain as u32,
            class: pool.rule.class.map(|class| class as u32),
            depths: pool.pgs().map(|(pg, _)| pg.depth).collect(),
            terms: pool.pgs().map(|(_, record)| record.term.0).collect(),
            primaries: pool.pgs().map(|(_, record)| record.primary.0).collect(),
            members: members.map(|osd| osd.map_or(0, |osd| u64::from(osd.0) + 1)).collect(),
        }
    }
}

impl TryFrom<PoolV1> for Pool {
    type Error = DecodeError;

    fn try_from(pool: PoolV1) -> Result<Self, DecodeError> {
        let layout = Layout { k: narrow(pool.k, "layout")?, m: narrow(pool.m, "layout")? };
        if !layout.is_valid() {
            return Err(DecodeError::Field("layout"));
        }
        let count = pool.depths.len();
        let lengths = [pool.terms.len(), pool.primaries.len(), pool.members.len()];
        if lengths != [count, count, count * layout.width()] {
            return Err(DecodeError::Field("number of records"));
        }
        let member = |code: &u64| code.checked_sub(1).map(|id| narrow(id, "member").map(OsdId));
        let mut records = Vec::with_capacity(count);
        for (index, members) in pool.members.chunks(layout.width()).enumerate() {
            records.push(PgRecord {
                term: Term(pool.terms[index]),
                primary: Position(pool.primaries[index]),
                members: members
                    .iter()
                    .map(|code| member(code).transpose())
                    .collect::<Result<_, _>>()?,
            });
        }
        let failure_domain = FailureDomain::from_code(pool.failure_domain)
            .ok_or(DecodeError::Field("failure domain"))?;
        Ok(Self {
            id: PoolId(pool.id),
            name: pool.name,
            layout,
            generation: Generation(pool.generation),
            min_size: narrow(pool.min_size, "min_size")?,
            rule: Rule { failure_domain, class: pool.class.map(class).transpose()? },
            groups: Groups::new(pool.depths.into_iter().zip(records))
                .ok_or(DecodeError::Field("hash ranges"))?,
        })
    }
}

fn narrow<Wide, Narrow: TryFrom<Wide>>(
    value: Wide,
    field: &'static str,
) -> Result<Narrow, DecodeError> {
    value.try_into().map_err(|_| DecodeError::Field(field))
}

fn uuid(bytes: Vec<u8>) -> Result<Uuid, DecodeError> {
    narrow(bytes, "uuid").map(Uuid)
}

fn socket(text: &str) -> Result<SocketAddr, DecodeError> {
    text.parse().map_err(|_| DecodeError::Field("socket address"))
}

fn class(code: u32) -> Result<DeviceClass, DecodeError> {
    DeviceClass::from_code(code).ok_or(DecodeError::Field("device class"))
}
