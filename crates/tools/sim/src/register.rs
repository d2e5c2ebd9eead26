//! The model of a key that holds one value or none: a table's row, or a bucket's object.

use crate::history::Model;

/// Every write has a value of its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Register(Option<u64>);

#[derive(Clone, Copy, Debug)]
pub enum Access {
    Read,
    /// Sets the value if the guard holds.
    Write(Guard, Option<u64>),
}

#[derive(Clone, Copy, Debug)]
pub enum Guard {
    Always,
    Is(Option<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Value(Option<u64>),
    Written,
    GuardFailed,
}

impl Model for Register {
    type Call = Access;
    type Reply = Outcome;

    fn step(&self, call: &Access, reply: Option<&Outcome>) -> Option<Self> {
        let (after, outcome) = match *call {
            Access::Read => (*self, Outcome::Value(self.0)),
            Access::Write(Guard::Is(value), _) if value != self.0 => (*self, Outcome::GuardFailed),
            Access::Write(_, value) => (Self(value), Outcome::Written),
        };
        reply.is_none_or(|reply| *reply == outcome).then_some(after)
    }

    fn fingerprint(&self) -> u64 {
        self.0.map_or(0, |value| value.wrapping_add(1))
    }
}
