//! `cargo xtask campaign`: builds the release binary, and hands over to tests/python/campaigns.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::python::Python;
use crate::shell::{self, cargo};

pub fn run(arguments: &[&str]) -> Result<ExitCode> {
    let python = Python::install()?;
    let here = std::env::current_dir()?;
    let campaign = || -> Command {
        let mut campaign = python.module("campaigns");
        campaign.current_dir(&here).env("PYTHONPATH", shell::root().join("tests/python"));
        campaign.env("SHOAL_BINARY", shell::target().join("release/shoal")).args(arguments);
        campaign
    };
    // A mistyped name should not cost a release build.
    if !campaign().arg("--check-arguments").status()?.success() {
        return Ok(ExitCode::from(2));
    }
    if arguments.iter().any(|argument| matches!(*argument, "--help" | "-h")) {
        return Ok(ExitCode::SUCCESS);
    }
    if !arguments.iter().any(|argument| argument.starts_with("--binary")) {
        shell::run(&mut cargo(&["build", "--release", "--package", "shoal"]))?;
        if arguments.contains(&"block") {
            crate::compat::run(crate::compat::Profile::Library)?;
        }
    }
    Err(campaign().exec()).context("cannot start the campaign")
}
