//! Lets Mesa's OpenCL driver find its files in an unpacked folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::DEBIAN_LIBRARIES;
use crate::process::Run;

pub(crate) const PACKAGE: &str = "mesa-opencl-icd";

/// The library to preload. It is named without its folder, because `LD_PRELOAD` cannot hold a path
/// with a space.
pub(crate) const PRELOAD: &str = "libxpu_redirect.so";

pub(super) fn relocate(folder: &Path) -> Result<()> {
    let libraries = folder.join(DEBIAN_LIBRARIES);
    fs::write(libraries.join("redirect.c"), include_str!("redirect.c"))?;
    let bytes = folder.as_os_str().as_encoded_bytes();
    let escaped: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
    Command::new("cc")
        .args(["-shared", "-fPIC", "-std=c11", "-Wall", "redirect.c"])
        .arg(format!("-DFOLDER=\"{escaped}\""))
        .args(["-o", PRELOAD])
        .current_dir(&libraries)
        .run()?;
    // Clang looks for its headers in `../lib/clang` from its own library, which Debian has moved.
    let beside = folder.join("usr/lib/lib");
    fs::create_dir(&beside)?;
    Command::new("ln")
        .args(["--symbolic", "../clang"])
        .current_dir(beside)
        .run()
}
