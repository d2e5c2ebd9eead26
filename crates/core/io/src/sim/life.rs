//! One life of a simulated host, from boot to crash: its tasks, locks and pending operations.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime};

use super::machine::Machine;
use super::net::Interface;
use super::schedule::TaskGroup;
use super::world::Universe;
use crate::host::Platform;
use crate::task::Supervisor;
use crate::volume::{LOCK_WAIT, busy};
use crate::{Completion, Host, Instant, Net, Process, Sleep, Task, Volume, failed};

pub(super) struct Life {
    pub(super) universe: Rc<Universe>,
    pub(super) machine: Rc<Machine>,
    this: Weak<Self>,
    pub(super) tasks: Rc<TaskGroup>,
    process: Process,
    locks: RefCell<BTreeSet<PathBuf>>,
    /// Differs between lives, so that comparing their clocks goes wrong as it would for real.
    clock_origin: Instant,
}

impl Life {
    pub(super) fn begin(universe: Rc<Universe>, machine: Rc<Machine>) -> Rc<Self> {
        let clock_origin = Instant::ZERO + Duration::from_secs(universe.rng().u64(3600..1_000_000));
        Rc::new_cyclic(|this| Self {
            universe,
            tasks: Rc::new(TaskGroup::new(&machine.name)),
            machine,
            this: this.clone(),
            process: Process::default(),
            locks: RefCell::default(),
            clock_origin,
        })
    }

    pub(super) fn host(self: &Rc<Self>) -> Host {
        Host::new(self.clone(), Net::new(Rc::new(Interface(self.clone())), self.process.clone()))
    }

    pub(super) fn end(&self) {
        if !self.is_over() {
            self.tasks.end();
            self.universe.fabric.disconnect(self.machine.ip);
            self.machine
                .for_each_platter(|platter| platter.abandon_writes(&mut self.universe.rng()));
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.tasks.has_ended()
    }

    pub(super) fn check_alive(&self) -> io::Result<()> {
        if self.is_over() { Err(crashed()) } else { Ok(()) }
    }

    /// Runs an operation on `path` as a task of this host, so that only a crash cuts it short.
    pub(super) fn start<T: 'static>(
        &self,
        verb: &'static str,
        path: &Rc<Path>,
        operation: impl Future<Output = io::Result<T>> + 'static,
    ) -> Completion<T> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let operation: Completion<T> = Box::pin(operation);
        Task::spawn(async move { drop(sender.send(operation.await)) }, self.supervisor()).detach();
        let (path, tasks) = (path.clone(), self.tasks.clone());
        Box::pin(async move {
            let result = receiver.await.ok().filter(|_| !tasks.has_ended());
            let result = result.unwrap_or_else(|| Err(crashed()));
            result.map_err(|cause| failed(format_args!("{verb} {}", path.display()), cause))
        })
    }

    pub(super) async fn disk_pause(&self) {
        let stall = self.machine.stalled_until.get().saturating_sub(self.universe.elapsed());
        let delay = self.universe.delay(self.universe.latency.get().disk_ms_max);
        self.universe.pause(stall + delay).await;
    }

    pub(super) async fn lock(
        self: &Rc<Self>,
        path: &Path,
        within: Option<Rc<Lock>>,
    ) -> io::Result<Rc<Lock>> {
        let deadline = self.universe.elapsed() + LOCK_WAIT;
        while !self.locks.borrow_mut().insert(path.to_owned()) {
            if self.universe.elapsed() >= deadline {
                return Err(busy());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(Rc::new(Lock { life: self.clone(), path: path.into(), _within: within }))
    }
}

fn crashed() -> io::Error {
    io::Error::other("the host has crashed")
}

impl Platform for Life {
    fn now(&self) -> Instant {
        self.clock_origin + self.machine.clock.borrow().read(self.universe.elapsed())
    }

    fn wall(&self) -> SystemTime {
        self.machine.clock.borrow().wall(self.universe.elapsed())
    }

    fn sleep(&self, duration: Duration) -> Sleep {
        Sleep::new(self.machine.clock.borrow().true_duration(duration))
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.universe.rng().fill(bytes);
    }

    fn random_u64(&self) -> u64 {
        self.universe.rng().u64(..)
    }

    fn supervisor(&self) -> Option<Box<dyn Supervisor>> {
        Some(self.universe.schedule.supervisor(Some(self.tasks.clone())))
    }

    fn volume(&self, path: &Path) -> Completion<Volume> {
        super::volume::open(self.this.upgrade().expect("a life is reached through its Rc"), path)
    }
}

/// Exclusive use of a path, and of the volume that it was opened from.
pub(super) struct Lock {
    pub(super) life: Rc<Life>,
    pub(super) path: Rc<Path>,
    _within: Option<Rc<Lock>>,
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.life.locks.borrow_mut().remove(&*self.path);
    }
}
