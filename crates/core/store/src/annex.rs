//! An annex: a directory apart from the store's own, which holds its log and its tree.
//!
//! The superblock stays with the data, and alone says which copy of the metadata counts.

use std::io;

use bytes::Bytes;
use shoal_io::{BLOCK_BYTES, Host, Open, Volume};

use crate::OpenError;
use crate::label::{Role, StoreId, Superblock, TREE_NAME, label_block};

/// The annex's label. It is written first, and removed last.
pub(crate) const OWNER_NAME: &str = "owner";

/// Where one copy of the log and the tree lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Home,
    /// The token is random, so that a copy that was left behind never passes for a later one.
    Annex {
        path: String,
        token: u64,
    },
}

fn label(id: StoreId, token: u64) -> Bytes {
    label_block(OWNER_NAME, &[&id.0[..], &token.to_le_bytes()].concat())
}

impl Site {
    pub fn new(host: &Host, path: Option<&str>) -> Self {
        path.map_or(Self::Home, |path| Self::Annex { path: path.into(), token: host.random_u64() })
    }

    /// Whether `path` holds this very copy. Opening it as a volume would make a missing directory,
    /// perhaps beneath a disk that is not mounted.
    pub async fn is_at(&self, home: &Volume, id: StoreId, path: &str) -> io::Result<bool> {
        let Self::Annex { token, .. } = self else { return Ok(false) };
        match home.open_disk(&format!("{path}/{OWNER_NAME}"), Open::Existing).await {
            Ok(file) if file.size() == BLOCK_BYTES as u64 => {
                Ok(*file.read(0, BLOCK_BYTES).await? == *label(id, *token))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(false),
        }
    }

    /// The same copy, at `hint` if its disk has been mounted there instead.
    pub async fn follow(&self, home: &Volume, id: StoreId, hint: Option<&str>) -> Self {
        match (self, hint) {
            (Self::Annex { path, token }, Some(hint))
                if hint != path && self.is_at(home, id, hint).await.unwrap_or(false) =>
            {
                Self::Annex { path: hint.into(), token: *token }
            }
            _ => self.clone(),
        }
    }

    /// `None` if the copy is not there.
    pub async fn open(
        &self,
        host: &Host,
        home: &Volume,
        id: StoreId,
    ) -> io::Result<Option<Volume>> {
        match self {
            Self::Home => Ok(Some(home.clone())),
            Self::Annex { path, .. } if self.is_at(home, id, path).await? => {
                host.volume(path).await.map(Some)
            }
            Self::Annex { .. } => Ok(None),
        }
    }

    /// Opens a place for a new copy. It must be empty, or hold an abandoned copy of this store's.
    pub async fn inspect(
        &self,
        host: &Host,
        home: &Volume,
        id: StoreId,
    ) -> Result<Volume, OpenError> {
        let Self::Annex { path, .. } = self else { return Ok(home.clone()) };
        let volume = host.volume(path).await?;
        let own_start = label(id, 0).slice(..1 + "shoal \n".len() + OWNER_NAME.len() + id.0.len());
        let owner = volume.read(OWNER_NAME).await?;
        match volume.list().await?.first() {
            Some(name) if !owner.is_some_and(|owner| owner.starts_with(&own_start)) => {
                Err(OpenError::Foreign { path: path.into(), found: format!("the file {name:?}") })
            }
            _ => Ok(volume),
        }
    }

    /// Labels what [`inspect`](Self::inspect) gave, and empties it of metadata.
    pub async fn occupy(&self, volume: &Volume, superblock: &Superblock) -> io::Result<()> {
        if let Self::Annex { token, .. } = self {
            volume.replace(OWNER_NAME, label(superblock.id, *token)).await?;
        }
        remove_metadata(volume, superblock).await
    }

    /// Removes the copy, if it is there. The superblock must no longer rest on it.
    pub async fn vacate(&self, host: &Host, home: &Volume, of: &Superblock) -> io::Result<()> {
        match self.open(host, home, of.id).await? {
            Some(volume) => self.remove_from(&volume, of).await,
            None => Ok(()),
        }
    }

    pub async fn remove_from(&self, volume: &Volume, of: &Superblock) -> io::Result<()> {
        remove_metadata(volume, of).await?;
        match self {
            Self::Home => Ok(()),
            Self::Annex { .. } => volume.remove(OWNER_NAME).await,
        }
    }
}

async fn remove_metadata(volume: &Volume, superblock: &Superblock) -> io::Result<()> {
    if superblock.has_log_beside_tree() {
        volume.remove(Role::Log.name()).await?;
    }
    volume.remove(TREE_NAME).await
}
