//! The linearizability checker accepts what could have happened, and nothing else.

use shoal_ops::{Answer, Check, Query, Refusal, Stat, Transaction, Version};
use shoal_sim::history::{History, Model, Moment};
use shoal_sim::object::{ObjectState, Operation, Response};
use shoal_sim::register::{Access, Guard, Outcome, Register};

fn set(value: u64) -> Access {
    Access::Write(Guard::Always, Some(value))
}

fn read(history: &History<Register>, value: u64) {
    history.observe(Moment::now(), Access::Read, Outcome::Value(Some(value)));
}

/// Whether these values can be read in turn, after 1 was written and while 2 is in doubt.
fn can_read_beside_a_write_in_doubt(values: &[u64]) -> bool {
    let history = History::default();
    history.begin(set(1)).end(Outcome::Written);
    history.begin(set(2));
    values.iter().for_each(|value| read(&history, *value));
    history.check().is_ok()
}

#[test]
fn a_write_in_doubt_takes_effect_at_any_time_or_never_but_only_once() {
    assert!(can_read_beside_a_write_in_doubt(&[1, 1]));
    assert!(can_read_beside_a_write_in_doubt(&[1, 1, 2, 2]));
    assert!(!can_read_beside_a_write_in_doubt(&[2, 1]));
    assert!(!can_read_beside_a_write_in_doubt(&[3]));
}

#[test]
fn a_stale_read_is_caught_and_shown() {
    let history = History::default();
    history.begin(set(1)).end(Outcome::Written);
    history.begin(set(2)).end(Outcome::Written);
    read(&history, 1);
    let text = history.check().unwrap_err().to_string();
    assert!(text.contains(">> 0..0 ms: Read => Value(Some(1))"), "{text}");
}

#[test]
fn a_withdrawn_write_must_never_show() {
    let history = History::default();
    history.begin(set(1)).withdraw();
    read(&history, 1);
    assert!(history.check().is_err());
}

/// A call, and the steps of a script at which it starts and ends.
type Scripted = (Access, usize, Option<(usize, Outcome)>);

fn some_order_fits(state: Register, rest: &[Scripted]) -> bool {
    rest.iter().all(|call| call.2.is_none())
        || (0..rest.len()).any(|index| {
            let mut others = rest.to_vec();
            let (access, start, end) = others.remove(index);
            others.iter().all(|other| other.2.is_none_or(|(ended, _)| ended > start))
                && state
                    .step(&access, end.as_ref().map(|(_, outcome)| outcome))
                    .is_some_and(|state| some_order_fits(state, &others))
        })
}

#[test]
fn the_search_agrees_with_trying_every_order() {
    let mut verdicts = [0, 0];
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let history = History::<Register>::default();
        let (mut script, mut open) = (Vec::<Scripted>::new(), Vec::new());
        for step in 0..12 {
            let mut value = || rng.u64(..3).checked_sub(1);
            let (first, second) = (value(), value());
            if open.is_empty() || script.len() < 7 && rng.bool() {
                let guard = if rng.bool() { Guard::Always } else { Guard::Is(first) };
                let access = if rng.bool() { Access::Read } else { Access::Write(guard, second) };
                open.push((script.len(), history.begin(access)));
                script.push((access, step, None));
            } else {
                let (index, pending) = open.swap_remove(rng.usize(..open.len()));
                let outcome = match script[index].0 {
                    Access::Read => Outcome::Value(first),
                    Access::Write(Guard::Is(_), _) if rng.bool() => Outcome::GuardFailed,
                    Access::Write(..) => Outcome::Written,
                };
                pending.end(outcome);
                script[index].2 = Some((step, outcome));
            }
        }
        let expected = some_order_fits(Register::default(), &script);
        assert_eq!(history.check().is_ok(), expected, "{script:?}");
        verdicts[usize::from(expected)] += 1;
    }
    assert!(verdicts.iter().all(|count| *count > 300), "{verdicts:?}");
}

fn stat(version: u64, size: u64) -> Stat {
    Stat { version: Version(version), size, ..Stat::default() }
}

fn append(data: &'static str) -> Operation {
    Operation::Write(Transaction::new().append(data))
}

/// Whether a read can show this, after "a" was appended at version 5, and "b" with no reply.
fn can_show(version: u64, data: &'static str) -> bool {
    let history = History::<ObjectState>::default();
    history.begin(append("a")).end(Response::Written(Some(stat(5, 1))));
    history.begin(append("b"));
    let queries = vec![Query::Stat, Query::Data { offset: 0, length: 100 }];
    let answers = vec![Answer::Stat(stat(version, data.len() as u64)), Answer::Data(data.into())];
    history.observe(Moment::now(), Operation::Read(queries), Response::Read(answers));
    history.check().is_ok()
}

#[test]
fn an_object_shows_each_write_once_under_a_rising_version() {
    assert!(can_show(5, "a"));
    assert!(can_show(9, "ab"));
    assert!(!can_show(9, "abb"), "applied twice");
    assert!(!can_show(9, "b"), "an acknowledged write is lost");
    assert!(!can_show(9, "ac"), "other bytes");
    assert!(!can_show(5, "ab"), "the version stood still");
    assert!(!can_show(6, "a"), "the version moved by itself");
}

#[test]
fn only_one_of_two_writes_on_one_version_succeeds() {
    let race = |second: Response| {
        let history = History::<ObjectState>::default();
        history.begin(append("a")).end(Response::Written(Some(stat(1, 1))));
        let swap = || Operation::Write(Transaction::new().check(Check::Version(Version(1))));
        let racers = (history.begin(swap()), history.begin(swap()));
        racers.0.end(Response::Written(Some(stat(2, 1))));
        racers.1.end(second);
        history.check().is_ok()
    };
    assert!(race(Response::Refused(Refusal::CheckFailed(0))));
    assert!(!race(Response::Written(Some(stat(3, 1)))));
}
