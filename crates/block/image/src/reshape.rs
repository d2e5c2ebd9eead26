//! Work on all of an image's objects: resizing, rolling back and flattening.

use shoal_client::{Check, SnapshotId, Transaction};

use crate::error::found;
use crate::gate::{Pass, Purpose, Turn};
use crate::grid::{self, Piece, for_each};
use crate::header::{Chore, Header};
use crate::images::check_size;
use crate::view::View;
use crate::{Error, Image};

impl Image {
    /// What is cut off is lost, and what is added reads as zeros.
    pub async fn resize(&self, size: u64) -> Result<(), Error> {
        if self.grow(size).await? {
            return Ok(());
        }
        self.state().alone(Purpose::Write, async |turn| turn.set_size(size).await).await
    }

    /// Like [`resize`](Self::resize), but false, with nothing done, if that would cut anything off.
    pub async fn grow(&self, size: u64) -> Result<bool, Error> {
        check_size(size)?;
        let state = self.state();
        state.check_writable()?;
        if size < state.refresh().await?.size {
            return Ok(false);
        }
        // Another may have grown it further while the lock was waited for.
        let grow = async |turn: &Turn| match size < turn.pass.view.size {
            true => Ok(false),
            false => turn.set_size(size).await.map(|()| true),
        };
        state.alone(Purpose::Upkeep, grow).await
    }

    /// Returns the image to a snapshot, in one step as far as any reader can tell.
    pub async fn roll_back(&self, snapshot: &str) -> Result<(), Error> {
        let state = self.state();
        state.check_writable()?;
        state.refresh().await?.header.find_snapshot(snapshot)?;
        let roll_back = |header: &mut Header| {
            let to = header.snapshot_named(snapshot)?.clone();
            (header.size, header.overlap) = (to.size, to.overlap);
            header.chore = Some(Chore::RollBack(to.id));
            header.rollbacks += 1;
            Ok(())
        };
        state.alone(Purpose::Write, async |turn| turn.reshape(roll_back).await).await
    }

    /// Copies what a clone still shares with its parent. Other writers get their turns meanwhile.
    /// Snapshots that the clone already has go on needing the parent.
    pub async fn flatten(&self) -> Result<(), Error> {
        let state = self.state();
        state.check_writable()?;
        let mut view = state.refresh().await?;
        if view.overlap() == 0 {
            return Err(Error::Invalid(format!(
                "{} has no parent to be flattened from",
                self.spec()
            )));
        }
        loop {
            let pieces = view.grid().candidates(&[view.inherited()], 0..view.overlap()).await?;
            let count = state.meter(pieces.len());
            let copy = async |piece| {
                state
                    .alongside(Purpose::Upkeep, &|| true, async |pass| pass.copy(piece).await)
                    .await?;
                count();
                Ok(())
            };
            for_each(pieces, copy).await?;
            let detach = |header: &mut Header| {
                // A rollback may have undone copies, or shown more of the parent.
                let is_whole = header.rollbacks == view.header.rollbacks;
                header.overlap = if is_whole { 0 } else { header.overlap };
                Ok(is_whole)
            };
            if state.alone(Purpose::Upkeep, async |turn| turn.amend(detach).await).await? {
                return Ok(());
            }
            view = state.view();
        }
    }
}

impl Pass<'_> {
    async fn copy(&self, piece: Piece) -> Result<(), Error> {
        if found(self.view.own().objects.stat(piece.name()).await)?.is_some() {
            return Ok(());
        }
        let copy = self.view.inherit(piece.index, Transaction::new().check(Check::Absent)).await?;
        if !copy.changes.is_empty() {
            self.transact(piece, copy).await?;
        }
        Ok(())
    }
}

impl Turn<'_> {
    async fn set_size(&self, size: u64) -> Result<(), Error> {
        let resize = |header: &mut Header| {
            header.chore = (size < header.size).then_some(Chore::Trim(header.size));
            (header.size, header.overlap) = (size, header.overlap.min(size));
            Ok(())
        };
        self.reshape(resize).await
    }

    async fn reshape(
        &self,
        change: impl Fn(&mut Header) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.amend(change).await?;
        // Those who miss it find out when they next poll.
        drop(self.pass.state.announcement().await);
        self.finish_chore().await
    }

    /// Each step can be repeated, so it starts from the beginning.
    pub async fn finish_chore(&self) -> Result<(), Error> {
        let view = self.pass.state.view();
        match view.header.chore {
            None => return Ok(()),
            Some(Chore::Trim(former_size)) => self.trim(&view, former_size).await?,
            Some(Chore::RollBack(id)) => self.restore(&view, SnapshotId(id)).await?,
        }
        let finish = |header: &mut Header| {
            header.chore = None;
            Ok(())
        };
        self.amend(finish).await
    }

    async fn trim(&self, view: &View, former_size: u64) -> Result<(), Error> {
        let pieces = view.grid().candidates(&[&view.layers[..1]], view.size..former_size).await?;
        let count = self.pass.state.meter(pieces.len());
        let trim = async |piece: Piece| {
            let existing = Transaction::new().check(Check::Exists);
            let transaction = match piece.offset {
                0 if view.header.keeps_objects() => existing.truncate(0),
                0 => existing.delete(),
                offset => existing.zero(offset, piece.length),
            };
            self.pass.transact(piece, transaction).await.map(|_| count())
        };
        for_each(pieces, trim).await
    }

    /// `view` shows the snapshot.
    async fn restore(&self, view: &View, to: SnapshotId) -> Result<(), Error> {
        let (head, is_newest) = (&view.own().head, view.header.newest_snapshot() == to);
        let indexes = grid::list(head).await?;
        let count = self.pass.state.meter(indexes.len());
        let restore = async |index| {
            let piece = view.grid().piece(index, &(0..u64::MAX));
            if found(view.own().objects.stat(piece.name()).await)?.is_some() {
                self.pass.send(async |objects| objects.roll_back(piece.name(), to).await).await?;
            } else if is_newest && head.preserved(piece.name()).await?.is_empty() {
                self.pass
                    .send(async |objects| objects.after(to).delete(piece.name()).await)
                    .await?;
            } else {
                // Deleting it would hide from listings what other snapshots keep of it.
                let copy = view.inherit(index, Transaction::new().truncate(0)).await?;
                self.pass.transact(piece, copy).await?;
            }
            count();
            Ok(())
        };
        for_each(indexes, restore).await
    }
}
