//! Pools and their records as bytes.

use prost::Message;

use super::{DecodeError, class, narrow};
use crate::{
    Assignment, FailureDomain, Generation, Groups, Layout, Members, NameHash, OsdId, PgId,
    PgRecord, Pool, PoolId, Position, Rule, Term,
};

/// The records lie in columns, in hash order.
#[derive(Message)]
pub struct PoolV1 {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint32, tag = "3")]
    pub min_size: u32,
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
    /// The indexes of the records whose target is not their members.
    #[prost(uint32, repeated, tag = "13")]
    moving: Vec<u32>,
    /// k+m for each of those, written as members are.
    #[prost(uint64, repeated, tag = "14")]
    targets: Vec<u64>,
}

/// A [`PgId`], for any message that names one.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct PgIdV1 {
    #[prost(uint32, tag = "1")]
    pool: u32,
    #[prost(uint32, tag = "2")]
    generation: u32,
    #[prost(fixed32, tag = "3")]
    start: u32,
    #[prost(uint32, tag = "4")]
    depth: u32,
}

#[derive(Message)]
pub struct PgIdsV1 {
    #[prost(message, repeated, tag = "1")]
    pub pgs: Vec<PgIdV1>,
}

#[derive(Message)]
pub struct AssignmentsV1 {
    #[prost(message, repeated, tag = "1")]
    pub assignments: Vec<AssignmentV1>,
}

#[derive(Message)]
pub struct AssignmentV1 {
    #[prost(message, required, tag = "1")]
    pg: PgIdV1,
    #[prost(uint32, optional, tag = "2")]
    primary: Option<u32>,
    #[prost(uint64, repeated, tag = "3")]
    members: Vec<u64>,
    /// Empty if it is the members.
    #[prost(uint64, repeated, tag = "4")]
    target: Vec<u64>,
}

#[derive(Message)]
pub struct DisplacedListV1 {
    #[prost(message, repeated, tag = "1")]
    pub notes: Vec<DisplacedV1>,
}

#[derive(Message)]
pub struct DisplacedV1 {
    #[prost(message, required, tag = "1")]
    pg: PgIdV1,
    #[prost(uint32, tag = "2")]
    position: u32,
    #[prost(uint32, optional, tag = "3")]
    osd: Option<u32>,
}

/// Each OSD's id plus one, or zero for none.
pub fn encode_members(members: &Members) -> impl Iterator<Item = u64> {
    members.iter().map(|osd| osd.map_or(0, |osd| u64::from(osd.0) + 1))
}

pub fn decode_members(codes: &[u64]) -> Result<Members, DecodeError> {
    let member = |code: &u64| code.checked_sub(1).map(|id| narrow(id, "member").map(OsdId));
    codes.iter().map(|code| member(code).transpose()).collect()
}

impl From<PgId> for PgIdV1 {
    fn from(PgId { pool, generation, start, depth }: PgId) -> Self {
        Self { pool: pool.0, generation: generation.0, start: start.0, depth: depth.into() }
    }
}

impl TryFrom<PgIdV1> for PgId {
    type Error = DecodeError;

    fn try_from(pg: PgIdV1) -> Result<Self, DecodeError> {
        if pg.depth > 32 {
            return Err(DecodeError::Field("depth"));
        }
        Ok(Self {
            pool: PoolId(pg.pool),
            generation: Generation(pg.generation),
            start: NameHash(pg.start),
            depth: pg.depth as u8,
        })
    }
}

impl From<&Assignment> for AssignmentV1 {
    fn from(Assignment { pg, primary, members, target }: &Assignment) -> Self {
        Self {
            pg: (*pg).into(),
            primary: primary.map(|position| position.0.into()),
            members: encode_members(members).collect(),
            target: encode_members(target).filter(|_| target != members).collect(),
        }
    }
}

impl TryFrom<AssignmentV1> for Assignment {
    type Error = DecodeError;

    fn try_from(
        AssignmentV1 { pg, primary, members, target }: AssignmentV1,
    ) -> Result<Self, DecodeError> {
        Ok(Self {
            pg: pg.try_into()?,
            primary: primary
                .map(|position| narrow(position, "primary").map(Position))
                .transpose()?,
            members: decode_members(&members)?,
            target: decode_members(if target.is_empty() { &members } else { &target })?,
        })
    }
}

impl From<&(PgId, Position, Option<OsdId>)> for DisplacedV1 {
    fn from(&(pg, position, osd): &(PgId, Position, Option<OsdId>)) -> Self {
        Self { pg: pg.into(), position: position.0.into(), osd: osd.map(|osd| osd.0) }
    }
}

impl TryFrom<DisplacedV1> for (PgId, Position, Option<OsdId>) {
    type Error = DecodeError;

    fn try_from(note: DisplacedV1) -> Result<Self, DecodeError> {
        let position = Position(narrow(note.position, "position")?);
        Ok((note.pg.try_into()?, position, note.osd.map(OsdId)))
    }
}

impl PoolV1 {
    pub fn settings(pool: PoolId, name: &str, min_size: u8) -> Self {
        Self { id: pool.0, name: name.into(), min_size: min_size.into(), ..Self::default() }
    }
}

impl From<&Pool> for PoolV1 {
    fn from(pool: &Pool) -> Self {
        let records = || pool.pgs().map(|(_, record)| record);
        let moving = || (0..).zip(records()).filter(|(_, record)| record.target != record.members);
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
            members: records().flat_map(|record| encode_members(&record.members)).collect(),
            moving: moving().map(|(index, _)| index).collect(),
            targets: moving().flat_map(|(_, record)| encode_members(&record.target)).collect(),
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
        if lengths != [count, count, count * layout.width()]
            || pool.targets.len() != pool.moving.len() * layout.width()
        {
            return Err(DecodeError::Field("number of records"));
        }
        let mut records = Vec::with_capacity(count);
        for (index, members) in pool.members.chunks(layout.width()).enumerate() {
            records.push(PgRecord {
                term: Term(pool.terms[index]),
                primary: Position(pool.primaries[index]),
                members: decode_members(members)?,
                target: decode_members(members)?,
            });
        }
        for (&index, target) in pool.moving.iter().zip(pool.targets.chunks(layout.width())) {
            let record = records.get_mut(index as usize).ok_or(DecodeError::Field("target"))?;
            record.target = decode_members(target)?;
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
