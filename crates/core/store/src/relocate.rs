//! Moves the log and the tree of a store that is not running.
//!
//! One write of the superblock switches from the old copy to the new. Before it the new one is the
//! superblock's *spare*, and after it the old one is. Opening removes a spare.

use std::io;

use shoal_io::{Batch, Host, KeyRange, Open, Tree, Volume};

use crate::annex::Site;
use crate::codec::damaged;
use crate::engine::{Engine, Walk};
use crate::format::prepare_log;
use crate::label::{Role, Superblock, TREE_NAME};
use crate::open::open;
use crate::supply::reserve_bytes;
use crate::{OpenError, Options, Store};

const BATCH_BYTES: usize = 8 << 20;
const BATCH_KEYS: usize = 65_536;
/// A tree that was dropped stays locked while a compaction ends. Each attempt waits for a while.
const REOPENING_ATTEMPTS: usize = 60;

impl Store {
    /// Moves the log and the tree to the directory `to`, which is absolute and empty or missing; or
    /// with `None` into the store's own. A log with a device of its own stays there.
    ///
    /// However it ends, the store opens with exactly one of the copies. Repeating it is harmless.
    /// `progress` is told of each amount of bytes that is copied or verified.
    pub async fn move_metadata(
        host: &Host,
        volume: Volume,
        options: &Options,
        to: Option<&str>,
        progress: impl Fn(u64),
    ) -> Result<(), OpenError> {
        Options { metadata_path: to.map(Into::into), ..options.clone() }.check_for_opening()?;
        // Opening ends with a checkpoint, after which the log holds nothing that is needed.
        let (engine, old) = Box::pin(open(host, volume.clone(), options)).await?;
        let is_there = match to {
            Some(path) => old.site.is_at(&volume, old.id, path).await?,
            None => old.site == Site::Home,
        };
        if is_there {
            return Ok(());
        }
        let site = Site::new(host, to);
        let target = site.inspect(host, &volume, old.id).await?;
        check_room(&engine, &old, &target).await?;

        Superblock { spare: Some(site.clone()), ..old.clone() }.write(&volume).await?;
        if let Err(error) = copy(&engine, &old, &site, &target, &progress).await {
            if site.remove_from(&target, &old).await.is_ok() {
                old.write(&volume).await?;
            }
            return Err(error.into());
        }
        let new = Superblock { site, spare: Some(old.site.clone()), ..old.clone() };
        new.write(&volume).await?;

        let source = engine.metadata.clone();
        drop(engine);
        old.site.remove_from(&source, &old).await?;
        Ok(Superblock { spare: None, ..new }.write(&volume).await?)
    }
}

async fn check_room(engine: &Engine, of: &Superblock, target: &Volume) -> Result<(), OpenError> {
    let room = target.space().await?;
    let log_bytes = if of.has_log_beside_tree() { of.log_bytes } else { 0 };
    // With less, the store would be full as soon as it had moved.
    let needed_bytes = log_bytes + 2 * engine.tree.disk_bytes() + reserve_bytes(room);
    if room.free_bytes < needed_bytes {
        let (path, free_bytes) = (target.path().into(), room.free_bytes);
        return Err(OpenError::NoRoom { path, free_bytes, needed_bytes });
    }
    Ok(())
}

async fn copy(
    engine: &Engine,
    of: &Superblock,
    site: &Site,
    target: &Volume,
    progress: &dyn Fn(u64),
) -> io::Result<()> {
    site.occupy(target, of).await?;
    if of.has_log_beside_tree() {
        let log = target.open_disk(Role::Log.name(), Open::OrCreate).await?;
        prepare_log(&log, of).await?;
        Role::Log.verify(&log, of.id).await.map_err(|_| unlike(target))?;
    }
    copy_tree(&engine.tree, target.open_tree(TREE_NAME, 0).await?, progress).await?;

    let copy = reopen_tree(target).await?;
    let [mut old, mut new] = [&engine.tree, &copy].map(|tree| Walk::new(tree, KeyRange::ALL));
    loop {
        match (old.next().await?, new.next().await?) {
            (None, None) => return Ok(()),
            (old, new) if old != new => return Err(unlike(target)),
            (pair, _) => progress(pair.map_or(0, |(key, value)| key.len() + value.len()) as u64),
        }
    }
}

fn unlike(target: &Volume) -> io::Error {
    damaged(format!("{} does not give back what was written to it", target.path().display()))
}

async fn copy_tree(from: &Tree, to: Tree, progress: &dyn Fn(u64)) -> io::Result<()> {
    let (mut walk, mut batch, mut bytes) = (Walk::new(from, KeyRange::ALL), Batch::new(), 0);
    while let Some((key, value)) = walk.next().await? {
        bytes += key.len() + value.len();
        progress((key.len() + value.len()) as u64);
        batch.put(key, value);
        if bytes >= BATCH_BYTES || batch.len() >= BATCH_KEYS {
            to.commit(std::mem::take(&mut batch)).await?;
            bytes = 0;
        }
    }
    to.commit(batch).await
}

async fn reopen_tree(volume: &Volume) -> io::Result<Tree> {
    for _ in 1..REOPENING_ATTEMPTS {
        match volume.open_tree(TREE_NAME, 0).await {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            outcome => return outcome,
        }
    }
    volume.open_tree(TREE_NAME, 0).await
}
