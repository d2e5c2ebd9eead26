//! librbd: making, opening and describing images.

mod io;
mod map;
mod snapshots;

use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use shoal_image::{Access, Image, Images, OBJECT_BYTES_DEFAULT, Spec};

use crate::boundary::{Errno, INVALID, Result, UNSUPPORTED, enter, hand_out, handle, lock};
use crate::boundary::{optional_text, put, reclaim, text};
use crate::engine::{Engine, Local, Request, Work, may_block};
use crate::events::Events;
use crate::order::{self, Claim, EVERYTHING};
use crate::rados::Pool;

/// Layering, an exclusive lock, an object map, and fast diff. QEMU asks for holes only given the last.
const FEATURES: u64 = 1 | 4 | 8 | 16;

/// `rbd_image_t`
pub struct Handle {
    engine: Arc<Engine>,
    number: u64,
    events: Mutex<Option<Arc<Events>>>,
}

/// `rbd_image_info_t`
#[repr(C)]
struct Stat {
    size: u64,
    object_bytes: u64,
    objects: u64,
    order: c_int,
    prefix: [c_char; 24],
    parent_pool: i64,
    parent_name: [c_char; 96],
}

type Outcome<T> = std::result::Result<T, shoal_image::Error>;

impl Handle {
    fn request<T, W>(
        &self,
        claim: Option<(Range<u64>, order::Access)>,
        bytes: usize,
        work: W,
    ) -> Request<impl Work<T> + use<T, W>>
    where
        W: AsyncFnOnce(Image) -> Outcome<T> + Send + 'static,
    {
        let number = self.number;
        let work = async move |local: &Local| {
            let image = local.images.borrow().get(&number).cloned().ok_or(Errno(libc::EBADF))?;
            Ok(work(image).await?)
        };
        Request {
            claim: claim.map(|(range, access)| Claim::new(number, range, access)),
            bytes,
            work,
        }
    }

    /// Waits for no other request.
    fn ask<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Image) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.engine.run(self.request(None, 0, work))
    }

    /// Runs after all earlier requests, and before all later ones.
    fn alone(&self, work: impl AsyncFnOnce(Image) -> Outcome<()> + Send + 'static) -> Result<()> {
        self.engine.run(self.request(Some((EVERYTHING, order::Access::Write)), 0, work))
    }
}

impl Pool {
    fn spec(&self, name: String) -> Result<Spec> {
        match lock(&self.namespace).is_empty() {
            true => Ok(Spec::new(&self.name, name)),
            false => Err(Errno::explained(libc::ENOTSUP, "images have no namespaces; use a pool")),
        }
    }
}

