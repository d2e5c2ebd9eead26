//! The active server of one file system, for one term.

mod keeper;
mod locking;
mod outbox;
mod past;
mod purge;
mod requests;
mod sessions;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::rc::Rc;

use shoal_client::{Client, Namespace};
use shoal_io::{Host, Instant};
use tokio::sync::Notify;

use crate::leases::{Leases, Ticket};
use crate::rows::{self, INODES, NEXT_INO, REALMS, Row, encode};
use crate::snapshots::Snapshots;
use crate::store::Store;
use crate::{Catalog, Contents, Error, FileSystem, Ino, Inode, Kind, Locks, ROOT, Realm, Settings};
use sessions::Session;

pub struct Server {
    host: Host,
    client: Client,
    settings: Settings,
    id: u64,
    term: u64,
    store: Store,
    contents: Contents,
    metadata: Namespace,
    /// As its row has it.
    snapshots: RefCell<Snapshots>,
    /// No exclusive lease is granted, for the sake of a snapshot.
    is_holding_writers: Cell<bool>,
    sessions: RefCell<BTreeMap<u128, Session>>,
    /// The sessions of earlier terms that have neither come back nor been ended. They hold up everybody.
    absent: Cell<usize>,
    leases: RefCell<Leases>,
    /// By snapshot, which is 0 for the present, and inode.
    locks: RefCell<BTreeMap<(u64, Ino), Locks>>,
    last_ticket: Cell<Ticket>,
    outbox: RefCell<VecDeque<outbox::Waiting>>,
    /// Until then no successor can have begun.
    authority: Rc<Cell<Instant>>,
    has_ended: Cell<bool>,
    posted: Notify,
    /// A lease, a lock or a session has gone, or a waiter has.
    changed: Notify,
    orphaned: Notify,
    /// The list of snapshots has changed.
    listed: Notify,
}

impl Server {
    /// Its predecessors must have been fenced.
    pub async fn open(
        catalog: &Catalog,
        file_system: &FileSystem,
        settings: Settings,
        authority: Rc<Cell<Instant>>,
    ) -> Result<Rc<Self>, Error> {
        let Catalog { host, client, .. } = catalog.clone();
        let store = Store::open(host.clone(), catalog.metadata(file_system), settings).await?;
        if store.position() == 0 {
            store.create_table().await?;
            if store.load(&NEXT_INO).await?.is_some() {
                return Err(Error::Damaged("the journal is missing".into()));
            }
            store.commit(first_rows(&host));
        }
        store.check_numbering().await?;
        let session = |(id, record)| (id, Session::absent(record, host.now()));
        let sessions: BTreeMap<_, _> = store.sessions().await?.into_iter().map(session).collect();
        let snapshots = store.snapshots().await?;
        store.preserve(snapshots.newest_ready());
        let term = file_system.seat.as_ref().map_or(0, |seat| seat.term);
        Ok(Rc::new(Self {
            contents: file_system.contents(&client),
            metadata: catalog.metadata(file_system),
            snapshots: RefCell::new(snapshots),
            is_holding_writers: Cell::new(false),
            host,
            client,
            settings,
            id: file_system.id,
            term,
            store,
            absent: Cell::new(sessions.len()),
            sessions: RefCell::new(sessions),
            leases: RefCell::new(Leases::new(term)),
            locks: RefCell::default(),
            last_ticket: Cell::new(0),
            outbox: RefCell::default(),
            authority,
            has_ended: Cell::new(false),
            posted: Notify::new(),
            changed: Notify::new(),
            orphaned: Notify::new(),
            listed: Notify::new(),
        }))
    }

    /// When it ends or is dropped, so do all its connections and tasks.
    pub async fn run(self: &Rc<Self>) -> Result<Infallible, Error> {
        let _closer = Closer(self);
        tokio::select! {
            biased;
            ended = self.store.run() => ended,
            never = self.deliver() => match never {},
            never = self.watch_sessions() => match never {},
            ended = self.purge() => ended,
            never = self.keep_snapshots() => match never {},
            never = self.sweep_snapshots() => match never {},
        }
    }

    fn has_authority(&self) -> bool {
        self.host.now() < self.authority.get() && !self.has_ended.get()
    }

    async fn until_all_are_back(&self) {
        while self.absent.get() > 0 {
            self.changed.notified().await;
        }
    }
}

struct Closer<'a>(&'a Server);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        self.0.has_ended.set(true);
        self.0.outbox.take();
        self.0.sessions.take();
    }
}

fn first_rows(host: &Host) -> Vec<Row> {
    let now = host.wall().into();
    let root = Inode {
        kind: Kind::Directory.into(),
        permissions: 0o755,
        links: 2,
        accessed: now,
        modified: now,
        changed: now,
        born: now,
        parent: ROOT,
        realm: ROOT,
        ..Inode::default()
    };
    let rows = [
        (rows::key(INODES, ROOT), encode(&root)),
        (rows::key(REALMS, ROOT), encode(&Realm::default())),
        (NEXT_INO, encode(&(ROOT + 1))),
    ];
    rows.map(|(key, value)| Row { key, value: Some(value) }).into()
}
