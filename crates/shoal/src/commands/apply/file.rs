//! `cluster.toml`. Each kind of table is defined beside its plan.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{exports, file_systems, images, pools, settings, targets, users};
use crate::toml_file::{self, Format};

const FILE_BYTES_MAX: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(rename = "format")]
    _format: Option<Format>,
    #[serde(default)]
    pub settings: settings::Settings,
    #[serde(default)]
    pub pool: Vec<pools::Pool>,
    #[serde(default)]
    pub user: Vec<users::User>,
    #[serde(default)]
    pub image: Vec<images::Image>,
    #[serde(default)]
    pub fs: Vec<file_systems::FileSystem>,
    #[serde(default)]
    pub nfs_export: Vec<exports::Export>,
    #[serde(default)]
    pub iscsi_target: Vec<targets::Target>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let file: Self = toml_file::parse_trimmed(&read_text(path)?)?;
        once("pool", file.pool.iter().map(|it| &it.name))?;
        once("user", file.user.iter().map(|it| &it.id))?;
        once("access key", file.user.iter().filter_map(|it| it.access_key.as_ref()))?;
        once("image", file.image.iter().map(|it| &it.name.0))?;
        once("file system", file.fs.iter().map(|it| &it.name))?;
        once("export", file.nfs_export.iter().map(|it| &it.path))?;
        once("target", file.iscsi_target.iter().map(|it| &it.name.0))?;
        once("target's image", file.iscsi_target.iter().flat_map(|it| &it.images).map(|it| &it.0))?;
        Ok(file)
    }
}

/// The one line of a file that holds a secret.
pub fn read_secret(path: &Path) -> Result<String> {
    let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
    let secret = text.trim_start_matches('\u{feff}').trim();
    let is_line = !secret.is_empty() && !secret.contains(char::is_control);
    ensure!(is_line, "{} must hold the secret, on one line", path.display());
    Ok(secret.into())
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "it is larger than 4 MiB");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.context("it is not UTF-8 text; save it as UTF-8")
}

fn once<T: Ord + Display + Copy>(kind: &str, names: impl Iterator<Item = T>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for name in names {
        ensure!(seen.insert(name), "the {kind} {name} is named twice");
    }
    Ok(())
}
