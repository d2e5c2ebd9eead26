//! Works out what a command does to the state, or why it is refused. No I/O.

mod addresses;
mod batch;
mod credentials;
mod operations;
mod pools;
mod records;
mod removal;
mod upgrade;

use std::net::SocketAddr;

use shoal_io::Address;
use shoal_placement::{
    Candidacy, Change, ClusterMap, Delta, DeviceClass, Epoch, Floor, Holder, Levels, Node, NodeId,
    Osd, OsdAddress, OsdId, Policy, PoolId, Rights,
};
use shoal_wire::{Identity, JoinSecret};

use self::batch::Effects;
pub use self::batch::{Batch, Boarding};
pub use self::operations::find_osds;
pub use self::pools::describe_shortfall;
pub use self::records::mark_down;
use super::census::Census;
use super::permission::require_node;
use crate::protocol::Refusal::{self, Conflict, Denied, Invalid, NotFound};
use crate::protocol::{BootOsds, Command, Join, RegisterOsd, uuid};
use crate::raft::{Counters, Receipt, State, Update};
use crate::{ADMIN, Error, FOUNDER, NodeSpec, this_release};

// Every reactor holds the whole map.
const NODES_MAX: usize = 4096;
const OSDS_MAX: usize = 32_768;

const HOST_NAME_BYTES_MAX: usize = 253;

/// The update that carries out an authorised command.
pub fn update(
    state: &State,
    census: &Census,
    caller: &Identity,
    request: &[u8],
    command: &Command,
) -> Result<Update, Refusal> {
    let mut plan = Plan::new(state, census);
    let node = || calling_node(&state.map, caller);
    let value = match command {
        Command::Join(join) => {
            let node = plan.join(join)?;
            plan.note_release(node, &join.release).map(|()| node.0)?
        }
        Command::Announce(release) => plan.note_release(node()?.id, release).map(|()| 0)?,
        Command::Finalize(request) => plan.finalize(request).map(|()| 0)?,
        Command::Move(to) => plan.move_node(node()?, to).map(|()| 0)?,
        Command::RegisterOsd(osd) => plan.register_osd(node()?, osd)?.0,
        Command::BootOsds(osds) => {
            plan.boot_osds(node()?, osds).map(|it| plan.take(it)).map(|()| 0)?
        }
        Command::CreatePool(pool) => plan.create_pool(pool)?.0,
        Command::SetPool(pool) => plan.set_pool(pool).map(|()| 0)?,
        Command::ConvertPool(pool) => plan.convert_pool(pool).map(|()| 0)?,
        Command::RemovePool(pool) => plan.remove_pool(PoolId(*pool)).map(|()| 0)?,
        Command::Propose(propose) => {
            plan.propose(node()?, propose).map(|it| plan.take(it)).map(|()| 0)?
        }
        Command::Fence(fence) => plan.fence(fence).map(|()| 0)?,
        Command::Operate(request) => plan.operate(request)?,
        Command::Admit(admit) => plan.admit(admit).map(|()| 0)?,
        Command::Revoke(name) => plan.revoke(name).map(|()| 0)?,
        Command::Record(_) => 0,
        Command::Scrub(()) => {
            plan.changes.push(Change::SetScrubRequested(state.map.next_epoch()));
            0
        }
    };
    let mut update = enact(state, plan.changes)?;
    update.counters = plan.counters;
    if needs_receipt(command) {
        let epoch = state.epoch_after(&update).0;
        update.receipts.push(Receipt { request: request.into(), epoch, value });
    }
    Ok(update)
}

/// A proposal that is sent again finds a higher term, so it need not crowd out other receipts.
/// An announcement is judged anew each time.
fn needs_receipt(command: &Command) -> bool {
    !matches!(command, Command::Propose(_) | Command::Announce(_))
}

fn calling_node<'a>(map: &'a ClusterMap, caller: &Identity) -> Result<&'a Node, Refusal> {
    let node = require_node(caller, "do this")?;
    map.node(node).ok_or_else(|| NotFound(format!("node {node} has not joined this cluster")))
}

/// The update that makes these changes, with no receipt.
pub fn enact(state: &State, changes: Vec<Change>) -> Result<Update, Refusal> {
    let delta = (!changes.is_empty()).then(|| Delta { epoch: state.map.next_epoch(), changes });
    if let Some(delta) = &delta {
        // An entry that cannot be applied would stop every monitor, at every start.
        state.map.apply(delta).map_err(|error| Invalid(error.to_string()))?;
    }
    Ok(Update {
        base: state.sequence,
        delta: delta.map(|delta| delta.encode().into()),
        counters: state.counters,
        receipts: Vec::new(),
        audit: None,
    })
}