async fn images(local: &Local) -> Result<Images> {
    Ok(Images::new(local.host.clone(), local.client().await?.clone()).await?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_create(
    pool: *const Pool,
    name: *const c_char,
    size: u64,
    order: *mut c_int,
) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        let object_bytes = match order.as_ref().copied().unwrap_or(0) {
            0 => OBJECT_BYTES_DEFAULT,
            order @ 1..64 => 1 << order,
            _ => return Err(INVALID),
        };
        let pool = handle(pool)?;
        let spec = pool.spec(text(name)?)?;
        pool.engine.call(async move |local| {
            Ok(images(local).await?.create_with(&spec, size, object_bytes).await?)
        })?;
        put(order, object_bytes.ilog2() as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_remove(pool: *const Pool, name: *const c_char) -> c_int {
    enter(|| {
        // SAFETY: the interface's contract.
        let (pool, name) = unsafe { (handle(pool)?, text(name)?) };
        let spec = pool.spec(name)?;
        pool.engine.call(async move |local| Ok(images(local).await?.remove(&spec).await?))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_namespace_exists(
    _: *const Pool,
    _name: *const c_char,
    exists: *mut bool,
) -> c_int {
    // SAFETY: the interface's contract.
    unsafe { put(exists, false) };
    0
}

fn open(pool: &Pool, name: String, snapshot: Option<String>, access: Access) -> Result<Handle> {
    let spec = Spec { snapshot: snapshot.filter(|name| !name.is_empty()), ..pool.spec(name)? };
    let access = if spec.snapshot.is_some() { Access::Read } else { access };
    let number = pool.engine.call(async move |local| {
        let (image, number) =
            (images(local).await?.open(&spec, access).await?, local.host.random_u64());
        local.images.borrow_mut().insert(number, image);
        Ok(number)
    })?;
    Ok(Handle { engine: pool.engine.clone(), number, events: Mutex::default() })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_open(
    pool: *const Pool,
    name: *const c_char,
    out: *mut *mut Handle,
    snapshot: *const c_char,
) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        hand_out(out, || open(handle(pool)?, text(name)?, optional_text(snapshot)?, Access::Write))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_open_read_only(
    pool: *const Pool,
    name: *const c_char,
    out: *mut *mut Handle,
    snapshot: *const c_char,
) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        hand_out(out, || open(handle(pool)?, text(name)?, optional_text(snapshot)?, Access::Read))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_close(image: *mut Handle) -> c_int {
    enter(|| {
        // SAFETY: the interface's contract.
        let Handle { engine, number, .. } = *unsafe { reclaim(image) }?;
        let work = async move |local: &Local| {
            let image = local.images.borrow_mut().remove(&number).ok_or(Errno(libc::EBADF))?;
            Ok(image.close().await?)
        };
        let claim = Some(Claim::new(number, EVERYTHING, order::Access::Write));
        let request = Request { claim, bytes: 0, work };
        match may_block() {
            Ok(()) => engine.run(request),
            // The handle is gone, so nothing else could ever close the image.
            refused => engine.submit(request, |_| None).and(refused),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_stat(image: *const Handle, out: *mut Stat, out_bytes: usize) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe {
        if out_bytes < size_of::<Stat>() {
            return Err(Errno(libc::ERANGE));
        }
        let (size, object_bytes) =
            handle(image)?.ask(async |it| Ok((it.size(), it.object_bytes())))?;
        let (objects, order) = (size.div_ceil(object_bytes), object_bytes.ilog2() as c_int);
        let (prefix, parent_pool, parent_name) = ([0; _], -1, [0; _]);
        put(out, Stat { size, object_bytes, objects, order, prefix, parent_pool, parent_name });
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_get_size(image: *const Handle, out: *mut u64) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe { handle(image)?.ask(async |it| Ok(it.size())).map(|size| put(out, size)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_get_features(image: *const Handle, out: *mut u64) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe { handle(image).map(|_| put(out, FEATURES)) })
}

/// The flags say which of Ceph's maps are out of date. Here the OSDs themselves are asked.
#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_get_flags(image: *const Handle, out: *mut u64) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe { handle(image).map(|_| put(out, 0)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_get_parent_info(
    image: *const Handle,
    pool: *mut c_char,
    pool_bytes: usize,
    name: *mut c_char,
    name_bytes: usize,
    snapshot: *mut c_char,
    snapshot_bytes: usize,
) -> c_int {
    // SAFETY: the interface's contract, and each copy fits its buffer.
    enter(|| unsafe {
        let info = handle(image)?.ask(async |it| it.info().await)?;
        let spec = info.parent.ok_or(Errno(libc::ENOENT))?.spec;
        let texts =
            [spec.pool, spec.name, spec.snapshot.unwrap_or_default()].map(|text| text + "\0");
        let outs = [(pool, pool_bytes), (name, name_bytes), (snapshot, snapshot_bytes)];
        for (text, (out, room)) in texts.iter().zip(outs).filter(|(_, (out, _))| !out.is_null()) {
            if text.len() > room {
                return Err(Errno(libc::ERANGE));
            }
            out.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_resize(image: *const Handle, size: u64) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe { handle(image) }?.alone(async move |it| it.resize(size).await))
}

#[unsafe(no_mangle)]
extern "C" fn rbd_encryption_format(_: *const Handle, _: c_int, _: *mut c_void, _: usize) -> c_int {
    -UNSUPPORTED.0
}

#[unsafe(no_mangle)]
extern "C" fn rbd_encryption_load(_: *const Handle, _: c_int, _: *mut c_void, _: usize) -> c_int {
    -UNSUPPORTED.0
}
