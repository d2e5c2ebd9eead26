//! One reactor's view of the world.

use std::fmt;
use std::path::Path;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use crate::task::Supervisor;
use crate::{Completion, Elapsed, Instant, Net, Sleep, Task, Volume};

/// What differs between a real reactor and a simulated one.
pub(crate) trait Platform: std::any::Any {
    fn now(&self) -> Instant;
    fn wall(&self) -> SystemTime;
    fn sleep(&self, duration: Duration) -> Sleep;
    fn fill_random(&self, bytes: &mut [u8]);
    fn random_u64(&self) -> u64;
    fn supervisor(&self) -> Option<Box<dyn Supervisor>>;
    fn volume(&self, path: &Path) -> Completion<Volume>;
}

/// Clock, random numbers, tasks, network and disks. Cheap to clone; it stays on its thread.
#[derive(Clone)]
pub struct Host {
    platform: Rc<dyn Platform>,
    net: Net,
}

impl Host {
    pub(crate) fn new(platform: Rc<dyn Platform>, net: Net) -> Self {
        Self { platform, net }
    }

    #[cfg(feature = "sim")]
    pub(crate) fn platform(&self) -> Rc<dyn std::any::Any> {
        self.platform.clone()
    }

    pub fn now(&self) -> Instant {
        self.platform.now()
    }

    /// The time of day. It can jump, and differs between hosts.
    pub fn wall(&self) -> SystemTime {
        self.platform.wall()
    }

    pub fn sleep(&self, duration: Duration) -> Sleep {
        self.platform.sleep(duration)
    }

    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        self.sleep(deadline - self.now())
    }

    /// Gives up on `future`, and drops it, once it has waited for `limit`.
    pub async fn timeout<F: Future>(
        &self,
        limit: Duration,
        future: F,
    ) -> Result<F::Output, Elapsed> {
        let mut future = pin!(future);
        let mut timer = None;
        std::future::poll_fn(|cx| {
            if let Poll::Ready(value) = future.as_mut().poll(cx) {
                return Poll::Ready(Ok(value));
            }
            // A future that used up the task's budget must not starve its own timer.
            let timer = timer.get_or_insert_with(|| tokio::task::unconstrained(self.sleep(limit)));
            Pin::new(timer).poll(cx).map(|()| Err(Elapsed))
        })
        .await
    }

    /// Resumes after the other ready tasks have run, so that their work can join a batch.
    pub fn yield_now(&self) -> impl Future<Output = ()> + use<> {
        tokio::task::yield_now()
    }

    /// Secure on a real host, and cheap; seeded in the simulator.
    pub fn random_u64(&self) -> u64 {
        self.platform.random_u64()
    }

    /// Secure on a real host; seeded in the simulator.
    pub fn fill_random(&self, bytes: &mut [u8]) {
        self.platform.fill_random(bytes);
    }

    pub fn spawn<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> Task<T> {
        Task::spawn(future, self.platform.supervisor())
    }

    /// Runs `future` at once, until it first waits. Only then does it become a task, which is detached.
    pub fn start(&self, future: impl Future<Output = ()> + 'static) {
        let mut future = Box::pin(future);
        if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.spawn(future).detach();
        }
    }

    pub fn net(&self) -> &Net {
        &self.net
    }

    /// Opens a directory, creating it (mode 0700) if it is missing, and locks it until the volume
    /// and all that was opened from it are dropped. `ResourceBusy` if it stays locked for two seconds.
    pub fn volume(&self, path: impl AsRef<Path>) -> Completion<Volume> {
        self.platform.volume(path.as_ref())
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}
