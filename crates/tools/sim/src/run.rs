//! One seed, from the founding of its cluster to the last check.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use shoal_io::sim::World;

use crate::cluster::Cluster;
use crate::nemesis::Nemesis;
use crate::plan::{Plan, Scope};
use crate::session::{Application, Pace, Session};
use crate::{audit, trace};

/// Virtual time. Each wait has a limit that says more; this one catches the rest.
const RUN_TIME_MAX: Duration = Duration::from_secs(15 * 60);

/// What a seed did that passed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Covers the time of every call and rare path, and the count of task polls and random draws.
    pub digest: u64,
    pub virtual_ms: u64,
    pub polls: u64,
    pub calls: u64,
    /// Calls that failed, with a fault to excuse them.
    pub setbacks: u64,
    pub rare: BTreeMap<String, u64>,
}

/// Panics if a check fails, or the code under test does.
pub fn simulate(seed: u64, scope: &Scope) -> Report {
    let mut rng = Rng::with_seed(xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()));
    let plan = Plan::draw(&mut rng, scope);
    shoal_io::sim::run(seed, |world| async move {
        trace::start_clock();
        tracing::info!("{plan:?}");
        let (pace, operator) = (Rc::<Pace>::default(), world.host("operator"));
        let story = Box::pin(tell(world.clone(), plan, rng, pace.clone()));
        operator.timeout(RUN_TIME_MAX, story).await.expect("the run comes to an end");
        trace::note(&[world.polls(), world.random_u64()].map(u64::to_le_bytes).concat());
        let (digest, rare) = trace::finish();
        let (calls, setbacks) = (pace.calls.get(), pace.setbacks.get());
        let virtual_ms = world.elapsed().as_millis() as u64;
        Report { digest, virtual_ms, polls: world.polls(), calls, setbacks, rare }
    })
}

async fn tell(world: World, plan: Plan, mut rng: Rng, pace: Rc<Pace>) {
    world.set_latency(plan.latency);
    let workloads: Vec<_> =
        plan.workloads.iter().map(|kind| kind.create(&plan, &mut rng)).collect();
    let cluster = Cluster::build(world.clone(), plan).await;
    let operator = Session::of_operator(&cluster);
    for workload in &workloads {
        workload.prepare(&operator).await;
    }

    tracing::info!("the faults begin");
    let application = |n| Application::new(format!("client-{n}"), &cluster, &pace, &workloads);
    let applications: Vec<_> = (1..=cluster.plan.clients).map(application).collect();
    applications.iter().for_each(Application::restart);
    let nemesis = Nemesis::new(&operator, &applications, &pace);
    nemesis.rage().await;

    tracing::info!("the faults have ended");
    pace.end();
    while applications.iter().any(Application::is_busy) {
        world.sleep(Duration::from_millis(50)).await;
    }
    applications.iter().for_each(|application| world.kill(&application.host()));
    for workload in &workloads {
        workload.relent(&operator).await;
    }
    audit::heal(&cluster).await;

    tracing::info!("the checks begin");
    audit::compare_members(&cluster).await;
    for workload in &workloads {
        workload.verify(&operator).await;
    }
    nemesis.verify().await;
    tracing::info!("everything is deleted");
    for workload in &workloads {
        workload.clear(&operator).await;
    }
    audit::await_emptiness(&cluster).await;
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { digest, virtual_ms, polls, calls, setbacks, .. } = self;
        write!(f, "{calls} calls, of which {setbacks} met a fault; {virtual_ms} virtual ms; ")?;
        write!(f, "{polls} polls; digest {digest:016x}")
    }
}
