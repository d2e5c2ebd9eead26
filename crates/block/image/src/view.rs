//! An image or a snapshot as one header describes it: where each of its bytes is found.

use std::ops::Range;

use shoal_client::{Client, Epoch, Namespace, PoolId, SnapshotId};

use crate::Error;
use crate::grid::Grid;
use crate::header::{self, Chore, Header};

pub(crate) struct View {
    pub header: Header,
    pub size: u64,
    /// The snapshot that reads go to, if any.
    pub shown: Option<u64>,
    /// The image's own, then its ancestors'. The first that has an object decides all its bytes.
    pub layers: Vec<Layer>,
}

pub(crate) struct Layer {
    pub objects: Namespace,
    /// The same namespace as it is now, for listing.
    pub head: Namespace,
    /// What lies beyond shows as zeros.
    pub limit: u64,
}

impl View {
    pub fn new(client: &Client, header: Header, snapshot: Option<u64>) -> Result<Self, Error> {
        let gone = |what| Error::NotFound(format!("{what} {} has been removed", header.spec()));
        if header.is_removed {
            return Err(gone("the image"));
        }
        // No write of a fenced holder may land after what this client reads.
        client.heed_fence(Epoch(header.lock.fence_epoch));
        let (size, overlap, shown) = match (snapshot, header.chore) {
            (Some(id), _) => {
                let snapshot = header.snapshot(id).ok_or_else(|| gone("the snapshot of"))?;
                (snapshot.size, snapshot.overlap, Some(id))
            }
            (None, Some(Chore::RollBack(id))) => (header.size, header.overlap, Some(id)),
            (None, _) => (header.size, header.overlap, None),
        };
        let layer = |pool, image, snapshot: Option<u64>, limit| {
            let head = client.namespace(PoolId(pool), header::namespace(image));
            let objects = snapshot.map_or(head.clone(), |id| head.at(SnapshotId(id)));
            Layer { objects, head, limit }
        };
        let (mut layers, mut limit) = (vec![layer(header.pool, header.id, shown, size)], overlap);
        for ancestor in &header.ancestors {
            if limit == 0 {
                break;
            }
            layers.push(layer(ancestor.pool, ancestor.image, Some(ancestor.snapshot), limit));
            limit = limit.min(ancestor.overlap);
        }
        Ok(Self { header, size, shown, layers })
    }

    pub fn grid(&self) -> Grid {
        self.header.grid()
    }

    pub fn own(&self) -> &Layer {
        &self.layers[0]
    }

    pub fn inherited(&self) -> &[Layer] {
        &self.layers[1..]
    }

    pub fn overlap(&self) -> u64 {
        self.inherited().first().map_or(0, |parent| parent.limit)
    }

    /// Whether a read gives the same through either.
    pub fn reads_like(&self, other: &Self) -> bool {
        (self.size, self.overlap(), self.shown) == (other.size, other.overlap(), other.shown)
    }

    pub fn range(&self, offset: u64, length: u64) -> Result<Range<u64>, Error> {
        let end = offset.checked_add(length).filter(|end| *end <= self.size);
        end.map(|end| offset..end).ok_or(Error::OutOfRange { offset, length, size: self.size })
    }
}