/// Makes `node` the first node and monitor of an empty state.
pub fn found(state: &mut State, node: &NodeSpec, policy: Policy) -> Result<(), Error> {
    if node.candidacy == Candidacy::Never {
        return Err(Error::Invalid("the first node of a cluster must run a monitor".into()));
    }
    let verdict = |refusal: Refusal| refusal.verdict().expect("plans give only verdicts");
    let release = this_release();
    let nodes = Floor { level: release.newest, release: release.name };
    let levels = enact(state, vec![Change::SetLevels(Levels { nodes, ..Levels::default() })]);
    state.apply(levels.map_err(verdict)?).expect("the update was checked against this state");
    let join = update(
        state,
        &Census::default(),
        &Identity::Node(FOUNDER.0),
        &[],
        &Command::Join(node.into()),
    );
    state.apply(join.map_err(verdict)?).expect("the update was checked against this state");
    let admin = Change::Admit(ADMIN.into(), Holder { since: Epoch(0), rights: Rights::admin() });
    let first =
        enact(state, vec![Change::SetMonitors([FOUNDER].into()), Change::SetPolicy(policy), admin]);
    state.apply(first.map_err(verdict)?).expect("the update was checked against this state");
    Ok(())
}

struct Plan<'a> {
    state: &'a State,
    census: &'a Census,
    map: &'a ClusterMap,
    counters: Counters,
    changes: Vec<Change>,
}

impl<'a> Plan<'a> {
    fn new(state: &'a State, census: &'a Census) -> Self {
        Self { state, census, map: &state.map, counters: state.counters, changes: Vec::new() }
    }

    fn take(&mut self, effects: Effects) {
        self.changes.extend(effects.into_changes(self.map));
    }

    fn join(&mut self, join: &Join) -> Result<NodeId, Refusal> {
        check_name("node", &join.name, HOST_NAME_BYTES_MAX)?;
        check_name("host", &join.host, HOST_NAME_BYTES_MAX)?;
        check_name("rack", &join.rack, HOST_NAME_BYTES_MAX)?;
        let uuid = uuid(&join.uuid)?;
        let known = self.map.nodes().find(|node| node.uuid == uuid);
        let secret = join.secret[..].try_into().map_err(|_| Refusal::malformed("secret"))?;
        let secret_hash = Some(JoinSecret(secret).hash());
        // All the rest of a join can be read in the map.
        if let Some(known) = known.filter(|known| known.secret_hash != secret_hash) {
            return Err(Denied(format!(
                "node {} joined with this uuid and another secret: put its joiner.toml back, or \
                 join from an empty directory",
                known.id
            )));
        }
        let id = match known {
            Some(known) => known.id,
            None => NodeId(next_id(
                &mut self.counters.node,
                self.map.nodes().len(),
                NODES_MAX,
                "nodes",
            )?),
        };
        let node = Node {
            id,
            uuid,
            name: join.name.clone(),
            host: join.host.clone(),
            rack: join.rack.clone(),
            address: join.address.parse().map_err(|_| Refusal::malformed("address"))?,
            cluster_address: join.cluster_address.as_deref().map(addresses::parse).transpose()?,
            secret_hash,
            candidacy: if join.monitor_candidate { Candidacy::Candidate } else { Candidacy::Never },
        };
        let drained = Node { candidacy: Candidacy::Drained, ..node.clone() };
        if known == Some(&node) || known == Some(&drained) {
            return Ok(id);
        }
        if self.map.is_monitor(id) || self.map.osds().any(|osd| osd.node == id) {
            return Err(Conflict(format!(
                "this is node {id}, which has joined with another name, host, rack or address \
                 and is in use: start it as it was"
            )));
        }
        if node.candidacy == Candidacy::Candidate {
            check_reachable(node.address)?;
        }
        self.map
            .nodes()
            .filter(|other| other.id != id)
            .try_for_each(|other| check_apart(&node, other))?;
        addresses::check_cluster_address(self.map, &node)?;
        self.changes.push(Change::SetNode(node));
        Ok(id)
    }

