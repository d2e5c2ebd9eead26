//! Images, snapshots and clones against byte arrays, through faults, crashes and dropped futures.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use shoal_image::{Access, Error, Image, Images, Spec};
use shoal_io::Host;

use crate::rig::{LATEST_WRITE, OBJECT, Rig, check, contents, filled, spec};

const STEPS: u64 = 120;
const PROCESSES: u64 = 3;
const IMAGES_MAX: usize = 4;

#[derive(Clone, Default, PartialEq)]
struct Disk {
    bytes: Vec<u8>,
    snapshots: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Debug)]
enum Step {
    /// All at once. They do not overlap.
    Write(Vec<(u64, u8, u64)>),
    Discard(u64, u64),
    Swap(u64, u8, u64),
    Resize(u64),
    Snapshot(String),
    RemoveSnapshot(String),
    RollBack(String),
    Flatten,
}

impl Step {
    fn predict(&self, mut disk: Disk) -> Disk {
        let mut fill = |offset: u64, byte, length| {
            disk.bytes[offset as usize..(offset + length) as usize].fill(byte);
        };
        match self {
            Self::Write(writes) => writes.iter().for_each(|it| fill(it.0, it.1, it.2)),
            Self::Discard(offset, length) => fill(*offset, 0, *length),
            Self::Swap(offset, byte, length) => fill(*offset, *byte, *length),
            Self::Resize(size) => disk.bytes.resize(*size as usize, 0),
            Self::Snapshot(name) => disk.snapshots.push((name.clone(), disk.bytes.clone())),
            Self::RemoveSnapshot(name) => disk.snapshots.retain(|it| it.0 != *name),
            Self::RollBack(name) => {
                disk.bytes = disk.snapshots.iter().find(|it| it.0 == *name).unwrap().1.clone();
            }
            Self::Flatten => {}
        }
        disk
    }

    async fn apply(self, image: Image, before: Bytes) -> Result<(), Error> {
        match self {
            Self::Write(writes) => {
                let writes = writes.iter().map(|it| image.write(it.0, filled(it.1, it.2)));
                join_all(writes).await.into_iter().collect()
            }
            Self::Discard(offset, length) => image.discard(offset, length).await,
            Self::Swap(offset, byte, length) => {
                let expected = before.slice(offset as usize..(offset + length) as usize);
                image.compare_and_write(offset, expected, filled(byte, length)).await
            }
            Self::Resize(size) => image.resize(size).await,
            Self::Snapshot(name) => image.create_snapshot(&name).await,
            Self::RemoveSnapshot(name) => image.remove_snapshot(&name).await,
            Self::RollBack(name) => image.roll_back(&name).await,
            Self::Flatten => image.flatten().await,
        }
    }
}

struct Process {
    host: Host,
    images: Images,
    open: BTreeMap<Spec, Image>,
}

struct Story<'a> {
    rig: &'a Rig,
    disks: BTreeMap<Spec, Disk>,
    processes: Vec<Process>,
    faults_per_1000: u64,
}

