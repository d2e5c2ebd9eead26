//! A simulated directory. Each change happens at one moment within its call, and is durable.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use rustix::io::Errno;

use super::disk::SimDisk;
use super::life::{Life, Lock};
use super::machine::{Fault, Machine, Node};
use super::platter::Platter;
use super::tree::{Reads, SimTree};
use crate::volume::Directory;
use crate::{Completion, Disk, DiskKind, Ledger, Open, Space, Tree, Volume};

pub(super) fn open(life: Rc<Life>, path: &Path) -> Completion<Volume> {
    let path = Rc::<Path>::from(path);
    life.clone().start("open", &path.clone(), async move {
        life.disk_pause().await;
        for directory in path.ancestors() {
            let mut nodes = life.machine.nodes.borrow_mut();
            if !matches!(
                nodes.entry(directory.to_owned()).or_insert(Node::Directory),
                Node::Directory
            ) {
                return Err(Errno::NOTDIR.into());
            }
        }
        Ok(Volume::new(SimVolume(life.lock(&path, None).await?)))
    })
}

struct SimVolume(Rc<Lock>);

impl SimVolume {
    fn later<T: 'static>(
        &self,
        verb: &'static str,
        path: &Path,
        act: impl FnOnce(&Machine, &Path) -> io::Result<T> + 'static,
    ) -> Completion<T> {
        let (lock, path) = (self.0.clone(), Rc::<Path>::from(path));
        self.0.life.start(verb, &path.clone(), async move {
            lock.life.disk_pause().await;
            let result = act(&lock.life.machine, &path);
            lock.life.disk_pause().await;
            result
        })
    }

    /// Locks a name, putting `fresh` there if it is missing.
    fn open<T: 'static>(
        &self,
        name: &str,
        fresh: Option<Node>,
        wrap: impl FnOnce(Rc<Lock>, Node) -> io::Result<T> + 'static,
    ) -> Completion<T> {
        let (volume, path) = (self.0.clone(), Rc::<Path>::from(self.0.path.join(name)));
        self.0.life.start("open", &path.clone(), async move {
            let life = volume.life.clone();
            life.disk_pause().await;
            let lock = life.lock(&path, Some(volume)).await?;
            let node = life.machine.node(&path).or(fresh).ok_or(Errno::NOENT)?;
            life.machine.nodes.borrow_mut().insert(path.to_path_buf(), node.clone());
            wrap(lock, node)
        })
    }

    fn open_map(&self, name: &str, reads: Reads) -> Completion<Tree> {
        self.open(name, Some(Node::Tree(Rc::default())), move |lock, node| match node {
            Node::Tree(entries) => Ok(Tree::new(SimTree::new(lock, entries, reads))),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it holds something else")),
        })
    }
}

fn file(platter: Platter) -> Node {
    Node::File(Rc::new(RefCell::new(platter)))
}

impl Directory for SimVolume {
    fn path(&self) -> &Path {
        &self.0.path
    }

    fn list(&self) -> Completion<Vec<String>> {
        self.later("list", self.path(), |machine, path| {
            let nodes = machine.nodes.borrow();
            let children = nodes.keys().filter(|child| child.parent() == Some(path));
            Ok(children.filter_map(|child| Some(child.file_name()?.to_str()?.to_owned())).collect())
        })
    }

    fn read(&self, name: &str) -> Completion<Option<Bytes>> {
        self.later("read", &self.path().join(name), |machine, path| {
            machine.attempt(path, Fault::Read)?;
            let platter = match machine.node(path) {
                None => return Ok(None),
                Some(Node::File(platter)) => platter,
                Some(_) => return Err(Errno::ISDIR.into()),
            };
            let platter = platter.borrow();
            if platter.size > Volume::FILE_BYTES_MAX as u64 {
                return Err(Errno::FBIG.into());
            }
            let mut contents = vec![0; platter.size as usize];
            platter.read(0, &mut contents);
            Ok(Some(contents.into()))
        })
    }

    fn replace(&self, name: &str, contents: Bytes) -> Completion<()> {
        self.later("write", &self.path().join(name), move |machine, path| {
            machine.attempt(path, Fault::Write)?;
            machine.require_space(contents.len() as u64)?;
            if matches!(machine.node(path), Some(Node::Directory | Node::Tree(_))) {
                return Err(Errno::ISDIR.into());
            }
            machine.nodes.borrow_mut().insert(path.to_owned(), file(Platter::holding(&contents)));
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> Completion<()> {
        self.later("remove", &self.path().join(name), |machine, path| {
            machine.nodes.borrow_mut().retain(|other, _| !other.starts_with(path));
            Ok(())
        })
    }

    fn space(&self) -> Completion<Space> {
        self.later("measure", self.path(), |machine, _| Ok(machine.space()))
    }

    fn open_disk(&self, name: &str, open: Open) -> Completion<Disk> {
        let fresh = (open == Open::OrCreate).then(|| file(Platter::new(DiskKind::File, 0)));
        self.open(name, fresh, |lock, node| match node {
            Node::File(platter) => Ok(Disk::new(SimDisk { lock, platter })),
            _ => Err(Errno::ISDIR.into()),
        })
    }

    /// The simulator locks only whole disks, so it has one slice of each open at a time.
    fn open_shared(&self, path: &str, _range: Range<u64>) -> Completion<Disk> {
        self.open_disk(path, Open::Existing)
    }

    fn open_tree(&self, name: &str, _cache_bytes: u64) -> Completion<Tree> {
        self.open_map(name, Reads::OvertakeCommits)
    }

    fn open_ledger(&self, name: &str) -> Completion<Ledger> {
        self.open_map(name, Reads::FollowCommits)
    }
}
