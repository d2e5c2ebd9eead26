//! What the running program knows of itself: how it was built, and whether it gets an io_uring.

use crate::finding::{Check, Finding};
use crate::tree::Tree;

#[derive(Clone, Debug)]
pub struct Program {
    /// As the compiler takes it: `0` to `3`, `s` or `z`.
    pub opt_level: String,
    pub has_debug_assertions: bool,
    /// Why the kernel gave it no ring.
    pub ring_refusal: Option<String>,
    /// `SHOAL_IO=threads`.
    pub is_told_to_use_threads: bool,
}

impl Program {
    pub fn this() -> Self {
        Self {
            opt_level: env!("SHOAL_OPT_LEVEL").into(),
            has_debug_assertions: cfg!(debug_assertions),
            ring_refusal: io_uring::IoUring::new(2).err().map(|error| error.to_string()),
            is_told_to_use_threads: std::env::var_os("SHOAL_IO").is_some_and(|it| it == "threads"),
        }
    }

    pub(crate) fn build(&self) -> Finding {
        let check = Check("build");
        let remedy = "Install the package, or build with `cargo build --release` and no \
                      opt-level in RUSTFLAGS";
        match &*self.opt_level {
            "2" | "3" if !self.has_debug_assertions => check.ok("the binary is optimised"),
            "2" | "3" => check.warn("the binary has debug assertions", remedy),
            level => check
                .warn(format!("the binary is not optimised for speed (opt-level {level})"), remedy),
        }
    }

    pub(crate) fn io_uring(&self, tree: &Tree) -> Finding {
        let check = Check("io_uring");
        if self.is_told_to_use_threads {
            let summary = "SHOAL_IO=threads turns io_uring off";
            return check.warn(summary, "Take SHOAL_IO out of the node's environment");
        }
        let Some(refusal) = &self.ring_refusal else { return check.ok("io_uring is available") };
        let remedy = if tree.number::<u8>("proc/sys/kernel/io_uring_disabled") > Some(0) {
            "Run `sysctl kernel.io_uring_disabled=0`, and keep that in /etc/sysctl.d"
        } else if tree.field("proc/self/status", "Seccomp:").is_some_and(|mode| mode == "2") {
            "Allow io_uring_setup and io_uring_enter in the container's or the service's seccomp \
             filter"
        } else {
            "Use Linux 5.6 or later, built with CONFIG_IO_URING. Before 5.12, also raise the \
             limit on locked memory"
        };
        check.warn(format!("io_uring is refused, so slower threads do the I/O: {refusal}"), remedy)
    }
}
