//! Writing, discarding and comparing, and copying a clone's objects from its parent first.

use bytes::Bytes;
use shoal_client::{Check, Transaction};

use crate::gate::{Gate, Pass, Purpose};
use crate::grid::{Piece, data_runs, for_each};
use crate::read::{check_length, read};
use crate::view::View;
use crate::{Error, Image};

/// Zeros in the parent stay holes in a copy, if they fill such a block.
const HOLE_BYTES_MIN: usize = 16 << 10;

/// Changes an image for a client that may give up on it meanwhile.
pub struct Writer<'a, F> {
    image: &'a Image,
    is_wanted: F,
}

impl Image {
    /// `is_wanted` is asked once the lock is held, before each piece of a change is sent. A client
    /// that has given up may since have written through another handle.
    pub fn provided<F: Fn() -> bool>(&self, is_wanted: F) -> Writer<'_, F> {
        Writer { image: self, is_wanted }
    }

    /// Within one object, this is one call and no copy.
    pub async fn write(&self, offset: u64, data: Bytes) -> Result<(), Error> {
        self.provided(|| true).write(offset, data).await
    }

    /// Gives the range's space back. It then reads as zeros, however it is aligned.
    pub async fn discard(&self, offset: u64, length: u64) -> Result<(), Error> {
        self.provided(|| true).discard(offset, length).await
    }

    /// The same as [`discard`](Self::discard). To keep the space, write the zeros.
    pub async fn write_zeroes(&self, offset: u64, length: u64) -> Result<(), Error> {
        self.discard(offset, length).await
    }

    /// Writes `data` if `expected`, which is as long, stands there. Otherwise [`Error::Mismatch`].
    /// No other write comes between the two.
    pub async fn compare_and_write(
        &self,
        offset: u64,
        expected: Bytes,
        data: Bytes,
    ) -> Result<(), Error> {
        self.provided(|| true).compare_and_write(offset, expected, data).await
    }
}

/// Each is as [`Image`]'s of the same name, or fails with [`Error::Unwanted`].
impl<F: Fn() -> bool> Writer<'_, F> {
    pub async fn write(&self, offset: u64, data: Bytes) -> Result<(), Error> {
        check_length(data.len() as u64)?;
        let write = async |pass: &Pass| pass.write(offset, &data).await;
        self.image.state().alongside(Purpose::Write, &self.is_wanted, write).await
    }

    pub async fn discard(&self, offset: u64, length: u64) -> Result<(), Error> {
        let discard = async |pass: &Pass| {
            let (view, range) = (&pass.view, pass.view.range(offset, length)?);
            let pieces = view.grid().candidates(&[&view.layers], range).await?;
            for_each(pieces, async |piece| pass.clear(piece).await).await
        };
        self.image.state().alongside(Purpose::Write, &self.is_wanted, discard).await
    }

    pub async fn compare_and_write(
        &self,
        offset: u64,
        expected: Bytes,
        data: Bytes,
    ) -> Result<(), Error> {
        let (state, length) = (self.image.state(), data.len() as u64);
        check_length(length)?;
        if expected.len() != data.len() {
            let why = format!("{} bytes are compared, but {length} written", expected.len());
            return Err(Error::Invalid(why));
        }
        let object_bytes = self.image.object_bytes();
        let fits = length > 0
            && offset % object_bytes + length <= object_bytes
            && 2 * data.len() <= shoal_client::limits::DATA_BYTES_MAX;
        if fits {
            let swap = async |pass: &Pass| pass.swap(offset, &expected, &data).await;
            return state.alongside(Purpose::Write, &self.is_wanted, swap).await;
        }
        let mut turn = state.exclusive(Purpose::Write).await?;
        turn.pass.is_wanted = &self.is_wanted;
        turn.pass.view.compare(offset, &expected).await?;
        turn.pass.write(offset, &data).await
    }
}

impl View {
    async fn compare(&self, offset: u64, expected: &[u8]) -> Result<(), Error> {
        let found = self.read(offset, expected.len() as u64).await?;
        let place = found.iter().zip(expected).position(|(found, expected)| found != expected);
        place.map_or(Ok(()), |place| Err(Error::Mismatch(offset + place as u64)))
    }

    /// Whether the parent shows through, should the piece's object be absent.
    pub fn inherits(&self, piece: Piece) -> bool {
        piece.base < self.overlap()
    }

    fn covers_object(&self, piece: Piece) -> bool {
        piece.offset == 0
            && (piece.length == self.header.object_bytes || piece.range().end >= self.size)
    }

