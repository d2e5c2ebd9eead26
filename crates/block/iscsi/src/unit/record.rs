//! What all gateways must agree on about a disk, as it is stored.

use prost::Message;

use super::reservations::{REGISTRATIONS_MAX, Reservations};
use crate::target::NAME_BYTES_MAX;

/// Of one disk. Each login clears away those of gateways that have died.
pub(super) const SEATS_MAX: usize = 256;
/// An initiator's name, and an ISID in hexadecimal.
const PORT_BYTES_MAX: usize = NAME_BYTES_MAX + ",i,0x".len() + 12;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Record {
    #[prost(fixed64, tag = "1")]
    pub target: u64,
    /// Rises with every change, so that a late write never finds the record that it expects.
    #[prost(uint64, tag = "2")]
    pub revision: u64,
    #[prost(message, repeated, tag = "3")]
    pub seats: Vec<Seat>,
    #[prost(message, required, tag = "4")]
    pub reservations: Reservations,
    #[prost(message, optional, tag = "5")]
    pub claim: Option<Claim>,
    /// By a mode page, until the next reset.
    #[prost(bool, tag = "6")]
    pub is_write_protected: bool,
    /// The ports that PREEMPT AND ABORT has removed, and whose writes may still land. The
    /// reservations do not change while there are any.
    #[prost(string, repeated, tag = "7")]
    pub owed_aborts: Vec<String>,
}

/// A gateway that may be serving the disk.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Seat {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// Its lease is not renewed, but may not have run out.
    #[prost(bool, tag = "2")]
    pub is_dismissed: bool,
}

/// The old kind of reservation, by RESERVE, which ends with its session.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Claim {
    #[prost(fixed64, tag = "1")]
    pub seat: u64,
    #[prost(fixed64, tag = "2")]
    pub session: u64,
}

impl Record {
    pub fn new(target: u64) -> Self {
        Self { target, ..Self::default() }
    }

    /// Of one that was stored. Replies and notices have room for no more.
    pub fn is_within_bounds(&self) -> bool {
        let Reservations { registrations, reservation, .. } = &self.reservations;
        let holder = reservation.as_ref().and_then(|it| it.holder.as_ref());
        let mut ports =
            registrations.iter().map(|it| &it.port).chain(holder).chain(&self.owed_aborts);
        self.seats.len() <= SEATS_MAX
            && registrations.len().max(self.owed_aborts.len()) <= REGISTRATIONS_MAX
            && ports.all(|port| port.len() <= PORT_BYTES_MAX)
    }

    pub fn lists(&self, seat: u64) -> bool {
        self.seats.iter().any(|it| it.id == seat)
    }

    pub fn is_seated(&self, seat: u64) -> bool {
        self.seats.iter().any(|it| it.id == seat && !it.is_dismissed)
    }

    pub fn vacate(&mut self, seat: u64) {
        self.seats.retain(|it| it.id != seat);
        self.claim.take_if(|claim| claim.seat == seat);
    }
}
