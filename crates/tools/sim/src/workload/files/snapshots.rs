//! Snapshots that clients take and remove amid the others' work. Each that stays is read at the end,
//! and must show the names and each file as they were at some moment of the call that took it.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use fastrand::Rng;
use shoal_fs::{Fault, Fs};

use crate::history::Moment;

const KEPT_MAX: usize = 3;

#[derive(Default)]
pub(super) struct Snapshots {
    begun: Cell<u32>,
    /// Those that are known to exist, each with its call.
    pub kept: RefCell<Vec<(String, Range<Moment>)>>,
}

impl Snapshots {
    pub async fn turn(&self, fs: &Fs, rng: &mut Rng) -> Result<(), Fault> {
        let (place, count) = (rng.usize(..KEPT_MAX), self.kept.borrow().len());
        if count >= KEPT_MAX || place < count && rng.u8(..3) == 0 {
            let (name, _) = self.kept.borrow_mut().remove(place);
            return fs.remove_snapshot(&name).await;
        }
        let (name, start) = (self.begun.replace(self.begun.get() + 1).to_string(), Moment::now());
        fs.take_snapshot(&name).await?;
        self.kept.borrow_mut().push((name, start..Moment::now()));
        Ok(())
    }
}
