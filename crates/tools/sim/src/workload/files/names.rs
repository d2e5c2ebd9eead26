//! Clients that make, link, rename and remove a few names all at once, and fill the files they make.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;
use shoal_fs::{Durability, Fault, Fs, Ino, Inode, Kind, Name, Replacing};

use super::tree::{Call, Reply, Slot, Tag, Tree};
use crate::history::{History, Moment};
use crate::plan::pick;
use crate::workload::pattern;

const NAMES: u8 = 3;
const DOUBTS_MAX: usize = 6;

#[derive(Clone, Copy)]
struct Known {
    tag: Tag,
    ino: Ino,
}

#[derive(Clone, Copy)]
struct Place(Known, u8);

impl Place {
    fn slot(self) -> Slot {
        (self.0.tag, self.1)
    }

    fn name(self) -> Name {
        Name { directory: self.0.ino, name: vec![b'a' + self.1].into() }
    }
}

#[derive(Default)]
pub(super) struct Names {
    pub top: Cell<Ino>,
    history: History<Tree>,
    made: Cell<u32>,
    /// The files whose contents a sync has confirmed, and when.
    synced: RefCell<BTreeMap<Tag, Moment>>,
}

fn contents(tag: Tag) -> Bytes {
    pattern(tag.0.into(), 1 + tag.0 as usize * 997 % 9000)
}

