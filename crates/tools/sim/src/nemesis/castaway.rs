//! A client is cut off together with a member, and reads from it what the others have overwritten.
//!
//! Neither hears of the new term, so only the member's lack of a lease keeps the read from an answer.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use shoal_client::{Error, Namespace, Options, ReadFrom};

use super::Nemesis;
use crate::history::{History, Moment};
use crate::node::Node;
use crate::register::{Access, Guard, Outcome, Register};

const NAMESPACE: &str = "castaway";
/// Longer than it takes to mark a silent OSD down, and to fill a substitute.
const WRITE_TIME_MAX: Duration = Duration::from_secs(8);
const READ_TIME_MAX: Duration = Duration::from_millis(300);
/// Each asks a member at random.
const READS: usize = 8;

/// The one object that both sides use.
#[derive(Default)]
pub(super) struct Logbook {
    name: OnceCell<String>,
    history: History<Register>,
}

impl Logbook {
    async fn write(&self, objects: &Namespace, name: &str, value: u64) -> Result<(), Error> {
        let pending = self.history.begin(Access::Write(Guard::Always, Some(value)));
        let outcome = objects.write(name, 0, value.to_le_bytes().to_vec()).await;
        match outcome {
            Ok(_) => pending.end(Outcome::Written),
            Err(Error::OutcomeUnknown(_)) => {}
            Err(_) => pending.withdraw(),
        }
        outcome.map(drop)
    }

    async fn read(&self, objects: &Namespace, name: &str) -> Result<(), Error> {
        let start = Moment::now();
        let value = match objects.read(name, 0, 8).await {
            Err(error) if error.is_not_found() => None,
            data => Some(u64::from_le_bytes(data?[..].try_into().expect("a value is whole"))),
        };
        self.history.observe(start, Access::Read, Outcome::Value(value));
        Ok(())
    }
}

impl Nemesis<'_> {
    pub(super) async fn maroon(&self, node: &Rc<Node>) {
        let (cluster, world, logbook) = (self.cluster, &self.cluster.world, &self.logbook);
        // No new term begins on a side that has no monitor.
        let map = cluster.watch.current();
        let mut nodes = [node.clone()].into_iter().chain(cluster.nodes());
        let node = nodes.find(|it| map.monitors().any(|other| other.name != it.name));
        let node = node.expect("there are several nodes");
        let Some(osd) = self.any_osd(&node) else { return };
        let Some(name) = self.name_held_by(NAMESPACE, osd) else { return };
        let name = logbook.name.get_or_init(|| name);

        let host = world.host("castaway");
        let options =
            Options::default().with_timeout(READ_TIME_MAX).with_read_from(ReadFrom::AnyMember);
        let theirs =
            self.operator.client_on(&host, options).namespace(cluster.pool("data"), NAMESPACE);
        let ours = self.operator.data(NAMESPACE);
        let write = async |value| {
            let written =
                cluster.operator().timeout(WRITE_TIME_MAX, logbook.write(&ours, name, value));
            written.await.map(|outcome| self.operator.count(outcome))
        };
        let read = async |_| self.operator.count(logbook.read(&theirs, name).await);
        if write(1).await.is_ok() {
            // This also gives the castaway its map.
            read(0).await;
            tracing::info!("{} is cut off with a client, which reads {name}", node.name);
            let mut others = self.hosts();
            others.retain(|(other, _)| *other != node.name);
            let links = [node.host(), host.clone()]
                .map(|near| others.iter().map(move |far| (near.clone(), &far.1)));
            let links = Vec::from_iter(links.into_iter().flatten());
            links.iter().for_each(|(a, b)| world.partition(a, b));
            if write(2).await.is_ok() {
                join_all((0..READS).map(read)).await;
            }
            links.iter().for_each(|(a, b)| world.heal(a, b));
        }
        world.kill(&host);
    }

    pub(super) async fn verify_logbook(&self) {
        let (objects, logbook) = (self.operator.data(NAMESPACE), &self.logbook);
        let Some(name) = logbook.name.get() else { return };
        let read = logbook.read(&objects, name).await;
        read.unwrap_or_else(|error| panic!("the castaway's object is lost: {error}"));
        logbook.history.check().unwrap_or_else(|why| panic!("the castaway's object: {why}"));
        self.operator.delete_all(objects).await;
    }
}
