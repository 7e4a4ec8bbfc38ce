//! Discovery and selection.

use std::sync::Barrier;

use xpu_core::{Backend, Device, ErrorKind};
use xpu_tests::Result;

use crate::child::{FORMAT_3, Scenario, scenarios};
use crate::{shim, workload};

const ALL_BACKENDS: &str = "ONEAPI_DEVICE_SELECTOR=";
const NO_DRIVER: &str = "ZE_ENABLE_ALT_DRIVERS=none";

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![
        Shim discrete_gpus_are_selected_in_any_order(FORMAT_3, "ZE_SHIM_DEVICES=discrete,integrated,discrete"),
        Shim integrated_gpus_are_selected_when_alone("ZE_SHIM_DEVICES=integrated"),
        Shim every_driver_is_found_once(FORMAT_3, "ZE_SHIM_DEVICES=integrated;discrete;discrete"),
        Shim the_selector_counts_level_zero_devices(
            "ZE_SHIM_DEVICES=discrete,integrated,discrete ONEAPI_DEVICE_SELECTOR=level_zero:1"
        ),
        Shim twins_are_matched_by_uuid_not_position(ALL_BACKENDS, "ZE_SHIM_DEVICES=discrete,discrete ZE_SHIM_TWIN=1"),
        Shim opencl_is_tried_when_level_zero_does_not_start(ALL_BACKENDS, NO_DRIVER),
        Shim without_any_driver_both_reasons_are_given(ALL_BACKENDS, NO_DRIVER, "OCL_ICD_VENDORS=/nonexistent/"),
        Shim a_device_that_fails_its_queries_is_passed_over(
            "ZE_SHIM_DEVICES=discrete,discrete ZE_SHIM_FAIL=1:UNKNOWN:zeDeviceGetComputeProperties"
        ),
        Shim sixteen_threads_start_the_driver_once(),
    ]
}

fn selected() -> Result<Vec<String>> {
    Ok(Device::all()?
        .iter()
        .map(|device| device.name().replace("ze-shim ", ""))
        .collect())
}

/// Each device works, and hands its data on to the next.
fn all_devices_work_together() -> Result<()> {
    let mut buffer = Device::current()?.current_stream()?.upload(&[1u8, 2, 3])?;
    for device in xpu_core::survey().devices().iter().rev() {
        workload::run(device)?;
        let stream = device.current_stream()?;
        stream.wait(&buffer.device().current_stream()?.barrier()?)?;
        let mut next = stream.zeros(3)?;
        stream.copy(&buffer, &mut next)?;
        buffer = next;
    }
    assert_eq!(
        buffer.device().current_stream()?.download(&buffer)?,
        [1, 2, 3]
    );
    Ok(())
}

fn discrete_gpus_are_selected_in_any_order() -> Result<()> {
    assert_eq!(selected()?, ["discrete 0", "discrete 2"]);
    assert_eq!(Device::get(1)?.global_index(), 2);
    assert_eq!(Device::from_global_index(1)?.index(), None);
    assert_eq!(Device::get(0)?.context()?, Device::get(1)?.context()?);
    all_devices_work_together()
}

fn integrated_gpus_are_selected_when_alone() -> Result<()> {
    assert_eq!(selected()?, ["integrated 0"]);
    assert_eq!(Device::current()?.properties().integrated, Some(true));
    all_devices_work_together()
}

fn every_driver_is_found_once() -> Result<()> {
    assert_eq!(Device::global_count(), 3);
    assert_eq!(selected()?, ["discrete 1", "discrete 2"]);
    assert_ne!(Device::get(0)?.context()?, Device::get(1)?.context()?);
    all_devices_work_together()
}

fn the_selector_counts_level_zero_devices() -> Result<()> {
    assert_eq!(selected()?, ["integrated 1"]);
    Ok(())
}

fn twins_are_matched_by_uuid_not_position() -> Result<()> {
    assert_eq!((Device::count(), Device::global_count()), (2, 3));
    let (other, paired, twin) = (
        Device::get(0)?,
        Device::get(1)?,
        Device::from_global_index(2)?,
    );
    assert_eq!((twin.backend(), twin.index()), (Backend::OpenCl, None));
    assert_eq!(twin.properties().uuid, paired.properties().uuid);
    // The twin is a CPU, and lacks what the GPUs of the shim's generation have.
    let of_gpus = "cl_intel_spirv_media_block_io";
    let knows_generation = !shim::is_old(&other);
    assert!(!paired.has_extension(of_gpus) && other.has_extension(of_gpus) == knows_generation);
    assert_eq!(
        other.properties().matrix_instructions,
        knows_generation.then_some(false)
    );
    assert_eq!(paired.properties().matrix_instructions, Some(false));
    Ok(workload::run(&paired)?)
}

fn opencl_is_tried_when_level_zero_does_not_start() -> Result<()> {
    let device = Device::current()?;
    assert_eq!(device.backend(), Backend::OpenCl);
    let notes = xpu_core::survey().notes().join("\n");
    for part in ["Level Zero", "no Intel GPU", "/dev/dri/renderD", "too old"] {
        assert!(notes.contains(part), "{notes}");
    }
    Ok(workload::run(&device)?)
}

fn without_any_driver_both_reasons_are_given() -> Result<()> {
    assert_eq!(Device::count(), 0);
    let error = Device::current().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoDevice);
    for part in [
        "Level Zero: zeInit returned ZE_RESULT_ERROR_UNINITIALIZED",
        "OpenCL: ",
        "Install",
    ] {
        assert!(error.to_string().contains(part), "{error}");
    }
    Ok(())
}

fn a_device_that_fails_its_queries_is_passed_over() -> Result<()> {
    assert_eq!(selected()?, ["discrete 1"]);
    let notes = xpu_core::survey().notes().join("\n");
    assert!(
        notes.contains("device 0: zeDeviceGetComputeProperties returned ZE_RESULT_ERROR_UNKNOWN"),
        "{notes}"
    );
    Ok(())
}

fn sixteen_threads_start_the_driver_once() -> Result<()> {
    let together = Barrier::new(16);
    let first_call = || {
        together.wait();
        Device::current()?.current_stream()
    };
    let streams: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|_| scope.spawn(first_call)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no panic"))
            .collect::<Result<_, _>>()
    })?;
    assert!(streams.iter().all(|stream| *stream == streams[0]));
    let calls = [
        "calls.zeDeviceGetComputeProperties",
        "calls.zeContextCreate",
    ];
    assert_eq!(calls.map(shim::count), [1, 1]);
    Ok(())
}
