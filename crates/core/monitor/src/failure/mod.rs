//! Finds out which OSDs are down. `docs/failures.md` has the rules and their times.
//!
//! Each reactor's [`Lookout`] pings its `neighbours`, and sends the leader a [`Testimony`]. The
//! leader keeps these in a `docket`, which says who is down.

mod docket;
mod lookout;
mod neighbours;
mod testimony;

pub use self::docket::Docket;
pub use self::lookout::Lookout;
pub use self::testimony::{Incarnation, Testimony, TestimonyV1};
