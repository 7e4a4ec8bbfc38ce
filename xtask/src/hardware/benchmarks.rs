//! Runs each benchmark, and collects the self-checks of the kernels that it uses.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::findings::{Measurement, Section, SelfCheck, Verdict};
use super::session::Session;

pub(super) fn run(bench: &Path, session: &mut Session) -> Result<()> {
    // Verbose output slows what it describes, so it gets a dry run of its own.
    for_each_row(
        bench,
        &["--dry-run"],
        Section::SelfChecks,
        session,
        first_use,
    )?;
    for_each_row(bench, &[], Section::Benchmarks, session, measure)
}

fn for_each_row(
    bench: &Path,
    mode: &[&str],
    section: Section,
    session: &mut Session,
    attempt: fn(&mut Command, &str, &mut Session) -> Result<Verdict>,
) -> Result<()> {
    let command = |argument: &str| {
        let mut command = Command::new(bench);
        command.args(mode).arg(argument);
        command
    };
    let listing = session.watch("rows", &mut command("--list"))?;
    if !listing.succeeded() {
        return session.record(section, "listing the rows", listing.into_verdict());
    }
    for name in listing.output.lines() {
        if session.wants(name) || name.starts_with("peak-") {
            session.step(&section, name, |session| {
                attempt(&mut command(&format!("={name}")), name, session)
            })?;
        }
    }
    Ok(())
}

fn first_use(command: &mut Command, name: &str, session: &mut Session) -> Result<Verdict> {
    let run = session.watch(name, command.env("ONEDNN_VERBOSE", "1"))?;
    let lines = run.output.lines().chain(run.errors.lines());
    (session.findings.self_checks).extend(lines.filter_map(self_check));
    Ok(run.into_verdict())
}

/// From `...,self-check,VARIANT,passed` or `...,self-check,VARIANT,failed,REASON`. Any other ending
/// counts as a failure, so that a line that is cut short is not lost.
fn self_check(line: &str) -> Option<SelfCheck> {
    let (_, rest) = line.split_once(",self-check,")?;
    let (variant, failure) = match (rest.split_once(",failed,"), rest.strip_suffix(",passed")) {
        (Some((variant, reason)), _) => (variant, Some(reason)),
        (None, Some(variant)) => (variant, None),
        (None, None) => (rest, Some("it gave no verdict")),
    };
    Some(SelfCheck {
        variant: variant.to_owned(),
        failure: failure.map(str::to_owned),
    })
}

fn measure(command: &mut Command, name: &str, session: &mut Session) -> Result<Verdict> {
    let run = session.watch(name, command.arg("--json").env_remove("ONEDNN_VERBOSE"))?;
    match measurements(&run.output) {
        Some(rows) => session.findings.measurements.extend(rows),
        None if run.succeeded() => {
            if let Some((_, reason)) = run.errors.split_once(" is left out: ") {
                return Ok(Verdict::NotRun(reason.trim().to_owned()));
            }
            return Ok(Verdict::Failed(format!("it gave no rows\n{}", run.output)));
        }
        None => {}
    }
    Ok(run.into_verdict())
}

/// The list of rows in `output`, where a driver may have printed too.
fn measurements(output: &str) -> Option<Vec<Measurement>> {
    let measurement = |row: &Value| {
        let text = |field: &str| row[field].as_str().map(str::to_owned);
        Some(Measurement {
            name: text("name")?,
            device: text("device")?,
            ours: row["ours"].as_f64()?,
            unit: text("unit")?,
            peer_name: text("peer_name")?,
            peer: row["peer"].as_f64(),
        })
    };
    output.match_indices('[').find_map(|(start, _)| {
        let mut values = serde_json::Deserializer::from_str(&output[start..]).into_iter();
        let rows: Vec<Value> = values.next()?.ok()?;
        let rows: Vec<_> = rows.iter().map(measurement).collect::<Option<_>>()?;
        (!rows.is_empty()).then_some(rows)
    })
}
