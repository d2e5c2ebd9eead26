//! Whole clusters, through faults.

use std::collections::BTreeSet;

use shoal_sim::campaign::Campaign;

fn campaign() -> Campaign {
    Campaign::new(env!("CARGO_BIN_EXE_shoal-sim"))
}

fn check(seeds: impl Iterator<Item = u64> + Clone + Send) {
    let totals = campaign().run(seeds.clone(), |_, _| {});
    let failures: Vec<_> = totals.failures.iter().map(ToString::to_string).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert_eq!(totals.passed, seeds.count() as u64);
}

#[test]
fn a_cluster_keeps_its_promises_through_any_faults() {
    check(shoal_io::sim::seeds(24));
}

#[test]
fn the_seeds_that_once_failed_pass() {
    // A clock that jumped a month left scrubs overdue.
    check([6, 10, 16].into_iter());
}

#[test]
fn one_seed_gives_one_trace() {
    let run = |seed| campaign().run_seed(seed).unwrap_or_else(|failure| panic!("{failure}"));
    let mut digests = BTreeSet::new();
    for seed in 0..3 {
        let report = run(seed);
        assert_eq!(run(seed), report, "seed {seed} has two histories");
        assert!(digests.insert(report.digest), "seed {seed} has the history of another");
    }
}
