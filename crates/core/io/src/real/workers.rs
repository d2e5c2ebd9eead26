//! Threads for calls that block. They start when there is work, and end when there has been none.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::{Completion, failed, lock};

const IDLE_TIME_MAX: Duration = Duration::from_secs(5);

/// For what a reactor waits on. Most of these threads would be asleep in the kernel.
pub(super) static FOREGROUND: Workers = Workers::new("disk-worker", 64);
/// Apart, so that compaction never delays a read, nor takes every core.
pub(super) static COMPACTION: Workers = Workers::new("compaction", 4);

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Workers {
    name: &'static str,
    threads_max: usize,
    state: Mutex<State>,
    work: Condvar,
}

struct State {
    /// As long as the number of operations that callers have in flight, which they bound.
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

impl Workers {
    const fn new(name: &'static str, threads_max: usize) -> Self {
        let state = Mutex::new(State { jobs: VecDeque::new(), threads: 0, idle: 0 });
        Self { name, threads_max, state, work: Condvar::new() }
    }

    pub(super) fn submit(&'static self, job: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.state);
        state.jobs.push_back(Box::new(job));
        if state.jobs.len() <= state.idle {
            drop(state);
            self.work.notify_one();
        } else if state.threads < self.threads_max {
            match std::thread::Builder::new().name(self.name.into()).spawn(|| self.serve()) {
                Ok(_) => state.threads += 1,
                Err(error) => {
                    assert!(state.threads > 0, "cannot start a {} thread: {error}", self.name)
                }
            }
        }
    }

    fn serve(&self) {
        let mut state = lock(&self.state);
        loop {
            if let Some(job) = state.jobs.pop_front() {
                drop(state);
                let _ = catch_unwind(AssertUnwindSafe(job));
                state = lock(&self.state);
                continue;
            }
            state.idle += 1;
            let wait;
            (state, wait) = self
                .work
                .wait_timeout(state, IDLE_TIME_MAX)
                .unwrap_or_else(PoisonError::into_inner);
            state.idle -= 1;
            if wait.timed_out() && state.jobs.is_empty() {
                state.threads -= 1;
                return;
            }
        }
    }
}

/// Runs `work` off the reactor. Its error is told as "cannot `verb` `path`".
pub(super) fn run<T: Send + 'static>(
    verb: &'static str,
    path: &Arc<Path>,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Completion<T> {
    let (sender, completion) = promise(verb, path);
    FOREGROUND.submit(move || drop(sender.send(work())));
    completion
}

pub(super) fn promise<T: 'static>(
    verb: &'static str,
    path: &Arc<Path>,
) -> (oneshot::Sender<io::Result<T>>, Completion<T>) {
    let (sender, receiver) = oneshot::channel();
    let path = path.clone();
    let completion = async move {
        // A library that trusts its files can panic on a damaged one.
        let panicked = |_| Err(io::Error::new(io::ErrorKind::InvalidData, "the attempt panicked"));
        let result = receiver.await.unwrap_or_else(panicked);
        result.map_err(|cause| failed(format_args!("{verb} {}", path.display()), cause))
    };
    (sender, Box::pin(completion))
}

/// Runs its jobs off the reactor one at a time, in order.
#[derive(Default)]
pub(super) struct Serial(Arc<Mutex<Option<VecDeque<Job>>>>);

impl Serial {
    /// Like [`run`].
    pub(super) fn run<T: Send + 'static>(
        &self,
        verb: &'static str,
        path: &Arc<Path>,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Completion<T> {
        let (sender, completion) = promise(verb, path);
        self.submit(move || drop(sender.send(work())));
        completion
    }

    pub(super) fn submit(&self, job: impl FnOnce() + Send + 'static) {
        // The queue is there exactly while a worker is draining it.
        let mut queue = lock(&self.0);
        let is_draining = queue.is_some();
        queue.get_or_insert_default().push_back(Box::new(job));
        if !is_draining {
            let serial = Self(self.0.clone());
            FOREGROUND.submit(move || {
                while let Some(job) = serial.next() {
                    let _ = catch_unwind(AssertUnwindSafe(job));
                }
            });
        }
    }

    fn next(&self) -> Option<Job> {
        let mut queue = lock(&self.0);
        let job = queue.as_mut()?.pop_front();
        if job.is_none() {
            *queue = None;
        }
        job
    }
}
