//! The virtual environment under target/ that holds the Python clients and tools.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell;

const REQUIREMENTS: &str = "tests/python/requirements.txt";

pub struct Python {
    interpreter: PathBuf,
}

impl Python {
    /// Does nothing when the environment is already as the requirements say.
    pub fn install() -> Result<Self> {
        let folder = shell::target().join("venv");
        let python = Self { interpreter: folder.join("bin/python") };
        fs::create_dir_all(shell::target())?;
        let lock = File::create(shell::target().join("venv.lock"))?;
        lock.lock()?;

        // The folder is part of it, because an environment that was moved or copied is broken.
        let requirements = fs::read_to_string(shell::root().join(REQUIREMENTS))?;
        let wanted = format!("{}\n{requirements}", folder.display());
        let stamp = folder.join("installed");
        if python.interpreter.exists() && fs::read_to_string(&stamp).is_ok_and(|is| is == wanted) {
            return Ok(python);
        }

        let version = shell::command("python3")
            .args(["-c", "import sys; sys.exit(sys.version_info < (3, 11))"])
            .status();
        ensure!(version.is_ok_and(|status| status.success()), "python3 is not 3.11 or later");
        shell::run(shell::command("python3").args(["-m", "venv", "--clear"]).arg(&folder))
            .context("cannot make a virtual environment (on Debian, install python3-venv)")?;
        let quietly = ["--quiet", "--disable-pip-version-check"];
        shell::run(python.module("pip").args(["install", "-r", REQUIREMENTS]).args(quietly))?;
        fs::write(stamp, wanted)?;
        Ok(python)
    }

    pub fn module(&self, name: &str) -> Command {
        let mut command = shell::command(&self.interpreter);
        command.args(["-m", name]);
        command
    }
}
