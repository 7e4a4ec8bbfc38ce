//! Intel's real driver, which takes every call and runs nothing.

use xpu_core::{Backend, Device, Priority};
use xpu_tests::{Case, Result, cases};

use crate::child::{Scenario, scenarios};
use crate::workload;

pub(crate) fn cases() -> Vec<Case> {
    let captures = |_: &Device| !xpu_tests::executes();
    let with_twin = |_: &Device| has_twin();
    cases![
        a_typical_run_succeeds
            .builds_only()
            .needs("Level Zero", |device| device.backend()
                == Backend::LevelZero),
        each_gpu_has_one_device_index_and_a_global_one_for_each_driver
            .builds_only()
            .needs("a capture profile", captures),
        properties_are_the_familys
            .builds_only()
            .needs("a capture profile", captures),
        properties_agree_with_the_twin
            .builds_only()
            .needs("a capture profile with the twin", with_twin),
        a_typical_run_succeeds_on_the_twin
            .builds_only()
            .needs("a capture profile with the twin", with_twin),
    ]
}

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![Capture two_gpus_share_a_context("CreateMultipleRootDevices=2")]
}

/// From the profile's name, so that a twin that goes missing fails the cases that need it.
fn has_twin() -> bool {
    !xpu_tests::executes() && xpu_tests::profile().is_some_and(|name| !name.ends_with("-alone"))
}

fn twin_of(device: &Device) -> Result<Device> {
    let is_twin =
        |other: &&Device| *other != device && other.properties().uuid == device.properties().uuid;
    let twins: Vec<_> = xpu_core::survey()
        .devices()
        .iter()
        .filter(is_twin)
        .collect();
    assert_eq!(twins.len(), 1, "{}", xpu_core::survey());
    Ok(twins[0].clone())
}

fn a_typical_run_succeeds(device: &Device) -> Result<()> {
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        let stream = device.dedicated_stream(priority)?;
        for &kind in device.memory_kinds() {
            assert_eq!(stream.zeros_in::<u8>(kind, 1000)?.kind(), kind);
        }
        stream.synchronize()?;
    }
    Ok(workload::run(device)?)
}

fn a_typical_run_succeeds_on_the_twin(device: &Device) -> Result<()> {
    Ok(workload::run(&twin_of(device)?)?)
}

fn each_gpu_has_one_device_index_and_a_global_one_for_each_driver(_: &Device) -> Result<()> {
    let drivers = if has_twin() { 2 } else { 1 };
    assert_eq!(Device::global_count(), drivers * Device::count());
    for device in Device::all()? {
        assert_eq!(
            device.backend(),
            Backend::LevelZero,
            "{}",
            xpu_core::survey()
        );
        if has_twin() {
            let twin = twin_of(&device)?;
            assert_eq!((twin.backend(), twin.index()), (Backend::OpenCl, None));
        }
    }
    Ok(())
}

fn two_gpus_share_a_context() -> Result<()> {
    assert_eq!(Device::count(), 2);
    each_gpu_has_one_device_index_and_a_global_one_for_each_driver(&Device::get(0)?)?;
    assert_eq!(Device::get(0)?.context()?, Device::get(1)?.context()?);
    Device::all()?
        .iter()
        .try_for_each(|device| Ok(workload::run(device)?))
}

fn properties_agree_with_the_twin(device: &Device) -> Result<()> {
    let twin = twin_of(device)?;
    let (ours, theirs) = (device.properties(), twin.properties());
    macro_rules! agree {
        ($($field:ident),*) => { $(assert_eq!(ours.$field, theirs.$field, stringify!($field));)* };
    }
    agree!(
        name,
        vendor,
        vendor_id,
        device_id,
        device_type,
        integrated,
        architecture
    );
    agree!(
        threads_per_eu,
        sub_group_sizes,
        max_work_group_size,
        local_memory,
        max_argument_bytes
    );
    agree!(
        fp16,
        fp64,
        atomic64,
        spirv,
        bf16_conversion,
        matrix_instructions,
        block_io_2d
    );
    for extension in ours
        .extensions
        .iter()
        .filter(|name| name.starts_with("cl_"))
    {
        assert!(
            twin.has_extension(extension),
            "OpenCL does not list {extension}"
        );
    }
    Ok(())
}

fn properties_are_the_familys(device: &Device) -> Result<()> {
    let profile = xpu_tests::profile().unwrap_or_default();
    let (integrated, fp64) = match profile.split('-').nth(1) {
        Some("tgllp") => (true, false),
        Some("dg2") => (false, false),
        Some("mtl" | "ptl") => (true, true),
        Some("pvc" | "bmg") => (false, true),
        _ => anyhow::bail!("nothing is known here of the GPU of {profile}"),
    };
    let properties = device.properties();
    assert_eq!(properties.integrated, Some(integrated));
    assert_eq!(properties.fp64, fp64);
    Ok(())
}
