//! What the report says about the machine, and what it keeps to itself.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::paths;

/// The starts of the variables that change what a run does. Others may hold secrets.
const SETTINGS: [&str; 14] = [
    "IGC_",
    "NEOReadDebugKeys",
    "OCL_ICD_",
    "ONEAPI_DEVICE_SELECTOR",
    "ONEDNN_",
    "POCL_DEVICES",
    "RUSTICL_",
    "XPU_ALLOCATOR",
    "XPU_AUTOTUNE",
    "XPU_COMMAND_BUFFERS",
    "XPU_COPY_ENGINE",
    "XPU_SELF_CHECK",
    "XPU_TEST_PROFILE",
    "ZE_",
];

/// Names and values. What cannot be found out is left out.
pub(super) fn facts() -> Vec<(String, String)> {
    let commit = ["describe", "--always", "--dirty"];
    let known = [
        ("xpu", Some(env!("CARGO_PKG_VERSION").to_owned())),
        ("Commit", answer("git", &commit)),
        ("Rust", answer("rustc", &["--version"])),
        ("System", field("/etc/os-release", "PRETTY_NAME", '=')),
        ("Kernel", answer("uname", &["-srm"])),
        ("Processor", field("/proc/cpuinfo", "model name", ':')),
        ("Memory", field("/proc/meminfo", "MemTotal", ':')),
    ];
    let known = known
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)));
    known.chain(render_nodes()).chain(settings()).collect()
}

fn answer(program: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new(program);
    if paths::root().exists() {
        command.current_dir(paths::root());
    }
    let output = command.args(arguments).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.trim().to_owned())
}

fn field(file: impl AsRef<Path>, name: &str, separator: char) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(separator));
    let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().trim_matches('"').to_owned())
}

/// Each GPU's PCI id and its driver in the kernel, such as `i915` or `xe`.
fn render_nodes() -> Vec<(String, String)> {
    let describe = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let about = |key| field(entry.path().join("device/uevent"), key, '=');
        let value = format!("{} on {}", about("DRIVER")?, about("PCI_ID")?);
        name.starts_with("renderD").then_some((name, value))
    };
    let entries = fs::read_dir("/sys/class/drm").into_iter().flatten();
    let mut nodes: Vec<_> = entries.flatten().filter_map(describe).collect();
    nodes.sort();
    nodes
}

fn settings() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        let matters = SETTINGS.iter().any(|start| name.starts_with(start));
        matters.then(|| (name, value.to_string_lossy().into_owned()))
    })
}

/// Folders whose paths may name the user, each with what stands for it in the report.
pub(super) fn private_paths(output: &Path) -> Vec<(String, &'static str)> {
    let folders = [
        (env::home_dir(), "~"),
        (Some(paths::root().to_owned()), "CHECKOUT"),
        (Some(paths::target()), "TARGET"),
        (Some(output.to_owned()), "OUTPUT"),
    ];
    let mut paths = Vec::new();
    for (folder, name) in folders {
        // A program may print a path with its symbolic links resolved.
        let resolved = folder.as_ref().and_then(|it| it.canonicalize().ok());
        for path in [folder, resolved].into_iter().flatten() {
            let path = path.to_string_lossy().trim_end_matches('/').to_owned();
            paths.push((path, name));
        }
    }
    paths
}
