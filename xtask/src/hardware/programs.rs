//! Where the programs of a run come from. One that does not build is a finding like any other.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::findings::Section;
use super::session::Session;
use crate::process::{Build, cargo};

const BUILD_LIMIT: Duration = Duration::from_secs(2 * 60 * 60);

pub(super) enum Programs {
    /// By cargo, from this checkout.
    Built,
    InFolder(PathBuf),
}

/// A test program.
pub(super) struct Suite {
    pub(super) name: String,
    pub(super) path: PathBuf,
    /// The folder that it runs in.
    pub(super) package: PathBuf,
}

impl Programs {
    pub(super) fn in_folder(folder: &Path) -> Result<Self> {
        ensure!(folder.is_dir(), "{} is no folder", folder.display());
        Ok(Self::InFolder(std::path::absolute(folder)?))
    }

    /// The program that lists the devices. It builds quickly, so a missing driver shows early.
    pub(super) fn info(&self, session: &mut Session) -> Result<Option<PathBuf>> {
        Ok(match self {
            Self::InFolder(folder) => Some(folder.join("example-info")),
            Self::Built => build(session, "xpu-core", "--package xpu-core --example info")?
                .path("info")
                .ok()
                .map(Path::to_owned),
        })
    }

    pub(super) fn bench(&self, session: &mut Session) -> Result<Option<PathBuf>> {
        Ok(match self {
            Self::InFolder(folder) => Some(folder.join("xpu-bench")),
            Self::Built => build(session, "the benchmark", "--release --package xpu-bench")?
                .path("xpu-bench")
                .ok()
                .map(Path::to_owned),
        })
    }

    pub(super) fn suites(&self, session: &mut Session) -> Result<Vec<Suite>> {
        let mut suites = match self {
            Self::InFolder(folder) => suites_in(&folder.join("tests"))?,
            Self::Built => {
                // Not every feature: with `spirv-validation`, no SPIR-V loads without spirv-val.
                let arguments = "--workspace --exclude xtask --exclude ze-shim --test *";
                let tests = build(session, "the tests", arguments)?.0.into_iter();
                tests
                    .filter(|test| test.is_suite() || test.is_model())
                    .map(|test| Suite {
                        name: test.name,
                        path: test.path,
                        package: test.package,
                    })
                    .collect()
            }
        };
        // The runtime comes first, since its faults explain those of the layers above.
        suites.sort_by_key(|suite| (suite.name != "core", suite.name.clone()));
        Ok(suites)
    }
}

fn suites_in(folder: &Path) -> Result<Vec<Suite>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    fs::read_dir(folder)
        .with_context(|| format!("cannot read {}", folder.display()))?
        .map(|entry| {
            let entry = entry?;
            Ok(Suite {
                name: entry.file_name().to_string_lossy().into_owned(),
                path: entry.path(),
                package: folder.to_owned(),
            })
        })
        .collect()
}

/// Whatever cargo could build of `arguments`.
fn build(session: &mut Session, what: &str, arguments: &str) -> Result<Build> {
    let name = format!("building {what}");
    println!("{name}, which can take some minutes...");
    let mut command = cargo(&format!(
        "build --keep-going --message-format=json-render-diagnostics {arguments}"
    ));
    let mut run = session.watch_for(BUILD_LIMIT, &name, &mut command)?;
    let build = Build::from_messages(&std::mem::take(&mut run.output));

    session.record(Section::SetUp, &name, run.into_verdict())?;
    Ok(build)
}
