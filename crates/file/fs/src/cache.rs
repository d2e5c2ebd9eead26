//! What this client knows of each inode, and how replies and time change that.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use shoal_io::Instant;
use shoal_mds::protocol::{Binding, Lease, Level, Reply, Sighting};
use shoal_mds::{Ino, Inode, Time};
use tokio::sync::{Mutex, RwLock};

use crate::flush::Chunk;
use crate::read::Ahead;
use crate::{Durability, Fault, Fs};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// A write is synced after about this long, whether or not anybody asks.
const WRITE_DELAY_MAX: Duration = Duration::from_secs(3);

pub struct Node {
    pub ino: Ino,
    /// Reads and writes share it. A recall, and whatever removes data, has it alone.
    pub gate: RwLock<()>,
    /// Held while the size is reported.
    pub syncing: Mutex<()>,
    pub state: RefCell<State>,
}

pub struct State {
    /// As the server has it. It and the entries are good from a shared lease up.
    pub inode: Inode,
    pub level: Level,
    pub grant: u64,
    /// There may be bytes beyond the size.
    pub is_ragged: bool,
    /// 0 stands for a name that is absent.
    pub entries: BTreeMap<Bytes, Ino>,
    present: u64,
    pub edit: Option<Edit>,
    /// By the numbers of their objects.
    pub chunks: BTreeMap<u64, Rc<Chunk>>,
    pub ahead: Ahead,
    /// Of the last request for a lease. A recall waits for it, so that each grant is used once.
    pub untaken: Option<tokio::sync::oneshot::Receiver<()>>,
    /// Until when a recall waits for the rest of an append.
    pub rest_due: Option<Instant>,
    pub handles: usize,
    /// How often writes or locks have been lost, and why last.
    pub losses: (u64, Fault),
    /// How many of those were not for the loss of a session.
    pub failures: u64,
    pub used: Instant,
}

/// What the server has not been told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Edit {
    /// If it has grown.
    pub size: Option<u64>,
    pub modified: Time,
    pub since: Instant,
    pub writes: u64,
}

impl Node {
    pub fn lease(&self) -> Lease {
        let State { level, grant, is_ragged, .. } = *self.state.borrow();
        Lease { ino: self.ino, level: level.into(), grant, is_ragged }
    }
}

impl State {
    pub fn size(&self) -> u64 {
        self.edit.and_then(|edit| edit.size).unwrap_or(self.inode.size)
    }

    /// With this client's writes.
    pub fn current(&self) -> Inode {
        let modified = self.edit.map(|edit| edit.modified);
        let changed = modified.map_or(self.inode.changed, |it| it.max(self.inode.changed));
        Inode {
            size: self.size(),
            modified: modified.unwrap_or(self.inode.modified),
            changed,
            ..self.inode.clone()
        }
    }

    pub fn is_unsynced(&self) -> bool {
        !self.chunks.is_empty() || self.size() != self.inode.size
    }

    /// `None` if the server must be asked.
    pub fn entry(&self, name: &[u8]) -> Option<Ino> {
        let knows_all = self.inode.is_directory() && self.present == self.inode.size;
        self.entries
            .get(name)
            .copied()
            .or(knows_all.then_some(0))
            .filter(|_| self.level >= Level::Shared)
    }

    pub fn forget_entries(&mut self) {
        (self.entries, self.present) = (BTreeMap::new(), 0);
    }

    fn bind(&mut self, name: &[u8], ino: Ino) {
        let old = self.entries.insert(Bytes::copy_from_slice(name), ino);
        self.present =
            self.present + u64::from(ino != 0) - u64::from(old.is_some_and(|old| old != 0));
    }
}

