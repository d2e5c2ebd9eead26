//! `shoal nfs export`: what the NFS gateways serve, and to whom.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use shoal_fs::{Fs, Ino, ROOT};
use shoal_nfs::{Export, Exports, Listed, Network, Origin};

use super::fs::{catalog, find_directory, visit};
use crate::session::Session;
use crate::terminal::{Table, printable};

#[derive(Subcommand)]
pub enum Verb {
    /// Add, list and remove exports
    #[command(subcommand)]
    Export(ExportVerb),
}

#[derive(Subcommand)]
pub enum ExportVerb {
    /// Let hosts mount a file system, or a directory in it
    Add(Add),
    /// List the exports
    #[command(alias = "list")]
    Ls,
    /// Stop serving an export. Its files stay
    #[command(alias = "remove")]
    Rm { path: String },
}

#[derive(Args)]
pub struct Add {
    /// What clients mount, such as /home
    path: String,
    /// What they get [default: what the path names, as /NAME/DIR]
    #[arg(long, value_name = "NAME[:/DIR]")]
    fs: Option<String>,
    /// An address or a network, such as 10.0.0.0/24; it may be repeated
    #[arg(long, value_name = "NETWORK", value_delimiter = ',', required = true)]
    allow: Vec<Network>,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    /// Let a client's root act as root, and not as nobody
    #[arg(long)]
    no_root_squash: bool,
    /// Serve only connections from ports below 1024, which a client's ordinary users cannot make
    #[arg(long)]
    privileged_ports: bool,
    /// Change the export with this path, if there is one
    #[arg(long)]
    replace: bool,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (Self::Export(verb), exports) =
            (self, Exports::new(session.host.clone(), session.client().await?));
        match verb {
            ExportVerb::Add(add) => add.run(session, &exports).await,
            ExportVerb::Ls => list(session, &exports.list().await?),
            ExportVerb::Rm { path } => {
                exports.remove(&path).await?;
                let text = || format!("Removed the export {}.\n", printable(path.as_bytes()));
                session.show(&json!({ "removed": path }), text)
            }
        }
    }
}

impl Add {
    async fn run(self, session: &Session, exports: &Exports) -> Result<()> {
        let (name, directory) = split_source(&self.path, self.fs.as_deref());
        let (file_system_id, root) = locate(session, &name, &directory).await?;
        let export = Export {
            path: self.path.clone(),
            file_system: name,
            file_system_id,
            directory,
            root,
            networks: self.allow.iter().map(|network| network.0.to_string()).collect(),
            is_read_only: self.read_only,
            trusts_root: self.no_root_squash,
            needs_privileged_port: self.privileged_ports,
        };
        match self.replace {
            true => exports.replace(&export).await?,
            false => exports.add(&export).await?,
        }
        session.show(&data(&export, Origin::Added), || {
            let source = printable(source(&export).as_bytes());
            format!("Exported {source} as {}, through every node that has --nfs.\n", export.path)
        })
    }
}

/// The file system and its directory: those of `NAME[:/DIR]`, or else of the path `/NAME/DIR`.
pub fn split_source(path: &str, source: Option<&str>) -> (String, String) {
    let (name, directory) = match (source, path.trim_start_matches('/')) {
        (Some(source), _) => source.split_once(':').unwrap_or((source, "")),
        (None, path) => path.split_once('/').unwrap_or((path, "")),
    };
    (name.into(), format!("/{}", directory.trim_matches('/')))
}

/// The id of the file system, and the inode of its directory.
pub async fn locate(session: &Session, name: &str, directory: &str) -> Result<(u64, Ino)> {
    let found = catalog(session).await?.find(name).await;
    let id = found.context("cannot tell what to export, which --fs names")?.file_system.id;
    let find = async |fs: &Fs| find_directory(fs, directory).await;
    Ok((id, if directory == "/" { ROOT } else { visit(session, name, find).await?.ino }))
}

pub fn source(export: &Export) -> String {
    format!("{}:{}", export.file_system, export.directory)
}

fn data(export: &Export, origin: Origin) -> Value {
    json!({
        "path": export.path,
        "fs": export.file_system,
        "directory": export.directory,
        "allow": export.networks,
        "read_only": export.is_read_only,
        "root_squash": !export.trusts_root,
        "privileged_ports": export.needs_privileged_port,
        "automatic": origin == Origin::Automatic,
        "fs_removed": origin == Origin::Orphaned,
    })
}

fn list(session: &Session, all: &[Listed]) -> Result<()> {
    let exports = Vec::from_iter(all.iter().map(|it| data(&it.export, it.origin)));
    session.show(&json!({ "exports": exports }), || {
        let mut table = Table::new(["PATH", "SOURCE", "ALLOW", "TERMS"]);
        for Listed { export, origin, .. } in all {
            let terms = [
                Some(if export.is_read_only { "read-only" } else { "read-write" }),
                Some(if export.trusts_root { "root trusted" } else { "root squashed" }),
                export.needs_privileged_port.then_some("privileged ports"),
                (*origin == Origin::Automatic).then_some("made by dev"),
                (*origin == Origin::Orphaned).then_some("its file system is removed"),
            ];
            let terms = Vec::from_iter(terms.into_iter().flatten()).join(", ");
            table.row([&export.path, &source(export), &export.networks.join(","), &terms]);
        }
        table.to_string()
    })
}
