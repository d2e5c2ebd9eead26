//! `shoal fs mount`, which is also `mount.shoal`.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures_util::FutureExt;
use shoal_client::{Client, Config};
use shoal_fs::Fs;
use shoal_fuse::Kernel;

use super::{client_name, detach, find_directory, patiently, snapshots, visit};
use crate::process::StopSignals;
use crate::session::{Session, reach};

/// A write that is given up costs all unsynced writes and all locks, so a mount waits long.
const OSD_PATIENCE: Duration = Duration::from_secs(8 * 60);
/// Those that take effect, their opposites, and those that are meant for `mount` or change nothing.
const FLAGS: &str = "ro suid dev noexec sync allow_other rw nosuid nodev exec async \
    defaults auto noauto user nouser users _netdev nofail noatime nodiratime relatime";

#[derive(Args)]
pub struct Mount {
    #[arg(value_name = "NAME[@SNAP][:/PATH]")]
    source: String,
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// ro, suid, dev, noexec, sync, allow_other (which root always has), conf=FILE
    #[arg(short, long, value_name = "OPTION", value_delimiter = ',', value_parser = parse_option)]
    options: Vec<String>,
    /// Return once it is mounted, and serve it in the background
    #[arg(long)]
    detach: bool,
    /// `mount` passes these on.
    #[arg(short = 'n', short_aliases = ['s', 'v'], hide = true, action = clap::ArgAction::Count)]
    _ignored: u8,
}

fn parse_option(text: &str) -> Result<String, String> {
    let is_known = FLAGS.split(' ').any(|flag| flag == text);
    match is_known || text.starts_with("conf=") || text.starts_with("x-") {
        true => Ok(text.into()),
        false => {
            Err("the options are ro, suid, dev, noexec, sync, allow_other and conf=FILE".into())
        }
    }
}

impl Mount {
    pub async fn run(self, session: &Session) -> Result<()> {
        if self.detach && !detach::is_detached() {
            return detach::start();
        }
        let place = self.directory.display();
        match std::fs::metadata(&self.directory) {
            Err(error) if error.kind() == std::io::ErrorKind::NotConnected => {
                bail!("a mount on {place} has died; run `fusermount3 -u` on it first")
            }
            found => {
                let found = found.with_context(|| format!("cannot mount on {place}"))?;
                ensure!(found.is_dir(), "cannot mount on {place}: it is not a directory");
            }
        }
        let config = match self.options.iter().find_map(|option| option.strip_prefix("conf=")) {
            Some(path) => Config::load(path)?,
            None => session.config()?,
        };
        let monitors = session.reach(&config).1;
        monitors.latest_map().await?;
        let (endpoint, patient) = reach(&session.host, &config);
        let options = shoal_client::Options::default().with_timeout(OSD_PATIENCE);
        let client = Client::attach(endpoint.clone(), patient, options);

        let (subject, path) = self.source.split_once(':').unwrap_or((&self.source, "/"));
        let (name, snapshot) = match subject.split_once('@') {
            Some((name, snapshot)) => (
                name,
                Some(
                    visit(session, name, async |fs| snapshots::find(fs, snapshot).await).await?.id,
                ),
            ),
            None => (subject, None),
        };
        let kernel = Rc::new(Kernel::default());
        let (told, asked) = (kernel.clone(), kernel.clone());
        let options = shoal_fs::Options {
            name: client_name(&std::path::absolute(&self.directory)?.to_string_lossy()),
            snapshot,
            on_loss: Box::new(move |ino| told.take_back(ino)),
            before_release: Box::new(move |ino| asked.until_told(ino).boxed_local()),
            ..Default::default()
        };
        let fs = Fs::mount(endpoint, client, name, options).await?;
        let serve = async {
            let root = patiently(session, find_directory(&fs, path)).await??.ino;
            let pool = fs.data_pool();
            let space = Box::new(move || {
                let monitors = monitors.clone();
                let ask = async move {
                    let pools = monitors.status().await.ok()?.pools;
                    let own = pools.iter().find(|it| it.id == pool)?;
                    Some((own.stored_bytes, own.available_bytes))
                };
                ask.boxed_local()
            });
            let mut flags = self.options.clone();
            flags.extend(fs.is_read_only().then(|| "ro".into()));
            flags.extend(rustix::process::geteuid().is_root().then(|| "allow_other".into()));
            let options = shoal_fuse::Options { source: self.source.clone(), root, flags, space };
            let mut signals = StopSignals::catch()?;
            // It is first polled when the directory is mounted.
            let stop = async {
                detach::report_success();
                signals.next().await;
            };
            let served = shoal_fuse::mount(
                &session.host,
                fs.clone(),
                kernel,
                &self.directory,
                options,
                stop,
            );
            served.await.with_context(|| {
                format!("cannot mount on {place}; FUSE needs /dev/fuse, and root or fusermount3")
            })
        };
        let served = serve.await;
        served.and(fs.unmount().await.context("the last writes are lost"))
    }
}
