//! `shoal user`: the users of S3 and Swift.

mod keys;

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand};
use serde_json::{Value, json};
use shoal_admin::forms::{key_data, usage_data, user_data};
use shoal_buckets::{Buckets, NewUser, User};

use self::keys::{GivenKey, key_lines};
use super::quota::{Limit, Limits, describe_quota, describe_usage, parse_count};
use crate::session::Session;
use crate::terminal::{Consent, Table, labelled};

#[derive(Subcommand)]
pub enum Verb {
    /// Create a user, and print its keys
    Create {
        id: String,
        /// [default: the id]
        #[arg(long, value_name = "NAME")]
        display_name: Option<String>,
        #[arg(long)]
        email: Option<String>,
        #[command(flatten)]
        key: GivenKey,
    },
    /// List the users, without their secret keys
    #[command(alias = "list")]
    Ls,
    /// Show a user, with its keys, its quota and what it stores
    Info { id: String },
    /// Change a user's display name or email address
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    Set {
        id: String,
        #[arg(long, value_name = "NAME", group = "change")]
        display_name: Option<String>,
        /// An empty one removes it
        #[arg(long, group = "change")]
        email: Option<String>,
    },
    /// Add and remove a user's keys
    #[command(subcommand)]
    Key(keys::Verb),
    /// Refuse a user's keys, and close its buckets to everybody
    Suspend { id: String },
    /// End a suspension
    Resume { id: String },
    /// Limit what a user's buckets hold together. A limit that is left out stays
    Quota {
        id: String,
        #[command(flatten)]
        limits: Limits,
        /// The most buckets
        #[arg(long, value_name = "COUNT|none", value_parser = parse_count::<u32>)]
        buckets: Option<Limit<u32>>,
    },
    /// Remove a user that owns no bucket
    #[command(alias = "remove")]
    Rm {
        id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let store = session.buckets().await?;
        let amend = async |id: &str, edit: &dyn Fn(&mut User)| {
            let edit = |user: &mut User| {
                edit(user);
                Ok(())
            };
            let user = change(&store, id, edit).await?;
            session.show(&user_data(&user), || labelled(lines(&user)))
        };
        match self {
            Self::Create { id, display_name, email, key } => {
                let new = NewUser {
                    id: id.clone(),
                    display_name: display_name.unwrap_or_default(),
                    email: email.unwrap_or_default(),
                    key: key.into_key(),
                };
                let user = store.create_user(new).await;
                let user = user.with_context(|| format!("cannot create the user {id:?}"))?;
                session.show(&with_keys(&user), || describe_with_keys(&user))
            }
            Self::Ls => {
                let users = store.users().await?;
                let data = Vec::from_iter(users.iter().map(user_data));
                session.show(&json!({ "users": data }), || describe(&users))
            }
            Self::Info { id } => info(session, &store, &find(&store, &id).await?).await,
            Self::Set { id, display_name, email } => {
                let edit = |user: &mut User| {
                    display_name.iter().for_each(|name| user.display_name.clone_from(name));
                    email.iter().for_each(|email| user.email.clone_from(email));
                };
                amend(&id, &edit).await
            }
            Self::Key(verb) => verb.run(session, &store).await,
            Self::Suspend { id } => amend(&id, &|user| user.is_suspended = true).await,
            Self::Resume { id } => amend(&id, &|user| user.is_suspended = false).await,
            Self::Quota { id, limits, buckets } => {
                let edit = |user: &mut User| {
                    user.quota = limits.applied_to(user.quota);
                    user.buckets_max = buckets.map_or(user.buckets_max, |limit| limit.0);
                };
                amend(&id, &edit).await
            }
            Self::Rm { id, consent } => {
                find(&store, &id).await?;
                consent.require(&format!("remove the user {id:?} and its keys"))?;
                let removed = store.remove_user(&id).await;
                removed.with_context(|| format!("cannot remove the user {id:?}"))?;
                session.show(&json!({ "removed": id }), || format!("Removed the user {id}.\n"))
            }
        }
    }
}

pub async fn find(store: &Buckets, id: &str) -> Result<User> {
    store.user(id).await.with_context(|| format!("cannot find the user {id:?}"))
}

async fn change(
    store: &Buckets,
    id: &str,
    edit: impl FnMut(&mut User) -> Result<()>,
) -> Result<User> {
    store.change_user(id, edit).await.with_context(|| format!("cannot change the user {id:?}"))
}

async fn info(session: &Session, store: &Buckets, user: &User) -> Result<()> {
    let count = async {
        let buckets = store.buckets_of(&user.id, "", "", usize::MAX).await?.len();
        anyhow::Ok((buckets, store.usage_of(&user.id).await?))
    };
    let (buckets, usage) =
        count.await.with_context(|| format!("cannot count what {:?} stores", user.id))?;
    let mut data = with_keys(user);
    data["usage"] = usage_data(usage);
    data["usage"]["buckets"] = buckets.into();
    session.show(&data, || {
        let stored = [("buckets", buckets.to_string()), ("usage", describe_usage(usage))];
        describe_with_keys(user) + &labelled(stored)
    })
}

fn with_keys(user: &User) -> Value {
    let mut data = user_data(user);
    data["keys"] = user.keys.iter().map(key_data).collect();
    data
}

fn state(user: &User) -> &'static str {
    if user.is_suspended { "suspended" } else { "active" }
}

fn lines(user: &User) -> [(&'static str, String); 5] {
    [
        ("id", user.id.clone()),
        ("display name", user.display_name.clone()),
        ("email", user.email.clone()),
        ("state", state(user).into()),
        ("quota", describe_quota(user.quota, user.buckets_max)),
    ]
}

fn describe_with_keys(user: &User) -> String {
    labelled(lines(user).into_iter().chain(user.keys.iter().flat_map(key_lines)))
}

fn describe(users: &[User]) -> String {
    let mut table = Table::new(["ID", "DISPLAY-NAME", "EMAIL", "STATE", "QUOTA"]);
    for user in users {
        let quota = describe_quota(user.quota, user.buckets_max);
        table.row([&user.id, &user.display_name, &user.email, &state(user), &quota]);
    }
    table.to_string()
}
