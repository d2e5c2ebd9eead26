//! Inodes and quotas, as they are stored and sent.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use prost::Message;

/// Never used again.
pub type Ino = u64;
pub const ROOT: Ino = 1;
/// Beyond this, the two that are closest are joined.
const SPANS_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Kind {
    File = 0,
    Directory = 1,
    Symlink = 2,
    Fifo = 3,
    Socket = 4,
    CharacterDevice = 5,
    BlockDevice = 6,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Time {
    /// Since 1970.
    #[prost(sint64, tag = "1")]
    pub seconds: i64,
    #[prost(uint32, tag = "2")]
    pub nanoseconds: u32,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Inode {
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// The low twelve bits of the mode.
    #[prost(uint32, tag = "2")]
    pub permissions: u32,
    #[prost(uint32, tag = "3")]
    pub uid: u32,
    #[prost(uint32, tag = "4")]
    pub gid: u32,
    #[prost(uint32, tag = "5")]
    pub links: u32,
    /// For a directory, the number of its entries.
    #[prost(uint64, tag = "6")]
    pub size: u64,
    #[prost(message, required, tag = "7")]
    pub accessed: Time,
    #[prost(message, required, tag = "8")]
    pub modified: Time,
    #[prost(message, required, tag = "9")]
    pub changed: Time,
    #[prost(message, required, tag = "10")]
    pub born: Time,
    #[prost(uint32, tag = "11")]
    pub device: u32,
    #[prost(bytes = "bytes", tag = "12")]
    pub target: Bytes,
    /// Only a directory has one.
    #[prost(uint64, tag = "13")]
    pub parent: Ino,
    /// The nearest directory with a quota that holds it, or is it. The root counts as one.
    #[prost(uint64, tag = "14")]
    pub realm: Ino,
    /// The objects that may exist, ascending and apart.
    #[prost(message, repeated, tag = "15")]
    pub spans: Vec<Span>,
    /// A writer has not signed off, so there may be bytes beyond the size.
    #[prost(bool, tag = "16")]
    pub is_ragged: bool,
    #[prost(btree_map = "string, bytes", tag = "17")]
    pub xattrs: BTreeMap<String, Bytes>,
}

/// The numbers of some of a file's objects, without the end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Span {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Quota {
    #[prost(uint64, optional, tag = "1")]
    pub bytes_max: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub inodes_max: Option<u64>,
}

/// A directory with a quota, and all that is below it. A file counts by its size, holes and all.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Realm {
    #[prost(message, required, tag = "1")]
    pub quota: Quota,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(uint64, tag = "3")]
    pub inodes: u64,
    /// The realm around it. The root's is 0.
    #[prost(uint64, tag = "4")]
    pub outer: Ino,
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let nanoseconds = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        let second = 1_000_000_000;
        Self {
            seconds: nanoseconds.div_euclid(second) as i64,
            nanoseconds: nanoseconds.rem_euclid(second) as u32,
        }
    }
}

impl From<Time> for SystemTime {
    fn from(Time { seconds, nanoseconds }: Time) -> Self {
        let whole = Duration::from_secs(seconds.unsigned_abs());
        let whole =
            if seconds < 0 { UNIX_EPOCH.checked_sub(whole) } else { UNIX_EPOCH.checked_add(whole) };
        whole
            .and_then(|it| it.checked_add(Duration::from_nanos(nanoseconds.into())))
            .unwrap_or(UNIX_EPOCH)
    }
}

impl Inode {
    pub fn is_directory(&self) -> bool {
        self.kind() == Kind::Directory
    }

    pub fn may_have_object(&self, number: u64) -> bool {
        self.spans.iter().any(|span| (span.start..span.end).contains(&number))
    }

    /// Holes count as data, unless they are of whole objects. It is never 0 for a file that has a size,
    /// which archivers would take for all holes.
    pub fn allocated_bytes(&self) -> u64 {
        // A client takes the spans as they come.
        let lengths = self.spans.iter().map(|span| span.end.saturating_sub(span.start));
        let objects = lengths.fold(0_u64, u64::saturating_add);
        self.charged_bytes().min(objects.max(1).saturating_mul(crate::OBJECT_BYTES))
    }

    /// What it counts against a quota.
    pub(crate) fn charged_bytes(&self) -> u64 {
        if self.kind() == Kind::File { self.size } else { 0 }
    }

    pub(crate) fn add_span(&mut self, new: Span) {
        let spans = &mut self.spans;
        spans.insert(spans.partition_point(|span| *span < new), new);
        spans.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            last.end = if touches { last.end.max(next.end) } else { last.end };
            touches
        });
        if spans.len() > SPANS_MAX {
            let closest = (1..spans.len()).min_by_key(|at| spans[*at].start - spans[at - 1].end);
            let closest = closest.expect("there are several");
            spans[closest - 1].end = spans.remove(closest).end;
        }
    }

    pub(crate) fn clip_spans(&mut self, end: u64) {
        self.spans.retain_mut(|span| {
            span.end = span.end.min(end);
            span.start < span.end
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_stay_few_and_never_lose_an_object() {
        let (mut inode, numbers) =
            (Inode::default(), (0..2000).map(|n: u64| n * n * 7919 % 1_000_003));
        numbers.clone().for_each(|start| inode.add_span(Span { start, end: start + 2 }));
        assert_eq!(inode.spans.len(), SPANS_MAX);
        assert!(inode.spans.is_sorted_by(|a, b| a.end < b.start));
        assert!(
            numbers.into_iter().all(|n| inode.may_have_object(n) && inode.may_have_object(n + 1))
        );
    }

    #[test]
    fn a_time_before_1970_keeps_its_nanoseconds() {
        let time = UNIX_EPOCH - Duration::new(1, 1);
        assert_eq!(Time::from(time), Time { seconds: -2, nanoseconds: 999_999_999 });
        assert_eq!(SystemTime::from(Time::from(time)), time);
    }
}
