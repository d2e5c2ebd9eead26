//! How far the kernel reads ahead.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

const READ_AHEAD_KIB: &str = "2048";

/// FUSE itself can only lower the kernel's 128 KiB. Raising it takes root, and a mount that answers.
pub fn widen(mount_point: PathBuf) {
    std::thread::spawn(move || {
        let device = mount_point.metadata()?.dev();
        let (major, minor) = (libc::major(device), libc::minor(device));
        // If it has been unmounted already, this is another file system's device.
        let is_ours = major == 0 && mount_point.join("..").metadata()?.dev() != device;
        let setting = format!("/sys/class/bdi/{major}:{minor}/read_ahead_kb");
        if is_ours { std::fs::write(setting, READ_AHEAD_KIB) } else { Ok(()) }
    });
}
