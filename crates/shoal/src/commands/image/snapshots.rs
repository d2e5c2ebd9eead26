//! `shoal image snap`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use shoal_image::{Access, Image, Protection, Spec};

use super::Scope;
use super::names::{Subject, parse, usage};
use super::reports::time;
use crate::terminal::{Consent, Table, counted, size};

#[derive(Subcommand)]
pub enum Verb {
    /// Take a snapshot, also of an image that is being written
    #[command(visible_alias = "add")]
    Create {
        #[command(flatten)]
        subject: Subject,
        /// Scripts for `rbd` pass these. No guest is ever asked to pause.
        #[arg(long, hide = true, alias = "ignore-quiesce-error")]
        skip_quiesce: bool,
    },
    /// List an image's snapshots
    #[command(visible_alias = "list")]
    Ls {
        #[command(flatten)]
        subject: Subject,
        /// None is ever hidden.
        #[arg(short, long, hide = true)]
        all: bool,
    },
    /// Remove a snapshot that has no clones
    #[command(visible_alias = "remove")]
    Rm {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        consent: Consent,
        /// First flatten its clones, and lift its protection
        #[arg(long)]
        force: bool,
    },
    /// Remove all of an image's snapshots
    Purge {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        consent: Consent,
    },
    /// Return an image to a snapshot
    #[command(visible_alias = "revert")]
    Rollback {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        consent: Consent,
    },
    /// Rename a snapshot
    Rename {
        #[command(flatten)]
        subject: Subject,
        /// SNAP, or [POOL/]NAME@SNAP
        #[arg(value_name = "NEW")]
        new: Option<String>,
        /// The new name, in place of the argument
        #[arg(long, value_name = "SNAP", conflicts_with = "new")]
        dest_snap: Option<String>,
    },
    /// Keep a snapshot from being removed
    Protect(Subject),
    /// Let a snapshot be removed again
    Unprotect(Subject),
}

impl Verb {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        let names = &scope.names;
        match self {
            Self::Create { subject, .. } => {
                let (spec, name) = names.snapshot(&subject)?;
                let create = async |image: &Image| Ok(image.create_snapshot(&name).await?);
                scope.with(&spec, Access::Write, create).await
            }
            Self::Ls { subject, .. } => list(scope, &names.head(&subject)?).await,
            Self::Rm { subject, consent, force } => {
                let (spec, name) = names.snapshot(&subject)?;
                scope.images.info(&spec.at(&name)).await?;
                consent.ask_a_person(&format!("remove the snapshot {spec}@{name}"))?;
                if force {
                    flatten_clones(scope, &spec.at(&name)).await?;
                }
                let remove = async |image: &Image| {
                    if force {
                        image.protect_snapshot(&name, Protection::Unprotected).await?;
                    }
                    Ok(image.remove_snapshot(&name).await?)
                };
                scope.with(&spec, Access::Write, remove).await
            }
            Self::Purge { subject, consent } => purge(scope, &names.head(&subject)?, consent).await,
            Self::Rollback { subject, consent } => {
                let (spec, name) = names.snapshot(&subject)?;
                scope.images.info(&spec.at(&name)).await?;
                consent.ask_a_person(&format!("undo all writes to {spec} since @{name}"))?;
                let roll_back = async |image: &Image| Ok(image.roll_back(&name).await?);
                scope.reshape(&spec, "rolling back", roll_back).await
            }
            Self::Rename { mut subject, new, dest_snap } => {
                let Some(new) = new.or(dest_snap).or_else(|| names.shift(&mut subject)) else {
                    return usage("give the snapshot's new name");
                };
                let (spec, name) = names.snapshot(&subject)?;
                let new = if new.contains('@') { parse(&spec.pool, &new)? } else { spec.at(new) };
                let (true, Some(new)) = (new.head() == spec, new.snapshot) else {
                    return usage(format!("a snapshot stays with its image: write {spec}@NEW"));
                };
                let rename = async |image: &Image| Ok(image.rename_snapshot(&name, &new).await?);
                scope.with(&spec, Access::Write, rename).await
            }
            Self::Protect(subject) => protect(scope, &subject, Protection::Protected).await,
            Self::Unprotect(subject) => protect(scope, &subject, Protection::Unprotected).await,
        }
    }
}

async fn list(scope: &Scope<'_>, spec: &Spec) -> Result<()> {
    let (mut rows, mut table) =
        (Vec::new(), Table::new([">SNAPID", "NAME", ">SIZE", "PROTECTED", "TIMESTAMP"]));
    for it in scope.images.info(spec).await?.snapshots {
        let (protected, taken) = (if it.is_protected { "yes" } else { "" }, time(it.created_s));
        table.row([&it.id, &it.name, &size(it.size), &protected, &taken]);
        // `rbd` prints its truth values as strings.
        let protected = it.is_protected.to_string();
        rows.push(json!({
            "id": it.id, "name": it.name, "size": it.size, "protected": protected, "timestamp": taken,
        }));
    }
    scope.session.show(&rows, || if rows.is_empty() { String::new() } else { table.to_string() })
}

async fn flatten_clones(scope: &Scope<'_>, snapshot: &Spec) -> Result<()> {
    for child in scope.images.children(snapshot).await? {
        // One that is flat is listed for the sake of its own snapshots.
        if scope.images.info(&child).await?.parent.is_some() {
            let flatten = async |image: &Image| Ok(image.flatten().await?);
            scope.reshape(&child, "flattening", flatten).await?;
        }
    }
    Ok(())
}

/// Removes all that it can, and reports the first that it cannot.
async fn purge(scope: &Scope<'_>, spec: &Spec, consent: Consent) -> Result<()> {
    let snapshots = scope.images.info(spec).await?.snapshots;
    if !snapshots.is_empty() {
        let count = counted(snapshots.len(), "snapshot");
        consent.ask_a_person(&format!("remove the {count} of {spec}"))?;
    }
    let purge = async |image: &Image| {
        let mut outcome = Ok(());
        for snapshot in &snapshots {
            match image.remove_snapshot(&snapshot.name).await {
                Err(error @ shoal_image::Error::Busy(_)) => outcome = outcome.and(Err(error)),
                removed => removed?,
            }
        }
        Ok(outcome?)
    };
    scope.with(spec, Access::Write, purge).await
}

async fn protect(scope: &Scope<'_>, subject: &Subject, protection: Protection) -> Result<()> {
    let (spec, name) = scope.names.snapshot(subject)?;
    let protect = async |image: &Image| Ok(image.protect_snapshot(&name, protection).await?);
    scope.with(&spec, Access::Write, protect).await
}
