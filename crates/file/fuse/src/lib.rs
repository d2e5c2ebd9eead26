//! Mounts a shared file system through FUSE.
//!
//! Several threads read the kernel's requests (`dispatch`), and the caller's reactor serves them
//! (`serve`, `handles`). The kernel checks permissions. `kernel` says what it may cache, and takes that back.

mod ahead;
mod dispatch;
mod handles;
mod kernel;
mod notices;
mod serve;
mod translate;

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fuser::{Config, MountOption, Session, SessionACL};
use futures_util::future::LocalBoxFuture;
use shoal_fs::{Fs, Ino};
use shoal_io::Host;
use tokio::sync::mpsc;

pub use kernel::Kernel;
use serve::Mounted;

const THREADS_MAX: usize = 4;
/// How long a mount that is told to stop goes on serving those who still use it.
const DRAIN_MAX: Duration = Duration::from_secs(2);

/// The bytes that the data pool holds, and those that it has room for.
pub type Space = LocalBoxFuture<'static, Option<(u64, u64)>>;

pub struct Options {
    /// What the table of mounts calls it.
    pub source: String,
    /// The directory that is mounted.
    pub root: Ino,
    /// Of `ro`, `suid`, `dev`, `noexec`, `sync` and `allow_other`. Others are ignored.
    pub flags: Vec<String>,
    pub space: Box<dyn Fn() -> Space>,
}

/// Serves until the directory is unmounted, or `stop` resolves. `kernel` must be the one that `fs`
/// tells of its losses. The caller then unmounts `fs`.
pub async fn mount(
    host: &Host,
    fs: Fs,
    kernel: Rc<Kernel>,
    directory: &Path,
    options: Options,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (jobs, mut inbox) = mpsc::unbounded_channel();
    let mut session = Session::new(dispatch::Dispatcher(jobs), directory, &configure(&options))?;
    kernel.attach(host.clone(), session.notifier(), options.root)?;
    let mut unmounter = session.unmount_callable();
    let threads = std::thread::Builder::new().name("fuse".into()).spawn(move || session.run())?;
    ahead::widen(directory.to_owned());
    let mounted = Rc::new(Mounted::new(fs, kernel, options));
    // The kernel bounds the requests: one for each waiting thread, and a fixed number in the background.
    let serve = async {
        while let Some(job) = inbox.recv().await {
            host.spawn(job(mounted.clone())).detach();
        }
    };
    let unmount = async {
        stop.await;
        // It may ask this reactor for something.
        std::thread::spawn(move || {
            unmounter.unmount().inspect_err(|error| tracing::warn!("cannot unmount: {error}"))
        });
        host.sleep(DRAIN_MAX).await;
    };
    tokio::select! {
        biased;
        () = unmount => Ok(()),
        never = mounted.kernel.watch_suspects() => match never {},
        () = serve => threads.join().unwrap_or(Ok(())),
    }
}

fn configure(options: &Options) -> Config {
    let has = |flag: &str| options.flags.iter().any(|it| it == flag);
    let mut config = Config::default();
    config.mount_options = vec![
        MountOption::FSName(options.source.clone()),
        MountOption::Subtype("shoal".into()),
        MountOption::DefaultPermissions,
        MountOption::NoAtime,
        if has("ro") { MountOption::RO } else { MountOption::RW },
        if has("suid") { MountOption::Suid } else { MountOption::NoSuid },
        if has("dev") { MountOption::Dev } else { MountOption::NoDev },
        if has("noexec") { MountOption::NoExec } else { MountOption::Exec },
        if has("sync") { MountOption::Sync } else { MountOption::Async },
    ];
    config.acl = if has("allow_other") { SessionACL::All } else { SessionACL::Owner };
    config.n_threads = Some(shoal_io::cores().clamp(2, THREADS_MAX));
    config
}
