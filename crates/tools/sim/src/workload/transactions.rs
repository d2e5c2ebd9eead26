//! Draws reads and transactions that use every operation on an object.

use bytes::Bytes;
use fastrand::Rng;
use shoal_ops::{Check, KeyRange, Query, Transaction, Version};

use super::pattern;

const BLOCK: u64 = 4096;
const KEYS: u8 = 12;

/// What an object is used for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Style {
    /// Appends only, so a write that is lost or applied twice shows for ever.
    Journal,
    Pairs,
    /// Everything, within this many bytes.
    Mixed(u64),
}

impl Style {
    pub fn draw(rng: &mut Rng) -> Self {
        match rng.u8(..16) {
            0..4 => Self::Journal,
            4..6 => Self::Pairs,
            6..11 => Self::Mixed(3 * BLOCK),
            11..15 => Self::Mixed(96 << 10),
            _ => Self::Mixed(700 << 10),
        }
    }

    /// `seen` is a version that the object once had.
    pub fn transaction(self, rng: &mut Rng, seen: Version) -> Transaction {
        let mut transaction = Transaction::new();
        while transaction.checks.len() < 2 && rng.u8(..5) == 0 {
            transaction = transaction.check(check(rng, seen));
        }
        for _ in 0..[1, 1, 1, 2, 4][rng.usize(..5)] {
            transaction = match self {
                Self::Journal => transaction.append(pattern(rng.u64(..), rng.usize(1..300))),
                Self::Pairs => change_pairs(transaction, rng),
                Self::Mixed(span) => change(transaction, rng, span),
            };
        }
        transaction
    }

    pub fn queries(self, rng: &mut Rng) -> Vec<Query> {
        let span = if let Self::Mixed(span) = self { span } else { 2 * BLOCK };
        let query = |rng: &mut Rng| match rng.u8(..10) {
            0..3 => Query::Stat,
            3..6 => {
                let (offset, length) = extent(rng, span);
                Query::Data { offset, length }
            }
            6 => Query::Attribute(key(rng)),
            7 => Query::Attributes,
            8 => Query::Pair(key(rng)),
            _ => Query::Pairs { range: range(rng), limit: rng.u32(1..8) },
        };
        match rng.u8(..4) {
            0 => everything(),
            1 => vec![query(rng)],
            _ => vec![Query::Stat, query(rng)],
        }
    }
}

pub(super) fn everything() -> Vec<Query> {
    let pairs = Query::Pairs { range: KeyRange::default(), limit: KEYS.into() };
    vec![Query::Stat, Query::Data { offset: 0, length: 15 << 20 }, Query::Attributes, pairs]
}

fn key(rng: &mut Rng) -> Bytes {
    vec![b'a' + rng.u8(..KEYS)].into()
}

fn range(rng: &mut Rng) -> KeyRange {
    KeyRange { start: key(rng), end: rng.bool().then(|| key(rng)) }
}

/// Half are whole blocks, and lengths of every magnitude are alike in number.
fn extent(rng: &mut Rng, span: u64) -> (u64, u64) {
    let length_max = span >> rng.u32(..6);
    let length = rng.u64(1..=length_max);
    let offset = rng.u64(..=span - length);
    if rng.bool() {
        (offset / BLOCK * BLOCK, length.next_multiple_of(BLOCK))
    } else {
        (offset, length)
    }
}

fn check(rng: &mut Rng, seen: Version) -> Check {
    match rng.u8(..10) {
        0..2 => Check::Exists,
        2 => Check::Absent,
        3..6 => Check::Version(seen),
        6 => Check::Attribute { name: key(rng), value: rng.bool().then(|| key(rng)) },
        7 => Check::Pair { key: key(rng), value: None },
        8 => Check::NoPairs(range(rng)),
        _ => Check::Data { offset: rng.u64(..4 * BLOCK), data: vec![0; rng.usize(1..64)].into() },
    }
}

fn change_pairs(transaction: Transaction, rng: &mut Rng) -> Transaction {
    match rng.u8(..8) {
        0..5 => {
            let length = [0, 8, 100, 3000][rng.usize(..4)];
            transaction.set_pair(key(rng), pattern(rng.u64(..), length))
        }
        5..7 => transaction.remove_pair(key(rng)),
        _ => transaction.remove_pairs(range(rng)),
    }
}

fn change(transaction: Transaction, rng: &mut Rng, span: u64) -> Transaction {
    let (offset, length) = extent(rng, span);
    let mut data = |length: u64| pattern(rng.u64(..), length as usize);
    let (tail, bytes) = (data(1 + length % 2000), data(length));
    match rng.u8(..20) {
        0..7 => transaction.write(offset, bytes),
        7..9 => transaction.truncate(0).write(0, bytes),
        9..11 => transaction.append(tail),
        11 => transaction.zero(offset, length),
        12 => transaction.truncate(offset),
        13..15 => transaction.set_attribute(key(rng), key(rng)),
        15 => transaction.remove_attribute(key(rng)),
        16..18 => change_pairs(transaction, rng),
        _ => transaction.delete(),
    }
}
