//! Allocations, and the check of every pointer that a command is given.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Arc;

use xpu_sys::level_zero::*;

use super::context::{self, Context};
use crate::argument::{Address, Out, Tagged};
use crate::engine::{self, State};
use crate::objects::{Handle, Kind};
use crate::outcome::{Failure, Outcome, require, rule};
use crate::pages::{self, PAGE, Pages};
use crate::settings::SETTINGS;

const DEFAULT_ALIGNMENT: usize = 64;
const MAX_ALIGNMENT: usize = 2 << 20;
const HOST_MEMORY: usize = 16 << 30;
/// Hiding device memory from the host costs time per page, at every wait.
const MAX_HIDDEN: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Allocation {
    pub(crate) pages: Arc<Pages>,
    kind: ze_memory_type_t,
    device: Option<Handle>,
    /// Whether it counts against the capacity yet.
    is_backed: bool,
}

impl Kind for Allocation {
    const NAME: &str = "allocation";
}

/// The allocation whose reserved range holds the address.
fn find(state: &mut State, address: usize) -> Option<(Handle, Allocation)> {
    let (_, &handle) = state.addresses.range(..=address).next_back()?;
    let allocation = state.objects.get::<Allocation>(handle).ok()?;
    allocation
        .pages
        .reserved
        .contains(&address)
        .then(|| (handle, allocation.clone()))
}

fn find_in(
    state: &mut State,
    context: Handle,
    address: usize,
) -> Outcome<Option<(Handle, Allocation)>> {
    context::check(state, context, &[])?;
    Ok(find(state, address).filter(|(handle, allocation)| {
        state.objects.context(*handle) == context && allocation.pages.bytes.contains(&address)
    }))
}

fn unknown(address: usize) -> Failure {
    let reason = if pages::was_freed(address) {
        "it was freed"
    } else {
        "no allocation holds it"
    };
    Failure::Violation(format!("unknown pointer {address:#x}: {reason}"))
}

/// The allocation behind `size` bytes that `device` is to reach, on behalf of `user`.
pub(crate) fn reach(
    state: &mut State,
    user: Handle,
    device: Handle,
    address: usize,
    size: usize,
) -> Outcome<(Handle, Arc<Pages>)> {
    let (handle, allocation) = find(state, address).ok_or_else(|| unknown(address))?;
    let bytes = &allocation.pages.bytes;
    rule!(
        bytes.start <= address && address.saturating_add(size) <= bytes.end,
        "{size} bytes at {address:#x} leave the allocation {bytes:#x?}"
    );
    state.objects.same_context(user, handle)?;
    let is_open_to_peers = SETTINGS.peers && allocation.kind == ZE_MEMORY_TYPE_DEVICE;
    rule!(
        is_open_to_peers || allocation.device.is_none_or(|owner| owner == device),
        "{address:#x} is memory of another device, which is no peer"
    );
    if !allocation.is_backed {
        back(state, allocation.device, bytes.len())?;
        state.objects.get::<Allocation>(handle)?.is_backed = true;
    }
    Ok((handle, allocation.pages))
}

/// Whether a copy would take the address for plain host memory. To one driver, the host-accessible
/// allocations of another are just that.
pub(crate) fn is_system(state: &mut State, user: Handle, address: usize) -> Outcome<bool> {
    let Some((handle, allocation)) = find(state, address) else {
        return Ok(!pages::was_freed(address));
    };
    let mut driver = |object| {
        let context = state.objects.context(object);
        state
            .objects
            .get::<Context>(context)
            .map(|context| context.driver)
    };
    Ok(allocation.kind != ZE_MEMORY_TYPE_DEVICE && driver(user)? != driver(handle)?)
}

fn is_relaxed<T>(desc: &Tagged<T>) -> bool {
    let limits = desc.extension::<ze_relaxed_allocation_limits_exp_desc_t>();
    limits.is_some_and(|limits| limits.flags & ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE != 0)
}

fn capacity(device: Option<Handle>) -> (usize, ze_result_t) {
    match device {
        Some(_) => (SETTINGS.memory, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY),
        None => (HOST_MEMORY, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY),
    }
}

fn back(state: &mut State, device: Option<Handle>, size: usize) -> Outcome {
    let (capacity, exhausted) = capacity(device);
    let allocated = state.allocated.entry(device).or_default();
    require(size <= capacity - *allocated, exhausted)?;
    *allocated += size;
    Ok(())
}

