//! What each version of each slot holds.
//!
//! It is a window on one block of noise, so that making it costs nothing, and checking it one
//! comparison. Another slot or version has the same window once in a million times.

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const WINDOWS: u64 = 1 << 20;

pub(crate) struct Contents {
    seed: u64,
    noise: Bytes,
    block_bytes: usize,
}

impl Contents {
    /// The same `name` gives the same contents.
    pub fn new(name: &str, block_bytes: u64) -> Self {
        let seed = xxh3_64(name.as_bytes());
        let mut noise = vec![0; (block_bytes + WINDOWS) as usize];
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        Self { seed, noise: noise.into(), block_bytes: block_bytes as usize }
    }

    pub fn of(&self, slot: u64, version: u32) -> Bytes {
        // Successive versions never share a window.
        let first = xxh3_64_with_seed(&slot.to_le_bytes(), self.seed) % WINDOWS;
        let start = ((first + u64::from(version) * 4099) % WINDOWS) as usize;
        self.noise.slice(start..start + self.block_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_name_slot_and_version_give_the_same_bytes() {
        let [one, same, other] = ["a", "a", "b"].map(|name| Contents::new(name, 4096));
        assert_eq!(one.of(5, 1), same.of(5, 1));
        assert_eq!(one.of(5, u32::MAX).len(), 4096);
        for different in [one.of(5, 2), one.of(6, 1), other.of(5, 1)] {
            assert_ne!(one.of(5, 1), different);
        }
    }
}
