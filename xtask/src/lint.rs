//! `cargo xtask lint`: every static check, the quick ones first.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::javascript;
use crate::python::Python;
use crate::shell::{self, cargo};

pub fn run() -> Result<ExitCode> {
    let python = Python::install()?;
    javascript::install()?;
    let clippy = ["clippy", "--workspace", "--all-targets", "--keep-going", "--", "-D", "warnings"];
    let outcomes = [
        shell::run(&mut cargo(&["fmt", "--all", "--check"])),
        shell::run(python.module("ruff").arg("check")),
        shell::run(python.module("ruff").args(["format", "--check"])),
        shell::run(&mut python.module("mypy")),
        shell::run(javascript::tool("biome").args(["check", "--error-on-warnings"])),
        shell::run(&mut javascript::tool("tsc")),
        shell::run(&mut cargo(&clippy)),
    ];
    let failures: Vec<String> =
        outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), failures.join("\nerror: "));
    Ok(ExitCode::SUCCESS)
}
