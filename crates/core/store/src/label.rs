//! What marks a directory and its disks as one store's.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use shoal_io::{BLOCK_BYTES, Buffer, Disk, Open, Volume, crc32c};

use crate::OpenError;
use crate::annex::Site;
use crate::codec::{Put, Reader, damaged};
use crate::options::LOG_BYTES_MIN;

/// Covers every format of the store, the tree's keys and values included.
pub(crate) const VERSION: u8 = 1;
pub(crate) const SUPERBLOCK_NAME: &str = "store";
pub(crate) const TREE_NAME: &str = "tree";
const SUPERBLOCK_MAGIC: &[u8] = b"shoal store\n";

/// Random, and chosen by formatting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoreId(pub [u8; 16]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Formatting,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Superblock {
    pub stage: Stage,
    pub id: StoreId,
    pub capacity_bytes: u64,
    pub log_bytes: u64,
    /// Names in the directory, or absolute paths.
    pub data_name: String,
    pub log_name: String,
    pub identity: Bytes,
    pub data_slice: Option<Range<u64>>,
    /// Where the tree is, and the log unless it has a path of its own.
    pub site: Site,
    /// A copy of them that does not count, and is to be removed.
    pub spare: Option<Site>,
}

impl Superblock {
    /// `None` if the directory is empty.
    pub async fn read(volume: &Volume) -> Result<Option<Self>, OpenError> {
        let foreign = |found| OpenError::Foreign { path: volume.path().into(), found };
        let Some(file) = volume.read(SUPERBLOCK_NAME).await? else {
            return match &volume.list().await?[..] {
                [] => Ok(None),
                names if names.iter().any(|name| name == TREE_NAME) => Err(OpenError::Damaged {
                    path: volume.path().into(),
                    found: format!("the file {SUPERBLOCK_NAME:?} is missing"),
                }),
                [name, ..] => Err(foreign(format!("the file {name:?}"))),
            };
        };
        let path = volume.path().join(SUPERBLOCK_NAME);
        match file.split_first() {
            Some((&version, rest)) if rest.starts_with(SUPERBLOCK_MAGIC) && version > VERSION => {
                Err(OpenError::Newer { path, version })
            }
            Some((_, rest)) if rest.starts_with(SUPERBLOCK_MAGIC) => Self::decode(&file)
                .map(Some)
                .map_err(|error| OpenError::Damaged { path, found: error.to_string() }),
            _ => Err(foreign(format!("a file {SUPERBLOCK_NAME:?} that Shoal did not write"))),
        }
    }

    fn decode(file: &[u8]) -> io::Result<Self> {
        let checked =
            file.split_last_chunk().filter(|(body, sum)| crc32c(body).to_le_bytes() == **sum);
        let mut reader = Reader(checked.ok_or_else(|| damaged("it fails its checksum"))?.0);
        reader.take(1 + SUPERBLOCK_MAGIC.len())?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let found = Self {
            stage: if reader.array()? == [0] { Stage::Formatting } else { Stage::Ready },
            id: StoreId(reader.array()?),
            capacity_bytes: reader.number()?,
            log_bytes: reader.within(LOG_BYTES_MIN..)?,
            data_name: text(reader.blob()?),
            log_name: text(reader.blob()?),
            identity: reader.owned()?,
            data_slice: Some(reader.number()?..reader.number()?).filter(|slice| !slice.is_empty()),
            site: decode_site(&mut reader)?,
            spare: reader.list::<_, Vec<_>>(decode_site)?.pop(),
        };
        // Opening would remove it.
        if found.spare.as_ref() == Some(&found.site) {
            return Err(damaged("it names the metadata as its own spare"));
        }
        Ok(found)
    }

    pub fn has_log_beside_tree(&self) -> bool {
        !self.log_name.starts_with('/')
    }

    pub async fn write(&self, volume: &Volume) -> io::Result<()> {
        let mut out =
            [&[VERSION], SUPERBLOCK_MAGIC, &[u8::from(self.stage == Stage::Ready)]].concat();
        out.extend(self.id.0);
        out.number(self.capacity_bytes);
        out.number(self.log_bytes);
        out.blob(self.data_name.as_bytes());
        out.blob(self.log_name.as_bytes());
        out.blob(&self.identity);
        let slice = self.data_slice.clone().unwrap_or_default();
        out.number(slice.start);
        out.number(slice.end);
        encode_site(&self.site, &mut out);
        out.count(self.spare.iter().len());
        self.spare.iter().for_each(|spare| encode_site(spare, &mut out));
        out.word(crc32c(&out));
        volume.replace(SUPERBLOCK_NAME, out).await
    }
}

fn encode_site(site: &Site, out: &mut Vec<u8>) {
    match site {
        Site::Home => out.optional(None),
        Site::Annex { path, token } => {
            out.optional(Some(path.as_bytes()));
            out.number(*token);
        }
    }
}

fn decode_site(reader: &mut Reader) -> io::Result<Site> {
    let Some(path) = reader.optional()? else { return Ok(Site::Home) };
    Ok(Site::Annex { path: String::from_utf8_lossy(path).into_owned(), token: reader.number()? })
}

/// Opens a disk that exists, or a slice of it.
pub(crate) async fn open_disk(
    volume: &Volume,
    name: &str,
    slice: Option<Range<u64>>,
) -> io::Result<Disk> {
    match slice {
        Some(slice) => volume.open_slice(name, slice).await,
        None => volume.open_disk(name, Open::Existing).await,
    }
}

/// Only its first sector is not zero, so it cannot be torn.
pub(crate) fn label_block(kind: &str, contents: &[u8]) -> Bytes {
    let mut text = [&[VERSION][..], b"shoal ", kind.as_bytes(), b"\n", contents].concat();
    text.word(crc32c(&text));
    let mut block = Buffer::zeroed(BLOCK_BYTES);
    block[..text.len()].copy_from_slice(&text);
    block.freeze()
}

/// What a disk is to its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Data,
    Log,
}

impl Role {
    /// Also the name of its file in the directory.
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Log => "log",
        }
    }

    /// The disk's first block.
    pub fn label(self, id: StoreId) -> Bytes {
        label_block(self.name(), &id.0)
    }

    pub async fn verify(self, disk: &Disk, id: StoreId) -> Result<(), OpenError> {
        if disk.size() >= BLOCK_BYTES as u64 && *disk.read(0, BLOCK_BYTES).await? == *self.label(id)
        {
            return Ok(());
        }
        Err(OpenError::Damaged {
            path: disk.path().into(),
            found: format!(
                "it is not labelled as this store's {} (if the device was renamed, give its new path)",
                self.name()
            ),
        })
    }
}
