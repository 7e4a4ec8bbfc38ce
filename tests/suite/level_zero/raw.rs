//! Level Zero called directly, as another library in the process would.

use std::ptr::null_mut;

use xpu_core::Device;
use xpu_sys::level_zero::*;
use xpu_tests::Result;

/// Calls an entry point that must succeed.
macro_rules! ze {
    ($function:ident($($argument:expr),* $(,)?)) => {
        let function = xpu_sys::level_zero::Loader::get()?.$function;
        // SAFETY: the tests pass live handles and writable outputs.
        let status = unsafe { function($($argument),*) };
        assert_eq!(status, xpu_sys::level_zero::ZE_RESULT_SUCCESS, stringify!($function));
    };
}
pub(crate) use ze;

/// Runs `work` on the same hardware in a new context, which has nothing cached. The shim refuses
/// to destroy that context if anything in it was leaked.
pub(crate) fn in_new_context<R>(
    device: &Device,
    work: impl FnOnce(Device) -> Result<R>,
) -> Result<R> {
    let description = ze_context_desc_t {
        stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC,
        ..Default::default()
    };
    let mut context = null_mut();
    ze!(zeContextCreate(
        device.raw_platform().cast(),
        &description,
        &mut context
    ));
    // SAFETY: the context outlives `work`, which keeps nothing.
    let result = work(unsafe { device.with_raw_context(context.cast()) }?)?;
    ze!(zeContextDestroy(context));
    Ok(result)
}

pub(crate) fn context_of(device: &Device) -> Result<ze_context_handle_t> {
    Ok(device.context()?.as_raw().cast())
}

/// The ordinal of the first queue group that runs kernels.
pub(crate) fn compute_group(device: &Device) -> Result<u32> {
    let blank = ze_command_queue_group_properties_t {
        stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES,
        ..Default::default()
    };
    let (mut count, mut groups) = (8, [blank; 8]);
    ze!(zeDeviceGetCommandQueueGroupProperties(
        device.as_raw().cast(),
        &mut count,
        groups.as_mut_ptr()
    ));
    let computes = |group: &ze_command_queue_group_properties_t| {
        group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0
    };
    Ok(groups.iter().position(computes).expect("a compute group") as u32)
}

/// An immediate list that lets its commands overlap.
pub(crate) fn plain_list(device: &Device) -> Result<ze_command_list_handle_t> {
    let description = ze_command_queue_desc_t {
        stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
        ordinal: compute_group(device)?,
        mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
        ..Default::default()
    };
    let (context, mut list) = (context_of(device)?, null_mut());
    ze!(zeCommandListCreateImmediate(
        context,
        device.as_raw().cast(),
        &description,
        &mut list
    ));
    Ok(list)
}

/// An event that the host can signal, in a pool of its own. The caller destroys both.
pub(crate) fn host_event(device: &Device) -> Result<(ze_event_pool_handle_t, ze_event_handle_t)> {
    let pool_description = ze_event_pool_desc_t {
        stype: ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
        flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
        count: 1,
        ..Default::default()
    };
    let description = ze_event_desc_t {
        stype: ZE_STRUCTURE_TYPE_EVENT_DESC,
        signal: ZE_EVENT_SCOPE_FLAG_HOST,
        wait: ZE_EVENT_SCOPE_FLAG_HOST,
        ..Default::default()
    };
    let (context, mut pool, mut event) = (context_of(device)?, null_mut(), null_mut());
    ze!(zeEventPoolCreate(
        context,
        &pool_description,
        0,
        null_mut(),
        &mut pool
    ));
    ze!(zeEventCreate(pool, &description, &mut event));
    Ok((pool, event))
}
