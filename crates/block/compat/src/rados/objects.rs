//! librados: reading and writing objects.

use std::ffi::{c_char, c_int};
use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use shoal_client::limits::{DATA_BYTES_MAX, at_most};
use shoal_client::{Error, Namespace, Transaction};

use super::Pool;
use crate::boundary::{INVALID, Memory, Result, enter, enter_sized, handle, lock, optional_bytes};
use crate::boundary::{put, reclaim};
use crate::completion::Completion;
use crate::engine::{Local, Request, Work};
use crate::order::{Access, Claim, EVERYTHING, span};

/// `rados_write_op_t`
type WriteOp = Mutex<Transaction>;

struct Object<'a> {
    pool: &'a Pool,
    name: Bytes,
}

impl Object<'_> {
    /// # Safety
    /// The interface's contract.
    unsafe fn new(pool: *const Pool, name: *const c_char) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Ok(Self { pool: handle(pool)?, name: optional_bytes(name).ok_or(INVALID)? }) }
    }

    fn request<T, W>(
        &self,
        (bytes, access): (Range<u64>, Access),
        data_bytes: usize,
        work: W,
    ) -> Request<impl Work<T> + use<T, W>>
    where
        W: AsyncFnOnce(Namespace, Bytes) -> std::result::Result<T, Error> + Send + 'static,
    {
        let (pool, name) = (self.pool.id, self.name.clone());
        let namespace = lock(&self.pool.namespace).clone();
        let claim = Some(Claim::new((pool, &namespace, &name), bytes, access));
        let work = async move |local: &Local| {
            Ok(work(local.client().await?.namespace(pool, namespace), name).await?)
        };
        Request { claim, bytes: data_bytes, work }
    }

    fn read(&self, into: Memory, offset: u64) -> Request<impl Work<usize> + use<>> {
        // A program may offer far more room than the object needs.
        let length = into.length.min(DATA_BYTES_MAX + 1);
        // Any write can create the object or move its end, and so change what a read returns.
        self.request((EVERYTHING, Access::Read), length, async move |objects, name| {
            let data = objects.read(&name, offset, length.min(DATA_BYTES_MAX) as u64).await?;
            if data.len() == DATA_BYTES_MAX {
                // A short count would pass for the object's end.
                let rest = objects.stat(&name).await?.size.saturating_sub(offset) as usize;
                at_most("the length of the read", into.length.min(rest), DATA_BYTES_MAX)?;
            }
            Ok(into.scatter(0, &data))
        })
    }

    fn change(
        &self,
        bytes: Range<u64>,
        data_bytes: usize,
        transaction: Transaction,
    ) -> Request<impl Work<usize> + use<>> {
        self.request((bytes, Access::Write), data_bytes, async move |objects, name| {
            objects.transact(name, transaction).await.map(|_| 0)
        })
    }

    fn write(&self, from: Memory, offset: u64) -> Result<Request<impl Work<usize> + use<>>> {
        let transaction = Transaction::new().write(offset, payload(&from)?);
        Ok(self.change(span(offset, from.length as u64), from.length, transaction))
    }
}

fn payload(from: &Memory) -> Result<Bytes> {
    at_most("the length of the write", from.length, DATA_BYTES_MAX).map_err(Error::from)?;
    Ok(from.gather())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_read(
    pool: *const Pool,
    name: *const c_char,
    into: *mut c_char,
    length: usize,
    offset: u64,
) -> c_int {
    enter_sized(|| {
        // SAFETY: the interface's contract.
        let (object, into) = unsafe { (Object::new(pool, name)?, Memory::one(into, length)?) };
        object.pool.engine.run(object.read(into, offset))
    }) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_write(
    pool: *const Pool,
    name: *const c_char,
    from: *const c_char,
    length: usize,
    offset: u64,
) -> c_int {
    enter(|| {
        // SAFETY: the interface's contract.
        let (object, from) = unsafe { (Object::new(pool, name)?, Memory::one(from, length)?) };
        object.pool.engine.run(object.write(from, offset)?).map(drop)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_write_full(
    pool: *const Pool,
    name: *const c_char,
    from: *const c_char,
    length: usize,
) -> c_int {
    enter(|| {
        // SAFETY: the interface's contract.
        let (object, from) = unsafe { (Object::new(pool, name)?, Memory::one(from, length)?) };
        let transaction = Transaction::new().truncate(0).write(0, payload(&from)?);
        object.pool.engine.run(object.change(EVERYTHING, length, transaction)).map(drop)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_stat(
    pool: *const Pool,
    name: *const c_char,
    size: *mut u64,
    modified: *mut libc::time_t,
) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        let object = Object::new(pool, name)?;
        let stat = async |objects: Namespace, name| objects.stat(name).await;
        let stat = object.pool.engine.run(object.request((EVERYTHING, Access::Read), 0, stat))?;
        put(size, stat.size);
        put(modified, (stat.modified_ns / 1_000_000_000) as libc::time_t);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_remove(pool: *const Pool, name: *const c_char) -> c_int {
    enter(|| {
        // SAFETY: the interface's contract.
        let object = unsafe { Object::new(pool, name) }?;
        let delete = async |objects: Namespace, name| objects.delete(name).await;
        object.pool.engine.run(object.request((EVERYTHING, Access::Write), 0, delete))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_aio_read(
    pool: *const Pool,
    name: *const c_char,
    completion: *const Completion,
    into: *mut c_char,
    length: usize,
    offset: u64,
) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        let object = Object::new(pool, name)?;
        let request = object.read(Memory::one(into, length)?, offset);
        Completion::submit(completion, &object.pool.engine, None, request)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_aio_write(
    pool: *const Pool,
    name: *const c_char,
    completion: *const Completion,
    from: *const c_char,
    length: usize,
    offset: u64,
) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        let object = Object::new(pool, name)?;
        let request = object.write(Memory::one(from, length)?, offset)?;
        Completion::submit(completion, &object.pool.engine, None, request)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rados_create_write_op() -> *mut WriteOp {
    Box::into_raw(Box::new(Mutex::new(Transaction::new())))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_release_write_op(op: *mut WriteOp) {
    // SAFETY: the interface's contract.
    enter(|| unsafe { reclaim(op) }.map(drop));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_write_op_zero(op: *const WriteOp, offset: u64, length: u64) {
    enter(|| {
        // SAFETY: the interface's contract.
        let mut transaction = lock(unsafe { handle(op) }?);
        *transaction = std::mem::take(&mut *transaction).zero(offset, length);
        Ok(())
    });
}

/// The OSD sets the time of modification, and the flags are hints.
#[unsafe(no_mangle)]
unsafe extern "C" fn rados_aio_write_op_operate(
    op: *const WriteOp,
    pool: *const Pool,
    completion: *const Completion,
    name: *const c_char,
    _modified: *const libc::time_t,
    _flags: c_int,
) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        let (object, transaction) = (Object::new(pool, name)?, lock(handle(op)?).clone());
        let request = object.change(EVERYTHING, 0, transaction);
        Completion::submit(completion, &object.pool.engine, None, request)
    })
}
