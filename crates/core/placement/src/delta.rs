//! The step from one epoch of the map to the next, and the rules that every map obeys.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{ClusterMap, Epoch, Node, NodeId, Osd, OsdAddress, OsdId, PgId, Pool, PoolId, Term};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delta {
    /// The epoch that it makes.
    pub epoch: Epoch,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Adds or replaces a node.
    SetNode(Node),
    SetMonitors(BTreeSet<NodeId>),
    /// Adds or replaces an OSD. No record changes.
    SetOsd(Osd),
    /// Marks OSDs up at these addresses, and raises the term of all their placement groups.
    BootOsds(Vec<(OsdId, OsdAddress)>),
    CreatePool(Pool),
    SetPool {
        pool: PoolId,
        name: String,
        min_size: u8,
    },
    RemovePool(PoolId),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeltaError {
    #[error("the delta for epoch {delta} does not follow the map of epoch {map}")]
    OutOfOrder { map: Epoch, delta: Epoch },
    #[error("there is no node {0}")]
    UnknownNode(NodeId),
    #[error("there is no osd.{0}")]
    UnknownOsd(OsdId),
    #[error("there is no pool {0}")]
    UnknownPool(PoolId),
    #[error("pool {0} has the id or name of another")]
    DuplicatePool(PoolId),
    #[error("pool {0} has an impossible layout or min_size")]
    BadLayout(PoolId),
    #[error("the record of placement group {0} {1}")]
    BadRecord(PgId, &'static str),
}

impl ClusterMap {
    /// The map that follows this one.
    pub fn apply(&self, delta: &Delta) -> Result<Self, DeltaError> {
        if self.epoch.0.checked_add(1) != Some(delta.epoch.0) {
            return Err(DeltaError::OutOfOrder { map: self.epoch, delta: delta.epoch });
        }
        let mut next = Self { epoch: delta.epoch, ..self.clone() };
        for change in &delta.changes {
            next.change(change)?;
        }
        Ok(next)
    }

    pub(crate) fn change(&mut self, change: &Change) -> Result<(), DeltaError> {
        match change {
            Change::SetNode(node) => {
                Arc::make_mut(&mut self.nodes).insert(node.id, node.clone());
            }
            Change::SetMonitors(monitors) => {
                monitors.iter().try_for_each(|&node| self.check_node(node))?;
                self.monitors.clone_from(monitors);
            }
            Change::SetOsd(osd) => {
                self.check_node(osd.node)?;
                Arc::make_mut(&mut self.osds).insert(osd.id, osd.clone());
            }
            Change::BootOsds(boots) => self.boot(boots)?,
            Change::CreatePool(pool) => {
                if self.pools.contains_key(&pool.id) {
                    return Err(DeltaError::DuplicatePool(pool.id));
                }
                self.check_settings(pool)?;
                self.check_records(pool)?;
                self.pools.insert(pool.id, Arc::new(pool.clone()));
            }
            Change::SetPool { pool, name, min_size } => {
                let old = self.pool(*pool).ok_or(DeltaError::UnknownPool(*pool))?;
                let new = Pool { name: name.clone(), min_size: *min_size, ..old.clone() };
                self.check_settings(&new)?;
                self.pools.insert(new.id, Arc::new(new));
            }
            Change::RemovePool(pool) => {
                self.pools.remove(pool).ok_or(DeltaError::UnknownPool(*pool))?;
            }
        }
        Ok(())
    }

    fn boot(&mut self, boots: &[(OsdId, OsdAddress)]) -> Result<(), DeltaError> {
        for &(id, address) in boots {
            let osd =
                Arc::make_mut(&mut self.osds).get_mut(&id).ok_or(DeltaError::UnknownOsd(id))?;
            osd.is_up = true;
            osd.address = Some(address);
            osd.booted = self.epoch;
        }
        let mut booted: Vec<OsdId> = boots.iter().map(|&(id, _)| id).collect();
        booted.sort_unstable();
        for pool in self.pools.values_mut() {
            Arc::make_mut(pool).groups.raise_terms(&booted, Term(self.epoch.0));
        }
        Ok(())
    }

    fn check_node(&self, node: NodeId) -> Result<(), DeltaError> {
        self.node(node).map(drop).ok_or(DeltaError::UnknownNode(node))
    }

    fn check_settings(&self, pool: &Pool) -> Result<(), DeltaError> {
        if self.pool_by_name(&pool.name).is_some_and(|other| other.id != pool.id) {
            return Err(DeltaError::DuplicatePool(pool.id));
        }
        let layout = pool.layout;
        if !layout.is_valid() || !(layout.k..=layout.k + layout.m).contains(&pool.min_size) {
            return Err(DeltaError::BadLayout(pool.id));
        }
        Ok(())
    }

    fn check_records(&self, pool: &Pool) -> Result<(), DeltaError> {
        for (pg, record) in pool.pgs() {
            let bad = |why| Err(DeltaError::BadRecord(pg, why));
            if record.members.len() != pool.layout.width() {
                return bad("is not as wide as its layout");
            }
            if record.member(record.primary).is_none() {
                return bad("has no primary");
            }
            if record.term.0 > self.epoch.0 {
                return bad("has a term beyond the map's epoch");
            }
            for (position, osd) in record.osds() {
                self.osd(osd).ok_or(DeltaError::UnknownOsd(osd))?;
                if record.position_of(osd) != Some(position) {
                    return bad("names an OSD twice");
                }
            }
        }
        Ok(())
    }
}