    /// Adds the edits that fill an empty object with the parent's bytes.
    pub async fn inherit(&self, index: u64, start: Transaction) -> Result<Transaction, Error> {
        let piece = self.grid().piece(index, &(0..u64::MAX));
        let data = read(self.inherited(), piece).await?;
        let runs = data_runs(&data, HOLE_BYTES_MIN).into_iter();
        Ok(runs.fold(start, |it, run| it.write(run.start as u64, data.slice(run))))
    }
}

/// Keeps other requests from copying the same object meanwhile.
struct Copying<'a>(&'a Gate, u64);

impl Drop for Copying<'_> {
    fn drop(&mut self) {
        self.0.copying.borrow_mut().remove(&self.1);
        self.0.copied.notify_waiters();
    }
}

impl Pass<'_> {
    /// False if a check did not hold.
    pub async fn transact(&self, piece: Piece, transaction: Transaction) -> Result<bool, Error> {
        self.send(async |objects| objects.transact(piece.name(), transaction).await).await
    }

    async fn write(&self, offset: u64, data: &Bytes) -> Result<(), Error> {
        let (grid, range) = (self.view.grid(), self.view.range(offset, data.len() as u64)?);
        let write = async |piece: Piece| {
            let start = (piece.range().start - offset) as usize;
            let data = data.slice(start..start + piece.length as usize);
            self.edit(piece, |it| it.write(piece.offset, data.clone())).await
        };
        let indexes = grid.indexes(&range);
        match indexes.end - indexes.start {
            1 => write(grid.piece(indexes.start, &range)).await,
            _ => Box::pin(for_each(grid.pieces(range), write)).await,
        }
    }

    /// Changes a piece, and keeps the rest of its object.
    async fn edit(
        &self,
        piece: Piece,
        edit: impl Fn(Transaction) -> Transaction,
    ) -> Result<(), Error> {
        if !self.view.inherits(piece) || self.view.covers_object(piece) {
            return self.transact(piece, edit(Transaction::new())).await.map(drop);
        }
        while !self.transact(piece, edit(Transaction::new().check(Check::Exists))).await? {
            if Box::pin(self.copy_up(piece, &edit)).await? {
                break;
            }
        }
        Ok(())
    }

    /// Makes the object from the parent's bytes and `edit`. False if another request was first.
    async fn copy_up(
        &self,
        piece: Piece,
        edit: impl Fn(Transaction) -> Transaction,
    ) -> Result<bool, Error> {
        let gate = &self.state.gate;
        if !gate.copying.borrow_mut().insert(piece.index) {
            while gate.copying.borrow().contains(&piece.index) {
                gate.copied.notified().await;
            }
            return Ok(false);
        }
        let _copying = Copying(gate, piece.index);
        let create = Transaction::new().check(Check::Absent).truncate(0);
        let copy = self.view.inherit(piece.index, create).await?;
        // One transaction carries only so much.
        if 2 * self.view.header.object_bytes > shoal_client::limits::DATA_BYTES_MAX as u64 {
            return self.transact(piece, copy).await.map(|_| false);
        }
        self.transact(piece, edit(copy)).await
    }

    pub async fn clear(&self, piece: Piece) -> Result<(), Error> {
        let (view, existing) = (&self.view, Transaction::new().check(Check::Exists));
        let transaction = match (view.covers_object(piece), view.inherits(piece)) {
            (false, true) => {
                return self.edit(piece, |it| it.zero(piece.offset, piece.length)).await;
            }
            (false, false) => existing.zero(piece.offset, piece.length),
            (true, true) => Transaction::new().truncate(0),
            (true, false) if view.header.keeps_objects() => existing.truncate(0),
            (true, false) => existing.delete(),
        };
        self.transact(piece, transaction).await.map(drop)
    }

    async fn swap(&self, offset: u64, expected: &Bytes, data: &Bytes) -> Result<(), Error> {
        let (view, range) = (&self.view, self.view.range(offset, data.len() as u64)?);
        let piece = view.grid().piece(view.grid().indexes(&range).start, &range);
        let compared = Check::Data { offset: piece.offset, data: expected.clone() };
        let mut swap = Transaction::new().check(compared).write(piece.offset, data.clone());
        swap.checks.extend(view.inherits(piece).then_some(Check::Exists));
        while !self.transact(piece, swap.clone()).await? {
            view.compare(offset, expected).await?;
            if view.inherits(piece) {
                self.copy_up(piece, |it| it).await?;
            }
        }
        Ok(())
    }
}
