//! The finished requests of an image, for a program that polls a descriptor, as fio does.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::fs::File;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::sync::{Arc, Mutex, Weak};

use crate::boundary::{Errno, INVALID, Result, lock};
use crate::completion::Completion;

#[derive(Clone, Copy)]
pub enum Kind {
    /// Takes a byte for each request.
    Pipe,
    /// Takes their count.
    Eventfd,
}

pub struct Events {
    /// Our own copy. fio closes its descriptor before the image, and the number may pass to any file.
    file: File,
    kind: Kind,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    finished: VecDeque<Weak<Completion>>,
    unsignalled: usize,
}

/// When dropped, it wakes the program, once for all the requests that have finished by then.
pub struct Signal(Arc<Events>);

impl Events {
    pub fn new(descriptor: c_int, kind: Kind) -> Result<Self> {
        // SAFETY: it takes only numbers, and refuses one that is not open.
        let copy = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) };
        if copy < 0 {
            let number = std::io::Error::last_os_error().raw_os_error();
            return Err(number.filter(|number| *number != libc::EBADF).map_or(INVALID, Errno));
        }
        // SAFETY: it is open, and nothing else owns it.
        Ok(Self { file: unsafe { File::from_raw_fd(copy) }, kind, queue: Mutex::default() })
    }

    /// The next one that the program has not released.
    pub fn take(&self) -> Option<*const Completion> {
        let mut queue = lock(&self.queue);
        let live = std::iter::from_fn(|| queue.finished.pop_front()).filter_map(|it| it.upgrade());
        live.filter(|it| !it.is_released()).map(|it| Arc::as_ptr(&it)).next()
    }

    /// Gives no signal if one is already due.
    pub fn add(self: Arc<Self>, completion: &Arc<Completion>) -> Option<Signal> {
        let mut queue = lock(&self.queue);
        // A program that never collects them must not fill the queue.
        if queue.finished.len() == queue.finished.capacity() {
            queue.finished.retain(|it| it.strong_count() > 0);
        }
        queue.finished.push_back(Arc::downgrade(completion));
        queue.unsignalled += 1;
        let is_first = queue.unsignalled == 1;
        drop(queue);
        is_first.then(|| Signal(self))
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        let (count, mut file) =
            (std::mem::take(&mut lock(&self.0.queue).unsignalled), &self.0.file);
        // One that is full is readable already.
        drop(match self.0.kind {
            Kind::Pipe => file.write_all(&vec![1; count]),
            Kind::Eventfd => file.write_all(&(count as u64).to_ne_bytes()),
        });
    }
}
