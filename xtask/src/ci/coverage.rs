//! Checks that a case which one profile leaves to `--full` runs on another.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

/// What the harness says that such a case needs.
const LEFT_OUT: &str = "(needs `cargo xtask ci --full`)";

/// Cases, each after the name of its binary.
#[derive(Default)]
pub(super) struct Coverage {
    ran: BTreeSet<String>,
    left_out: BTreeSet<String>,
}

impl Coverage {
    /// Notes the lines `test CASE::DEVICE` in what `binary` printed.
    pub(super) fn read(&mut self, binary: &str, output: &str) {
        for line in output.lines().filter_map(|line| line.strip_prefix("test ")) {
            let (name, rest) = line.split_once(' ').unwrap_or((line, ""));
            let Some((case, _device)) = name.rsplit_once("::") else {
                continue;
            };
            if rest.starts_with(LEFT_OUT) {
                self.left_out.insert(format!("{binary} {case}"));
            } else if !rest.starts_with("(needs ") {
                self.ran.insert(format!("{binary} {case}"));
            }
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let lost: Vec<_> = self.left_out.difference(&self.ran).collect();
        ensure!(
            lost.is_empty(),
            "these cases run only with `--full`, so they must not be costly: {lost:?}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_that_is_left_out_must_run_elsewhere() {
        let mut coverage = Coverage::default();
        let left_out = "test sums::long::pthread_0 (needs `cargo xtask ci --full`) ... ignored";
        coverage.read("onednn", left_out);
        coverage.read(
            "onednn",
            "test sums::long::cpu_0 (needs two devices) ... ignored",
        );
        coverage.read("codegen", "test sums::long::cpu_0 ... ok");
        let error = coverage.check().unwrap_err().to_string();
        assert!(error.ends_with(r#"["onednn sums::long"]"#), "{error}");

        coverage.read("onednn", "test sums::long::cpu_0   ... ok");
        coverage.check().unwrap();
    }
}
