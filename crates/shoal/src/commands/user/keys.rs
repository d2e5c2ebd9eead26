//! `shoal user key`: a user may have several, so that one can be replaced without a gap.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use shoal_admin::forms::key_data;
use shoal_buckets::{AccessKey, Buckets, User};

use super::change;
use crate::session::Session;
use crate::terminal::{labelled, remark};

#[derive(Subcommand)]
pub enum Verb {
    /// Give a user another key, and print it
    Add {
        id: String,
        #[command(flatten)]
        key: GivenKey,
    },
    /// Take a key from a user
    #[command(alias = "remove")]
    Rm { id: String, access_key: String },
}

#[derive(Args)]
pub struct GivenKey {
    /// [default: a random one]
    #[arg(long, value_name = "KEY", requires = "secret_key")]
    access_key: Option<String>,
    /// [default: a random one]
    #[arg(long, value_name = "KEY", requires = "access_key", allow_hyphen_values = true)]
    secret_key: Option<String>,
}

impl GivenKey {
    pub fn into_key(self) -> Option<AccessKey> {
        self.access_key.zip(self.secret_key).map(|(id, secret)| AccessKey { id, secret })
    }
}

impl Verb {
    pub async fn run(self, session: &Session, store: &Buckets) -> Result<()> {
        match self {
            Self::Add { id, key } => {
                let key = key.into_key().unwrap_or_else(|| AccessKey::generate(&session.host));
                let add = |user: &mut User| {
                    user.keys.push(key.clone());
                    Ok(())
                };
                change(store, &id, add).await?;
                session.show(&key_data(&key), || labelled(key_lines(&key)))
            }
            Self::Rm { id, access_key } => {
                let remove = |user: &mut User| {
                    // What was typed is not quoted, as it may be the secret by mistake.
                    ensure!(
                        user.secret(&access_key).is_some(),
                        "it has no such access key; `shoal user info` lists its keys"
                    );
                    user.keys.retain(|key| key.id != access_key);
                    Ok(())
                };
                if change(store, &id, remove).await?.keys.is_empty() {
                    remark("Note: the user has no key left; `shoal user key add` makes one.");
                }
                let data = json!({ "removed": access_key });
                session.show(&data, || format!("Removed the key {access_key}.\n"))
            }
        }
    }
}

pub fn key_lines(key: &AccessKey) -> [(&'static str, String); 2] {
    [("access key", key.id.clone()), ("secret key", key.secret.clone())]
}
