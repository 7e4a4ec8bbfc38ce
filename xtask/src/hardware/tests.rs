//! Whole runs, on scripts that stand for the programs and fail in every way.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

use tempfile::TempDir;

use super::{Options, run};
use crate::process::Run;

const INFO: &str = "echo '0  GPU  Card ``` <img src=x>'";

const SUITE: &str = r#"
case "$1 $2" in
--list*) printf '%s: test\n' fails crashes hangs vanishes compares 'wide (needs fp64)' passes ;;
*fails) echo "wrong sum in $HOME/private"; exit 101 ;;
*crashes) echo 'last words' >&2; kill -SEGV $$ ;;
*hangs) sleep 600 & echo $! > ../sleeper; cp ../out/report.md ../halfway.md; wait ;;
*vanishes) ;;
*compares) echo 'the reference is oneDNN 2: no such file'; exit 101 ;;
*passes) echo 'test result: ok. 1 passed; 0 failed' ;;
esac"#;

const BENCH: &str = r#"
row() {
    echo 'a [driver] talks [1]'
    echo "[{\"name\": \"$1\", \"device\": \"A|B\", \"ours\": $2, \"unit\": \"$3\","
    echo "  \"peer\": $4, \"peer_name\": \"other\"}]"
}
case "$*" in
*--list) printf '%s\n' peak-copy peak-matrix aborts silent softmax hgemm launch ;;
'--dry-run =hgemm')
    [ "$ONEDNN_VERBOSE" = 1 ] || exit 1
    echo 'onednn_verbose,v1,primitive,self-check,gemm 32x64 bf16,f32,passed'
    echo 'onednn_verbose,v1,primitive,self-check,attention 8x8,failed,row 1, column 2' ;;
--dry-run*) ;;
=peak-copy*) row peak-copy 300 GB/s 400 ;;
=peak-matrix*) row peak-matrix/xmx-16 100 TFLOP/s 10 ;;
=aborts*) kill -ABRT $$ ;;
=softmax*) row softmax 100 GB/s null ;;
=hgemm*) row hgemm 60 TFLOP/s 80 ;;
=launch*) row launch 5 µs null ;;
esac"#;

struct Outcome {
    folder: TempDir,
    status: ExitCode,
    report: String,
}

impl Outcome {
    fn of(scripts: &[(&str, &str)], filter: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("tests")).unwrap();
        for (name, script) in scripts {
            // Another process writes it. If this one did, a child that another test starts could
            // inherit the open file, and Linux does not execute a file that is open for writing.
            let write = r#"printf '#!/bin/sh\nulimit -c 0\n%s\n' "$1" > "$0" && chmod +x "$0""#;
            Command::new("sh")
                .args(["-c", write, name, script])
                .current_dir(&folder)
                .run()
                .unwrap();
        }
        let output = folder.path().join("out");
        let options = Options {
            filter: filter.iter().map(|term| (*term).to_owned()).collect(),
            limit: 2,
            binaries: Some(folder.path().to_owned()),
            output: Some(output.clone()),
        };
        Self {
            status: run(&options).unwrap(),
            report: fs::read_to_string(output.join("report.md")).unwrap(),
            folder,
        }
    }

    #[track_caller]
    fn assert_has(&self, parts: &[&str]) {
        for part in parts {
            assert!(self.report.contains(part), "no {part} in\n{}", self.report);
        }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap()
    }
}

const ALL: [(&str, &str); 4] = [
    ("example-info", INFO),
    ("tests/a", "echo 'no library'; exit 127"),
    ("tests/b", SUITE),
    ("xpu-bench", BENCH),
];

