//! Clients that write, read, truncate and lock one file all at once.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::try_join_all;
use shoal_fs::{Durability, Fault, File, Fs, Ino, Lock, LockFamily, LockMode, Patience};
use shoal_mds::OBJECT_BYTES;

use super::sheet::{Call, Reply, Sheet};
use crate::history::{History, Moment};
use crate::plan::pick;
use crate::workload::pattern;

/// Writes go to the first cells of the first objects, since an object costs as much as it is long.
const OBJECTS: u64 = 3;
const CELLS_WRITTEN: u64 = 6;
/// Appends go further.
const CELLS_READ: u64 = 48;
/// Each may triple the versions that the model keeps.
const UNSYNCED_MAX: usize = 4;
const DOUBTS_MAX: usize = 4;

pub(super) struct Document {
    pub ino: Cell<Ino>,
    cell_bytes: u64,
    history: History<Sheet>,
    last_mark: Cell<u64>,
    /// From the grant of an exclusive lock to the start of a read that its holder then made.
    tenures: RefCell<Vec<Range<Moment>>>,
}

/// One client's handle.
pub(super) struct Editor<'a> {
    document: &'a Document,
    fs: &'a Fs,
    file: File,
    locked_since: Option<Moment>,
    /// Its calls from its first write that no sync has confirmed.
    unsynced: Vec<(Range<Moment>, Call, Reply)>,
}

impl Document {
    pub fn new(rng: &mut Rng) -> Self {
        let (ino, history, last_mark, tenures) = Default::default();
        Self { ino, cell_bytes: pick(rng, &[32, 1024, 4096]), history, last_mark, tenures }
    }

    fn cell(&self, mark: u64) -> Vec<u8> {
        match mark {
            0 => vec![0; self.cell_bytes as usize],
            _ => [&mark.to_le_bytes(), &*pattern(mark, self.cell_bytes as usize - 8)].concat(),
        }
    }

    fn mark(&self, cell: &[u8]) -> u64 {
        let mark = cell.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        assert!(cell == self.cell(mark), "inode {} has bytes that nobody wrote", self.ino.get());
        mark
    }

    fn cells(&self, bytes: u64) -> u64 {
        assert!(bytes.is_multiple_of(self.cell_bytes), "nobody gave a file {bytes} bytes");
        bytes / self.cell_bytes
    }

    async fn read(&self, file: &File, object: u64) -> Result<(Range<u64>, Vec<u64>), Fault> {
        let found = file.read(object * OBJECT_BYTES, CELLS_READ * self.cell_bytes).await?;
        let marks = found.chunks(self.cell_bytes as usize).map(|cell| self.mark(cell));
        let first = self.cells(object * OBJECT_BYTES);
        Ok((first..first + CELLS_READ, marks.collect()))
    }

    pub async fn read_snapshot(&self, past: &Fs, taken: Range<Moment>) -> Result<(), Fault> {
        let file = past.open(self.ino.get()).await?;
        let size = self.cells(past.attributes(file.ino()).await?.inode.size);
        let parts = try_join_all((0..OBJECTS).map(|object| self.read(&file, object))).await?;
        let (cells, marks) = parts.into_iter().unzip();
        self.history.record(taken, Call::Snapshot(cells), Reply::Whole(size, marks));
        Ok(())
    }

    /// It reads the whole file, which tells the model what became of any writes that were in doubt.
    pub async fn open<'a>(&'a self, fs: &'a Fs) -> Result<Editor<'a>, Fault> {
        let (file, unsynced) = (fs.open(self.ino.get()).await?, Vec::new());
        let mut editor = Editor { document: self, fs, file, locked_since: None, unsynced };
        editor.measure().await?;
        for object in 0..OBJECTS {
            editor.read(object).await?;
        }
        Ok(editor)
    }

    pub async fn verify(&self, fs: &Fs) -> Result<(), Fault> {
        drop(self.open(fs).await?);
        let ino = self.ino.get();
        self.history.check().unwrap_or_else(|violation| panic!("inode {ino}: {violation}"));
        let mut tenures = self.tenures.take();
        tenures.sort_by_key(|tenure| (tenure.start, tenure.end));
        let are_apart = |a: &Range<_>, b: &Range<_>| a.start == b.start || a.end < b.start;
        assert!(
            tenures.is_sorted_by(are_apart),
            "two clients hold the lock of inode {ino} at once"
        );
        Ok(())
    }
}

