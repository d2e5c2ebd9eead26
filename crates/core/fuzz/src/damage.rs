//! Samples damaged at random, from a fixed seed.

use fastrand::Rng;

const SEED: u64 = 1;
/// The most bytes that one blow adds or removes, unless it cuts the end off.
const RUN_BYTES_MAX: usize = 16;
/// What lengths and counts break at, in the encodings that we read.
const EXTREMES: [&[u8]; 10] = [
    &[0],
    &[0x7f],
    &[0x80],
    &[0xff],
    &[0; 4],
    &[0xff; 4],
    &[0xff; 8],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1],
    b"-1",
    b"18446744073709551615",
];

pub(crate) struct Damaged {
    samples: Vec<Vec<u8>>,
    given: usize,
    total: usize,
    rng: Rng,
}

impl Damaged {
    pub(crate) fn new(samples: Vec<Vec<u8>>, rounds: usize) -> Self {
        let total = samples.len().saturating_add(rounds);
        Self { samples, given: 0, total, rng: Rng::with_seed(SEED) }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.given == self.total
    }

    /// Most blows keep the length, since a wrong one stops most parsers at once.
    fn strike(&mut self, bytes: &mut Vec<u8>) {
        let Self { samples, rng, .. } = self;
        if bytes.is_empty() {
            return bytes.push(rng.u8(..));
        }
        // The later of two places, so that many inputs pass their headers.
        let at = rng.usize(..bytes.len()).max(rng.usize(..bytes.len()));
        let end = bytes.len().min(at + rng.usize(1..=RUN_BYTES_MAX));
        let extreme = EXTREMES[rng.usize(..EXTREMES.len())];
        match rng.u8(..16) {
            0..4 => bytes[at] ^= 1 << rng.u8(..8),
            4..6 => bytes[at] = rng.u8(..),
            6..8 => bytes[at] = bytes[at].wrapping_add(if rng.bool() { 1 } else { u8::MAX }),
            8..11 => bytes[at..].iter_mut().zip(extreme).for_each(|(byte, new)| *byte = *new),
            11 => drop(bytes.splice(at..=at, extreme.iter().copied())),
            12 => drop(bytes.drain(at..end)),
            13 => bytes.truncate(at),
            _ => {
                let other = &samples[rng.usize(..samples.len())];
                let run = other[rng.usize(..=other.len())..].iter().take(end - at);
                drop(bytes.splice(at..at, run.copied()));
            }
        }
    }
}

impl Iterator for Damaged {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        if self.is_over() {
            return None;
        }
        let mut input = self.samples[self.given % self.samples.len()].clone();
        if self.given >= self.samples.len() {
            for _ in 0..self.rng.u8(1..=4).min(self.rng.u8(1..=4)) {
                self.strike(&mut input);
            }
        }
        self.given += 1;
        Some(input)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_samples_come_whole_and_then_the_same_damage_on_every_run() {
        let samples = vec![b"a sample".to_vec(), Vec::new()];
        let mut damaged = Damaged::new(samples.clone(), 1000);
        assert!(!damaged.is_over());
        let inputs: Vec<_> = damaged.by_ref().collect();
        assert!(damaged.is_over());
        assert_eq!((inputs.len(), &inputs[..2]), (1002, &samples[..]));
        assert!(inputs.iter().filter(|input| samples.contains(input)).count() < 200);
        assert!(Damaged::new(samples, 1000).eq(inputs));
    }

    #[test]
    fn the_head_of_a_sample_is_spared_more_often_than_its_tail() {
        let sample: Vec<u8> = (1..=100).collect();
        let inputs: Vec<_> = Damaged::new(vec![sample.clone()], 1000).collect();
        let heads = inputs.iter().filter(|input| input.starts_with(&sample[..25])).count();
        let tails = inputs.iter().filter(|input| input.ends_with(&sample[75..])).count();
        assert!(heads > 800 && heads < 1000 && tails < 600, "{heads} heads, {tails} tails");
    }
}
