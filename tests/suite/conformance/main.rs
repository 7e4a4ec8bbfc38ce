//! Seeded random problems for each primitive against libdnnl, and random graphs against the host.

mod xe;

use std::{fs, process::ExitCode};

use anyhow::ensure;
use xpu_check::{Report, Settings};
use xpu_core::Device;
use xpu_tests::{Case, Result, cases};

fn check(device: &Device, driver: &str, arguments: &str, settings: &Settings) -> Result<Report> {
    let arguments: Vec<String> = arguments.split_whitespace().map(str::to_owned).collect();
    xpu_check::run(device, driver, &arguments, settings, &mut |_| {})
}

/// A failure prints the arguments that `cargo xtask check` runs it with.
fn all_pass(report: &Report) -> Result<()> {
    let lines = [&report.failed[..], &report.skipped].concat();
    ensure!(
        report.passed > 0 && lines.is_empty(),
        "{}\n{report}",
        lines.join("\n")
    );
    Ok(())
}

fn random(device: &Device, driver: &str) -> Result<()> {
    // Building kernels takes nearly all the time, so each profile draws a few problems of its own.
    // One with and one without the twin have the same compiler, and share their kernels in CI.
    let profile = xpu_tests::profile().unwrap_or_default();
    let profile = profile.trim_end_matches("-alone");
    let count = match (xpu_tests::is_brief(), xpu_tests::executes()) {
        (true, _) => 1,
        (false, false) => 2,
        (false, true) => 4,
    };
    let settings = Settings {
        seed: profile.bytes().map(u64::from).sum(),
        random: 0..if driver == "graphs" { 2 * count } else { count },
        tiny: xpu_tests::is_slow(device),
        compare: xpu_tests::executes(),
        ..Settings::default()
    };
    all_pass(&check(device, driver, "", &settings)?)
}

/// One random problem with a sum of millions of terms.
fn long(device: &Device, driver: &str) -> Result<()> {
    let profile = xpu_tests::profile().unwrap_or_default();
    let settings = Settings {
        seed: profile.bytes().map(u64::from).sum(),
        random: 0..1,
        long: true,
        ..Settings::default()
    };
    all_pass(&check(device, driver, "", &settings)?)
}

/// Every kind of hard data, on one problem for each primitive so that little is built.
fn hard_data(device: &Device) -> Result<()> {
    for (driver, problem) in [
        ("matmul", "9x300:300x16"),
        ("deconv", "mb1ic24oc8iw9kw8sw4pw2"),
        ("resampling", "--alg=linear mb1ic8ih5oh12"),
        ("softmax", "--alg=softmax,logsoftmax 24x37"),
        ("lnorm", "--flags=CH --eps=1e-5,1e-38 24x37"),
        ("reduction", "--alg=sum,mean,norm_lp_sum --p=2 24x37:24x1"),
        ("pool", "--alg=avg_np mb1ic16iw9kw4pw2"),
        ("binary", "--alg=div 24x37:24x37"),
        (
            "eltwise",
            "--alg=exp,log,tanh,gelu_erf,mish,soft_relu,pow --alpha=2.5 --beta=1.5 999",
        ),
        (
            "sdpa",
            "--mask-type=buffer --scale=,-1e25 9x16:16x140:140x16",
        ),
    ] {
        let arguments = format!("--data=constant,offset,huge,tiny,mixed,whole {problem}");
        all_pass(&check(device, driver, &arguments, &Settings::default())?)?;
    }
    Ok(())
}

/// A profile's few random problems may leave a cell out.
fn every_recurrent_cell_in_every_direction(device: &Device) -> Result<()> {
    let arguments = "--alg=VANILLA_RNN,VANILLA_LSTM,VANILLA_GRU,LBR_GRU --with-peephole=true \
                     --direction=left2right,right2left,concat t5mb2slc7sic19";
    all_pass(&check(device, "rnn", arguments, &Settings::default())?)
}

/// Each integer kernel, on sizes that end inside a tile. Random problems may not draw any of them.
fn integer_products(device: &Device) -> Result<()> {
    let options = "--dispatch=,gpu --dt=u8:s8:s32 --bia-dt=undef --offset=16 \
                   --attr-zero-points=src:common:131:u8+wei:per_oc:s8";
    let rows = if xpu_tests::is_slow(device) { 3 } else { 101 };
    let settings = Settings {
        compare: xpu_tests::executes(),
        ..Settings::default()
    };
    for (driver, problems) in [
        ("matmul", format!("{rows}x70:70x133")),
        (
            "conv",
            format!("g2mb1ic6oc10ih{rows}kh3ph1iw4kw2sw2 g5mb1ic5oc5ih{rows}kh3ph1iw2kw2"),
        ),
    ] {
        all_pass(&check(
            device,
            driver,
            &format!("{options} {problems}"),
            &settings,
        )?)?;
    }
    Ok(())
}

