//! Keeps free blocks at hand, by opening regions and growing the data file; and says when the store
//! is full.

use std::io;
use std::time::Duration;

use shoal_io::{Instant, Space};

use crate::bitmap::Bitmap;
use crate::chunk::Runs;
use crate::engine::Engine;
use crate::state::State;
use crate::{BLOCK, Fatal};

const MIB: u64 = (1 << 20) / BLOCK;
/// Others share the file system, so an older measurement of it is renewed when next asked for.
const MEASUREMENT_AGE_MAX: Duration = Duration::from_secs(1);

/// How much of a store is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// What the store could come to hold, given the room on its file system.
    pub total_bytes: u64,
    /// Data, committed or not, and metadata.
    pub used_bytes: u64,
    /// New data must be refused. Writes in flight, terms and deletes still fit.
    pub full: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DataHome {
    /// It competes with the tree for room.
    Directory,
    /// The tree is in an annex.
    DirectoryAlone,
    Elsewhere,
}

/// For checkpoints, and for compaction, which writes before it frees.
pub(crate) fn reserve_bytes(room: Space) -> u64 {
    (room.total_bytes / 16).min(1 << 30)
}

pub(crate) struct Growth {
    home: DataHome,
    capacity_blocks: u64,
    /// How far the data may grow and still leave the tree its reserve.
    limit_blocks: u64,
    /// How far it may grow for an entry that nothing else would make room for.
    last_resort_blocks: u64,
    is_tree_cramped: bool,
    measured: Instant,
    is_measurement_wanted: bool,
    /// The most that a waiting entry needs.
    wanted_blocks: u64,
    /// Nothing more can be had until a checkpoint or a measurement.
    pub is_exhausted: bool,
}

impl Growth {
    pub fn new(home: DataHome, capacity_blocks: u64, now: Instant) -> Self {
        Self {
            home,
            capacity_blocks,
            limit_blocks: capacity_blocks,
            last_resort_blocks: capacity_blocks,
            is_tree_cramped: false,
            measured: now,
            is_measurement_wanted: false,
            wanted_blocks: 0,
            is_exhausted: false,
        }
    }
}

impl State {
    /// Whether an entry waits for space that only a checkpoint, a delete or another program can give.
    pub fn is_starved(&self) -> bool {
        self.growth.is_exhausted && self.lacking_blocks() > 0
    }

    fn lacking_blocks(&self) -> u64 {
        self.growth.wanted_blocks.saturating_sub(self.space.pooled_blocks())
    }

    fn wants_supply(&self) -> bool {
        let ahead = (self.space.blocks() / 4).clamp(MIB, 64 * MIB);
        !self.growth.is_exhausted && self.space.pooled_blocks() < self.growth.wanted_blocks + ahead
    }

    fn releasing_blocks(&self) -> u64 {
        self.layers().map(|layer| layer.releasing_blocks()).sum()
    }

    /// Whether it would still wait after a checkpoint.
    pub fn is_out_of_space(&self) -> bool {
        self.is_starved() && self.lacking_blocks() > self.releasing_blocks()
    }

    pub fn used_blocks(&self) -> u64 {
        let free =
            self.space.pooled_blocks() + self.space.closed_blocks() + self.releasing_blocks();
        self.space.blocks().saturating_sub(free)
    }

    fn total_blocks(&self) -> u64 {
        self.growth.limit_blocks.max(self.space.blocks())
    }

    pub fn is_full(&self) -> bool {
        self.has_less_than(self.margin_blocks())
    }

    pub fn is_exhausted(&self) -> bool {
        self.has_less_than(self.margin_blocks() / 2)
    }

    /// What can still be taken before the store is full.
    pub fn spare_blocks(&self) -> u64 {
        match self.is_full() {
            true => 0,
            false => self.total_blocks() - self.used_blocks() - self.margin_blocks(),
        }
    }

    fn margin_blocks(&self) -> u64 {
        let total = self.total_blocks();
        (total / 20).clamp(256 * MIB, 16_384 * MIB).min(total / 4)
    }

    fn has_less_than(&self, blocks: u64) -> bool {
        self.growth.is_tree_cramped
            || self.is_out_of_space()
            || self.total_blocks() - self.used_blocks() < blocks
    }
}

impl Engine {
    pub fn usage(&self) -> Usage {
        let mut state = self.state.borrow_mut();
        if self.host.now() - state.growth.measured > MEASUREMENT_AGE_MAX {
            state.growth.is_measurement_wanted = true;
            self.signals.supply.notify_waiters();
        }
        let tree_bytes = self.tree.disk_bytes();
        Usage {
            total_bytes: (state.total_blocks() * BLOCK).saturating_add(tree_bytes),
            used_bytes: state.used_blocks() * BLOCK + tree_bytes,
            full: state.is_full(),
        }
    }

    /// After `None`, try again at the next signal of progress.
    pub fn take(&self, state: &mut State, blocks: u64) -> Option<Runs> {
        if blocks == 0 {
            return Some(Runs::default());
        }
        let taken = state.space.take(blocks);
        if taken.is_none() && blocks > state.growth.wanted_blocks {
            (state.growth.wanted_blocks, state.growth.is_exhausted) = (blocks, false);
        }
        if state.wants_supply() {
            self.signals.supply.notify_waiters();
        }
        taken
    }

