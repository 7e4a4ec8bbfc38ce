//! What streams, events and graphs ask of the driver.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use xpu_core::{Device, Event, Grid, Local, MemoryKind, Priority, RawMemory, Stream};
use xpu_tests::{Case, Result, cases};

use crate::child::{Scenario, scenarios};
use crate::raw::{in_new_context, plain_list, ze};
use crate::{shim, workload};

/// The counter wraps every 1.75 seconds, and work starts as soon as it is enqueued.
const FAST_CLOCK: &str = "ZE_SHIM_TIMESTAMP_BITS=25 ZE_SHIM_DELAY_MS=0";
const SEVERAL_WRAPS: Duration = Duration::from_secs(4);

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_launch_makes_no_event_and_barriers_only_on_old_drivers.needs("ze-shim", shim::drives),
        events_are_recycled.needs("ze-shim", shim::drives),
        events_outlive_their_stream.needs("ze-shim", shim::drives),
        one_thread_may_synchronize_while_others_enqueue.needs("ze-shim", shim::drives),
    ]
}

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![
        Shim a_32_bit_clock_wraps("ZE_SHIM_TIMESTAMP_BITS=32") = time_across_the_wrap,
        Shim a_64_bit_clock_wraps("ZE_SHIM_TIMESTAMP_BITS=64") = time_across_the_wrap,
        Shim a_pause_of_several_wraps_is_timed(FAST_CLOCK),
        Shim work_of_several_wraps_is_timed(FAST_CLOCK),
        Shim a_late_reading_adds_no_wrap(FAST_CLOCK),
        Shim api_1_3_works_under_this_loader("ZE_SHIM_API=1.3") = typical_run,
        Shim api_1_6_works_under_this_loader("ZE_SHIM_API=1.6") = typical_run,
        Shim api_1_7_works_under_this_loader("ZE_SHIM_API=1.7") = typical_run,
        Shim api_1_12_works_under_this_loader("ZE_SHIM_API=1.12") = typical_run,
    ]
}

fn a_launch_makes_no_event_and_barriers_only_on_old_drivers(device: &Device) -> Result<()> {
    let (stream, add) = (
        device.dedicated_stream(Priority::Normal)?,
        workload::build(device)?,
    );
    let (mut x, nothing) = (stream.zeros::<u32>(4)?, stream.zeros::<u32>(0)?);
    let counters = [
        "calls.zeCommandListAppendLaunchKernel",
        "calls.zeCommandListAppendBarrier",
        "calls.zeKernelSetGroupSize",
        "calls.zeEventCreate",
        "calls.zeEventHostReset",
    ];
    let calls = shim::counting(counters, || {
        for _ in 0..10 {
            let grid = Grid::groups([1, 1, 1], [4, 1, 1]);
            // SAFETY: the arguments match, and there is an element for each work-item.
            unsafe { stream.launch(&add, grid, (&mut x, 1u32, Local::new::<u32>(4), &nothing)) }?;
        }
        Ok(())
    })?;
    assert_eq!(
        calls,
        [10, if shim::is_old(device) { 10 } else { 0 }, 1, 0, 0]
    );

    let waits = [
        "calls.zeCommandListHostSynchronize",
        "calls.zeEventHostSynchronize",
    ];
    let waits = shim::counting(waits, || Ok(stream.synchronize()?))?;
    assert_eq!(waits, if shim::is_old(device) { [0, 1] } else { [2, 1] });
    assert_eq!(stream.download(&x)?, [10; 4]);
    Ok(())
}

fn events_are_recycled(device: &Device) -> Result<()> {
    in_new_context(device, |device| {
        let stream = device.dedicated_stream(Priority::Normal)?;
        let created = shim::counting(["calls.zeEventCreate", "calls.zeEventPoolCreate"], || {
            for _ in 0..5 {
                let events = (0..300)
                    .map(|_| stream.barrier())
                    .collect::<Result<Vec<_>, _>>()?;
                events[299].wait()?;
            }
            Ok(())
        })?;
        assert_eq!(created, [300, 2]);
        Ok(())
    })
}

