//! Where things are.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The published crates, each of which may depend only on those before it.
pub(crate) const CRATES: [&str; 5] = [
    "xpu-sys",
    "xpu-core",
    "xpu-onednn",
    "xpu-codegen",
    "xpu-onnx",
];

/// The checkout's root.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lies in the checkout")
}

/// The folder for everything that xtask writes.
pub(crate) fn target() -> PathBuf {
    from_variable("CARGO_TARGET_DIR").unwrap_or_else(|| root().join("target"))
}

/// The folder that drivers and test tools are installed in, with symbolic links resolved.
///
/// An installation is redone when its path changes, so checkouts that link to one shared folder
/// must all spell it alike.
pub(crate) fn tools() -> PathBuf {
    let folder = from_variable("XPU_TOOLS_DIR").unwrap_or_else(|| target().join("tools"));
    // If it cannot be made, the first installation says why.
    fs::create_dir_all(&folder)
        .and_then(|()| folder.canonicalize())
        .unwrap_or(folder)
}

fn from_variable(name: &str) -> Option<PathBuf> {
    // An empty value is refused by `absolute`, and so counts as unset.
    std::path::absolute(env::var_os(name)?).ok()
}
