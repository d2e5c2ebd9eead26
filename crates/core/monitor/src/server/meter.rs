//! How fast recovery goes, and how far it has come.

use std::collections::VecDeque;
use std::time::Duration;

use shoal_io::Instant;

use crate::REPORT_INTERVAL;

const WINDOW: Duration = Duration::from_secs(10);
const GRAIN: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Meter {
    /// Since every group was last where it should be, or since this leader began.
    pub done_bytes: u64,
    recent: VecDeque<(Instant, u64)>,
}

impl Meter {
    pub fn add(&mut self, bytes: u64, now: Instant) {
        if bytes == 0 {
            return;
        }
        self.done_bytes = self.done_bytes.saturating_add(bytes);
        self.recent.retain(|&(at, _)| now - at < WINDOW);
        match self.recent.back_mut() {
            Some((at, sum)) if now - *at < GRAIN => *sum = sum.saturating_add(bytes),
            _ => self.recent.push_back((now, bytes)),
        }
    }

    pub fn bytes_per_s(&self, now: Instant) -> u64 {
        let recent = || self.recent.iter().filter(|(at, _)| now - *at < WINDOW);
        let Some(&(first, _)) = recent().next() else { return 0 };
        // The first report speaks of the interval before it.
        let span = (now - first + REPORT_INTERVAL).min(WINDOW);
        let bytes: u128 = recent().map(|&(_, bytes)| u128::from(bytes)).sum();
        (bytes * 1000 / span.as_millis()).try_into().unwrap_or(u64::MAX)
    }
}
