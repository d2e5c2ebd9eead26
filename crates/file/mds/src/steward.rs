//! Standing by for every file system, and serving those whose seat this node has taken.
//!
//! No two clocks are compared. A server renews its seat in the catalog, and answers only for a while
//! after each renewal. Another takes the seat once it has seen it unchanged for longer, and fences the old.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_client::{Client, Scope};
use shoal_io::{Address, Host, Instant, Task};
use shoal_table::Shape;
use shoal_wire::{Acceptor, CONNECT_TIMEOUT, Connection, Message};

use crate::limits::{AUTHORITY, LOOKS_BEFORE_TAKING, PULSE};
use crate::protocol::{KIND, Op, Reply, Request};
use crate::server::Server;
use crate::{Catalog, Entry, Error, Fault, FileSystem, Seat};

/// Between looks at a catalog that is empty or out of reach.
const IDLE_PAUSE: Duration = Duration::from_secs(2);

/// For each file system that a node serves. Tests lower them.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Rows that have not changed.
    pub cache_bytes_max: usize,
    /// A checkpoint begins after so many changes, and requests wait at twice as many.
    pub checkpoint_bytes: usize,
    /// Beyond so many, leases are recalled.
    pub leases_max: usize,
    pub shard_rows_max: u64,
}

impl Default for Settings {
    fn default() -> Self {
        let shard_rows_max = Shape::default().shard_rows_max;
        Self {
            cache_bytes_max: 64 << 20,
            checkpoint_bytes: 16 << 20,
            leases_max: 400_000,
            shard_rows_max,
        }
    }
}

#[derive(Clone)]
struct Steward {
    host: Host,
    client: Client,
    address: Address,
    settings: Settings,
    /// By the ids of their file systems.
    servers: Rc<RefCell<BTreeMap<u64, Rc<Server>>>>,
}

enum Watch {
    /// The seat as it was last seen, and how often.
    Standing(Option<Seat>, u32),
    Serving(Task<()>),
}

/// `connections` are those of the file service at `address`.
pub async fn serve(
    host: Host,
    client: Client,
    mut connections: Acceptor,
    address: Address,
    settings: Settings,
) -> Infallible {
    let steward = Steward { host, client, address, settings, servers: Rc::default() };
    let accept = async {
        loop {
            steward.host.spawn(steward.clone().greet(connections.next().await)).detach();
        }
    };
    tokio::select! {
        biased;
        never = accept => never,
        never = steward.stand_by() => never,
    }
}

impl Steward {
    async fn greet(self, connection: Connection) {
        let peer = connection.peer().clone();
        let (sender, mut receiver) = connection.split();
        let Ok(Ok(message)) = self.host.timeout(CONNECT_TIMEOUT, receiver.recv()).await else {
            return;
        };
        let Ok(Request { op: Some(Op::Hello(hello)), .. }) = message.decode() else { return };
        let is_meant = |scope| matches!(scope, Scope::FileSystem(_, id) if id == hello.file_system);
        let right = match self.client.rights(&peer).await {
            Ok(rights) => rights.over_any(is_meant).ok_or(Fault::NotPermitted),
            Err(shoal_client::Error::Refused(_)) => Err(Fault::NotPermitted),
            Err(_) => Err(Fault::NotServed),
        };
        let server = self.servers.borrow().get(&hello.file_system).cloned();
        match (right, server.ok_or(Fault::NotServed)) {
            (Ok(right), Ok(server)) => server.welcome(hello, right, sender, receiver).await,
            (Err(fault), _) | (_, Err(fault)) => {
                sender.send(Message::new(KIND, 0, &Reply::from(fault)))
            }
        }
    }

    async fn stand_by(&self) -> Infallible {
        let (mut watches, mut known) = (BTreeMap::new(), None);
        loop {
            let look = async {
                let catalog = match known.take() {
                    Some(catalog) => catalog,
                    None => Catalog::open(self.host.clone(), self.client.clone()).await?,
                };
                catalog.list().await.map(|entries| (known.insert(catalog), entries))
            };
            let mut pause = IDLE_PAUSE;
            match look.await {
                Ok((catalog, mut entries)) => {
                    entries.retain(|entry| !entry.file_system.is_being_removed);
                    watches.retain(|id, _| entries.iter().any(|entry| entry.file_system.id == *id));
                    for entry in entries {
                        let watch =
                            watches.entry(entry.file_system.id).or_insert(Watch::Standing(None, 0));
                        self.consider(catalog, entry, watch);
                        pause = PULSE;
                    }
                }
                Err(error) => tracing::debug!("cannot look at the file systems: {error}"),
            }
            self.host.sleep(pause).await;
        }
    }

