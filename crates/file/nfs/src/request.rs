//! The arguments of the NFS procedures.

use bytes::Bytes;
use shoal_fs::{Durability, Kind};

use crate::TRANSFER_BYTES_MAX;
use crate::attributes::{self, Settings, Stamp};
use crate::rpc::Refusal;
use crate::xdr::{Decoded, Garbage, Reader};

const HANDLE_BYTES_MAX: usize = 64;
/// Of a name or a link's target. Well above what can be stored, so that the error can say so.
const TEXT_BYTES_MAX: usize = 8192;
pub const LISTING_BYTES_MAX: usize = 128 << 10;

/// Every procedure's first argument is a handle.
pub struct Request {
    pub handle: Bytes,
    pub operation: Operation,
}

pub enum Operation {
    GetAttributes,
    SetAttributes {
        settings: Settings,
        if_changed_at: Option<Stamp>,
    },
    LookUp(Bytes),
    Access(u32),
    ReadLink,
    Read {
        offset: u64,
        length: usize,
    },
    /// Without a durability it is unstable.
    Write {
        offset: u64,
        durability: Option<Durability>,
        data: Bytes,
    },
    Create(Bytes, Creation),
    Make(Bytes, Node),
    Remove(Bytes),
    RemoveDirectory(Bytes),
    Rename(Bytes, Place),
    Link(Place),
    List(Listing),
    Usage,
    Abilities,
    Limits,
    Commit,
}

pub struct Place {
    pub directory: Bytes,
    pub name: Bytes,
}

pub enum Creation {
    Unchecked(Settings),
    Guarded(Settings),
    Exclusive { verifier: u64 },
}

pub enum Node {
    Directory(Settings),
    Symlink(Settings, Bytes),
    Device {
        kind: Kind,
        settings: Settings,
        major: u32,
        minor: u32,
    },
    /// A socket or a named pipe.
    Channel(Kind, Settings),
    /// A kind that MKNOD does not make.
    Other,
}

pub struct Listing {
    pub after: u64,
    pub detail: Detail,
    /// For the names with their numbers and cookies, and for the whole result.
    pub names_bytes_max: usize,
    pub bytes_max: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Names,
    WithAttributes,
}

impl Request {
    pub fn decode(procedure: u32, input: &mut Reader) -> Result<Self, Refusal> {
        use Operation::*;
        if procedure > 21 {
            return Err(Refusal::Procedure);
        }
        let handle = input.opaque(HANDLE_BYTES_MAX)?;
        let operation = match procedure {
            1 => GetAttributes,
            2 => SetAttributes {
                settings: Settings::decode(input)?,
                if_changed_at: input.optional(Stamp::decode)?,
            },
            3 => LookUp(text(input)?),
            4 => Access(input.u32()?),
            5 => ReadLink,
            6 => {
                Read { offset: input.u64()?, length: TRANSFER_BYTES_MAX.min(input.u32()? as usize) }
            }
            7 => write(input)?,
            8 => Create(text(input)?, creation(input)?),
            9 => Make(text(input)?, Node::Directory(Settings::decode(input)?)),
            10 => Make(text(input)?, Node::Symlink(Settings::decode(input)?, text(input)?)),
            11 => Make(text(input)?, special(input)?),
            12 => Remove(text(input)?),
            13 => RemoveDirectory(text(input)?),
            14 => Rename(text(input)?, place(input)?),
            15 => Link(place(input)?),
            16 => List(listing(input, Detail::Names)?),
            17 => List(listing(input, Detail::WithAttributes)?),
            18 => Usage,
            19 => Abilities,
            20 => Limits,
            _ => {
                let _range = (input.u64()?, input.u32()?);
                Commit
            }
        };
        Ok(Self { handle, operation })
    }

    pub fn reply_bytes_max(&self) -> usize {
        match &self.operation {
            Operation::Read { length, .. } => *length,
            Operation::List(listing) => listing.bytes_max,
            _ => 0,
        }
    }
}

impl Operation {
    pub fn is_change(&self) -> bool {
        use Operation::*;
        matches!(
            self,
            SetAttributes { .. }
                | Write { .. }
                | Create(..)
                | Make(..)
                | Remove(_)
                | RemoveDirectory(_)
                | Rename(..)
                | Link(_)
        )
    }

    /// Whether it gives the same answer if it has been carried out before.
    pub fn is_repeatable(&self) -> bool {
        use Operation::*;
        match self {
            SetAttributes { if_changed_at, .. } => if_changed_at.is_none(),
            Create(_, creation) => !matches!(creation, Creation::Guarded(_)),
            Write { .. } => true,
            other => !other.is_change(),
        }
    }

    /// How many sets of attributes its failure has room for.
    pub fn failure_attributes(&self) -> usize {
        match self {
            Self::GetAttributes => 0,
            Self::Rename(..) => 4,
            Self::Link(_) => 3,
            Self::Commit => 2,
            _ if self.is_change() => 2,
            _ => 1,
        }
    }
}

/// A copy, since a name may be cached for longer than its record is accounted for.
fn text(input: &mut Reader) -> Decoded<Bytes> {
    Ok(Bytes::copy_from_slice(&input.opaque(TEXT_BYTES_MAX)?))
}

fn place(input: &mut Reader) -> Decoded<Place> {
    Ok(Place { directory: input.opaque(HANDLE_BYTES_MAX)?, name: text(input)? })
}

fn write(input: &mut Reader) -> Decoded<Operation> {
    let (offset, length) = (input.u64()?, input.u32()? as usize);
    let durability = match input.u32()? {
        0 => None,
        1 => Some(Durability::Data),
        2 => Some(Durability::All),
        _ => return Err(Garbage),
    };
    let data = match input.opaque(TRANSFER_BYTES_MAX)? {
        data if data.len() != length => return Err(Garbage),
        // Or a few bytes that wait to be flushed would each keep a whole record.
        data if length < 4096 => Bytes::copy_from_slice(&data),
        data => data,
    };
    Ok(Operation::Write { offset, durability, data })
}

fn creation(input: &mut Reader) -> Decoded<Creation> {
    match input.u32()? {
        0 => Settings::decode(input).map(Creation::Unchecked),
        1 => Settings::decode(input).map(Creation::Guarded),
        2 => Ok(Creation::Exclusive { verifier: input.u64()? }),
        _ => Err(Garbage),
    }
}

fn special(input: &mut Reader) -> Decoded<Node> {
    Ok(match attributes::decode_kind(input)? {
        kind @ (Kind::BlockDevice | Kind::CharacterDevice) => Node::Device {
            kind,
            settings: Settings::decode(input)?,
            major: input.u32()?,
            minor: input.u32()?,
        },
        kind @ (Kind::Socket | Kind::Fifo) => Node::Channel(kind, Settings::decode(input)?),
        Kind::File | Kind::Directory | Kind::Symlink => Node::Other,
    })
}

fn listing(input: &mut Reader, detail: Detail) -> Decoded<Listing> {
    // A cookie is good for ever, so it needs no verifier.
    let (after, _verifier, names_bytes_max) = (input.u64()?, input.u64()?, input.u32()? as usize);
    let bytes_max = if detail == Detail::Names { names_bytes_max } else { input.u32()? as usize };
    Ok(Listing { after, detail, names_bytes_max, bytes_max: bytes_max.min(LISTING_BYTES_MAX) })
}
