//! The hot paths do not touch the heap.

use anyhow::ensure;
use xpu_core::{Device, Priority};
use xpu_onednn::{LayerNorm, Memory, Stream};
use xpu_tests::{Case, CountingHeap, Result, cases, heap_allocations};

use crate::builds::{args, samples, zeroed_inputs};
use crate::support::{desc, engines};

#[global_allocator]
static ALLOCATOR: CountingHeap = CountingHeap;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        execution_allocates_nothing.costly(),
        a_cache_hit_allocates_nothing
    ]
}

/// The fewest allocations of several calls: the runtime's own bookkeeping grows now and then.
fn fewest(mut call: impl FnMut() -> xpu_onednn::Result<()>) -> Result<usize> {
    let mut fewest = usize::MAX;
    for _ in 0..3 {
        let before = heap_allocations();
        call()?;
        fewest = fewest.min(heap_allocations() - before);
    }
    Ok(fewest)
}

fn execution_allocates_nothing(device: &Device) -> Result<()> {
    let stream = Stream::of(&device.dedicated_stream(Priority::Normal)?);
    for engine in engines(device) {
        for primitive in samples(&engine)? {
            let inputs = zeroed_inputs(&stream, &primitive)?;
            let mut dst = Memory::zeros(&stream, primitive.dst_desc())?;
            let count = fewest(|| primitive.execute(&stream, args(&inputs, &mut dst)))?;
            ensure!(count == 0, "{count} allocations in {primitive:?}");
        }
    }
    Ok(stream.synchronize()?)
}

fn a_cache_hit_allocates_nothing(device: &Device) -> Result<()> {
    let (rows, scale, engine) = (
        desc(&[3, 8], "ab"),
        desc(&[8], "a"),
        xpu_onednn::Engine::of(device),
    );
    let count = fewest(|| {
        LayerNorm::builder(&rows, &rows)
            .scale(&scale)
            .build(&engine)
            .map(drop)
    })?;
    ensure!(count == 0, "{count} allocations");
    Ok(())
}
