//! The records of the log.
//!
//! An entry's record holds its effect, and the entry itself without the data that can be read back
//! from that effect. So data is stored once, and the entry can still be rebuilt exactly.

use std::io;

use bytes::Bytes;
use prost::Message as _;
use shoal_io::{Buffer, crc32c};
use shoal_ops::Edit;
use shoal_pg::{EncodedEntry, Entry, EntryId, Index, Receipts, Update};
use shoal_placement::Term;
use smallvec::SmallVec;

use crate::changes::{Block, Changes, Effect};
use crate::chunk::{Chunk, Freed, Runs};
use crate::codec::{Put, Reader, damaged};
use crate::head::Head;
use crate::keys::{Lineage, ObjectId, ObjectKey};
use crate::{Shard, ShardUsage};

const CREATE: u8 = 1;
const PROMISE: u8 = 2;
const PREPARE: u8 = 3;
const TRUNCATE: u8 = 4;
const REMOVE: u8 = 5;
const NOTE: u8 = 6;
const RESET: u8 = 7;
const SPLIT: u8 = 8;
const ERASE: u8 = 9;

/// Well above what any entry writes.
const WRITE_BYTES_MAX: u64 = 16 * shoal_ops::limits::DATA_BYTES_MAX as u64;

/// A record about a shard as a whole.
#[derive(Clone, Debug)]
pub(crate) enum Control {
    Create(Lineage),
    Promise(Term),
    Truncate(Index),
    Remove,
    Note(Bytes),
    Reset {
        committed: EntryId,
        receipts: Receipts,
        note: Bytes,
    },
    Split,
    /// Removes the shard, and creates it again with this note.
    Erase(Lineage, Bytes),
}

/// Where the data of one of an entry's writes is kept.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// This many bytes of the object, as the entry leaves it.
    Object(u64),
    /// In the record, because the entry goes on to overwrite it or it shares a damaged block.
    Record(Bytes),
}

pub(crate) type Sources = SmallVec<[Source; 1]>;

pub(crate) enum Record<'a> {
    Control(Control),
    Prepare(Box<Prepare<'a>>),
}

pub(crate) struct Prepare<'a> {
    /// Its writes are empty.
    pub entry: Entry,
    pub sources: Sources,
    effect: Reader<'a>,
}

fn begin(kind: u8, shard: Shard, capacity: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(capacity);
    out.push(kind);
    shard.encode(&mut out);
    out
}

pub(crate) fn encode_control(shard: Shard, control: &Control) -> Bytes {
    let (kind, number) = match control {
        Control::Create(lineage) => (CREATE, lineage.0),
        Control::Promise(term) => (PROMISE, term.0),
        Control::Truncate(keep) => (TRUNCATE, keep.0),
        Control::Remove => (REMOVE, 0),
        Control::Note(_) => (NOTE, 0),
        Control::Reset { committed, .. } => (RESET, committed.index.0),
        Control::Split => (SPLIT, 0),
        Control::Erase(lineage, _) => (ERASE, lineage.0),
    };
    let mut out = begin(kind, shard, 32);
    out.number(number);
    match control {
        Control::Note(note) | Control::Erase(_, note) => out.blob(note),
        Control::Reset { committed, receipts, note } => {
            out.number(committed.term.0);
            out.blob(&receipts.encode());
            out.blob(note);
        }
        _ => {}
    }
    out.into()
}

/// An entry's record as one half of its shard holds it: whole, or without its update.
pub(crate) fn inherit(record: &[u8], half: Shard, effect: Option<&Effect>) -> Bytes {
    let Ok((_, Record::Prepare(prepare))) = decode(record) else {
        unreachable!("an entry's record has been made or decoded here before")
    };
    match effect {
        Some(effect) => encode_prepare(half, &prepare.entry, &prepare.sources, Some(effect)),
        None => encode_prepare(half, &Entry { update: None, ..prepare.entry }, &[], None),
    }
}

pub(crate) fn encode_prepare(
    shard: Shard,
    entry: &Entry,
    sources: &[Source],
    effect: Option<&Effect>,
) -> Bytes {
    let encoded = entry.encode(&mut SmallVec::<[Bytes; 2]>::new());
    let len = encoded.encoded_len();
    let mut out =
        begin(PREPARE, shard, len + 192 + effect.map_or(0, |it| it.changes.chunk_bytes()));
    out.count(len);
    encoded.encode(&mut out).expect("a vector grows");
    out.count(sources.len());
    for source in sources {
        match source {
            Source::Object(len) => {
                out.optional(None);
                out.number(*len);
            }
            Source::Record(data) => out.optional(Some(data)),
        }
    }
    effect.into_iter().flat_map(Effect::parts).for_each(|part| encode_effect(part, &mut out));
    out.into()
}

