//! One write to the log: a header, commit marks and records, and then the records' blocks.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use shoal_io::{BLOCK_BYTES, Buffer, crc32c};
use shoal_pg::Index;

use crate::Shard;
use crate::changes::Block;
use crate::codec::{Put, Reader};
use crate::keys::Lineage;
use crate::label::{StoreId, VERSION};

const MAGIC: [u8; 4] = [VERSION, b'S', b'L', b'B'];
pub(crate) const HEADER_BYTES: usize = 60;
/// The most that a mark takes, and that a record takes beyond its bytes and its blocks' checksums.
pub(crate) const MARK_BYTES_MAX: usize = 36;
pub(crate) const FRAME_BYTES_MAX: usize = 10;

/// How far each shard has committed.
pub(crate) type Marks = BTreeMap<(Shard, Lineage), Index>;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Header {
    pub generation: u64,
    pub sequence: u64,
    pub first_record: u64,
    body_bytes: u32,
    blocks: u32,
    body_checksum: u32,
}

impl Header {
    pub fn new(generation: u64, sequence: u64, first_record: u64) -> Self {
        Self { generation, sequence, first_record, ..Self::default() }
    }

    /// `None` unless this store wrote it. Clients never learn the id, so their data cannot pass.
    pub fn decode(block: &[u8], store: StoreId) -> Option<Self> {
        let mut reader = Reader(block);
        if reader.array().ok()? != MAGIC || reader.array().ok()? != store.0 {
            return None;
        }
        let mut long = || reader.array().ok().map(u64::from_le_bytes);
        let header = Self {
            generation: long()?,
            sequence: long()?,
            first_record: long()?,
            body_bytes: reader.word().ok()?,
            blocks: reader.word().ok()?,
            body_checksum: reader.word().ok()?,
        };
        (reader.word().ok()? == crc32c(&block[..HEADER_BYTES - 4])).then_some(header)
    }

    fn encode(&self, store: StoreId, out: &mut Vec<u8>) {
        out.extend(MAGIC);
        out.extend(store.0);
        for long in [self.generation, self.sequence, self.first_record] {
            out.extend(long.to_le_bytes());
        }
        for word in [self.body_bytes, self.blocks, self.body_checksum] {
            out.word(word);
        }
        out.word(crc32c(out));
    }

    pub fn batch_bytes(&self) -> usize {
        batch_bytes(self.body_bytes as usize, self.blocks as usize)
    }
}

pub(crate) fn batch_bytes(body_bytes: usize, blocks: usize) -> usize {
    (HEADER_BYTES + body_bytes).next_multiple_of(BLOCK_BYTES) + blocks * BLOCK_BYTES
}

/// Returns the pieces to write. The blocks are not copied.
pub(crate) fn encode<'a>(
    store: StoreId,
    mut header: Header,
    marks: &Marks,
    records: impl Iterator<Item = (&'a Bytes, &'a [Block])>,
    body_bytes_max: usize,
) -> Vec<Bytes> {
    let mut body = Vec::with_capacity(body_bytes_max);
    let mut pieces = vec![Bytes::new()];
    body.count(marks.len());
    for ((shard, lineage), index) in marks {
        shard.encode(&mut body);
        body.number(lineage.0);
        body.number(index.0);
    }
    for (record, blocks) in records {
        body.blob(record);
        body.count(blocks.len());
        blocks.iter().for_each(|block| body.word(block.checksum));
        pieces.extend(blocks.iter().map(|block| block.bytes.clone()));
    }
    assert!(body.len() <= body_bytes_max, "a batch outgrew the room that was found for it");
    header.body_bytes = body.len() as u32;
    header.blocks = pieces.len() as u32 - 1;
    header.body_checksum = crc32c(&body);
    let mut start = Vec::with_capacity(HEADER_BYTES);
    header.encode(store, &mut start);

    let mut front = Buffer::new(batch_bytes(body.len(), 0));
    front[..HEADER_BYTES].copy_from_slice(&start);
    front[HEADER_BYTES..][..body.len()].copy_from_slice(&body);
    front[HEADER_BYTES + body.len()..].fill(0);
    pieces[0] = front.freeze();
    pieces
}

pub(crate) struct Contents<'a> {
    pub marks: Marks,
    /// Each record, and its blocks end to end.
    pub records: Vec<(&'a [u8], &'a [u8])>,
}

/// `None` if any checksum fails.
pub(crate) fn decode<'a>(header: &Header, batch: &'a [u8]) -> io::Result<Option<Contents<'a>>> {
    let (front, blocks) = batch.split_at(batch_bytes(header.body_bytes as usize, 0));
    let body = &front[HEADER_BYTES..][..header.body_bytes as usize];
    if crc32c(body) != header.body_checksum {
        return Ok(None);
    }
    let (mut reader, mut blocks) = (Reader(body), Reader(blocks));
    let marks = reader.list(|reader| {
        Ok(((Shard::decode(reader)?, Lineage(reader.number()?)), Index(reader.number()?)))
    })?;
    let mut records = Vec::new();
    while !reader.0.is_empty() {
        let record = reader.blob()?;
        let checksums: Vec<u32> = reader.list(Reader::word)?;
        let own = blocks.take(checksums.len() * BLOCK_BYTES)?;
        if !own.chunks(BLOCK_BYTES).map(crc32c).eq(checksums) {
            return Ok(None);
        }
        records.push((record, own));
    }
    Ok(Some(Contents { marks, records }))
}
