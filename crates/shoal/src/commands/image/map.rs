//! `shoal image map` and `unmap`: an image as `/dev/nbdN`, through the kernel's NBD client.
//!
//! Each mapping is a process of its own, which talks straight to the OSDs.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use shoal_image::{Access, Spec};
use shoal_nbd::Server;
use shoal_nbd::kernel::{self, Device};
use tokio::task::spawn_blocking;

use super::Scope;
use super::names::{Names, Subject};
use crate::process::StopSignals;
use crate::session::Session;
use crate::terminal;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const UNMAP_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Map {
    #[command(flatten)]
    image: Subject,
    /// Refuse writes. A snapshot always does
    #[arg(long)]
    read_only: bool,
    /// The device [default: the first that is free]
    #[arg(long, value_name = "/dev/nbdN")]
    device: Option<PathBuf>,
    /// Serve the device from this process, until it is unmapped or Ctrl-C
    #[arg(long)]
    foreground: bool,
    /// Leave the terminal's session first
    #[arg(long, hide = true)]
    detach: bool,
}

/// Prints the device once it serves.
pub async fn map(scope: &Scope<'_>, flags: Map) -> Result<()> {
    let (session, spec) = (scope.session, &scope.names.any(&flags.image)?);
    let all = kernel::devices().with_context(|| format!("cannot map {spec}"))?;
    if !flags.foreground {
        let device = start_server(session, spec, &flags)?;
        return session.show(&device, || format!("{device}\n"));
    }
    if flags.detach {
        rustix::process::setsid().context("cannot leave the terminal's session")?;
    }
    let mut signals = StopSignals::catch()?;
    let server = Server::new(&session.host, session.client().await?, Vec::new, None);
    let access = if flags.read_only { Access::Read } else { Access::Write };
    let (offer, serve) = server.offer(spec.to_string(), access).await?;
    let device = Arc::new(Device::attach(&flags.device.map_or(all, |one| vec![one]), offer)?);

    let (runner, stopper) = (device.clone(), device.clone());
    let mut running = spawn_blocking(move || runner.run());
    let attend = async {
        while kernel::runner(device.path()).is_none() {
            session.host.sleep(POLL_INTERVAL).await;
        }
        drop(terminal::print(format!("{}\n", device.path().display())));
        signals.next().await;
        if let Err(error) = spawn_blocking(move || stopper.disconnect()).await? {
            tracing::error!("{error}");
        }
        std::future::pending().await
    };
    let run = async {
        tokio::select! {
            ran = &mut running => anyhow::Ok(ran??),
            failure = attend => failure,
        }
    };
    let (served, ran) = tokio::join!(serve, run);
    server.stop().await;
    ran.and(served.map_err(Into::into))
}

fn start_server(session: &Session, spec: &Spec, flags: &Map) -> Result<String> {
    let mut command = Command::new(std::env::current_exe()?);
    std::os::unix::process::CommandExt::arg0(&mut command, "shoal");
    command.args(["image", "map", "--foreground", "--detach"]);
    command.args(flags.read_only.then_some("--read-only"));
    if let Some(device) = &flags.device {
        command.arg("--device").arg(device);
    }
    command.arg("--").arg(spec.to_string());
    command.envs(session.named_config().map(|path| ("SHOAL_CONF", path)));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot start the device's server")?;
    let mut device = String::new();
    BufReader::new(child.stdout.take().expect("it was piped")).read_line(&mut device)?;
    if device.is_empty() {
        let complaint = String::from_utf8_lossy(&child.wait_with_output()?.stderr).into_owned();
        bail!("cannot map {spec}: {}", complaint.trim().trim_start_matches("error: "));
    }
    Ok(device.trim().into())
}

/// It needs no cluster, which may be what has failed.
pub async fn unmap(session: &Session, names: &Names, target: &Subject) -> Result<()> {
    let all = kernel::devices().context("cannot unmap")?;
    let path = if let Some(device) = target.subject.as_ref().filter(|it| it.starts_with("/dev/")) {
        PathBuf::from(device)
    } else {
        let spec = names.any(target)?.to_string();
        match &all.into_iter().filter(|path| serves(path, &spec)).collect::<Vec<_>>()[..] {
            [one] => one.clone(),
            [] => bail!("{spec} is not mapped; name the device instead, as in /dev/nbd0"),
            _ => bail!("{spec} is mapped more than once; name the device instead"),
        }
    };
    ensure!(kernel::runner(&path).is_some(), "{} is not a mapped NBD device", path.display());
    Device::open_unused(&path)?.disconnect()?;
    let gone = async {
        while kernel::runner(&path).is_some() {
            session.host.sleep(POLL_INTERVAL).await;
        }
    };
    let gone = session.host.timeout(UNMAP_PATIENCE, gone).await;
    gone.with_context(|| {
        format!("{} is still mapped; `shoal status` shows what is down", path.display())
    })
}

fn serves(device: &Path, spec: &str) -> bool {
    let read = |thread| std::fs::read(format!("/proc/{thread}/cmdline")).ok();
    let line = kernel::runner(device).and_then(read).unwrap_or_default();
    line.split(|byte| *byte == 0).any(|word| word == spec.as_bytes())
}
