//! The checkers of the dashboard's files, installed under target/. Only `lint` needs Node.js.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

const MANIFESTS: [&str; 2] = ["package.json", "package-lock.json"];
const WEB: &str = "crates/tools/admin/web";

/// Installs nothing when the tools are already as the lock file says.
pub fn install() -> Result<()> {
    let (source, folder) = (shell::root().join("xtask/js"), shell::target().join("js"));
    let (wanted, stamp) = (fs::read(source.join(MANIFESTS[1]))?, folder.join("installed"));
    if fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    fs::create_dir_all(&folder)?;
    for name in MANIFESTS {
        fs::copy(source.join(name), folder.join(name))?;
    }
    let quietly = ["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
    shell::run(shell::command("npm").args(quietly).current_dir(&folder))
        .context("the dashboard's checks need Node.js and npm")?;
    Ok(fs::write(stamp, wanted)?)
}

pub fn tool(name: &str) -> Command {
    let mut command = shell::command(shell::target().join("js/node_modules/.bin").join(name));
    command.current_dir(shell::root().join(WEB));
    command
}
