//! The files that are read and written, which NFS clients neither open nor close.
//!
//! Only a file that was open at the time hears that a write was lost. So one with unstable writes
//! stays open until they are durable, and if they are not, the verifier changes as it is closed.
//! A loss with the session is told by that alone, since a client drops its pages at an error.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use shoal_fs::{Durability, Fault, File, Fs, Ino};
use shoal_io::{Host, Instant};

/// Besides those that calls are using.
const FILES_MAX: usize = 1024;
const UNTOLD_MAX: usize = 4096;
/// An open file keeps what was read ahead, and its space if another host deletes it.
const IDLE_TIME_MAX: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, Fault>;

pub struct OpenFiles {
    host: Host,
    fs: Fs,
    open: RefCell<BTreeMap<Ino, Rc<Open>>>,
    /// A client sends its unstable writes again if this changes before it has committed them.
    verifier: Cell<u64>,
    /// Losses that the file's next write or commit must report, as some clients ignore the verifier.
    untold: RefCell<BTreeMap<Ino, Fault>>,
}

struct Open {
    file: File,
    used: Cell<Instant>,
    writes: Cell<u64>,
    writes_synced: Cell<u64>,
}

impl Open {
    fn is_synced(&self) -> bool {
        self.writes.get() == self.writes_synced.get()
    }

    async fn sync(&self, durability: Durability) -> Result<()> {
        let writes = self.writes.get();
        self.file.sync(durability).await?;
        self.writes_synced.update(|synced| synced.max(writes));
        Ok(())
    }
}

impl OpenFiles {
    pub fn new(host: Host, fs: Fs) -> Self {
        let verifier = Cell::new(host.random_u64());
        Self { host, fs, open: RefCell::default(), verifier, untold: RefCell::default() }
    }

    pub async fn read(&self, ino: Ino, offset: u64, length: u64) -> Result<Bytes> {
        let open = self.get(ino).await?;
        match open.file.read(offset, length).await {
            // A lost write makes an open file fail for good, but is no fault of this read.
            Err(_) if self.settle(&open).await.is_err() => {
                self.get(ino).await?.file.read(offset, length).await
            }
            outcome => outcome,
        }
    }

    /// Returns the verifier.
    pub async fn write(
        &self,
        ino: Ino,
        offset: u64,
        data: Bytes,
        durability: Option<Durability>,
        is_wanted: impl Fn() -> bool,
    ) -> Result<u64> {
        loop {
            let open = self.get(ino).await?;
            self.tell(ino)?;
            // Taken first, so that it is older than any loss of this write.
            let verifier = self.verifier.get();
            let write = async {
                open.file.write_provided(Some(offset), data.clone(), &is_wanted).await?;
                open.writes.update(|writes| writes + 1);
                match durability {
                    Some(durability) => open.sync(durability).await,
                    None => Ok(()),
                }
            };
            let written = write.await;
            // The file stays open unless it has lost writes, since others may be waiting to make theirs.
            if written.is_err_and(|fault| fault != Fault::Interrupted)
                && self.settle(&open).await.is_err()
            {
                self.tell(ino)?;
                if !open.file.has_failed_writes() {
                    continue;
                }
            }
            return written.map(|()| verifier);
        }
    }

    /// Returns the verifier.
    pub async fn commit(&self, ino: Ino) -> Result<u64> {
        let open = self.get(ino).await?;
        let synced = self.settle(&open).await;
        self.tell(ino)?;
        match synced {
            Err(fault) if open.file.has_failed_writes() => Err(fault),
            _ => Ok(self.verifier.get()),
        }
    }

    pub fn has(&self, ino: Ino) -> bool {
        self.open.borrow().contains_key(&ino)
    }

    /// Lets the space of a file without names be freed.
    pub fn forget(&self, ino: Ino) {
        self.open.borrow_mut().remove(&ino);
    }

    pub async fn close_idle(&self) {
        let is_idle = |open: &&Rc<Open>| self.host.now() - open.used.get() > IDLE_TIME_MAX;
        let idle = Vec::from_iter(self.open.borrow().values().filter(is_idle).cloned());
        join_all(idle.into_iter().map(|open| self.close(open))).await;
    }

    async fn get(&self, ino: Ino) -> Result<Rc<Open>> {
        if let Some(open) = self.open.borrow().get(&ino) {
            open.used.set(self.host.now());
            return Ok(open.clone());
        }
        while let Some(open) = self.surplus() {
            self.close(open).await;
        }
        let (file, used) = (self.fs.open(ino).await?, Cell::new(self.host.now()));
        let new = Open { file, used, writes: Cell::new(0), writes_synced: Cell::new(0) };
        Ok(self.open.borrow_mut().entry(ino).or_insert(Rc::new(new)).clone())
    }

    fn surplus(&self) -> Option<Rc<Open>> {
        let all = self.open.borrow();
        if all.len() < FILES_MAX {
            return None;
        }
        let unused = all.values().filter(|open| Rc::strong_count(open) == 1);
        unused.min_by_key(|open| open.used.get()).cloned()
    }

    /// It stays open if a call has come for it meanwhile.
    async fn close(&self, open: Rc<Open>) {
        if !open.is_synced() {
            let _ = self.settle(&open).await;
        }
        if self.is_current(&open) && open.is_synced() && Rc::strong_count(&open) == 2 {
            self.forget(open.file.ino());
        }
    }

    /// Syncs it. If that fails it is closed, and the loss is noted.
    async fn settle(&self, open: &Rc<Open>) -> Result<()> {
        open.sync(Durability::All).await.inspect_err(|fault| {
            if !self.is_current(open) {
                return;
            }
            self.forget(open.file.ino());
            self.verifier.set(self.host.random_u64());
            if !open.is_synced() && open.file.has_failed_writes() {
                let mut untold = self.untold.borrow_mut();
                if untold.len() == UNTOLD_MAX {
                    untold.pop_first();
                }
                untold.insert(open.file.ino(), *fault);
            }
        })
    }

    fn tell(&self, ino: Ino) -> Result<()> {
        self.untold.borrow_mut().remove(&ino).map_or(Ok(()), Err)
    }

    fn is_current(&self, open: &Rc<Open>) -> bool {
        self.open.borrow().get(&open.file.ino()).is_some_and(|it| Rc::ptr_eq(it, open))
    }
}
