//! Which ranges are allocated, and which have changed since a snapshot.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use shoal_client::SnapshotId;

use crate::error::found;
use crate::grid::{Piece, for_each, merged};
use crate::image::State;
use crate::view::{Layer, View};
use crate::{Error, Image};

const BATCH_OBJECTS: usize = 256;

/// What counts as allocated in a clone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    WithParent,
    Own,
}

/// What a survey compares an image with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis<'a> {
    Nothing(Scope),
    Snapshot(&'a str),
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
            let layers = scope.layers(view);
            let pieces = view.grid().candidates(&[layers], view.range(offset, length)?).await?;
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
        let (state, then) = (self.state(), self.state().earlier(since).await?);
        let compare = async |now: &View| {
            let layers = [&now.layers[..], then.inherited()];
            let pieces = now.grid().candidates(&layers, now.range(offset, length)?).await?;
            differences(&then, now, pieces).await
        };
        let differences = state.consult(compare).await?;
        state.check_kept(&then).await.map(|()| differences)
    }

    /// The [`changes`](Self::changes) or the [`extents`](Self::extents_of) of the first `size`
    /// bytes, found a batch at a time. Ranges that touch may come apart.
    pub async fn survey(
        &self,
        basis: Basis<'_>,
        size: u64,
    ) -> Result<impl Stream<Item = Result<Difference, Error>> + use<'_>, Error> {
        let state = self.state();
        let (scope, then) = match basis {
            Basis::Nothing(scope) => (scope, None),
            Basis::Snapshot(name) => (Scope::WithParent, Some(Rc::new(state.earlier(name).await?))),
        };
        let list = async |now: &View| {
            let layers = [scope.layers(now), then.as_ref().map_or(&[], |then| then.inherited())];
            now.grid().candidates(&layers, now.range(0, size)?).await
        };
        let batches = stream::iter(state.consult(list).await?).chunks(BATCH_OBJECTS);
        let find = move |pieces: Vec<Piece>| {
            let then = then.clone();
            async move {
                let find = async |now: &View| {
                    let (layers, pieces) = (scope.layers(now), pieces.iter().copied());
                    now.range(0, size)?;
                    if let Some(then) = &then {
                        return differences(then, now, pieces).await;
                    }
                    let ranges = gather(pieces, async |piece| allocated(layers, piece).await);
                    let filled = |range| Difference { range, is_allocated: true };
                    Ok(ranges.await?.into_iter().map(filled).collect())
                };
                let found = state.consult(find).await?;
                if let Some(then) = &then {
                    state.check_kept(then).await?;
                }
                Ok::<_, Error>(stream::iter(found).map(Ok))
            }
        };
        Ok(batches.then(find).try_flatten())
    }
}

impl Scope {
    fn layers(self, view: &View) -> &[Layer] {
        if self == Self::Own { &view.layers[..1] } else { &view.layers }
    }
}

impl State {
    /// A snapshot to compare with.
    async fn earlier(&self, name: &str) -> Result<View, Error> {
        let header = self.refresh().await?.header.clone();
        let id = header.snapshot_named(name)?.id;
        if self.snapshot.is_some_and(|shown| shown < id) {
            let why = format!("the snapshot {name} is later than {}; swap the two", self.spec());
            return Err(Error::Invalid(why));
        }
        View::new(&self.images.client, header, Some(id))
    }

    /// Had the snapshot gone meanwhile, what it kept might have too.
    async fn check_kept(&self, then: &View) -> Result<(), Error> {
        View::new(&self.images.client, self.refresh().await?.header.clone(), then.shown).map(drop)
    }
}

async fn differences(
    then: &View,
    now: &View,
    pieces: impl Iterator<Item = Piece>,
) -> Result<Vec<Difference>, Error> {
    let (since, filled) = (then.shown.expect("it is of a snapshot"), RefCell::new(Vec::new()));
    let compare = async |piece| {
        let changed = changed(then, now, SnapshotId(since), piece).await?;
        if !changed.is_empty() {
            let ranges = allocated(&now.layers, piece).await?;
            filled.borrow_mut().extend(ranges);
        }
        Ok(changed)
    };
    let changed = gather(pieces, compare).await?;
    Ok(classify(changed, &merged(filled.into_inner())))
}

async fn gather(
    pieces: impl Iterator<Item = Piece>,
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
