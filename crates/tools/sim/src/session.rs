//! The clients' side: their processes, their pace, and which errors they may meet.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::join_all;
use shoal_client::{Client, Error, Namespace, Options, ReadFrom, Refusal, Transaction};
use shoal_io::Host;
use shoal_monitor::Monitors;
use shoal_wire::Endpoint;
use tokio::sync::Notify;

use crate::cluster::Cluster;
use crate::plan::pick;
use crate::workload::Workload;
use crate::{FaultKind, trace};

/// Calls are what a seed costs, so they come in bursts, mostly around the faults.
const REST_MS_MAX: u64 = 2500;
const SLACK_REST_MS_MAX: u64 = 20_000;
const BURST_TURNS_MAX: u32 = 8;

/// What all clients share.
#[derive(Default)]
pub(crate) struct Pace {
    is_slack: Cell<bool>,
    is_over: Cell<bool>,
    rush: Notify,
    pub calls: Cell<u64>,
    pub setbacks: Cell<u64>,
}

impl Pace {
    /// Wakes the clients that rest, so that calls are in flight.
    pub fn rush(&self) {
        self.rush.notify_waiters();
    }

    /// For the faults that outlast the storm. Each still wakes the clients when it ends.
    pub fn slacken(&self) {
        self.is_slack.set(true);
    }

    pub fn end(&self) {
        self.is_over.set(true);
        self.rush();
    }
}

/// An error that some fault can excuse.
#[derive(Debug)]
pub(crate) enum Setback {
    Unavailable(String),
    Full(String),
    Damaged(String),
}

/// One user of one client.
pub(crate) struct Session {
    pub host: Host,
    pub client: Client,
    pub cluster: Rc<Cluster>,
    options: Options,
    pace: Rc<Pace>,
    turns_left: Cell<u32>,
}

fn endpoint(cluster: &Cluster, host: &Host) -> Endpoint {
    Endpoint::new(host, cluster.client_credential.clone(), cluster.plan.mode)
}

fn connect(cluster: &Cluster, host: &Host, options: Options) -> Client {
    let endpoint = endpoint(cluster, host);
    let monitors = Monitors::new(host, &endpoint, cluster.site.addresses.borrow().clone());
    Client::attach(endpoint, monitors, options)
}

impl Session {
    /// On the operator's host, for setting up and for checking.
    pub fn of_operator(cluster: &Rc<Cluster>) -> Self {
        let (host, (pace, turns_left)) = (cluster.operator().clone(), Default::default());
        let options = Options::default();
        let client = connect(cluster, &host, options);
        Self { host, client, cluster: cluster.clone(), options, pace, turns_left }
    }

    /// The same user, with turns of its own.
    pub fn fork(&self) -> Self {
        let (host, client, cluster) =
            (self.host.clone(), self.client.clone(), self.cluster.clone());
        let (options, pace) = (self.options, self.pace.clone());
        Self { host, client, cluster, options, pace, turns_left: Cell::default() }
    }

    pub fn endpoint(&self) -> Endpoint {
        endpoint(&self.cluster, &self.host)
    }

    /// One that can be fenced without harm to the other sessions.
    pub fn another_client(&self) -> Client {
        self.client_on(&self.host, self.options)
    }

    pub fn client_on(&self, host: &Host, options: Options) -> Client {
        connect(&self.cluster, host, options)
    }

    pub fn rng(&self) -> Rng {
        Rng::with_seed(self.host.random_u64())
    }

    pub fn data(&self, namespace: &'static str) -> Namespace {
        self.client.namespace(self.cluster.pool("data"), namespace)
    }

    pub fn meta(&self, namespace: &'static str) -> Namespace {
        self.client.namespace(self.cluster.pool("meta"), namespace)
    }

    /// Waits until the next call is due. False once the faults have ended.
    pub async fn next_turn(&self) -> bool {
        let mut rng = self.rng();
        if let Some(left) = self.turns_left.get().checked_sub(1) {
            self.turns_left.set(left);
            self.host.sleep(Duration::from_millis(pick(&mut rng, &[0, 0, 1, 3, 10, 60]))).await;
        } else if !self.pace.is_over.get() {
            let ms_max = if self.pace.is_slack.get() { SLACK_REST_MS_MAX } else { REST_MS_MAX };
            let rest = Duration::from_millis(rng.u64(..ms_max));
            let _ = self.host.timeout(rest, self.pace.rush.notified()).await;
            self.turns_left.set(rng.u32(..BURST_TURNS_MAX));
        }
        !self.pace.is_over.get()
    }

