//! Indices, properties, and what is current.

use std::collections::HashSet;

use xpu_core::{Device, Priority, Stream};
use xpu_tests::{Case, Result, cases};

use crate::support::{assert_invalid, stranger};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        indices_map_both_ways.builds_only(),
        properties_are_plausible.builds_only(),
        guards_restore_and_stay_on_their_thread.builds_only(),
        pools_hand_out_32_streams_in_turn,
    ]
}

fn indices_map_both_ways(device: &Device) -> Result<()> {
    assert_eq!(Device::get(device.index().unwrap())?, *device);
    assert_eq!(Device::from_global_index(device.global_index())?, *device);
    assert_eq!(Device::from_raw(device.as_raw())?, *device);
    assert_invalid(
        Device::get(99),
        &format!(
            "device index 99 is out of range: the count is {}",
            Device::count()
        ),
    );
    assert_invalid(
        Device::from_global_index(Device::global_count()),
        "global index",
    );
    assert_invalid(
        Device::from_raw(std::ptr::null_mut()),
        "no device has the handle",
    );
    Ok(())
}

fn properties_are_plausible(device: &Device) -> Result<()> {
    let about = device.properties();
    assert!(
        about.name == device.name() && !about.driver_version.is_empty() && about.compute_units > 0
    );
    assert!(
        about.max_work_group_size >= 64
            && about.local_memory >= 16 << 10
            && about.max_argument_bytes >= 1024
    );
    assert!(0 < about.max_allocation && about.max_allocation <= about.global_memory);
    assert!(device.cache_key().contains(&about.driver_version));
    assert!(!device.has_extension("cl_khr") && device.has_extension("cl_khr_fp64") == about.fp64);

    let _buffer = device.current_stream()?.zeros::<u8>(1 << 20)?;
    let memory = device.memory_info()?;
    if memory.free_is_exact && !xpu_tests::executes() {
        // Without a GPU, Intel's driver counts no memory as used.
        assert_eq!(memory.free, memory.total);
    } else {
        assert!(memory.free < memory.total, "{memory:?}");
    }
    Ok(())
}

fn guards_restore_and_stay_on_their_thread(device: &Device) -> Result<()> {
    let (other, default) = (stranger(device)?, Stream::current()?);
    let chosen = other.stream(Priority::High)?;
    {
        let _guard = chosen.guard();
        assert_eq!(
            (Device::current()?, Stream::current()?),
            (other.clone(), chosen.clone())
        );
        assert_eq!(device.current_stream()?, default);
        let elsewhere = std::thread::scope(|scope| {
            scope
                .spawn(|| (Device::current(), other.current_stream()))
                .join()
        });
        let (their_device, their_stream) = elsewhere.unwrap();
        assert!(their_device? == Device::get(0)? && their_stream? != chosen);
    }
    assert_eq!((&Device::current()?, Stream::current()?), (device, default));
    assert_ne!(other.current_stream()?, chosen);
    Ok(())
}

fn pools_hand_out_32_streams_in_turn(device: &Device) -> Result<()> {
    let device = stranger(device)?;
    let mut ids = HashSet::new();
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        let streams = (0..33)
            .map(|_| device.stream(priority))
            .collect::<Result<Vec<_>, _>>()?;
        assert!(streams[0] == streams[32] && streams[0].priority() == priority);
        ids.extend(streams.iter().map(Stream::id));
    }
    assert_eq!(ids.len(), 96);

    let dedicated = device.dedicated_stream(Priority::Normal)?;
    let weak = dedicated.downgrade();
    assert!(!ids.contains(&dedicated.id()) && weak.upgrade() == Some(dedicated.clone()));
    drop(dedicated);
    assert!(weak.upgrade().is_none());
    Ok(())
}
