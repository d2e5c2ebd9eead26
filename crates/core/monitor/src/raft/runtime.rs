//! openraft's clock, timers, tasks and random numbers, taken from a [`Host`].
//!
//! openraft asks for them through static functions, and several simulated hosts share a thread.
//! So every future that calls openraft runs [`within`] its host, which is current while it is polled.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{Either, FutureExt, Map, Select, select};
use openraft_rt::AsyncRuntime;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use shoal_io::{Elapsed, Host, Instant, Sleep, Task};

use super::channel;

/// openraft would tick five times for each heartbeat. Its deadlines are rounded up to this, a
/// little over half a heartbeat, so that an idle monitor wakes less, and those of one process together.
const TICK_NANOS: u64 = 155_000_000;

thread_local! {
    static CURRENT: RefCell<Option<Host>> = const { RefCell::new(None) };
}

pub(super) fn host() -> Host {
    CURRENT.with_borrow(Clone::clone).expect("openraft is only called within a host")
}

pub fn within<F: Future>(host: &Host, future: F) -> impl Future<Output = F::Output> + use<F> {
    let host = host.clone();
    let mut future = Box::pin(future);
    std::future::poll_fn(move |cx| {
        let outer = CURRENT.replace(Some(host.clone()));
        let poll = future.as_mut().poll(cx);
        CURRENT.set(outer);
        poll
    })
}

#[derive(Debug)]
pub struct HostRuntime;

type Race<F> = Select<Pin<Box<F>>, Sleep>;

impl AsyncRuntime for HostRuntime {
    type JoinError = Infallible;
    type JoinHandle<T: 'static> = Detached<T>;
    type Sleep = Sleep;
    type Instant = Moment;
    type TimeoutError = Elapsed;
    type Timeout<R, F: Future<Output = R>> =
        Map<Race<F>, fn(<Race<F> as Future>::Output) -> Result<R, Elapsed>>;
    type ThreadLocalRng = SmallRng;
    type Mpsc = channel::Tokio;
    type Watch = channel::Tokio;
    type Oneshot = channel::Tokio;
    type Mutex<T: 'static> = channel::Wrapped<tokio::sync::Mutex<T>>;

    fn spawn<F: Future<Output: 'static> + 'static>(future: F) -> Detached<F::Output> {
        let host = host();
        Detached(Some(host.spawn(within(&host, future))))
    }

    fn sleep(duration: Duration) -> Sleep {
        host().sleep(duration)
    }

    fn sleep_until(deadline: Moment) -> Sleep {
        let tick = deadline.0.as_nanos().div_ceil(TICK_NANOS).saturating_mul(TICK_NANOS);
        host().sleep_until(Instant::from_nanos(tick))
    }

    fn timeout<R, F: Future<Output = R>>(duration: Duration, future: F) -> Self::Timeout<R, F> {
        select(Box::pin(future), Self::sleep(duration)).map(|first| match first {
            Either::Left((value, _)) => Ok(value),
            Either::Right(_) => Err(Elapsed),
        })
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: Moment, future: F) -> Self::Timeout<R, F> {
        Self::timeout(deadline.0 - host().now(), future)
    }

    fn is_panic(error: &Infallible) -> bool {
        match *error {}
    }

    fn thread_rng() -> SmallRng {
        SmallRng::seed_from_u64(host().random_u64())
    }

    fn new(_threads: usize) -> Self {
        Self
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, _future: F) -> T {
        unreachable!("the host's reactor drives openraft, never the reverse")
    }
}

/// A task that runs on when its handle is dropped, as openraft expects.
pub struct Detached<T>(Option<Task<T>>);

impl<T> Future for Detached<T> {
    type Output = Result<T, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().expect("only dropping takes the task").poll_unpin(cx).map(Ok)
    }
}

impl<T> Drop for Detached<T> {
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            task.detach();
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Instant);

impl openraft_rt::Instant for Moment {
    fn now() -> Self {
        Self(host().now())
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

impl AddAssign<Duration> for Moment {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0 - duration)
    }
}

impl SubAssign<Duration> for Moment {
    fn sub_assign(&mut self, duration: Duration) {
        *self = *self - duration;
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0 - earlier.0
    }
}
