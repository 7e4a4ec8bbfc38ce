//! `cargo xtask package`: the crates as a stranger gets them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::environment::Environment;
use crate::install;
use crate::paths::{self, CRATES};
use crate::process::{Run, cargo};
use crate::profile::Profile;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const WINDOWS: &str = "x86_64-pc-windows-msvc";
/// A model of opset 21 with the input `x` and one node, `y = Neg(x)`.
const NEGATION: &[u8] =
    b"\x42\x02\x10\x15\x3a\x17\x0a\x0b\x0a\x01x\x12\x01y\x22\x03Neg\x5a\x03\x0a\x01x\x62\x03\x0a\x01y";

/// Packs the committed tree, uses it from outside in both ways, installs the command, and checks the
/// libraries for Windows.
pub(crate) fn run() -> Result<()> {
    let packages = CRATES.map(|name| format!("--package={name}"));
    // The consumers are the verification.
    cargo("package --locked --no-verify")
        .args(&packages)
        .run()?;
    let outside = tempfile::tempdir()?;
    let mut patches = String::from("[patch.crates-io]\n");
    for name in CRATES {
        let folder = format!("{name}-{VERSION}");
        let archive = paths::target().join(format!("package/{folder}.crate"));
        Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .current_dir(&outside)
            .run()?;
        for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
            ensure!(
                outside.path().join(&folder).join(file).is_file(),
                "{name}'s package lacks {file}"
            );
        }
        patches += &format!("{name} = {{ path = \"../{folder}\" }}\n");
    }

    let mut environment = Environment::outside_profiles()?;
    Profile::IntelCpu.enter(&mut environment, None)?;
    let url = serde_json::to_string(&format!("file://{}", paths::root().display()))?;
    let commit = Command::new("git")
        .args(["rev-parse", "HEAD"])
        .current_dir(paths::root())
        .read()?;
    let from_git = format!("{{ git = {url}, rev = \"{}\" }}", commit.trim());
    consume(
        &outside.path().join("from-packages"),
        &format!("\"={VERSION}\""),
        &patches,
        &environment,
    )?;
    install_command(outside.path(), &environment)?;
    consume(
        &outside.path().join("from-git"),
        &from_git,
        "",
        &environment,
    )?;

    let sysroot = format!("--sysroot\x1f{}", install::rust_std(WINDOWS)?.display());
    // The command is left out: its reader of `.npy` files needs a C compiler for the target.
    cargo(&format!(
        "check --locked --no-default-features --target {WINDOWS}"
    ))
    .args(&packages)
    .env("CARGO_ENCODED_RUSTFLAGS", sysroot)
    .run()?;
    eprintln!(
        "xtask: the packages are in {}",
        paths::target().join("package").display()
    );
    Ok(())
}

/// Runs a program for each crate, which names that crate as its only dependency.
fn consume(workspace: &Path, source: &str, patches: &str, environment: &Environment) -> Result<()> {
    for name in CRATES {
        let folder = workspace.join(format!("uses-{name}"));
        fs::create_dir_all(folder.join("src"))?;
        fs::copy(
            paths::root().join(format!("tests/consumers/{name}.rs")),
            folder.join("src/main.rs"),
        )?;
        let package = format!("[package]\nname = \"uses-{name}\"\nedition = \"2024\"\n");
        fs::write(
            folder.join("Cargo.toml"),
            format!("{package}[dependencies]\n{name} = {source}\n"),
        )?;
    }
    let manifest = format!("[workspace]\nresolver = \"3\"\nmembers = [\"uses-*\"]\n{patches}");
    fs::write(workspace.join("Cargo.toml"), manifest)?;
    CRATES.iter().try_for_each(|name| {
        environment
            .apply(&mut cargo(&format!("run --package uses-{name}")))
            .current_dir(workspace)
            .env("CARGO_TARGET_DIR", consumers_target())
            .run()
    })
}

fn consumers_target() -> PathBuf {
    paths::target().join("consumers")
}

/// Installs the `xpu-onnx` that is unpacked in `outside`, and has it negate two numbers.
fn install_command(outside: &Path, environment: &Environment) -> Result<()> {
    let (package, root) = (format!("xpu-onnx-{VERSION}"), outside.join("installed"));
    let mut install = cargo("install --debug --path");
    install.arg(outside.join(package)).arg("--root").arg(&root);
    for name in CRATES.into_iter().filter(|&name| name != "xpu-onnx") {
        let folder = serde_json::to_string(&outside.join(format!("{name}-{VERSION}")))?;
        install.args(["--config", &format!("patch.crates-io.{name}.path={folder}")]);
    }
    environment
        .apply(&mut install)
        .current_dir(outside)
        .env("CARGO_TARGET_DIR", consumers_target())
        .run()?;

    let bytes = |values: [f32; 2]| values.map(f32::to_le_bytes).concat();
    let header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }\n";
    let length = (header.len() as u16).to_le_bytes();
    let x = [
        &b"\x93NUMPY\x01\x00"[..],
        &length,
        header,
        &bytes([1.0, -2.0]),
    ];
    fs::write(root.join("x.npy"), x.concat())?;
    fs::write(root.join("negation.onnx"), NEGATION)?;
    environment
        .apply(&mut Command::new(root.join("bin/xpu-onnx")))
        .args("run negation.onnx --input x=x.npy --output out".split(' '))
        .current_dir(&root)
        .run()?;
    let y = fs::read(root.join("out/y.npy"))?;
    ensure!(
        y.ends_with(&bytes([-1.0, 2.0])),
        "the installed xpu-onnx negated [1, -2] wrongly, and wrote {}",
        y.escape_ascii()
    );
    Ok(())
}