/// Each problem also compares the size of both descriptors with libdnnl's.
fn random_tags_agree_with_libdnnl(device: &Device) -> Result<()> {
    let settings = Settings {
        random: 0..150,
        ..Settings::default()
    };
    let one_kernel = "--dt=f32 --attr-scales= --strides= --dispatch=general";
    all_pass(&check(device, "reorder", one_kernel, &settings)?)
}

/// The first graphs of a family.
fn graphs(device: &Device, family: &str, count: u64) -> Result<()> {
    let profile = xpu_tests::profile().unwrap_or_default();
    let settings = Settings {
        seed: profile.bytes().map(u64::from).sum(),
        random: 0..count,
        tiny: xpu_tests::is_slow(device),
        ..Settings::default()
    };
    all_pass(&check(device, "graphs", family, &settings)?)
}

fn graphs_over_tens_of_millions(device: &Device) -> Result<()> {
    graphs(device, "long", 3)
}

fn graphs_with_every_kind_of_step(device: &Device) -> Result<()> {
    graphs(device, "each", xpu_check::GRAPHS_FOR_EACH_STEP)
}

fn graphs_with_states(device: &Device) -> Result<()> {
    graphs(device, "state", 3)
}

fn graphs_with_small_products(device: &Device) -> Result<()> {
    graphs(device, "decoder", 3)
}

fn graphs_that_once_failed(device: &Device) -> Result<()> {
    all_pass(&check(
        device,
        "graphs",
        "regressions",
        &Settings::default(),
    )?)
}

fn a_wrong_element_is_caught(device: &Device) -> Result<()> {
    let corrupt = Settings {
        corrupt: true,
        ..Settings::default()
    };
    for (driver, problem) in [
        ("reorder", "--dispatch=general --dtag=aB4b 3x5"),
        ("softmax", "3x17"),
    ] {
        all_pass(&check(device, driver, problem, &Settings::default())?)?;
        let report = check(device, driver, problem, &corrupt)?;
        assert_eq!(report.to_string(), "tests:1 passed:0 skipped:0 failed:1");
        assert!(report.failed[0].contains("1 of "), "{}", report.failed[0]);
    }
    let graph = Settings {
        random: 0..1,
        tiny: true,
        ..corrupt
    };
    assert!(check(device, "graphs", "", &graph)?.failed[0].contains("are wrong"));
    Ok(())
}

fn a_batch_file_is_reported_by_line(device: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("my list");
    fs::write(
        &file,
        "# shapes\r\n 3x17_n\"good\" \r\n3y17\r\n--dir=BWD_D 3x17\r\n",
    )?;
    let arguments = [format!("--batch={}", file.display())];
    let report = xpu_check::run(
        device,
        "softmax",
        &arguments,
        &Settings::default(),
        &mut |_| {},
    )?;
    assert_eq!(report.to_string(), "tests:3 passed:1 skipped:1 failed:1");
    assert!(
        report.failed[0].contains("my list:3: cannot parse `3y17`"),
        "{}",
        report.failed[0]
    );
    Ok(())
}

/// The shims compute on `intel-cpu`, so they would only repeat it.
fn has_own_compiler(_: &Device) -> bool {
    !xpu_tests::profile().is_some_and(|name| name.starts_with("ze-shim"))
}

const QUICK: &str = "a quick compiler, or Oclgrind";

/// Of CI's profiles, two take every family of graphs: a quick one, and one that finds bad accesses.
fn has_time_for_more_graphs(_: &Device) -> bool {
    xpu_tests::profile().is_none_or(|name| ["intel-cpu", "oclgrind"].contains(&&*name))
}

fn main() -> ExitCode {
    let drivers = xpu_check::drivers().chain(["graphs"]);
    let random = drivers.map(|driver| {
        Case::new(format!("random::{driver}"), move |device| {
            random(device, driver)
        })
        .builds_only()
    });
    let long = [
        "matmul",
        "conv",
        "pool",
        "softmax",
        "lnorm",
        "reduction",
        "sdpa",
    ]
    .map(|driver| {
        Case::new(format!("long::{driver}"), move |device| {
            long(device, driver)
        })
        .large()
        .costly()
        .needs("a compiler of its own", has_own_compiler)
    });
    xpu_tests::run([
        random.collect(),
        long.into(),
        xe::cases(),
        cases![
            hard_data
                .large()
                .costly()
                .needs("a compiler of its own", has_own_compiler),
            every_recurrent_cell_in_every_direction.large().costly(),
            integer_products.builds_only(),
            random_tags_agree_with_libdnnl.large().costly(),
            graphs_over_tens_of_millions.large().costly(),
            graphs_with_every_kind_of_step.needs(QUICK, has_time_for_more_graphs),
            graphs_with_states.needs(QUICK, has_time_for_more_graphs),
            graphs_with_small_products.needs(QUICK, has_time_for_more_graphs),
            graphs_that_once_failed.large().costly(),
            a_wrong_element_is_caught,
            a_batch_file_is_reported_by_line
        ],
    ])
}