    fn consider(&self, catalog: &Catalog, entry: Entry, watch: &mut Watch) {
        let seat = &entry.file_system.seat;
        let looks = match watch {
            Watch::Serving(task) if !task.is_finished() => return,
            Watch::Standing(seen, looks) if seen == seat => *looks + 1,
            _ => 0,
        };
        if seat.is_some() && looks < LOOKS_BEFORE_TAKING {
            *watch = Watch::Standing(seat.clone(), looks);
            return;
        }
        // A term has an id of its own, so that this node can fence its own earlier one.
        let (steward, catalog) =
            (self.clone(), Catalog { client: self.client.another(), ..catalog.clone() });
        *watch = Watch::Serving(self.host.spawn(async move {
            let name = entry.name.clone();
            if let Err(error) = steward.take_over(&catalog, entry).await {
                tracing::warn!("no longer serving the file system {name}: {error}");
            }
        }));
    }

    async fn take_over(&self, catalog: &Catalog, old: Entry) -> Result<(), Error> {
        let Seat { term, mut writers, .. } = old.file_system.seat.clone().unwrap_or_default();
        let own = Bytes::copy_from_slice(&catalog.client.id().0.to_be_bytes());
        writers.push(own.clone());
        let (socket, lane) = (self.address.socket.to_string(), self.address.lane.into());
        // Only a damaged seat has the last term, and its file system is served all the same.
        let seat = Some(Seat { term: term.wrapping_add(1), pulse: 0, socket, lane, writers });
        let authority = Rc::new(Cell::new(self.host.now() + AUTHORITY));
        let Some(entry) =
            catalog.swap(&old, Some(FileSystem { seat, ..old.file_system.clone() })).await?
        else {
            return Ok(());
        };
        tracing::info!("serving the file system {}", entry.name);
        let (file_system, has_fenced) = (entry.file_system.clone(), Cell::new(false));
        let serve = async {
            catalog.fence_servers(&file_system).await?;
            has_fenced.set(true);
            let server =
                Server::open(catalog, &file_system, self.settings, authority.clone()).await?;
            self.servers.borrow_mut().insert(file_system.id, server.clone());
            let _listing = Listing(self, file_system.id);
            server.run().await
        };
        let Err(error) = tokio::select! {
            biased;
            ended = self.hold(catalog, entry, &authority, || has_fenced.get().then(|| own.clone())) => ended,
            ended = serve => ended,
        };
        // Either the earlier writers are fenced, or this term has written nothing. A successor's
        // fence on this term is later than those that this term raised, and so stands for them.
        let needs_fence = |writer: &Bytes| (*writer == own) == has_fenced.get();
        if let Err(error) = prune_writers(catalog, &old.name, &own, needs_fence).await {
            tracing::debug!("the seat of {} keeps its writers: {error}", old.name);
        }
        Err(error)
    }

    /// `sole_writer` gives this term's id once the others need no more fencing.
    async fn hold(
        &self,
        catalog: &Catalog,
        mut entry: Entry,
        authority: &Cell<Instant>,
        sole_writer: impl Fn() -> Option<Bytes>,
    ) -> Result<Infallible, Error> {
        loop {
            self.host.sleep(PULSE).await;
            let (sent, mut renewed) = (self.host.now(), entry.file_system.clone());
            let seat = renewed.seat.as_mut().expect("it has been taken");
            seat.pulse += 1;
            if let Some(own) = sole_writer() {
                seat.writers = vec![own];
            }
            entry = catalog.swap(&entry, Some(renewed)).await?.ok_or(Error::Deposed)?;
            authority.set(sent + AUTHORITY);
        }
    }
}

/// Keeps terms that fail from piling up in the seat. It does nothing once the seat is not `own`'s.
async fn prune_writers(
    catalog: &Catalog,
    name: &str,
    own: &Bytes,
    needs_fence: impl Fn(&Bytes) -> bool,
) -> Result<(), Error> {
    let entry = catalog.find(name).await?;
    let mut pruned = entry.file_system.clone();
    if let Some(seat) = pruned.seat.as_mut().filter(|seat| seat.writers.last() == Some(own)) {
        seat.writers.retain(needs_fence);
    }
    // A removal counts on the entry's staying as it is.
    if pruned != entry.file_system && !pruned.is_being_removed {
        catalog.swap(&entry, Some(pruned)).await?;
    }
    Ok(())
}

/// Takes a server off the list when its term ends.
struct Listing<'a>(&'a Steward, u64);

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.0.servers.borrow_mut().remove(&self.1);
    }
}
