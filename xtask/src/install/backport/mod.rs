//! Lets libraries built for a newer Debian load on this system.
//!
//! They ask glibc and libstdc++ for symbol versions that an older system lacks, such as
//! `GLIBC_2.38`, and the dynamic linker refuses them. A second glibc cannot share a process with the
//! first. But only a few small functions are really missing, so the libraries are relinked to a
//! stand-in that has those, and takes the rest from the system. The stand-in declares no symbol
//! versions, so none is checked against it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::Run;

const STAND_IN: &str = "libxpu_stand_in.so";

/// Relinks every library in `folder`, and puts the stand-in beside them.
pub(super) fn relink(folder: &Path, patchelf: &Path) -> Result<()> {
    let mut libraries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            libraries.push(entry.path());
        }
    }
    fs::write(folder.join("stand_in.c"), include_str!("stand_in.c"))?;
    Command::new("cc")
        .args(["-shared", "-fPIC", "-std=c11", "-Wall", "stand_in.c"])
        .args(["-l:libstdc++.so.6", "-o", STAND_IN])
        .current_dir(folder)
        .run()?;
    for library in &libraries {
        Command::new(patchelf)
            .args(["--replace-needed", "libc.so.6", STAND_IN])
            .args(["--replace-needed", "libstdc++.so.6", STAND_IN])
            .arg(library)
            .run()?;
        ensure_nothing_is_missing(library, folder)?;
    }
    Ok(())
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