#[test]
fn a_run_goes_on_past_every_kind_of_fault() {
    let outcome = Outcome::of(&ALL, &[]);
    assert_eq!(outcome.status, ExitCode::FAILURE);
    outcome.assert_has(&[
        "report\n\n14 passed, 4 failed, 2 crashed, 1 hung, 2 not run. Self-checks: 1 passed, 1 failed.",
        "````text\n0  GPU  Card ``` <img src=x>\n````",
        "| `b` | 1 | 2 | 1 | 1 | 2 |",
        "### `a: listing its cases` failed",
        "### `b: fails` failed\n\n```text\nwrong sum in ~/private\n",
        "### `b: crashes` crashed with `signal: 11",
        "last words",
        "### `b: hangs` hung",
        "### `b: vanishes` failed",
        "### `benchmarks: aborts` crashed",
        "### `benchmarks: silent` failed",
        "| `needs fp64` | 1 | `wide` |",
        "| `needs libdnnl 2` | 1 | `compares` |",
        "| `gemm 32x64 bf16,f32` | passed |",
        "| `attention 8x8` | **failed**: `row 1, column 2` |",
        "Copy rate: 400 GB/s. Matrix peak: 100 TFLOP/s. f32 peak: 10.0 TFLOP/s.",
        "| `softmax` | 100 `GB/s` | 25.0% |  |  |  |",
        "| `hgemm` | 60.0 `TFLOP/s` |  | 60.0% | 600.0% | 80.0 by `other` |",
        "| `launch` | 5.00 `µs` |  |  |  |  |",
    ]);

    let halfway = outcome.read("halfway.md");
    assert!(halfway.contains("did not finish") && halfway.contains("`b: crashes`"));
    // Where nothing reaps orphans, a killed one stays as a zombie.
    let sleeper = Path::new("/proc").join(outcome.read("sleeper").trim());
    let status = fs::read_to_string(sleeper.join("status"));
    assert!(!status.is_ok_and(|status| !status.contains("zombie")));
}

#[test]
fn a_missing_reference_is_no_fault_but_a_failed_self_check_is() {
    let scripts = [ALL[0], ALL[2], ALL[3]];
    let outcome = Outcome::of(&scripts, &["compares", "passes", "softmax"]);
    assert_eq!(outcome.status, ExitCode::SUCCESS);
    outcome.assert_has(&["| `b` | 1 | 0 | 0 | 0 | 1 |", "25.0%"]);

    let outcome = Outcome::of(&scripts, &["hgemm"]);
    assert_eq!(outcome.status, ExitCode::FAILURE);
    outcome.assert_has(&["0 failed, 0 crashed, 0 hung"]);

    let outcome = Outcome::of(&scripts, &["misspelt"]);
    assert_eq!(outcome.status, ExitCode::FAILURE);
    outcome.assert_has(&["no case or benchmark matches misspelt"]);
}

#[test]
fn a_stuck_device_costs_three_time_limits_for_a_suite() {
    let stuck = "[ $1 = --list ] || exec sleep 600; printf '%s: test\\n' a b c d e";
    let outcome = Outcome::of(&[ALL[0], ("tests/stuck", stuck), ALL[3]], &["stuck"]);
    outcome.assert_has(&[
        "| `stuck` | 0 | 0 | 0 | 3 | 2 |",
        "| `follows 3 hangs in a row` | 2 | `d` |",
        "Copy rate: 400 GB/s",
    ]);
}

#[test]
fn a_row_has_no_share_of_a_peak_that_failed() {
    let bench = BENCH.replace("=peak-copy*)", "=peak-copy*) exit 1;");
    let outcome = Outcome::of(&[ALL[0], ("xpu-bench", &bench)], &["softmax"]);
    outcome.assert_has(&["Copy rate: not measured.", "| `softmax` | 100 `GB/s` | ? |"]);
}

#[test]
fn without_a_device_the_report_says_why() {
    let info = "echo 'no XPU device: install a driver' >&2; exit 1";
    let outcome = Outcome::of(&[("example-info", info), ALL[2], ALL[3]], &[]);
    assert_eq!(outcome.status, ExitCode::FAILURE);
    outcome.assert_has(&["0 passed, 1 failed", "No device was", "install a driver"]);
}
