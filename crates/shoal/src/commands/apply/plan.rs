//! The steps from the cluster as it is to the cluster that the file describes.

use std::fmt::{self, Display};
use std::path::Path;

use anyhow::{Result, ensure};
use futures_util::future::LocalBoxFuture;
use serde::Serialize;
use shoal_client::Client;
use shoal_monitor::Status;

use super::file::File;
use crate::session::Session;
use crate::terminal::printable;

/// What a plan is made from.
pub struct Setup<'a> {
    pub session: &'a Session,
    pub client: Client,
    pub status: Status,
    pub file: &'a File,
    /// Where the file's relative paths start.
    pub folder: &'a Path,
}

#[derive(Default)]
pub struct Plan<'a> {
    pub steps: Vec<Step<'a>>,
    /// What the cluster has and the file does not name.
    pub unlisted: Vec<Subject>,
}

#[derive(Serialize)]
pub struct Subject {
    kind: &'static str,
    name: String,
}

#[derive(Serialize)]
pub struct Step<'a> {
    pub action: Action,
    #[serde(flatten)]
    subject: Subject,
    changes: Changes,
    /// It does nothing until it is awaited.
    #[serde(skip)]
    pub work: LocalBoxFuture<'a, Result<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Change,
    Convert,
}

#[derive(Default, Serialize)]
pub struct Changes(Vec<Change>);

#[derive(Serialize)]
struct Change {
    key: &'static str,
    from: Option<String>,
    to: String,
}

impl Setup<'_> {
    pub fn has_pool(&self, name: &str) -> bool {
        self.status.pools.iter().any(|pool| pool.name == name)
    }

    /// It must exist, or be about to.
    pub fn need_pool(&self, name: &str, by: impl Display) -> Result<()> {
        let is_listed = self.file.pool.iter().any(|pool| pool.name == name);
        ensure!(is_listed || self.has_pool(name), "{by} needs the pool {name:?}: add a [[pool]]");
        Ok(())
    }
}

impl Action {
    pub fn on<T>(existing: Option<T>) -> Self {
        existing.map_or(Self::Create, |_| Self::Change)
    }
}

impl Changes {
    /// Notes a key that the file gives, unless that is its value already.
    pub fn compare<T: PartialEq + Display>(
        &mut self,
        key: &'static str,
        old: Option<T>,
        new: Option<T>,
    ) {
        if let Some(new) = new.filter(|new| old.as_ref() != Some(new)) {
            self.0.push(Change { key, from: old.map(|old| old.to_string()), to: new.to_string() });
        }
    }

    /// For what must not be shown.
    pub fn note_secret(&mut self, key: &'static str) {
        self.0.push(Change { key, from: None, to: "(a new secret)".into() });
    }
}

impl<'a> Plan<'a> {
    /// Where something exists and nothing changes, there is no step.
    pub fn add(
        &mut self,
        action: Action,
        (kind, name): (&'static str, impl Display),
        changes: Changes,
        work: impl Future<Output = Result<()>> + 'a,
    ) {
        if action == Action::Create || !changes.0.is_empty() {
            let subject = Subject { kind, name: name.to_string() };
            self.steps.push(Step { action, subject, changes, work: Box::pin(work) });
        }
    }

    pub fn note_unlisted<'n>(
        &mut self,
        kind: &'static str,
        existing: impl Iterator<Item = &'n String>,
        listed: impl Iterator<Item = &'n String>,
    ) {
        let listed: std::collections::BTreeSet<_> = listed.collect();
        let unlisted = existing.filter(|name| !listed.contains(name));
        self.unlisted.extend(unlisted.map(|name| Subject { kind, name: name.clone() }));
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Action::Create => "create",
            Action::Change => "change",
            Action::Convert => "convert",
        };
        write!(f, "{verb} {}", self.subject)
    }
}

impl Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |text: String| writeln!(f, "{}", printable(text.as_bytes()));
        let shown = |text: &str| if text.is_empty() { "\"\"".into() } else { text.to_owned() };
        for step in &self.steps {
            line(step.to_string())?;
            for Change { key, from, to } in &step.changes.0 {
                let from = from.as_deref().map(|from| shown(from) + " -> ").unwrap_or_default();
                line(format!("    {key}: {from}{}", shown(to)))?;
            }
        }
        if self.steps.is_empty() {
            line("Nothing to do: the cluster is as the file says.".into())?;
        }
        if !self.unlisted.is_empty() {
            let names: Vec<_> = self.unlisted.iter().map(ToString::to_string).collect();
            line(format!("Not in the file, and left alone: {}.", names.join(", ")))?;
        }
        Ok(())
    }
}
