//! A future that runs by itself on its host's reactor.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::JoinHandle;

pub(crate) type Panic = Box<dyn Any + Send>;

/// Awaiting it gives the task's result; dropping it stops the task.
///
/// A panic in any task ends the process, or fails the simulation. A task whose simulated host has
/// crashed never resolves.
#[derive(Debug)]
#[must_use = "a task stops when dropped; keep it or call `detach`"]
pub struct Task<T>(Option<JoinHandle<Option<T>>>);

impl<T: 'static> Task<T> {
    pub(crate) fn spawn(future: impl Future<Output = T> + 'static, on_panic: fn(Panic)) -> Self {
        Self(Some(tokio::task::spawn_local(Watched { future, on_panic })))
    }

    pub(crate) fn abort_handle(&self) -> Option<tokio::task::AbortHandle> {
        self.0.as_ref().map(JoinHandle::abort_handle)
    }
}

impl<T> Task<T> {
    /// Lets the task run on until it ends or its reactor does.
    pub fn detach(mut self) {
        self.0 = None;
    }

    pub fn is_finished(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(handle) = &mut self.0 else { return Poll::Pending };
        let outcome = std::task::ready!(Pin::new(handle).poll(cx));
        self.0 = None;
        match outcome {
            Ok(Some(value)) => Poll::Ready(value),
            Ok(None) | Err(_) => Poll::Pending,
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.abort();
        }
    }
}

pin_project_lite::pin_project! {
    /// Reports a panic that tokio would keep to itself. An `async` block would store the future twice.
    struct Watched<F> {
        #[pin]
        future: F,
        on_panic: fn(Panic),
    }
}

impl<F: Future> Future for Watched<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match catch_unwind(AssertUnwindSafe(|| this.future.poll(cx))) {
            Ok(poll) => poll.map(Some),
            Err(panic) => {
                (this.on_panic)(panic);
                Poll::Ready(None)
            }
        }
    }
}
