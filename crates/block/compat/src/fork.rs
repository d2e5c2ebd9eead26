//! Telling a child of `fork` from the process that started a thread, without a system call.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::boundary::{Errno, Result};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A process, among its ancestors and descendants.
#[derive(Clone, Copy)]
pub struct Generation(u32);

impl Generation {
    pub fn current() -> Self {
        extern "C" fn count() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static COUNTING: Once = Once::new();
        // SAFETY: the handler only adds to an atomic, and the library is never unloaded.
        COUNTING
            .call_once(|| assert_eq!(unsafe { libc::pthread_atfork(None, None, Some(count)) }, 0));
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }

    /// A child has its parent's handles, but not the threads behind them.
    pub fn check(self) -> Result<()> {
        let why = "a handle was connected before a fork; connect anew in the child";
        if self.is_current() { Ok(()) } else { Err(Errno::explained(libc::ENOTCONN, why)) }
    }
}
