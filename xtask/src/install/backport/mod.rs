//! Lets libraries built for a newer Debian load on this system.
//!
//! They ask glibc and libstdc++ for symbol versions that an older system lacks, such as
//! `GLIBC_2.38`, and the dynamic linker refuses them. A second glibc cannot share a process with the
//! first. But only a few small functions are really missing, so the libraries are relinked to a
//! stand-in that has those, and takes the rest from the system. The stand-in declares every symbol
//! version that they ask for.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::Run;

const STAND_IN: &str = "libxpu_stand_in.so";

/// Functions that every glibc has, and to which a later one gave a new version. The first will do.
const REVISED: [&str; 7] = [
    "cfgetispeed",
    "cfgetospeed",
    "cfsetispeed",
    "cfsetospeed",
    "fmod",
    "fmodf",
    "sqrtf",
];

/// Relinks every library in `folder` and below it, and puts the stand-in beside them.
pub(super) fn relink(folder: &Path, patchelf: &Path) -> Result<()> {
    let libraries = files_below(folder)?;
    fs::write(folder.join("stand_in.c"), include_str!("stand_in.c"))?;
    fs::write(folder.join("stand_in.map"), version_script(&libraries)?)?;
    Command::new("cc")
        .args(["-shared", "-fPIC", "-std=c11", "-Wall", "stand_in.c"])
        .args(["-Wl,--no-as-needed", "-l:libstdc++.so.6", "-lm"])
        .args(["-Wl,--version-script=stand_in.map", "-o", STAND_IN])
        .current_dir(folder)
        .run()?;
    for library in &libraries {
        let replaced = ["libc.so.6", "libm.so.6", "libstdc++.so.6"];
        Command::new(patchelf)
            .args(
                replaced
                    .map(|name| ["--replace-needed", name, STAND_IN])
                    .concat(),
            )
            .args(
                REVISED
                    .map(|name| ["--clear-symbol-version", name])
                    .concat(),
            )
            .arg(library)
            .run()?;
    }
    // Only now, since the libraries load one another.
    libraries
        .iter()
        .try_for_each(|library| ensure_nothing_is_missing(library, folder))
}

/// Declares each version of glibc and libstdc++ that `libraries` name, with no symbol in it.
fn version_script(libraries: &[PathBuf]) -> Result<String> {
    let listing = Command::new("readelf")
        .args(["--version-info", "--wide"])
        .args(libraries)
        .env("LC_ALL", "C")
        .read()?;
    let versions: BTreeSet<_> = listing
        .lines()
        .filter_map(|line| line.split_once("Name: ")?.1.split_whitespace().next())
        .filter(|name| name.starts_with("GLIBC") || name.starts_with("CXXABI"))
        .collect();
    Ok(versions
        .iter()
        .map(|name| format!("{name} {{}};\n"))
        .collect())
}

/// Leaves out symbolic links, which are further names of the same libraries.
fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_dir() {
            files.extend(files_below(&entry.path())?);
        } else if kind.is_file() {
            files.push(entry.path());
        }
    }
    Ok(files)
}

/// A later build may need another function. That should fail here, by name, and not in some test.
fn ensure_nothing_is_missing(library: &Path, folder: &Path) -> Result<()> {
    let output = Command::new("ldd")
        .arg("--function-relocs")
        .arg(library)
        .env("LD_LIBRARY_PATH", folder)
        .output()
        .context("cannot start `ldd`")?;
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let missing: Vec<_> = report
        .lines()
        .filter(|line| line.contains("undefined symbol") || line.contains("not found"))
        .collect();
    ensure!(
        output.status.success() && missing.is_empty(),
        "{} needs more than this system and xtask/src/install/backport/stand_in.c have:\n{}",
        library.display(),
        missing.join("\n")
    );
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_missing_function_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let library_calling = |function: &str| {
            let source = format!("int {function}(void); int f(void) {{ return {function}(); }}");
            fs::write(folder.path().join("f.c"), source).unwrap();
            Command::new("cc")
                .args(["-shared", "-fPIC", "f.c", "-o", "libf.so"])
                .current_dir(&folder)
                .run()
                .unwrap();
            ensure_nothing_is_missing(&folder.path().join("libf.so"), folder.path())
        };
        library_calling("getpid").unwrap();
        let error = library_calling("from_a_later_glibc").unwrap_err();
        assert!(error.to_string().contains("from_a_later_glibc"), "{error}");
    }
}
