//! Slows those who keep trying to log in.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use shoal_io::Instant;

const FREE_TRIES: u32 = 5;
const DELAY_MAX: Duration = Duration::from_secs(60);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15 * 60);
/// Further sources share one count.
const SOURCES_MAX: usize = 4096;

/// For each source, its tries since its last success, and when the next may come.
#[derive(Default)]
pub struct Throttle(BTreeMap<Option<IpAddr>, (u32, Instant)>);

impl Throttle {
    /// Counts a try before its outcome is known, so that many at once gain nothing. The error is
    /// how long to wait.
    pub fn admit(&mut self, address: IpAddr, now: Instant) -> Result<(), Duration> {
        self.0.retain(|_, (_, next)| now < *next + FORGOTTEN_AFTER);
        let source = Some(source(address));
        let source = source.filter(|_| self.0.len() < SOURCES_MAX || self.0.contains_key(&source));
        let (tries, next) = self.0.entry(source).or_insert((0, now));
        if now < *next {
            return Err(*next - now);
        }
        *tries = tries.saturating_add(1);
        let delay = tries.checked_sub(FREE_TRIES).map(|over| Duration::from_secs(1 << over.min(8)));
        *next = now + delay.unwrap_or_default().min(DELAY_MAX);
        Ok(())
    }

    pub fn forgive(&mut self, address: IpAddr) {
        self.0.remove(&Some(source(address)));
    }
}

/// One host of IPv6 has a whole /64 to choose from.
fn source(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(full) => Ipv6Addr::from_bits(full.to_bits() >> 64 << 64).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn the_wait_doubles_after_five_tries_up_to_a_minute() {
        let (mut throttle, mut now) = (Throttle::default(), Instant::default());
        let mut waits = Vec::new();
        for _ in 0..13 {
            if let Err(wait) = throttle.admit(address("192.0.2.1"), now) {
                waits.push(wait.as_secs());
                now += wait;
                throttle.admit(address("192.0.2.1"), now).unwrap();
            }
        }
        assert_eq!(waits, [1, 2, 4, 8, 16, 32, 60, 60]);
        assert_eq!(throttle.admit(address("192.0.2.2"), now), Ok(()));
        throttle.forgive(address("192.0.2.1"));
        assert_eq!(throttle.admit(address("192.0.2.1"), now), Ok(()));
    }

    #[test]
    fn changing_addresses_gains_little() {
        let admitted = |addresses: &mut dyn Iterator<Item = IpAddr>| {
            let mut throttle = Throttle::default();
            addresses.filter(|it| throttle.admit(*it, Instant::default()).is_ok()).count()
        };
        assert_eq!(admitted(&mut (0..50).map(|n| address(&format!("2001:db8::{n}")))), 5);
        let mut crowd = (0..5000).map(|n| address(&format!("2001:db8:{n}::1")));
        assert_eq!(admitted(&mut crowd), SOURCES_MAX + 5);
    }
}
