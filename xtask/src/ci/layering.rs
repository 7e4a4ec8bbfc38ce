//! The order of the crates, and of the modules in each.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::cycles;
use crate::process::{Run, cargo};

/// The published crates, each with the workspace crates that it may depend on.
const LAYERS: [(&str, &[&str]); 5] = [
    ("xpu-sys", &[]),
    ("xpu-core", &["xpu-sys"]),
    ("xpu-onednn", &["xpu-core"]),
    ("xpu-codegen", &["xpu-core", "xpu-onednn"]),
    ("xpu-onnx", &["xpu-codegen"]),
];

pub(crate) fn check() -> Result<()> {
    let metadata: Value =
        serde_json::from_str(&cargo("metadata --no-deps --format-version 1").read()?)?;
    let mut faults = Vec::new();
    for package in list(&metadata["packages"]) {
        faults.extend(forbidden_dependencies(package));
        for target in list(&package["targets"]) {
            let source = target["src_path"]
                .as_str()
                .context("a target has no source file")?;
            faults.extend(cycles::find(Path::new(source))?);
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

fn list(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn forbidden_dependencies(package: &Value) -> Vec<String> {
    let name = &package["name"];
    let Some((_, allowed)) = LAYERS.iter().find(|(layer, _)| name == layer) else {
        let is_published = package["publish"].is_null();
        return Vec::from_iter(is_published.then(|| format!("{name} is published but no layer")));
    };
    list(&package["dependencies"])
        .filter(|dependency| dependency["path"].is_string() && dependency["kind"] != "dev")
        .filter(|dependency| !allowed.iter().any(|allowed| dependency["name"] == *allowed))
        .map(|dependency| format!("{name} must not depend on {}", dependency["name"]))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_core_may_use_the_raw_bindings() {
        let package =
            |name| json!({"name": name, "dependencies": [{"name": "xpu-sys", "path": "."}]});
        assert!(forbidden_dependencies(&package("xpu-core")).is_empty());
        assert_eq!(
            forbidden_dependencies(&package("xpu-onednn")),
            [r#""xpu-onednn" must not depend on "xpu-sys""#]
        );
    }
}
