//! The thread behind a connected cluster handle, and the way of a request to it and back.
//!
//! Nothing starts before `rados_connect`, so a process may fork until then. A panic ends only the
//! engine: its requests, and all later ones, fail with `EIO`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Poll;
use std::thread::JoinHandle;

use shoal_client::{Client, Config};
use shoal_image::Image;
use shoal_io::Host;
use tokio::sync::{OnceCell, mpsc};

use crate::boundary::{Errno, Result, lock};
use crate::events::Signal;
use crate::fork::Generation;
use crate::order::{Claim, Order};

/// As much as a main thread has: unoptimised futures are deep.
const STACK_BYTES: usize = 8 << 20;
/// Beyond this much in flight, submitting a request waits.
const FLIGHT_BYTES_MAX: usize = 256 << 20;
const OVERHEAD_BYTES: usize = 64 << 10;

thread_local! {
    static IS_ENGINE: Cell<bool> = const { Cell::new(false) };
}

type Job = Box<dyn FnOnce(&Rc<Local>) + Send>;

pub struct Engine {
    running: Option<(mpsc::UnboundedSender<Job>, JoinHandle<()>)>,
    flight: Arc<Flight>,
    process: Generation,
}

/// What lives on the engine's thread.
pub struct Local {
    pub host: Host,
    /// The open ones, by the numbers in their handles.
    pub images: RefCell<BTreeMap<u64, Image>>,
    config: Config,
    client: OnceCell<Client>,
    order: Rc<Order>,
}

impl Local {
    pub async fn client(&self) -> Result<&Client> {
        let connect = || Box::pin(Client::connect(&self.host, &self.config, Default::default()));
        Ok(self.client.get_or_try_init(connect).await?)
    }
}

#[derive(Default)]
struct Flight {
    /// The bytes in flight, and the threads that wait for room.
    state: Mutex<(usize, usize)>,
    landed: Condvar,
}

impl Flight {
    fn board(&self, bytes: usize) {
        let mut state = lock(&self.state);
        state.1 += 1;
        // A callback that waited here would stop the requests that it waits for.
        while state.0 > 0 && state.0 + bytes > FLIGHT_BYTES_MAX && !IS_ENGINE.get() {
            state = self.landed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        *state = (state.0 + bytes, state.1 - 1);
    }

    fn land(&self, bytes: usize) {
        let mut state = lock(&self.state);
        state.0 -= bytes;
        if state.1 > 0 {
            self.landed.notify_all();
        }
    }
}

/// Tells the program of a request's end.
pub trait Done<T>: FnOnce(Result<T>) -> Option<Signal> + Send + 'static {}

impl<T, D: FnOnce(Result<T>) -> Option<Signal> + Send + 'static> Done<T> for D {}

/// Reports a request's end exactly once, also if the request is dropped unfinished.
struct Promise<T, D: Done<T>> {
    done: Option<D>,
    flight: Arc<Flight>,
    cost_bytes: usize,
    outcome: PhantomData<T>,
}

impl<T, D: Done<T>> Promise<T, D> {
    fn keep(&mut self, outcome: Result<T>) -> Option<Signal> {
        let done = self.done.take()?;
        self.flight.land(self.cost_bytes);
        done(outcome)
    }
}

impl<T, D: Done<T>> Drop for Promise<T, D> {
    fn drop(&mut self) {
        self.keep(Err(Errno(libc::EIO)));
    }
}

/// Work for the engine.
pub struct Request<W> {
    pub claim: Option<Claim>,
    /// The data that it carries or fetches.
    pub bytes: usize,
    pub work: W,
}

/// The work of a request: an async closure.
pub trait Work<T>: AsyncFnOnce(&Local) -> Result<T> + Send + 'static {}

impl<T, W: AsyncFnOnce(&Local) -> Result<T> + Send + 'static> Work<T> for W {}

impl Engine {
    pub fn start(config: Config) -> Result<Self> {
        let (jobs, mut inbox) = mpsc::unbounded_channel::<Job>();
        let main = async move |host| {
            let (images, client, order) = Default::default();
            let local = Rc::new(Local { host, images, config, client, order });
            while let Some(job) = inbox.recv().await {
                job(&local);
            }
        };
        let life = move || {
            IS_ENGINE.set(true);
            if let Err(error) = shoal_io::try_block_on(main) {
                Errno::explained(libc::EIO, format_args!("the client has stopped: {error}"));
            }
        };
        let builder = std::thread::Builder::new().name("shoal".into()).stack_size(STACK_BYTES);
        let thread = without_signals(|| builder.spawn(life)).map_err(|error| {
            Errno::explained(libc::EAGAIN, format_args!("cannot start a thread: {error}"))
        })?;
        Ok(Self {
            running: Some((jobs, thread)),
            flight: Arc::default(),
            process: Generation::current(),
        })
    }

