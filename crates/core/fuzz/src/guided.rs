//! libFuzzer's inputs. It wants to call the target, and a test wants to loop, so libFuzzer has a
//! thread of its own, whose call lasts until the test asks for the next input.
//!
//! Any panic aborts, by a hook of `libfuzzer-sys`. libFuzzer then saves the input of the call that
//! it is in, and names the file.

#![allow(unsafe_code, reason = "libFuzzer's driver has only a C interface")]

use std::ffi::{CString, c_char, c_int, c_long, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{fs, process, ptr, thread};

/// libFuzzer's own timeout is a signal, which it heeds only on its own thread.
const INPUT_SECONDS_MAX: u64 = 120;

/// An input, and what ends libFuzzer's call.
type Call = (Vec<u8>, Sender<()>);

static CALLS: OnceLock<Sender<Call>> = OnceLock::new();

type Target = unsafe extern "C" fn(*const u8, usize) -> c_int;

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(argc: *mut c_int, argv: *mut *mut *mut c_char, target: Target) -> c_int;
    /// Leads to the body of `fuzz_target!`.
    fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    safe fn _exit(status: c_int) -> !;
    /// Counts microseconds, as POSIX fixes `CLOCKS_PER_SEC`.
    safe fn clock() -> c_long;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    hand_over(input);
});

pub(crate) struct Guided {
    folder: PathBuf,
    calls: Receiver<Call>,
    /// Of the input that the test has now.
    release: Option<Sender<()>>,
    /// In processor time, so that a busy machine fuzzes as much. libFuzzer is not told of it, since
    /// it would end the process before the test's last checks.
    deadline: Duration,
    executions: u64,
}

impl Guided {
    pub(crate) fn new(folder: PathBuf, samples: &[Vec<u8>], time: Duration) -> Self {
        let _ = fs::remove_dir_all(folder.join("samples"));
        for part in ["samples", "corpus"] {
            fs::create_dir_all(folder.join(part)).expect("the target's folder can be written");
        }
        for (number, sample) in samples.iter().enumerate() {
            fs::write(folder.join(format!("samples/{number}")), sample).expect("there is room");
        }
        let (sender, calls) = mpsc::channel();
        CALLS.set(sender).expect("a process has one `Inputs`");
        Self { folder, calls, release: None, deadline: processor_time() + time, executions: 0 }
    }

    pub(crate) fn is_over(&self) -> bool {
        processor_time() >= self.deadline
    }
}

impl Iterator for Guided {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        if self.is_over() {
            return None;
        }
        match self.release.take() {
            Some(release) => release.send(()).expect("libFuzzer waits"),
            None => {
                let folder = self.folder.clone();
                thread::spawn(move || drive(&folder));
            }
        }
        let (input, release) = self.calls.recv().expect("the sender is static");
        if self.executions == 0 {
            // SAFETY: the handler is a static function, and ignores its argument.
            assert_eq!(unsafe { on_exit(leave, ptr::null_mut()) }, 0);
        }
        self.release = Some(release);
        self.executions += 1;
        Some(input)
    }
}

impl Drop for Guided {
    fn drop(&mut self) {
        // `cargo xtask fuzz` reads this as it does libFuzzer's own.
        eprintln!("\nstat::number_of_executed_units: {}", self.executions);
    }
}

/// Runs before libFuzzer's handler, which takes an exit in the midst of a call for a crash.
extern "C" fn leave(status: c_int, _: *mut c_void) {
    _exit(status)
}

fn hand_over(input: &[u8]) {
    let (release, released) = mpsc::channel();
    let calls = CALLS.get().expect("it is set before libFuzzer starts");
    calls.send((input.to_vec(), release)).expect("the test has asked for an input");
    // By the second, so that the time for which the process is stopped does not count.
    let second = Duration::from_secs(1);
    for _ in 0..INPUT_SECONDS_MAX {
        match released.recv_timeout(second) {
            Ok(()) => return,
            // The test is at its last checks, for which this input still answers.
            Err(RecvTimeoutError::Disconnected) => thread::sleep(second),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    eprintln!("the test hangs: one input has taken {INPUT_SECONDS_MAX} s");
    process::abort();
}

fn processor_time() -> Duration {
    Duration::from_micros(clock().try_into().expect("a process has a clock"))
}

fn drive(folder: &Path) {
    let folder = folder.display();
    let arguments = [
        "fuzz".to_owned(),
        "-max_len=65536".to_owned(),
        "-timeout=0".to_owned(),
        "-rss_limit_mb=4096".to_owned(),
        "-print_funcs=0".to_owned(),
        "-print_final_stats=1".to_owned(),
        format!("-artifact_prefix={folder}/"),
        // What it finds goes into the first.
        format!("{folder}/corpus"),
        format!("{folder}/samples"),
    ];
    let mut count = arguments.len() as c_int;
    let leak = |argument: String| CString::new(argument).expect("a path has no NUL").into_raw();
    let mut pointers: Vec<_> = arguments.into_iter().map(leak).chain([ptr::null_mut()]).collect();
    let mut pointer = pointers.as_mut_ptr();
    // SAFETY: `pointer` leads to `count` C strings and a null, all of which outlive the call.
    let status =
        unsafe { LLVMFuzzerRunDriver(&raw mut count, &raw mut pointer, LLVMFuzzerTestOneInput) };
    panic!("libFuzzer has given up, with status {status}");
}
