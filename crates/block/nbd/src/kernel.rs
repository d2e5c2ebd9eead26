//! Linux's NBD client, which shows an export as `/dev/nbdN`. The requests are those of `linux/nbd.h`.

#![allow(unsafe_code, reason = "the driver is reached only by ioctl")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

const SECTOR_BYTES: u64 = 512;
/// Longer than the gateway tries a request, so that the kernel gets its error and not a dead device.
const TIMEOUT_S: u64 = 600;
/// Tells the kernel that this thread's allocations must not wait for the device's own writeback.
const SET_IO_FLUSHER: libc::c_int = 57;

#[derive(Clone, Copy)]
enum Control {
    SetSocket = 0xab00,
    SetBlockSize = 0xab01,
    Run = 0xab03,
    ClearSocket = 0xab04,
    SetBlocks = 0xab07,
    Disconnect = 0xab08,
    SetTimeout = 0xab09,
    SetFlags = 0xab0a,
}

/// The kernel's end of a connection whose handshake is taken as done.
pub struct Offer {
    pub(crate) socket: UnixStream,
    pub(crate) size: u64,
    pub(crate) abilities: u16,
}

pub struct Device {
    path: PathBuf,
    file: File,
}

/// All that the kernel has, in use or not.
pub fn devices() -> io::Result<Vec<PathBuf>> {
    let all = (0..).map(|number| PathBuf::from(format!("/dev/nbd{number}")));
    let all: Vec<_> = all.take_while(|path| path.exists()).collect();
    if all.is_empty() {
        let why = "this kernel has no NBD client: there is no /dev/nbd0; load it with `modprobe nbd`, \
                   or give the program an nbd:// address instead";
        return Err(io::Error::new(io::ErrorKind::Unsupported, why));
    }
    Ok(all)
}

/// The thread that runs a device, if any does.
pub fn runner(device: &Path) -> Option<u32> {
    let file = Path::new("/sys/block").join(device.file_name()?).join("pid");
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

impl Device {
    /// Refuses one that is mounted, or held by another driver.
    pub fn open_unused(path: &Path) -> io::Result<Self> {
        Self::open(path, libc::O_EXCL)
    }

    fn open(path: &Path, flags: libc::c_int) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(flags).open(path);
        let file = file.map_err(|error| failed("open", path, &error))?;
        Ok(Self { path: path.into(), file })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the socket to the first device that takes it. This thread must then serve it.
    pub fn attach(candidates: &[PathBuf], offer: Offer) -> io::Result<Self> {
        for path in candidates.iter().filter(|path| runner(path).is_none()) {
            let device = Self::open(path, 0)?;
            match device.control("attach", Control::SetSocket, offer.socket.as_raw_fd() as u64) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => continue,
                outcome => outcome?,
            }
            let settings = [
                (Control::SetBlockSize, SECTOR_BYTES),
                (Control::SetBlocks, offer.size / SECTOR_BYTES),
                (Control::SetTimeout, TIMEOUT_S),
                (Control::SetFlags, offer.abilities.into()),
            ];
            let set = |(control, value)| device.control("set up", control, value);
            if let Err(error) = settings.into_iter().try_for_each(set) {
                drop(device.control("clear", Control::ClearSocket, 0));
                return Err(error);
            }
            // SAFETY: it takes only numbers. Kernels before 5.6 refuse it, and manage without.
            unsafe { libc::prctl(SET_IO_FLUSHER, 1_usize, 0_usize, 0_usize, 0_usize) };
            return Ok(device);
        }
        let why =
            "every NBD device is in use; unmap one, or load the module with a higher nbds_max";
        Err(io::Error::new(io::ErrorKind::ResourceBusy, why))
    }

    /// Blocks for as long as the device serves.
    pub fn run(&self) -> io::Result<()> {
        let outcome = self.control("run", Control::Run, 0);
        drop(self.control("clear", Control::ClearSocket, 0));
        outcome
    }

    /// Writes out the page cache first. Another thread must be serving the connection.
    pub fn disconnect(&self) -> io::Result<()> {
        let synced = self.file.sync_all().map_err(|error| failed("flush", &self.path, &error));
        self.control("disconnect", Control::Disconnect, 0).and(synced)
    }

    fn control(&self, verb: &str, control: Control, value: u64) -> io::Result<()> {
        // SAFETY: each of these takes a number, and touches none of our memory.
        let result =
            unsafe { libc::ioctl(self.file.as_raw_fd(), control as _, value as libc::c_ulong) };
        if result < 0 { Err(failed(verb, &self.path, &io::Error::last_os_error())) } else { Ok(()) }
    }
}

fn failed(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => "; run it as root",
        io::ErrorKind::ResourceBusy => "; unmount it first",
        _ => "",
    };
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}{remedy}", path.display()))
}
