//! The verbs that list and remove objects.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use clap::Subcommand;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use serde_json::json;
use shoal_client::Namespace;

use super::stream::{List, Sink};
use super::{Scope, Word, bench};
use crate::failure::one_line;
use crate::terminal::{Consent, Text, counted, printable, progress, remark};

const REMOVALS_IN_FLIGHT: usize = 128;

#[derive(Subcommand)]
pub enum Verb {
    /// List the objects of the namespace, in no order
    Ls {
        /// Where to write the list
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Remove objects
    Rm {
        #[arg(required = true)]
        names: Vec<Word>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove what `bench` left
    Cleanup {
        /// The run, as `bench` was told
        #[arg(long, value_name = "NAME", default_value = bench::RUN_NAME)]
        run_name: String,
        /// Remove every object whose name begins so, in place of a run's
        #[arg(long, conflicts_with = "run_name")]
        prefix: Option<Word>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(serde::Serialize)]
struct Listed<'a> {
    name: Text<'a>,
}

impl Verb {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        let Scope { session, pool, objects } = scope;
        match self {
            Self::Ls { file } => {
                let (mut listing, mut list) = (objects.list(), List::new(session, Sink::new(file)));
                while let Some(names) = listing.next_page().await? {
                    let items: Vec<_> = names.iter().map(|it| Listed { name: Text(it) }).collect();
                    list.page(&items, || Text::lines(names.iter()))?;
                }
                list.finish()
            }
            Self::Rm { names, consent } => {
                consent.ask_a_person(&match &names[..] {
                    [name] => format!("destroy {pool}/{name}"),
                    _ => format!("destroy {} objects of {pool}", names.len()),
                })?;
                remove_named(scope, &names).await
            }
            Self::Cleanup { run_name, prefix, consent } => {
                let prefix = match prefix {
                    // An unset shell variable must not empty the pool.
                    Some(prefix) if prefix.0.is_empty() => {
                        consent.require(&format!(
                            "destroy every object of this namespace of {pool}"
                        ))?;
                        prefix.0
                    }
                    Some(prefix) => {
                        consent.ask_a_person(&format!("destroy {pool}/{prefix}*"))?;
                        prefix.0
                    }
                    None => bench::forget(objects, &run_name).await?,
                };
                let count = remove_prefixed(objects, &prefix).await?;
                let line = || format!("Removed {}\n", counted(count, "object"));
                session.show(&json!({ "removed": count }), line)
            }
        }
    }
}

/// Like `rm`, it goes on past a name that is missing.
async fn remove_named(scope: &Scope<'_>, names: &[Word]) -> Result<()> {
    let mut missing = 0;
    for name in names {
        let removed = scope.objects.delete(name).await;
        let goes_on = names.len() > 1 && removed.as_ref().is_err_and(|it| it.is_not_found());
        match scope.attempt("remove", name, async { removed }).await {
            Err(error) if goes_on => {
                remark(one_line(&error));
                missing += 1;
            }
            outcome => outcome?,
        }
    }
    if missing > 0 {
        bail!("{missing} of the {} objects did not exist", names.len());
    }
    Ok(())
}

async fn remove_prefixed(objects: &Namespace, prefix: &[u8]) -> Result<u64> {
    let (mut listing, bar, mut count) = (objects.list(), progress::objects("removing", None), 0);
    while let Some(names) = listing.next_page().await? {
        let names = names.into_iter().filter(|name| name.starts_with(prefix));
        count += remove_all(objects, names, &bar).await?;
    }
    Ok(count)
}

/// Returns how many of them existed.
pub async fn remove_all(
    objects: &Namespace,
    names: impl Iterator<Item = Bytes>,
    bar: &ProgressBar,
) -> Result<u64> {
    let remove = async |name: Bytes| match objects.delete(&name).await {
        Err(error) if error.is_not_found() => Ok(0),
        outcome => {
            outcome.map(|()| 1).with_context(|| format!("cannot remove {}", printable(&name)))
        }
    };
    let removals = stream::iter(names).map(remove).buffer_unordered(REMOVALS_IN_FLIGHT);
    removals.inspect(|_| bar.inc(1)).try_fold(0, async |sum, one| Ok(sum + one)).await
}
