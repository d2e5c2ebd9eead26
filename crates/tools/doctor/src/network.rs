//! The interface that carries a node's traffic, and the cards beneath it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::finding::{Check, Finding, list};
use crate::tree::Tree;

/// Two hard disks fill anything slower.
const SPEED_MBIT_MIN: u32 = 10_000;
/// The kernel's own bound on VLANs, bridges and bonds on top of one another.
const NESTING_MAX: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub name: String,
    pub mtu: u32,
    /// Of its cards together, if they say.
    pub speed_mbit: Option<u32>,
}

pub fn check(tree: &Tree, address: Option<IpAddr>) -> (Option<Link>, Finding) {
    let (check, interfaces) = (Check("link"), tree.join("sys/class/net"));
    let Some(address) = address.map(|address| address.to_canonical()) else {
        let mut cards = interfaces.children("");
        cards.retain(|card| card.has("device") && card.is("operstate", "up"));
        return (None, judge(check, &cards));
    };
    if address.is_loopback() {
        return (None, check.ok("the node listens on loopback"));
    }
    let name = match address {
        IpAddr::V4(address) => interface_v4(tree, address),
        IpAddr::V6(address) => interface_v6(tree, address),
    };
    let Some(name) = name else {
        return (None, check.unknown(format!("no interface is known to have {address}")));
    };
    let interface = interfaces.join(&name);
    let cards = cards_beneath(&interfaces, &name, NESTING_MAX);
    let speed_mbit = cards.iter().filter_map(speed_mbit).reduce(u32::saturating_add);
    (interface.number("mtu").map(|mtu| Link { name, mtu, speed_mbit }), judge(check, &cards))
}

fn judge(check: Check, cards: &[Tree]) -> Finding {
    let faults: Vec<_> = cards.iter().filter_map(fault).collect();
    if !faults.is_empty() {
        return check.warn(
            list(faults),
            "Check the cable, the switch's port and `ethtool CARD`. Give the cluster links of \
             10 Gbit/s or more",
        );
    }
    let speed = |card| Some(format!("{} runs at {} Mbit/s", Tree::name(card), speed_mbit(card)?));
    match list(cards.iter().filter_map(speed)) {
        speeds if speeds.is_empty() => check.unknown("no network card tells its speed"),
        speeds => check.ok(speeds),
    }
}

fn fault(card: &Tree) -> Option<String> {
    let name = card.name();
    if card.is("operstate", "down") {
        Some(format!("{name} is down"))
    } else if card.is("duplex", "half") {
        Some(format!("{name} is half duplex"))
    } else {
        let speed = speed_mbit(card).filter(|speed| *speed < SPEED_MBIT_MIN)?;
        Some(format!("{name} runs at only {speed} Mbit/s"))
    }
}

/// A card that does not know says -1.
fn speed_mbit(card: &Tree) -> Option<u32> {
    card.number::<i32>("speed")?.try_into().ok().filter(|speed| *speed > 0)
}

fn cards_beneath(interfaces: &Tree, name: &str, depth: usize) -> Vec<Tree> {
    let interface = interfaces.join(name);
    if interface.has("device") {
        return vec![interface];
    }
    let entries: Vec<_> = interface.children("").iter().map(Tree::name).collect();
    let lower = entries.iter().filter(|_| depth > 0).filter_map(|it| it.strip_prefix("lower_"));
    lower.flat_map(|name| cards_beneath(interfaces, name, depth - 1)).collect()
}

/// That of the narrowest route that holds the address, which is its own subnet's.
fn interface_v4(tree: &Tree, address: Ipv4Addr) -> Option<String> {
    let (table, address) = (tree.text("proc/net/route")?, u32::from_ne_bytes(address.octets()));
    let routes = table.lines().filter_map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        let number = |column: usize| u32::from_str_radix(words.get(column)?, 16).ok();
        let (destination, mask) = (number(1)?, number(7)?);
        (address & mask == destination).then_some((mask.count_zeros(), words[0]))
    });
    routes.min_by_key(|(width, _)| *width).map(|(_, name)| name.into())
}

fn interface_v6(tree: &Tree, address: Ipv6Addr) -> Option<String> {
    let (table, digits) = (tree.text("proc/net/if_inet6")?, format!("{:032x}", address.to_bits()));
    table.lines().find(|line| line.starts_with(&digits))?.split_whitespace().last().map(Into::into)
}
