//! Several clients take turns against a plain file system in memory, while their servers fail.
//! Each must see at once what any did before, synced or not, and no call may fail without cause.

use std::collections::BTreeMap;

use bytes::Bytes;
use shoal_fs::{Durability, File, Fs, Ino, Kind, Name, ROOT, Replacing};
use shoal_io::sim;
use shoal_mds::OBJECT_BYTES;

use crate::rig::{Rig, inode, list, name};

const CLIENTS: [&str; 3] = ["one", "two", "three"];
const STEPS: u64 = 400;

/// A byte that is absent is 0.
#[derive(Clone, Default)]
struct Contents {
    size: u64,
    bytes: BTreeMap<u64, u8>,
}

impl Contents {
    fn read(&self, offset: u64, length: u64) -> Vec<u8> {
        let range = offset..self.size.min(offset + length);
        range.map(|at| self.bytes.get(&at).copied().unwrap_or(0)).collect()
    }
}

/// What a snapshot must hold.
struct Past {
    name: String,
    directories: BTreeMap<Ino, BTreeMap<Bytes, Ino>>,
    files: BTreeMap<Ino, Contents>,
}

struct Run<'a> {
    rig: &'a Rig,
    clients: Vec<Fs>,
    directories: BTreeMap<Ino, BTreeMap<Bytes, Ino>>,
    files: BTreeMap<Ino, Contents>,
    /// Each with its client.
    open: Vec<(Fs, File)>,
    snapshots: Vec<Past>,
}

