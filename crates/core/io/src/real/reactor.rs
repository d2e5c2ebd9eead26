//! A thread that runs local tasks, and the real clock and random numbers that they see.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Poll, Waker};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use ring::rand::{SecureRandom, SystemRandom};
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::LocalRuntime;
use tokio::sync::{Notify, mpsc, oneshot};

use super::net::Tcp;
use super::ring::LazyRing;
use crate::host::Platform;
use crate::task::Supervisor;
use crate::{Completion, Host, Instant, Net, Process, Sleep, Volume, failed};

static PROCESS: LazyLock<Process> = LazyLock::new(Process::default);

/// Runs a reactor on this thread until `main` ends; its other tasks are then dropped.
///
/// # Panics
/// If the process has no descriptors left for a reactor.
pub fn block_on<F: Future>(main: impl FnOnce(Host) -> F) -> F::Output {
    let runtime = runtime().unwrap_or_else(|error| panic!("cannot start a reactor: {error}"));
    runtime.block_on(async { main(host()).await })
}

/// Like [`block_on`], for a library in someone else's process: a panic in any task ends only this
/// reactor, with an error. That takes a build in which panics unwind.
pub fn try_block_on<F: Future>(main: impl FnOnce(Host) -> F) -> io::Result<F::Output> {
    let run = || {
        let fuse = Rc::<Fuse>::default();
        let host = host_on(Linux { fuse: Some(fuse.clone()), ..Linux::default() });
        io::Result::Ok(runtime()?.block_on(async {
            tokio::select! {
                biased;
                () = fuse.alarm.notified() => None,
                output = main(host) => Some(output),
            }
        }))
    };
    let output = catch_unwind(AssertUnwindSafe(run)).unwrap_or(Ok(None))?;
    output.ok_or_else(|| io::Error::other("a task panicked"))
}

/// Lets no task run after one has panicked, since they share its state.
#[derive(Default)]
struct Fuse {
    is_blown: Cell<bool>,
    alarm: Notify,
}

impl Supervisor for Rc<Fuse> {
    fn admit(&mut self, waker: &Waker) -> Poll<Option<Waker>> {
        Poll::Ready((!self.is_blown.get()).then(|| waker.clone()))
    }

    fn panicked(&mut self, _: Box<dyn Any + Send>) {
        self.is_blown.set(true);
        self.alarm.notify_one();
    }
}

/// How many cores this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(super) fn runtime() -> io::Result<LocalRuntime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default())
}

fn host() -> Host {
    host_on(Linux::default())
}

fn host_on(platform: Linux) -> Host {
    Host::new(Rc::new(platform), Net::new(Rc::new(Tcp), PROCESS.clone()))
}

type Start = Box<dyn FnOnce(&Host) + Send>;

/// A reactor on a thread of its own. Dropping it drops its tasks and waits for the thread.
#[derive(Debug)]
pub struct Reactor {
    starts: Option<mpsc::UnboundedSender<Start>>,
    thread: Option<JoinHandle<()>>,
}

impl Reactor {
    pub fn start(name: &str) -> io::Result<Self> {
        let (starts, mut inbox) = mpsc::unbounded_channel::<Start>();
        let thread = spawn_runtime(name, move || {
            Ok(async move {
                let host = host();
                while let Some(start) = inbox.recv().await {
                    start(&host);
                }
            })
        });
        let thread = thread.map_err(|cause| failed(format_args!("start reactor {name}"), cause))?;
        Ok(Self { starts: Some(starts), thread: Some(thread) })
    }

    /// Starts a task on the reactor at once. It runs on if the returned future is dropped.
    /// If the reactor is dropped first, the future never resolves.
    pub fn run<S, F>(&self, start: S) -> BoxFuture<'static, F::Output>
    where
        S: FnOnce(Host) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        let start: Start = Box::new(|host| {
            let own = host.clone();
            host.spawn(async move { drop(sender.send(start(own).await)) }).detach();
        });
        if let Some(starts) = &self.starts {
            let _ = starts.send(start);
        }
        Box::pin(async move {
            match receiver.await {
                Ok(output) => output,
                Err(_) => std::future::pending().await,
            }
        })
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        self.starts = None;
        let is_another =
            |thread: &JoinHandle<()>| thread.thread().id() != std::thread::current().id();
        if let Some(thread) = self.thread.take().filter(is_another) {
            let _ = thread.join();
        }
    }
}

/// Starts a thread with a runtime, calls `prepare` in it, and leaves it running the future that gives.
pub(super) fn spawn_runtime<F: Future<Output = ()>>(
    name: &str,
    prepare: impl FnOnce() -> io::Result<F> + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    /// As much as the main thread has: unoptimised futures are deep.
    const STACK_BYTES: usize = 8 << 20;

    let (report, started) = std::sync::mpsc::channel();
    let builder = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
    let thread = builder.spawn(move || {
        let ran = runtime().and_then(|runtime| {
            runtime.block_on(async {
                let main = prepare()?;
                let _ = report.send(Ok(()));
                main.await;
                Ok(())
            })
        });
        let _ = report.send(ran);
    })?;
    started.recv().map_err(io::Error::other)?.map(|()| thread)
}

#[derive(Default)]
struct Linux {
    ring: Rc<LazyRing>,
    /// Drawn from the kernel many at a time.
    random: RefCell<Vec<u64>>,
    fuse: Option<Rc<Fuse>>,
}

impl Platform for Linux {
    fn now(&self) -> Instant {
        let time = clock_gettime(ClockId::Boottime);
        Instant::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep(&self, duration: Duration) -> Sleep {
        Sleep::new(duration)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        SystemRandom::new().fill(bytes).expect("the kernel gives random numbers");
    }

    fn random_u64(&self) -> u64 {
        let mut random = self.random.borrow_mut();
        loop {
            if let Some(number) = random.pop() {
                return number;
            }
            let mut words = [[0; 8]; 64];
            self.fill_random(words.as_flattened_mut());
            random.extend(words.map(u64::from_ne_bytes));
        }
    }

    fn supervisor(&self) -> Option<Box<dyn Supervisor>> {
        self.fuse.clone().map(|fuse| Box::new(fuse) as _)
    }

    fn volume(&self, path: &Path) -> Completion<Volume> {
        super::volume::open(path, self.ring.clone())
    }
}
