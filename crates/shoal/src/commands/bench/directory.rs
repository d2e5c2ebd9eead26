//! `shoal bench file`: load in a directory, which needs no cluster.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use shoal_bench::{FileJob, FileLoad, Report};
use tokio::task::spawn_blocking;

use super::load::Load;
use crate::failure::{Usage, one_line};
use crate::process::StopSignals;
use crate::session::Session;
use crate::terminal::{progress, remark};

const THREADS: u32 = 8;

#[derive(Args)]
pub struct Directory {
    /// On a mount of any file system
    directory: PathBuf,
    /// Small files of each size
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    files: u64,
}

impl Directory {
    /// Gives the report as far as it came, and how the run ended.
    pub async fn measure(&self, session: &Session, flags: &Load) -> Result<(Report, Result<()>)> {
        if !flags.from.is_empty() || !flags.depth.is_empty() || flags.baseline {
            return Err(Usage("file jobs take no --from, --depth or --baseline".into()).into());
        }
        let jobs = flags.only(FileJob::all(), |job| job.name())?;
        let (name, threads) = (flags.name(session), flags.threads.unwrap_or(THREADS));
        let load = FileLoad::new(&self.directory, &name, threads, self.files, flags.data_size);
        let load = Arc::new(load.map_err(|error| Usage(error.to_string()))?);
        let mut report = Report::begin(&session.host);
        report.notes.push(format!("Files in {}", self.directory.display()));
        if !flags.filled && jobs.iter().any(|job| job.maker().is_some()) {
            let remedy = "for cold ones, create with --keep, mount again, and go on with --filled";
            report.notes.push(format!("Stats and reads may come from the mount's cache: {remedy}"));
        }

        let mut signals = StopSignals::catch()?;
        if !flags.filled {
            load.make_root()?;
        }
        let bar = progress::stage();
        let mut run = async |job: FileJob| {
            bar.set_message(job.name());
            let mut running = spawn_blocking({
                let load = load.clone();
                move || load.run(job)
            });
            tokio::select! {
                ended = &mut running => return anyhow::Ok(ended??),
                () = signals.next() => load.halt(),
            }
            Ok(running.await??)
        };
        let work = async {
            let mut done = Vec::new();
            for job in jobs {
                let lacking = |maker: &FileJob| !flags.filled && !done.contains(&maker.name());
                if let Some(maker) = job.maker().filter(lacking) {
                    done.push(run(maker).await?.name);
                }
                report.files.push(run(job).await?);
                done.push(job.name());
            }
            anyhow::Ok(())
        };
        let ending = work.await;
        if let Err(error) = &ending {
            report.notes.push(format!("The run ended early: {}", one_line(error)));
        }
        if !flags.keep
            && let Err(error) = spawn_blocking(move || load.remove_root()).await?
        {
            bar.suspend(|| remark(format_args!("warning: files may be left: {error}")));
        }
        Ok((report, ending))
    }
}
