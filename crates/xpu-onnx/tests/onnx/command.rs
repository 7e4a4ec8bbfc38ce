//! The `xpu-onnx` command.

use std::fs;
use std::path::Path;
use std::process::Command;

use xpu_onnx::Device;
use xpu_tests::{Case, Result, cases};

use crate::net::{FLOAT, Net, floats};
use crate::sizes;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        inspect,
        a_size_is_fixed_only_if_asked,
        released_flags_stay,
        run_reads_and_writes_npy,
        bench,
        test_counts_what_passes_and_what_does_not
    ]
}

pub(crate) fn program(device: &Device) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xpu-onnx"));
    command.env(
        "ONEAPI_DEVICE_SELECTOR",
        format!("*:{}", device.global_index()),
    );
    command
}

/// Checks the status, and that these texts were printed.
#[track_caller]
fn check(device: &Device, folder: &Path, arguments: &str, status: i32, parts: &[&str]) {
    let output = program(device)
        .args(arguments.split(' '))
        .current_dir(folder)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let has_all = parts.iter().all(|part| text.contains(part));
    assert!(
        output.status.code() == Some(status) && has_all,
        "{arguments}: {}\n{text}",
        output.status
    );
}

fn inspect(device: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, strange) = (
        folder.path(),
        sizes::heads().outputs("a,c").nodes("a = Foo x; c = Bar x"),
    );
    fs::write(path.join("heads.onnx"), sizes::heads().file())?;
    fs::write(path.join("strange.onnx"), strange.file())?;
    let listed = [
        "x: f32[batch, tokens, 4]",
        "2 Gather",
        "unsupported: nothing",
        "launch 0:",
        "launches: 1 in 1 graph",
    ];
    check(device, path, "inspect heads.onnx", 0, &listed);
    check(
        device,
        path,
        "inspect strange.onnx",
        1,
        &["Foo node \"a\"", "Bar node \"c\""],
    );
    check(
        device,
        path,
        "inspect absent.onnx",
        1,
        &["cannot read absent.onnx"],
    );
    Ok(())
}

fn a_size_is_fixed_only_if_asked(device: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path();
    // The slice keeps all of a short input, and 9 elements of a long one.
    let net = Net::new().input("x", FLOAT, "len").outputs("y");
    fs::write(
        path.join("m.onnx"),
        net.nodes("s = Slice x [0] [9]; y = Neg s").file(),
    )?;
    for (arguments, status, part) in [
        ("inspect m.onnx", 0, "writes 36 bytes"),
        ("inspect m.onnx --dim len=5", 0, "writes 4*len bytes"),
        ("inspect m.onnx --dim len=5 --fixed", 0, "writes 20 bytes"),
        ("build m.onnx --dim len=5 --fixed", 0, "built 1 launch"),
        ("build m.onnx --dim n=5", 1, "they have [\"len\"]"),
        ("build m.onnx --fixed", 2, "--dim <NAME=N>"),
        (
            "bench --input x=x.npy m.onnx",
            2,
            "put the model before --input",
        ),
    ] {
        check(device, path, arguments, status, &[part]);
    }
    Ok(())
}

/// Each line of a release's list is a subcommand, and an argument as its `--help` spells it.
fn released_flags_stay(device: &Device) -> Result<()> {
    let released = include_str!("../../../../tests/released/0.1.1/command/xpu-onnx.txt");
    let lines = released.lines().filter_map(|line| line.split_once(' '));
    let lines: Vec<_> = lines.collect();
    assert_eq!(lines.len(), released.lines().count());
    for group in lines.chunk_by(|a, b| a.0 == b.0) {
        let subcommand = group[0].0;
        let help = program(device).args([subcommand, "--help"]).output()?;
        let help = String::from_utf8(help.stdout)?;
        let listed = help
            .lines()
            .filter_map(|line| line.trim().split("  ").next());
        let listed: Vec<_> = listed.collect();
        for (_, argument) in group {
            assert!(
                listed.contains(argument),
                "{subcommand} lost {argument}:\n{help}"
            );
        }
    }
    Ok(())
}

