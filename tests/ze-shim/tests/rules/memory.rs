//! Allocations, copies and fills.

use std::ptr::null_mut;

use xpu_sys::level_zero::*;

use crate::gpu::*;
use crate::{End, Scenario};

fn region(x: u32, y: u32, width: u32) -> ze_copy_region_t {
    ze_copy_region_t {
        originX: x,
        originY: y,
        originZ: 0,
        width,
        height: 2,
        depth: 0,
    }
}

fn copy_region(
    list: List,
    to: Memory,
    target: ze_copy_region_t,
    from: Memory,
    source: ze_copy_region_t,
) {
    ok!(zeCommandListAppendMemoryCopyRegion(
        list,
        to,
        &target,
        8,
        0,
        from,
        &source,
        16,
        0,
        NO_EVENT,
        0,
        null_mut()
    ));
}

fn transfers_touch_their_range_alone(gpu: &Gpu) {
    let (list, memory) = (gpu.list(), gpu.memory());
    let mut source: [u8; 64] = std::array::from_fn(|index| index as u8);
    fill_with(list, memory.wrapping_add(2), &[1, 2], 6, NO_EVENT);
    copy_region(
        list,
        memory,
        region(1, 2, 3),
        source.as_mut_ptr().cast(),
        region(4, 1, 3),
    );
    let mut expected = [0xff; 64];
    expected[2..8].copy_from_slice(&[1, 2, 1, 2, 1, 2]);
    expected[17..20].copy_from_slice(&[20, 21, 22]);
    expected[25..28].copy_from_slice(&[36, 37, 38]);
    assert_eq!(gpu.download(list, memory), expected);
    ok!(zeMemFree(gpu.context, memory));
}

fn pointers_are_looked_up(gpu: &Gpu) {
    let (memory, mut base, mut size, mut device) = (gpu.memory(), null_mut(), 0, null_mut());
    ok!(zeMemGetAddressRange(
        gpu.context,
        memory.wrapping_add(63),
        &mut base,
        &mut size
    ));
    assert_eq!((base, size), (memory, 64));
    for (pointer, kind) in [
        (gpu.host_memory(), ZE_MEMORY_TYPE_HOST),
        (memory.wrapping_add(64), ZE_MEMORY_TYPE_UNKNOWN),
        (memory.wrapping_add(1), ZE_MEMORY_TYPE_DEVICE),
    ] {
        let mut found = tagged!(
            ze_memory_allocation_properties_t,
            ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES
        );
        ok!(zeMemGetAllocProperties(
            gpu.context,
            pointer,
            &mut found,
            &mut device
        ));
        assert_eq!(found.type_, kind);
    }
    assert_eq!(device, gpu.device);
}

