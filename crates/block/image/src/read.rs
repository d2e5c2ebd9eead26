//! Reading, through a clone's ancestors.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;

use crate::error::found;
use crate::grid::{Piece, for_each};
use crate::image::State;
use crate::view::{Layer, View};
use crate::{Error, Image, REQUEST_BYTES_MAX};

pub(crate) fn check_length(length: u64) -> Result<(), Error> {
    if length > REQUEST_BYTES_MAX { Err(Error::TooLarge(length)) } else { Ok(()) }
}

impl Image {
    /// Exactly `length` bytes. Within one object, this is one call and no copy.
    pub async fn read(&self, offset: u64, length: u64) -> Result<Bytes, Error> {
        check_length(length)?;
        self.state().consult(async |view| view.read(offset, length).await).await
    }
}

impl State {
    /// Runs a reader, again if need be, until it has worked from a view that still stands.
    pub async fn consult<T>(
        &self,
        reader: impl AsyncFn(&View) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.check_open()?;
        loop {
            let view = self.view();
            let outcome = reader(&view).await;
            // What it read may have been freed, a rollback have ended, or the image have grown.
            if !self.has_lease()
                || view.shown != self.snapshot
                || matches!(outcome, Err(Error::OutOfRange { .. }))
            {
                Box::pin(self.refresh()).await?;
            }
            let now = self.view();
            if Rc::ptr_eq(&view, &now) || view.reads_like(&now) {
                return outcome;
            }
        }
    }
}

impl View {
    pub async fn read(&self, offset: u64, length: u64) -> Result<Bytes, Error> {
        let (grid, range) = (self.grid(), self.range(offset, length)?);
        let indexes = grid.indexes(&range);
        if indexes.end - indexes.start == 1 {
            return read_padded(&self.layers, grid.piece(indexes.start, &range)).await;
        }
        let whole = RefCell::new(vec![0; length as usize]);
        let gather = async |piece: Piece| {
            let (data, start) = (read(&self.layers, piece).await?, piece.range().start - offset);
            whole.borrow_mut()[start as usize..][..data.len()].copy_from_slice(&data);
            Ok(())
        };
        Box::pin(for_each(grid.pieces(range), gather)).await?;
        Ok(whole.into_inner().into())
    }
}

/// The piece's first bytes. The rest are zeros.
pub(crate) async fn read(layers: &[Layer], piece: Piece) -> Result<Bytes, Error> {
    for layer in layers {
        let Some(piece) = piece.within(layer.limit) else { break };
        let data = layer.objects.read(piece.name(), piece.offset, piece.length).await;
        if let Some(data) = found(data)? {
            return Ok(data);
        }
    }
    Ok(Bytes::new())
}

async fn read_padded(layers: &[Layer], piece: Piece) -> Result<Bytes, Error> {
    let data = read(layers, piece).await?;
    if data.len() as u64 == piece.length {
        return Ok(data);
    }
    let mut padded = vec![0; piece.length as usize];
    padded[..data.len()].copy_from_slice(&data);
    Ok(padded.into())
}