impl Run<'_> {
    fn draw(&self, below: u64) -> u64 {
        self.rig.world.random_below(below)
    }

    fn any_client(&self) -> Fs {
        self.clients[self.draw(self.clients.len() as u64) as usize].clone()
    }

    /// And what it stands for.
    fn any_name(&self) -> (Name, Option<Ino>) {
        let place = self.draw(self.directories.len() as u64) as usize;
        let (directory, entries) = self.directories.iter().nth(place).unwrap();
        let name = name(*directory, self.draw(4));
        let ino = entries.get(&name.name).copied();
        (name, ino)
    }

    /// Near the edge of an object.
    fn any_offset(&self) -> u64 {
        (self.draw(3) * OBJECT_BYTES + self.draw(400)).saturating_sub(200)
    }

    fn bind(&mut self, name: &Name, ino: Option<Ino>) {
        let entries = self.directories.get_mut(&name.directory).unwrap();
        let old = match ino {
            Some(ino) => entries.insert(name.name.clone(), ino),
            None => entries.remove(&name.name),
        };
        if let Some(old) = old.filter(|old| self.names(*old) == 0) {
            self.directories.remove(&old);
        }
    }

    fn names(&self, ino: Ino) -> usize {
        self.directories.values().flat_map(BTreeMap::values).filter(|it| **it == ino).count()
    }

    fn holds(&self, outer: Ino, inner: Ino) -> bool {
        let mut entries = self.directories.get(&outer).into_iter().flat_map(BTreeMap::values);
        outer == inner || entries.any(|entry| self.holds(*entry, inner))
    }

    fn may_rename(&self, moved: Ino, to: &Name, replaced: Option<Ino>) -> bool {
        let (from_entries, to_entries) =
            (self.directories.get(&moved), replaced.map(|it| self.directories.get(&it)));
        match (from_entries, to_entries) {
            _ if replaced == Some(moved) => true,
            (None, None | Some(None)) => true,
            (Some(_), None) => !self.holds(moved, to.directory),
            (Some(_), Some(Some(entries))) => {
                entries.is_empty() && !self.holds(moved, to.directory)
            }
            (None, Some(Some(_))) | (Some(_), Some(None)) => false,
        }
    }

    async fn change_names(&mut self) {
        let (fs, (name, ino), (other, other_ino)) =
            (self.any_client(), self.any_name(), self.any_name());
        let file = ino.filter(|ino| self.files.contains_key(ino));
        match self.draw(8) {
            choice @ 0..3 => {
                let kind = if choice == 0 && self.directories.len() < 5 {
                    Kind::Directory
                } else {
                    Kind::File
                };
                let made = fs.create(&name, inode(kind)).await.map(|found| found.attributes.ino);
                assert_eq!(made.is_ok(), ino.is_none(), "creating {name:?}: {made:?}");
                let Ok(made) = made else { return };
                assert!(!self.files.contains_key(&made) && !self.directories.contains_key(&made));
                self.bind(&name, Some(made));
                match kind {
                    Kind::File => drop(self.files.insert(made, Contents::default())),
                    _ => drop(self.directories.insert(made, BTreeMap::new())),
                }
            }
            3 | 4 => {
                let is_empty =
                    ino.and_then(|it| self.directories.get(&it)).is_some_and(BTreeMap::is_empty);
                let (removed, is_due) = match self.draw(3) {
                    0 => (fs.remove_directory(&name).await, is_empty),
                    _ => (fs.unlink(&name).await, file.is_some()),
                };
                assert_eq!(removed.is_ok(), is_due, "removing {name:?}: {removed:?}");
                self.bind(&name, ino.filter(|_| !is_due));
            }
            5 => {
                let Some(file) = file else { return };
                let linked = fs.link(&other, file).await.map(drop);
                assert_eq!(linked.is_ok(), other_ino.is_none(), "linking {other:?}: {linked:?}");
                self.bind(&other, other_ino.or(ino));
            }
            _ => {
                let renamed = fs.rename(&name, &other, Replacing::Allowed).await;
                let is_due = ino.is_some_and(|ino| self.may_rename(ino, &other, other_ino));
                assert_eq!(renamed.is_ok(), is_due, "renaming {name:?} to {other:?}: {renamed:?}");
                if is_due && ino != other_ino {
                    self.bind(&other, ino);
                    self.bind(&name, None);
                }
            }
        }
    }

    async fn look(&mut self) {
        let (fs, (name, ino)) = (self.any_client(), self.any_name());
        if self.draw(4) == 0 {
            let entries = Vec::from_iter(self.directories[&name.directory].clone());
            assert_eq!(list(&fs, name.directory).await, entries);
        }
        let found = fs.look_up(&name).await.map(|found| found.attributes);
        assert_eq!(found.as_ref().ok().map(|it| it.ino), ino, "{name:?}: {found:?}");
        let Some((found, file)) = found.ok().zip(ino.and_then(|it| self.files.get(&it))) else {
            return;
        };
        assert_eq!(
            (found.inode.size, found.inode.links as usize),
            (file.size, self.names(found.ino))
        );
        self.open.push((fs.clone(), fs.open(found.ino).await.unwrap()));
        if self.open.len() > 5 {
            self.open.swap_remove(self.draw(6) as usize);
        }
    }

    async fn use_file(&mut self) {
        let (offset, length, choice) = (self.any_offset(), 1 + self.draw(300), self.draw(12));
        let (place, byte) = (self.draw(5) as usize, 1 + self.draw(255) as u8);
        let Some((fs, file)) = self.open.get(place) else { return };
        let known = self.files.get_mut(&file.ino()).unwrap();
        match choice {
            0..4 => {
                let asked = Some(offset).filter(|_| choice > 0);
                let start = file.write(asked, vec![byte; length as usize].into()).await.unwrap();
                assert_eq!(start, asked.unwrap_or(known.size));
                known.bytes.extend((start..start + length).map(|at| (at, byte)));
                known.size = known.size.max(start + length);
            }
            4 => {
                fs.truncate(file.ino(), offset).await.unwrap();
                known.bytes.retain(|at, _| *at < offset);
                known.size = offset;
            }
            5 => {
                file.punch(offset..offset + length).await.unwrap();
                known.bytes.retain(|at, _| !(offset..offset + length).contains(at));
            }
            6 => file.sync(Durability::Data).await.unwrap(),
            _ => {
                let (read, ino) = (file.read(offset, 2 * length).await.unwrap(), file.ino());
                assert_eq!(read, known.read(offset, 2 * length), "{ino} at {offset}");
            }
        }
    }

    async fn change_snapshots(&mut self, name: String) {
        if self.snapshots.len() as u64 > self.draw(4) {
            let past = self.snapshots.remove(self.draw(self.snapshots.len() as u64) as usize);
            self.verify(&past).await;
            self.any_client().remove_snapshot(&past.name).await.unwrap();
        } else {
            self.any_client().take_snapshot(&name).await.unwrap();
            let (directories, files) = (self.directories.clone(), self.files.clone());
            self.snapshots.push(Past { name, directories, files });
        }
    }

    async fn verify(&self, past: &Past) {
        let fs = self.rig.mount_snapshot(&self.any_client(), &past.name).await;
        for (directory, entries) in &past.directories {
            assert_eq!(list(&fs, *directory).await, Vec::from_iter(entries.clone()));
            for (ino, known) in entries.values().filter_map(|ino| past.files.get_key_value(ino)) {
                assert_eq!(fs.attributes(*ino).await.unwrap().inode.size, known.size);
                let file = fs.open(*ino).await.unwrap();
                for offset in (0..3).map(|edge| (edge * OBJECT_BYTES).saturating_sub(200)) {
                    let read = file.read(offset, 700).await.unwrap();
                    assert_eq!(read, known.read(offset, 700), "{ino} at {offset} in {}", past.name);
                }
            }
        }
        fs.unmount().await.unwrap();
    }
}

#[test]
fn clients_see_one_file_system_through_failovers() {
    for seed in sim::seeds(12) {
        sim::run(seed, async |world| {
            let rig = &Rig::new(world).await;
            let (directories, files) = (BTreeMap::from([(ROOT, BTreeMap::new())]), BTreeMap::new());
            let mut run = Run {
                rig,
                clients: Vec::new(),
                directories,
                files,
                open: Vec::new(),
                snapshots: Vec::new(),
            };
            for client in CLIENTS {
                run.clients.push(rig.mount(client).await);
            }
            let work = async {
                for step in 0..STEPS {
                    match run.draw(10) {
                        0 if run.draw(3) == 0 => run.change_snapshots(step.to_string()).await,
                        0..3 => run.change_names().await,
                        3..5 => run.look().await,
                        _ => run.use_file().await,
                    }
                    rig.pause(if run.draw(4) == 0 { 1000 } else { 1 }).await;
                }
                for past in &run.snapshots {
                    run.verify(past).await;
                }
            };
            rig.amid_failovers(&CLIENTS, work).await;
            run.open.clear();
            rig.check_and_empty().await;
        });
    }
}
