//! Which ranges are allocated, and which have changed since a snapshot.

use std::cell::RefCell;
use std::ops::Range;

use shoal_client::SnapshotId;

use crate::error::found;
use crate::grid::{Piece, for_each, merged};
use crate::view::{Layer, View};
use crate::{Error, Image};

/// What counts as allocated in a clone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    WithParent,
    Own,
}

/// A range that may have changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub range: Range<u64>,
    /// If not, it now reads as zeros.
    pub is_allocated: bool,
}

type Ranges = Vec<Range<u64>>;

impl Image {
    /// The allocated parts of a range, in order, a clone's parent's too. The rest reads as zeros.
    pub async fn extents(&self, offset: u64, length: u64) -> Result<Ranges, Error> {
        self.extents_of(Scope::WithParent, offset, length).await
    }

    pub async fn extents_of(
        &self,
        scope: Scope,
        offset: u64,
        length: u64,
    ) -> Result<Ranges, Error> {
        let map = async |view: &View| {
            let layers = if scope == Scope::Own { &view.layers[..1] } else { &view.layers };
            let heads = layers.iter().map(|layer| &layer.head);
            let pieces = view.grid().candidates(heads, view.range(offset, length)?).await?;
            gather(pieces, async |piece| allocated(layers, piece).await).await
        };
        self.state().consult(map).await
    }

    /// The parts of a range that may differ from an earlier snapshot, in order. Where the snapshot
    /// was shorter, it counts as zeros.
    pub async fn changes(
        &self,
        since: &str,
        offset: u64,
        length: u64,
    ) -> Result<Vec<Difference>, Error> {
        let state = self.state();
        let header = state.refresh().await?.header.clone();
        let id = header.snapshot_named(since)?.id;
        if state.snapshot.is_some_and(|shown| shown < id) {
            let why = format!("the snapshot {since} is later than {}; swap the two", self.spec());
            return Err(Error::Invalid(why));
        }
        let then = View::new(&state.images.client, header, Some(id))?;
        let compare = async |now: &View| {
            let heads = now.layers.iter().chain(then.inherited()).map(|layer| &layer.head);
            let pieces = now.grid().candidates(heads, now.range(offset, length)?).await?;
            let filled = RefCell::new(Vec::new());
            let compare = async |piece| {
                let changed = changed(&then, now, SnapshotId(id), piece).await?;
                if !changed.is_empty() {
                    let ranges = allocated(&now.layers, piece).await?;
                    filled.borrow_mut().extend(ranges);
                }
                Ok(changed)
            };
            let changed = gather(pieces, compare).await?;
            Ok(classify(changed, &merged(filled.into_inner())))
        };
        let differences = state.consult(compare).await?;
        // Had the snapshot gone meanwhile, what it kept might have too.
        View::new(&state.images.client, state.refresh().await?.header.clone(), Some(id))?;
        Ok(differences)
    }
}

async fn gather(
    pieces: Vec<Piece>,
    map: impl AsyncFn(Piece) -> Result<Ranges, Error>,
) -> Result<Ranges, Error> {
    let all = RefCell::new(Vec::new());
    let add = async |piece| map(piece).await.map(|ranges| all.borrow_mut().extend(ranges));
    for_each(pieces, add).await?;
    Ok(merged(all.into_inner()))
}

/// From an object's ranges to the image's, within the piece.
fn placed(piece: Piece, ranges: Ranges) -> Ranges {
    let Range { start, end } = piece.range();
    let place = |at: u64| piece.base.saturating_add(at).clamp(start, end);
    ranges.into_iter().map(|range| place(range.start)..place(range.end)).collect()
}

async fn allocated(layers: &[Layer], piece: Piece) -> Result<Ranges, Error> {
    for layer in layers {
        let Some(piece) = piece.within(layer.limit) else { break };
        let ranges = layer.objects.extents(piece.name(), piece.offset, piece.length).await;
        if let Some(ranges) = found(ranges)? {
            return Ok(placed(piece, ranges));
        }
    }
    Ok(Vec::new())
}

async fn changed(
    then: &View,
    now: &View,
    since: SnapshotId,
    piece: Piece,
) -> Result<Ranges, Error> {
    // A rollback under way may show an earlier snapshot than `since`.
    if now.shown.is_some_and(|shown| shown < since.0) {
        return Ok(
            [allocated(&then.layers, piece).await?, allocated(&now.layers, piece).await?].concat()
        );
    }
    let own = now.own().objects.changes(piece.name(), since, piece.offset, piece.length).await;
    let mut ranges = placed(piece, found(own)?.unwrap_or_default());
    // How much of the parent shows through the object.
    let showing = async |view: &View| {
        let is_clear =
            view.inherits(piece) && found(view.own().objects.stat(piece.name()).await)?.is_none();
        Ok::<_, Error>(piece.within(view.overlap()).filter(|_| is_clear).map(|it| it.length))
    };
    let (before, after) = (showing(then).await?, showing(now).await?);
    if before != after {
        let wider = if before > after { then } else { now };
        ranges.extend(allocated(wider.inherited(), piece).await?);
    }
    Ok(ranges)
}

/// Cuts each range where allocation starts or ends. Both lists are merged.
fn classify(changed: Ranges, filled: &[Range<u64>]) -> Vec<Difference> {
    let mut differences = Vec::new();
    for Range { mut start, end } in changed {
        while start < end {
            let next = filled.get(filled.partition_point(|range| range.end <= start));
            let is_allocated = next.is_some_and(|next| next.start <= start);
            let edge = next.map_or(end, |next| if is_allocated { next.end } else { next.start });
            differences.push(Difference { range: start..edge.min(end), is_allocated });
            start = edge;
        }
    }
    differences
}
