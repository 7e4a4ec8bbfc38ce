//! Lists, queues, events and threads.

use std::ptr::null_mut;

use xpu_sys::level_zero::*;

use crate::Scenario;
use crate::gpu::*;

/// Fills with 1, does `between`, fills with 2, and says which fill came last.
fn last_of_two(gpu: &Gpu, list: List, between: impl FnOnce()) -> u8 {
    let memory = gpu.memory();
    fill(list, memory, 1);
    between();
    fill(list, memory, 2);
    gpu.download(list, memory)[0]
}

fn what_is_not_ordered_runs_backwards(gpu: &Gpu) {
    let (list, mut signalled) = (gpu.list(), gpu.event());
    ok!(zeEventHostSignal(signalled));
    assert_eq!(last_of_two(gpu, list, || ()), 1);
    assert_eq!(last_of_two(gpu, list, || barrier(list)), 2);
    let narrow_barrier = || {
        ok!(zeCommandListAppendBarrier(
            list,
            NO_EVENT,
            1,
            &mut signalled
        ))
    };
    assert_eq!(last_of_two(gpu, list, narrow_barrier), 1);
}

fn work_waits_until_the_host_does(gpu: &Gpu) {
    let (list, memory, done) = (gpu.list(), gpu.host_memory(), gpu.event());
    let mut source = [1u8; 64];
    let from = source.as_mut_ptr();
    ok!(zeCommandListAppendMemoryCopy(
        list,
        memory,
        from.cast(),
        64,
        done,
        0,
        null_mut()
    ));
    // SAFETY: the byte is `source`'s, and the copy has not started.
    unsafe { from.write(2) };
    assert_eq!(peek(memory), 0xff);
    assert_eq!(status!(zeEventQueryStatus(done)), ZE_RESULT_NOT_READY);
    while status!(zeEventQueryStatus(done)) == ZE_RESULT_NOT_READY {
        std::thread::yield_now();
    }
    assert_eq!(peek(memory), 2);
}

fn an_event_orders_two_lists(gpu: &Gpu) {
    let (writer, reader, memory, mut written) = (gpu.list(), gpu.list(), gpu.memory(), gpu.event());
    fill_with(writer, memory, &[1], 64, written);
    assert_eq!(gpu.download(reader, memory), [0xff; 64]);
    ok!(zeCommandListAppendWaitOnEvents(reader, 1, &mut written));
    assert_eq!(gpu.download(reader, memory), [1; 64]);
    ok!(zeEventHostReset(written));
    assert_eq!(
        status!(zeEventHostSynchronize(written, 1_000_000)),
        ZE_RESULT_NOT_READY
    );
    ok!(zeCommandListDestroy(writer));
}

struct Recorded {
    list: List,
    memory: Memory,
    queue: ze_command_queue_handle_t,
    fence: ze_fence_handle_t,
}

impl Recorded {
    fn open(gpu: &Gpu) -> Self {
        let (list, memory) = (gpu.regular_list(), gpu.host_memory());
        fill(list, memory, 7);
        let queue = made!(zeCommandQueueCreate(
            gpu.context,
            gpu.device,
            &Gpu::queue_desc(COMPUTE, 0)
        ));
        let fence = made!(zeFenceCreate(
            queue,
            &tagged!(ze_fence_desc_t, ZE_STRUCTURE_TYPE_FENCE_DESC)
        ));
        Self {
            list,
            memory,
            queue,
            fence,
        }
    }

    fn closed(gpu: &Gpu) -> Self {
        let recorded = Self::open(gpu);
        ok!(zeCommandListClose(recorded.list));
        recorded
    }

    fn append_to(&self, immediate: List) -> &Self {
        let list = &mut { self.list };
        ok!(new zeCommandListImmediateAppendCommandListsExp(immediate, 1, list, NO_EVENT, 0, null_mut()));
        self
    }

    fn execute(&self) -> &Self {
        ok!(zeCommandQueueExecuteCommandLists(
            self.queue,
            1,
            &mut { self.list },
            self.fence
        ));
        self
    }
}

