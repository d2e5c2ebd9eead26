//! What clients saw of one object, and the search for an order that explains it.
//!
//! A history is linearizable if every call can be given one instant between its start and its end,
//! such that the calls in that order are what a [`Model`] would answer. A write whose outcome is
//! unknown may take its instant at any later time, or never. The search is Wing and Gong's, with
//! Lowe's memory of the points already tried.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::{self, Debug};
use std::ops::Range;

/// A longer search is a fault of the workload, which must keep few calls in doubt.
const STEPS_MAX: u64 = 2_000_000;
/// Calls shown on each side of the one that cannot be explained.
const CONTEXT_CALLS: usize = 12;

/// The state of one object, in a system that does one thing at a time.
pub trait Model: Clone + Default {
    type Call: Debug;
    type Reply: Debug;

    /// The state after `call`, or `None` if it cannot give `reply`. No reply fits any outcome.
    fn step(&self, call: &Self::Call, reply: Option<&Self::Reply>) -> Option<Self>;

    /// Equal for equal states.
    fn fingerprint(&self) -> u64;
}

/// A moment, in the order of all moments of the run. Many share one millisecond.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    order: u64,
    ms: u64,
}

impl Moment {
    pub fn now() -> Self {
        thread_local!(static ORDER: Cell<u64> = const { Cell::new(0) });
        Self { order: ORDER.replace(ORDER.get() + 1), ms: crate::trace::elapsed_ms() }
    }
}

struct Event<M: Model> {
    call: M::Call,
    start: Moment,
    end: Option<(Moment, M::Reply)>,
}

/// The calls made on one object.
pub struct History<M: Model> {
    /// `None` for a call that is known to have had no effect.
    events: RefCell<Vec<Option<Event<M>>>>,
}

impl<M: Model> Default for History<M> {
    fn default() -> Self {
        Self { events: RefCell::default() }
    }
}

/// A write under way. If it is dropped, as when its client dies, its outcome is unknown.
pub struct Pending<'a, M: Model>(&'a History<M>, usize);

impl<M: Model> Pending<'_, M> {
    pub fn end(self, reply: M::Reply) {
        if let Some(event) = &mut self.0.events.borrow_mut()[self.1] {
            event.end = Some((Moment::now(), reply));
        }
    }

    /// For an error that promises that the write changed nothing, and never will.
    pub fn withdraw(self) {
        self.0.events.borrow_mut()[self.1] = None;
    }
}

/// Why a history is not linearizable, with the calls around the place.
#[derive(Debug)]
pub struct Violation(String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<M: Model> History<M> {
    pub fn begin(&self, call: M::Call) -> Pending<'_, M> {
        let mut events = self.events.borrow_mut();
        events.push(Some(Event { call, start: Moment::now(), end: None }));
        Pending(self, events.len() - 1)
    }

    /// Adds a read that has just ended. One that failed says nothing, and is left out.
    pub fn observe(&self, start: Moment, call: M::Call, reply: M::Reply) {
        self.record(start..Moment::now(), call, reply);
    }

    /// Adds a call that ended earlier.
    pub fn record(&self, span: Range<Moment>, call: M::Call, reply: M::Reply) {
        let (start, end) = (span.start, Some((span.end, reply)));
        self.events.borrow_mut().push(Some(Event { call, start, end }));
    }

    /// How many writes have no known outcome. The search is exponential in this.
    pub fn doubts(&self) -> usize {
        self.events.borrow().iter().flatten().filter(|event| event.end.is_none()).count()
    }

    pub fn check(&self) -> Result<(), Violation> {
        let events = self.events.borrow();
        let mut events: Vec<_> = events.iter().flatten().collect();
        // Writes in doubt come last, so they are tried only where nothing else explains a reply.
        events.sort_by_key(|event| (event.end.is_none(), event.end.as_ref().map(|(end, _)| *end)));
        search(&events).map_err(|stuck| match stuck {
            Some(stuck) => Violation(describe(&events, stuck)),
            None => Violation(format!("no verdict after {STEPS_MAX} steps")),
        })
    }
}

/// `events` are in the order of their ends. Fails with the furthest that could not be placed.
fn search<M: Model>(events: &[&Event<M>]) -> Result<(), Option<usize>> {
    let mut placed = vec![false; events.len()];
    let mut tried = BTreeSet::new();
    // For each call placed: which it is, and the state before it.
    let mut path: Vec<(usize, M)> = Vec::new();
    let (mut state, mut from, mut furthest) = (M::default(), 0, 0);
    for _ in 0..STEPS_MAX {
        let Some(due) = placed.iter().position(|placed| !placed) else { return Ok(()) };
        let Some((deadline, _)) = events[due].end else { return Ok(()) };
        furthest = furthest.max(due);
        let next = (from.max(due)..events.len()).find_map(|index| {
            let event = events[index];
            if placed[index] || event.start > deadline {
                return None;
            }
            let after = state.step(&event.call, event.end.as_ref().map(|(_, reply)| reply))?;
            let mut point = placed[due..].to_vec();
            point[index - due] = true;
            tried.insert((after.fingerprint(), point)).then_some((index, after))
        });
        if let Some((index, after)) = next {
            placed[index] = true;
            path.push((index, std::mem::replace(&mut state, after)));
            from = 0;
        } else {
            let (index, before) = path.pop().ok_or(Some(furthest))?;
            (placed[index], state, from) = (false, before, index + 1);
        }
    }
    Err(None)
}

fn describe<M: Model>(events: &[&Event<M>], stuck: usize) -> String {
    let near = |index: usize| index.abs_diff(stuck) <= CONTEXT_CALLS || events[index].end.is_none();
    let mut shown: Vec<_> = (0..events.len()).filter(|index| near(*index)).collect();
    shown.sort_by_key(|index| events[*index].start);
    let mut text = String::from("no order of the calls explains the one marked >>");
    for index in shown {
        let Event { call, start, end } = events[index];
        let (end, reply) = match end {
            Some((end, reply)) => (end.ms.to_string(), format!("{reply:?}")),
            None => ("?".into(), "unknown".into()),
        };
        let mark = if index == stuck { ">>" } else { "  " };
        text += &format!("\n{mark} {}..{end} ms: {call:?} => {reply}", start.ms);
    }
    text
}
