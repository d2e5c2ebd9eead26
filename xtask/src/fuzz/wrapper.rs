//! xtask as `RUSTC_WORKSPACE_WRAPPER`, so that only our own crates count their coverage.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

/// Set when cargo is to call xtask in place of rustc.
pub const VARIABLE: &str = "SHOAL_FUZZ_WRAPPER";

const COVERAGE: &[&str] = &[
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    // Inlining between codegen units would part code from its counters.
    "-Clto=off",
    "-Copt-level=1",
    "-Cdebug-assertions=on",
    "-Coverflow-checks=on",
];
/// cargo builds a crate's programs with its tests. They lack libFuzzer, and no target runs them.
const WITHOUT_LIBFUZZER: &str = "-Clink-arg=-Wl,--unresolved-symbols=ignore-all";

/// The first argument is rustc.
pub fn run(arguments: &[&str]) -> Result<ExitCode> {
    let (rustc, arguments) = arguments.split_first().context("cargo named no compiler")?;
    let error = Command::new(rustc).args(arguments).args(flags(arguments)).exec();
    Err(error).with_context(|| format!("cannot run {rustc}"))
}

fn flags(arguments: &[&str]) -> Vec<&'static str> {
    let value = |flag: &str| arguments.windows(2).find(|it| it[0] == flag).map(|it| it[1]);
    match (value("--crate-name"), value("--crate-type")) {
        // `___` is cargo asking what rustc can do.
        (None | Some("___" | "build_script_build" | "shoal_fuzz"), _) => Vec::new(),
        (_, Some("bin" | "cdylib")) => vec![WITHOUT_LIBFUZZER],
        _ => COVERAGE.to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_libraries_and_tests_count_their_coverage() {
        let of = |line: &str| flags(&line.split(' ').collect::<Vec<_>>());
        assert_eq!(of("--crate-name shoal_wire --crate-type lib"), COVERAGE);
        assert_eq!(of("--crate-name it --test"), COVERAGE);
        assert_eq!(of("--crate-name shoal --crate-type bin"), [WITHOUT_LIBFUZZER]);
        assert!(of("--crate-name build_script_build --crate-type bin").is_empty());
        assert!(of("-vV").is_empty());
    }
}
