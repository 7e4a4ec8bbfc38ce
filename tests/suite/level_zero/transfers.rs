//! The ways around staging and the compute engine: copy engines, peers and integrated memory.

use xpu_core::{Device, MemoryKind, Priority, Stream};
use xpu_sys::level_zero::Loader;
use xpu_tests::Result;

use crate::child::{Scenario, scenarios};
use crate::shim;

const CURRENT: &str = "ZE_SHIM_API=1.12";
const TWO: &str = "ZE_SHIM_DEVICES=discrete,discrete ZE_SHIM_DELAY_MS=600000";
const COPIES: &str = "calls.zeCommandListAppendMemoryCopy";
const WAITS: &str = "calls.zeEventHostSynchronize";

pub(crate) fn scenarios() -> Vec<Scenario> {
    // 17011657 is 1.3.37833, which is release 26.14.
    scenarios![
        Shim a_current_driver_may_use_a_copy_engine(CURRENT, "ZE_SHIM_VERSION=17011657"),
        Shim an_earlier_driver_gets_no_copy_engine(CURRENT, "ZE_SHIM_VERSION=17011656") = no_copy_engine,
        Shim the_copy_engine_needs_its_extension("ZE_SHIM_API=1.8") = no_copy_engine,
        Shim the_copy_engine_can_be_switched_off(CURRENT, "XPU_COPY_ENGINE=0") = no_copy_engine,
        Shim peers_copy_directly_and_in_order(TWO, "ZE_SHIM_PEERS=1 ZE_SHIM_VERSION=17011657"),
        Shim an_earlier_driver_has_no_peers(TWO, "ZE_SHIM_PEERS=1 ZE_SHIM_VERSION=17011656") = other_devices_share_only_host_memory,
        Shim other_devices_share_only_host_memory(TWO),
        Shim an_integrated_gpus_shared_memory_is_not_staged("ZE_SHIM_DEVICES=integrated,discrete"),
        Capture two_gpus_copy_to_each_other("CreateMultipleRootDevices=2"),
    ]
}

fn a_current_driver_may_use_a_copy_engine() -> Result<()> {
    Stream::current()?;
    // An old loader has no in-order lists, and the hint is only for those.
    let is_in_order = Loader::get()?.zeCommandListHostSynchronize.is_some();
    assert_eq!(shim::count("offloading_lists"), u64::from(is_in_order));
    Ok(())
}

fn no_copy_engine() -> Result<()> {
    Stream::current()?;
    assert_eq!(shim::count("offloading_lists"), 0);
    Ok(())
}

fn a_stream_on_each() -> Result<[Stream; 2]> {
    let stream = |index| Device::get(index)?.dedicated_stream(Priority::Normal);
    Ok([stream(0)?, stream(1)?])
}

/// How many copies and waits of the host it takes to copy from the other device, and to it.
fn costs(kind: MemoryKind) -> Result<[u64; 2]> {
    let [here, there] = a_stream_on_each()?;
    let (mut near, mut far) = (
        here.zeros::<u8>(4)?,
        there.upload_in(kind, &[1u8, 2, 3, 4])?,
    );
    let mut back = there.zeros_in::<u8>(kind, 4)?;
    let counts = shim::counting([COPIES, WAITS], || {
        here.copy(&far, &mut near)?;
        Ok(here.copy(&near, &mut back)?)
    })?;
    // The shim runs work only as the host waits for it, so each of these would overtake a copy.
    there.fill(&mut far, 9)?;
    assert_eq!(there.download(&far)?, [9; 4]);
    assert_eq!(there.download(&back)?, [1, 2, 3, 4]);
    Ok(counts)
}

fn peers_copy_directly_and_in_order() -> Result<()> {
    assert_eq!(costs(MemoryKind::Device)?, [2, 0]);
    assert_eq!(costs(MemoryKind::Shared)?, [4, 2]);

    // The source's block is used again, and then freed, while the other device has yet to read it.
    let [here, there] = a_stream_on_each()?;
    let mut near = [here.zeros::<u8>(2)?, here.zeros(2)?];
    here.copy(&there.upload(&[5u8, 6])?, &mut near[0])?;
    let reused = there.upload(&[7u8, 8])?;
    there.synchronize()?;
    here.copy(&reused, &mut near[1])?;
    drop(reused);
    there.device().empty_cache()?;
    assert_eq!(
        [here.download(&near[0])?, here.download(&near[1])?],
        [[5, 6], [7, 8]]
    );
    Ok(())
}

fn other_devices_share_only_host_memory() -> Result<()> {
    assert_eq!(costs(MemoryKind::Host)?, [2, 0]);
    assert_eq!(costs(MemoryKind::Device)?, [4, 2]);
    Ok(())
}

fn an_integrated_gpus_shared_memory_is_not_staged() -> Result<()> {
    let data: Vec<u32> = (0..1 << 18).collect();
    for (global_index, expected) in [(0, 0), (1, 2)] {
        let stream = Device::from_global_index(global_index)?.current_stream()?;
        let mut x = stream.zeros_in::<u32>(MemoryKind::Shared, data.len())?;
        let copies = shim::counting([COPIES], || {
            stream.write(&data, &mut x)?;
            stream.fill(&mut x.slice_mut(..1)?, u32::MAX)?;
            assert!(stream.download(&x)? == [&[u32::MAX], &data[1..]].concat());
            Ok(())
        })?;
        assert_eq!(copies, [expected]);
    }
    Ok(())
}

fn two_gpus_copy_to_each_other() -> Result<()> {
    let [here, there] = a_stream_on_each()?;
    for &kind in there.device().memory_kinds() {
        let (mut near, mut far) = (here.zeros::<u8>(4)?, there.zeros_in::<u8>(kind, 4)?);
        here.copy(&far, &mut near)?;
        here.copy(&near, &mut far)?;
        assert_eq!(there.download(&far)?.len(), 4);
    }
    Ok(here.synchronize()?)
}
