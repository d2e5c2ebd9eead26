//! The commands of one session that are under way: their order, and aborting them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::rc::Rc;

use tokio::sync::Notify;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attribute {
    Simple,
    /// It runs after all that came before it, and before all that come after.
    Ordered,
    HeadOfQueue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Abort {
    /// Its own initiator asked for it, or is gone.
    Silent,
    Reported,
}

pub(crate) struct Task {
    pub tag: u32,
    pub lun: Option<usize>,
    attribute: Attribute,
    /// It may have sent changes of data, and waits for those even if it is aborted.
    pub is_writing: Cell<bool>,
    abort: Cell<Option<Abort>>,
    aborted: Notify,
}

#[derive(Default)]
pub(crate) struct Tasks {
    /// By their order of arrival.
    all: RefCell<BTreeMap<u64, Rc<Task>>>,
    barriers: RefCell<BTreeSet<u64>>,
    arrivals: Cell<u64>,
    one_ended: Notify,
    is_closed: Cell<bool>,
    closed: Notify,
}

/// A task is under way until this is dropped.
pub(crate) struct Entry {
    tasks: Rc<Tasks>,
    place: u64,
    task: Rc<Task>,
}

impl Tasks {
    pub fn enter(self: &Rc<Self>, tag: u32, lun: Option<usize>, attribute: Attribute) -> Entry {
        let place = self.arrivals.replace(self.arrivals.get() + 1);
        let (is_writing, aborted) = Default::default();
        let abort = Cell::new(self.is_closed.get().then_some(Abort::Silent));
        let task = Rc::new(Task { tag, lun, attribute, is_writing, abort, aborted });
        self.all.borrow_mut().insert(place, task.clone());
        if attribute != Attribute::Simple {
            self.barriers.borrow_mut().insert(place);
        }
        Entry { tasks: self.clone(), place, task }
    }

    /// Returns whether there was such a task.
    pub fn abort(&self, how: Abort, is_meant: impl Fn(&Task) -> bool) -> bool {
        let mut was_any = false;
        for task in self.all.borrow().values().filter(|task| is_meant(task)) {
            task.abort.update(|was| was.filter(|was| *was == Abort::Silent).or(Some(how)));
            task.aborted.notify_waiters();
            was_any = true;
        }
        was_any
    }

    /// Whether a task that was aborted can still change data.
    pub fn has_stragglers(&self) -> bool {
        self.all.borrow().values().any(|task| task.is_writing.get() && task.abort().is_some())
    }

    /// Waits until every task that was aborted has ended.
    pub async fn drain(&self) {
        while self.all.borrow().values().any(|task| task.abort().is_some()) {
            self.one_ended.notified().await;
        }
    }

    /// Ends the session.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.closed.notify_waiters();
        self.abort(Abort::Silent, |_| true);
    }

    pub async fn closed(&self) {
        while !self.is_closed.get() {
            self.closed.notified().await;
        }
    }
}

impl Task {
    pub fn abort(&self) -> Option<Abort> {
        self.abort.get()
    }

    /// Drops `work` if the task is aborted first.
    pub async fn unless_aborted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let aborted = async {
            while self.abort().is_none() {
                self.aborted.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = aborted => None,
            value = work => Some(value),
        }
    }
}

impl Entry {
    pub fn task(&self) -> Rc<Task> {
        self.task.clone()
    }

    pub async fn turn(&self) {
        let Self { tasks, place, .. } = self;
        let must_wait = || match self.attribute {
            Attribute::Simple => tasks.barriers.borrow().range(..place).next().is_some(),
            Attribute::Ordered => tasks.all.borrow().range(..place).next().is_some(),
            Attribute::HeadOfQueue => false,
        };
        while must_wait() {
            tasks.one_ended.notified().await;
        }
    }
}

impl Deref for Entry {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.tasks.all.borrow_mut().remove(&self.place);
        self.tasks.barriers.borrow_mut().remove(&self.place);
        self.tasks.one_ended.notify_waiters();
    }
}
