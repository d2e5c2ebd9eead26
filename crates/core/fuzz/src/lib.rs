//! Inputs for the tests of parsers.
//!
//! A fuzz target is a `#[test]` in a module named `fuzz` that loops over one [`Inputs`]. Under
//! `cargo test` it gets good samples and damaged ones, and under `cargo xtask fuzz` libFuzzer's.

mod damage;
#[cfg(feature = "guided")]
mod guided;

use std::env;

use crate::damage::Damaged;

/// Each sample as it is, and then `rounds` damaged ones, which are the same on every run.
///
/// `SHOAL_FUZZ_ROUNDS` overrides `rounds`. With `SHOAL_FUZZ_INPUT`, that file is the only input.
/// Under `cargo xtask fuzz` an input is any bytes at all, up to 64 KiB.
pub struct Inputs(Source);

enum Source {
    Damaged(Damaged),
    #[cfg(feature = "guided")]
    Guided(guided::Guided),
}

impl Inputs {
    pub fn new(samples: impl IntoIterator<Item = impl Into<Vec<u8>>>, rounds: usize) -> Self {
        Self(Source::choose(samples.into_iter().map(Into::into).collect(), rounds))
    }

    /// Whether no further input will come.
    pub fn is_over(&self) -> bool {
        match &self.0 {
            Source::Damaged(damaged) => damaged.is_over(),
            #[cfg(feature = "guided")]
            Source::Guided(guided) => guided.is_over(),
        }
    }
}

impl Iterator for Inputs {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        match &mut self.0 {
            Source::Damaged(damaged) => damaged.next(),
            #[cfg(feature = "guided")]
            Source::Guided(guided) => guided.next(),
        }
    }
}

impl Source {
    fn choose(samples: Vec<Vec<u8>>, rounds: usize) -> Self {
        assert!(!samples.is_empty(), "a fuzz target needs a sample");
        if let Some(path) = env::var_os("SHOAL_FUZZ_INPUT") {
            let input = std::fs::read(&path);
            let input = input.unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"));
            return Self::Damaged(Damaged::new(vec![input], 0));
        }
        #[cfg(feature = "guided")]
        if let Some(folder) = env::var_os("SHOAL_FUZZ_FOLDER") {
            let seconds = number("SHOAL_FUZZ_SECONDS").expect("SHOAL_FUZZ_SECONDS is set too");
            let time = std::time::Duration::from_secs(seconds as u64);
            return Self::Guided(guided::Guided::new(folder.into(), &samples, time));
        }
        Self::Damaged(Damaged::new(samples, number("SHOAL_FUZZ_ROUNDS").unwrap_or(rounds)))
    }
}

fn number(name: &str) -> Option<usize> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is not a number: {text:?}")))
}
