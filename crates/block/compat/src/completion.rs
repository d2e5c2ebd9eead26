//! The completion of an asynchronous request, for both interfaces.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::boundary::{Errno, INVALID, Result, enter, enter_sized, handle, lock};
use crate::engine::{Engine, Request, Work, may_block};
use crate::events::Events;
use crate::fork::Generation;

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
    /// The earliest stage that a thread waits for.
    awaited: Option<Stage>,
    is_released: bool,
    /// The process that submitted the request.
    submitter: Option<Generation>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Pending,
    Complete,
    /// The callbacks have returned.
    Reported,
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
        lock(&this.state).submitter = Some(Generation::current());
        engine.submit(request, move |outcome| {
            let result = enter_sized(|| outcome);
            this.advance(Stage::Complete, result);
            for callback in this.callbacks.into_iter().flatten() {
                // SAFETY: the program gave both for this purpose.
                unsafe { callback(Arc::as_ptr(&this), this.argument) };
            }
            let signal = events.and_then(|events| events.add(&this));
            this.advance(Stage::Reported, result);
            signal
        })
    }

    pub fn is_released(&self) -> bool {
        lock(&self.state).is_released
    }

    fn advance(&self, stage: Stage, result: isize) {
        let mut state = lock(&self.state);
        (state.stage, state.result) = (stage, result);
        let is_awaited = state.awaited.take_if(|awaited| *awaited <= stage).is_some();
        drop(state);
        if is_awaited {
            self.changed.notify_all();
        }
    }

    fn wait(&self, stage: Stage) -> Result<()> {
        let mut state = lock(&self.state);
        while state.stage < stage {
            may_block()?;
            state.submitter.map_or(Ok(()), Generation::check)?;
            state.awaited = Some(state.awaited.map_or(stage, |other| other.min(stage)));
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
