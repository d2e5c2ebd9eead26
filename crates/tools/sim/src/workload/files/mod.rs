//! One file system, which every client has mounted, and whose metadata servers run on the nodes.
//!
//! Each client works on the `names` and on the `contents` of a few files at the same time. What they
//! all saw must be linearizable, against the models in `tree` and `sheet`.

mod contents;
mod names;
mod sheet;
mod snapshots;
mod tree;

use std::cell::RefCell;

use fastrand::Rng;
use futures_util::future::{LocalBoxFuture, join, join_all};
use shoal_fs::{Durability, Error, Fault, Fs, Ino, Inode, Kind, Name, Options, ROOT};
use shoal_mds::{Catalog, Findings};

use self::contents::Document;
use self::names::Names;
use self::snapshots::Snapshots;
use super::Workload;
use crate::audit;
use crate::plan::pick;
use crate::session::{Session, Setback, list};

pub(crate) const NAME: &str = "files";
const OPENING_TURNS: u8 = 5;
const CLOSING_TURNS: u8 = 3;

pub(super) struct Files {
    names: Names,
    documents: Vec<Document>,
    snapshots: Snapshots,
    /// Of the turns at the names.
    snapshot_percent: u8,
    /// The operator's, from the checks on.
    last_mount: RefCell<Option<Fs>>,
}

fn inode(kind: Kind) -> Inode {
    Inode { kind: kind.into(), permissions: 0o755, ..Inode::default() }
}

async fn mount(session: &Session, snapshot: Option<u64>) -> Result<Fs, Error> {
    let (mut rng, usual) = (session.rng(), Options::default());
    let cached_max = pick(&mut rng, &[4, usual.cached_max]);
    let dirty_bytes_max = pick(&mut rng, &[4096, usual.dirty_bytes_max]);
    let options = Options { snapshot, cached_max, dirty_bytes_max, ..usual };
    Fs::mount(session.endpoint(), session.client.clone(), NAME, options).await
}

async fn catalog(session: &Session) -> Catalog {
    let opened = Catalog::open(session.host.clone(), session.client.clone()).await;
    opened.expect("the pool was made at the start")
}

fn count(session: &Session, outcome: Result<(), Fault>) {
    session.count_any(outcome.map_err(|fault| match fault {
        Fault::Io => Setback::Unavailable(fault.to_string()),
        Fault::NoSpace => Setback::Full(fault.to_string()),
        fault => panic!("a sound call on a file system fails: {fault}"),
    }));
}

/// A lost session stalls everybody for most of a storm, and a call costs little beside the cluster.
/// So there are more turns than a session gives, and some before and after the faults in any case.
struct Turns {
    session: Session,
    spare: u8,
    is_ending: bool,
}

impl Turns {
    fn new(session: &Session) -> Self {
        Self { session: session.fork(), spare: OPENING_TURNS, is_ending: false }
    }

    async fn next(&mut self) -> bool {
        if self.spare == 0 && !self.is_ending {
            self.is_ending = !self.session.next_turn().await;
            self.spare = if self.is_ending { CLOSING_TURNS } else { 2 };
        }
        self.spare.checked_sub(1).map(|left| self.spare = left).is_some()
    }
}

async fn edit(session: &Session, fs: &Fs, document: &Document) {
    let (mut rng, mut turns, mut open) = (session.rng(), Turns::new(session), None);
    while turns.next().await {
        let turn = async {
            match &mut open {
                None => document.open(fs).await.map(|editor| open = Some(editor)),
                Some(editor) => editor.turn(&mut rng).await,
            }
        };
        let outcome = turn.await;
        count(session, outcome);
        if let Some(editor) = open.take_if(|_| outcome.is_err()) {
            editor.abandon().await;
        }
    }
    if let Some(mut editor) = open {
        count(session, editor.sync(Durability::All).await);
    }
}

async fn empty(fs: &Fs, directory: Ino) -> Result<(), Fault> {
    let mut next = Some(0);
    while let Some(after) = next {
        let listed;
        (listed, next) = fs.list(directory, after).await?;
        for entry in listed {
            let name = Name { directory, name: entry.name };
            if fs.attributes(entry.ino).await?.inode.is_directory() {
                Box::pin(empty(fs, entry.ino)).await?;
                fs.remove_directory(&name).await?;
            } else {
                fs.unlink(&name).await?;
            }
        }
    }
    Ok(())
}

