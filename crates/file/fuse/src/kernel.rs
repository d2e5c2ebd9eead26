//! What the kernel has cached, and taking that back when a lease is lost.
//!
//! Attributes are taken back at once, which never blocks. The kernel then asks for them before any
//! read, and drops a file's pages itself if its time has changed. Pages and names are also taken back
//! by a thread that nobody waits for, since that takes locks which a request in progress may hold.
//! So the kernel keeps only the names of directories. It asks for a file's each time, and gets the
//! answer from this process's cache.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use bytes::Bytes;
use fuser::{INodeNo, Notifier};
use shoal_fs::{Found, Ino, Name};

/// What does not fit runs out with the lease, or is found out by its time.
const NOTICES_MAX: usize = 1 << 16;
const ONLY_ATTRIBUTES: i64 = -1;
const READ_AHEAD_KIB: &str = "2048";

#[derive(Default)]
pub struct Kernel {
    link: OnceCell<Link>,
    known: RefCell<BTreeMap<Ino, Known>>,
}

struct Link {
    notifier: Notifier,
    /// Of an inode's pages, or of a name in it.
    notices: SyncSender<(INodeNo, Option<Bytes>)>,
    root: Ino,
}

#[derive(Default)]
struct Known {
    lookups: u64,
    subdirectories: BTreeSet<Bytes>,
}

impl Kernel {
    pub(crate) fn attach(&self, notifier: Notifier, root: Ino) -> std::io::Result<()> {
        let ((notices, queue), own) =
            (sync_channel::<(INodeNo, Option<Bytes>)>(NOTICES_MAX), notifier.clone());
        let take_back = move || {
            // An error means that the kernel has let go of it already.
            for (node, name) in queue {
                let _ = match name.as_deref().map(OsStr::from_bytes) {
                    Some(name) => {
                        own.expire_entry(node, name).or_else(|error| match error.kind() {
                            std::io::ErrorKind::NotFound => Ok(()),
                            _ => own.inval_entry(node, name),
                        })
                    }
                    None => own.inval_inode(node, 0, 0),
                };
            }
        };
        std::thread::Builder::new().name("fuse-notices".into()).spawn(take_back)?;
        self.known.borrow_mut().insert(root, Known { lookups: 1, ..Known::default() });
        let _ = self.link.set(Link { notifier, notices, root });
        Ok(())
    }

    fn root(&self) -> Ino {
        self.link.get().map_or(shoal_fs::ROOT, |link| link.root)
    }

    /// The mounted directory has the kernel's first number.
    pub(crate) fn ino(&self, node: INodeNo) -> Ino {
        if node == INodeNo::ROOT { self.root() } else { node.0 }
    }

    pub(crate) fn node(&self, ino: Ino) -> INodeNo {
        if ino == self.root() { INodeNo::ROOT } else { INodeNo(ino) }
    }

    /// For `Options::on_loss` of the file system.
    pub fn take_back(&self, ino: Ino) {
        let names = self
            .known
            .borrow_mut()
            .get_mut(&ino)
            .map(|known| std::mem::take(&mut known.subdirectories));
        let Some((link, names)) = self.link.get().zip(names) else { return };
        let _ = link.notifier.inval_inode(self.node(ino), ONLY_ATTRIBUTES, 0);
        for name in names.into_iter().map(Some).chain([None]) {
            let _ = link.notices.try_send((self.node(ino), name));
        }
    }

    /// Notes that the kernel is told of a name. Returns how long it may keep the attributes and the name.
    pub(crate) fn tell(&self, name: &Name, found: &Found) -> (Duration, Duration) {
        let mut all = self.known.borrow_mut();
        let known = all.entry(found.attributes.ino).or_default();
        known.lookups += 1;
        // An inode that the kernel has yet to make would miss a notice.
        let attributes = if known.lookups > 1 { found.attributes.good_for } else { Duration::ZERO };
        let is_kept = found.attributes.inode.is_directory() && !found.good_for.is_zero();
        let Some(directory) = all.get_mut(&name.directory).filter(|_| is_kept) else {
            return (attributes, Duration::ZERO);
        };
        directory.subdirectories.insert(name.name.clone());
        (attributes, found.good_for)
    }

    /// The kernel has dropped a name, or moved it along with its lifetime. True if it was a directory's.
    pub(crate) fn unname(&self, name: &Name) -> bool {
        self.known
            .borrow_mut()
            .get_mut(&name.directory)
            .is_some_and(|it| it.subdirectories.remove(&name.name))
    }

    pub(crate) fn expire(&self, name: &Name) {
        if let Some(link) = self.link.get() {
            let _ = link.notices.try_send((self.node(name.directory), Some(name.name.clone())));
        }
    }

    pub(crate) fn forget(&self, ino: Ino, lookups: u64) {
        let mut all = self.known.borrow_mut();
        if let Some(known) = all.get_mut(&ino) {
            known.lookups = known.lookups.saturating_sub(lookups);
            if known.lookups == 0 {
                all.remove(&ino);
            }
        }
    }
}

/// FUSE itself can only lower the kernel's 128 KiB. Raising it takes root, and a mount that answers.
pub fn widen_reads_ahead(mount_point: PathBuf) {
    std::thread::spawn(move || {
        let device = mount_point.metadata()?.dev();
        let (major, minor) = (libc::major(device), libc::minor(device));
        // If it has been unmounted already, this is another file system's device.
        let is_ours = major == 0 && mount_point.join("..").metadata()?.dev() != device;
        let setting = format!("/sys/class/bdi/{major}:{minor}/read_ahead_kb");
        if is_ours { std::fs::write(setting, READ_AHEAD_KIB) } else { Ok(()) }
    });
}
