//! Lists, memory and events that are shared with another user of Level Zero.

use std::ptr::null_mut;
use std::time::Duration;

use xpu_core::{
    Backend, Buffer, Device, ErrorKind, Event, MemoryKind, Priority, RawMemory, Stream,
};
use xpu_sys::level_zero::*;
use xpu_tests::{Case, Result, cases};

use crate::raw::{compute_group, context_of, host_event, in_new_context, plain_list, ze};
use crate::shim;

pub(crate) fn cases() -> Vec<Case> {
    let level_zero = |device: &Device| device.backend() == Backend::LevelZero;
    cases![
        foreign_commands_on_our_list_are_ordered.needs("Level Zero", level_zero),
        a_plain_foreign_list_becomes_an_ordered_stream.needs("Level Zero", level_zero),
        foreign_memory_is_used_and_not_freed.needs("Level Zero", level_zero),
        a_foreign_event_holds_a_stream_back.needs("Level Zero", level_zero),
        unsuitable_lists_are_refused.needs("list queries", |d| shim::drives(d) && !shim::is_old(d)),
    ]
}

fn foreign_commands_on_our_list_are_ordered(device: &Device) -> Result<()> {
    let stream = device.dedicated_stream(Priority::Normal)?;
    let (src, mut dst) = (stream.upload(&[1u8, 2, 3])?, stream.zeros::<u8>(3)?);
    let (RawMemory::Pointer(from), RawMemory::Pointer(to)) = (src.as_raw(), dst.as_raw()) else {
        panic!("Level Zero's memory is pointers");
    };
    let copy = |list: *mut std::ffi::c_void| -> Result<()> {
        ze!(zeCommandListAppendMemoryCopy(
            list.cast(),
            to,
            from,
            3,
            null_mut(),
            0,
            null_mut()
        ));
        Ok(())
    };
    // SAFETY: the copy reads `src` and writes `dst`, on the list that it is given.
    unsafe { stream.enqueue_foreign((&src, &mut dst), copy) }??;
    assert_eq!(stream.download(&dst)?, [1, 2, 3]);
    Ok(())
}

fn a_plain_foreign_list_becomes_an_ordered_stream(device: &Device) -> Result<()> {
    let list = plain_list(device)?;
    {
        // SAFETY: the list outlives the stream, and nothing else uses it.
        let stream = unsafe { Stream::from_raw(device, list.cast()) }?;
        assert_eq!(stream.as_raw(), list.cast());
        let mut x = stream.zeros::<u16>(3)?;
        (0..3).try_for_each(|i| stream.fill(&mut x.slice_mut(i..)?, i as u16 + 1))?;
        assert_eq!(device.current_stream()?.download(&x)?, [1, 2, 3]);
    }
    ze!(zeCommandListDestroy(list));
    Ok(())
}

fn foreign_memory_is_used_and_not_freed(device: &Device) -> Result<()> {
    let (stream, context) = (device.current_stream()?, context_of(device)?);
    let description = ze_host_mem_alloc_desc_t {
        stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
        ..Default::default()
    };
    let (mut pointer, mut on_stack) = (null_mut(), [0u32; 2]);
    ze!(zeMemAllocHost(context, &description, 8, 8, &mut pointer));
    // SAFETY: the memory is initialised before it is adopted, and read after the buffer is gone.
    unsafe {
        pointer.cast::<[u32; 2]>().write([1, 2]);
        let mut buffer = Buffer::<u32>::from_raw(&stream, RawMemory::Pointer(pointer), 2)?;
        assert_eq!(buffer.kind(), MemoryKind::Host);
        stream.fill(&mut buffer.slice_mut(1..)?, 9)?;
        drop(buffer);
        assert_eq!(pointer.cast::<[u32; 2]>().read(), [1, 9]);

        let unknown = RawMemory::Pointer(on_stack.as_mut_ptr().cast());
        assert_eq!(
            Buffer::<u32>::from_raw(&stream, unknown, 2)
                .unwrap_err()
                .kind(),
            ErrorKind::InvalidInput
        );
    }
    ze!(zeMemFree(context, pointer));
    Ok(())
}

fn a_foreign_event_holds_a_stream_back(device: &Device) -> Result<()> {
    let (pool, gate) = host_event(device)?;
    {
        let stream = device.dedicated_stream(Priority::Normal)?;
        // SAFETY: the event is of the device's context, and outlives its uses.
        let adopted = unsafe { Event::from_raw(device, gate.cast()) }?;
        stream.wait(&adopted)?;
        let passed = stream.barrier()?;
        let early = passed.wait_timeout(Duration::from_millis(20))?;
        ze!(zeEventHostSignal(gate));
        passed.wait()?;
        assert!(!early && adopted.is_complete()?);
        assert_eq!(
            passed.elapsed_since(&adopted).unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }
    ze!(zeEventDestroy(gate));
    ze!(zeEventPoolDestroy(pool));
    Ok(())
}

fn unsuitable_lists_are_refused(device: &Device) -> Result<()> {
    let refuses = |list: ze_command_list_handle_t, why: &str| -> Result<()> {
        // SAFETY: the list is valid, and is refused.
        let error = unsafe { Stream::from_raw(device, list.cast()) }.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
        ze!(zeCommandListDestroy(list));
        Ok(())
    };
    in_new_context(device, |other| {
        refuses(plain_list(&other)?, "another context")
    })?;

    let description = ze_command_list_desc_t {
        stype: ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
        commandQueueGroupOrdinal: compute_group(device)?,
        ..Default::default()
    };
    let (context, mut regular) = (context_of(device)?, null_mut());
    ze!(zeCommandListCreate(
        context,
        device.as_raw().cast(),
        &description,
        &mut regular
    ));
    refuses(regular, "not an immediate")
}
