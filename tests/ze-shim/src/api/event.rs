//! Event pools and events.

use std::collections::HashMap;

use xpu_sys::level_zero::*;

use super::context::{self, destroy};
use crate::argument::{Array, Out, Tagged};
use crate::engine::{self, Locked, State};
use crate::exclusive::Exclusive;
use crate::objects::{Handle, Kind};
use crate::outcome::{Outcome, require, rule};
use crate::schedule::{Goal, Signal};

struct Pool {
    flags: ze_event_pool_flags_t,
    count: u32,
    /// Empty for every device of the context.
    devices: Vec<Handle>,
    /// The event last created at each index.
    slots: HashMap<u32, Handle>,
}

impl Kind for Pool {
    const NAME: &str = "event_pool";
}

struct Event {
    pool: Handle,
    scopes: ze_event_scope_flags_t,
    nature: Nature,
    /// The immediate list that last signalled it, until the host has seen that or reset the event.
    list: Option<Handle>,
}

/// From Xe2 on, Intel's driver decides by an event's first use what it is, and no reset undoes that.
#[derive(Clone, Copy, PartialEq)]
enum Nature {
    Undecided,
    /// It names a position of the in-order immediate list that last signalled it, if it has one.
    CounterBased {
        has_position: bool,
    },
    /// A flag in memory, for good.
    Plain,
}

pub(crate) fn note_signal(
    state: &mut State,
    event: Handle,
    by_in_order_immediate: bool,
) -> Outcome {
    let nature = &mut state.objects.get::<Event>(event)?.nature;
    *nature = match by_in_order_immediate && *nature != Nature::Plain {
        true => Nature::CounterBased { has_position: true },
        false => Nature::Plain,
    };
    Ok(())
}

pub(crate) fn note_list(state: &mut State, event: Handle, list: Handle) -> Outcome {
    state.objects.get::<Event>(event)?.list = Some(list);
    Ok(())
}

/// From release 26.18, Intel's driver writes to that list at this point, alive or not.
fn forget_list(state: &mut State, event: Handle) -> Outcome {
    let list = state.objects.get::<Event>(event)?.list.take();
    rule!(
        list.is_none_or(|list| state.objects.contains(list)),
        "the list that signalled event {event} was destroyed before the host saw the event"
    );
    Ok(())
}

pub(crate) fn note_wait(state: &mut State, event: Handle, by_regular_list: bool) -> Outcome {
    let nature = &mut state.objects.get::<Event>(event)?.nature;
    if let Nature::CounterBased { has_position } = *nature {
        require(has_position, ZE_RESULT_ERROR_INVALID_ARGUMENT)?;
        rule!(
            !by_regular_list,
            "event {event} is counter-based, so no later run of the list would wait"
        );
    } else if by_regular_list {
        *nature = Nature::Plain;
    }
    Ok(())
}

impl Kind for Event {
    const NAME: &str = "event";
}

fn pool_of(state: &mut State, event: Handle) -> Outcome<&mut Pool> {
    let pool = state.objects.get::<Event>(event)?.pool;
    state.objects.get(pool)
}

/// Checks that a list on `device` may use the event.
pub(crate) fn check(state: &mut State, list: Handle, device: Handle, event: Handle) -> Outcome {
    let devices = &pool_of(state, event)?.devices;
    rule!(
        devices.is_empty() || devices.contains(&device),
        "the pool of event {event} is not visible to device {device}"
    );
    state.objects.same_context(list, event)
}

fn on_host(event: Handle) -> Outcome<Locked> {
    let mut state = engine::lock();
    let visible = pool_of(&mut state, event)?.flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE != 0;
    rule!(visible, "the pool of event {event} is not host-visible");
    Ok(state)
}

pub(crate) fn zeEventPoolCreate(
    context: Handle,
    desc: Tagged<ze_event_pool_desc_t>,
    count: u32,
    devices: Array<ze_device_handle_t>,
    out: Out<ze_event_pool_handle_t>,
) -> Outcome {
    require(desc.count > 0, ZE_RESULT_ERROR_INVALID_SIZE)?;
    let known = ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP;
    require(
        desc.flags & !known == 0,
        ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION,
    )?;
    let devices = devices.handles(count)?;
    let mut state = engine::lock();
    context::check(&mut state, context, &devices)?;
    let pool = Pool {
        flags: desc.flags,
        count: desc.count,
        devices,
        slots: HashMap::new(),
    };
    out.give(state.objects.insert(Some(context), pool).raw())
}

pub(crate) fn zeEventPoolDestroy(pool: Handle) -> Outcome {
    destroy::<Pool>(pool)
}

pub(crate) fn zeEventCreate(
    pool: Handle,
    desc: Tagged<ze_event_desc_t>,
    out: Out<ze_event_handle_t>,
) -> Outcome {
    let _alone = Exclusive::enter(pool)?;
    let objects = &mut engine::lock().objects;
    let (index, owner) = (desc.index, objects.get::<Pool>(pool)?);
    rule!(
        index < owner.count,
        "index {index} is outside a pool of {}",
        owner.count
    );
    let occupant = owner.slots.get(&index).copied();
    rule!(
        !occupant.is_some_and(|event| objects.contains(event)),
        "index {index} of the pool is taken"
    );
    let event = objects.insert(
        Some(pool),
        Event {
            pool,
            scopes: desc.signal | desc.wait,
            nature: Nature::Undecided,
            list: None,
        },
    );
    objects.get::<Pool>(pool)?.slots.insert(index, event);
    out.give(event.raw())
}

pub(crate) fn zeEventDestroy(event: Handle) -> Outcome {
    destroy::<Event>(event)
}

pub(crate) fn zeEventHostSignal(event: Handle) -> Outcome {
    let mut state = on_host(event)?;
    state.schedule.signal(event, Signal::default());
    state.nudge();
    state.announce();
    Ok(())
}

pub(crate) fn zeEventHostSynchronize(event: Handle, timeout: u64) -> Outcome {
    let mut state = on_host(event)?;
    let scopes = state.objects.get::<Event>(event)?.scopes;
    rule!(
        scopes & ZE_EVENT_SCOPE_FLAG_HOST != 0,
        "event {event} has no host scope"
    );
    let mut state = engine::wait(state, event, &Goal::Event(event), timeout)?;
    forget_list(&mut state, event)
}

pub(crate) fn zeEventQueryStatus(event: Handle) -> Outcome {
    zeEventHostSynchronize(event, 0)
}

pub(crate) fn zeEventHostReset(event: Handle) -> Outcome {
    let mut state = on_host(event)?;
    if let Nature::CounterBased { has_position } = &mut state.objects.idle::<Event>(event)?.nature {
        *has_position = false;
    }
    state.forget(event);
    forget_list(&mut state, event)
}

pub(crate) fn zeEventQueryKernelTimestamp(
    event: Handle,
    out: Out<ze_kernel_timestamp_result_t>,
) -> Outcome {
    let mut state = on_host(event)?;
    let timed = pool_of(&mut state, event)?.flags & ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP != 0;
    rule!(timed, "the pool of event {event} keeps no timestamps");
    let state = engine::wait(state, event, &Goal::Event(event), 0)?;
    let (kernelStart, kernelEnd) = state.schedule.signalled(event).unwrap_or_default().ticks;
    let times = ze_kernel_timestamp_data_t {
        kernelStart,
        kernelEnd,
    };
    out.give(ze_kernel_timestamp_result_t {
        global: times,
        context: times,
    })
}
