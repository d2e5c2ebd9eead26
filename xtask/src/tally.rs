//! Adds up what the test runners report.

use std::process::ExitStatus;

#[derive(Clone, Copy, PartialEq)]
pub enum Skips {
    Allowed,
    Fail,
}

#[derive(Default)]
pub struct Tally {
    passed: usize,
    failed: usize,
    /// One line for each thing that failed, or was not run.
    failures: Vec<String>,
    skips: Vec<String>,
}

pub struct Verdict {
    pub text: String,
    pub has_passed: bool,
}

/// The number before `word` in a summary such as "3 passed, 1 error in 2s"; 0 if it is absent.
fn count(summary: &str, word: &str) -> usize {
    let words: Vec<&str> = summary.split_whitespace().collect();
    let numbers = words.windows(2).filter(|pair| pair[1].starts_with(word));
    numbers.filter_map(|pair| pair[0].parse::<usize>().ok()).sum()
}

impl Tally {
    pub fn skip(&mut self, what: String) {
        self.skips.push(what);
    }

    pub fn add_libtest(&mut self, output: &str, status: ExitStatus) {
        let mut failed = 0;
        for line in output.lines().filter_map(|line| line.strip_prefix("test ")) {
            if line.starts_with("result: ") {
                self.passed += count(line, "passed");
                failed += count(line, "failed");
            } else if let Some(name) = line.strip_suffix(" ... FAILED") {
                self.failures.push(name.to_owned());
            } else if line.contains(" ... ignored") {
                self.skip(line.to_owned());
            }
        }
        self.add_failed("cargo test", failed, status);
    }

    pub fn add_pytest(&mut self, output: &str, status: ExitStatus) {
        let after = |mark| output.lines().filter_map(move |line| line.strip_prefix(mark));
        let name = |line: &str| line.split(" - ").next().unwrap_or(line).to_owned();
        let failures = after("FAILED ").chain(after("ERROR "));
        self.failures.extend(failures.filter(|line| line.contains(".py")).map(name));
        self.skips.extend(after("SKIPPED ").chain(after("XFAIL ")).map(str::to_owned));
        let summary = after("=").next_back().unwrap_or_default();
        self.passed += count(summary, "passed");
        self.add_failed("pytest", count(summary, "failed") + count(summary, "error"), status);
    }

    /// A runner that crashes reports no failure, and must not pass for that.
    fn add_failed(&mut self, runner: &str, reported: usize, status: ExitStatus) {
        self.failed += reported;
        if reported == 0 && !status.success() {
            self.failed += 1;
            self.failures.push(format!("{runner} ended early ({status})"));
        }
    }

    pub fn verdict(mut self, skips: Skips) -> Verdict {
        if skips == Skips::Fail {
            self.failed += self.skips.len();
            let skipped = self.skips.drain(..);
            self.failures.extend(skipped.map(|what| format!("CI may skip nothing: {what}")));
        }
        let skipped = self.skips.iter().map(|what| format!("skipped: {what}\n"));
        let failed = self.failures.iter().map(|what| format!("failed: {what}\n"));
        let total = format!("{} passed, {} failed", self.passed, self.failed);
        Verdict {
            text: skipped.chain(failed).chain([total]).collect(),
            has_passed: self.failed == 0 && self.passed > 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    const RUST: &str = "test a::b ... ok\n\
        test result: ok. 7 passed; 0 failed; 0 ignored; 0 measured; 3 filtered out\n\
        test result: ok. 2 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out\n";
    const SKIPPING: &str = "SKIPPED [1] test_a.py:3: no disk\n=== 4 passed, 1 skipped in 1s ===\n";

    fn check(rust: (&str, i32), python: (&str, i32), skips: Skips) -> (String, bool) {
        let mut tally = Tally::default();
        tally.add_libtest(rust.0, ExitStatus::from_raw(rust.1 << 8));
        tally.add_pytest(python.0, ExitStatus::from_raw(python.1 << 8));
        let verdict = tally.verdict(skips);
        (verdict.text, verdict.has_passed)
    }

    #[test]
    fn a_skip_is_named_and_fails_only_in_ci() {
        let allowed = "skipped: [1] test_a.py:3: no disk\n13 passed, 0 failed";
        assert_eq!(check((RUST, 0), (SKIPPING, 0), Skips::Allowed), (allowed.into(), true));
        let refused = "failed: CI may skip nothing: [1] test_a.py:3: no disk\n13 passed, 1 failed";
        assert_eq!(check((RUST, 0), (SKIPPING, 0), Skips::Fail), (refused.into(), false));
    }

    #[test]
    fn an_ignored_rust_test_is_a_skip() {
        let rust = "test slow ... ignored\ntest result: ok. 1 passed; 0 failed; 1 ignored\n";
        let (text, has_passed) = check((rust, 0), ("= 1 passed in 1s =", 0), Skips::Fail);
        assert!(text.contains("slow") && text.ends_with("2 passed, 1 failed") && !has_passed);
    }

    #[test]
    fn failures_and_errors_of_both_runners_add_up() {
        let rust = "test x ... FAILED\ntest result: FAILED. 1 passed; 1 failed; 0 ignored\n";
        let python = "FAILED a.py::b - assert 0\n== 1 failed, 5 passed, 2 errors in 9s ==\n";
        let text = "failed: x\nfailed: a.py::b\n6 passed, 4 failed";
        assert_eq!(check((rust, 101), (python, 1), Skips::Allowed), (text.into(), false));
    }

    #[test]
    fn a_runner_that_crashes_fails_the_run() {
        let (text, has_passed) = check((RUST, 101), ("", 3), Skips::Allowed);
        assert!(text.ends_with("9 passed, 2 failed") && !has_passed, "{text}");
    }

    #[test]
    fn a_run_of_no_tests_fails() {
        assert!(!Tally::default().verdict(Skips::Allowed).has_passed);
    }
}
