//! Attributes on the wire: those that a client sets, and those that it is told.

use shoal_fs::{Attributes, Kind, Time};

use crate::xdr::{Decoded, Garbage, Reader, Writer};

pub const ATTRIBUTES_BYTES: usize = 84;
/// The protocol numbers them from 1.
const KINDS: [Kind; 7] = [
    Kind::File,
    Kind::Directory,
    Kind::BlockDevice,
    Kind::CharacterDevice,
    Kind::Symlink,
    Kind::Socket,
    Kind::Fifo,
];

pub fn decode_kind(input: &mut Reader) -> Decoded<Kind> {
    KINDS.get((input.u32()? as usize).wrapping_sub(1)).copied().ok_or(Garbage)
}

/// As Linux packs it, which is how a FUSE mount stores it.
pub fn device(major: u32, minor: u32) -> Option<u32> {
    (major < 1 << 12 && minor < 1 << 20).then_some(minor & 0xff | major << 8 | minor >> 8 << 20)
}

fn major_and_minor(device: u32) -> [u32; 2] {
    [device >> 8 & 0xfff, device & 0xff | device >> 20 << 8]
}

/// Seconds and nanoseconds. It spans only the years from 1970 to 2106.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(pub [u32; 2]);

impl Stamp {
    pub fn decode(input: &mut Reader) -> Decoded<Self> {
        Ok(Self([input.u32()?, input.u32()?]))
    }

    pub fn of(time: Time) -> Self {
        Self([time.seconds.clamp(0, u32::MAX.into()) as u32, time.nanoseconds])
    }

    pub fn time(self) -> Option<Time> {
        let Self([seconds, nanoseconds]) = self;
        (nanoseconds < 1_000_000_000).then_some(Time { seconds: seconds.into(), nanoseconds })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NewTime {
    Now,
    At(Stamp),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Settings {
    pub permissions: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub accessed: Option<NewTime>,
    pub modified: Option<NewTime>,
}

impl Settings {
    pub fn decode(input: &mut Reader) -> Decoded<Self> {
        let time = |input: &mut Reader| match input.u32()? {
            0 => Ok(None),
            1 => Ok(Some(NewTime::Now)),
            2 => Ok(Some(NewTime::At(Stamp::decode(input)?))),
            _ => Err(Garbage),
        };
        // As for `chown`, -1 is no id.
        let id = |input: &mut Reader| Ok(input.optional(Reader::u32)?.filter(|id| *id != u32::MAX));
        Ok(Self {
            permissions: input.optional(Reader::u32)?.map(|mode| mode & 0o7777),
            uid: id(input)?,
            gid: id(input)?,
            size: input.optional(Reader::u64)?,
            accessed: time(input)?,
            modified: time(input)?,
        })
    }
}

impl Writer {
    pub fn attributes(
        &mut self,
        export_id: u64,
        Attributes { ino, inode, .. }: &Attributes,
    ) -> &mut Self {
        let kind =
            KINDS.iter().position(|kind| *kind == inode.kind()).map_or(0, |at| at as u32 + 1);
        self.words(&[kind, inode.permissions, inode.links, inode.uid, inode.gid]);
        self.u64(inode.size).u64(inode.allocated_bytes()).words(&major_and_minor(inode.device));
        self.u64(export_id).u64(*ino);
        self.time(inode.accessed).time(inode.modified).time(inode.changed)
    }

    pub fn time(&mut self, time: Time) -> &mut Self {
        self.words(&Stamp::of(time).0)
    }
}