impl Story<'_> {
    fn draw(&self, below: u64) -> u64 {
        self.rig.world.random_below(below)
    }

    /// Often on the edge of an object.
    fn place(&self, most: u64) -> u64 {
        let place = self.draw(most + 1);
        if self.draw(2) == 0 { place / OBJECT * OBJECT } else { place }
    }

    fn range(&self, size: u64) -> (u64, u64) {
        let (a, b) = (self.place(size), self.place(size));
        (a.min(b), a.abs_diff(b))
    }

    fn snapshot_of(&self, disk: &Disk) -> Option<String> {
        let place = self.draw(disk.snapshots.len().max(1) as u64) as usize;
        disk.snapshots.get(place).map(|it| it.0.clone())
    }

    fn choose(&self, number: u64, disk: &Disk) -> Step {
        let ((offset, length), byte) = (self.range(disk.bytes.len() as u64), number as u8 + 1);
        match (self.draw(20), self.snapshot_of(disk)) {
            (0..3, _) => Step::Discard(offset, length),
            (3, _) => Step::Swap(offset, byte, length),
            (4, _) => Step::Swap(offset, byte, length.min(100)),
            (5..7, _) => Step::Resize(self.place(8 * OBJECT)),
            (7..10, _) => Step::Snapshot(format!("s{number}")),
            (10..12, Some(name)) => Step::RemoveSnapshot(name),
            (12, Some(name)) => Step::RollBack(name),
            (13, _) => Step::Flatten,
            (14..17, _) => Step::Write(vec![(offset, byte, length)]),
            _ => {
                Step::Write((0..4).map(|n| (offset + n * (length / 4), byte, length / 9)).collect())
            }
        }
    }

    async fn restart(&mut self, number: usize) {
        self.rig.world.kill(&self.processes[number].host);
        let (host, images) = self.rig.process(&number.to_string()).await;
        self.processes[number] = Process { host, images, open: BTreeMap::new() };
    }

    async fn handle(&mut self, number: usize, name: &Spec) -> Image {
        let process = &mut self.processes[number];
        if !process.open.contains_key(name) {
            process
                .open
                .insert(name.clone(), process.images.open(name, Access::Write).await.unwrap());
        }
        let image = process.open[name].clone();
        image.refresh().await.unwrap();
        image
    }

    async fn step(&mut self, number: u64) {
        let (name, before) =
            self.disks.iter().nth(self.draw(self.disks.len() as u64) as usize).unwrap();
        let (name, before) = (name.clone(), before.clone());
        if let Some(snapshot) = self.snapshot_of(&before)
            && self.draw(12) == 0
            && self.disks.len() < IMAGES_MAX
        {
            let child = Spec::new(["data", "meta"][self.draw(2) as usize], format!("c{number}"));
            self.rig.images.create_clone(&name.at(&snapshot), &child).await.unwrap();
            let bytes = Step::RollBack(snapshot).predict(before).bytes;
            self.disks.insert(child, Disk { bytes, snapshots: Vec::new() });
            return;
        }
        let (step, process) = (self.choose(number, &before), self.draw(PROCESSES) as usize);
        let (image, after) = (self.handle(process, &name).await, step.predict(before.clone()));
        let host = self.processes[process].host.clone();
        let limit_ms = if self.draw(6) == 0 { 1 << self.draw(8) } else { 60_000 };
        self.rig.model.set_faults_per_1000(self.faults_per_1000);
        let (work, timer) = (step.clone().apply(image, before.bytes.clone().into()), host.clone());
        // Timed within the task, since one that is aborted is dropped only some time later.
        let limited = async move { timer.timeout(Duration::from_millis(limit_ms), work).await };
        let outcome = host.spawn(limited).await;
        self.rig.model.set_faults_per_1000(0);
        let expected = match (outcome, &step) {
            (Ok(Ok(())), _) => after,
            (Ok(Err(Error::Invalid(_))), Step::Flatten) => before,
            (Ok(Err(Error::Busy(_))), Step::RemoveSnapshot(snapshot)) => {
                assert_ne!(self.rig.images.children(&name.at(snapshot)).await.unwrap(), []);
                before
            }
            (Err(_), _) if limit_ms == 60_000 => panic!("{step:?} hangs"),
            (Ok(Err(Error::Cluster(_))) | Err(_), _) => {
                if self.draw(3) == 0 {
                    self.restart(process).await;
                }
                self.settle(&name, &step, before, after).await
            }
            (Ok(Err(error)), _) => panic!("{step:?} fails: {error}"),
        };
        let reader = self.handle(self.draw(PROCESSES) as usize, &name).await;
        assert!(contents(&reader).await == expected.bytes, "{name} is wrong after {step:?}");
        if self.draw(8) == 0 {
            self.verify(&name, &expected).await;
        }
        self.disks.insert(name, expected);
    }

    /// Finds out what came of a step that did not end. Nothing of it may change after this.
    async fn settle(&mut self, name: &Spec, step: &Step, before: Disk, after: Disk) -> Disk {
        let image = self.handle(self.draw(PROCESSES) as usize, name).await;
        image.write(0, Bytes::new()).await.unwrap();
        if let Step::RemoveSnapshot(_) = step {
            self.rig.world.sleep(LATEST_WRITE).await;
        }
        let (bytes, snapshots) =
            (contents(&image).await.to_vec(), image.snapshots().await.unwrap());
        if let Step::Write(..) | Step::Discard(..) | Step::Swap(..) = step {
            let mut choices = bytes.iter().zip(before.bytes.iter().zip(&after.bytes));
            assert!(choices.all(|(byte, (old, new))| byte == old || byte == new), "after {step:?}");
            return Disk { bytes, ..before };
        }
        let fits = |disk: &Disk| disk.bytes == bytes && disk.snapshots.len() == snapshots.len();
        [before, after].into_iter().find(fits).unwrap_or_else(|| panic!("half of {step:?} shows"))
    }

    /// Reads every snapshot, and checks the maps of extents and changes.
    async fn verify(&self, name: &Spec, disk: &Disk) {
        let all = disk.snapshots.iter().map(|(snapshot, bytes)| (name.at(snapshot), bytes));
        for (place, (name, bytes)) in all.chain([(name.clone(), &disk.bytes)]).enumerate() {
            let image = self.rig.images.open(&name, Access::Read).await.unwrap();
            assert!(contents(&image).await == *bytes, "{name} is wrong");
            let mut rebuilt = vec![0; bytes.len()];
            for range in image.extents(0, image.size()).await.unwrap() {
                let range = range.start as usize..range.end as usize;
                rebuilt[range.clone()].copy_from_slice(&bytes[range]);
            }
            assert!(rebuilt == *bytes, "the extents of {name} leave data out");
            let earlier = self.draw(place.max(1) as u64) as usize;
            let Some((since, old)) = disk.snapshots[..place].get(earlier) else { continue };
            rebuilt.clone_from(old);
            rebuilt.resize(bytes.len(), 0);
            for change in image.changes(since, 0, image.size()).await.unwrap() {
                let range = change.range.start as usize..change.range.end as usize;
                match change.is_allocated {
                    true => rebuilt[range.clone()].copy_from_slice(&bytes[range]),
                    false => rebuilt[range].fill(0),
                }
            }
            assert!(rebuilt == *bytes, "the changes of {name} since {since} leave some out");
        }
    }

    /// Parents go once their clones have.
    async fn clear(&mut self) {
        for number in 0..PROCESSES as usize {
            self.restart(number).await;
        }
        for _ in 0..IMAGES_MAX {
            for (name, disk) in self.disks.clone() {
                if self.rig.images.children(&name).await.unwrap().is_empty() {
                    let image = self.rig.images.open(&name, Access::Write).await.unwrap();
                    for (snapshot, _) in &disk.snapshots {
                        image.remove_snapshot(snapshot).await.unwrap();
                    }
                    image.close().await.unwrap();
                    self.rig.images.remove(&name).await.unwrap();
                    self.disks.remove(&name);
                }
            }
        }
    }
}

#[test]
fn images_snapshots_and_clones_match_byte_arrays() {
    check(12, async |rig| {
        let disk = Disk { bytes: vec![0; 4 * OBJECT as usize], snapshots: Vec::new() };
        let faults_per_1000 = [0, 10, 40][rig.world.random_below(3) as usize];
        let disks = BTreeMap::from([(spec("disk"), disk)]);
        let mut story = Story { rig, disks, processes: Vec::new(), faults_per_1000 };
        for number in 0..PROCESSES {
            let (host, images) = rig.process(&number.to_string()).await;
            story.processes.push(Process { host, images, open: BTreeMap::new() });
        }
        let (host, images) = rig.process("collector").await;
        let collector = host.clone().spawn(async move {
            loop {
                drop(images.collect().await);
                host.sleep(Duration::from_millis(500)).await;
            }
        });
        for number in 0..STEPS {
            story.step(number).await;
        }
        rig.world.sleep(LATEST_WRITE).await;
        for (name, disk) in &story.disks {
            story.verify(name, disk).await;
        }
        story.clear().await;
        drop(collector);
        rig.images.collect().await.unwrap();
        rig.assert_empty();
    });
}