/// An inode without a name may have been freed already.
fn unless_gone<T>(outcome: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match outcome {
        Err(Fault::NotFound | Fault::Stale) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn find(fs: &Fs, place: Place) -> Result<Option<Known>, Fault> {
    let found = unless_gone(fs.look_up(&place.name()).await)?.map(|it| it.attributes);
    Ok(found.map(|it| Known { tag: Tag(it.inode.uid), ino: it.ino }))
}

impl Names {
    fn top(&self) -> Known {
        Known { tag: Tag::TOP, ino: self.top.get() }
    }

    async fn change<T>(
        &self,
        call: Call,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<Option<T>, Fault> {
        use Fault::{Exists, Invalid, IsDirectory, NotDirectory, NotEmpty, NotFound, Stale};
        tracing::trace!("{call:?}");
        let pending = self.history.begin(call);
        let outcome = match work.await {
            Ok(done) => Some(done),
            Err(Exists | Invalid | IsDirectory | NotDirectory | NotEmpty | NotFound | Stale) => {
                None
            }
            Err(Fault::NoSpace) => {
                pending.withdraw();
                return Err(Fault::NoSpace);
            }
            Err(fault) => return Err(fault),
        };
        pending.end(if outcome.is_some() { Reply::Done } else { Reply::Refused });
        Ok(outcome)
    }

    async fn look_up(&self, fs: &Fs, place: Place) -> Result<Option<Known>, Fault> {
        let start = Moment::now();
        let found = find(fs, place).await?;
        let reply = Reply::Found(found.map(|it| it.tag));
        self.history.observe(start, Call::LookUp(place.slot()), reply);
        Ok(found)
    }

    /// Only a listing of one page shows one moment.
    async fn list(&self, fs: &Fs, directory: Known) -> Result<(), Fault> {
        let start = Moment::now();
        let (listed, next) = unless_gone(fs.list(directory.ino, 0).await)?.unwrap_or_default();
        let mut names = Vec::from_iter(listed.iter().map(|entry| entry.name[0] - b'a'));
        names.sort();
        if next.is_none() {
            self.history.observe(start, Call::List(directory.tag), Reply::Names(names));
        }
        Ok(())
    }

    async fn inspect(&self, fs: &Fs, it: Known) -> Result<(), Fault> {
        let start = Moment::now();
        let links = unless_gone(fs.attributes(it.ino).await)?.map_or(0, |it| it.inode.links);
        self.history.observe(start, Call::CountLinks(it.tag), Reply::Links(links as usize));
        if it.tag.is_directory() {
            return self.list(fs, it).await;
        }
        let start = Moment::now();
        if unless_gone(self.check_contents(fs, it, start).await)?.is_none() {
            self.history.observe(start, Call::CountLinks(it.tag), Reply::Links(0));
        }
        Ok(())
    }

    async fn check_contents(&self, fs: &Fs, file: Known, start: Moment) -> Result<(), Fault> {
        let is_synced = self.synced.borrow().get(&file.tag).is_some_and(|synced| *synced < start);
        let found = fs.open(file.ino).await?.read(0, 1 << 20).await?;
        let is_right = found == contents(file.tag) || found.is_empty() && !is_synced;
        assert!(is_right, "the {} bytes of inode {} were not written so", found.len(), file.ino);
        Ok(())
    }

    pub async fn read_snapshot(&self, past: &Fs, taken: Range<Moment>) -> Result<(), Fault> {
        let (mut entries, mut waiting) = (BTreeMap::new(), vec![self.top()]);
        while let Some(directory) = waiting.pop() {
            for place in (0..NAMES).map(|name| Place(directory, name)) {
                let Some(found) = find(past, place).await? else { continue };
                entries.insert(place.slot(), found.tag);
                match found.tag.is_directory() {
                    true => waiting.push(found),
                    false => self.check_contents(past, found, taken.start).await?,
                }
            }
        }
        self.history.record(taken, Call::Snapshot, Reply::Entries(entries));
        Ok(())
    }

    async fn wander(&self, fs: &Fs, rng: &mut Rng) -> Result<(Place, Option<Known>), Fault> {
        let mut directory = self.top();
        loop {
            let place = Place(directory, rng.u8(..NAMES));
            match self.look_up(fs, place).await? {
                Some(found) if found.tag.is_directory() && rng.u8(..3) > 0 => directory = found,
                found => return Ok((place, found)),
            }
        }
    }

    async fn make(&self, fs: &Fs, place: Place, kind: Kind) -> Result<(), Fault> {
        self.made.update(|count| count + 1);
        let tag = Tag(2 * self.made.get() + u32::from(kind == Kind::Directory));
        let (name, inode) = (place.name(), Inode { uid: tag.0, ..super::inode(kind) });
        let made = self.change(Call::Make(place.slot(), tag), fs.create(&name, inode)).await?;
        let Some(made) = made.filter(|_| kind == Kind::File) else { return Ok(()) };
        let fill = async {
            let file = fs.open(made.attributes.ino).await?;
            file.write(Some(0), contents(tag)).await?;
            file.sync(Durability::Data).await
        };
        let filled = unless_gone(fill.await)?;
        self.synced.borrow_mut().extend(filled.map(|()| (tag, Moment::now())));
        Ok(())
    }

    pub async fn turn(&self, fs: &Fs, rng: &mut Rng) -> Result<(), Fault> {
        let (place, found) = self.wander(fs, rng).await?;
        let (slot, name) = (place.slot(), place.name());
        let choice = if self.history.doubts() < DOUBTS_MAX { rng.u8(..12) } else { 0 };
        match (choice, found) {
            (0..3, _) => self.inspect(fs, found.unwrap_or(place.0)).await,
            (3, _) | (4..6, None) => self.make(fs, place, Kind::Directory).await,
            (_, None) => self.make(fs, place, Kind::File).await,
            (4..7, Some(it)) if it.tag.is_directory() => {
                self.change(Call::RemoveDirectory(slot), fs.remove_directory(&name)).await.map(drop)
            }
            (4..7, _) => self.change(Call::Unlink(slot), fs.unlink(&name)).await.map(drop),
            (7..9, Some(it)) if !it.tag.is_directory() => {
                let (to, _) = self.wander(fs, rng).await?;
                let call = Call::Link(to.slot(), it.tag);
                self.change(call, fs.link(&to.name(), it.ino)).await.map(drop)
            }
            _ => {
                use Replacing::{Allowed, Refused, Required};
                let (to, _) = self.wander(fs, rng).await?;
                let replacing = pick(rng, &[Allowed, Allowed, Allowed, Refused, Required]);
                let call = Call::Rename(slot, to.slot(), replacing);
                self.change(call, fs.rename(&name, &to.name(), replacing)).await.map(drop)
            }
        }
    }

    /// Reads the whole tree, and checks all that any client saw.
    pub async fn verify(&self, fs: &Fs) -> Result<(), Fault> {
        let mut waiting = vec![self.top()];
        while let Some(it) = waiting.pop() {
            self.inspect(fs, it).await?;
            for name in (0..NAMES).filter(|_| it.tag.is_directory()) {
                waiting.extend(self.look_up(fs, Place(it, name)).await?);
            }
        }
        self.history.check().unwrap_or_else(|violation| panic!("the names: {violation}"));
        Ok(())
    }
}
