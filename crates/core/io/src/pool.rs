//! Keeps the memory of dropped buffers for reuse, and gives it back when it goes unused.
//!
//! Each thread has a shelf for small regions; the rest go to one that all share. A sweeper thread
//! runs only while some shelf holds something.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::region::Region;
use crate::{BLOCK_BYTES, lock};

const POOLED_BYTES_MAX: usize = 64 << 20;
const LOCAL_REGION_BYTES_MAX: usize = 256 << 10;
const LOCAL_SHELF_BYTES_MAX: usize = 4 << 20;
const SHARED_SHELF_BYTES_MAX: usize = 256 << 20;
/// What lay unused for this long is given back. It spans the time between two checkpoints, or each
/// would fault its pages in anew.
const SWEEP_INTERVAL: Duration = Duration::from_secs(12);
const CLASSES: usize = class_of(POOLED_BYTES_MAX).0 + 1;

static SHARED: Mutex<Shelf> = Mutex::new(Shelf::new(SHARED_SHELF_BYTES_MAX));
static LOCALS: Mutex<Vec<Weak<Mutex<Shelf>>>> = Mutex::new(Vec::new());
static SWEEPING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Only the sweeper ever contends for this lock.
    static LOCAL: Arc<Mutex<Shelf>> = {
        let shelf = Arc::new(Mutex::new(Shelf::new(LOCAL_SHELF_BYTES_MAX)));
        lock(&LOCALS).push(Arc::downgrade(&shelf));
        shelf
    };
}

/// The index and size of the smallest class that holds `len` bytes: four to each doubling.
const fn class_of(len: usize) -> (usize, usize) {
    let last_block = (len - 1) / BLOCK_BYTES;
    let shift = (last_block | 4).ilog2() as usize - 2;
    let steps = last_block >> shift;
    (4 * shift + steps, ((steps + 1) << shift) * BLOCK_BYTES)
}

pub(crate) fn take(len: usize) -> Region {
    if len == 0 {
        return Region::EMPTY;
    }
    let (class, class_bytes) = class_of(len);
    if class_bytes > POOLED_BYTES_MAX {
        return Region::new(class_bytes);
    }
    let mut region = None;
    if class_bytes <= LOCAL_REGION_BYTES_MAX {
        region = LOCAL.try_with(|shelf| lock(shelf).take(class)).ok().flatten();
    }
    region.or_else(|| lock(&SHARED).take(class)).unwrap_or_else(|| {
        let mut fresh = Region::several(class_bytes);
        let region = fresh.pop().expect("there is at least one");
        fresh.into_iter().for_each(give);
        region
    })
}

pub(crate) fn give(region: Region) {
    let len = region.len();
    if len == 0 || len > POOLED_BYTES_MAX {
        return;
    }
    let mut region = Some(region);
    if len <= LOCAL_REGION_BYTES_MAX {
        let _ = LOCAL.try_with(|shelf| lock(shelf).keep(&mut region));
    }
    if region.is_some() {
        lock(&SHARED).keep(&mut region);
    }
    if !SWEEPING.load(Ordering::SeqCst) && !SWEEPING.swap(true, Ordering::SeqCst) {
        let sweeper = std::thread::Builder::new().name("buffer-sweeper".into()).spawn(sweep);
        if sweeper.is_err() {
            SWEEPING.store(false, Ordering::SeqCst);
        }
    }
}

fn sweep() {
    loop {
        std::thread::sleep(SWEEP_INTERVAL);
        // Cleared before looking, so that a region shelved behind our back starts a new sweeper.
        SWEEPING.store(false, Ordering::SeqCst);
        let locals: Vec<_> = {
            let mut locals = lock(&LOCALS);
            locals.retain(|shelf| shelf.strong_count() > 0);
            locals.iter().filter_map(Weak::upgrade).collect()
        };
        let mut unused = Vec::new();
        let shelves = locals.iter().map(|shelf| &**shelf).chain([&SHARED]);
        let kept_bytes: usize = shelves.map(|shelf| lock(shelf).sweep(&mut unused)).sum();
        if kept_bytes == 0 || SWEEPING.swap(true, Ordering::SeqCst) {
            return;
        }
    }
}

struct Shelf {
    classes: [Vec<Region>; CLASSES],
    /// For each class, the fewest regions it has held since the last sweep.
    untouched: [usize; CLASSES],
    bytes: usize,
    bytes_max: usize,
}

impl Shelf {
    const fn new(bytes_max: usize) -> Self {
        Self {
            classes: [const { Vec::new() }; CLASSES],
            untouched: [0; CLASSES],
            bytes: 0,
            bytes_max,
        }
    }

    fn take(&mut self, class: usize) -> Option<Region> {
        let region = self.classes[class].pop()?;
        self.untouched[class] = self.untouched[class].min(self.classes[class].len());
        self.bytes -= region.len();
        Some(region)
    }

    /// Takes the region if there is room.
    fn keep(&mut self, region: &mut Option<Region>) {
        if let Some(region) = region.take_if(|region| self.bytes + region.len() <= self.bytes_max) {
            self.bytes += region.len();
            self.classes[class_of(region.len()).0].push(region);
        }
    }

    /// Moves out what was not needed since the last sweep, and returns the bytes that stay.
    fn sweep(&mut self, unused: &mut Vec<Region>) -> usize {
        for (regions, untouched) in self.classes.iter_mut().zip(&mut self.untouched) {
            unused.extend(regions.drain(..*untouched).inspect(|region| self.bytes -= region.len()));
            *untouched = regions.len();
        }
        self.bytes
    }
}
