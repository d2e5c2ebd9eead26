//! librbd: snapshots.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null_mut;

use super::Handle;
use crate::boundary::{Errno, INVALID, enter, enter_sized, handle, text};

/// `rbd_snap_info_t`
#[repr(C)]
struct Entry {
    id: u64,
    size: u64,
    name: *mut c_char,
}

/// Exports a function that takes an image and the name of a snapshot.
macro_rules! by_name {
    ($($function:ident => $method:ident),+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(image: *const Handle, name: *const c_char) -> c_int {
            enter(|| {
                // SAFETY: the interface's contract.
                let (image, name) = unsafe { (handle(image)?, text(name)?) };
                image.alone(async move |it| it.$method(&name).await)
            })
        }
    )+};
}

by_name! {
    rbd_snap_create => create_snapshot,
    rbd_snap_remove => remove_snapshot,
    rbd_snap_rollback => roll_back
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_snap_list(
    image: *const Handle,
    out: *mut Entry,
    room: *mut c_int,
) -> c_int {
    // SAFETY: the interface's contract, and no more than `room` are stored.
    enter_sized(|| unsafe {
        let room = room.as_mut().ok_or(INVALID)?;
        let snapshots = handle(image)?.ask(async |it| it.snapshots().await)?;
        let count = snapshots.len();
        if out.is_null() || *room <= count as c_int {
            *room = count as c_int + 1;
            return Err(Errno(libc::ERANGE));
        }
        for (place, snapshot) in snapshots.into_iter().enumerate() {
            let name = CString::new(snapshot.name).unwrap_or_default().into_raw();
            out.add(place).write(Entry { id: snapshot.id, size: snapshot.size, name });
        }
        out.add(count).write(Entry { id: 0, size: 0, name: null_mut() });
        Ok(count)
    }) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_snap_list_end(mut entries: *mut Entry) {
    // SAFETY: `rbd_snap_list` made these names, and ended the list with a null one.
    unsafe {
        while let Some(entry) = entries.as_mut().filter(|entry| !entry.name.is_null()) {
            drop(CString::from_raw(std::mem::replace(&mut entry.name, null_mut())));
            entries = entries.add(1);
        }
    }
}
