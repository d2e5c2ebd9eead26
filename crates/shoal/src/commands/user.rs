//! `shoal user`: the users of S3, and their keys.

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::{Value, json};
use shoal_buckets::{AccessKey, Buckets, NewUser, User};

use crate::session::Session;
use crate::terminal::{Consent, Table};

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
        /// [default: a random one]
        #[arg(long, value_name = "KEY", requires = "secret_key")]
        access_key: Option<String>,
        /// [default: a random one]
        #[arg(long, value_name = "KEY", requires = "access_key", allow_hyphen_values = true)]
        secret_key: Option<String>,
    },
    /// List the users, without their secret keys
    #[command(alias = "list")]
    Ls,
    /// Show a user, with its keys
    Info { id: String },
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
        let buckets =
            Buckets::open(session.host.clone(), session.client().await?, Default::default());
        let buckets = buckets.await.context("users need the pools `meta` and `data`")?;
        let find = async |id: &str| {
            buckets.user(id).await.with_context(|| format!("cannot find the user {id:?}"))
        };
        match self {
            Self::Create { id, display_name, email, access_key, secret_key } => {
                let new = NewUser {
                    id: id.clone(),
                    display_name: display_name.unwrap_or_default(),
                    email: email.unwrap_or_default(),
                    key: access_key.zip(secret_key).map(|(id, secret)| AccessKey { id, secret }),
                };
                let user = buckets.create_user(new).await;
                show(session, &user.with_context(|| format!("cannot create the user {id:?}"))?)
            }
            Self::Ls => {
                let users = buckets.users().await?;
                session.show(&users.iter().map(summary).collect::<Vec<_>>(), || describe(&users))
            }
            Self::Info { id } => show(session, &find(&id).await?),
            Self::Rm { id, consent } => {
                find(&id).await?;
                consent.require(&format!("remove the user {id:?} and its keys"))?;
                let removed = buckets.remove_user(&id).await;
                removed.with_context(|| format!("cannot remove the user {id:?}"))?;
                session.show(&json!({ "removed": id }), || format!("Removed the user {id}.\n"))
            }
        }
    }
}

fn summary(user: &User) -> Value {
    json!({ "id": user.id, "display_name": user.display_name, "email": user.email })
}

fn show(session: &Session, user: &User) -> Result<()> {
    let User { id, display_name, email, keys } = user;
    let mut data = summary(user);
    let pair = |key: &AccessKey| json!({ "access_key": key.id, "secret_key": key.secret });
    data["keys"] = keys.iter().map(pair).collect();
    session.show(&data, || {
        let mut lines = vec![("id", id), ("display name", display_name), ("email", email)];
        lines.extend(
            keys.iter().flat_map(|key| [("access key", &key.id), ("secret key", &key.secret)]),
        );
        lines.retain(|(_, value)| !value.is_empty());
        lines.iter().map(|(label, value)| format!("{label:<13} {value}\n")).collect()
    })
}

fn describe(users: &[User]) -> String {
    let mut table = Table::new(["ID", "DISPLAY-NAME", "EMAIL"]);
    users.iter().for_each(|user| table.row([&user.id, &user.display_name, &user.email]));
    table.to_string()
}
