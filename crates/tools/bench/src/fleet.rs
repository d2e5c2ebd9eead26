//! A run's connections to the lanes of every node.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use serde::de::DeserializeOwned;
use shoal_io::{Address, Host};
use shoal_placement::ClusterMap;
use shoal_wire::{Body, Caller, Endpoint, Service};

use crate::Error;
use crate::driver::Order;
use crate::protocol::{ASK, Request};
use crate::usage::Sample;

/// Beyond the time that a request itself names.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Fleet {
    lanes: Vec<Lane>,
    /// Why each lane that is left out could not be reached.
    pub absences: Vec<String>,
}

pub(crate) struct Lane {
    pub node: String,
    /// The same for nodes under one kernel, whatever the map calls their hosts.
    pub machine: String,
    pub process: u64,
    /// Their classes, by id.
    pub osds: BTreeMap<u32, String>,
    is_first: bool,
    clock: Host,
    caller: Caller,
}

impl Fleet {
    pub async fn reach(endpoint: &Endpoint, map: &ClusterMap) -> Self {
        let mut wanted = BTreeMap::<_, BTreeMap<_, _>>::new();
        wanted.extend(map.nodes().map(|node| ((node.id, 0), BTreeMap::new())));
        for osd in map.osds().filter(|osd| osd.is_up) {
            let Some(address) = osd.address else { continue };
            wanted
                .entry((osd.node, address.lane))
                .or_default()
                .insert(osd.id.0, osd.class.to_string());
        }
        let nodes: BTreeMap<_, _> = map.nodes().map(|node| (node.id, node)).collect();
        let lanes = wanted
            .into_iter()
            .filter_map(|((node, lane), osds)| Some((*nodes.get(&node)?, lane, osds)));
        let lanes = lanes.map(async |(node, lane, osds)| {
            let connection =
                endpoint.connect(Address::new(node.address, lane), Service::Bench).await;
            let failed = |error: shoal_wire::Error| Error::Node {
                node: node.name.clone(),
                cause: error.to_string(),
            };
            let mut lane = Lane {
                node: node.name.clone(),
                machine: String::new(),
                process: 0,
                osds,
                is_first: lane == 0,
                clock: endpoint.host().clone(),
                caller: Caller::new(endpoint.host(), connection.map_err(failed)?),
            };
            let sample: Sample = lane.ask(&Request::Sample).await?;
            (lane.process, lane.machine) = (sample.process, sample.machine);
            Ok::<_, Error>(lane)
        });
        let mut fleet = Self::default();
        for lane in join_all(lanes).await {
            match lane {
                Ok(lane) => fleet.lanes.push(lane),
                Err(error) => fleet.absences.push(error.to_string()),
            }
        }
        fleet
    }

    pub fn node_names(&self) -> Vec<String> {
        self.nodes().map(|lane| lane.node.clone()).collect()
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter()
    }

    /// One lane of each.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes().filter(|lane| lane.is_first)
    }

    /// In the order of the lanes.
    pub(crate) async fn sample(&self) -> Result<Vec<Sample>, Error> {
        try_join_all(self.lanes().map(|lane| lane.ask(&Request::Sample))).await
    }
}

impl Lane {
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        let failed = |cause: String| Error::Node { node: self.node.clone(), cause };
        let head = serde_json::to_vec(request).expect("a request is valid JSON");
        let call = self.caller.call(ASK, head.into(), Body::new());
        let patience = match request {
            Request::Exercise { duration_ms, .. }
            | Request::Probe { duration_ms, .. }
            | Request::Obey(Order::Load { duration_ms, .. }) => {
                4 * PATIENCE + Duration::from_millis(*duration_ms)
            }
            // These take as long as there is data, and each of their own requests has a limit.
            Request::Obey(_) => crate::job::DURATION_MAX,
            _ => PATIENCE,
        };
        let reply = match self.clock.timeout(patience, call).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(shoal_wire::Error::Rejected(text))) => return Err(failed(text)),
            Ok(Err(error)) => return Err(failed(error.to_string())),
            Err(_) => return Err(failed(format!("no answer within {} s", patience.as_secs()))),
        };
        serde_json::from_slice(&reply.head)
            .map_err(|error| failed(format!("a malformed answer: {error}")))
    }
}
