//! Locks that let several stores, in any processes, each have a range of one file or device.

use std::fs::{File, TryLockError};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use crate::lock;
use crate::volume::busy;

/// No slice reaches this byte. Its lock says that the device is claimed for slices.
const CLAIM_BYTE: Range<u64> = i64::MAX as u64 - 1..i64::MAX as u64;

/// This process's claims, by device number.
static CLAIMS: Mutex<Vec<(u64, Weak<File>)>> = Mutex::new(Vec::new());

/// Keeps out whoever wants the whole disk, or any of this range, until the file is closed.
pub(super) fn lock_range(file: &File, range: &Range<u64>) -> io::Result<()> {
    file.try_lock_shared().map_err(|error| match error {
        TryLockError::WouldBlock => busy(),
        TryLockError::Error(error) => error,
    })?;
    control(file, libc::F_OFD_SETLK, range).map(drop)
}

/// `O_EXCL` keeps a device from being mounted, and fails if it is. Only one descriptor can have
/// it, so a process's slices share that one. `None` if the slices of another process have it.
pub(super) fn claim_device(path: &Path, file: &File) -> io::Result<Option<Arc<File>>> {
    let (number, mut claims) = (file.metadata()?.rdev(), lock(&CLAIMS));
    claims.retain(|(_, claim)| claim.strong_count() > 0);
    let own = claims.iter().filter(|(other, _)| *other == number).find_map(|it| it.1.upgrade());
    if own.is_some() {
        return Ok(own);
    }
    let claim = match File::options().write(true).custom_flags(libc::O_EXCL).open(path) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            let holder = control(file, libc::F_OFD_GETLK, &CLAIM_BYTE)?;
            return if holder == libc::F_UNLCK { Err(error) } else { Ok(None) };
        }
        claim => Arc::new(claim?),
    };
    control(&claim, libc::F_OFD_SETLK, &CLAIM_BYTE)?;
    claims.push((number, Arc::downgrade(&claim)));
    Ok(Some(claim))
}

/// Takes or tests a write lock that belongs to the open file. Gives the kind that a test found.
#[allow(unsafe_code)]
fn control(file: &File, command: libc::c_int, range: &Range<u64>) -> io::Result<libc::c_int> {
    let mut request = libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: range.start as libc::off_t,
        l_len: (range.end - range.start) as libc::off_t,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and both commands use only the one `flock` at the pointer.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut request) } == 0 {
        return Ok(request.l_type.into());
    }
    let error = io::Error::last_os_error();
    Err(match error.raw_os_error() {
        Some(libc::EAGAIN | libc::EACCES) => busy(),
        _ => error,
    })
}
