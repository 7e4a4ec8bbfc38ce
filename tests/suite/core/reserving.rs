//! The allocator's bound on real drivers. Random sequences run on the fake backend.

use xpu_core::{Device, MemoryStats};
use xpu_tests::{Case, Result, cases};

use crate::support::{assert_holds, stranger, streams};

const MIB: usize = 1 << 20;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_buffer_of_any_kind_may_grow.large(),
        a_pinned_buffer_may_grow.large(),
        a_cycle_of_sizes_and_streams_settles.large(),
    ]
}

#[track_caller]
fn assert_bounded(what: impl std::fmt::Debug, stats: MemoryStats) {
    let (reserved, live) = (stats.reserved.peak, stats.requested.peak);
    assert!(
        reserved <= 3 * live,
        "{what:?}: {reserved} bytes for {live}"
    );
}

/// The host never waits, and each step is on the next stream.
fn a_buffer_of_any_kind_may_grow(device: &Device) -> Result<()> {
    for &kind in device.memory_kinds() {
        let device = stranger(device)?;
        let streams = streams::<3>(&device);
        let mut grown = streams[0].upload_in(kind, &[7u8; 8])?;
        for (mib, stream) in (1..=32).zip(streams.iter().cycle()) {
            // SAFETY: only the elements that are copied are read.
            let mut next = unsafe { stream.uninit_in(kind, mib * MIB) }?;
            stream.copy(&grown.slice(..8)?, &mut next.slice_mut(..8)?)?;
            grown = next;
        }
        assert_holds(&streams[0], &grown.slice(..8)?, &[7; 8]);
        assert_bounded(kind, device.memory_stats());
    }
    Ok(())
}

/// Each transfer is dropped while it is in flight.
fn a_pinned_buffer_may_grow(device: &Device) -> Result<()> {
    let device = stranger(device)?;
    let [stream] = streams(&device);
    let mut buffer = stream.zeros::<u8>(40 * MIB)?;
    for mib in (1..=40).step_by(3) {
        let mut pinned = device.pinned(mib * MIB)?;
        pinned[0] = mib as u8;
        drop(stream.upload_async(pinned, &mut buffer.slice_mut(..mib * MIB)?)?);
    }
    assert_holds(&stream, &buffer.slice(..1)?, &[40]);
    assert!(device.pinned_stats().reserved.peak <= 3 * 40 * MIB);
    Ok(())
}

fn a_cycle_of_sizes_and_streams_settles(device: &Device) -> Result<()> {
    for &kind in device.memory_kinds() {
        let device = stranger(device)?;
        let streams = streams::<5>(&device);
        let cycle = || -> Result<u64> {
            for (mib, stream) in (1..=40).zip(streams.iter().cycle()) {
                // SAFETY: only the element that is filled is read.
                let mut buffer = unsafe { stream.uninit_in(kind, mib * MIB) }?;
                stream.fill(&mut buffer.slice_mut(..1)?, mib as u8)?;
                assert_holds(stream, &buffer.slice(..1)?, &[mib as u8]);
            }
            Ok(device.memory_stats().driver_allocations)
        };
        cycle()?;
        assert_eq!(cycle()?, cycle()?, "{kind:?}");
        assert_bounded(kind, device.memory_stats());
    }
    Ok(())
}
