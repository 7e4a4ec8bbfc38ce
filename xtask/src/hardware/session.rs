//! One run: starts its programs, collects what they find, and keeps the report up to date.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::findings::{Findings, Section, Step, Verdict};
use super::markdown::Markdown;
use super::watch::{Watched, watch};
use super::{machine, report};
use crate::environment::Environment;

/// After this many hangs in a row the device is most likely stuck, and waiting out the rest of a
/// suite would take hours.
const HANGS_IN_A_ROW: usize = 3;

pub(super) struct Session {
    pub(super) findings: Findings,
    folder: PathBuf,
    environment: Environment,
    filter: Vec<String>,
    filter_has_matched: bool,
    limit: Duration,
    started_programs: usize,
    markdown: Markdown,
    /// It starts empty, so that this driver really builds every kernel.
    _kernel_cache: TempDir,
}

impl Session {
    pub(super) fn new(
        folder: &Path,
        mut environment: Environment,
        filter: &[String],
        limit: Duration,
    ) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let kernel_cache = remove_old_logs(&folder.join("logs"))
            .and_then(|()| tempfile::tempdir_in(&folder))
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        environment
            .set("XPU_CACHE_DIR", kernel_cache.path())
            // A backtrace would push the message out of the report.
            .set("RUST_BACKTRACE", "0");
        let mut findings = Findings {
            machine: machine::facts(),
            ..Findings::default()
        };
        if !filter.is_empty() {
            findings.machine.push(("Filter".into(), filter.join(",")));
        }
        let session = Self {
            findings,
            markdown: Markdown::hiding(machine::private_paths(&folder)),
            folder,
            environment,
            filter: filter.to_vec(),
            filter_has_matched: false,
            limit,
            started_programs: 0,
            _kernel_cache: kernel_cache,
        };
        session.save()?;
        Ok(session)
    }

    pub(super) fn report_path(&self) -> PathBuf {
        self.folder.join("report.md")
    }

    /// Whether the user asked for the case or benchmark `name`.
    pub(super) fn wants(&mut self, name: &str) -> bool {
        let matches = self.filter.iter().any(|term| name.contains(term));
        self.filter_has_matched |= matches;
        matches || self.filter.is_empty()
    }

    /// A misspelt filter must not look like a clean run.
    pub(super) fn note_an_idle_filter(&mut self) {
        if !self.filter.is_empty() && !self.filter_has_matched {
            let why = format!("no case or benchmark matches {}", self.filter.join(","));
            eprintln!("xtask: {why}");
            self.findings.steps.push(Step {
                section: Section::SetUp,
                name: "the filter".to_owned(),
                verdict: Verdict::Failed(why),
            });
        }
    }

    /// Runs a program on the device, within the time limit.
    pub(super) fn watch(&mut self, name: &str, command: &mut Command) -> Result<Watched> {
        self.environment.apply(command);
        self.watch_for(self.limit, name, command)
    }

    /// Runs a program in xtask's own environment.
    pub(super) fn watch_for(
        &mut self,
        limit: Duration,
        name: &str,
        command: &mut Command,
    ) -> Result<Watched> {
        self.started_programs += 1;
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let log = format!("{:04}-{plain:.120}", self.started_programs);
        watch(command, &self.folder.join("logs"), &log, limit)
    }

    /// Records the verdict of `attempt`, unless the steps before it in its section all hung.
    pub(super) fn step(
        &mut self,
        section: &Section,
        name: &str,
        attempt: impl FnOnce(&mut Self) -> Result<Verdict>,
    ) -> Result<()> {
        let newest_first = self.findings.steps.iter().rev();
        let hangs = newest_first
            .take_while(|step| step.section == *section)
            .filter(|step| !matches!(step.verdict, Verdict::NotRun(_)))
            .take_while(|step| matches!(step.verdict, Verdict::Hung(_)));
        let verdict = match hangs.count() {
            HANGS_IN_A_ROW.. => Verdict::NotRun(format!("follows {HANGS_IN_A_ROW} hangs in a row")),
            _ => attempt(self)?,
        };
        self.record(section.clone(), name, verdict)
    }

    pub(super) fn record(&mut self, section: Section, name: &str, verdict: Verdict) -> Result<()> {
        println!("{:8} {}: {name}", verdict.word(), section.name());
        self.findings.steps.push(Step {
            section,
            name: name.to_owned(),
            verdict,
        });
        self.save()
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        self.findings.is_complete = true;
        self.save()
    }

    /// After every step, so that Ctrl-C or a frozen machine leaves a report.
    fn save(&self) -> Result<()> {
        let (draft, path) = (self.folder.join("report.draft"), self.report_path());
        fs::write(&draft, report::of(&self.findings, &self.markdown))
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Makes `folder` if need be. The user may have chosen it, so files of other names stay.
fn remove_old_logs(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_numbered = (name.split_once('-')).is_some_and(|(it, _)| it.parse::<u32>().is_ok());
        if is_numbered && (name.ends_with(".out") || name.ends_with(".err")) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
