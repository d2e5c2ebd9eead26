//! `shoal image lock`: the writer's lock, and advisory ones.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use shoal_image::{Access, AdvisoryLock, Holder, Image, Spec};

use super::Scope;
use super::names::{Subject, usage};
use crate::terminal::Table;

/// The id under which the writer's lock is listed.
const WRITER: &str = "auto";

#[derive(Subcommand)]
pub enum Verb {
    /// List an image's locks. The one called `auto` is its writer's
    #[command(visible_alias = "list")]
    Ls(Subject),
    /// Add an advisory lock, which keeps out other locks and `rm`, but no writer
    Add {
        /// IMAGE ID, or with --image only ID
        #[arg(value_name = "IMAGE ID", required = true, num_args = 1..=2)]
        words: Vec<String>,
        /// Let it stand beside other locks with this tag
        #[arg(long, value_name = "TAG")]
        shared: Option<String>,
    },
    /// Remove a lock. A writer is fenced, and its later writes fail
    #[command(visible_alias = "remove")]
    Rm {
        /// As `lock ls` shows them. With --image only ID LOCKER
        #[arg(value_name = "IMAGE ID LOCKER", required = true, num_args = 2..=3)]
        words: Vec<String>,
    },
}

fn writer(Holder(client): Holder) -> String {
    format!("client.{:032x}", client.0)
}

fn locker(lock: &AdvisoryLock) -> String {
    format!("client.{}", lock.locker)
}

/// The image, and the words that follow it.
fn split<const N: usize>(scope: &Scope<'_>, mut words: Vec<String>) -> Result<(Spec, [String; N])> {
    let subject = (words.len() > N).then(|| words.remove(0));
    let spec = scope.names.head(&Subject { subject })?;
    Ok((spec, words.try_into().or_else(|_| usage("name the lock"))?))
}

impl Verb {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        match self {
            Self::Ls(subject) => {
                let info = scope.images.info(&scope.names.head(&subject)?).await?;
                let held = info.holder.map(|holder| (writer(holder), WRITER, None));
                let advisory = info
                    .advisory_locks
                    .iter()
                    .map(|it| (locker(it), &*it.id, it.shared.as_deref()));
                let (mut rows, mut table) = (Vec::new(), Table::new(["LOCKER", "ID", "SHARED"]));
                for (locker, id, shared) in held.into_iter().chain(advisory) {
                    table.row([&locker, &id, &shared.unwrap_or_default()]);
                    rows.push(json!({"locker": locker, "id": id, "shared": shared}));
                }
                let text = || if rows.is_empty() { String::new() } else { table.to_string() };
                scope.session.show(&rows, text)
            }
            Self::Add { words, shared } => {
                let (spec, [id]) = split(scope, words)?;
                let add = async |image: &Image| {
                    Ok(image.add_advisory_lock(&id, shared.as_deref()).await?)
                };
                scope.with(&spec, Access::Write, add).await.map(drop)
            }
            Self::Rm { words } => {
                let (spec, [id, named]) = split(scope, words)?;
                let remove = async |image: &Image| {
                    let info = image.info().await?;
                    let holder = info.holder.filter(|it| id == WRITER && writer(*it) == named);
                    let lock =
                        info.advisory_locks.iter().find(|it| it.id == id && locker(it) == named);
                    match (holder, lock) {
                        (Some(holder), _) => Ok(image.break_lock(holder).await?),
                        (_, Some(lock)) => Ok(image.remove_advisory_lock(&id, lock.locker).await?),
                        _ => anyhow::bail!(
                            "{named} has no lock {id:?} on {spec}; `shoal image lock ls {spec}` lists them"
                        ),
                    }
                };
                scope.with(&spec, Access::Write, remove).await
            }
        }
    }
}