fn allocate(
    context: Handle,
    (kind, device): (ze_memory_type_t, Option<Handle>),
    (size, alignment): (usize, usize),
    relaxed: bool,
    out: Out<*mut c_void>,
) -> Outcome {
    require(
        size > 0 && (relaxed || size <= SETTINGS.max_allocation),
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
    )?;
    let aligned = alignment == 0 || (alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT);
    require(aligned, ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT)?;
    let (capacity, exhausted) = capacity(device);
    let mut state = engine::lock();
    context::check(&mut state, context, device.as_slice())?;
    require(size <= capacity, exhausted)?;
    let pages = Arc::new(Pages::new(size, alignment.max(DEFAULT_ALIGNMENT)).ok_or(exhausted)?);
    // As with Intel's driver, device memory is found only at its first use.
    let is_backed = kind != ZE_MEMORY_TYPE_DEVICE;
    if is_backed {
        back(&mut state, device, size)?;
    }
    if kind == ZE_MEMORY_TYPE_DEVICE && size <= MAX_HIDDEN {
        state.hide(&pages);
    }
    let (reserved, start) = (pages.reserved.start, pages.bytes.start);
    let handle = state.objects.insert(
        Some(context),
        Allocation {
            pages,
            kind,
            device,
            is_backed,
        },
    );
    state.addresses.insert(reserved, handle);
    out.give(pointer(start))
}

pub(crate) fn zeMemAllocDevice(
    context: Handle,
    desc: Tagged<ze_device_mem_alloc_desc_t>,
    size: usize,
    alignment: usize,
    device: Handle,
    out: Out<*mut c_void>,
) -> Outcome {
    rule!(
        desc.ordinal == 0,
        "the device has no memory of ordinal {}",
        desc.ordinal
    );
    allocate(
        context,
        (ZE_MEMORY_TYPE_DEVICE, Some(device)),
        (size, alignment),
        is_relaxed(&desc),
        out,
    )
}

pub(crate) fn zeMemAllocHost(
    context: Handle,
    desc: Tagged<ze_host_mem_alloc_desc_t>,
    size: usize,
    alignment: usize,
    out: Out<*mut c_void>,
) -> Outcome {
    allocate(
        context,
        (ZE_MEMORY_TYPE_HOST, None),
        (size, alignment),
        is_relaxed(&desc),
        out,
    )
}

pub(crate) fn zeMemAllocShared(
    context: Handle,
    desc: Tagged<ze_device_mem_alloc_desc_t>,
    _: Tagged<ze_host_mem_alloc_desc_t>,
    size: usize,
    alignment: usize,
    device: Option<Handle>,
    out: Out<*mut c_void>,
) -> Outcome {
    rule!(
        device.is_some(),
        "no device has cross-device shared access, so the memory needs an owner"
    );
    allocate(
        context,
        (ZE_MEMORY_TYPE_SHARED, device),
        (size, alignment),
        is_relaxed(&desc),
        out,
    )
}

pub(crate) fn zeMemFree(context: Handle, Address(address): Address) -> Outcome {
    let mut state = engine::lock();
    let (
        handle,
        Allocation {
            pages,
            device,
            is_backed,
            ..
        },
    ) = find_in(&mut state, context, address)?.ok_or_else(|| unknown(address))?;
    rule!(
        address == pages.bytes.start,
        "{address:#x} is not the start of its allocation"
    );
    state.objects.remove::<Allocation>(handle)?;
    state.addresses.remove(&pages.reserved.start);
    state.stop_hiding(&pages);
    if is_backed {
        *state.allocated.entry(device).or_default() -= pages.bytes.len();
    }
    Ok(())
}

pub(crate) fn zeMemGetAllocProperties(
    context: Handle,
    Address(address): Address,
    mut out: Tagged<ze_memory_allocation_properties_t>,
    device: Option<Out<ze_device_handle_t>>,
) -> Outcome {
    let Some((handle, allocation)) = find_in(&mut engine::lock(), context, address)? else {
        out.type_ = ZE_MEMORY_TYPE_UNKNOWN;
        return Ok(());
    };
    (out.type_, out.id, out.pageSize) = (allocation.kind, handle.0 as u64, PAGE as u64);
    let owner = allocation.device.map_or(std::ptr::null_mut(), Handle::raw);
    device.map_or(Ok(()), |device| device.give(owner))
}

pub(crate) fn zeMemGetAddressRange(
    context: Handle,
    Address(address): Address,
    base: Option<Out<*mut c_void>>,
    size: Option<Out<usize>>,
) -> Outcome {
    let (_, allocation) =
        find_in(&mut engine::lock(), context, address)?.ok_or(ZE_RESULT_ERROR_UNKNOWN)?;
    let bytes = &allocation.pages.bytes;
    base.map_or(Ok(()), |base| base.give(pointer(bytes.start)))?;
    size.map_or(Ok(()), |size| size.give(bytes.len()))
}

pub(crate) fn zeContextMakeMemoryResident(
    context: Handle,
    device: Handle,
    Address(address): Address,
    size: usize,
) -> Outcome {
    let mut state = engine::lock();
    context::check(&mut state, context, &[device])?;
    reach(&mut state, context, device, address, size).map(drop)
}

pub(crate) fn zeContextEvictMemory(
    context: Handle,
    device: Handle,
    address: Address,
    size: usize,
) -> Outcome {
    // Nothing is ever evicted, so this only checks its arguments.
    zeContextMakeMemoryResident(context, device, address, size)
}
