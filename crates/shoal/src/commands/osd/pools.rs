//! `shoal osd pool`: where Ceph's operators look for pools.

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use serde_json::json;

use crate::commands::pool;
use crate::failure::Usage;
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Name the pools
    Ls { depth: Option<Depth> },
    #[command(external_subcommand)]
    Other(Vec<String>),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Depth {
    /// As `shoal pool ls`
    Detail,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Ls { depth: Some(Depth::Detail) } => pool::Verb::Ls.run(session).await,
            Self::Ls { depth: None } => {
                let pools = session.monitors()?.status().await?.pools;
                let names: Vec<_> = pools.into_iter().map(|pool| pool.name).collect();
                let data = json!({ "names": names });
                session.show(&data, || names.iter().map(|name| format!("{name}\n")).collect())
            }
            Self::Other(words) => {
                let instead = match &*words[0] {
                    "create" => "`shoal pool create NAME --layout 3x`, with no count of groups",
                    "delete" | "rm" => "`shoal pool rm NAME`",
                    "rename" => "`shoal pool set NAME --name NEW`",
                    "set" => "`shoal pool set`, or `shoal pool convert` for a layout or devices",
                    "stats" => "`shoal df`",
                    _ => "`shoal pool --help`",
                };
                Err(Usage(format!("`osd pool` has only `ls`; use {instead}")).into())
            }
        }
    }
}