    /// Unless this fails, `done` is called once, as a rule on the engine's thread.
    pub fn submit<T: Send + 'static>(
        &self,
        Request { claim, bytes, work }: Request<impl Work<T>>,
        done: impl Done<T>,
    ) -> Result<()> {
        self.process.check()?;
        let running = self.running.as_ref().filter(|(jobs, _)| !jobs.is_closed());
        let (jobs, _) = running.ok_or(Errno(libc::EIO))?;
        let (flight, cost_bytes) = (self.flight.clone(), bytes + OVERHEAD_BYTES);
        flight.board(cost_bytes);
        let mut promise = Promise { done: Some(done), flight, cost_bytes, outcome: PhantomData };
        drop(jobs.send(Box::new(move |local| {
            let (mut turn, own) = (claim.map(|claim| local.order.join(claim)), local.clone());
            let task = async move {
                if let Some(turn) = &mut turn {
                    turn.wait().await;
                }
                if let Some(signal) = promise.keep(work(&own).await) {
                    let_others_finish().await;
                    drop(signal);
                }
                drop(turn);
            };
            local.host.spawn(task).detach();
        })));
        Ok(())
    }

    /// Submits, and waits.
    pub fn run<T: Send + 'static>(&self, request: Request<impl Work<T>>) -> Result<T> {
        may_block()?;
        let (sender, receiver) = std::sync::mpsc::sync_channel(1);
        self.submit(request, move |outcome| {
            drop(sender.send(outcome));
            None
        })?;
        receiver.recv().unwrap_or(Err(Errno(libc::EIO)))
    }

    /// The same, for work that follows no other.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Local) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(Request { claim: None, bytes: 0, work })
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        match self.running.take() {
            running if !self.process.is_current() => std::mem::forget(running),
            Some((jobs, thread)) if !IS_ENGINE.get() => {
                // With room for this, nothing else is in flight.
                self.flight.board(FLIGHT_BYTES_MAX);
                drop(jobs);
                drop(thread.join());
            }
            _ => {}
        }
    }
}

/// Goes to the back of the tasks that are ready. Unlike `yield_now`, it costs no look at the sockets.
async fn let_others_finish() {
    let mut has_waited = false;
    std::future::poll_fn(|context| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await
}

pub fn may_block() -> Result<()> {
    match IS_ENGINE.get() {
        true => Err(Errno::explained(libc::EDEADLK, "a completion's callback may not wait")),
        false => Ok(()),
    }
}

/// A thread inherits its mask. Ours must take none of the program's signals, and raise no `SIGPIPE`.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut former) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. With these arguments no call can fail.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), former.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, former.as_ptr(), std::ptr::null_mut());
        spawned
    }
}

#[cfg(test)]
mod tests {
    use shoal_wire::{Authority, Identity, Mode, Validity};

    use super::*;
    use crate::boundary::enter;

    #[test]
    fn a_panic_fails_the_engines_requests_and_spares_the_process() {
        let authority = Authority::generate().unwrap();
        let credential = authority.issue(Identity::Client("a".into()), Validity::Forever).unwrap();
        let config = Config { monitors: Vec::new(), wire: Mode::Secure, credential };
        let engine = Engine::start(config).unwrap();
        assert_eq!(engine.call(async |_| Ok(7)), Ok(7));
        let (sender, waiting) = std::sync::mpsc::channel();
        let work = async |_: &Local| std::future::pending::<Result<()>>().await;
        let request = Request { claim: None, bytes: 0, work };
        engine
            .submit(request, move |outcome| {
                sender.send(outcome).unwrap();
                None
            })
            .unwrap();

        let in_an_inner_task =
            async |local: &Local| local.host.spawn(async { panic!("a bug") }).await;
        let failed = Err(Errno(libc::EIO));
        assert_eq!(engine.call(in_an_inner_task), failed);
        assert_eq!(waiting.recv(), Ok(failed));
        assert_eq!(engine.call(async |_| Ok(())), failed);
        assert_eq!(enter(|| panic!("a bug on the caller's thread")), -libc::EIO);
    }
}