fn a_regular_list_runs_again(gpu: &Gpu) {
    let (recorded, eraser) = (Recorded::closed(gpu), gpu.list());
    for _ in 0..2 {
        fill(eraser, recorded.memory, 0);
        gpu.finish(eraser);
        ok!(zeFenceHostSynchronize(recorded.execute().fence, u64::MAX));
        assert_eq!(peek(recorded.memory), 7);
        ok!(zeFenceReset(recorded.fence));
    }
    ok!(zeCommandQueueSynchronize(
        recorded.execute().queue,
        u64::MAX
    ));
    ok!(zeCommandListReset(recorded.list));
}

fn an_in_order_list_keeps_its_order(gpu: &Gpu) {
    let list = gpu.list_with(COMPUTE, ZE_COMMAND_QUEUE_FLAG_IN_ORDER);
    assert_eq!(last_of_two(gpu, list, || ()), 2);

    let (recorded, copied) = (Recorded::closed(gpu), gpu.host_memory());
    fill(list, recorded.memory, 0);
    recorded.append_to(list);
    copy(list, copied, recorded.memory, 64);
    ok!(new zeCommandListHostSynchronize(list, u64::MAX));
    assert_eq!(peek(copied), 7);
    ok!(zeCommandListDestroy(recorded.list));
}

fn counter_based(gpu: &Gpu) -> Event {
    let (list, event) = (
        gpu.list_with(COMPUTE, ZE_COMMAND_QUEUE_FLAG_IN_ORDER),
        gpu.event(),
    );
    ok!(zeCommandListAppendBarrier(list, event, 0, null_mut()));
    ok!(zeEventHostSynchronize(event, u64::MAX));
    event
}

