//! `shoal object`: a pool's objects, with the verbs and flags of Ceph's `rados`.

mod attributes;
mod bench;
mod data;
mod meter;
mod names;
mod pairs;
mod stream;

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bytes::Bytes;
use clap::builder::{OsStringValueParser, TypedValueParser, ValueParserFactory};
use clap::{Args, Subcommand};
use shoal_client::{Namespace, Refusal};

use crate::failure::Usage;
use crate::session::Session;
use crate::terminal::printable;

#[derive(Args)]
pub struct Object {
    /// The pool
    #[arg(short, long, global = true)]
    pool: Option<String>,
    /// The namespace within the pool [default: the one with no name]
    #[arg(short = 'N', long, global = true)]
    namespace: Option<Word>,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// List the pools' names
    Lspools,
    /// Show how much space is used and free
    Df,
    #[command(flatten)]
    Data(data::Verb),
    #[command(flatten)]
    Names(names::Verb),
    #[command(flatten)]
    Attributes(attributes::Verb),
    #[command(flatten)]
    Pairs(pairs::Verb),
    /// Measure writes, or reads of what a write left
    Bench(bench::Bench),
}

/// An argument of any bytes: a name, a key or a value.
#[derive(Clone, Default)]
pub struct Word(Bytes);

/// The objects that a command works on.
pub struct Scope<'a> {
    session: &'a Session,
    pool: String,
    objects: Namespace,
}

impl Object {
    pub async fn run(self, session: &Session) -> Result<()> {
        let scope = async {
            let pool = self.pool.ok_or_else(|| Usage("name the pool with -p POOL".into()))?;
            let client = session.client().await?;
            let namespace = self.namespace.unwrap_or_default().0;
            let objects = client.namespace(client.pool_id(&pool).await?, namespace);
            anyhow::Ok(Scope { session, pool, objects })
        };
        match self.verb {
            Verb::Lspools => {
                let map = session.monitors()?.latest_map().await?;
                let names: Vec<_> = map.pools().map(|pool| &pool.name).collect();
                session.show(&names, || names.iter().map(|name| format!("{name}\n")).collect())
            }
            Verb::Df => super::df::run(session).await,
            Verb::Data(verb) => verb.run(&scope.await?).await,
            Verb::Names(verb) => verb.run(&scope.await?).await,
            Verb::Attributes(verb) => verb.run(&scope.await?).await,
            Verb::Pairs(verb) => verb.run(&scope.await?).await,
            Verb::Bench(bench) => bench.run(&scope.await?).await,
        }
    }
}

impl Scope<'_> {
    /// Runs `work`, and names the deed and the object if it fails.
    async fn attempt<T, E: Into<anyhow::Error>>(
        &self,
        deed: &str,
        name: &Word,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        work.await
            .map_err(Into::into)
            .with_context(|| format!("cannot {deed} {}/{name}", self.pool))
    }
}

/// For a transaction whose only check is that the object exists.
fn absence(error: shoal_client::Error) -> shoal_client::Error {
    if error.failed_check().is_some() { Refusal::NotFound.into() } else { error }
}

impl Word {
    fn into_path(self) -> PathBuf {
        OsString::from_vec(self.0.into()).into()
    }
}

impl AsRef<[u8]> for Word {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.0))
    }
}

impl ValueParserFactory for Word {
    type Parser = clap::builder::ValueParser;

    fn value_parser() -> Self::Parser {
        OsStringValueParser::new().map(|word: OsString| Self(word.into_vec().into())).into()
    }
}
