//! Runs each case of a suite.

use std::process::Command;

use anyhow::Result;

use super::findings::{Section, Verdict};
use super::programs::Suite;
use super::session::Session;

/// What a case says if something that it compares with is absent, and the name of that thing.
const MISSING_REFERENCES: [(&str, &str); 4] = [
    ("the reference is oneDNN 2", "libdnnl 2"),
    ("install libclblast1", "CLBlast"),
    ("install spirv-tools", "spirv-tools"),
    ("--model DIR reads a local copy", "to download a model"),
];

pub(super) fn run(suite: &Suite, session: &mut Session) -> Result<()> {
    let section = Section::Suite(suite.name.clone());
    let command = |arguments: &[&str]| {
        let mut command = Command::new(&suite.path);
        command
            .args(arguments)
            .current_dir(&suite.package)
            .env("CARGO_MANIFEST_DIR", &suite.package);
        command
    };
    let listing = session.watch(&suite.name, &mut command(&["--list"]))?;
    if !listing.succeeded() {
        return session.record(section, "listing its cases", listing.into_verdict());
    }
    let lines = listing.output.lines();
    for name in lines.filter_map(|line| line.strip_suffix(": test")) {
        if !session.wants(&format!("{}::{name}", suite.name)) {
            continue;
        }
        // The harness puts what a device lacks into the name of the case.
        if let Some((name, need)) = name.split_once(" (needs ") {
            let need = need.strip_suffix(')').unwrap_or(need);
            let verdict = Verdict::NotRun(format!("needs {need}"));
            session.record(section.clone(), name, verdict)?;
            continue;
        }
        session.step(&section, name, |session| {
            let run = session.watch(name, &mut command(&["--exact", name]))?;
            if run.succeeded() && !run.output.contains("test result: ok. 1 passed") {
                return Ok(Verdict::Failed(format!(
                    "it ended without a result\n{}",
                    run.output
                )));
            }
            Ok(excusing_a_missing_reference(run.into_verdict()))
        })?;
    }
    Ok(())
}

fn excusing_a_missing_reference(verdict: Verdict) -> Verdict {
    let Verdict::Failed(text) = &verdict else {
        return verdict;
    };
    let mut references = MISSING_REFERENCES.iter();
    match references.find(|(message, _)| text.contains(message)) {
        Some((_, name)) => Verdict::NotRun(format!("needs {name}")),
        None => verdict,
    }
}
