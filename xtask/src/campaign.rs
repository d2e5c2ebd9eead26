//! `cargo xtask campaign`, `bench`, `gateways` and `keep`: they build the release unless they are
//! given a binary, and hand over to `campaigns`, `contest`, `gateways` and `kept` in tests/python.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::python::Python;
use crate::shell::{self, cargo};

pub fn run(package: &str, arguments: &[&str]) -> Result<ExitCode> {
    let python = Python::install()?;
    let here = std::env::current_dir()?;
    let given =
        std::env::var_os("SHOAL_BINARY").filter(|path| !path.is_empty() && package != "contest");
    let binary = given.clone().unwrap_or_else(|| shell::target().join("release/shoal").into());
    let campaign = || -> Command {
        let mut campaign = python.module(package);
        campaign.current_dir(&here).env("PYTHONPATH", shell::root().join("tests/python"));
        campaign.env("SHOAL_BINARY", &binary).args(arguments);
        campaign
    };
    // A mistyped name should not cost a release build.
    if !campaign().arg("--check-arguments").status()?.success() {
        return Ok(ExitCode::from(2));
    }
    if arguments.iter().any(|argument| matches!(*argument, "--help" | "-h")) {
        return Ok(ExitCode::SUCCESS);
    }
    if given.is_none() && !arguments.iter().any(|argument| argument.starts_with("--binary")) {
        shell::run(&mut cargo(&["build", "--release", "--package", "shoal"]))?;
        if package == "contest" || arguments.contains(&"block") {
            crate::compat::run(crate::compat::Profile::Library)?;
        }
    }
    Err(campaign().exec()).with_context(|| format!("cannot start Python for {package}"))
}
