//! What Intel's real driver says of each generation of GPU, with and without the OpenCL twin.

use xpu_core::{Backend, BuildOptions, Device};
use xpu_tests::{Case, Result, cases};

use crate::child::{self, Scenario, scenarios};

pub(crate) const NO_OPENCL: &str = "OCL_ICD_VENDORS=/nonexistent/";
/// Lets module format 3 reach the driver, or keeps it away.
const SOURCE_ALLOWED: &str = "ZE_ENABLE_PARAMETER_VALIDATION=0";
const SOURCE_REFUSED: &str = "ZE_ENABLE_PARAMETER_VALIDATION=1";

pub(crate) fn cases() -> Vec<Case> {
    let captures = |_: &Device| !xpu_tests::executes();
    cases![
        the_twin_changes_no_property
            .builds_only()
            .needs("a capture profile", captures)
            .needs("the twin", |_| has_twin())
            .needs("a driver that names its GPU's generation", |device| {
                device.has_extension("ZE_extension_device_ip_version")
            }),
        cores_and_instructions_are_the_generations
            .builds_only()
            .needs("a capture profile", captures),
        every_route_gives_the_large_register_file
            .builds_only()
            .needs("a capture profile", captures)
            .needs("a GPU with a large register file", |_| family() != "tgllp"),
    ]
}

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![Helper print_properties(), Helper large_register_file()]
}

fn family() -> String {
    std::env::var("ProductFamilyOverride").unwrap_or_default()
}

fn has_twin() -> bool {
    let mut devices = xpu_core::survey().devices().iter();
    devices.any(|device| device.backend() == Backend::OpenCl)
}

fn print_properties() -> Result<()> {
    println!(
        "twin: {}\n{:#?}",
        has_twin(),
        Device::current()?.properties()
    );
    Ok(())
}

fn the_twin_changes_no_property(_: &Device) -> Result<()> {
    let with = child::spawn("generations::print_properties", "")?;
    let without = child::spawn("generations::print_properties", NO_OPENCL)?;
    let only_in = |one: &str, other: &str| -> Vec<String> {
        let lines = one
            .lines()
            .filter(|line| other.lines().all(|it| it != *line));
        lines.map(|line| line.trim().to_owned()).collect()
    };
    assert_eq!(only_in(&with, &without), ["twin: true"]);
    assert_eq!(only_in(&without, &with), ["twin: false"]);
    Ok(())
}

fn cores_and_instructions_are_the_generations(device: &Device) -> Result<()> {
    let (engines, xmx, block_io_2d) = match &*family() {
        "tgllp" | "mtl" => (16, false, false),
        "dg2" => (16, true, false),
        "pvc" | "bmg" | "lnl" | "ptl" => (8, true, true),
        other => anyhow::bail!("nothing is known here of {other}"),
    };
    let same_gpu = |other: &&Device| other.properties().uuid == device.properties().uuid;
    for device in xpu_core::survey().devices().iter().filter(same_gpu) {
        let properties = device.properties();
        assert_eq!(properties.eus_per_sub_slice, Some(engines), "{device}");
        assert_eq!(properties.matrix_instructions, Some(xmx), "{device}");
        assert_eq!(properties.block_io_2d, Some(block_io_2d), "{device}");
        for name in [
            "subgroups_short",
            "subgroup_local_block_io",
            "split_work_group_barrier",
        ] {
            assert!(device.has_extension(&format!("cl_intel_{name}")), "{name}");
        }
    }
    Ok(())
}

fn every_route_gives_the_large_register_file(_: &Device) -> Result<()> {
    for route in [
        SOURCE_ALLOWED,
        SOURCE_REFUSED,
        &format!("{SOURCE_REFUSED} {NO_OPENCL}"),
    ] {
        child::spawn("generations::large_register_file", route)?;
    }
    Ok(())
}

/// A kernel that keeps 160 registers' worth of values alive spills with 128, and not with 256.
fn large_register_file() -> Result<()> {
    const SOURCE: &str = r#"
        __attribute__((intel_reqd_sub_group_size(16)))
        kernel void hoard(global float *x, int rounds) {
            float kept[COUNT];
            x += get_global_id(0);
            _Pragma("unroll") for (int i = 0; i < COUNT; i++) kept[i] = *x + i;
            for (int round = 0; round < rounds; round++)
                _Pragma("unroll") for (int i = 0; i < COUNT; i++) kept[i] *= kept[(i + 1) % COUNT];
            _Pragma("unroll") for (int i = 1; i < COUNT; i++) kept[0] += kept[i];
            *x = kept[0];
        }"#;
    let device = Device::current()?;
    let narrowest = device.properties().sub_group_sizes.iter().min();
    let options = BuildOptions::new().define("COUNT", 10 * narrowest.expect("sub-groups"));
    let spill = |flag: &str| -> Result<Option<u64>> {
        let program = device.compile_with(SOURCE, &options.clone().flag(flag))?;
        Ok(program.kernel("hoard")?.spill_memory())
    };
    assert_eq!(spill("-cl-intel-256-GRF-per-thread")?, Some(0));
    // Xe3 chooses its number of registers by itself.
    if family() != "ptl" {
        assert!(spill("")? > Some(0));
    }
    Ok(())
}
