//! One primitive, executed from many threads and from a captured graph.

use anyhow::ensure;
use xpu_core::{Device, Priority};
use xpu_onednn::{Args, Dispatch, Engine, Memory, Reduction, ReductionOp, Stream};
use xpu_tests::{Case, Result, cases};

use crate::support::desc;

const ROWS: usize = 256;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        threads_share_a_primitive.needs("a driver that runs two kernels at once", |device| {
            !device.name().contains("Oclgrind")
        }),
        a_graph_keeps_its_scratch_memory
    ]
}

/// Column sums, which take two passes and so scratch memory.
fn column_sums(device: &Device) -> Result<Reduction> {
    let sums = Reduction::builder(
        ReductionOp::Sum,
        &desc(&[ROWS, 2], "ab"),
        &desc(&[1, 2], "ab"),
    );
    Ok(sums.build(&Engine::of(device).with_dispatch(Dispatch::Cpu))?)
}

fn memories(stream: &Stream, value: f32) -> Result<[Memory<'static>; 2]> {
    let src = Memory::from_slice(stream, &desc(&[ROWS, 2], "ab"), &[value; 2 * ROWS])?;
    Ok([src, Memory::zeros(stream, &desc(&[1, 2], "ab"))?])
}

fn threads_share_a_primitive(device: &Device) -> Result<()> {
    let work = |value: f32| {
        let (stream, sums) = (
            Stream::of(&device.stream(Priority::Normal)?),
            column_sums(device)?,
        );
        let [src, mut dst] = memories(&stream, value)?;
        for _ in 0..8 {
            sums.execute(&stream, Args::new().src(&src).dst(&mut dst))?;
            ensure!(dst.to_vec::<f32>(&stream)? == [value * ROWS as f32; 2]);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = [1.0, 2.0, 3.0, 4.0].map(|value| scope.spawn(move || work(value)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("no panic"))
    })
}

fn a_graph_keeps_its_scratch_memory(device: &Device) -> Result<()> {
    let (stream, sums) = (
        Stream::of(&device.dedicated_stream(Priority::Normal)?),
        column_sums(device)?,
    );
    let [mut src, mut dst] = memories(&stream, 1.0)?;
    let (graph, ()) = stream
        .runtime()
        .capture(|| sums.execute(&stream, Args::new().src(&src).dst(&mut dst)))?;
    ensure!(graph.len() == 2, "{} launches", graph.len());
    // This would get the scratch block, had it gone back to the pool.
    let bystander = (stream.runtime()).upload_in(device.quickest_memory_kind(), &[7.0f32; 16])?;
    src.write(&stream, &[2.0f32; 2 * ROWS])?;
    graph.replay()?;
    ensure!(dst.to_vec::<f32>(&stream)? == [2.0 * ROWS as f32; 2]);
    ensure!(stream.runtime().download(&bystander)? == [7.0; 16]);
    Ok(())
}
