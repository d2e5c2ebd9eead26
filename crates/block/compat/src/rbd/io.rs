//! librbd: reading and writing.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use shoal_image::{Error, Image};
use shoal_io::Buffer;

use super::Handle;
use crate::boundary::{INVALID, Memory, Result, enter, enter_sized, handle, lock};
use crate::completion::Completion;
use crate::engine::{Request, Work};
use crate::events::{Events, Kind};
use crate::order::{Access, EVERYTHING, span};

const THICK_PROVISION: c_int = 1;
const ZEROS_BYTES_MAX: u64 = 4 << 20;
/// QEMU sets no limit on a request, so a longer one is carried out in parts.
const PART_BYTES: usize = 32 << 20;
const EVENT_PIPE: c_int = 1;
const EVENT_EVENTFD: c_int = 2;

impl Handle {
    fn read(&self, into: Memory, offset: u64) -> Request<impl Work<usize> + use<>> {
        let length = into.length as u64;
        self.request(Some((span(offset, length), Access::Read)), into.length, async move |image| {
            let size = size_for(&image, offset, length).await?;
            if offset >= size && length > 0 {
                // QEMU would take a count of 0 for zeros, and fio for success.
                return Err(Error::OutOfRange { offset, length, size });
            }
            let length = length.min(size.saturating_sub(offset)) as usize;
            for done in (0..length).step_by(PART_BYTES) {
                let part = PART_BYTES.min(length - done) as u64;
                into.scatter(done, &image.read(offset + done as u64, part).await?);
            }
            Ok(length)
        })
    }

    fn write(&self, from: Memory, offset: u64) -> Request<impl Work<usize> + use<>> {
        let (data, length) = (from.gather(), from.length as u64);
        self.request(Some((span(offset, length), Access::Write)), from.length, async move |image| {
            check_fit(&image, offset, length).await?;
            for done in (0..data.len()).step_by(PART_BYTES) {
                let part = data.slice(done..data.len().min(done + PART_BYTES));
                image.write(offset + done as u64, part).await?;
            }
            Ok(0)
        })
    }

    fn flush(&self) -> Request<impl Work<usize> + use<>> {
        self.request(Some((EVERYTHING, Access::Flush)), 0, async |it| it.flush().await.map(|()| 0))
    }

    /// # Safety
    /// That of [`Completion::submit`].
    unsafe fn submit(
        &self,
        to: *const Completion,
        request: Request<impl Work<usize>>,
    ) -> Result<()> {
        let events = lock(&self.events).clone();
        // SAFETY: the caller's promise.
        unsafe { Completion::submit(to, &self.engine, events, request) }
    }
}

/// The image's size. If the range passes it, another client may just have made the image grow.
async fn size_for(image: &Image, offset: u64, length: u64) -> super::Outcome<u64> {
    if offset.saturating_add(length) > image.size() {
        Box::pin(image.refresh()).await?;
    }
    Ok(image.size())
}

/// A change in parts must be refused before its first.
async fn check_fit(image: &Image, offset: u64, length: u64) -> super::Outcome<()> {
    let size = size_for(image, offset, length).await?;
    let fits = offset.saturating_add(length) <= size;
    if fits { Ok(()) } else { Err(Error::OutOfRange { offset, length, size }) }
}

