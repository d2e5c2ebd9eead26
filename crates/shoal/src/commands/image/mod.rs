//! `shoal image`: block devices, with the verbs and flags of Ceph's `rbd`.

mod bench;
mod diffs;
mod lifecycle;
mod locks;
mod map;
mod names;
mod reports;
mod snapshots;
mod stream;
mod transfer;

use anyhow::Result;
use clap::{Args, Subcommand};
use indicatif::ProgressBar;
use shoal_image::{Access, Images, Spec};

use self::names::Names;
use crate::session::Session;
use crate::terminal::progress;

#[derive(Args)]
pub struct Image {
    #[command(flatten)]
    names: Names,
    /// Show no progress bar
    #[arg(long, global = true)]
    no_progress: bool,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    #[command(flatten)]
    Lifecycle(lifecycle::Verb),
    #[command(flatten)]
    Reports(reports::Verb),
    #[command(flatten)]
    Transfer(transfer::Verb),
    #[command(flatten)]
    Diffs(diffs::Verb),
    /// Take, list, remove and return to snapshots
    #[command(subcommand)]
    Snap(snapshots::Verb),
    /// Show, add and break locks
    #[command(subcommand)]
    Lock(locks::Verb),
    /// Show an image as /dev/nbdN, through the kernel's NBD client
    Map(map::Map),
    /// Detach a mapped image, named by itself or by its device
    Unmap(names::Subject),
    /// Measure reads or writes of an image. Writes destroy its contents
    Bench(bench::Bench),
}

/// What a verb has to work with.
pub struct Scope<'a> {
    session: &'a Session,
    images: Images,
    names: Names,
    hides_progress: bool,
}

impl Image {
    pub async fn run(self, session: &Session) -> Result<()> {
        if let Verb::Unmap(target) = &self.verb {
            return map::unmap(session, &self.names, target).await;
        }
        let images = Images::new(session.host.clone(), session.client().await?).await?;
        let scope = &Scope { session, images, names: self.names, hides_progress: self.no_progress };
        match self.verb {
            Verb::Lifecycle(verb) => verb.run(scope).await,
            Verb::Reports(verb) => verb.run(scope).await,
            Verb::Transfer(verb) => verb.run(scope).await,
            Verb::Diffs(verb) => verb.run(scope).await,
            Verb::Snap(verb) => verb.run(scope).await,
            Verb::Lock(verb) => verb.run(scope).await,
            Verb::Map(flags) => map::map(scope, flags).await,
            Verb::Unmap(_) => unreachable!("it has run above"),
            Verb::Bench(bench) => bench.run(scope).await,
        }
    }
}

impl Scope<'_> {
    async fn with<T>(
        &self,
        spec: &Spec,
        access: Access,
        work: impl AsyncFnOnce(&shoal_image::Image) -> Result<T>,
    ) -> Result<T> {
        self.images.visit(spec, access, work).await
    }

    fn bytes_bar(&self, verb: &'static str, total: Option<u64>) -> ProgressBar {
        if self.hides_progress { ProgressBar::hidden() } else { progress::bytes(verb, total) }
    }

    /// Runs a task that works through the image's objects.
    async fn reshape(
        &self,
        spec: &Spec,
        verb: &'static str,
        work: impl AsyncFnOnce(&shoal_image::Image) -> Result<()>,
    ) -> Result<()> {
        let bar = match self.hides_progress {
            true => ProgressBar::hidden(),
            false => progress::objects(verb, Some(0)),
        };
        let shown = bar.clone();
        let watched = async |image: &shoal_image::Image| {
            image.on_progress(move |done, total| {
                shown.set_length(total);
                shown.set_position(done);
            });
            work(image).await
        };
        let outcome = self.with(spec, Access::Write, watched).await;
        bar.finish_and_clear();
        outcome
    }
}
