//! The real world: Linux.
#![allow(unused)]

use crate::Host;

/// Runs a reactor on this thread until `main` ends; its other tasks are then dropped.
pub fn block_on<F: Future>(main: impl FnOnce(Host) -> F) -> F::Output {
    todo!()
}

/// How many cores this process may use.
pub fn cores() -> usize {
    todo!()
}

/// A reactor on a thread of its own. Dropping it drops its tasks and waits for the thread.
pub struct Reactor;

impl Reactor {
    pub fn start(name: &str) -> std::io::Result<Self> {
        todo!()
    }

    /// Starts a task on the reactor at once. It runs on if the returned future is dropped.
    pub fn run<S, F>(&self, start: S) -> futures_util::future::BoxFuture<'static, F::Output>
    where
        S: FnOnce(Host) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        todo!()
    }
}
