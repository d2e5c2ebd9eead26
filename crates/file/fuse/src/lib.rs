//! Mounts a shared file system through FUSE.
//!
//! One thread reads the kernel's requests (`dispatch`), and the caller's reactor serves them
//! (`serve`, `handles`, `writing`). The kernel checks permissions. `kernel` says what it may cache, and
//! takes that back.

mod ahead;
mod dispatch;
mod handles;
mod kernel;
mod notices;
mod paths;
mod serve;
mod terms;
mod translate;
mod writing;

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fuser::Session;
use futures_util::future::LocalBoxFuture;
use shoal_fs::{Fs, Ino};
use shoal_io::Host;
use tokio::sync::mpsc;

pub use kernel::Kernel;
use notices::Couriers;
use serve::Mounted;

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
    let mut session =
        Session::new(dispatch::Dispatcher(jobs), directory, &terms::configure(&options))?;
    kernel.attach(host.clone(), Box::new(Couriers::start(session.notifier())?), options.root);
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
