//! Which OSDs a pool may use, and how it spreads over them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{ClusterMap, DeviceClass, Layout, Node, Osd, OsdId, Uuid};

/// What no two members of a placement group share. From the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureDomain {
    /// A device: its slices count as one.
    Osd = 1,
    Host = 2,
    Rack = 3,
}

/// One rack, host or device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Domain<'a> {
    Named(&'a str),
    Sliced(Uuid),
    Whole(OsdId),
}

impl FailureDomain {
    /// The inverse of `domain as u32`, which is what formats hold.
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::Osd, Self::Host, Self::Rack].into_iter().find(|domain| *domain as u32 == code)
    }

    pub(crate) fn of<'a>(self, map: &'a ClusterMap, osd: &Osd) -> Domain<'a> {
        match self {
            Self::Osd => osd.device.map_or(Domain::Whole(osd.id), Domain::Sliced),
            Self::Host => Domain::Named(&map.nodes[&osd.node].host),
            Self::Rack => Domain::Named(&map.nodes[&osd.node].rack),
        }
    }
}

/// A part of the hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subtree {
    Rack(String),
    Host(String),
}

impl Subtree {
    pub fn contains(&self, node: &Node) -> bool {
        match self {
            Self::Rack(name) => node.rack == *name,
            Self::Host(name) => node.host == *name,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub failure_domain: FailureDomain,
    /// Any class, if none.
    pub class: Option<DeviceClass>,
    /// The whole cluster, if none.
    pub under: Option<Subtree>,
    /// Hard disks get only the shards for which flash has no failure domain.
    pub prefers_flash: bool,
}

impl Rule {
    /// Any OSD will do.
    pub fn new(failure_domain: FailureDomain) -> Self {
        Self { failure_domain, class: None, under: None, prefers_flash: false }
    }

    /// Whether `osd` is of the class, and in the subtree.
    pub fn covers(&self, map: &ClusterMap, osd: &Osd) -> bool {
        self.class.is_none_or(|class| class == osd.class)
            && self.under.as_ref().is_none_or(|under| under.contains(&map.nodes[&osd.node]))
    }

    /// The OSDs that may be given shards, and the weight that each has for this rule. They are
    /// covered, in, and have a weight of their own.
    pub fn weights(&self, map: &ClusterMap, layout: Layout) -> BTreeMap<OsdId, u32> {
        let fit = || map.osds().filter(|it| it.is_in() && it.weight > 0 && self.covers(map, it));
        let flash = || fit().filter(|osd| osd.class.is_flash());
        let own = |osd: &Osd| (osd.id, osd.weight);
        let lightest = self.prefers_flash.then(|| flash().map(|osd| osd.weight).min());
        let Some(lightest) = lightest.flatten() else { return fit().map(own).collect() };

        let domain = |osd| self.failure_domain.of(map, osd);
        let served: BTreeSet<_> = flash().filter(|osd| osd.is_up).map(domain).collect();
        let is_short = served.len() < layout.width();
        let disks = || {
            fit().filter(|&osd| is_short && !osd.class.is_flash() && !served.contains(&domain(osd)))
        };
        // Together they weigh so little that what flash there is keeps a shard of every group.
        let total: u64 = disks().map(|osd| u64::from(osd.weight)).sum();
        // Flash that is only down is waited for, and the disks are there to substitute for it.
        let only_stand_by = flash().map(domain).collect::<BTreeSet<_>>().len() >= layout.width();
        let lightest = if only_stand_by { 0 } else { lightest };
        let scaled = |osd: &Osd| {
            let weight =
                u64::from(osd.weight) * u64::from(lightest) / total / layout.width() as u64;
            (osd.id, (weight as u32).max(1))
        };
        flash().map(own).chain(disks().map(scaled)).collect()
    }
}
