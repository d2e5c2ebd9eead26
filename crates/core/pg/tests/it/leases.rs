use std::time::Duration;

use shoal_pg::{LEASE, Leases, Standing};
use shoal_placement::{Epoch, OsdId, Term};

const HOLDER: OsdId = OsdId(1);
const GRANTOR: OsdId = OsdId(2);

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[test]
fn a_lease_is_timed_from_the_asking_and_needs_the_grantors_map() {
    let mut leases = Leases::new(ms(0));
    assert_eq!(leases.standing(GRANTOR, Epoch(5), ms(10)), Standing::Lapsed);
    leases.hold(GRANTOR, Epoch(5), ms(1000));
    leases.hold(GRANTOR, Epoch(4), ms(900));
    assert_eq!(leases.standing(GRANTOR, Epoch(4), ms(1100)), Standing::NeedsMap);
    assert_eq!(leases.standing(GRANTOR, Epoch(5), ms(1100)), Standing::Held);
    assert_eq!(leases.standing(GRANTOR, Epoch(6), ms(1499)), Standing::Ending);
    assert_eq!(leases.standing(GRANTOR, Epoch(6), ms(1500)), Standing::Lapsed);
}

#[test]
fn a_restarted_grantor_outwaits_any_lease() {
    assert!(Leases::new(ms(7000)).ended_at(Term(9), |_| true) > ms(7000) + LEASE);
}

#[test]
fn a_term_without_the_holder_waits_until_the_lease_ends_or_the_holder_knows() {
    let mut leases = Leases::new(ms(0));
    leases.grant(HOLDER, Epoch(5), Epoch(5), ms(2000));
    let end = leases.ended_at(Term(6), |_| false);
    assert!(end > ms(2000) + LEASE);
    assert!(leases.ended_at(Term(6), |osd| osd == HOLDER) < ms(2000));

    // A grant at the new epoch is useless until the holder has that map, so it adds no wait.
    leases.grant(HOLDER, Epoch(5), Epoch(6), ms(2200));
    assert_eq!(leases.ended_at(Term(6), |_| false), end);
    leases.grant(HOLDER, Epoch(6), Epoch(6), ms(2300));
    assert!(leases.ended_at(Term(6), |_| false) < ms(2000));
}