    /// Counts a call of the client library. Panics at an error that no fault of this run excuses.
    pub fn count(&self, outcome: Result<(), Error>) {
        self.count_any(outcome.map_err(|error| match error {
            Error::Unavailable(why) | Error::OutcomeUnknown(why) => Setback::Unavailable(why),
            Error::Refused(Refusal::Full(why)) => Setback::Full(why),
            Error::Refused(Refusal::Damaged(why)) => Setback::Damaged(why),
            error => panic!("a sound request fails: {error}"),
        }));
    }

    /// The same, for a layer with errors of its own.
    pub fn count_any(&self, outcome: Result<(), Setback>) {
        trace::note(&[outcome.is_ok().into()]);
        self.pace.calls.update(|calls| calls + 1);
        let Err(setback) = outcome else { return };
        self.pace.setbacks.update(|setbacks| setbacks + 1);
        let plan = &self.cluster.plan;
        let (is_excused, why) = match &setback {
            Setback::Unavailable(why) => (!plan.faults.is_empty(), why),
            Setback::Full(why) => (plan.is_cramped() || plan.has(FaultKind::FullDisk), why),
            Setback::Damaged(why) => (plan.may_rot() || plan.has(FaultKind::IoError), why),
        };
        assert!(is_excused, "no fault of this run excuses {setback:?}");
        tracing::debug!("a call fails: {why}");
    }

    /// Makes a write that is safe to repeat, after the faults. A clock that was ahead leaves groups
    /// with stamps from the future, so a first try that a new term interrupts has no known outcome.
    pub async fn insist<T>(&self, write: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
        let plan = &self.cluster.plan;
        let had_wrong_clocks = plan.has(FaultKind::Skew) || plan.has(FaultKind::WallJump);
        match write().await {
            Err(Error::OutcomeUnknown(why)) if had_wrong_clocks && why.contains("remembers") => {
                write().await
            }
            outcome => outcome,
        }
    }

    pub async fn delete_all(&self, objects: Namespace) {
        let names = list(&objects).await.expect("a healed cluster lists its objects");
        let deletions = names.iter().map(async |name| {
            self.insist(async || objects.transact(name, Transaction::new().delete()).await).await
        });
        for deleted in join_all(deletions).await {
            deleted.expect("a healed cluster deletes, even if it is full");
        }
    }
}

pub(crate) async fn list(objects: &Namespace) -> Result<Vec<Bytes>, Error> {
    let (mut listing, mut names) = (objects.list(), Vec::new());
    while let Some(page) = listing.next_page().await? {
        names.extend(page);
    }
    Ok(names)
}

/// A program with one client, and a session for each workload.
pub(crate) struct Application {
    name: String,
    cluster: Rc<Cluster>,
    pace: Rc<Pace>,
    workloads: Vec<Rc<dyn Workload>>,
    host: RefCell<Host>,
    sessions_running: Rc<Cell<usize>>,
}

impl Application {
    pub fn new(
        name: String,
        cluster: &Rc<Cluster>,
        pace: &Rc<Pace>,
        workloads: &[Rc<dyn Workload>],
    ) -> Self {
        Self {
            host: RefCell::new(cluster.world.host(&name)),
            name,
            cluster: cluster.clone(),
            pace: pace.clone(),
            workloads: workloads.to_vec(),
            sessions_running: Rc::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn host(&self) -> Host {
        self.host.borrow().clone()
    }

    pub fn is_busy(&self) -> bool {
        self.sessions_running.get() > 0
    }

    /// Kills it, if it runs, and starts it with a new client.
    pub fn restart(&self) {
        let host = self.cluster.world.restart(&self.host());
        self.host.replace(host.clone());
        let mut rng = Rng::with_seed(host.random_u64());
        let timeout = match self.cluster.plan.faults.is_empty() {
            true => Options::default().timeout,
            // An impatient client keeps testing a cluster that is cut in two.
            false => Duration::from_millis(pick(&mut rng, &[400, 1500, 1500, 60_000])),
        };
        let read_from = pick(&mut rng, &[ReadFrom::Primary, ReadFrom::AnyMember]);
        let options = Options::default().with_timeout(timeout).with_read_from(read_from);
        let client = connect(&self.cluster, &host, options);
        self.sessions_running.set(self.workloads.len());
        for workload in self.workloads.clone() {
            let session = Session {
                host: host.clone(),
                client: client.clone(),
                cluster: self.cluster.clone(),
                options,
                pace: self.pace.clone(),
                turns_left: Cell::default(),
            };
            let running = self.sessions_running.clone();
            let run = async move {
                workload.run(&session).await;
                running.update(|count| count - 1);
            };
            host.spawn(run).detach();
        }
    }
}