fn freed(gpu: &Gpu) -> Memory {
    let memory = gpu.memory();
    ok!(zeMemFree(gpu.context, memory));
    memory
}

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::passes(
            "transfers_touch_their_range_alone",
            transfers_touch_their_range_alone,
        ),
        Scenario::passes("pointers_are_looked_up", pointers_are_looked_up),
        Scenario::passes("large_allocations_need_relaxed_limits", |gpu| {
            assert_eq!(
                gpu.try_memory(5 << 30, false).0,
                ZE_RESULT_ERROR_UNSUPPORTED_SIZE
            );
            assert_eq!(gpu.try_memory(5 << 30, true).0, ZE_RESULT_SUCCESS);
        }),
        Scenario::violates("free_in_flight", "zeMemFree: allocation", |gpu| {
            let memory = gpu.memory();
            fill(gpu.list(), memory, 1);
            ok!(zeMemFree(gpu.context, memory));
        }),
        Scenario::violates("free_after_work_that_ran_unseen", "is in flight", |gpu| {
            let memory = gpu.host_memory();
            fill(gpu.list(), memory, 1);
            while peek(memory) != 1 {
                std::thread::yield_now();
            }
            ok!(zeMemFree(gpu.context, memory));
        })
        .with("ZE_SHIM_DELAY_MS", "1"),
        Scenario::violates("double_free", "it was freed", |gpu| {
            ok!(zeMemFree(gpu.context, freed(gpu)))
        }),
        Scenario::violates("free_of_an_inner_pointer", "not the start", |gpu| {
            ok!(zeMemFree(gpu.context, gpu.memory().wrapping_add(1)));
        }),
        Scenario::violates("copy_from_freed_memory", "it was freed", |gpu| {
            copy(gpu.list(), gpu.memory(), freed(gpu), 1)
        }),
        Scenario::violates("copy_past_the_end", "leave the allocation", |gpu| {
            copy(gpu.list(), gpu.memory().wrapping_add(1), gpu.memory(), 64);
        }),
        Scenario::violates("copy_onto_itself", "overlap", |gpu| {
            let memory = gpu.memory();
            copy(gpu.list(), memory, memory.wrapping_add(7), 8);
        }),
        Scenario::violates("regions_of_two_sizes", "regions differ", |gpu| {
            copy_region(
                gpu.list(),
                gpu.memory(),
                region(0, 0, 3),
                gpu.memory(),
                region(0, 0, 4),
            );
        }),
        Scenario::violates("rows_wider_than_their_pitch", "pitch of 8", |gpu| {
            copy_region(
                gpu.list(),
                gpu.memory(),
                region(0, 0, 9),
                gpu.memory(),
                region(0, 0, 9),
            );
        }),
        Scenario::violates(
            "fill_of_plain_host_memory",
            "no allocation holds it",
            |gpu| {
                fill(gpu.list(), [0u8; 64].as_mut_ptr().cast(), 1);
            },
        ),
        Scenario::violates("fill_pattern_of_three", "not a power of two", |gpu| {
            fill_with(gpu.list(), gpu.memory(), &[0; 3], 48, NO_EVENT);
        }),
        Scenario::violates("fill_pattern_over_the_limit", "up to 16", |gpu| {
            fill_with(gpu.list(), gpu.memory(), &[0; 32], 64, NO_EVENT);
        }),
        Scenario::violates("long_fill_with_a_long_pattern", "would stop short", |gpu| {
            let memory = gpu.try_memory(16 << 30, true).1;
            fill_with(gpu.list(), memory, &[0; 16], 16 << 30, NO_EVENT);
        }),
        Scenario::violates("fill_at_an_odd_address", "does not divide", |gpu| {
            fill_with(
                gpu.list(),
                gpu.memory().wrapping_add(2),
                &[0; 4],
                8,
                NO_EVENT,
            );
        }),
        Scenario::violates("fill_of_half_a_pattern", "does not divide", |gpu| {
            fill_with(gpu.list(), gpu.memory(), &[0; 4], 6, NO_EVENT);
        })
        .with("ZE_ENABLE_VALIDATION_LAYER", "0"),
        Scenario::violates("memory_of_another_context", "another context", |gpu| {
            fill(gpu.list(), Gpu::open().memory(), 1)
        }),
        Scenario::violates("memory_of_another_device", "no peer", |gpu| {
            fill(gpu.list(), gpu.second_device().memory(), 1)
        })
        .with("ZE_SHIM_DEVICES", "discrete,discrete"),
        Scenario::violates("context_destroyed_too_early", "still owns", |gpu| {
            gpu.memory();
            ok!(zeContextDestroy(gpu.context));
        }),
        Scenario::violates("untagged_descriptor", "stype is 0x0", |gpu| {
            ok!(zeMemAllocHost(
                gpu.context,
                &Default::default(),
                64,
                0,
                &mut null_mut()
            ));
        })
        .with("ZE_ENABLE_VALIDATION_LAYER", "0"),
        Scenario::new(
            "the_host_cannot_read_device_memory",
            End::Segfaults,
            |gpu| {
                let (list, memory) = (gpu.list(), gpu.memory());
                gpu.download(list, memory);
                eprintln!("{ABOUT_TO_FAULT}");
                peek(memory);
            },
        ),
        Scenario::new("an_overrun_faults", End::Segfaults, |gpu| {
            let memory = gpu.host_memory();
            peek(memory.wrapping_add(63));
            eprintln!("{ABOUT_TO_FAULT}");
            peek(memory.wrapping_add(64));
        }),
    ]
}
