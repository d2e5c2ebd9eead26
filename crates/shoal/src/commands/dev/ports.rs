//! Choosing loopback ports that will still be free at the next start.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Context, Result};
use shoal_io::Host;

/// Above the ports that the gateways of all protocols usually take.
const LOWEST: u16 = 11_000;
const EPHEMERAL_FILE: &str = "/proc/sys/net/ipv4/ip_local_port_range";
const EPHEMERAL_START_USUAL: u16 = 32_768;
const CHOICES_MIN: u16 = 1000;
const TRIES_MAX: usize = 1000;

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Hands out each port once.
pub struct FreePorts {
    host: Host,
    range: Range<u16>,
    taken: BTreeSet<u16>,
}

impl FreePorts {
    pub fn new(host: &Host) -> Self {
        let range = choices(&std::fs::read_to_string(EPHEMERAL_FILE).unwrap_or_default());
        Self { host: host.clone(), range, taken: BTreeSet::new() }
    }

    /// Notes an address that a node has, though it may not be listening there now.
    pub fn reserve(&mut self, address: SocketAddr) {
        self.taken.insert(address.port());
    }

    /// At random, so that clusters that start together, or rest, seldom meet.
    pub fn take(&mut self) -> Result<SocketAddr> {
        let Range { start, end } = self.range;
        let draw = |_| start + (self.host.random_u64() % u64::from(end - start)) as u16;
        let is_free =
            |port: &u16| self.taken.insert(*port) && TcpListener::bind(loopback(*port)).is_ok();
        let port = (0..TRIES_MAX).map(draw).find(is_free).map(loopback);
        port.with_context(|| format!("cannot listen on any loopback port from {start} to {end}"))
    }
}

/// Ports below those that the kernel gives to outgoing connections, if it leaves enough.
fn choices(ephemeral: &str) -> Range<u16> {
    let start = ephemeral.split_whitespace().next().and_then(|start| start.parse().ok());
    match start.unwrap_or(EPHEMERAL_START_USUAL) {
        end if end >= LOWEST + CHOICES_MIN => LOWEST..end,
        end if end >= 1024 + CHOICES_MIN => 1024..end,
        _ => LOWEST..EPHEMERAL_START_USUAL,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_come_from_below_the_ephemeral_range() {
        assert_eq!(choices("32768\t60999\n"), 11_000..32_768);
        assert_eq!(choices("9000 65000"), 1024..9000);
        assert_eq!(choices("1024 65535"), 11_000..32_768);
        assert_eq!(choices(""), 11_000..32_768);
    }
}