    fn register_osd(&mut self, node: &Node, register: &RegisterOsd) -> Result<OsdId, Refusal> {
        let uuid = uuid(&register.uuid)?;
        if let Some(known) = self.map.osds().find(|osd| osd.uuid == uuid) {
            return check_owner(node, known).map(|()| known.id);
        }
        let class = device_class(register.class)?;
        if register.capacity_bytes == 0 {
            return Err(Invalid("an OSD cannot have a capacity of zero".into()));
        }
        let device = register.device.as_deref().map(crate::protocol::uuid).transpose()?;
        let slices = self.map.osds().filter(|osd| device.is_some() && osd.device == device);
        let mut hosts = slices.filter_map(|osd| Some((osd.id, &self.map.node(osd.node)?.host)));
        if let Some((other, host)) = hosts.find(|(_, host)| **host != node.host) {
            return Err(Conflict(format!(
                "this is a slice of the same device as osd.{other}, which is on host {host:?}: \
                 remove that OSD, or format the device anew"
            )));
        }
        let id = OsdId(next_id(&mut self.counters.osd, self.map.osds().len(), OSDS_MAX, "OSDs")?);
        self.changes.push(Change::SetOsd(Osd {
            device,
            ..Osd::new(id, uuid, node.id, class, register.capacity_bytes)
        }));
        if let Some(old) = register.replaces {
            self.replace_osd(node, OsdId(old), id)?;
        }
        Ok(id)
    }

    fn boot_osds(&self, node: &Node, request: &BootOsds) -> Result<Effects, Refusal> {
        let mut effects = Effects::default();
        for boot in &request.boots {
            let id = OsdId(boot.osd);
            if self.state.was_removed(id) {
                return Err(NotFound(format!(
                    "osd.{id} has been removed from the cluster: take its disk out of this node, \
                     or empty it and add it with `shoal osd add`"
                )));
            }
            let osd = self
                .map
                .osd(id)
                .ok_or_else(|| NotFound(format!("this cluster has no osd.{id}")))?;
            check_owner(node, osd)?;
            if osd.uuid != uuid(&boot.uuid)? {
                return Err(Conflict(format!(
                    "this disk is not osd.{id}, whose uuid is {}: put that disk back, or add this \
                     one as a new OSD",
                    osd.uuid
                )));
            }
            if effects.boots.contains_key(&id) {
                return Err(Invalid(format!(
                    "osd.{id} is booted twice: is one disk a copy of another?"
                )));
            }
            let Address { socket, lane } =
                boot.address.parse().map_err(|_| Refusal::malformed("address"))?;
            check_reachable(socket)?;
            effects.boots.insert(id, OsdAddress { socket, lane });
        }
        Ok(effects)
    }
}

pub fn no_pool(pool: PoolId) -> Refusal {
    NotFound(format!("there is no pool {pool}: `shoal pool ls` lists those there are"))
}

fn next_id(counter: &mut u32, count: usize, count_max: usize, what: &str) -> Result<u32, Refusal> {
    let next = counter.checked_add(1).filter(|_| count < count_max);
    *counter = next.ok_or_else(|| Conflict(format!("a cluster has at most {count_max} {what}")))?;
    Ok(*counter)
}

fn check_name(what: &str, name: &str, bytes_max: usize) -> Result<(), Refusal> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if name.len() <= bytes_max
        && name.starts_with(char::is_alphanumeric)
        && name.chars().all(allowed)
    {
        return Ok(());
    }
    let shown: String = name.chars().take(bytes_max + 1).collect();
    Err(Invalid(format!(
        "{shown:?} cannot name a {what}: use 1 to {bytes_max} ASCII letters, digits, '.', '_' or \
         '-', beginning with a letter or a digit"
    )))
}

fn check_reachable(address: SocketAddr) -> Result<(), Refusal> {
    if address.ip().is_unspecified() || address.port() == 0 {
        return Err(Invalid(format!(
            "other nodes cannot connect to {address}: give this host's own address and port"
        )));
    }
    Ok(())
}

fn check_apart(node: &Node, other: &Node) -> Result<(), Refusal> {
    let Node { name, host, rack, address, .. } = other;
    let candidates = [node, other].iter().all(|it| it.candidacy == Candidacy::Candidate);
    Err(Conflict(if node.name == *name {
        format!("the cluster already has a node named {name:?}: choose another name")
    } else if node.host == *host && node.rack != *rack {
        format!("host {host:?} is in rack {rack:?}, not {:?}: give that rack", node.rack)
    } else if candidates && node.address == *address {
        format!("{address} is the address of node {name:?}: choose another port")
    } else {
        return Ok(());
    }))
}

pub fn check_owner(node: &Node, osd: &Osd) -> Result<(), Refusal> {
    if osd.node != node.id {
        return Err(Denied(format!(
            "osd.{} belongs to node {}, not to node {}",
            osd.id, osd.node, node.id
        )));
    }
    Ok(())
}

fn device_class(code: u32) -> Result<DeviceClass, Refusal> {
    DeviceClass::from_code(code).ok_or_else(|| Refusal::malformed("device class"))
}
