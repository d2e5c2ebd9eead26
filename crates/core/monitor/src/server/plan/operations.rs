//! The admin's commands on OSDs, nodes and settings.

use std::collections::BTreeSet;
use std::time::Duration;

use shoal_placement::{
    Candidacy, Change, ClusterMap, Crush, Delta, Node, Osd, OsdId, Policy, Shape, Soundings,
    Standing,
};

use super::{Plan, device_class};
use crate::Force;
use crate::operation::{Operate, Operation, OsdList};
use crate::protocol::Refusal::{self, Conflict, Invalid, NotFound};
use crate::server::wording::{osd_list, quoted, size};

const SETTING_MIN: Duration = Duration::from_secs(1);
const SETTING_MAX: Duration = Duration::from_secs(366 * 24 * 60 * 60);

pub fn find_osds(
    map: &ClusterMap,
    ids: impl IntoIterator<Item = OsdId>,
) -> Result<Vec<&Osd>, Refusal> {
    let ids: BTreeSet<OsdId> = ids.into_iter().collect();
    if ids.is_empty() {
        return Err(Invalid("name at least one OSD".into()));
    }
    let unknown = |id| NotFound(format!("there is no osd.{id}: `shoal osd tree` lists the OSDs"));
    ids.into_iter().map(|id| map.osd(id).ok_or_else(|| unknown(id))).collect()
}

impl<'a> Plan<'a> {
    /// Gives the number of groups that lost their data.
    pub(super) fn operate(&mut self, request: &Operate) -> Result<u32, Refusal> {
        let force = if request.accept_loss { Force::AcceptLoss } else { Force::No };
        let map = self.map;
        let find = |list: &OsdList| find_osds(map, list.osds.iter().copied().map(OsdId));
        let mut policy = map.policy().clone();
        let unknown = || Invalid("the monitors do not know this operation: upgrade them".into());
        match request.operation.as_ref().ok_or_else(unknown)? {
            Operation::Out(list) => self.mark_out(&find(list)?),
            Operation::In(list) => self.mark_in(&find(list)?)?,
            Operation::Reweight(request) => {
                let osd = find_osds(map, [OsdId(request.osd)])?[0];
                self.set_osd(Osd { weight: request.weight, ..osd.clone() });
            }
            Operation::SetClass(request) => {
                let class = device_class(request.class)?;
                for osd in find_osds(map, request.osds.iter().copied().map(OsdId))? {
                    self.set_osd(Osd { class, ..osd.clone() });
                }
            }
            Operation::Drain(list) => self.drain(&find(list)?)?,
            Operation::DrainNode(name) => {
                let node = self.find_node(name)?;
                self.drain(&map.osds().filter(|osd| osd.node == node.id).collect::<Vec<_>>())?;
                self.change_candidacy(node, Candidacy::Candidate, Candidacy::Drained);
            }
            Operation::Remove(list) => {
                let is_kept = |id: &OsdId| !self.state.was_removed(*id);
                let ids: Vec<OsdId> =
                    list.osds.iter().copied().map(OsdId).filter(is_kept).collect();
                if !ids.is_empty() || list.osds.is_empty() {
                    return self.remove_osds(&find_osds(map, ids)?, force);
                }
            }
            Operation::RemoveNode(name) => return self.remove_node(self.find_node(name)?, force),
            Operation::Noout(noout) => policy.noout = *noout,
            Operation::BeginMaintenance(host) => {
                self.check_host(host)?;
                policy.maintenance.insert(host.clone());
            }
            Operation::EndMaintenance(host) => {
                if !policy.maintenance.remove(host) {
                    self.check_host(host)?;
                }
            }
            Operation::OutAfterMs(millis) => policy.out_after = setting(*millis)?,
            Operation::ScrubIntervalMs(millis) => policy.scrub_interval = setting(*millis)?,
        }
        self.set_policy(policy);
        Ok(0)
    }

    pub(super) fn set_policy(&mut self, policy: Policy) {
        if policy != *self.map.policy() {
            self.changes.push(Change::SetPolicy(policy));
        }
    }

