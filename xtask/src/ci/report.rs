//! What CI prints: a line for each step, and the totals.

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::coverage::Coverage;

/// Counts of tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub(super) passed: usize,
    pub(super) failed: usize,
    pub(super) ignored: usize,
}

impl Tally {
    /// Adds up the closing lines of libtest. `None` if there is none, as after a crash.
    pub(super) fn parse(output: &str) -> Option<Self> {
        let closing_line = |line: &str| {
            let (_, counts) = line.strip_prefix("test result: ")?.split_once(". ")?;
            let count = |what| {
                counts
                    .split("; ")
                    .find_map(|n| n.strip_suffix(what)?.parse().ok())
            };
            Some(Self {
                passed: count(" passed")?,
                failed: count(" failed")?,
                ignored: count(" ignored")?,
            })
        };
        output.lines().filter_map(closing_line).reduce(Self::plus)
    }

    fn plus(self, other: Self) -> Self {
        Self {
            passed: self.passed + other.passed,
            failed: self.failed + other.failed,
            ignored: self.ignored + other.ignored,
        }
    }
}

/// Steps that run side by side share one.
pub(super) struct Report {
    start: Instant,
    results: Mutex<Results>,
}

#[derive(Default)]
struct Results {
    total: Tally,
    failures: Vec<String>,
    coverage: Coverage,
}

impl Report {
    pub(super) fn new() -> Self {
        Self {
            start: Instant::now(),
            results: Mutex::default(),
        }
    }

    fn results(&self) -> MutexGuard<'_, Results> {
        self.results.lock().expect("reporting does not panic")
    }

    /// Runs and times a step that is no test. Its failure counts as one failed test.
    pub(super) fn step<T>(&self, name: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        let start = Instant::now();
        let result = step();
        print_line(name, result.is_ok(), start.elapsed(), "");
        result
            .map_err(|error| self.fail(name, &format!("{error:#}")))
            .ok()
    }

    /// Records one test binary. A `fault` fails it even if each of its tests passed.
    pub(super) fn tests(&self, name: &str, time: Duration, tally: Tally, fault: Option<&str>) {
        let Tally {
            passed,
            failed,
            ignored,
        } = tally;
        let counts = format!("passed {passed}, failed {failed}, ignored {ignored}");
        print_line(name, fault.is_none(), time, &counts);
        let mut results = self.results();
        results.total = results.total.plus(tally);
        if let Some(fault) = fault {
            results.total.failed += usize::from(failed == 0);
            results.failures.push(format!("{name}: {fault}"));
        }
    }

    /// Notes which cases `binary` ran, and which it left out.
    pub(super) fn cases(&self, binary: &str, output: &str) {
        self.results().coverage.read(binary, output);
    }

    pub(super) fn check_coverage(&self) -> Result<()> {
        self.results().coverage.check()
    }

    pub(super) fn fail(&self, name: &str, why: &str) {
        let mut results = self.results();
        results.total.failed += 1;
        results.failures.push(format!("{name}: {why}"));
    }

    pub(super) fn finish(self) -> ExitCode {
        let results = self.results();
        let Tally {
            passed,
            failed,
            ignored,
        } = results.total;
        let seconds = self.start.elapsed().as_secs();
        println!("\n{seconds} s in all. The logs in target/ci say why {ignored} were ignored.");
        for failure in &results.failures {
            println!("FAILED {failure}");
        }
        println!("{passed} passed, {failed} failed");
        if failed == 0 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }
}

fn print_line(name: &str, is_ok: bool, time: Duration, detail: &str) {
    let verdict = if is_ok { "ok" } else { "FAILED" };
    println!(
        "{verdict:6} {:6.1} s  {name:44} {detail}",
        time.as_secs_f64()
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closing_lines_add_up() {
        let output = "test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured\nnoise\n\
                      test result: FAILED. 10 passed; 2 failed; 0 ignored; 0 measured\n";
        assert_eq!(
            Tally::parse(output),
            Some(Tally {
                passed: 13,
                failed: 2,
                ignored: 1
            })
        );
        assert_eq!(Tally::parse("running 3 tests\n"), None);
    }

    #[test]
    fn a_fault_fails_the_run_although_every_test_passed() {
        let report = Report::new();
        let tally = Tally {
            passed: 1,
            ..Tally::default()
        };
        report.tests("suite", Duration::ZERO, tally, Some("crashed at exit"));
        assert_eq!(report.finish(), ExitCode::FAILURE);
    }
}
