//! `cargo xtask api`: each crate's public API, against what its releases promised.
//!
//! Each line of an API is kept once: in `tests/released/VERSION/api/CRATE.txt` for the release that
//! first had it, or else in the crate's `public-api.txt`. Only the latter is ever written here.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::paths::{self, CRATES};
use crate::process::{Build, Run, cargo};

const HEADER: &str = "# Added to the lists in tests/released/*/api. Written by `cargo xtask api`.";

/// The smallest build that holds the lister.
pub(crate) fn build_lister() -> Result<Build> {
    Build::run("--package xtask --features api --bin list-api")
}

/// Records each crate's additions.
pub(crate) fn write(build: &Build) -> Result<()> {
    for (file, added) in additions(build)? {
        fs::write(file, added)?;
    }
    Ok(())
}

/// Fails if a released item is gone or changed, or if the additions are not the recorded ones.
pub(crate) fn check(build: &Build) -> Result<()> {
    let mut changes = Vec::new();
    for (file, added) in additions(build)? {
        let recorded = fs::read_to_string(file)?;
        changes.extend(only_in(&recorded, &added).map(|item| format!("- {item}")));
        changes.extend(only_in(&added, &recorded).map(|item| format!("+ {item}")));
    }
    ensure!(
        changes.is_empty(),
        "the unreleased API changed:\n{}\nIf that is meant, run `cargo xtask api`.",
        changes.join("\n")
    );
    Ok(())
}

/// Each crate's `public-api.txt`, and what it should hold. Fails if a released line is gone.
fn additions(build: &Build) -> Result<Vec<(PathBuf, String)>> {
    let (mut files, mut broken) = (Vec::new(), Vec::new());
    for (name, current) in CRATES.into_iter().zip(list(build)?) {
        let released = released(name)?;
        let added: Vec<_> = only_in(&current, &released).collect();
        let gone: Vec<_> = only_in(&released, &current).collect();
        if !gone.is_empty() {
            broken.extend(gone.iter().map(|item| format!("- {item}")));
            broken.extend(added.iter().map(|item| format!("+ {item}")));
        }
        files.push((
            paths::root().join(format!("crates/{name}/public-api.txt")),
            [&[HEADER], &added[..], &[""]].concat().join("\n"),
        ));
    }
    ensure!(
        broken.is_empty(),
        "the released API is broken:\n{}\nPrograms may rely on each `-` line, which is gone or \
         changed. Restore it, and add what is new beside it (see tests/released/README.md).",
        broken.join("\n")
    );
    Ok(files)
}

/// The lines of `these` that `others` lacks, except for the header.
fn only_in<'a>(these: &'a str, others: &'a str) -> impl Iterator<Item = &'a str> {
    let others: HashSet<_> = others.lines().chain([HEADER]).collect();
    these.lines().filter(move |line| !others.contains(line))
}

/// Each crate that a release lacks, with that release.
const NEWER_THAN: [(&str, &str); 1] = [("xpu-onnx", "0.1.0")];

/// The lines of all releases of a crate.
fn released(name: &str) -> Result<String> {
    let mut lines = String::new();
    for entry in fs::read_dir(paths::root().join("tests/released"))? {
        let release = entry?.path();
        let file = release.join(format!("api/{name}.txt"));

        let is_newer = NEWER_THAN
            .iter()
            .any(|&(own, last)| own == name && release.ends_with(last));
        if release.is_dir() && !is_newer {
            lines += &fs::read_to_string(&file).with_context(|| file.display().to_string())?;
        }
    }
    Ok(lines)
}

/// Each crate's API: the items that need no feature, and then its features.
fn list(build: &Build) -> Result<Vec<String>> {
    // Rustdoc's JSON is unstable. The switch that allows it rebuilds crates, hence the folder.
    let target = paths::target().join("api");
    cargo("doc --quiet --no-deps --no-default-features")
        .args(CRATES.map(|name| format!("--package={name}")))
        .env("CARGO_TARGET_DIR", &target)
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "RUSTDOCFLAGS",
            "-Z unstable-options --output-format json --document-hidden-items",
        )
        .run()?;
    let metadata = serde_json::from_str(&cargo("metadata --no-deps --format-version=1").read()?)?;
    // Each run also names the crates before this one, whose items appear in its signatures.
    let mut lister = Command::new(build.path("list-api")?);
    let listed = CRATES.map(|name| {
        lister.arg(target.join(format!("doc/{}.json", name.replace('-', "_"))));
        Ok(lister.read()? + &features(&metadata, name).context("cargo lists no features")?)
    });
    listed.into_iter().collect()
}

fn features(metadata: &Value, name: &str) -> Option<String> {
    let mut packages = metadata["packages"].as_array()?.iter();
    let features = packages.find(|package| package["name"] == name)?["features"].as_object()?;
    let line = |feature| format!("feature {name}/{feature}\n");
    Some(features.keys().map(line).collect())
}
