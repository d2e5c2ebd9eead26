//! Carries a whole map or a snapshot in pieces, so that no message has to hold all of it.

#[cfg(test)]
mod tests;

use bytes::Bytes;
use prost::Message;
use shoal_io::Host;

pub const PIECE_BYTES: usize = 4 << 20;
/// Many times what the limits on a cluster's counts come to.
const WHOLE_BYTES_MAX: usize = 512 << 20;

/// Where a piece belongs.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Place {
    /// Random, so that pieces of two wholes are never joined.
    #[prost(fixed64, tag = "1")]
    transfer: u64,
    #[prost(uint64, tag = "2")]
    offset: u64,
    #[prost(uint64, tag = "3")]
    whole_bytes: u64,
}

/// What is yet to be sent.
pub struct Outgoing {
    next: Place,
    rest: Bytes,
}

impl Outgoing {
    /// `None` if it can go in one piece.
    pub fn of(host: &Host, whole: &Bytes) -> Option<Self> {
        (whole.len() > PIECE_BYTES).then(|| Self {
            next: Place { transfer: host.random_u64(), offset: 0, whole_bytes: whole.len() as u64 },
            rest: whole.clone(),
        })
    }

    pub fn place(&self) -> Place {
        self.next
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take_piece(&mut self) -> Bytes {
        let piece = self.rest.split_to(self.rest.len().min(PIECE_BYTES));
        self.next.offset += piece.len() as u64;
        piece
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a piece of a map or snapshot is out of place")]
pub struct Misplaced;

/// What has arrived. Memory is taken as pieces come, and never on the sender's word.
#[derive(Default)]
pub struct Incoming {
    next: Place,
    bytes: Vec<u8>,
}

impl Incoming {
    /// A first piece begins anew. One that is refused changes nothing.
    pub fn add(&mut self, place: Place, piece: &[u8]) -> Result<(), Misplaced> {
        let end = place.offset.saturating_add(piece.len() as u64);
        if piece.is_empty() || end > place.whole_bytes || place.whole_bytes > WHOLE_BYTES_MAX as u64
        {
            return Err(Misplaced);
        }
        if place.offset == 0 {
            self.bytes = Vec::new();
        } else if place != self.next {
            return Err(Misplaced);
        }
        self.bytes.extend_from_slice(piece);
        self.next = Place { offset: end, ..place };
        Ok(())
    }

    /// `None` once it is whole.
    pub fn wanted(&self) -> Option<Place> {
        Some(self.next).filter(|next| next.offset < next.whole_bytes)
    }

    pub fn into_whole(self) -> Result<Bytes, Misplaced> {
        if self.wanted().is_some() { Err(Misplaced) } else { Ok(self.bytes.into()) }
    }
}
