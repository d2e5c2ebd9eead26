//! `shoal bucket`: the operator's view of all users' buckets.

mod classes;
mod report;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::json;
use shoal_admin::forms::quota_data;
use shoal_buckets::{Bucket, Buckets, Configuration, Error};

pub use self::classes::check_no_class_uses;
use super::quota::{Limits, describe_quota, describe_usage};
use super::user;
use crate::session::Session;
use crate::terminal::{Consent, labelled};

#[derive(Subcommand)]
pub enum Verb {
    /// List the buckets
    #[command(alias = "list")]
    Ls {
        /// Only this user's
        #[arg(long, value_name = "ID")]
        user: Option<String>,
    },
    /// Show a bucket's owner, settings and quota, and what it holds
    Info { name: String },
    /// Limit what a bucket holds. A limit that is left out stays
    Quota {
        name: String,
        #[command(flatten)]
        limits: Limits,
    },
    /// Remove an empty bucket, with its settings and unfinished uploads
    #[command(alias = "remove")]
    Rm {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make pools storage classes, which uploads and lifecycle rules can name
    #[command(subcommand)]
    Class(classes::Verb),
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let store = session.buckets().await?;
        match self {
            Self::Ls { user: None } => {
                report::list(session, &store.all_buckets("", usize::MAX).await?)
            }
            Self::Ls { user: Some(id) } => {
                user::find(&store, &id).await?;
                report::list(session, &store.buckets_of(&id, "", "", usize::MAX).await?)
            }
            Self::Info { name } => report::info(session, &find(&store, &name).await?).await,
            Self::Quota { name, limits } => {
                find(&store, &name).await?;
                let set = async |bucket: &Bucket| {
                    let old = bucket.profile().configuration().clone();
                    let quota = limits.applied_to(old.quota);
                    bucket.configure(Configuration { quota, ..old }).await.map(|()| quota)
                };
                let quota = store.visit(&name, set).await;
                let quota = quota.with_context(|| format!("cannot change the bucket {name:?}"))?;
                session.show(&json!({ "name": name, "quota": quota_data(quota) }), || {
                    labelled([("name", name.clone()), ("quota", describe_quota(quota, None))])
                })
            }
            Self::Rm { name, consent } => {
                let removed = remove(&find(&store, &name).await?, &consent).await;
                removed.with_context(|| format!("cannot remove the bucket {name:?}"))?;
                let data = json!({ "removed": name });
                session.show(&data, || format!("Removed the bucket {name}.\n"))
            }
            Self::Class(verb) => verb.run(session, &store).await,
        }
    }
}

async fn find(store: &Buckets, name: &str) -> Result<Bucket> {
    match store.bucket(name).await {
        Err(Error::NoSuchBucket) => {
            anyhow::bail!("there is no bucket {name:?}; `shoal bucket ls` lists the buckets")
        }
        found => found.with_context(|| format!("cannot find the bucket {name:?}")),
    }
}

async fn remove(bucket: &Bucket, consent: &Consent) -> Result<()> {
    let (usage, profile) = (bucket.usage().await?, bucket.profile());
    ensure!(usage.total_objects() == 0, "it holds {}; delete them first", describe_usage(usage));
    consent.require(&format!(
        "take it from the user {:?}, with its settings and unfinished uploads",
        profile.rules.owner
    ))?;
    match bucket.remove().await {
        Err(Error::BucketNotEmpty) => {
            anyhow::bail!("it holds objects or delete markers; delete every version first")
        }
        removed => Ok(removed?),
    }
}
