//! The completion of an asynchronous request, for both interfaces.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};

use crate::boundary::{Errno, INVALID, Result, enter, enter_sized, handle, lock};
use crate::engine::{Engine, Request, Work, may_block};

pub type Callback = Option<unsafe extern "C" fn(*const Completion, *mut c_void)>;

/// C holds one count of an `Arc`, and a request in flight another.
pub struct Completion {
    callbacks: [Callback; 2],
    argument: *mut c_void,
    state: Mutex<State>,
    changed: Condvar,
}

// SAFETY: `argument` is only handed back to the caller, who expects that on any thread.
unsafe impl Send for Completion {}
// SAFETY: as above.
unsafe impl Sync for Completion {}

#[derive(Default)]
struct State {
    stage: Stage,
    result: isize,
    is_awaited: bool,
    is_released: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Pending,
    Complete,
    /// The callbacks have returned.
    Reported,
}

/// The finished requests of an image, for a program that polls a descriptor.
pub struct Events {
    descriptor: c_int,
    /// An eventfd takes eight bytes, and a pipe one.
    signal_bytes: usize,
    finished: Mutex<VecDeque<Weak<Completion>>>,
}

impl Events {
    pub fn new(descriptor: c_int, signal_bytes: usize) -> Self {
        Self { descriptor, signal_bytes, finished: Mutex::default() }
    }

    /// The next one that the program has not released.
    pub fn take(&self) -> Option<*const Completion> {
        let mut finished = lock(&self.finished);
        let live = std::iter::from_fn(|| finished.pop_front()).filter_map(|weak| weak.upgrade());
        live.filter(|it| !lock(&it.state).is_released).map(|it| Arc::as_ptr(&it)).next()
    }

    fn add(&self, completion: &Arc<Completion>) {
        lock(&self.finished).push_back(Arc::downgrade(completion));
        // SAFETY: it reads at most the eight bytes that it is given.
        unsafe {
            libc::write(self.descriptor, 1_u64.to_ne_bytes().as_ptr().cast(), self.signal_bytes)
        };
    }
}

impl Completion {
    /// Has the engine carry out a request, and complete this with its count or its error.
    ///
    /// # Safety
    /// `this` is null, or a completion that is not released.
    pub unsafe fn submit(
        this: *const Self,
        engine: &Engine,
        events: Option<Arc<Events>>,
        request: Request<impl Work<usize>>,
    ) -> Result<()> {
        // SAFETY: it came from `Arc::into_raw`, and the caller still holds its count.
        let this = unsafe {
            handle(this)?;
            Arc::increment_strong_count(this);
            Arc::from_raw(this)
        };
        engine.submit(request, move |outcome| {
            lock(&this.state).result = enter_sized(|| outcome);
            this.advance(Stage::Complete);
            for callback in this.callbacks.into_iter().flatten() {
                // SAFETY: the program gave both for this purpose.
                unsafe { callback(Arc::as_ptr(&this), this.argument) };
            }
            this.advance(Stage::Reported);
            events.inspect(|events| events.add(&this));
        })
    }

    fn advance(&self, stage: Stage) {
        let mut state = lock(&self.state);
        state.stage = stage;
        if state.is_awaited {
            self.changed.notify_all();
        }
    }

    fn wait(&self, stage: Stage) -> Result<()> {
        let mut state = lock(&self.state);
        while state.stage < stage {
            may_block()?;
            state.is_awaited = true;
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_aio_create_completion(
    argument: *mut c_void,
    on_complete: Callback,
    on_safe: Callback,
    out: *mut *const Completion,
) -> c_int {
    enter(|| {
        // SAFETY: the interface's contract.
        let out = unsafe { out.as_mut() }.ok_or(INVALID)?;
        let (callbacks, (state, changed)) = ([on_complete, on_safe], Default::default());
        *out = Arc::into_raw(Arc::new(Completion { callbacks, argument, state, changed }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_create_completion(
    argument: *mut c_void,
    on_complete: Callback,
    out: *mut *const Completion,
) -> c_int {
    // SAFETY: the contracts are the same.
    unsafe { rados_aio_create_completion(argument, on_complete, None, out) }
}

/// Exports functions that take only a completion.
macro_rules! accessors {
    ($($($name:ident -> $result:ty),+: $body:expr;)+) => {$($(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(completion: *const Completion) -> $result {
            let body: fn(&Completion) -> Result<usize> = $body;
            // SAFETY: the interface's contract.
            enter_sized(|| body(unsafe { handle(completion) }?)) as $result
        }
    )+)+};
}

accessors! {
    rados_aio_is_complete -> c_int, rbd_aio_is_complete -> c_int:
        |it| Ok((lock(&it.state).stage >= Stage::Complete).into());
    rados_aio_wait_for_complete -> c_int: |it| it.wait(Stage::Complete).map(|()| 0);
    rados_aio_wait_for_complete_and_cb -> c_int, rbd_aio_wait_for_complete -> c_int:
        |it| it.wait(Stage::Reported).map(|()| 0);
    rados_aio_get_return_value -> c_int, rbd_aio_get_return_value -> isize: |it| {
        let result = lock(&it.state).result;
        result.try_into().map_err(|_| Errno(-result as c_int))
    };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_get_arg(completion: *const Completion) -> *mut c_void {
    // SAFETY: the interface's contract.
    unsafe { handle(completion) }.map_or(std::ptr::null_mut(), |it| it.argument)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_aio_release(completion: *const Completion) {
    // SAFETY: it came from `Arc::into_raw`, and the program gives up its count.
    enter(|| unsafe {
        lock(&handle(completion)?.state).is_released = true;
        drop(Arc::from_raw(completion));
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_release(completion: *const Completion) {
    // SAFETY: the contracts are the same.
    unsafe { rados_aio_release(completion) }
}
