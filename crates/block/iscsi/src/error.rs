//! Why a target, or the state of one of its disks, could not be read or changed.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no target {0:?}; `shoal iscsi target ls` lists them")]
    NoSuchTarget(String),
    #[error("{0}")]
    Exists(String),
    #[error("{0}")]
    Invalid(String),
    /// Its target was removed, or the gateway was silent for too long.
    #[error("the gateway has lost its seat at the disk")]
    Unseated,
    #[error("a record of the iSCSI catalog is malformed")]
    Damaged,
    #[error("the iSCSI catalog has format {0}, which is newer than this version of Shoal reads")]
    NewerFormat(u8),
    #[error(transparent)]
    Image(#[from] shoal_image::Error),
    #[error(transparent)]
    Cluster(#[from] shoal_client::Error),
}
