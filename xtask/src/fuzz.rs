//! `cargo xtask fuzz`: every fuzz target under libFuzzer, each for a time.

mod build;
pub mod wrapper;

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use self::build::Target;
use crate::shell;

const USAGE: &str = "\
Usage: cargo xtask fuzz [--minutes 10] [--jobs N] [WORD...]

Gives each fuzz target that much processor time, N at a time: by default one for each core.
A WORD is a crate, such as `wire`, or else a part of a target's name.
With `--minutes 0` it only builds and lists them.";

#[derive(Debug, PartialEq)]
struct Options<'a> {
    seconds: u64,
    jobs: NonZeroUsize,
    words: Vec<&'a str>,
}

impl<'a> Options<'a> {
    fn parse(mut arguments: &[&'a str]) -> Result<Self> {
        let jobs = thread::available_parallelism()?;
        let mut options = Self { seconds: 600, jobs, words: Vec::new() };
        loop {
            arguments = match arguments {
                [] => return Ok(options),
                ["--minutes", minutes, rest @ ..] => {
                    let minutes = minutes.parse::<f64>().ok().filter(|it| (0.0..1e6).contains(it));
                    let minutes = minutes.context("--minutes takes a number, such as 0.5")?;
                    options.seconds = (minutes * 60.0).ceil() as u64;
                    rest
                }
                ["--jobs", jobs, rest @ ..] => {
                    options.jobs = jobs.parse().context("--jobs takes a number from 1")?;
                    rest
                }
                [word, rest @ ..] if !word.starts_with('-') => {
                    options.words.push(*word);
                    rest
                }
                [other, ..] => bail!("cannot use `{other}` here\n\n{USAGE}"),
            };
        }
    }
}

pub fn run(arguments: &[&str]) -> Result<ExitCode> {
    if matches!(arguments, ["--help" | "-h"]) {
        println!("{USAGE}");
        return Ok(ExitCode::SUCCESS);
    }
    let Options { seconds, jobs, words } = Options::parse(arguments)?;
    let targets = build::targets(&words)?;
    ensure!(!targets.is_empty(), "no fuzz target matches");
    targets.iter().for_each(|target| println!("{target}"));
    if seconds == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    println!("\n{} targets, {seconds} s each, {jobs} at a time", targets.len());

    let queue = Mutex::new(targets.iter());
    let next = || queue.lock().expect("no worker panics").next();
    let work = || {
        let mut failures = 0;
        while let Some(target) = next() {
            match fuzz(target, seconds) {
                Ok(figures) => println!("ok      {target}: {figures}"),
                Err(error) => {
                    println!("FAILED  {target}: {error:#}");
                    failures += 1;
                }
            }
        }
        failures
    };
    let failed: usize = thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().expect("no worker panics")).sum()
    });
    println!("\n{} passed, {failed} failed", targets.len() - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns the figures of a run that found nothing.
fn fuzz(target: &Target, seconds: u64) -> Result<String> {
    let Target { short_name, folder, binary, test } = target;
    let kept = build::folder().join("targets").join(short_name).join(test.replace("::", "."));
    fs::create_dir_all(&kept)?;
    let path = kept.join("log");
    let log = File::create(&path)?;
    let mut command = shell::command(binary);
    command.current_dir(folder).args(["--exact", test, "--nocapture"]);
    command.env("SHOAL_FUZZ_FOLDER", &kept).env("SHOAL_FUZZ_SECONDS", seconds.to_string());
    command.env_remove("SHOAL_FUZZ_INPUT").stdout(log.try_clone()?).stderr(log);
    let status = command.status().with_context(|| format!("cannot run {}", binary.display()))?;

    let output = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
    let figures = figures(&output);
    if let Some(figures) = figures.as_ref().filter(|_| status.success()) {
        return Ok(figures.clone());
    }
    let mut lines = vec![format!("{} ({status})", figures.as_deref().unwrap_or("no figures"))];
    let is_cause =
        |line: &&str| ["panicked at", "hangs:", "ERROR: "].iter().any(|it| line.contains(it));
    let cause = output.lines().skip_while(|line| !is_cause(line)).take(2);
    lines.extend(cause.map(|line| format!("{line:.300}")));
    if let Some((_, rest)) = output.rsplit_once("Test unit written to ") {
        let input = rest.lines().next().unwrap_or_default();
        lines.push(format!("SHOAL_FUZZ_INPUT={input} cargo test -p shoal-{short_name} {test}"));
    }
    lines.push(format!("see {}", path.display()));
    bail!("{}", lines.join("\n        "))
}

/// `None` unless libFuzzer ran, and saw coverage.
fn figures(output: &str) -> Option<String> {
    let last = |label: &str| output.rsplit_once(label)?.1.split_whitespace().next();
    let (executions, edges) = (last("stat::number_of_executed_units:")?, last(" cov: ")?);
    Some(format!("{executions} executions, {edges} edges"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_and_words_come_in_any_order_and_bad_ones_are_refused() {
        let options = Options::parse(&["wire", "--minutes", "0.5", "osd", "--jobs", "1"]).unwrap();
        let jobs = NonZeroUsize::MIN;
        assert_eq!(options, Options { seconds: 30, jobs, words: vec!["wire", "osd"] });
        for bad in [&["--jobs", "0"][..], &["--minutes", "-1"], &["--minutes"], &["--hours", "1"]] {
            assert!(Options::parse(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn the_figures_are_the_last_in_the_log() {
        let log = "#9\tINITED cov: 40 ft: 41\n#70\tNEW    cov: 52 ft: 60\n";
        assert_eq!(figures(log), None);
        let log = format!("{log}stat::number_of_executed_units: 900\n");
        assert_eq!(figures(&log).unwrap(), "900 executions, 52 edges");
    }
}
