//! Images, snapshots and clones against byte arrays, while their locks pass between clients.
//!
//! One step at a time is under way on an image. The next client repeats a step that did not end, so
//! the contents are always known exactly, and a write that lands late shows.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::{LocalBoxFuture, join_all};
use shoal_image::{Access, Error, Image, Images, Spec};

use super::{Workload, pattern};
use crate::plan::pick;
use crate::session::Session;

const IMAGES_MAX: usize = 4;
const SNAPSHOTS_MAX: usize = 4;
const OBJECTS_MAX: usize = 5;

#[derive(Clone, Debug)]
enum Step {
    Write(Range<usize>, u64),
    /// The same in several parts at once, which race to copy an object from the parent.
    Scatter(Range<usize>, u64),
    /// The same by compare-and-write, which is atomic within an object.
    Swap(Range<usize>, u64),
    Discard(Range<usize>),
    Resize(usize),
    Snapshot(String),
    RemoveSnapshot(String),
    RollBack(String),
    Clone(String, Spec),
    Flatten,
}

#[derive(Clone)]
struct Snapshot {
    bytes: Vec<u8>,
    was_cloned: bool,
}

struct Disk {
    spec: Spec,
    bytes: RefCell<Vec<u8>>,
    snapshots: RefCell<BTreeMap<String, Snapshot>>,
    unfinished: RefCell<Option<Step>>,
    is_busy: Cell<bool>,
}

/// A snapshot that stays open, whatever else is done to its image. It may even be removed.
struct Reader {
    image: Image,
    bytes: Vec<u8>,
}

impl Reader {
    async fn check(&self) -> Result<(), Error> {
        let found = self.image.read(0, self.bytes.len() as u64).await?;
        assert!(found == self.bytes, "{} changes while it is open", self.image.spec());
        Ok(())
    }
}

/// Frees a disk also if its client is killed.
struct Busy<'a>(&'a Disk);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.is_busy.set(false);
    }
}

pub(super) struct Disks {
    /// Parents before their clones.
    all: RefCell<Vec<Rc<Disk>>>,
    object_bytes: usize,
}

impl Disk {
    fn new(spec: Spec, bytes: Vec<u8>) -> Rc<Self> {
        let (snapshots, unfinished, is_busy) = Default::default();
        Rc::new(Self { spec, bytes: bytes.into(), snapshots, unfinished, is_busy })
    }

    fn expected(&self, image: &Image) -> Vec<u8> {
        match &image.spec().snapshot {
            Some(name) => self.snapshots.borrow()[name].bytes.clone(),
            None => self.bytes.borrow().clone(),
        }
    }

    /// The changes since an earlier snapshot must turn it into the image, or into the later one.
    async fn check_changes(&self, image: &Image, since: &str) -> Result<(), Error> {
        image.refresh().await?;
        let (expected, mut rebuilt) =
            (self.expected(image), self.snapshots.borrow()[since].bytes.clone());
        rebuilt.resize(expected.len(), 0);
        for change in image.changes(since, 0, image.size()).await? {
            let range = change.range.start as usize..change.range.end as usize;
            match change.is_allocated {
                true => rebuilt[range.clone()].copy_from_slice(&expected[range]),
                false => rebuilt[range].fill(0),
            }
        }
        assert!(
            rebuilt == expected,
            "the changes of {} since {since} leave some out",
            image.spec()
        );
        Ok(())
    }

    /// Of the image, or of a snapshot.
    async fn check(&self, image: &Image) -> Result<(), Error> {
        image.refresh().await?;
        let expected = self.expected(image);
        let (spec, found) = (image.spec(), image.read(0, image.size()).await?);
        assert_eq!(found.len(), expected.len(), "{spec} has the wrong size");
        let wrong = || found.iter().zip(&expected).position(|(found, expected)| found != expected);
        assert!(found == expected, "{spec} is wrong from byte {:?}", wrong());
        let mut mapped = vec![0; expected.len()];
        for range in image.extents(0, image.size()).await? {
            let range = range.start as usize..range.end as usize;
            mapped[range.clone()].copy_from_slice(&expected[range]);
        }
        assert!(mapped == expected, "the extents of {spec} leave data out");
        Ok(())
    }
}

impl Disks {
    pub fn new(rng: &mut Rng) -> Self {
        let object_bytes = pick(rng, &[4 << 10, 32 << 10, 128 << 10]);
        let first = Disk::new(Spec::new("data", "first"), vec![0; 3 * object_bytes]);
        Self { all: vec![first].into(), object_bytes }
    }

