//! What a run asks of a node's lanes. `docs/formats/bench.md` describes it.

use serde::{Deserialize, Serialize};

use crate::baseline::disk::Exercise;
use crate::driver::Order;
use crate::job::Dataset;

/// Its head is a [`Request`] in JSON, and so is the answer's.
pub(crate) const ASK: u16 = 1;
/// Answered at once, with nothing.
pub(crate) const ECHO: u16 = 2;
pub(crate) const REQUEST_BYTES_MAX: usize = 64 << 10;

/// A connection has one request under way: the next one cancels it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Gives a [`Sample`](crate::usage::Sample).
    Sample,
    /// Gives the time of day, in microseconds since 1970.
    Clock,
    /// Gives an [`Examination`](shoal_doctor::Examination).
    Examine,
    /// Borrows free space of each of the lane's OSDs.
    Borrow,
    /// Gives bytes per second for each of the OSDs.
    Exercise {
        osds: Vec<u32>,
        exercise: Exercise,
        duration_ms: u64,
    },
    GiveBack,
    Probe {
        node: String,
        duration_ms: u64,
    },
    /// Starts a crew.
    Muster {
        dataset: Box<Dataset>,
        threads: std::ops::Range<u32>,
    },
    /// Gives a [`Tally`](crate::tally::Tally).
    Obey(Order),
}