fn encode_effect(effect: &Effect, out: &mut Vec<u8>) {
    let changes = &effect.changes;
    out.optional(changes.head.as_ref().map(Head::encode).as_deref());
    out.optional(changes.attributes.as_deref());
    out.count(changes.chunks.len());
    for (number, chunk) in &changes.chunks {
        out.number(*number);
        out.blob(chunk);
    }
    out.count(effect.logged_blocks().count());
    for (number, block) in effect.logged_blocks() {
        out.number(*number);
        out.number(block.address);
    }
    if effect.source.is_some() {
        out.count(changes.pairs.len());
        for (key, value) in &changes.pairs {
            out.blob(key);
            out.optional(value.as_deref());
        }
    }
    for runs in [&effect.taken, &effect.freed.own, &effect.freed.shared, &effect.shared] {
        runs.encode(out);
    }
    out.count(effect.dead.iter().len());
    effect.dead.into_iter().for_each(|id| out.number(id.0));
    effect.old_usage.encode(out);
}

pub(crate) fn decode(encoded: &[u8]) -> io::Result<(Shard, Record<'_>)> {
    let mut reader = Reader(encoded);
    let ([kind], shard) = (reader.array()?, Shard::decode(&mut reader)?);
    let control = match kind {
        CREATE => Control::Create(Lineage(reader.counter()?)),
        PROMISE => Control::Promise(Term(reader.number()?)),
        TRUNCATE => Control::Truncate(Index(reader.number()?)),
        REMOVE => Control::Remove,
        NOTE => reader.number::<u64>().and_then(|_| reader.owned()).map(Control::Note)?,
        RESET => Control::Reset {
            committed: EntryId { index: Index(reader.counter()?), term: Term(reader.number()?) },
            receipts: Receipts::decode(reader.blob()?).map_err(|error| damaged(error.0))?,
            note: reader.owned()?,
        },
        ERASE => Control::Erase(Lineage(reader.counter()?), reader.owned()?),
        SPLIT if shard.pg.depth < 32 => Control::Split,
        PREPARE => return Ok((shard, Record::Prepare(Box::new(Prepare::decode(reader)?)))),
        kind => return Err(damaged(format!("a log record is of the unknown kind {kind}"))),
    };
    Ok((shard, Record::Control(control)))
}

impl<'a> Prepare<'a> {
    fn decode(mut reader: Reader<'a>) -> io::Result<Self> {
        let entry =
            EncodedEntry::decode(reader.blob()?).map_err(|error| damaged(error.to_string()))?;
        let entry = Entry::decode(entry, &mut std::iter::repeat(Bytes::new()))
            .map_err(|error| damaged(error.0))?;
        let sources = reader.list(|reader| match reader.optional()? {
            Some(data) => Ok(Source::Record(Bytes::copy_from_slice(data))),
            None => reader.within(..=WRITE_BYTES_MAX).map(Source::Object),
        })?;
        Ok(Self { entry, sources, effect: reader })
    }

    /// `blocks` holds those that rode with the record, end to end.
    pub fn effect(
        &self,
        shard: Shard,
        lineage: Lineage,
        blocks: &[u8],
    ) -> io::Result<Option<Effect>> {
        let Some(update) = &self.entry.update else { return Ok(None) };
        let (mut reader, mut blocks) = (Reader(self.effect.0), Reader(blocks));
        let mut decode = |update: &Update| {
            let key = ObjectKey::new(shard, lineage, &update.object);
            decode_effect(key, &update.edits, &mut reader, &mut blocks)
        };
        let sibling = update.sibling.map(|it| decode(&it.update(&update.object)).map(Box::new));
        Ok(Some(Effect { sibling: sibling.transpose()?, ..decode(update)? }))
    }
}

fn decode_effect(
    key: ObjectKey,
    edits: &[Edit],
    reader: &mut Reader,
    blocks: &mut Reader,
) -> io::Result<Effect> {
    let (head, source) = (reader.optional()?.map(Bytes::copy_from_slice), Edit::source(edits));
    let mut changes = Box::new(Changes {
        head: head.as_ref().map(Head::decode).transpose()?,
        attributes: reader.optional()?.map(Bytes::copy_from_slice),
        chunks: reader.list(|reader| Ok((reader.number()?, reader.owned()?)))?,
        blocks: reader.list(|reader| {
            let (number, address) = (reader.number()?, reader.address()?);
            let bytes = Buffer::copy_from(blocks.take(shoal_io::BLOCK_BYTES)?).freeze();
            Ok((number, Block::new(address, crc32c(&bytes), bytes)))
        })?,
        pairs: Default::default(),
    });
    for chunk in changes.head.iter().map(|head| &head.first_chunk).chain(changes.chunks.values()) {
        Chunk::decode(chunk)?;
    }
    changes.set_pairs(edits);
    if source.is_some() {
        changes.pairs = reader
            .list(|reader| Ok((reader.owned()?, reader.optional()?.map(Bytes::copy_from_slice))))?;
    }
    let optional = |reader: &mut Reader| {
        reader.list(Reader::number::<u64>).map(|numbers: Vec<u64>| numbers.first().copied())
    };
    Ok(Effect {
        key,
        changes,
        taken: Runs::decode(reader)?,
        freed: Freed { own: Runs::decode(reader)?, shared: Runs::decode(reader)? },
        shared: Runs::decode(reader)?,
        dead: optional(reader)?.map(ObjectId),
        old_usage: ShardUsage::decode(reader)?,
        source,
        sibling: None,
    })
}
