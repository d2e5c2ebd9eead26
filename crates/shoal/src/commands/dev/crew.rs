//! The running nodes of a `dev` cluster, in this process or in children.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, select_all};
use rustix::process::{Pid, Signal, kill_process};
use shoal_io::Host;

use super::folder::CORES_MAX;
use crate::node::{Node, NodeDirectory, Reactors, STOP_PATIENCE};
use crate::process::{LOG_VARIABLE, PARENT_VARIABLE, log_filter};
use crate::terminal::shell_word;

pub enum Crew {
    InProcess { nodes: Vec<Node>, reactors: Reactors },
    Children(Vec<Child>),
}

pub struct Child {
    directory: PathBuf,
    process: tokio::process::Child,
}

pub struct Death {
    directory: PathBuf,
    status: io::Result<ExitStatus>,
}

impl Crew {
    pub async fn in_process(directories: Vec<NodeDirectory>) -> Result<Self> {
        let (reactors, mut nodes) = (Reactors::new(CORES_MAX), Vec::new());
        for directory in directories {
            nodes.push(Node::start(directory, &reactors).await?);
        }
        Ok(Self::InProcess { nodes, reactors })
    }

    /// Call it on the main thread: the children die with the thread that starts them.
    pub fn in_children(directories: Vec<NodeDirectory>) -> Result<Self> {
        // The children take the locks over.
        let paths: Vec<PathBuf> = directories.into_iter().map(|it| it.path().into()).collect();
        paths.into_iter().map(Child::start).collect::<Result<_>>().map(Self::Children)
    }

    /// Starts one more node. Call it on the main thread too.
    pub async fn enlist(&mut self, host: &Host, directory: PathBuf) -> Result<()> {
        match self {
            Self::InProcess { nodes, reactors } => nodes
                .push(Node::start(NodeDirectory::open(host, &directory).await?, reactors).await?),
            Self::Children(children) => children.push(Child::start(directory)?),
        }
        Ok(())
    }

    /// Waits for a child to end. It is not started again. Safe to cancel.
    pub async fn next_death(&mut self) -> Death {
        match self {
            Self::Children(children) if !children.is_empty() => {
                let waits = children.iter_mut().map(|child| Box::pin(child.process.wait()));
                let (status, index, others) = select_all(waits).await;
                drop(others);
                Death { directory: children.swap_remove(index).directory, status }
            }
            _ => std::future::pending().await,
        }
    }

    pub async fn stop(self, host: &Host) -> Result<()> {
        let ends = match self {
            Self::InProcess { nodes, .. } => join_all(nodes.into_iter().map(Node::stop)).await,
            Self::Children(children) => {
                join_all(children.into_iter().map(|child| child.stop(host))).await
            }
        };
        ends.into_iter().collect()
    }
}

impl Child {
    fn start(directory: PathBuf) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's file")?;
        let mut command = std::process::Command::new(&program);
        command
            .args(["node", "run", "--dir"])
            .arg(&directory)
            .env(PARENT_VARIABLE, std::process::id().to_string())
            .env(LOG_VARIABLE, log_filter("warn"))
            .stdin(Stdio::null());
        let process = tokio::process::Command::from(command).kill_on_drop(true).spawn();
        let process = process.with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self { directory, process })
    }

    async fn stop(mut self, host: &Host) -> Result<()> {
        if let Some(pid) = self.process.id().and_then(|id| Pid::from_raw(id as i32)) {
            // It may have ended already, or be suspended.
            let _ = kill_process(pid, Signal::TERM).and_then(|()| kill_process(pid, Signal::CONT));
        }
        let name = self.directory.display();
        let status =
            host.timeout(STOP_PATIENCE + Duration::from_secs(5), self.process.wait()).await;
        let status = status.with_context(|| format!("the node in {name} did not stop"))??;
        // A signal may reach it before it can catch any, and then it has nothing to close.
        ensure!(status.code().is_none_or(|code| code == 0), "the node in {name} failed to stop");
        Ok(())
    }
}

impl Death {
    pub fn remedy(&self) -> String {
        format!("shoal node run --dir {}", shell_word(self.directory.display()))
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.directory.file_name().unwrap_or_default().display();
        match &self.status {
            Ok(status) => write!(f, "{name} ended ({status})"),
            Err(error) => write!(f, "{name} ended ({error})"),
        }
    }
}