    fn choose(&self, disk: &Disk, rng: &mut Rng) -> Step {
        let mut place = |most: usize| {
            let unit = pick(rng, &[1, 4096, self.object_bytes]);
            rng.usize(..=most) / unit * unit
        };
        let (size, new_size) = (disk.bytes.borrow().len(), place(OBJECTS_MAX * self.object_bytes));
        let (a, b, snapshots) = (place(size), place(size), disk.snapshots.borrow());
        let (range, tag) = (a.min(b)..a.max(b), rng.u64(..));
        match (rng.u8(..20), rng.choice(snapshots.iter())) {
            (0..3, _) => Step::Discard(range),
            (3, _) => Step::Resize(new_size),
            (4..7, _) if snapshots.len() < SNAPSHOTS_MAX => Step::Snapshot(format!("{tag:x}")),
            (7..9, Some((name, it))) if !it.was_cloned => Step::RemoveSnapshot(name.clone()),
            (9, Some((name, _))) => Step::RollBack(name.clone()),
            (10, Some((name, _))) if self.all.borrow().len() < IMAGES_MAX => {
                let pool = pick(rng, &["data", "meta"]);
                Step::Clone(name.clone(), Spec::new(pool, format!("{tag:x}")))
            }
            (11, _) => Step::Flatten,
            (12..14, _) => Step::Scatter(range, tag),
            (14, _) => {
                let edge = (range.start + 1).next_multiple_of(self.object_bytes);
                Step::Swap(range.start..range.end.min(edge), tag)
            }
            _ => Step::Write(range, tag),
        }
    }

    /// Makes the step that the disk has been given, if any. An earlier attempt may have made it.
    async fn finish(&self, images: &Images, disk: &Disk, image: &Image) -> Result<(), Error> {
        let Some(step) = disk.unfinished.borrow().clone() else { return Ok(()) };
        let outcome = match &step {
            Step::Write(range, tag) => {
                image.write(range.start as u64, pattern(*tag, range.len())).await
            }
            Step::Scatter(range, tag) => {
                let (data, length) = (pattern(*tag, range.len()), range.len().div_ceil(5).max(1));
                let write = |at: usize| {
                    let part = data.slice(at..data.len().min(at + length));
                    image.write((range.start + at) as u64, part)
                };
                join_all((0..data.len()).step_by(length).map(write)).await.into_iter().collect()
            }
            Step::Swap(range, tag) => {
                let (offset, new) = (range.start as u64, pattern(*tag, range.len()));
                let old = disk.bytes.borrow()[range.clone()].to_vec();
                match image.compare_and_write(offset, old.into(), new.clone()).await {
                    Err(Error::Mismatch(_)) => {
                        image.compare_and_write(offset, new.clone(), new).await
                    }
                    outcome => outcome,
                }
            }
            Step::Discard(range) => image.discard(range.start as u64, range.len() as u64).await,
            Step::Resize(size) => image.resize(*size as u64).await,
            Step::Snapshot(name) => image.create_snapshot(name).await,
            Step::RemoveSnapshot(name) => image.remove_snapshot(name).await,
            Step::RollBack(name) => image.roll_back(name).await,
            Step::Clone(name, spec) => images.create_clone(&disk.spec.at(name), spec).await,
            Step::Flatten => image.flatten().await,
        };
        match (outcome, &step) {
            (Err(Error::Exists(_)), Step::Snapshot(_) | Step::Clone(..))
            | (Err(Error::NotFound(_)), Step::RemoveSnapshot(_))
            | (Err(Error::Invalid(_)), Step::Flatten) => {}
            (outcome, _) => outcome?,
        }
        disk.unfinished.take();
        let (mut bytes, mut snapshots) = (disk.bytes.borrow_mut(), disk.snapshots.borrow_mut());
        match step {
            Step::Write(range, tag) | Step::Scatter(range, tag) | Step::Swap(range, tag) => {
                bytes[range.clone()].copy_from_slice(&pattern(tag, range.len()));
            }
            Step::Discard(range) => bytes[range].fill(0),
            Step::Resize(size) => bytes.resize(size, 0),
            Step::Snapshot(name) => {
                snapshots.insert(name, Snapshot { bytes: bytes.clone(), was_cloned: false });
            }
            Step::RemoveSnapshot(name) => drop(snapshots.remove(&name)),
            Step::RollBack(name) => bytes.clone_from(&snapshots[&name].bytes),
            Step::Clone(name, spec) => {
                let parent = snapshots.get_mut(&name).expect("nothing else has run on the disk");
                parent.was_cloned = true;
                self.all.borrow_mut().push(Disk::new(spec, parent.bytes.clone()));
            }
            Step::Flatten => {}
        }
        Ok(())
    }

