//! The project's chores, run as `cargo xtask CHORE`.

mod campaign;
mod compat;
mod fuzz;
mod javascript;
mod lint;
mod package;
mod python;
mod runner;
mod shell;
mod sim;
mod tally;
mod test;

use std::process::ExitCode;

const USAGE: &str = "\
Usage: cargo xtask CHORE

  test [WORD]           build, then run the Rust and Python tests, or those with WORD in their name
  lint                  rustfmt, clippy, ruff, mypy, biome and tsc
  fuzz [...] [WORD...]  the fuzz targets under libFuzzer; `fuzz --help` has the options
  compat-libs [--debug] librados.so.2 and librbd.so.1, in target/compat
  package [...]         a tarball and a .deb; --from DIR takes built binaries, --into DIR the result
  sim [...]             simulated clusters under faults; `sim --help` has the options
  scale [...]           the monitors of 630 and 10,000 simulated OSDs; `scale --help` has the sizes
  campaign NAME [...]   a long run at full size; `campaign --help` lists them
  bench [PART...]       Shoal beside Ceph and MinIO; `bench --help` has the parts
  gateways [PART...]    large transfers by each gateway, beside its yardstick
  keep [--binary PATH]  a small cluster in tests/kept, which every later release must open";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments[..] {
        _ if std::env::var_os(fuzz::wrapper::VARIABLE).is_some() => fuzz::wrapper::run(&arguments),
        ["test"] => test::run(None),
        ["test", word] if !word.starts_with('-') => test::run(Some(word)),
        ["lint"] => lint::run(),
        ["fuzz", ref rest @ ..] => fuzz::run(rest),
        ["compat-libs"] => compat::run(compat::Profile::Library),
        ["compat-libs", "--debug"] => compat::run(compat::Profile::Debug),
        ["package", ref rest @ ..] if !rest.contains(&"--help") => package::run(rest),
        ["sim", ref rest @ ..] => sim::run(rest),
        ["scale", ..] => sim::run(&arguments),
        ["campaign", ref rest @ ..] => campaign::run("campaigns", rest),
        ["bench", ref rest @ ..] => campaign::run("contest", rest),
        ["gateways", ref rest @ ..] => campaign::run("gateways", rest),
        ["keep", ref rest @ ..] => campaign::run("kept", rest),
        ["help" | "--help" | "-h"] | [_, "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(ExitCode::SUCCESS)
        }
        _ => {
            eprintln!("{USAGE}");
            Ok(ExitCode::from(2))
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
