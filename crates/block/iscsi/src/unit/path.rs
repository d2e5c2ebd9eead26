//! The way from one session to one unit, and what the unit has yet to tell that session.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::{Deed, Effect, Record, Unit, roll};
use crate::Error;
use crate::scsi::{BLOCK_BYTES, attention};
use crate::tasks::{Abort, Tasks};

/// A session's target, and its paths by LUN. A disk whose image was removed has none.
pub(crate) struct Nexus {
    pub target: String,
    paths: Vec<Option<Rc<Path>>>,
}

pub(crate) struct Path {
    pub unit: Rc<Unit>,
    pub lun: usize,
    pub session: u64,
    /// The initiator's name and ISID. Registrations go by it, at every gateway.
    pub port: String,
    pub(super) fingerprint: u64,
    pub(super) tasks: Rc<Tasks>,
    /// Each code at most once.
    attentions: RefCell<VecDeque<u16>>,
    known_blocks: Cell<u64>,
}

#[derive(Clone, Copy)]
pub(crate) enum Reset {
    Unit,
    Warm,
    Cold,
}

impl Nexus {
    pub(super) fn new(target: String, paths: Vec<Option<Rc<Path>>>) -> Self {
        Self { target, paths }
    }

    pub fn path(&self, lun: Option<usize>) -> Option<&Path> {
        self.paths.get(lun?)?.as_deref()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter_map(Option::as_deref)
    }
}

impl Path {
    pub(super) fn new(
        unit: Rc<Unit>,
        lun: usize,
        session: u64,
        port: &str,
        tasks: &Rc<Tasks>,
    ) -> Rc<Self> {
        let path = Rc::new(Self {
            lun,
            session,
            port: port.into(),
            fingerprint: roll::fingerprint(port),
            tasks: tasks.clone(),
            // It stands for whatever the initiator has missed while it was away.
            attentions: RefCell::new([attention::RESET].into()),
            known_blocks: Cell::new(0),
            unit,
        });
        path.unit.paths.borrow_mut().push(Rc::downgrade(&path));
        path
    }

    pub(super) async fn arrive(&self) -> Result<(), Error> {
        self.unit.refresh().await?;
        self.unit.image.refresh().await?;
        self.known_blocks.set(self.blocks());
        self.unit.decree(vec![Effect::on(&self.port, self.session, Deed::HangUp(()))]).await
    }

    /// If this fails, the unit's keeper sees to it.
    pub async fn leave(&self) {
        if self.unit.record().claim.is_some_and(|claim| claim.session == self.session) {
            drop(self.unit.release(self.session).await);
        }
    }

    /// Persistent reservations outlast it.
    pub async fn reset(&self, reset: Reset) -> Result<(), Error> {
        self.unit.amend(|record| (record.claim, record.is_write_protected) = (None, false)).await?;
        let (code, deed) = match reset {
            Reset::Unit => (attention::UNIT_RESET, Deed::Abort(())),
            Reset::Warm => (attention::RESET, Deed::Abort(())),
            Reset::Cold => (attention::RESET, Deed::HangUp(())),
        };
        self.warn(code);
        let deeds = [deed, Deed::Warn(code.into())];
        self.unit.decree(deeds.map(|deed| Effect::on_all(self.session, deed)).into()).await
    }

    /// Carries out the aborts that `record` owes, if any. Afterwards no write of theirs can land.
    pub async fn finish_aborts(&self, record: &Record) -> Result<(), Error> {
        if record.owed_aborts.is_empty() {
            return Ok(());
        }
        // A victim that asks is spared by the order, or it would abort its own question for ever.
        if record.owed_aborts.contains(&self.port) {
            self.tasks.abort(Abort::Reported, |it| it.lun == Some(self.lun) && it.is_writing.get());
        }
        let abort = |port: &String| Effect::on(port, self.session, Deed::Abort(()));
        self.unit.decree(record.owed_aborts.iter().map(abort).collect()).await?;
        self.unit.take_lock().await?;
        let strike = |now: &mut Record| {
            if now.reservations.generation == record.reservations.generation {
                now.owed_aborts.clear();
            }
        };
        self.unit.amend(strike).await
    }

    pub fn blocks(&self) -> u64 {
        self.unit.image.size() / BLOCK_BYTES
    }

    pub(super) fn warn(&self, code: u16) {
        let mut attentions = self.attentions.borrow_mut();
        if !attentions.contains(&code) {
            attentions.push_back(code);
        }
    }

    pub fn take_attention(&self) -> Option<u16> {
        let blocks = self.blocks();
        if self.known_blocks.replace(blocks) != blocks {
            self.warn(attention::CAPACITY_CHANGED);
        }
        self.attentions.borrow_mut().pop_front()
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        self.unit.paths.borrow_mut().retain(|path| path.strong_count() > 0);
        self.unit.changed.notify_waiters();
    }
}
