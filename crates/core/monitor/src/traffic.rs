//! What an OSD has done for clients since it booted. It rides on reports, and shows in the status.

use std::time::Duration;

use prost::Message;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Message, Serialize, Deserialize)]
pub struct Traffic {
    /// How long it has been counting. Rates go by this, since a report's journey takes any time.
    #[prost(uint64, tag = "1")]
    pub span_ms: u64,
    #[prost(message, required, tag = "2")]
    pub reads: Flow,
    #[prost(message, required, tag = "3")]
    pub writes: Flow,
}

/// The requests of one kind that succeeded.
#[derive(Clone, PartialEq, Eq, Message, Serialize, Deserialize)]
pub struct Flow {
    #[prost(uint64, tag = "1")]
    pub requests: u64,
    /// Of data, and of the values of pairs and attributes.
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    /// The sum of the times from a request's admission to its answer.
    #[prost(uint64, tag = "3")]
    pub latency_us: u64,
    /// How many took up to each of [`Self::BOUNDS_US`], and more than the bound before. Zeros at
    /// the end may be left out.
    #[prost(uint64, repeated, tag = "4")]
    pub histogram: Vec<u64>,
}

impl Flow {
    /// They are part of the format.
    pub const BOUNDS_US: [u64; 14] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000,
        5_000_000, 30_000_000,
    ];

    pub fn record(&mut self, bytes: u64, latency: Duration) {
        let latency_us = latency.as_micros() as u64;
        self.requests += 1;
        self.bytes = self.bytes.wrapping_add(bytes);
        self.latency_us = self.latency_us.wrapping_add(latency_us);
        if let Some(place) = Self::BOUNDS_US.iter().position(|bound| latency_us <= *bound) {
            if self.histogram.len() <= place {
                self.histogram.resize(place + 1, 0);
            }
            self.histogram[place] += 1;
        }
    }
}

impl Traffic {
    pub(crate) fn bounded(mut self) -> Self {
        for flow in [&mut self.reads, &mut self.writes] {
            flow.histogram.truncate(Flow::BOUNDS_US.len());
            flow.histogram.shrink_to_fit();
        }
        self
    }
}
