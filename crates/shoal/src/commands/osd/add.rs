//! `shoal osd add`: a new disk for this host's node, or for a cluster of `shoal dev`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use shoal_monitor::{Liveness, Monitors};
use shoal_placement::OsdId;

use crate::commands::dev::Growth;
use crate::commands::node::DEFAULT_DIRECTORY;
use crate::failure::Usage;
use crate::node::addition::{Added, Addition};
use crate::node::create::Siting;
use crate::node::{DiskRequest, Lock, NodeDirectory, Records};
use crate::session::Session;
use crate::terminal::shell_word;

const BOOT_PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Add {
    /// An empty directory or a zeroed device; only under `dev` may it be left out. Options: size,
    /// class, data, log, memory
    #[arg(value_name = "DIR[,OPTION=VALUE...]")]
    disk: Option<DiskRequest>,
    /// The node's directory, or the folder of `shoal dev` [default: the one that holds the client
    /// file, or /var/lib/shoal]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Let the OSD lie on the boot disk, or in memory
    #[arg(long)]
    allow_boot_disk: bool,
}

impl Add {
    pub async fn run(self, session: &Session) -> Result<()> {
        let host = &session.host;
        let mut node = std::path::absolute(self.dir.unwrap_or_else(|| usual_place(session)))?;
        check_owner(&node)?;
        let disk = self.disk.map(DiskRequest::housed);
        if let Some(dev) = Growth::of(host, &node)? {
            match dev.owner(disk.as_ref()).await? {
                Some(owner) => node = owner,
                None => {
                    let (node, id) = dev.add_node(session, disk).await?;
                    let added = Added { id: Some(id), replaces: None };
                    return conclude(session, &node, dev.path(), added).await;
                }
            }
        }
        let member = NodeDirectory::member_at(&node)?;
        let usage = || Usage("name the disk's directory, as in `shoal osd add /mnt/c`".into());
        let mut request = disk.ok_or_else(usage)?;
        request.path = node.join(&request.path);
        let dev = node.parent().map(|folder| Growth::of(host, folder)).transpose()?.flatten();
        let is_free = self.allow_boot_disk || dev.is_some();
        let addition = Addition {
            records: &Records::of(host, &node),
            monitors: &session.reach(&member).1,
            request: &request,
            siting: if is_free { Siting::Anywhere } else { Siting::OwnDisk },
            usual_bytes: dev.map(|dev| dev.osd_size_bytes()),
        };
        conclude(session, &node, &node, addition.run().await?).await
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

/// Waits for the OSD, if a process holds `runner` and so will start it.
async fn conclude(session: &Session, node: &Path, runner: &Path, added: Added) -> Result<()> {
    let Added { id, replaces } = added;
    let mut is_up = false;
    if let Some(id) = id
        && Lock::is_held(runner)?
    {
        let member = NodeDirectory::member_at(node)?;
        await_up(session, &session.reach(&member).1, id).await?;
        is_up = true;
    }
    session.show(&json!({ "id": id, "replaces": replaces, "up": is_up, "dir": node }), || {
        let osd = id.map_or("The new OSD".into(), |id| format!("osd.{id}"));
        let place = replaces.map(|old| format!(", in the place of osd.{old}")).unwrap_or_default();
        match is_up {
            true => {
                format!("{osd} is up{place}. `shoal status` shows the data that moves to it.\n")
            }
            false => format!(
                "{osd} is ready{place}. It starts with its node: shoal node run --dir {}\n",
                shell_word(node.display())
            ),
        }
    })
}

async fn await_up(session: &Session, monitors: &Monitors, id: OsdId) -> Result<()> {
    let deadline = session.host.now() + BOOT_PATIENCE;
    loop {
        let osds = monitors.status().await?.osds;
        if osds.iter().any(|osd| osd.id == id && osd.liveness == Liveness::Up) {
            return Ok(());
        }
        ensure!(
            session.host.now() < deadline,
            "osd.{id} is added, but is not up after {BOOT_PATIENCE:?}: the node's log says why"
        );
        session.host.sleep(POLL_INTERVAL).await;
    }
}
