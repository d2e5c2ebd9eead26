//! `shoal fs quota`: the limits of a directory.

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use shoal_fs::{Fault, Fs, Realm};

use super::{find_directory, visit};
use crate::commands::quota::{Limit, parse_count, parse_limit};
use crate::session::Session;
use crate::terminal::{labelled, parse_size, size};

#[derive(Args)]
pub struct Quota {
    name: String,
    /// From the file system's root. Its first quota must come while it is empty
    path: String,
    /// The most that the sizes of its files add up to
    #[arg(long, value_name = "SIZE|none", value_parser = |text: &str| parse_limit(text, parse_size))]
    size: Option<Limit<u64>>,
    /// The most files, directories and links
    #[arg(long, value_name = "COUNT|none", value_parser = parse_count::<u64>)]
    files: Option<Limit<u64>>,
}

impl Quota {
    pub async fn run(self, session: &Session) -> Result<()> {
        let realm = visit(session, &self.name, async |fs| self.apply(fs).await).await?;
        let Realm { quota, bytes, inodes, .. } = realm;
        let limits = json!({ "bytes": quota.bytes_max, "files": quota.inodes_max });
        session.show(&json!({ "quota": limits, "bytes": bytes, "files": inodes }), || {
            let of =
                |most: Option<String>| most.map_or(", no limit".into(), |it| format!(" of {it}"));
            labelled([
                ("size", size(bytes) + &of(quota.bytes_max.map(size))),
                ("files", inodes.to_string() + &of(quota.inodes_max.map(|it| it.to_string()))),
            ])
        })
    }

    async fn apply(&self, fs: &Fs) -> Result<Realm> {
        let directory = find_directory(fs, &self.path).await?;
        let (ino, has_own) = (directory.ino, directory.inode.realm == directory.ino);
        if self.size.is_none() && self.files.is_none() {
            ensure!(has_own, "{:?} has no quota; give it one with --size or --files", self.path);
        } else {
            let old = if has_own { fs.usage(ino).await?.quota } else { Default::default() };
            let new = shoal_fs::Quota {
                bytes_max: self.size.map_or(old.bytes_max, |limit| limit.0),
                inodes_max: self.files.map_or(old.inodes_max, |limit| limit.0),
            };
            let set = fs.set_quota(ino, new).await;
            ensure!(
                set != Err(Fault::NotEmpty),
                "a directory gets its first quota while it is empty"
            );
            set.context("cannot set the quota")?;
        }
        Ok(fs.usage(ino).await?)
    }
}
