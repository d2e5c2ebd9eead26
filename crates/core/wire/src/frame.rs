//! Messages as bytes and back, with no I/O. The layout is in `docs/formats/wire.md`.

use std::io::IoSlice;

use bytes::{Buf, BufMut, Bytes};
use shoal_io::{BLOCK_BYTES, Buffer, Crc32c, crc32c};

use crate::message::check_limits;
use crate::{Error, Message, Mode};

const HEADER_BYTES: usize = 24;
const LENGTH_BYTES: usize = 4;
const CHECKSUM_BYTES: usize = 4;
/// Below this, copying a head or a piece costs less than another slice in the write.
const COPIED_BYTES_MAX: usize = 1024;
/// From this size a piece is worth a read of its own.
const LARGE_PIECE_BYTES: usize = 32 << 10;
/// What an idle batch may keep allocated.
const IDLE_TEXT_BYTES: usize = 1024;
const IDLE_SHARED: usize = 8;

/// Frames that will leave together.
#[derive(Default)]
pub(crate) struct Batch {
    /// Everything that was copied.
    text: Vec<u8>,
    /// Everything that was not, each with its place in `text`.
    shared: Vec<(usize, Bytes)>,
}

impl Batch {
    /// Adds a message that is within the limits.
    pub(crate) fn push(&mut self, message: Message, mode: Mode) {
        let start = self.text.len();
        self.text.put_u16_le(message.kind);
        self.text.put_u16_le(message.body.len() as u16);
        self.text.put_u32_le(message.head.len() as u32);
        self.text.put_u32_le(message.body_len() as u32);
        self.text.put_u64_le(message.id);
        self.text.put_u32_le(crc32c(&self.text[start..]));
        for piece in &message.body {
            self.text.put_u32_le(piece.len() as u32);
        }
        let checksum = (mode == Mode::Crc).then(|| {
            let mut checksum = Crc32c::new();
            // The header's own checksum is left out: a CRC over a block and its CRC is a constant.
            checksum.update(&self.text[start..start + HEADER_BYTES - CHECKSUM_BYTES]);
            checksum.update(&self.text[start + HEADER_BYTES..]);
            checksum.update(&message.head);
            message.body.iter().for_each(|piece| checksum.update(piece));
            checksum.finish()
        });
        for bytes in std::iter::once(message.head).chain(message.body) {
            if bytes.len() <= COPIED_BYTES_MAX {
                self.text.extend_from_slice(&bytes);
            } else {
                self.shared.push((self.text.len(), bytes));
            }
        }
        if let Some(checksum) = checksum {
            self.text.put_u32_le(checksum);
        }
    }

    /// The frames' bytes in order. No slice is empty.
    pub(crate) fn slices(&self) -> Vec<IoSlice<'_>> {
        let mut slices = Vec::with_capacity(2 * self.shared.len() + 1);
        let mut done = 0;
        for (place, bytes) in &self.shared {
            if done < *place {
                slices.push(IoSlice::new(&self.text[done..*place]));
                done = *place;
            }
            slices.push(IoSlice::new(bytes));
        }
        if done < self.text.len() {
            slices.push(IoSlice::new(&self.text[done..]));
        }
        slices
    }

    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.text.shrink_to(IDLE_TEXT_BYTES);
        self.shared.clear();
        self.shared.shrink_to(IDLE_SHARED);
    }
}

/// A frame of this size is announced before it is read.
const ANNOUNCED_BYTES: usize = 128 << 10;

/// The part of a frame that is arriving. A head or a piece gets memory of its own, so that keeping
/// it pins nothing else.
enum Field {
    Header([u8; HEADER_BYTES]),
    Lengths,
    Head(Vec<u8>),
    Piece(Vec<u8>),
    AlignedPiece(Buffer),
    Trailer([u8; CHECKSUM_BYTES]),
}

/// Builds messages from bytes that arrive in any portions. After an error it must not be used.
pub(crate) struct Decoder {
    field: Field,
    filled: usize,
    /// Present in [`Mode::Crc`].
    checksum: Option<Crc32c>,
    head_len: usize,
    body_len: usize,
    /// The frame's table of piece lengths, as it arrived.
    lengths: Vec<u8>,
    message: Message,
    /// The size of a large frame whose header has just arrived.
    announcement: Option<usize>,
}

impl Decoder {
    pub(crate) fn new(mode: Mode) -> Self {
        Self {
            field: Field::Header([0; HEADER_BYTES]),
            filled: 0,
            checksum: (mode == Mode::Crc).then(Crc32c::new),
            head_len: 0,
            body_len: 0,
            lengths: Vec::new(),
            message: Message::default(),
            announcement: None,
        }
    }

