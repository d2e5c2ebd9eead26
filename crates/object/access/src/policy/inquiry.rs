//! The facts of one request, and the bound on the work that its decision may take.
//!
//! A bucket's owner chooses the patterns and a client the texts, and matching can take the product
//! of their lengths. That would hold up the whole reactor.

use std::cell::Cell;

use super::Facts;

/// A step is one character. This lets a full policy of ordinary patterns each scan the longest key.
const STEPS_MAX: usize = 1 << 21;

pub struct Inquiry<'a> {
    facts: Facts<'a>,
    steps: Cell<usize>,
}

impl<'a> Inquiry<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        Self { facts, steps: Cell::new(0) }
    }

    pub fn values(&self, key: &str) -> Vec<String> {
        let values = if self.is_exhausted() { Vec::new() } else { (self.facts)(key) };
        self.spend(values.iter().map(String::len).sum());
        values
    }

    /// Whether they could be afforded.
    pub fn spend(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get().saturating_add(steps));
        !self.is_exhausted()
    }

    /// If so, nothing that was found with it can be trusted.
    pub fn is_exhausted(&self) -> bool {
        self.steps.get() > STEPS_MAX
    }
}
