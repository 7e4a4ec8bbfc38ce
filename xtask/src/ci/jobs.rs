//! Running test binaries side by side, each with its own log.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Result;

use super::report::{Report, Tally};
use crate::environment::Environment;
use crate::paths;
use crate::process::{Artifact, Run};
use crate::profile::Profile;

/// Far more than any binary needs, so that a hang fails with a log.
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

/// Oclgrind's exit status ignores its findings. Each one starts a line with one of these.
const OCLGRIND_REPORTS: [&str; 7] = [
    "\tKernel: ",
    "\tEntity: ",
    "Invalid read",
    "Invalid write",
    "Uninitialized",
    "OCLGRIND FATAL ERROR",
    "Oclgrind - ",
];

/// One test binary under one profile.
pub(super) struct Job {
    profile: Profile,
    name: String,
    command: Command,
}

impl Job {
    pub(super) fn new(
        profile: Profile,
        name: &str,
        mut command: Command,
        environment: &Environment,
    ) -> Self {
        environment.apply(&mut command).env_remove("XPU_TEST_BRIEF");
        Self {
            profile,
            name: name.to_owned(),
            command,
        }
    }

    /// Runs `test` as cargo would.
    pub(super) fn test(profile: Profile, test: &Artifact, environment: &Environment) -> Self {
        let mut command = Command::new(&test.path);
        command
            .current_dir(&test.package)
            .env("CARGO_MANIFEST_DIR", &test.package);
        let source = test
            .source
            .strip_prefix(paths::root())
            .unwrap_or(&test.source);
        let name = source.to_string_lossy();
        let name = name
            .trim_end_matches(".rs")
            .trim_end_matches("/main")
            .trim_end_matches("/lib");
        Self::new(profile, name, command, environment)
    }

    /// Has the binary leave out its costly cases.
    pub(super) fn brief(mut self) -> Self {
        self.command.env("XPU_TEST_BRIEF", "1");
        self
    }

    fn execute(&mut self, log: &Path) -> Result<()> {
        let log = File::create(log)?;
        self.command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        self.command.run_within(TIME_LIMIT)
    }

    fn run(mut self, logs: &Path, report: &Report) -> (Profile, Tally) {
        let title = format!("{} {}", self.profile, self.name);
        let log = logs.join(title.replace([' ', '/', '\\'], "-") + ".log");
        let start = Instant::now();
        let result = self.execute(&log);
        let output = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
        let tally = Tally::parse(&output);
        report.cases(&self.name, &output);
        let fault = match result {
            Err(error) => Some(format!("{error:#}")),
            Ok(()) if tally.is_none() => Some("it ended without a result".to_owned()),
            Ok(()) if self.profile == Profile::Oclgrind => {
                oclgrind_report(&output).map(|line| format!("oclgrind reports `{}`", line.trim()))
            }
            Ok(()) => None,
        };
        // Keeps the lines of one job together.
        let _printing = io::stdout().lock();
        if fault.is_some() {
            output
                .lines()
                .filter(|line| !line.ends_with("... ok"))
                .for_each(|l| println!("{l}"));
        }
        report.tests(
            &title,
            start.elapsed(),
            tally.unwrap_or_default(),
            fault.as_deref(),
        );
        (self.profile, tally.unwrap_or_default())
    }
}

fn oclgrind_report(output: &str) -> Option<&str> {
    output
        .lines()
        .find(|line| OCLGRIND_REPORTS.iter().any(|start| line.starts_with(start)))
}

/// Runs `jobs`, `workers` at a time, and returns each one's counts.
pub(super) fn run(
    jobs: Vec<Job>,
    workers: usize,
    logs: &Path,
    report: &Report,
) -> Vec<(Profile, Tally)> {
    let queue = Mutex::new(jobs.into_iter());
    let next = || queue.lock().expect("taking a job does not panic").next();
    let work = || {
        std::iter::from_fn(next)
            .map(|job| job.run(logs, report))
            .collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("jobs do not panic"))
            .collect()
    })
}
