//! The verbs for an object's attributes, which `rados` calls xattrs.

use anyhow::{Context, Result};
use clap::Subcommand;
use shoal_client::limits::ATTRIBUTES_BYTES_MAX;
use shoal_client::{Check, Transaction};

use super::stream::{self, List, Sink};
use super::{Scope, Word, absence};
use crate::session::Format;
use crate::terminal::{self, Text};

#[derive(Subcommand)]
pub enum Verb {
    /// List the names of an object's attributes
    Listxattr { name: Word },
    /// Print an attribute's value
    Getxattr { name: Word, attribute: Word },
    /// Set an attribute
    Setxattr {
        name: Word,
        attribute: Word,
        /// [default: standard input]
        #[arg(allow_negative_numbers = true)]
        value: Option<Word>,
    },
    /// Remove an attribute
    Rmxattr { name: Word, attribute: Word },
}

impl Verb {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        let Scope { session, pool, objects } = scope;
        match self {
            Self::Listxattr { name } => {
                let all = scope.attempt("read", &name, objects.attributes(&name)).await?;
                let names = || all.iter().map(|(name, _)| name);
                let mut list = List::new(session, Sink::new("-"));
                let items: Vec<_> = names().map(|name| Text(name)).collect();
                list.page(&items, || Text::lines(names()))?;
                list.finish()
            }
            Self::Getxattr { name, attribute } => {
                let read = objects.attribute(&name, attribute.0.clone());
                let value = scope.attempt("read", &name, read).await?;
                let value =
                    value.with_context(|| format!("{pool}/{name} has no attribute {attribute}"))?;
                match session.format() {
                    Format::Plain => terminal::print(value),
                    _ => session.show(&Text(&value), String::new),
                }
            }
            Self::Setxattr { name, attribute, value } => {
                let value = stream::value(value, ATTRIBUTES_BYTES_MAX)?;
                let change = Transaction::new().set_attribute(attribute.0, value);
                scope.attempt("change", &name, objects.transact(&name, change)).await.map(drop)
            }
            Self::Rmxattr { name, attribute } => {
                let change = Transaction::new().check(Check::Exists).remove_attribute(attribute.0);
                let change = async { objects.transact(&name, change).await.map_err(absence) };
                scope.attempt("change", &name, change).await.map(drop)
            }
        }
    }
}