fn npy(description: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{description}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn run_reads_and_writes_npy(device: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, net) = (
        folder.path(),
        Net::new().input("x", FLOAT, "n,3").outputs("../a/y,.._a_Y"),
    );
    fs::write(
        path.join("m.onnx"),
        net.nodes("../a/y = Neg x; .._a_Y = Greater x 2.5").file(),
    )?;
    // Big-endian doubles, column by column.
    let data = [0.0f64, 3.0, 1.0, 4.0, 2.0, 5.0]
        .map(f64::to_be_bytes)
        .concat();
    fs::write(path.join("x.npy"), npy(">f8", "True", "(2, 3)", &data))?;
    check(
        device,
        path,
        "run m.onnx --input x=x.npy --output out",
        0,
        &["../a/y: f32[2, 3] in out"],
    );
    let written = fs::read(path.join("out/.._a_y.npy"))?;
    assert!(written.ends_with(bytemuck::cast_slice(&[
        -0.0f32, -1.0, -2.0, -3.0, -4.0, -5.0
    ])));
    assert!(fs::read(path.join("out/.._a_Y-1.npy"))?.ends_with(&[0, 0, 0, 1, 1, 1]));
    check(
        device,
        path,
        "run m.onnx --input x=out/.._a_y.npy --output again",
        0,
        &["f32[2, 3]"],
    );

    fs::write(
        path.join("short.npy"),
        npy("<f4", "False", "(9000000000, 3)", &data),
    )?;
    check(
        device,
        path,
        "run m.onnx --input x=short.npy --output out",
        1,
        &["short.npy: it is cut off"],
    );
    check(
        device,
        path,
        "run m.onnx --input x=m.onnx --output out",
        1,
        &["not a .npy file"],
    );
    check(
        device,
        path,
        "run m.onnx --output out",
        1,
        &["input x: f32[n, 3] is missing"],
    );
    Ok(())
}

fn bench(device: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path();
    fs::write(path.join("m.onnx"), sizes::heads().file())?;
    let lines = [
        "input x: f32[1, 50, 4]",
        "load: ",
        "compile: ",
        "\nrun: ",
        "1x k0",
    ];
    check(
        device,
        path,
        "bench m.onnx --dim tokens=50 --dtype F16 --trace t.json",
        0,
        &lines,
    );
    assert!(fs::read_to_string(path.join("t.json"))?.contains("k0"));
    check(
        device,
        path,
        "bench m.onnx --dim token=50",
        1,
        &["they have [\"batch\", \"tokens\"]"],
    );
    Ok(())
}

fn test_counts_what_passes_and_what_does_not(device: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path();
    let all = [
        ("good", "Neg", -2.0),
        ("near", "Neg", -2.01),
        ("nan", "Neg", f32::NAN),
        ("odd", "Foo", 0.0),
    ];
    for (name, operator, expected) in all {
        let (case, net) = (
            path.join("all").join(name),
            Net::new().input("x", FLOAT, "1").outputs("y"),
        );
        fs::create_dir_all(case.join("test_data_set_0"))?;
        fs::write(
            case.join("model.onnx"),
            net.nodes(&format!("y = {operator} x")).file(),
        )?;
        fs::write(
            case.join("test_data_set_0/input_0.pb"),
            floats("", &[1], &[2.0]),
        )?;
        fs::write(
            case.join("test_data_set_0/output_0.pb"),
            floats("y", &[1], &[expected]),
        )?;
    }
    let lines = [
        "is -2.0, not -2.01",
        "Foo node \"y\"",
        "tests:4 passed:1 skipped:1 failed:2\n",
    ];
    check(device, path, "test all", 1, &lines);
    check(
        device,
        path,
        "test --rtol 0.01 all/near all/odd",
        0,
        &["tests:2 passed:1 skipped:1 failed:0\n"],
    );
    fs::remove_file(path.join("all/good/test_data_set_0/output_0.pb"))?;
    check(
        device,
        path,
        "test all/good absent",
        1,
        &["cannot read output_0.pb", "failed:2\n"],
    );
    Ok(())
}