/// Nothing waits for these events themselves until their list is gone.
fn events_outlive_their_stream(device: &Device) -> Result<()> {
    in_new_context(device, |device| {
        let list = plain_list(&device)?;
        // SAFETY: the list outlives the stream, and nothing else uses it.
        let adopted = unsafe { Stream::from_raw(&device, list.cast()) }?;
        let mut kept = Vec::new();
        for stream in [device.dedicated_stream(Priority::Normal)?, adopted] {
            kept.push([stream.barrier()?, stream.barrier()?]);
            stream.barrier()?;
        }
        ze!(zeCommandListDestroy(list));
        for [start, end] in kept {
            end.elapsed_since(&start)?;
        }
        let stream = device.dedicated_stream(Priority::Normal)?;
        (0..8).try_for_each(|_| Ok(stream.barrier().map(drop)?))
    })
}

fn one_thread_may_synchronize_while_others_enqueue(device: &Device) -> Result<()> {
    let stream = device.dedicated_stream(Priority::Normal)?;
    let fill = || -> Result<Vec<u32>> {
        let mut x = stream.zeros::<u32>(2)?;
        (1..=500).try_for_each(|value| stream.fill(&mut x, value))?;
        Ok(stream.download(&x)?)
    };
    std::thread::scope(|scope| {
        let threads = [scope.spawn(fill), scope.spawn(fill)];
        while !threads.iter().all(|thread| thread.is_finished()) {
            stream.synchronize()?;
        }
        for thread in threads {
            assert_eq!(thread.join().expect("no panic")?, [500, 500]);
        }
        Ok(())
    })
}

/// The shim's clock wraps one second after its first use.
fn time_across_the_wrap() -> Result<()> {
    time_a_pause(Duration::from_millis(1100))
}

fn a_pause_of_several_wraps_is_timed() -> Result<()> {
    time_a_pause(SEVERAL_WRAPS)
}

fn time_a_pause(pause: Duration) -> Result<()> {
    let stream = Stream::current()?;
    stream.set_profiling(true);
    let wall = Instant::now();
    let mut x = stream.zeros::<u8>(1)?;
    let before = stream.barrier()?;
    before.wait()?;
    std::thread::sleep(pause);
    stream.fill(&mut x, 1)?;
    let elapsed = stream.barrier()?.elapsed_since(&before)?;
    let spans = stream.profile()?;
    for time in [elapsed, spans[1].start() - spans[0].start()] {
        assert!(
            (pause..wall.elapsed()).contains(&time),
            "{time:?} of {:?}",
            wall.elapsed()
        );
    }
    Ok(())
}

fn work_of_several_wraps_is_timed() -> Result<()> {
    let stream = Stream::current()?;
    let source = "kernel void spin(volatile global uint *flag) { while (*flag == 0) {} }";
    let spin = stream.device().compile(source)?.kernel("spin")?;
    let waits: [fn(&Stream, &Event) -> xpu_core::Result<()>; 2] =
        [|_, end| end.wait(), |stream, _| stream.synchronize()];
    for wait in waits {
        let flag = stream.zeros_in::<u32>(MemoryKind::Host, 1)?;
        let RawMemory::Pointer(pointer) = flag.as_raw() else {
            anyhow::bail!("host memory is a pointer");
        };
        let (wall, start) = (Instant::now(), stream.barrier()?);
        start.wait()?;
        // SAFETY: the argument matches. The host reaches this memory, and the buffer outlives the thread.
        let raised = unsafe {
            stream.launch(&spin, Grid::exact([1; 3]), (&flag,))?;
            AtomicU32::from_ptr(pointer.cast())
        };
        let end = stream.barrier()?;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(SEVERAL_WRAPS);
                raised.store(1, Ordering::SeqCst);
            });
            wait(&stream, &end)
        })?;
        let time = end.elapsed_since(&start)?;
        assert!((SEVERAL_WRAPS..wall.elapsed()).contains(&time), "{time:?}");
    }
    Ok(())
}

fn a_late_reading_adds_no_wrap() -> Result<()> {
    let stream = Stream::current()?;
    let (start, end) = (stream.barrier()?, stream.barrier()?);
    std::thread::sleep(SEVERAL_WRAPS);
    let time = end.elapsed_since(&start)?;
    assert!(time < Duration::from_secs(1), "{time:?}");
    assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
    Ok(())
}

fn typical_run() -> Result<()> {
    Ok(workload::run(&Device::current()?)?)
}