    fn set_osd(&mut self, osd: Osd) {
        if self.map.osd(osd.id) != Some(&osd) {
            self.changes.push(Change::SetOsd(osd));
        }
    }

    fn mark_out(&mut self, osds: &[&Osd]) {
        for &osd in osds.iter().filter(|osd| osd.standing != Standing::Replaced) {
            self.set_osd(Osd { standing: Standing::Out, ..osd.clone() });
        }
    }

    fn mark_in(&mut self, osds: &[&Osd]) -> Result<(), Refusal> {
        for &osd in osds {
            if osd.standing == Standing::Replaced {
                return Err(Conflict(format!(
                    "osd.{} has been replaced, and cannot return: add its disk with `shoal osd add`",
                    osd.id
                )));
            }
            self.set_osd(Osd { standing: Standing::In, ..osd.clone() });
            let node = self.map.node(osd.node).expect("a map has the node of every OSD");
            self.change_candidacy(node, Candidacy::Drained, Candidacy::Candidate);
        }
        Ok(())
    }

    fn change_candidacy(&mut self, node: &Node, from: Candidacy, candidacy: Candidacy) {
        if node.candidacy == from {
            self.changes.push(Change::SetNode(Node { candidacy, ..node.clone() }));
        }
    }

    fn drain(&mut self, osds: &[&Osd]) -> Result<(), Refusal> {
        self.mark_out(osds);
        let delta = Delta { epoch: self.map.next_epoch(), changes: self.changes.clone() };
        let after = self.map.apply(&delta).map_err(|error| Invalid(error.to_string()))?;
        let ids: BTreeSet<OsdId> = osds.iter().map(|osd| osd.id).collect();
        let refusal =
            |why| Conflict(format!("cannot drain {}: {why}", osd_list(ids.iter().copied())));
        let mut takers = BTreeSet::new();
        for pool in after.pools() {
            // Groups of a former shape leave by being converted, if they cannot move. So only the
            // new shape must have a place, whether or not it has reached these OSDs yet.
            let Shape { layout, ref rule, .. } = pool.shape;
            let is_awaited = pool.former.is_some() && osds.iter().any(|it| rule.covers(&after, it));
            if is_awaited || pool.pgs().any(|(_, it)| it.targets().any(|it| ids.contains(&it.1))) {
                Crush::new(&after, layout, rule)
                    .map_err(|error| refusal(format!("in pool {:?}, {error}", pool.name)))?;
                takers
                    .extend(rule.weights(&after, layout).into_keys().filter(|&it| after.is_up(it)));
            }
        }
        let space = |osd: &OsdId| self.census.space(*osd);
        let used =
            ids.iter().filter_map(space).fold(0, |sum, it| it.used_bytes.saturating_add(sum));
        // An OSD that has not reported might have any room.
        let room = takers.iter().map(|osd| space(osd).map_or(u64::MAX, |it| it.room_bytes()));
        let room = room.fold(0, u64::saturating_add);
        if used > room && !takers.is_empty() {
            return Err(refusal(format!(
                "{} must move, and the other OSDs have room for {}: add a disk with `shoal osd \
                 add`, or delete data",
                size(used),
                size(room)
            )));
        }
        Ok(())
    }

    fn find_node(&self, name: &str) -> Result<&'a Node, Refusal> {
        self.map.nodes().find(|node| node.name == name).ok_or_else(|| {
            NotFound(format!("there is no node {}: `shoal node ls` shows the nodes", quoted(name)))
        })
    }

    fn check_host(&self, host: &str) -> Result<(), Refusal> {
        self.map.nodes().find(|node| node.host == host).map(drop).ok_or_else(|| {
            NotFound(format!("there is no host {}: `shoal node ls` shows the hosts", quoted(host)))
        })
    }
}

fn setting(millis: u64) -> Result<Duration, Refusal> {
    Some(Duration::from_millis(millis))
        .filter(|duration| (SETTING_MIN..=SETTING_MAX).contains(duration))
        .ok_or_else(|| Invalid("this setting is from one second to one year".into()))
}
