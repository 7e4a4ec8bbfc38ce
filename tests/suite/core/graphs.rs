//! Capture and replay.

use xpu_core::{Backend, Device, Error};
use xpu_tests::{Case, Result, cases};

use crate::support::{add, assert_holds, assert_invalid, kernel, streams};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        kernels_replay_back_to_back.builds_only(),
        a_graph_keeps_its_buffers_and_is_ordered_with_other_streams.builds_only(),
        a_replay_and_the_host_see_each_others_writes_in_every_kind_of_memory,
        what_cannot_be_repeated_is_refused,
    ]
}

fn kernels_replay_back_to_back(device: &Device) -> Result<()> {
    let is_native = replay_kernels(device)?;
    assert!(is_native || device.backend() != Backend::LevelZero);
    // Its command buffers leak.
    assert!(!is_native || xpu_tests::profile().as_deref() != Some("intel-cpu"));
    Ok(())
}

/// Returns whether the driver did it in one call.
pub(crate) fn replay_kernels(device: &Device) -> Result<bool> {
    let ([stream], adder) = (streams(device), kernel(device, "add")?);
    let mut x = stream.zeros(300)?;
    let (graph, ()) = stream.capture(|| {
        [1, 10]
            .into_iter()
            .try_for_each(|amount| add(&stream, &adder, &mut x, amount))
    })?;
    assert_eq!(graph.len(), 2);
    let is_native = graph.is_native();
    // Later arguments of the same kernel must not reach the graph.
    add(&stream, &adder, &mut x, 1000)?;
    (0..20).try_for_each(|_| graph.replay())?;
    drop((graph, adder));
    assert_holds(&stream, &x, &[21 * 11 + 1000; 300]);
    Ok(is_native)
}

/// A replay may reach memory through another handle than other commands do.
fn a_replay_and_the_host_see_each_others_writes_in_every_kind_of_memory(
    device: &Device,
) -> Result<()> {
    let ([stream, other], adder) = (streams(device), kernel(device, "add")?);
    for &kind in device.memory_kinds() {
        // The second buffer starts inside the first one's segment.
        let [mut x, mut y] = [
            stream.zeros_in::<u32>(kind, 300)?,
            stream.zeros_in(kind, 300)?,
        ];
        let (graph, ()) = stream.capture(|| {
            add(&stream, &adder, &mut x, 1)?;
            add(&stream, &adder, &mut y, 2)
        })?;
        other.write(&[10; 300], &mut x)?;
        other.map_mut(&mut y)?.fill(20);
        graph.replay()?;
        add(&other, &adder, &mut y, 100)?;
        graph.replay()?;
        drop(graph);
        assert_eq!(*other.map(&x)?, [12; 300], "{kind:?}");
        assert_holds(&other, &y, &[124; 300]);
        drop((x, y));
        device.empty_cache()?;
    }
    Ok(())
}

fn a_graph_keeps_its_buffers_and_is_ordered_with_other_streams(device: &Device) -> Result<()> {
    let ([stream, other], adder) = (streams(device), kernel(device, "add")?);
    let mut input = other.zeros::<u32>(2)?;
    let (graph, output) = stream.capture(|| {
        let (mut scratch, mut output) = (stream.upload(&[7, 7, 7])?, stream.zeros(4)?);
        stream.copy(&input, &mut scratch.slice_mut(1..)?)?;
        add(&stream, &adder, &mut scratch, 1)?;
        stream.copy(&scratch, &mut output.slice_mut(..3)?)?;
        Ok::<_, Error>(output)
    })?;
    assert_holds(&other, &output, &[8, 1, 1, 0]);
    device.empty_cache()?;

    let bystander = stream.upload(&[5u32; 3])?;
    for round in 0..4 {
        stream.set_profiling(round == 3 && xpu_tests::executes());
        other.write(&[round, 2 * round], &mut input)?;
        graph.replay()?;
        assert_holds(&other, &output, &[8, round + 1, 2 * round + 1, 0]);
    }
    if xpu_tests::executes() {
        assert_eq!(stream.profile()?.len(), graph.len());
    }
    assert_holds(&stream, &bystander, &[5; 3]);
    Ok(())
}

fn what_cannot_be_repeated_is_refused(device: &Device) -> Result<()> {
    let [stream] = streams(device);
    let (mut x, mut y) = (stream.zeros::<u32>(1)?, stream.zeros::<u32>(1)?);
    let (graph, ()) = stream.capture(|| -> Result<()> {
        assert_invalid(stream.download(&x), "being captured");
        assert_invalid(stream.map(&x), "being captured");
        assert_invalid(stream.capture(|| Ok::<_, Error>(())), "being captured");
        std::thread::scope(|scope| scope.spawn(|| stream.fill(&mut y, 2)).join().unwrap())?;
        Ok(stream.fill(&mut x, 1)?)
    })?;
    assert_eq!(
        graph.len(),
        1,
        "another thread's work is no part of the capture"
    );
    assert_holds(&stream, &y, &[2]);
    Ok(())
}