    async fn turn(
        &self,
        images: &Images,
        disk: &Disk,
        open: &mut BTreeMap<Spec, Image>,
        reader: &mut Option<Reader>,
        rng: &mut Rng,
    ) -> Result<(), Error> {
        if !open.contains_key(&disk.spec) {
            open.insert(disk.spec.clone(), images.open(&disk.spec, Access::Write).await?);
        }
        let image = &open[&disk.spec];
        self.finish(images, disk, image).await?;
        let snapshot = rng.choice(disk.snapshots.borrow().keys()).cloned();
        match (rng.u8(..8), snapshot) {
            (0, Some(name)) => {
                let image = images.open(&disk.spec.at(&name), Access::Read).await?;
                disk.check(&image).await?;
                *reader = Some(Reader { bytes: disk.expected(&image), image });
                Ok(())
            }
            (1, Some(name)) => disk.check_changes(image, &name).await,
            (0..3, _) => disk.check(image).await,
            _ => {
                disk.unfinished.replace(Some(self.choose(disk, rng)));
                self.finish(images, disk, image).await
            }
        }
    }

    async fn serve(&self, session: &Session, images: &Images) {
        let (mut rng, mut open, mut reader) = (session.rng(), BTreeMap::new(), None::<Reader>);
        while session.next_turn().await {
            if let Some(it) = reader.as_ref().filter(|_| rng.u8(..3) == 0) {
                match it.check().await {
                    Err(Error::NotFound(_)) => reader = None,
                    outcome => count(session, outcome),
                }
            }
            let disk = rng.choice(self.all.borrow().iter()).cloned().expect("there is a first");
            if disk.is_busy.replace(true) {
                continue;
            }
            let _busy = Busy(&disk);
            match self.turn(images, &disk, &mut open, &mut reader, &mut rng).await {
                Err(Error::Fenced(_)) if !session.cluster.plan.faults.is_empty() => {
                    open.remove(&disk.spec);
                }
                outcome => count(session, outcome),
            }
        }
    }
}

fn count(session: &Session, outcome: Result<(), Error>) {
    session.count(outcome.map_err(|error| match error {
        Error::Cluster(error) => error,
        error => panic!("an image fails: {error}"),
    }));
}

async fn connect(session: &Session) -> Result<Images, Error> {
    Images::new(session.host.clone(), session.client.clone()).await
}

impl Workload for Disks {
    fn prepare<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let first = self.all.borrow()[0].clone();
            let (size, object_bytes) = (first.bytes.borrow().len(), self.object_bytes as u64);
            let images = connect(session).await.expect("no fault has begun");
            let created = images.create_with(&first.spec, size as u64, object_bytes).await;
            created.expect("no fault has begun");
        })
    }

    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let images = loop {
                match connect(session).await {
                    Ok(images) => break images,
                    Err(error) => count(session, Err(error)),
                }
                if !session.next_turn().await {
                    return;
                }
            };
            let collect = async {
                loop {
                    session.host.sleep(std::time::Duration::from_secs(5)).await;
                    count(session, images.collect().await);
                }
            };
            tokio::select! {
                biased;
                () = self.serve(session, &images) => {}
                never = collect => never,
            }
        })
    }

    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        let verify = async move {
            let (images, mut next) = (connect(session).await?, 0);
            // Finishing a step may add a clone.
            while let Some(disk) = { self.all.borrow().get(next).cloned() } {
                let image = images.open(&disk.spec, Access::Write).await?;
                self.finish(&images, &disk, &image).await?;
                disk.check(&image).await?;
                let names: Vec<_> =
                    image.snapshots().await?.into_iter().map(|it| it.name).collect();
                let sorted: BTreeSet<_> = names.iter().collect();
                assert!(
                    sorted.into_iter().eq(disk.snapshots.borrow().keys()),
                    "{names:?} are wrong"
                );
                for (place, name) in names.iter().enumerate() {
                    let snapshot = images.open(&disk.spec.at(name), Access::Read).await?;
                    disk.check(&snapshot).await?;
                    if let Some(earlier) = names[..place].last() {
                        disk.check_changes(&snapshot, earlier).await?;
                    }
                }
                image.close().await?;
                next += 1;
            }
            Ok::<_, Error>(())
        };
        Box::pin(async { verify.await.expect("a healed cluster serves its images") })
    }

    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        let clear = async move {
            let images = connect(session).await?;
            for disk in self.all.take().iter().rev() {
                let image = images.open(&disk.spec, Access::Write).await?;
                for name in disk.snapshots.take().keys() {
                    image.remove_snapshot(name).await?;
                }
                image.close().await?;
                images.remove(&disk.spec).await?;
            }
            images.collect().await?;
            let catalog = session.meta("images");
            assert_eq!(
                catalog.stat("catalog").await?.pair_count,
                0,
                "removed images leave a trace"
            );
            Ok::<_, Error>(catalog.delete("catalog").await?)
        };
        Box::pin(async { clear.await.expect("a healed cluster removes its images") })
    }
}
