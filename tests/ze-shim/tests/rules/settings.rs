//! Settings, injected faults and counters.

use std::ptr::null_mut;

use xpu_sys::level_zero::*;

use crate::gpu::*;
use crate::{End, Scenario};

fn properties(device: ze_device_handle_t, tag: ze_structure_type_t) -> ze_device_properties_t {
    let mut properties = tagged!(ze_device_properties_t, tag);
    ok!(zeDeviceGetProperties(device, &mut properties));
    properties
}

fn devices_come_in_the_order_given(gpu: &Gpu) {
    let describe = |device| {
        let properties = properties(device, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
        let integrated = properties.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0;
        (integrated, properties.uuid.id.starts_with(b"ze-shim"))
    };
    let mut seen: Vec<Vec<_>> = gpu
        .drivers
        .iter()
        .map(|&driver| devices(driver).into_iter().map(describe).collect())
        .collect();
    // A loader may sort its drivers.
    seen.sort();
    assert_eq!(
        seen,
        [vec![(false, true)], vec![(true, true), (false, false)]]
    );
}

fn an_old_driver_lacks_what_came_later(gpu: &Gpu) {
    let mut version = ZE_API_VERSION_1_0;
    ok!(zeDriverGetApiVersion(gpu.drivers[0], &mut version));
    assert_eq!(version, ZE_API_VERSION_1_3);
    let in_order = Gpu::queue_desc(COMPUTE, ZE_COMMAND_QUEUE_FLAG_IN_ORDER);
    let status = status!(zeCommandListCreateImmediate(
        gpu.context,
        gpu.device,
        &in_order,
        &mut null_mut()
    ));
    assert_eq!(status, ZE_RESULT_ERROR_INVALID_ENUMERATION);
}

fn timestamps_wrap_at_their_width(gpu: &Gpu) {
    let [plain, modern] = [
        ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
        ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2,
    ]
    .map(|tag| properties(gpu.device, tag));
    assert_eq!(
        (plain.timerResolution, modern.timerResolution),
        (52, 19_200_000)
    );
    let stamp = || {
        let (event, mut times) = (gpu.event(), ze_kernel_timestamp_result_t::default());
        ok!(zeCommandListAppendBarrier(gpu.list(), event, 0, null_mut()));
        ok!(zeEventHostSynchronize(event, u64::MAX));
        ok!(zeEventQueryKernelTimestamp(event, &mut times));
        times.global.kernelStart
    };
    let first = stamp();
    assert_eq!(first.ilog2() + 1, plain.kernelTimestampValidBits);
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(stamp() < first);
}

fn loss_is_sticky_and_lets_everything_go(gpu: &Gpu) {
    let (list, memory, event) = (gpu.list(), gpu.host_memory(), gpu.event());
    fill_with(list, memory, &[1], 64, event);
    fail(c"1:DEVICE_LOST");
    for status in [
        status!(zeEventHostSynchronize(event, u64::MAX)),
        status!(zeEventHostSynchronize(event, u64::MAX)),
        status!(zeContextGetStatus(gpu.context)),
        status!(zeDeviceGetStatus(gpu.device)),
        gpu.try_memory(64, false).0,
    ] {
        assert_eq!(status, ZE_RESULT_ERROR_DEVICE_LOST);
    }
    assert_eq!((peek(memory), count(c"lost")), (0xff, 1));
    ok!(zeMemFree(gpu.context, memory));
    ok!(zeCommandListDestroy(list));
}

fn exactly_the_nth_call_fails(gpu: &Gpu) {
    let before = count(c"calls");
    fail(c"2:0x1234");
    let statuses = [(); 3].map(|()| status!(zeContextGetStatus(gpu.context)).0);
    assert_eq!((statuses, count(c"calls") - before), ([0, 0x1234, 0], 3));
    let memory = gpu.memory();
    assert_eq!(count(c"live.allocation"), 1);
    fail(c"1:UNKNOWN");
    assert_eq!(
        status!(zeMemFree(gpu.context, memory)),
        ZE_RESULT_ERROR_UNKNOWN
    );
    assert_eq!(count(c"live.allocation"), 0);
}

fn a_forked_child_calls(gpu: &Gpu) {
    let mut end = 0;
    // SAFETY: the process has one thread. The parent ends by the signal that ended the child.
    unsafe {
        if libc::fork() == 0 {
            gpu.memory();
        } else {
            libc::wait(&mut end);
            libc::raise(libc::WTERMSIG(end));
        }
    }
}

pub(crate) fn all() -> Vec<Scenario> {
    let report = &[
        "faults.zeMemAllocDevice=1",
        "calls.zeMemAllocDevice=3",
        "live.allocation=2",
        "live=3",
        "lost=0",
    ];
    vec![
        Scenario::passes("devices_come_in_the_order_given", devices_come_in_the_order_given)
            .with("ZE_SHIM_DEVICES", "integrated,discrete;discrete")
            .with("ZE_SHIM_TWIN", "1"),
        Scenario::passes("an_old_driver_lacks_what_came_later", an_old_driver_lacks_what_came_later).with("ZE_SHIM_API", "1.3"),
        Scenario::passes("an_old_driver_has_no_host_synchronise", |gpu| {
            assert_ne!(status!(new zeCommandListHostSynchronize(gpu.list(), 0)), ZE_RESULT_SUCCESS);
        })
        .with("ZE_SHIM_API", "1.3")
        .on_new_loader(),
        Scenario::passes("init_drivers_finds_the_driver", |_| {
            let mut desc = tagged!(ze_init_driver_type_desc_t, ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC, flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU);
            let mut drivers = 0;
            ok!(new zeInitDrivers(&mut drivers, null_mut(), &mut desc));
            assert_eq!(drivers, 1);
        })
        .on_new_loader(),
        Scenario::passes("timestamps_wrap_at_32_bits", timestamps_wrap_at_their_width).with("ZE_SHIM_TIMESTAMP_BITS", "32"),
        Scenario::passes("timestamps_wrap_at_64_bits", timestamps_wrap_at_their_width),
        Scenario::passes("memory_runs_out_and_comes_back", |gpu| {
            let [first, second] = [(); 2].map(|()| gpu.try_memory(600 << 10, false).1);
            let back = |memory| status!(zeContextMakeMemoryResident(gpu.context, gpu.device, memory, 1));
            assert_eq!([back(first), back(second)], [ZE_RESULT_SUCCESS, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY]);
            ok!(zeMemFree(gpu.context, first));
            assert_eq!(back(second), ZE_RESULT_SUCCESS);
        })
        .with("ZE_SHIM_MEMORY", "1M"),
        Scenario::passes("the_largest_allocation_can_be_lowered", |gpu| {
            assert_eq!(properties(gpu.device, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES).maxMemAllocSize, 4096);
            assert_eq!(gpu.try_memory(4097, false).0, ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
            assert_eq!(gpu.try_memory(4097, true).0, ZE_RESULT_SUCCESS);
        })
        .with("ZE_SHIM_MAX_ALLOCATION", "4K"),
        Scenario::passes("loss_is_sticky_and_lets_everything_go", loss_is_sticky_and_lets_everything_go),
        Scenario::passes("exactly_the_nth_call_fails", exactly_the_nth_call_fails),
        Scenario::new("the_report_tells_of_faults_and_leaks", End::Reports(report), |gpu| {
            let statuses = [(); 3].map(|()| gpu.try_memory(64, false).0);
            assert_eq!(statuses[1], ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        })
        .with("ZE_SHIM_FAIL", "2:OUT_OF_DEVICE_MEMORY:zeMemAllocDevice"),
        Scenario::new("violations_can_be_counted", End::Reports(&["violations.zeMemFree=1"]), |gpu| {
            assert_eq!(status!(zeMemFree(gpu.context, [0u8].as_mut_ptr().cast())), ZE_RESULT_ERROR_INVALID_ARGUMENT);
        })
        .with("ZE_SHIM_ABORT", "0"),
        Scenario::violates("a_forked_child_calls", "forked child", a_forked_child_calls),
        Scenario::violates("a_bad_setting_stops_the_run", "ZE_SHIM_FP64 is \"no\"", |_| ()).with("ZE_SHIM_FP64", "no"),
    ]
}
