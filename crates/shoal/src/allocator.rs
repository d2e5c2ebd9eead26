//! The heap.

#![allow(unsafe_code, reason = "mimalloc's options have only a C interface")]

use std::ffi::{c_int, c_long};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`: how long free pages are kept from the system.
const PURGE_DELAY: c_int = 15;
/// mimalloc's own second outlasts several checkpoints, and takes a busy store past its budget.
const PURGE_DELAY_MS: c_long = 10;

unsafe extern "C" {
    fn mi_option_set_default(option: c_int, value: c_long);
}

/// Call it before there is a second thread.
pub fn return_memory_promptly() {
    // SAFETY: it writes one entry of mimalloc's table of options, which no other thread reads yet.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MS) }
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" {
        fn mi_option_get(option: c_int) -> c_long;
    }

    #[test]
    fn the_option_is_still_the_one_whose_default_is_a_second() {
        // SAFETY: no test sets an option.
        assert_eq!(unsafe { mi_option_get(PURGE_DELAY) }, 1000);
    }
}