impl Fs {
    pub(crate) fn node(&self, ino: Ino) -> Rc<Node> {
        let used = self.host.now();
        let new = || {
            let state = State {
                inode: Inode::default(),
                level: Level::Nothing,
                grant: 0,
                is_ragged: false,
                entries: BTreeMap::new(),
                present: 0,
                edit: None,
                chunks: BTreeMap::new(),
                ahead: Ahead::default(),
                untaken: None,
                rest_due: None,
                handles: 0,
                losses: (0, Fault::Io),
                failures: 0,
                used,
            };
            Rc::new(Node {
                ino,
                gate: RwLock::new(()),
                syncing: Mutex::new(()),
                state: RefCell::new(state),
            })
        };
        let node = self.nodes.borrow_mut().entry(ino).or_insert_with(new).clone();
        node.state.borrow_mut().used = used;
        node
    }

    pub(crate) fn learn(&self, reply: &Reply) {
        for sighting @ Sighting { ino, inode, lease } in &reply.inodes {
            let node = self.node(*ino);
            let mut state = node.state.borrow_mut();
            if !sighting.is_known() {
                // Nothing of it is cached, and its lease goes back.
                state.grant = lease.map_or(state.grant, |lease| lease.grant);
                drop(state);
                self.let_go(&node);
                continue;
            }
            if let Some(lease) = lease {
                (state.level, state.grant, state.is_ragged) =
                    (lease.level(), lease.grant, lease.is_ragged);
            }
            if state.level >= Level::Shared {
                state.inode = inode.clone();
            }
            drop(state);
            if inode.links == 0 {
                self.let_go_if_unused(&node);
            }
        }
        let listed = reply
            .listed
            .iter()
            .filter_map(|it| Some((reply.inodes.first()?.ino, &it.name, it.ino)));
        let bound =
            reply.bindings.iter().map(|Binding { name, ino }| (name.directory, &name.name, *ino));
        for (directory, name, ino) in bound.chain(listed) {
            let node = self.node(directory);
            let mut state = node.state.borrow_mut();
            if state.level >= Level::Shared {
                state.bind(name, ino);
            }
        }
    }

    /// Syncs old writes, and keeps the cache within its budget.
    pub(crate) async fn tidy(self) {
        let (mut requests_seen, mut syncs) = (0, BTreeMap::new());
        loop {
            self.host.sleep(TIDY_INTERVAL).await;
            syncs.retain(|_, task: &mut shoal_io::Task<_>| !task.is_finished());
            for node in Vec::from_iter(self.edited.borrow().iter().map(|ino| self.node(*ino))) {
                let is_due = node
                    .state
                    .borrow()
                    .edit
                    .is_some_and(|it| self.host.now() - it.since >= WRITE_DELAY_MAX);
                if is_due && !syncs.contains_key(&node.ino) {
                    let (fs, ino) = (self.clone(), node.ino);
                    syncs.insert(
                        ino,
                        self.host.spawn(async move { fs.sync(&node, Durability::All).await }),
                    );
                }
            }
            // The cache grows only by requests, and a ping or two go in any case.
            if self.requests.count() - requests_seen > 100 {
                requests_seen = self.requests.count();
                self.shrink();
            }
        }
    }

    fn shrink(&self) {
        let weight = |node: &Node| 1 + node.state.borrow().entries.len();
        let mut nodes = self.nodes.borrow_mut();
        nodes.retain(|_, node| {
            Rc::strong_count(node) > 1 || node.state.borrow().level > Level::Nothing
        });
        let total: usize = nodes.values().map(|node| weight(node)).sum();
        if total <= self.options.cached_max {
            return;
        }
        let mut cached = Vec::from_iter(
            nodes.values().filter(|it| it.state.borrow().level >= Level::Shared).cloned(),
        );
        drop(nodes);
        // A directory that would fill the cache alone goes first, however busy it is.
        cached.sort_by_key(|node| {
            (weight(node) < self.options.cached_max / 2, node.state.borrow().used)
        });
        let mut excess = total - self.options.cached_max * 3 / 4;
        for node in cached {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(weight(&node));
            self.let_go(&node);
        }
    }
}
