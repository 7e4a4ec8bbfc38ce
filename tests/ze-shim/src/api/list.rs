//! Command lists, regular and immediate.

use xpu_sys::level_zero::*;

use super::context::{self, destroy};
use super::device::{QUEUE_GROUPS, QueueGroup};
use super::driver;
use crate::argument::{Out, Tagged};
use crate::call::LEDGER;
use crate::engine::{self, Locked, State};
use crate::exclusive::Exclusive;
use crate::objects::{Handle, Kind};
use crate::outcome::{Outcome, require, rule};
use crate::schedule::{Command, Id};
use crate::settings::SETTINGS;
use crate::work::Work;

/// Where the commands of a list or a queue run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Site {
    pub(crate) device: Handle,
    ordinal: u32,
}

impl Site {
    fn new(state: &mut State, context: Handle, device: Handle, ordinal: u32) -> Outcome<Self> {
        context::check(state, context, &[device])?;
        rule!(
            (ordinal as usize) < QUEUE_GROUPS.len(),
            "there is no queue group {ordinal}"
        );
        Ok(Self { device, ordinal })
    }

    pub(crate) fn of_queue(
        state: &mut State,
        context: Handle,
        device: Handle,
        desc: &ze_command_queue_desc_t,
    ) -> Outcome<Self> {
        let site = Self::new(state, context, device, desc.ordinal)?;
        rule!(
            desc.index < site.group().queues,
            "the queue group has no queue {}",
            desc.index
        );
        Ok(site)
    }

    pub(crate) fn group(self) -> &'static QueueGroup {
        &QUEUE_GROUPS[self.ordinal as usize]
    }
}

pub(crate) struct List {
    pub(crate) site: Site,
    pub(crate) in_order: bool,
    pub(crate) mode: Mode,
}

pub(crate) enum Mode {
    Immediate {
        index: u32,
        synchronous: bool,
    },
    Regular {
        commands: Vec<Command<Work>>,
        closed: bool,
    },
}

impl Kind for List {
    const NAME: &str = "list";
}

fn in_order(asked: bool) -> Outcome<bool> {
    require(
        !asked || SETTINGS.api >= 7,
        ZE_RESULT_ERROR_INVALID_ENUMERATION,
    )?;
    Ok(asked)
}

/// Checks that regular lists may run on `lane`, and returns the commands of each, with whether
/// they are in order.
pub(crate) fn recordings(
    state: &mut State,
    lane: Handle,
    site: Site,
    lists: &[Handle],
) -> Outcome<Vec<(Vec<Command<Work>>, bool)>> {
    let recording = |&handle: &Handle| {
        let list = state.objects.get::<List>(handle)?;
        let Mode::Regular { commands, closed } = &list.mode else {
            return Err(ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE.into());
        };
        rule!(*closed, "list {handle} is not closed");
        rule!(
            list.site == site,
            "list {handle} is for another device or queue group"
        );
        let (mut commands, in_order) = (commands.clone(), list.in_order);
        state.objects.same_context(lane, handle)?;
        for command in &mut commands {
            let live = command
                .uses
                .iter()
                .all(|used| state.objects.contains(*used));
            rule!(
                live,
                "list {handle} refers to something that was freed or destroyed"
            );
            command.uses.push(handle);
        }
        Ok((commands, in_order))
    };
    lists.iter().map(recording).collect()
}

/// Nothing orders one recording after another, unless it holds a barrier.
pub(crate) fn play(
    state: &mut State,
    lane: Handle,
    recordings: Vec<(Vec<Command<Work>>, bool)>,
) -> Vec<Id> {
    let mut ids = Vec::new();
    for (commands, in_order) in recordings {
        let mut previous = None;
        for command in commands {
            let id = state.submit(lane, command, Vec::from_iter(previous));
            previous = in_order.then_some(id);
            ids.push(id);
        }
    }
    ids
}

pub(crate) fn drain(state: Locked, lane: Handle, timeout: u64) -> Outcome {
    let goal = state.schedule.end_of(lane);
    engine::wait(state, lane, &goal, timeout).map(drop)
}

