//! The limits of Level Zero's memory.

use xpu_core::{Backend, Device, ErrorKind, Grid, Rect, Stream};
use xpu_tests::{Case, Result, cases};

use crate::child::{Scenario, scenarios};
use crate::raw::in_new_context;
use crate::shim;

const MIB: usize = 1 << 20;
const FOUR_GIB: usize = 1 << 32;

pub(crate) fn cases() -> Vec<Case> {
    let fits = |device: &Device| {
        device.backend() == Backend::LevelZero && device.properties().max_allocation > 5 << 30
    };
    cases![
        the_end_of_a_buffer_over_4_gib_is_reached
            .builds_only()
            .needs("5 GiB on Level Zero", fits),
        empty_buffers_never_reach_the_driver.needs("ze-shim", shim::drives),
    ]
}

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![
        Shim a_full_device_releases_the_cache_and_then_says_so("ZE_SHIM_MEMORY=100M"),
        Shim memory_that_others_hold_releases_the_cache_too("ZE_SHIM_MEMORY=100M"),
    ]
}

fn the_end_of_a_buffer_over_4_gib_is_reached(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    let last = FOUR_GIB / 4;
    let source = "kernel void put(global uint *x, ulong at) { x[at] = 7; }";
    let put = device.compile(source)?.kernel("put")?;
    // SAFETY: only elements that were written are read.
    let mut huge = unsafe { stream.uninit::<u32>(last + 1) }?;
    let mut gathered = stream.zeros::<u32>(3)?;

    // Rows 2 GiB apart are past what one region copy can describe.
    let rows = Rect::new(3, 1);
    stream.copy_2d(
        &stream.upload(&[1, 2, 3])?,
        &mut huge,
        rows.dst_pitch(last / 2),
    )?;
    // SAFETY: the arguments match, and `last` is within the buffer.
    unsafe { stream.launch(&put, Grid::linear(1), (&mut huge, last as u64)) }?;
    stream.copy_2d(&huge, &mut gathered, rows.src_pitch(last / 2))?;
    let results = [
        stream.download(&gathered)?,
        stream.download(&huge.slice(last..)?)?,
    ];
    if xpu_tests::executes() {
        assert_eq!(results, [vec![1, 2, 7], vec![7]]);
    }
    drop(huge);
    Ok(device.empty_cache()?)
}

fn a_full_device_releases_the_cache_and_then_says_so() -> Result<()> {
    let stream = Stream::current()?;
    let device = stream.device();
    drop(stream.zeros::<u8>(40 * MIB)?);
    let kept = stream.zeros::<u8>(70 * MIB)?;
    assert_eq!(device.memory_stats().retries, 1);

    let error = stream.zeros::<u8>(40 * MIB).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    assert_eq!(error.status(), Some("ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"));
    assert_eq!(
        stream.zeros::<u8>(101 * MIB).unwrap_err().kind(),
        ErrorKind::TooLarge
    );

    drop(kept);
    assert_eq!(
        stream.download(&stream.zeros::<u8>(100 * MIB)?.slice(..2)?)?,
        [0, 0]
    );
    Ok(())
}

/// The allocator's own count stays below the device's size, so only the driver can tell.
fn memory_that_others_hold_releases_the_cache_too() -> Result<()> {
    let stream = Stream::current()?;
    in_new_context(stream.device(), |other| {
        let _held = other.current_stream()?.zeros::<u8>(50 * MIB)?;
        drop(stream.zeros::<u8>(20 * MIB)?);
        stream.zeros::<u8>(40 * MIB)?;
        assert_eq!(stream.device().memory_stats().retries, 1);
        Ok(())
    })
}

fn empty_buffers_never_reach_the_driver(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    let calls = shim::counting(["calls"], || {
        let (src, mut dst) = (stream.upload::<f32>(&[])?, stream.zeros(0)?);
        stream.copy(&src, &mut dst)?;
        stream.fill(&mut dst, 1.0)?;
        assert!(stream.download(&dst)?.is_empty());
        Ok(())
    })?;
    assert_eq!(calls, [0]);
    Ok(())
}