/// Runs the file system's own check, until it meets no change and `is_ripe` holds.
async fn check(session: &Session, what: &str, is_ripe: impl Fn(&Findings) -> bool) {
    let catalog = catalog(session).await;
    let check = async || {
        let findings = catalog.check(NAME).await.map_err(|error| error.to_string())?;
        assert!(findings.has_changed || findings.problems.is_empty(), "{findings:?}");
        if !findings.has_changed && is_ripe(&findings) {
            Ok(())
        } else {
            Err(format!("{findings:?}"))
        }
    };
    audit::eventually(&session.cluster, what, check).await;
}

impl Files {
    pub fn new(rng: &mut Rng) -> Self {
        let documents = (0..rng.u8(1..=2)).map(|_| Document::new(rng)).collect();
        let (names, snapshots, last_mount) = Default::default();
        Self { names, documents, snapshots, snapshot_percent: pick(rng, &[0, 4, 12]), last_mount }
    }
}

impl Workload for Files {
    fn prepare<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        let prepare = async move {
            catalog(session).await.create(NAME, "data").await?;
            session.cluster.start_file_servers();
            let fs = mount(session, None).await?;
            let make = async |name: String, kind| {
                let name = Name { directory: ROOT, name: name.into() };
                fs.create(&name, inode(kind)).await.map(|made| made.attributes.ino)
            };
            self.names.top.set(make("top".into(), Kind::Directory).await?);
            for (number, document) in self.documents.iter().enumerate() {
                document.ino.set(make(number.to_string(), Kind::File).await?);
            }
            anyhow::Ok(fs.unmount().await?)
        };
        Box::pin(async { prepare.await.expect("no fault has begun") })
    }

    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let fs = loop {
                match mount(session, None).await {
                    Ok(fs) => break fs,
                    Err(Error::Cluster(error)) => session.count(Err(error)),
                    Err(error) => panic!("a file system cannot be mounted: {error}"),
                }
                if !session.next_turn().await {
                    return;
                }
            };
            let rename = async {
                let (mut rng, mut turns) = (session.rng(), Turns::new(session));
                while turns.next().await {
                    let outcome = match rng.u8(..100) < self.snapshot_percent {
                        true => self.snapshots.turn(&fs, &mut rng).await,
                        false => self.names.turn(&fs, &mut rng).await,
                    };
                    count(session, outcome);
                }
            };
            let edits = self.documents.iter().map(|it| edit(session, &fs, it));
            join(rename, join_all(edits)).await;
            // A goodbye that finds no server would cost the seed the wait for an eviction.
            count(session, fs.sessions().await.map(drop));
            count(session, fs.unmount().await);
        })
    }

    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        let verify = async move {
            let fs = mount(session, None).await?;
            let listed = fs.snapshots().await?;
            for (name, taken) in self.snapshots.kept.take() {
                let id = listed.iter().find(|it| it.name == name).expect("a snapshot stays").id;
                let past = mount(session, Some(id)).await?;
                self.names.read_snapshot(&past, taken.clone()).await?;
                for document in &self.documents {
                    document.read_snapshot(&past, taken.clone()).await?;
                }
                past.unmount().await?;
            }
            self.names.verify(&fs).await?;
            for document in &self.documents {
                document.verify(&fs).await?;
            }
            check(session, "the file system does not come to rest", |_| true).await;
            self.last_mount.replace(Some(fs));
            anyhow::Ok(())
        };
        Box::pin(async { verify.await.expect("a healed cluster serves its file system") })
    }

    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        let clear = async move {
            let fs = self.last_mount.take().expect("the checks come first");
            empty(&fs, ROOT).await?;
            for snapshot in fs.snapshots().await? {
                fs.remove_snapshot(&snapshot.name).await?;
            }
            let usage = fs.usage(ROOT).await?;
            assert_eq!((usage.bytes, usage.inodes), (0, 0), "an empty file system counts files");
            fs.unmount().await?;
            check(session, "deleted files are not freed", |it| (it.inodes, it.orphans) == (1, 0))
                .await;
            let catalog = catalog(session).await;
            let namespace = format!("fs.{:016x}", catalog.find(NAME).await?.file_system.id);
            let left = list(&session.client.namespace(fs.data_pool(), namespace)).await?;
            assert!(left.is_empty(), "deleted files leave {left:?}");
            catalog.remove(NAME).await?;
            session.delete_all(session.meta("files")).await;
            anyhow::Ok(())
        };
        Box::pin(async { clear.await.expect("a healed cluster removes its file system") })
    }
}