impl Editor<'_> {
    fn note(&mut self, start: Moment, call: Call, reply: Reply) {
        if self.unsynced.is_empty() && !matches!(call, Call::Write(..) | Call::Append(..)) {
            self.document.history.observe(start, call, reply);
        } else {
            self.unsynced.push((start..Moment::now(), call, reply));
        }
    }

    async fn read(&mut self, object: u64) -> Result<(), Fault> {
        let (document, start) = (self.document, Moment::now());
        let (cells, marks) = document.read(&self.file, object).await?;
        self.note(start, Call::Read(cells), Reply::Marks(marks));
        document.tenures.borrow_mut().extend(self.locked_since.map(|since| since..start));
        Ok(())
    }

    async fn measure(&mut self) -> Result<(), Fault> {
        let start = Moment::now();
        let size = self.fs.attributes(self.file.ino()).await?.inode.size;
        self.note(start, Call::Size, Reply::Size(self.document.cells(size)));
        Ok(())
    }

    async fn write(&mut self, first: Option<u64>, count: u64) -> Result<(), Fault> {
        let document = self.document;
        document.last_mark.update(|mark| mark + 1);
        let (mark, start) = (document.last_mark.get(), Moment::now());
        let data = Bytes::from(document.cell(mark).repeat(count as usize));
        let offset = self.file.write(first.map(|cell| cell * document.cell_bytes), data).await?;
        let call = if first.is_some() { Call::Write } else { Call::Append };
        let first = first.unwrap_or(document.cells(offset));
        self.note(start, call(first..first + count, mark), Reply::Done);
        Ok(())
    }

    pub async fn sync(&mut self, durability: Durability) -> Result<(), Fault> {
        self.file.sync(durability).await?;
        for (span, call, reply) in self.unsynced.drain(..) {
            self.document.history.record(span, call, reply);
        }
        Ok(())
    }

    async fn set_lock(&mut self, mode: LockMode) -> Result<(), Fault> {
        self.locked_since = None;
        let family = LockFamily::Record.into();
        let lock = Lock { family, mode: mode.into(), owner: 1, first: 0, last: 9, pid: 1 };
        match self.file.lock(lock, Patience::Try, pending()).await {
            Ok(None) if mode == LockMode::Exclusive => self.locked_since = Some(Moment::now()),
            Ok(_) | Err(Fault::Locked) => {}
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    /// After an error, [`abandon`](Self::abandon) must follow.
    pub async fn turn(&mut self, rng: &mut Rng) -> Result<(), Fault> {
        let Document { history, cell_bytes, .. } = self.document;
        let (object, count) = (pick(rng, &[0, 0, 0, 1, OBJECTS - 1]), rng.u64(1..4));
        let first = self.document.cells(object * OBJECT_BYTES) + rng.u64(..CELLS_WRITTEN);
        let bytes = first * cell_bytes..(first + count) * cell_bytes;
        let is_write = |it: &&(_, Call, _)| matches!(it.1, Call::Write(..) | Call::Append(..));
        let may_write = self.unsynced.iter().filter(is_write).count() < UNSYNCED_MAX;
        let choice = rng.u8(..20);
        tracing::trace!("inode {}: turn {choice}, at cell {first}", self.file.ino());
        match choice {
            0..6 if may_write => self.write(Some(first), count).await,
            6..8 if may_write => self.write(None, count).await,
            0..10 => self.sync(pick(rng, &[Durability::Data, Durability::All])).await,
            10..12 if history.doubts() < DOUBTS_MAX => {
                let pending = history.begin(Call::Truncate(first));
                self.fs.truncate(self.file.ino(), bytes.start).await?;
                pending.end(Reply::Done);
                Ok(())
            }
            12 if history.doubts() < DOUBTS_MAX => {
                let pending = history.begin(Call::Punch(first..first + count));
                self.file.punch(bytes).await?;
                pending.end(Reply::Done);
                Ok(())
            }
            13 if self.locked_since.is_some() => self.set_lock(LockMode::Unlocked).await,
            13 | 14 if self.locked_since.is_none() => {
                self.set_lock(LockMode::Exclusive).await?;
                self.read(object).await
            }
            15 => self.measure().await,
            _ => self.read(object).await,
        }
    }

    /// A sync also waits out the writes that are still in flight after a failure.
    pub async fn abandon(mut self) {
        if self.sync(Durability::Data).await.is_err() && !self.unsynced.is_empty() {
            tracing::trace!(target: "rare", "a client hears that its writes to a file are lost");
        }
        let _ = self.set_lock(LockMode::Unlocked).await;
    }
}

/// Also when its client is killed. What it read of its own lost writes says nothing.
impl Drop for Editor<'_> {
    fn drop(&mut self) {
        for (span, call, reply) in self.unsynced.drain(..) {
            if let Call::Write(cells, mark) | Call::Append(cells, mark) = call {
                self.document.history.record(span, Call::Unconfirmed(cells, mark), reply);
            }
        }
    }
}