pub(crate) fn zeCommandListCreate(
    context: Handle,
    device: Handle,
    desc: Tagged<ze_command_list_desc_t>,
    out: Out<ze_command_list_handle_t>,
) -> Outcome {
    let mut state = engine::lock();
    let list = List {
        site: Site::new(&mut state, context, device, desc.commandQueueGroupOrdinal)?,
        in_order: in_order(desc.flags & ZE_COMMAND_LIST_FLAG_IN_ORDER != 0)?,
        mode: Mode::Regular {
            commands: Vec::new(),
            closed: false,
        },
    };
    out.give(state.objects.insert(Some(context), list).raw())
}

pub(crate) fn zeCommandListCreateImmediate(
    context: Handle,
    device: Handle,
    desc: Tagged<ze_command_queue_desc_t>,
    out: Out<ze_command_list_handle_t>,
) -> Outcome {
    let mut state = engine::lock();
    let synchronous = desc.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
    let list = List {
        site: Site::of_queue(&mut state, context, device, &desc)?,
        in_order: in_order(desc.flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0)?,
        mode: Mode::Immediate {
            index: desc.index,
            synchronous,
        },
    };
    if let Some(hint) = desc.extension::<ValueProperties<ze_bool_t>>() {
        rule!(
            driver::has_extension(ZEX_INTEL_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_NAME),
            "the driver does not list the hint to use a copy engine"
        );
        LEDGER.lock().unwrap().offloading_lists += u64::from(hint.value != 0 && list.in_order);
    }
    out.give(state.objects.insert(Some(context), list).raw())
}

pub(crate) fn zeCommandListDestroy(list: Handle) -> Outcome {
    destroy::<List>(list)
}

pub(crate) fn zeCommandListClose(list: Handle) -> Outcome {
    let _alone = Exclusive::enter(list)?;
    if let Mode::Regular { closed, .. } = &mut engine::lock().objects.get::<List>(list)?.mode {
        *closed = true;
    }
    Ok(())
}

pub(crate) fn zeCommandListReset(list: Handle) -> Outcome {
    let _alone = Exclusive::enter(list)?;
    if let Mode::Regular { commands, closed } = &mut engine::lock().objects.idle::<List>(list)?.mode
    {
        commands.clear();
        *closed = false;
    }
    Ok(())
}

/// The queue index of an immediate list.
pub(crate) fn immediate_index(state: &mut State, list: Handle) -> Outcome<u32> {
    match state.objects.get::<List>(list)?.mode {
        Mode::Immediate { index, .. } => Ok(index),
        Mode::Regular { .. } => Err(ZE_RESULT_ERROR_INVALID_ARGUMENT.into()),
    }
}

pub(crate) fn zeCommandListHostSynchronize(list: Handle, timeout: u64) -> Outcome {
    // Intel's driver tidies the list up afterwards, without a lock.
    let _alone = Exclusive::enter(list)?;
    let mut state = engine::lock();
    immediate_index(&mut state, list)?;
    drain(state, list, timeout)
}

pub(crate) fn zeCommandListGetDeviceHandle(list: Handle, out: Out<ze_device_handle_t>) -> Outcome {
    out.give(engine::lock().objects.get::<List>(list)?.site.device.raw())
}

pub(crate) fn zeCommandListGetContextHandle(
    list: Handle,
    out: Out<ze_context_handle_t>,
) -> Outcome {
    let objects = &mut engine::lock().objects;
    objects.get::<List>(list)?;
    out.give(objects.context(list).raw())
}

pub(crate) fn zeCommandListGetOrdinal(list: Handle, out: Out<u32>) -> Outcome {
    out.give(engine::lock().objects.get::<List>(list)?.site.ordinal)
}

pub(crate) fn zeCommandListImmediateGetIndex(list: Handle, out: Out<u32>) -> Outcome {
    out.give(immediate_index(&mut engine::lock(), list)?)
}

pub(crate) fn zeCommandListIsImmediate(list: Handle, out: Out<ze_bool_t>) -> Outcome {
    let immediate = matches!(
        engine::lock().objects.get::<List>(list)?.mode,
        Mode::Immediate { .. }
    );
    out.give(immediate.into())
}
