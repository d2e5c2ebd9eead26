//! `cargo xtask test`: the Rust tests, then the Python tests on the real binary.

use std::process::ExitCode;

use anyhow::Result;

use crate::python::Python;
use crate::shell::{self, cargo};
use crate::tally::{Skips, Tally};

/// pytest's exit code when no test matched.
const NOTHING_COLLECTED: i32 = 5;

pub fn run(word: Option<&str>) -> Result<ExitCode> {
    let is_ci = std::env::var("CI").is_ok_and(|value| matches!(value.as_str(), "true" | "1"));
    let skips = if is_ci { Skips::Fail } else { Skips::Allowed };
    let mut tally = Tally::default();

    // Both commands select the same packages and their tests, so they resolve the same features
    // and the second compiles nothing.
    shell::run(&mut cargo(&["build", "--workspace", "--lib", "--bins", "--tests"]))?;
    // Beside the binary, where the Python tests look. `target/compat` may hold a release.
    let debug = shell::target().join("debug");
    crate::compat::install(&debug, &debug.join("compat"))?;
    let mut rust = cargo(&["test", "--workspace", "--no-fail-fast", "--", "--color=never"]);
    let (status, output) = shell::record(rust.args(word))?;
    tally.add_libtest(&output, status);

    match Python::install() {
        Ok(python) => {
            let mut pytest = python.module("pytest");
            pytest.args(["tests/python", "--color=no", "--durations=5"]);
            pytest.args(word.into_iter().flat_map(|word| ["-k", word]));
            pytest.env("SHOAL_BINARY", shell::target().join("debug/shoal"));
            let (status, output) = shell::record(&mut pytest)?;
            if word.is_none() || status.code() != Some(NOTHING_COLLECTED) {
                tally.add_pytest(&output, status);
            }
        }
        Err(error) => tally.skip(format!("every Python test: {error:#}")),
    }

    let verdict = tally.verdict(skips);
    println!("\n{}", verdict.text);
    Ok(if verdict.has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
