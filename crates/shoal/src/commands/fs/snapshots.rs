//! `shoal fs snap`.

use anyhow::{Context, Result, anyhow, bail};
use clap::Subcommand;
use serde_json::json;
use shoal_fs::limits::SNAPSHOTS_MAX;
use shoal_fs::{Fault, Fs, Snapshot};
use shoal_mds::NAME_RULE;

use super::{unused_by, visit, visit_for_long};
use crate::session::Session;
use crate::terminal::{Consent, Table};

#[derive(Subcommand)]
pub enum Verb {
    /// Take a snapshot of the whole file system, with every write that its clients have finished
    Create {
        #[arg(value_name = "NAME@SNAP", value_parser = parse)]
        subject: (String, String),
    },
    /// List a file system's snapshots
    #[command(alias = "list")]
    Ls { name: String },
    /// Remove a snapshot. Its space is freed in the background
    #[command(alias = "remove")]
    Rm {
        #[arg(value_name = "NAME@SNAP", value_parser = parse)]
        subject: (String, String),
        /// Even if it is mounted
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

fn parse(text: &str) -> Result<(String, String), &'static str> {
    let (name, snapshot) = text.split_once('@').ok_or("name a snapshot as in home@monday")?;
    Ok((name.into(), snapshot.into()))
}

pub async fn find(fs: &Fs, name: &str) -> Result<Snapshot> {
    let found = fs.snapshots().await?.into_iter().find(|snapshot| snapshot.name == name);
    found.ok_or_else(|| anyhow!("there is no snapshot {name:?}; `shoal fs snap ls` lists them"))
}

fn taken(snapshot: &Snapshot) -> String {
    jiff::Timestamp::from_second(snapshot.taken.seconds).unwrap_or_default().to_string()
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Create { subject: (name, snapshot) } => create(session, &name, &snapshot).await,
            Self::Ls { name } => {
                let all = visit(session, &name, async |fs| Ok(fs.snapshots().await?)).await?;
                let data = all.iter().map(|it| json!({ "name": it.name, "taken": taken(it) }));
                session.show(&json!({ "snapshots": Vec::from_iter(data) }), || {
                    let mut table = Table::new(["NAME", "TAKEN"]);
                    for snapshot in &all {
                        table.row([&snapshot.name, &taken(snapshot)]);
                    }
                    table.to_string()
                })
            }
            Self::Rm { subject: (name, snapshot), force, consent } => {
                let look =
                    async |fs: &Fs| Ok((find(fs, &snapshot).await?.id, fs.sessions().await?));
                let (id, mut readers) = visit(session, &name, look).await?;
                readers.retain(|client| client.snapshot == id && !force);
                unused_by(&readers).context("nothing was removed, for want of --force")?;
                consent.require(&format!("delete the snapshot {name}@{snapshot}"))?;
                visit(session, &name, async |fs| Ok(fs.remove_snapshot(&snapshot).await?)).await?;
                let data = json!({ "removed": snapshot });
                session.show(&data, || format!("Removed the snapshot {name}@{snapshot}.\n"))
            }
        }
    }
}

async fn create(session: &Session, name: &str, snapshot: &str) -> Result<()> {
    match visit_for_long(session, name, async |fs| Ok(fs.take_snapshot(snapshot).await)).await? {
        Err(Fault::Invalid) => bail!("a snapshot's name has {NAME_RULE}"),
        Err(Fault::TooManySnapshots) => bail!(
            "a file system has at most {SNAPSHOTS_MAX} snapshots, and as many whose space is being freed"
        ),
        outcome => outcome.with_context(|| format!("cannot take the snapshot {snapshot:?}"))?,
    }
    session.show(&json!({ "name": snapshot }), || {
        format!("Took the snapshot {snapshot}. To read it: shoal fs mount {name}@{snapshot} DIR\n")
    })
}