/// An event whose signal the host has seen, and whose waiter it has not.
fn awaited(gpu: &Gpu) -> Event {
    let mut event = gpu.event();
    ok!(zeCommandListAppendSignalEvent(gpu.list(), event));
    ok!(zeCommandListAppendWaitOnEvents(gpu.list(), 1, &mut event));
    ok!(zeEventHostSynchronize(event, u64::MAX));
    event
}

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::passes(
            "what_is_not_ordered_runs_backwards",
            what_is_not_ordered_runs_backwards,
        ),
        Scenario::passes(
            "work_waits_until_the_host_does",
            work_waits_until_the_host_does,
        ),
        Scenario::passes("an_event_orders_two_lists", an_event_orders_two_lists),
        Scenario::passes("a_regular_list_runs_again", a_regular_list_runs_again),
        Scenario::passes(
            "an_in_order_list_keeps_its_order",
            an_in_order_list_keeps_its_order,
        )
        .on_new_loader(),
        Scenario::passes(
            "a_counter_based_event_cannot_be_awaited_after_a_reset",
            |gpu| {
                let mut event = counter_based(gpu);
                ok!(zeEventHostReset(event));
                let status = status!(zeCommandListAppendWaitOnEvents(
                    gpu.regular_list(),
                    1,
                    &mut event
                ));
                assert_eq!(status, ZE_RESULT_ERROR_INVALID_ARGUMENT);
            },
        )
        .on_new_loader(),
        Scenario::violates(
            "recorded_wait_for_a_counter_based_event",
            "counter-based",
            |gpu| {
                ok!(zeCommandListAppendWaitOnEvents(
                    gpu.regular_list(),
                    1,
                    &mut counter_based(gpu)
                ));
            },
        )
        .on_new_loader(),
        Scenario::violates("list_appended_while_in_flight", "ListsExp: list", |gpu| {
            Recorded::closed(gpu)
                .append_to(gpu.list())
                .append_to(gpu.list());
        })
        .on_new_loader(),
        Scenario::violates(
            "concurrent_synchronisation",
            "simultaneous threads",
            |gpu| {
                race(
                    gpu.list(),
                    |list| ok!(new zeCommandListHostSynchronize(list, 0)),
                )
            },
        )
        .on_new_loader(),
        Scenario::violates(
            "event_outlives_its_list",
            "destroyed before the host saw",
            |gpu| {
                let (list, event) = (gpu.list(), gpu.event());
                ok!(zeCommandListAppendBarrier(list, event, 0, null_mut()));
                gpu.finish(list);
                ok!(zeCommandListDestroy(list));
                ok!(zeEventHostReset(event));
            },
        ),
        Scenario::violates("a_bare_signal_proves_nothing", "is in flight", |gpu| {
            let (list, memory, event) = (gpu.list(), gpu.memory(), gpu.event());
            fill(list, memory, 1);
            ok!(zeCommandListAppendSignalEvent(list, event));
            ok!(zeEventHostSynchronize(event, u64::MAX));
            ok!(zeMemFree(gpu.context, memory));
        }),
        Scenario::violates(
            "event_reset_while_awaited",
            "zeEventHostReset: event",
            |gpu| ok!(zeEventHostReset(awaited(gpu))),
        ),
        Scenario::violates(
            "event_destroyed_while_awaited",
            "zeEventDestroy: event",
            |gpu| ok!(zeEventDestroy(awaited(gpu))),
        ),
        Scenario::violates(
            "list_destroyed_in_flight",
            "zeCommandListDestroy: list",
            |gpu| {
                let list = gpu.list();
                barrier(list);
                ok!(zeCommandListDestroy(list));
            },
        ),
        Scenario::violates("list_destroyed_twice", "not a live list", |gpu| {
            let list = gpu.list();
            ok!(zeCommandListDestroy(list));
            ok!(zeCommandListDestroy(list));
        }),
        Scenario::violates("pool_destroyed_before_its_event", "still owns", |gpu| {
            let pool = gpu.pool(0);
            event_in(pool, 0);
            ok!(zeEventPoolDestroy(pool));
        }),
        Scenario::violates("two_events_at_one_index", "is taken", |gpu| {
            let pool = gpu.pool(0);
            event_in(pool, 0);
            event_in(pool, 0);
        }),
        Scenario::violates("host_wait_on_a_device_pool", "not host-visible", |gpu| {
            ok!(zeEventQueryStatus(event_in(
                gpu.pool(0),
                ZE_EVENT_SCOPE_FLAG_HOST
            )));
        }),
        Scenario::violates("host_wait_without_host_scope", "no host scope", |gpu| {
            ok!(zeEventQueryStatus(event_in(
                gpu.pool(ZE_EVENT_POOL_FLAG_HOST_VISIBLE),
                0
            )));
        }),
        Scenario::violates("timestamps_of_a_plain_pool", "keeps no timestamps", |gpu| {
            let event = event_in(gpu.pool(ZE_EVENT_POOL_FLAG_HOST_VISIBLE), 0);
            ok!(zeEventQueryKernelTimestamp(event, &mut Default::default()));
        }),
        Scenario::violates("event_of_another_context", "another context", |gpu| {
            ok!(zeCommandListAppendSignalEvent(
                gpu.list(),
                Gpu::open().event()
            ));
        }),
        Scenario::violates("concurrent_appends", "simultaneous threads", |gpu| {
            race(gpu.list(), barrier)
        }),
        Scenario::violates("concurrent_event_creation", "simultaneous threads", |gpu| {
            race(gpu.pool(0), |pool| {
                static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
                let index = NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                let desc = tagged!(ze_event_desc_t, ZE_STRUCTURE_TYPE_EVENT_DESC, index: index);
                ok!(zeEventCreate(pool, &desc, &mut null_mut()));
            });
        }),
        Scenario::violates("open_list_executed", "is not closed", |gpu| {
            _ = Recorded::open(gpu).execute()
        }),
        Scenario::violates("append_to_a_closed_list", "is closed", |gpu| {
            barrier(Recorded::closed(gpu).list)
        }),
        Scenario::violates("list_executed_while_in_flight", "Lists: list", |gpu| {
            _ = Recorded::closed(gpu).execute().execute()
        }),
        Scenario::violates("fence_reset_in_flight", "zeFenceReset: fence", |gpu| {
            ok!(zeFenceReset(Recorded::closed(gpu).execute().fence));
        }),
        Scenario::violates("recorded_memory_was_freed", "freed or destroyed", |gpu| {
            let recorded = Recorded::closed(gpu);
            ok!(zeMemFree(gpu.context, recorded.memory));
            recorded.execute();
        }),
    ]
}
