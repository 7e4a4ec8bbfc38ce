//! ONNX's own node cases, and ours for ONNX Runtime's operators. `cargo xtask` generates both.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use xpu_onnx::{Device, Model, supported_operators};
use xpu_tests::{Case, Result, cases};

use crate::command::program;
use crate::operators::TESTED_HERE;

pub(crate) const NEEDS: &str = "the cases in XPU_ONNX_CASES, as `cargo xtask ci` sets it";

/// Their files have 1.9e-7 where the exact result is 0, which is further off than ONNX's default
/// tolerance allows.
const INEXACT: [&str; 2] = ["test_dft_inverse", "test_dft_inverse_opset19"];

pub(crate) fn cases() -> Vec<Case> {
    let has_time = |_: &Device| xpu_tests::profile().is_none_or(|own| own == "intel-cpu");
    cases![
        one_passes_for_each_operator.needs(NEEDS, are_there),
        those_of_onnx_runtime_pass.costly().needs(NEEDS, are_there),
        all_pass_or_are_refused
            .needs(NEEDS, are_there)
            .needs("the first profile", has_time),
        the_manual_lists_the_operators,
    ]
}

pub(crate) fn are_there(_: &Device) -> bool {
    env::var_os("XPU_ONNX_CASES").is_some()
}

fn folders(group: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(Path::new(&env::var("XPU_ONNX_CASES")?).join(group))?;
    let mut all = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    all.sort();
    Ok(all)
}

fn is_inexact(folder: &Path) -> bool {
    INEXACT.iter().any(|name| folder.ends_with(name))
}

/// For each operator, the first case with the fewest nodes.
fn by_operator(group: &str) -> Result<BTreeMap<String, PathBuf>> {
    let mut models = Vec::new();
    for folder in folders(group)?
        .into_iter()
        .filter(|folder| !is_inexact(folder))
    {
        let model = Model::load(folder.join("model.onnx")).ok();
        models.extend(
            model
                .filter(|model| model.unsupported().is_empty())
                .map(|model| (model, folder)),
        );
    }
    models.sort_by_key(|(model, _)| model.operators().map(|(_, count)| count).sum::<usize>());
    let mut chosen = BTreeMap::new();
    for (model, folder) in &models {
        for (operator, _) in model.operators() {
            chosen
                .entry(operator.into())
                .or_insert_with(|| folder.clone());
        }
    }
    Ok(chosen)
}

pub(crate) fn one_for_each_operator() -> Result<BTreeSet<PathBuf>> {
    Ok((by_operator("node")?.into_values())
        .chain(by_operator("microsoft")?.into_values())
        .collect())
}

/// Returns how many passed, and checks that none failed.
fn run<'a>(
    device: &Device,
    options: &[&str],
    folders: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<usize> {
    let output = program(device)
        .arg("test")
        .args(options)
        .args(folders)
        .output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    let (passed, others): (Vec<&str>, Vec<&str>) =
        text.lines().partition(|line| line.starts_with("pass "));
    assert!(
        output.status.success() && text.contains(" failed:0\n"),
        "{}",
        others.join("\n")
    );
    Ok(passed.len())
}

fn one_passes_for_each_operator(device: &Device) -> Result<()> {
    let (standard, theirs) = (by_operator("node")?, by_operator("microsoft")?);
    let mut untested = supported_operators();
    untested.retain(|&name| !standard.contains_key(name) && !theirs.contains_key(name));
    untested.retain(|&name| !TESTED_HERE.split(' ').any(|own| own == name));
    assert_eq!(untested, [""; 0]);
    let folders: BTreeSet<PathBuf> = standard.into_values().collect();
    assert_eq!(run(device, &[], &folders)?, folders.len());
    Ok(())
}

fn those_of_onnx_runtime_pass(device: &Device) -> Result<()> {
    let all = folders("microsoft")?;
    assert_eq!(run(device, &["--atol", "1e-5"], &all)?, all.len());
    Ok(())
}

fn all_pass_or_are_refused(device: &Device) -> Result<()> {
    let (inexact, others): (Vec<_>, Vec<_>) = folders("node")?
        .into_iter()
        .partition(|own| is_inexact(own));
    assert_eq!(run(device, &["--atol", "1e-6"], &inexact)?, INEXACT.len());
    let passed = run(device, &[], &others)?;
    assert!(passed >= 1700, "only {passed} passed");
    Ok(())
}

/// With `XPU_UPDATE_DOCS` set, it writes the table.
fn the_manual_lists_the_operators(_: &Device) -> Result<()> {
    const MARK: &str = "<!-- operators -->\n";
    let mut domains: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for operator in supported_operators() {
        let (domain, name) = operator.rsplit_once('.').unwrap_or(("ai.onnx", operator));
        domains.entry(domain).or_default().push(name);
    }
    let mut table = String::from("| Domain | Operators |\n|-|-|\n");
    for (domain, names) in domains {
        table += &format!("| `{domain}` | {} |\n", names.join(", "));
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/onnx.md");
    let page = fs::read_to_string(&path)?.replace("\r\n", "\n");
    let [before, listed, after] = page.split(MARK).collect::<Vec<_>>()[..] else {
        panic!("the page needs two marks");
    };
    match env::var_os("XPU_UPDATE_DOCS") {
        Some(_) => fs::write(path, [before, &table, after].join(MARK))?,
        None => assert_eq!(listed, table, "set XPU_UPDATE_DOCS to write the table"),
    }
    Ok(())
}
