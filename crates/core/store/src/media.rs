//! Where the parts of a store lie.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::Store;
use crate::annex::OWNER_NAME;
use crate::label::{SUPERBLOCK_NAME, TREE_NAME};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    pub data: PathBuf,
    pub log: PathBuf,
    pub tree: PathBuf,
    /// The small files that mark its directories. If one is gone, no restart finds the store.
    pub labels: Vec<PathBuf>,
}

impl Store {
    pub fn paths(&self) -> Paths {
        let engine = self.engine();
        let (home, metadata) = (engine.volume.path(), engine.metadata.path());
        let annex = (metadata != home).then(|| metadata.join(OWNER_NAME));
        Paths {
            data: engine.data.path().into(),
            log: engine.log.path().into(),
            tree: metadata.join(TREE_NAME),
            labels: [home.join(SUPERBLOCK_NAME)].into_iter().chain(annex).collect(),
        }
    }

    /// Keeps, in memory, what its owner knows of the devices beneath, for whoever reports on it.
    pub fn describe_media(&self, media: BTreeMap<String, String>) {
        self.engine().media.replace(media);
    }

    pub fn media(&self) -> BTreeMap<String, String> {
        self.engine().media.borrow().clone()
    }
}
