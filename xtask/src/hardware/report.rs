//! The report.

use std::collections::BTreeMap;

use super::findings::{Findings, Measurement, Step, Verdict};
use super::markdown::Markdown;

/// The lines that are shown of what a failure printed.
const EXCERPT: usize = 24;

pub(super) fn of(findings: &Findings, markdown: &Markdown) -> String {
    let parts = [
        format!("# xpu hardware report\n\n{}\n", summary(findings)),
        format!("## Devices and drivers\n\n{}", machine(findings, markdown)),
        format!("## Results\n\n{}", results(&findings.steps, markdown)),
        format!("## Self-checks\n\n{}", self_checks(findings, markdown)),
        format!("## Benchmarks\n\n{}", benchmarks(findings, markdown)),
        format!("## Faults\n\n{}", faults(&findings.steps, markdown)),
        format!("## Not run\n\n{}", not_run(&findings.steps, markdown)),
    ];
    parts.join("\n")
}

pub(super) fn summary(findings: &Findings) -> String {
    let counts = Verdict::WORDS.map(|word| format!("{} {word}", count(&findings.steps, word)));
    let (checks, failed) = (findings.self_checks.len(), findings.failed_self_checks());
    let unfinished = match findings.is_complete {
        true => "",
        false => "**The run did not finish.** ",
    };
    format!(
        "{unfinished}{}. Self-checks: {} passed, {failed} failed.",
        counts.join(", "),
        checks - failed
    )
}

fn count(steps: &[Step], word: &str) -> usize {
    let verdicts = steps.iter().map(|step| step.verdict.word());
    verdicts.filter(|it| *it == word).count()
}

/// `columns` has `-` for each that is aligned left, and `-:` for right.
fn table(titles: &str, columns: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let body: String = rows
        .map(|row| format!("| {} |\n", row.join(" | ")))
        .collect();
    match body.is_empty() {
        true => "None.\n".to_owned(),
        false => format!("| {titles} |\n|{columns}|\n{body}"),
    }
}

fn machine(findings: &Findings, markdown: &Markdown) -> String {
    let devices = match findings.devices.trim() {
        "" => "No device was found.\n".to_owned(),
        devices => markdown.block(devices, usize::MAX),
    };
    let facts = findings.machine.iter();
    let facts = facts.map(|(name, value)| vec![markdown.cell(name), markdown.cell(value)]);
    format!("{devices}\n{}", table("Name | Value", "-|-", facts))
}

fn results(steps: &[Step], markdown: &Markdown) -> String {
    let sections = steps.chunk_by(|a, b| a.section == b.section);
    let rows = sections.map(|steps| {
        let counts = Verdict::WORDS.map(|word| count(steps, word).to_string());
        [&[markdown.cell(steps[0].section.name())][..], &counts].concat()
    });
    let titles = format!("Part | {}", Verdict::WORDS.join(" | "));
    table(&titles, "-|-:|-:|-:|-:|-:", rows)
}

fn self_checks(findings: &Findings, markdown: &Markdown) -> String {
    let rows = findings.self_checks.iter().map(|check| {
        let verdict = match &check.failure {
            Some(reason) => format!("**failed**: {}", markdown.cell(reason)),
            None => "passed".to_owned(),
        };
        vec![markdown.cell(&check.variant), verdict]
    });
    format!(
        "A kernel that CI cannot run on its hardware checks itself on first use, and gives way to \
         another if it is wrong. The benchmarks used these:\n\n{}",
        table("Variant | Result", "-|-", rows)
    )
}

fn benchmarks(findings: &Findings, markdown: &Markdown) -> String {
    let rows = &findings.measurements;
    let Some(first) = rows.first() else {
        return "None.\n".to_owned();
    };
    let peak = |name| rows.iter().find(|row| row.name.starts_with(name));
    let (copy, matrix) = (peak("peak-copy"), peak("peak-matrix"));
    let limits = [
        // A kernel's copy, or the driver's.
        (
            "GB/s",
            copy.map(|row| row.ours.max(row.peer.unwrap_or(0.0))),
        ),
        ("TFLOP/s", matrix.map(|row| row.ours)),
        ("TFLOP/s", matrix.and_then(|row| row.peer)),
    ];
    let [copy, matrix, fma] = limits.map(|(unit, limit)| match limit {
        Some(limit) => format!("{} {unit}", rounded(limit)),
        None => "not measured".to_owned(),
    });
    let line = |row: &Measurement| {
        let shares = limits.map(|(unit, limit)| match limit {
            _ if row.unit != unit => String::new(),
            Some(limit) => format!("{:.1}%", 100.0 * row.ours / limit),
            None => "?".to_owned(),
        });
        let figure = format!("{} {}", rounded(row.ours), markdown.cell(&row.unit));
        let peer = row.peer.map_or_else(String::new, |peer| {
            format!("{} by {}", rounded(peer), markdown.cell(&row.peer_name))
        });
        [&[markdown.cell(&row.name), figure][..], &shares, &[peer]].concat()
    };
    let titles = "Name | Ours | Of the copy rate | Of the matrix peak | Of the f32 peak | Peer";
    format!(
        "On {}. Copy rate: {copy}. Matrix peak: {matrix}. f32 peak: {fma}.\n\n{}",
        markdown.inline(&first.device),
        table(titles, "-|-:|-:|-:|-:|-", rows.iter().map(line))
    )
}

/// To three significant digits, or to a whole number.
fn rounded(figure: f64) -> String {
    let decimals = (2.0 - figure.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{figure:.decimals$}")
}

fn faults(steps: &[Step], markdown: &Markdown) -> String {
    let fault = |step: &Step| {
        let (what, text) = match &step.verdict {
            Verdict::Passed | Verdict::NotRun(_) => return None,
            Verdict::Failed(text) => ("failed".to_owned(), text),
            Verdict::Hung(text) => ("hung".to_owned(), text),
            Verdict::Crashed { how, text } => {
                (format!("crashed with {}", markdown.inline(how)), text)
            }
        };
        let name = markdown.inline(&format!("{}: {}", step.section.name(), step.name));
        let excerpt = markdown.block(text, EXCERPT);
        Some(format!("### {name} {what}\n\n{excerpt}"))
    };
    let faults: Vec<_> = steps.iter().filter_map(fault).collect();
    match faults.is_empty() {
        true => "None.\n".to_owned(),
        false => faults.join("\n"),
    }
}

fn not_run(steps: &[Step], markdown: &Markdown) -> String {
    let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
    for step in steps {
        if let Verdict::NotRun(reason) = &step.verdict {
            by_reason.entry(reason).or_default().push(&step.name);
        }
    }
    let rows = by_reason.into_iter().map(|(reason, names)| {
        let count = names.len().to_string();
        vec![markdown.cell(reason), count, markdown.cell(names[0])]
    });
    table("Why | Count | The first", "-|-:|-", rows)
}
