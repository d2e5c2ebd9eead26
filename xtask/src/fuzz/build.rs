//! Finds the test binaries that have fuzz targets, builds them, and lists the targets.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};

use super::wrapper;
use crate::shell::{self, cargo};

/// Where a crate's tests lie, and how cargo is asked for their binary.
const BINARIES: [(&str, &str); 2] = [("src", "--lib"), ("tests/it", "--test=it")];

pub struct Target {
    /// Of its crate, without `shoal-`.
    pub short_name: String,
    /// Of its crate.
    pub folder: PathBuf,
    pub binary: PathBuf,
    pub test: String,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.short_name, self.test)
    }
}

pub fn folder() -> PathBuf {
    shell::target().join("fuzz")
}

/// Those that any of `words` picks, or all if there are none.
pub fn targets(words: &[&str]) -> Result<Vec<Target>> {
    let layers = children(shell::root().join("crates"));
    let mut crates: Vec<_> = layers.into_iter().flat_map(children).collect();
    let is_crate = |word: &&str| crates.iter().any(|folder| short_name(folder) == *word);
    let (names, parts): (Vec<&str>, Vec<&str>) = words.iter().copied().partition(is_crate);
    let takes_whole = |name: &str| words.is_empty() || names.contains(&name);
    crates.retain(|folder| !parts.is_empty() || takes_whole(&short_name(folder)));

    let mut targets = Vec::new();
    for (sources, flag) in BINARIES {
        let fuzzed = crates.iter().filter(|folder| declares_fuzz(&folder.join(sources)));
        let fuzzed: Vec<_> = fuzzed.map(|folder| short_name(folder)).collect();
        if !fuzzed.is_empty() {
            for (folder, binary) in build(&fuzzed, flag)? {
                targets.extend(list(&folder, &binary)?);
            }
        }
    }
    targets.retain(|it| {
        takes_whole(&it.short_name) || parts.iter().any(|part| it.test.contains(part))
    });
    targets.sort_by_key(Target::to_string);
    Ok(targets)
}

fn short_name(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A file has none.
fn children(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn declares_fuzz(path: &Path) -> bool {
    let declares = |line: &str| line.ends_with("mod fuzz;") || line.ends_with("mod fuzz {");
    fs::read_to_string(path).is_ok_and(|text| text.lines().any(declares))
        || children(path).iter().any(|child| declares_fuzz(child))
}

/// Returns each test binary, after the folder of its crate.
fn build(short_names: &[String], flag: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut command = cargo(&["test", "--no-run", flag, "--features=shoal-fuzz/guided"]);
    command.args(short_names.iter().map(|name| format!("--package=shoal-{name}")));
    command.arg("--message-format=json-render-diagnostics").arg("--target-dir").arg(folder());
    command.env("RUSTC_WORKSPACE_WRAPPER", env::current_exe()?).env(wrapper::VARIABLE, "1");
    command.env("CARGO_INCREMENTAL", "0");
    println!("$ {}", shell::describe(&command));
    Ok(output(&mut command)?.lines().filter_map(test_binary).collect())
}

/// From one of cargo's messages. A crate's own programs lie above `deps`.
fn test_binary(message: &str) -> Option<(PathBuf, PathBuf)> {
    let path = |key: &str| {
        let (_, rest) = message.split_once(&format!("\"{key}\":\""))?;
        Some(Path::new(rest.split_once('"')?.0))
    };
    let (folder, binary) = (path("manifest_path")?.parent()?, path("executable")?);
    binary.parent()?.ends_with("deps").then(|| (folder.into(), binary.into()))
}

fn list(folder: &Path, binary: &Path) -> Result<Vec<Target>> {
    let listing = output(shell::command(binary).args(["--list", "--format=terse"]))?;
    let target = |test: &str| Target {
        short_name: short_name(folder),
        folder: folder.into(),
        binary: binary.into(),
        test: test.into(),
    };
    Ok(listing.lines().filter_map(target_name).map(target).collect())
}

fn target_name(line: &str) -> Option<&str> {
    line.strip_suffix(": test").filter(|test| test.rsplit("::").nth(1) == Some("fuzz"))
}

fn output(command: &mut Command) -> Result<String> {
    let line = shell::describe(command);
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_test_right_inside_a_module_named_fuzz() {
        let lines = ["fuzz::a: test", "x::fuzz::b: test", "fuzz::kept::c: test", "fuzz: test"];
        assert_eq!(lines.map(target_name), [Some("fuzz::a"), Some("x::fuzz::b"), None, None]);
    }

    #[test]
    fn only_test_binaries_are_taken_from_what_cargo_built() {
        let built = |executable: &str| {
            test_binary(&format!(
                r#"{{"manifest_path":"/a/Cargo.toml","executable":{executable}}}"#
            ))
        };
        assert_eq!(built(r#""/t/deps/it-1""#), Some(("/a".into(), "/t/deps/it-1".into())));
        assert_eq!([built(r#""/t/shoal""#), built("null")], [None, None]);
    }
}