    /// Where the next bytes belong. Never empty.
    pub(crate) fn space(&mut self) -> &mut [u8] {
        let field: &mut [u8] = match &mut self.field {
            Field::Header(bytes) => bytes,
            Field::Lengths => &mut self.lengths,
            Field::Head(bytes) | Field::Piece(bytes) => bytes,
            Field::AlignedPiece(buffer) => buffer,
            Field::Trailer(bytes) => bytes,
        };
        &mut field[self.filled..]
    }

    /// Whether [`space`](Self::space) is best filled straight from the socket.
    pub(crate) fn is_in_large_piece(&self) -> bool {
        matches!(&self.field, Field::AlignedPiece(buffer) if buffer.len() >= LARGE_PIECE_BYTES)
    }

    /// Gives the size of a large frame, once, after its header.
    pub(crate) fn take_announcement(&mut self) -> Option<usize> {
        self.announcement.take()
    }

    /// Takes note of `count` bytes put in [`space`](Self::space), which may complete a message.
    pub(crate) fn advance(&mut self, count: usize) -> Result<Option<Message>, Error> {
        // Bulk data is summed as it comes, while it is still in the cache.
        if let (Some(checksum), Field::AlignedPiece(buffer)) = (&mut self.checksum, &self.field) {
            checksum.update(&buffer[self.filled..][..count]);
        }
        self.filled += count;
        while self.space().is_empty() {
            self.filled = 0;
            let full = std::mem::replace(&mut self.field, Field::Header([0; HEADER_BYTES]));
            match self.finish(full)? {
                Some(next) => self.field = next,
                None => return Ok(Some(std::mem::take(&mut self.message))),
            }
        }
        Ok(None)
    }

    /// Deals with a full field, and gives the next of this frame.
    fn finish(&mut self, field: Field) -> Result<Option<Field>, Error> {
        match field {
            Field::Header(header) => {
                self.read_header(&header)?;
                return Ok(Some(Field::Lengths));
            }
            Field::Lengths => {
                self.check_lengths()?;
                return Ok(Some(Field::Head(vec![0; self.head_len])));
            }
            Field::Head(head) => {
                self.sum(&head);
                self.message.head = head.into();
            }
            Field::Piece(piece) => {
                self.sum(&piece);
                self.message.body.push(piece.into());
            }
            Field::AlignedPiece(buffer) => self.message.body.push(buffer.freeze()),
            Field::Trailer(trailer) => {
                let computed = self.checksum.replace(Crc32c::new()).map(|sum| sum.finish());
                if computed != Some(u32::from_le_bytes(trailer)) {
                    return Err(Error::malformed("a frame fails its checksum"));
                }
                return Ok(None);
            }
        }
        let next = self.lengths.as_chunks().0.get(self.message.body.len());
        Ok(match next.map(|length| u32::from_le_bytes(*length) as usize) {
            Some(len) if len >= LARGE_PIECE_BYTES || (len > 0 && len % BLOCK_BYTES == 0) => {
                Some(Field::AlignedPiece(Buffer::new(len)))
            }
            Some(len) => Some(Field::Piece(vec![0; len])),
            None => self.checksum.as_ref().map(|_| Field::Trailer([0; CHECKSUM_BYTES])),
        })
    }

    fn read_header(&mut self, header: &[u8; HEADER_BYTES]) -> Result<(), Error> {
        let (mut fields, mut stated) = header.split_at(HEADER_BYTES - CHECKSUM_BYTES);
        if crc32c(fields) != stated.get_u32_le() {
            return Err(Error::malformed("a frame's header fails its checksum"));
        }
        self.sum(fields);
        self.message.kind = fields.get_u16_le();
        let pieces = usize::from(fields.get_u16_le());
        self.head_len = fields.get_u32_le() as usize;
        self.body_len = fields.get_u32_le() as usize;
        self.message.id = fields.get_u64_le();
        check_limits(self.head_len, pieces, self.body_len)?;
        self.announcement =
            Some(self.head_len + self.body_len).filter(|bytes| *bytes >= ANNOUNCED_BYTES);
        self.lengths.resize(pieces * LENGTH_BYTES, 0);
        self.message.body.reserve_exact(pieces);
        Ok(())
    }

    fn check_lengths(&mut self) -> Result<(), Error> {
        let lengths = self.lengths.as_chunks::<LENGTH_BYTES>().0.iter();
        let total: u64 = lengths.map(|length| u64::from(u32::from_le_bytes(*length))).sum();
        if total != self.body_len as u64 {
            let stated = self.body_len;
            return Err(Error::Malformed(format!("pieces of {total} bytes in a body of {stated}")));
        }
        if let Some(checksum) = &mut self.checksum {
            checksum.update(&self.lengths);
        }
        Ok(())
    }

    fn sum(&mut self, bytes: &[u8]) {
        if let Some(checksum) = &mut self.checksum {
            checksum.update(bytes);
        }
    }
}
