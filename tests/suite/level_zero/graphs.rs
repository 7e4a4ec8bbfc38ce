//! Graphs as regular command lists, by both ways of running one.

use xpu_core::{Backend, Device, Event, Graph, Priority, Stream};
use xpu_tests::{Case, Result, cases};

use crate::child::{Scenario, scenarios};
use crate::raw::{host_event, in_new_context, ze};
use crate::shim;

/// In-order lists, but no way to append one list to another.
const WITH_QUEUES: &str = "ZE_SHIM_API=1.8";

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_graph_is_native_after_events_were_recycled
            .builds_only()
            .needs("Level Zero", |device| device.backend()
                == Backend::LevelZero),
        replays_back_to_back_stay_native.needs("ze-shim", shim::drives),
        graphs_that_come_and_go_reuse_their_events.needs("ze-shim", shim::drives),
        a_replay_does_not_wait_for_ever.needs("ze-shim", shim::drives),
    ]
}

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![Shim all_of_it_holds_with_command_queues(WITH_QUEUES)]
}

fn all_of_it_holds_with_command_queues() -> Result<()> {
    let device = Device::current()?;
    a_graph_is_native_after_events_were_recycled(&device)?;
    replays_back_to_back_stay_native(&device)?;
    graphs_that_come_and_go_reuse_their_events(&device)
}

/// A graph that turns a buffer of 1 to 7 left by one, which comes out right only in this order.
fn rotation(stream: &Stream) -> Result<(Graph, xpu_core::Buffer<u32>)> {
    let mut x = stream.upload(&[0u32, 7, 1, 2, 3, 4, 5, 6])?;
    let (graph, ()) = stream.capture(|| {
        (1..8).try_for_each(|i| stream.copy_within(&mut x, i..=i, i - 1))?;
        stream.copy_within(&mut x, 0..1, 7)
    })?;
    Ok((graph, x))
}

fn a_graph_is_native_after_events_were_recycled(device: &Device) -> Result<()> {
    let stream = device.dedicated_stream(Priority::Normal)?;
    drop([stream.barrier()?, stream.barrier()?, stream.barrier()?]);
    stream.synchronize()?;
    let (graph, _) = rotation(&stream)?;
    assert!(graph.is_native());
    (0..10).try_for_each(|_| graph.replay())?;
    Ok(stream.synchronize()?)
}

fn replays_back_to_back_stay_native(device: &Device) -> Result<()> {
    let stream = device.dedicated_stream(Priority::Normal)?;
    let (graph, x) = rotation(&stream)?;
    let counters = [
        "calls.zeCommandQueueExecuteCommandLists",
        "calls.zeCommandListImmediateAppendCommandListsExp",
        "calls.zeCommandListCreate",
    ];
    let [executed, appended, recorded] =
        shim::counting(counters, || Ok((0..30).try_for_each(|_| graph.replay())?))?;
    let appends = device.has_extension("ZE_experimental_immediate_command_list_append");
    assert_eq!(
        [executed, appended],
        if appends { [0, 30] } else { [30, 0] }
    );
    assert!(
        recorded <= 3,
        "the graph was recorded {recorded} more times"
    );
    drop(graph);
    assert_eq!(stream.download(&x.slice(1..)?)?, [3, 4, 5, 6, 7, 1, 2]);
    Ok(())
}

fn graphs_that_come_and_go_reuse_their_events(device: &Device) -> Result<()> {
    in_new_context(device, |device| {
        let stream = device.dedicated_stream(Priority::Normal)?;
        let round = || {
            rotation(&stream)?.0.replay()?;
            Ok(stream.synchronize()?)
        };
        (0..3).try_for_each(|_| round())?;
        let created = shim::counting(["calls.zeEventCreate"], || {
            (0..20).try_for_each(|_| round())
        })?;
        assert_eq!(created, [0]);
        Ok(())
    })
}

/// The stream waits for an event that the host signals only after it has enqueued every replay.
fn a_replay_does_not_wait_for_ever(device: &Device) -> Result<()> {
    let (pool, gate) = host_event(device)?;

    let stream = device.dedicated_stream(Priority::Normal)?;
    let (graph, x) = rotation(&stream)?;
    // SAFETY: the event outlives the stream's wait for it.
    stream.wait(&unsafe { Event::from_raw(device, gate.cast()) }?)?;
    (0..30).try_for_each(|_| graph.replay())?;
    ze!(zeEventHostSignal(gate));
    assert_eq!(stream.download(&x.slice(1..)?)?, [3, 4, 5, 6, 7, 1, 2]);
    ze!(zeEventDestroy(gate));
    ze!(zeEventPoolDestroy(pool));
    Ok(())
}
