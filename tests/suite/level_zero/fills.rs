//! Which fills go to the driver, and which to the backend's own kernel.

use bytemuck::Pod;
use xpu_core::{Backend, Device, Priority, SpanKind, Stream};
use xpu_tests::{Case, Result, cases};

use crate::child::{Scenario, scenarios};
use crate::shim;

const DRIVER_FILLS: &str = "calls.zeCommandListAppendMemoryFill";
const LAUNCHES: &str = "calls.zeCommandListAppendLaunchKernel";

pub(crate) fn cases() -> Vec<Case> {
    cases![
        every_width_fills_its_range_alone
            .builds_only()
            .needs("Level Zero", |device| device.backend()
                == Backend::LevelZero),
        the_driver_only_gets_patterns_of_one_byte.needs("ze-shim", shim::drives),
    ]
}

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![
        Shim without_a_compiler_the_driver_fills(),
        Shim a_build_that_ran_out_of_memory_is_tried_again(),
    ]
}

/// Leaves an element at each end, and ends within a work-group.
fn fill_middle<T: Pod + PartialEq>(stream: &Stream, value: T) -> Result<()> {
    let mut x = stream.zeros::<T>(1003)?;
    let (graph, ()) = stream.capture(|| stream.fill(&mut x.slice_mut(1..1002)?, value))?;
    assert!(graph.is_native());
    let direct = stream.download(&x)?;
    stream.fill(&mut x, T::zeroed())?;
    graph.replay()?;
    let replayed = stream.download(&x)?;
    if xpu_tests::executes() {
        let expected = [vec![T::zeroed()], vec![value; 1001], vec![T::zeroed()]].concat();
        assert!(direct == expected && replayed == expected);
    }
    Ok(())
}

fn every_width_fills_its_range_alone(device: &Device) -> Result<()> {
    let stream = device.dedicated_stream(Priority::Normal)?;
    fill_middle(&stream, 1u8)?;
    fill_middle(&stream, 0x0102u16)?;
    fill_middle(&stream, 1.5f32)?;
    fill_middle(&stream, 0x0102_0304_0506_0708u64)?;
    fill_middle(&stream, [1u32, 2, 3, 4])
}

fn the_driver_only_gets_patterns_of_one_byte(device: &Device) -> Result<()> {
    let stream = device.dedicated_stream(Priority::Normal)?;
    stream.set_profiling(true);
    let counts = shim::counting(["kept_patterns", DRIVER_FILLS, LAUNCHES], || {
        let mut x = stream.zeros::<i32>(1024)?;
        stream.fill(&mut x, -1)?;
        Ok(stream.fill(&mut x, 1)?)
    })?;
    assert_eq!(counts, [0, 2, 1]);
    let kinds: Vec<_> = stream.profile()?.iter().map(|span| span.kind()).collect();
    assert_eq!(kinds, [SpanKind::Fill; 3]);
    Ok(())
}

fn without_a_compiler_the_driver_fills() -> Result<()> {
    shim::fail("1:DEPENDENCY_UNAVAILABLE:zeModuleCreate");
    fill_middle(&Stream::current()?, 1.5f32)?;
    assert_eq!(["calls.zeModuleCreate", LAUNCHES].map(shim::count), [1, 0]);
    Ok(())
}

fn a_build_that_ran_out_of_memory_is_tried_again() -> Result<()> {
    let stream = Stream::current()?;
    shim::fail("1:OUT_OF_HOST_MEMORY:zeModuleCreate");
    let error = stream.fill(&mut stream.zeros(1)?, 1.5f32).unwrap_err();
    assert_eq!(error.status(), Some("ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY"));
    fill_middle(&stream, 1.5f32)?;
    assert_eq!(shim::count("kept_patterns"), 0);
    Ok(())
}