async fn fill_with_zeros(image: &Image, offset: u64, length: u64) -> super::Outcome<()> {
    check_fit(image, offset, length).await?;
    let range = offset..offset + length;
    let zeros = Buffer::zeroed(length.min(ZEROS_BYTES_MAX) as usize).freeze();
    for at in range.clone().step_by(ZEROS_BYTES_MAX as usize) {
        image.write(at, zeros.slice(..(range.end - at).min(ZEROS_BYTES_MAX) as usize)).await?;
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_read(
    image: *const Handle,
    offset: u64,
    length: usize,
    into: *mut c_char,
) -> isize {
    enter_sized(|| {
        // SAFETY: the interface's contract.
        let (image, into) = unsafe { (handle(image)?, Memory::one(into, length)?) };
        image.engine.run(image.read(into, offset))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_write(
    image: *const Handle,
    offset: u64,
    length: usize,
    from: *const c_char,
) -> isize {
    enter_sized(|| {
        // SAFETY: the interface's contract.
        let (image, from) = unsafe { (handle(image)?, Memory::one(from, length)?) };
        image.engine.run(image.write(from, offset)).map(|_| length)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_flush(image: *const Handle) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe { handle(image) }.and_then(|image| image.engine.run(image.flush())).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_invalidate_cache(image: *const Handle) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe { handle(image) }?.ask(async |it| it.refresh().await))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_readv(
    image: *const Handle,
    into: *const libc::iovec,
    count: c_int,
    offset: u64,
    completion: *const Completion,
) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        let image = handle(image)?;
        image.submit(completion, image.read(Memory::many(into, count)?, offset))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_read(
    image: *const Handle,
    offset: u64,
    length: usize,
    into: *mut c_char,
    completion: *const Completion,
) -> c_int {
    let piece = libc::iovec { iov_base: into.cast(), iov_len: length };
    // SAFETY: the interface's contract.
    unsafe { rbd_aio_readv(image, &piece, 1, offset, completion) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_writev(
    image: *const Handle,
    from: *const libc::iovec,
    count: c_int,
    offset: u64,
    completion: *const Completion,
) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        let image = handle(image)?;
        image.submit(completion, image.write(Memory::many(from, count)?, offset))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_write(
    image: *const Handle,
    offset: u64,
    length: usize,
    from: *const c_char,
    completion: *const Completion,
) -> c_int {
    let piece = libc::iovec { iov_base: from.cast_mut().cast(), iov_len: length };
    // SAFETY: the interface's contract.
    unsafe { rbd_aio_writev(image, &piece, 1, offset, completion) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_write_zeroes(
    image: *const Handle,
    offset: u64,
    length: usize,
    completion: *const Completion,
    zero_flags: c_int,
    _hints: c_int,
) -> c_int {
    let length = length as u64;
    let bytes = match zero_flags {
        0 => 0,
        THICK_PROVISION => length.min(ZEROS_BYTES_MAX) as usize,
        _ => return -INVALID.0,
    };
    let work = async move |image: Image| match zero_flags {
        THICK_PROVISION => fill_with_zeros(&image, offset, length).await.map(|()| 0),
        _ => image.write_zeroes(offset, length).await.map(|()| 0),
    };
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        let (image, claim) = (handle(image)?, Some((span(offset, length), Access::Write)));
        image.submit(completion, image.request(claim, bytes, work))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_discard(
    image: *const Handle,
    offset: u64,
    length: u64,
    completion: *const Completion,
) -> c_int {
    let work = async move |image: Image| image.discard(offset, length).await.map(|()| 0);
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        let (image, claim) = (handle(image)?, Some((span(offset, length), Access::Write)));
        image.submit(completion, image.request(claim, 0, work))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_aio_flush(image: *const Handle, completion: *const Completion) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe { handle(image).and_then(|image| image.submit(completion, image.flush())) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_set_image_notification(
    image: *const Handle,
    descriptor: c_int,
    kind: c_int,
) -> c_int {
    enter(|| {
        let kind = match kind {
            EVENT_PIPE => Kind::Pipe,
            EVENT_EVENTFD => Kind::Eventfd,
            _ => return Err(INVALID),
        };
        // SAFETY: the interface's contract.
        let image = unsafe { handle(image) }?;
        *lock(&image.events) = Some(Arc::new(Events::new(descriptor, kind)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_poll_io_events(
    image: *const Handle,
    out: *mut *const Completion,
    room: c_int,
) -> c_int {
    // SAFETY: the interface's contract, and no more than `room` are stored.
    enter_sized(|| unsafe {
        let events = lock(&handle(image)?.events).clone().ok_or(INVALID)?;
        let room = usize::try_from(room).ok().filter(|_| !out.is_null()).ok_or(INVALID)?;
        let mut count = 0;
        for completion in std::iter::from_fn(|| events.take()).take(room) {
            out.add(count).write(completion);
            count += 1;
        }
        Ok(count)
    }) as c_int
}
