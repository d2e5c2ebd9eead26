//! `shoal osd add`: a new disk for this host's node, or for a cluster of `shoal dev`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use shoal_monitor::{Liveness, Monitors};
use shoal_placement::{DeviceClass, Epoch, OsdId};

use super::names;
use crate::commands::dev::Growth;
use crate::commands::node::DEFAULT_DIRECTORY;
use crate::failure::Usage;
use crate::node::addition::{Added, Addition};
use crate::node::create::Siting;
use crate::node::{DiskRequest, Lock, NodeDirectory, Records, parse_slices};
use crate::session::Session;
use crate::terminal::shell_word;

const BOOT_PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Add {
    /// An empty directory, or a zeroed device or file; only under `dev` may it be left out.
    /// Options: size, class, metadata, slices, data, log, memory
    #[arg(value_name = "DIR[,OPTION=VALUE...]")]
    disk: Option<DiskRequest>,
    /// The kind of device [default: what the kernel says of it]
    #[arg(long, value_name = "hdd|ssd|nvme")]
    class: Option<DeviceClass>,
    /// Keep the log and the metadata in this directory, on a faster device. OSDs may share it
    #[arg(long, value_name = "DIR")]
    metadata: Option<PathBuf>,
    /// Split the device into this many OSDs, which never hold two parts of one object
    #[arg(long, value_name = "COUNT", value_parser = parse_slices)]
    slices: Option<u8>,
    #[command(flatten)]
    place: NodePlace,
}

/// Where a command finds this host's node, and where it may put an OSD's files.
#[derive(Args)]
pub struct NodePlace {
    /// The node's directory, or the folder of `shoal dev` [default: the one that holds the client
    /// file, or /var/lib/shoal]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Let the OSD lie on the boot disk, or in memory
    #[arg(long)]
    allow_boot_disk: bool,
}

impl NodePlace {
    pub fn resolve(&self, session: &Session) -> Result<PathBuf> {
        let node = std::path::absolute(self.dir.clone().unwrap_or_else(|| usual_place(session)))?;
        check_owner(&node)?;
        Ok(node)
    }

    pub fn siting(&self) -> Siting {
        if self.allow_boot_disk { Siting::Anywhere } else { Siting::OwnDisk }
    }
}

impl Add {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (host, mut node) = (&session.host, self.place.resolve(session)?);
        let request = self.request()?;
        if let Some(dev) = Growth::of(host, &node)? {
            match dev.owner(&request).await? {
                Some(owner) => node = owner,
                None => {
                    let (node, ids) = dev.add_node(session, request).await?;
                    let added = ids.into_iter().map(|id| Added { id: Some(id), replaces: None });
                    return conclude(session, &node, dev.path(), added.collect()).await;
                }
            }
        }
        let member = NodeDirectory::member_at(&node)?;
        if self.disk.is_none() {
            let usage = "name the disk's directory, as in `shoal osd add /mnt/c`";
            return Err(Usage(usage.into()).into());
        }
        let dev = node.parent().map(|folder| Growth::of(host, folder)).transpose()?.flatten();
        let addition = Addition {
            records: &Records::of(host, &node),
            monitors: &session.reach(&member).1,
            siting: if dev.is_some() { Siting::Anywhere } else { self.place.siting() },
            usual_bytes: dev.map(|dev| dev.osd_size_bytes()),
        };
        conclude(session, &node, &node, addition.run(request).await?).await
    }

    /// Its path is empty if no disk is named.
    fn request(&self) -> Result<DiskRequest> {
        let disk = self.disk.clone().unwrap_or_default();
        let metadata = self.metadata.as_ref().map(std::path::absolute).transpose()?;
        Ok(DiskRequest {
            class: self.class.or(disk.class),
            metadata: metadata.or(disk.metadata),
            slices: self.slices.or(disk.slices),
            ..disk
        })
    }
}

/// Files are private to whoever makes them, so the node could not open another user's.
fn check_owner(node: &Path) -> Result<()> {
    let Ok(owner) = node.metadata().map(|it| it.uid()) else { return Ok(()) };
    ensure!(
        owner == rustix::process::geteuid().as_raw(),
        "{} belongs to user {owner}: run this as that user, as with `sudo -u '#{owner}'`",
        node.display()
    );
    Ok(())
}

/// `. DIR/env` is then all that `dev` needs.
fn usual_place(session: &Session) -> PathBuf {
    let file = session.named_config().and_then(|file| file.canonicalize().ok());
    let place = file.and_then(|file| Some(file.parent()?.to_owned()));
    let is_ours = |place: &PathBuf| NodeDirectory::exists(place) || Growth::is_folder(place);
    place.filter(is_ours).unwrap_or_else(|| DEFAULT_DIRECTORY.into())
}

/// Waits for the OSDs, if a process holds `runner` and so will start them.
async fn conclude(session: &Session, node: &Path, runner: &Path, added: Vec<Added>) -> Result<()> {
    let ids: Vec<_> = added.iter().filter_map(|added| added.id).collect();
    let replaced: Vec<_> = added.iter().filter_map(|added| added.replaces).collect();
    let is_named = ids.len() == added.len();
    let is_up = is_named && Lock::is_held(runner)?;
    if is_up {
        let monitors = session.reach(&NodeDirectory::member_at(node)?).1;
        for id in &ids {
            await_up(session, &monitors, *id, Epoch(0)).await?;
        }
    }
    let Added { id, replaces } = added[0];
    let report = json!({ "id": id, "ids": ids, "replaces": replaces, "up": is_up, "dir": node });
    session.show(&report, || {
        let (new, is, it) = match added.len() {
            1 => ("The new OSD", "is", "it"),
            _ => ("The new OSDs", "are", "them"),
        };
        let osds = if is_named { names(&ids) } else { new.into() };
        let place = match &replaced[..] {
            [] => String::new(),
            old => format!(", in the place of {}", names(old)),
        };
        match is_up {
            true => {
                format!(
                    "{osds} {is} up{place}. `shoal status` shows the data that moves to {it}.\n"
                )
            }
            false => format!(
                "{osds} {is} ready{place}. The node starts {it}: shoal node run --dir {}\n",
                shell_word(node.display())
            ),
        }
    })
}

/// Waits until the OSD is up, from a boot later than `after`.
pub async fn await_up(
    session: &Session,
    monitors: &Monitors,
    id: OsdId,
    after: Epoch,
) -> Result<()> {
    let deadline = session.host.now() + BOOT_PATIENCE;
    loop {
        if monitors.latest_map().await?.osd(id).is_some_and(|osd| osd.booted > after) {
            let osds = monitors.status().await?.osds;
            if osds.iter().any(|osd| osd.id == id && osd.liveness == Liveness::Up) {
                return Ok(());
            }
        }
        ensure!(
            session.host.now() < deadline,
            "osd.{id} is ready, but is not up after {BOOT_PATIENCE:?}: the node's log says why"
        );
        session.host.sleep(POLL_INTERVAL).await;
    }
}
