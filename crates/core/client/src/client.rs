//! The handle on a cluster.

use std::rc::Rc;

use bytes::Bytes;
use shoal_placement::PoolId;

use crate::backend::Backend;
use crate::{Error, Namespace};

/// A connection to a cluster. Clones share it. It belongs to the reactor that made it.
#[derive(Clone)]
pub struct Client {
    pub(crate) backend: Rc<dyn Backend>,
}

impl Client {
    /// Finds a pool by its name.
    pub async fn pool_id(&self, name: &str) -> Result<PoolId, Error> {
        self.backend.pool_id(name).await
    }

    /// The objects of one namespace of a pool. A namespace needs no creating.
    pub fn namespace(&self, pool: PoolId, namespace: impl Into<Bytes>) -> Namespace {
        Namespace { backend: self.backend.clone(), pool, namespace: namespace.into() }
    }
}