    /// Has the entries that wait for space try again, and say anew what they need.
    pub fn offer_space(&self, state: &mut State) {
        state.growth.wanted_blocks = 0;
        self.signals.progress.notify_waiters();
        self.signals.supply.notify_waiters();
    }

    pub async fn open_region(&self, region: u64) -> io::Result<()> {
        // No checkpoint can be changing a region in which nothing is used.
        let is_unused = self.state.borrow().space.is_unused(region);
        let _current = if is_unused { None } else { Some(self.bitmaps.lock().await) };
        // Even so it is read: a wrong count alone must not give away blocks that hold data.
        let bitmap = Bitmap::load(&self.tree, region).await?;
        self.state.borrow_mut().space.open(region, &bitmap)
    }

    pub async fn measure(&self) -> io::Result<()> {
        let tree_room = self.metadata.space().await?;
        let home = self.state.borrow().growth.home;
        let room = match home {
            DataHome::DirectoryAlone => self.volume.space().await?,
            DataHome::Directory | DataHome::Elsewhere => tree_room,
        };
        let (tree_bytes, reserved) = (self.tree.disk_bytes(), reserve_bytes(room));
        let State { growth, space, .. } = &mut *self.state.borrow_mut();
        let leaving = |bytes: u64| match home {
            // An annex may be on the same file system, and its tree may be moved back.
            DataHome::Directory | DataHome::DirectoryAlone => {
                let spare_blocks = room.free_bytes.saturating_sub(bytes + tree_bytes) / BLOCK;
                growth.capacity_blocks.min(space.blocks() + spare_blocks)
            }
            DataHome::Elsewhere => growth.capacity_blocks,
        };
        // The file never shrinks, so it must never be what cramps the tree.
        (growth.limit_blocks, growth.last_resort_blocks) =
            (leaving(reserved), leaving(reserved / 4 * 3));
        growth.is_tree_cramped =
            tree_room.free_bytes < reserve_bytes(tree_room) / 2 + tree_bytes / 4;
        (growth.measured, growth.is_measurement_wanted) = (self.host.now(), false);
        growth.is_exhausted = false;
        self.signals.durable.notify_waiters();
        Ok(())
    }

    /// Returns whether the file grew.
    async fn grow(&self) -> io::Result<bool> {
        self.measure().await?;
        let (blocks, ample, least) = {
            let state = self.state.borrow();
            let (blocks, growth) = (state.space.blocks(), &state.growth);
            let lacking = state.lacking_blocks().saturating_sub(state.space.closed_blocks());
            let least = blocks + lacking.saturating_sub(state.releasing_blocks());
            let least = least.min(growth.last_resort_blocks);
            // Enough for all that waits, so that a burst does not queue for one step after another.
            let step = (blocks / 4).max(state.unlogged_bytes as u64 / BLOCK);
            let step = step.clamp(4 * MIB, 256 * MIB).next_multiple_of(MIB);
            (blocks, growth.limit_blocks.min(blocks + lacking + step).max(least), least)
        };
        for end in [ample, least].into_iter().filter(|end| *end > blocks) {
            match self.data.allocate(blocks * BLOCK, (end - blocks) * BLOCK).await {
                Ok(()) => {
                    self.state.borrow_mut().space.grow(end);
                    return Ok(true);
                }
                Err(error) if is_out_of_room(&error) => {
                    self.state.borrow_mut().growth.limit_blocks = blocks;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    async fn replenish(&self) -> io::Result<()> {
        let (is_plenty, can_grow) = {
            let State { space, growth, .. } = &*self.state.borrow();
            (space.closed_blocks() > space.blocks() / 32, space.blocks() < growth.capacity_blocks)
        };
        // Scraps would cut large writes to pieces, so they wait until the file cannot grow.
        let has_grown = !is_plenty && can_grow && self.grow().await?;
        let roomiest = self.state.borrow().space.roomiest();
        if let Some(region) = roomiest {
            self.open_region(region).await?;
        }
        let mut state = self.state.borrow_mut();
        if state.lacking_blocks() == 0 {
            self.offer_space(&mut state);
        }
        if !has_grown && roomiest.is_none() {
            state.growth.is_exhausted = true;
            self.consider_checkpoint(&state);
            self.signals.progress.notify_waiters();
            self.signals.durable.notify_waiters();
            self.signals.room.notify_waiters();
        }
        Ok(())
    }
}

fn is_out_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

pub(crate) async fn supply_forever(engine: &Engine) -> Result<(), Fatal> {
    loop {
        let is_starved = engine.state.borrow().is_starved();
        let work = engine.until(&engine.signals.supply, |state| {
            let is_wanted = state.growth.is_measurement_wanted;
            (is_wanted || state.wants_supply()).then_some(is_wanted)
        });
        let should_measure = match is_starved {
            true => engine.host.timeout(MEASUREMENT_AGE_MAX, work).await.unwrap_or(Ok(true))?,
            false => work.await?,
        };
        if should_measure {
            engine.measure().await?;
        } else {
            engine.replenish().await?;
        }
    }
}
