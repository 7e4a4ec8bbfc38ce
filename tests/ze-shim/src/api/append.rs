//! The commands that a list takes.

#![allow(
    clippy::too_many_arguments,
    reason = "the specification fixes the signatures"
)]

use std::ffi::c_void;
use std::sync::Arc;

use xpu_sys::level_zero::*;

use super::list::{self, List, Mode, Site};
use super::{event, kernel, memory};
use crate::argument::{Address, Array, In};
use crate::call::LEDGER;
use crate::engine::{self, Locked};
use crate::exclusive::Exclusive;
use crate::objects::Handle;
use crate::opencl::Value;
use crate::outcome::{Outcome, rule};
use crate::schedule::{Command, Order};
use crate::work::{Action, Rows, Work};

type Events = Array<ze_event_handle_t>;

/// A command while its operands are being checked.
struct Append {
    state: Locked,
    list: Handle,
    site: Site,
    command: Command<Work>,
    _alone: Exclusive,
}

impl Append {
    fn new(list: Handle, signal: Option<Handle>, waits: Vec<Handle>) -> Outcome<Self> {
        let _alone = Exclusive::enter(list)?;
        let mut state = engine::lock();
        let List {
            site,
            in_order,
            ref mode,
            ..
        } = *state.objects.get(list)?;
        let is_regular = matches!(mode, Mode::Regular { .. });
        rule!(
            !signal.is_some_and(|event| waits.contains(&event)),
            "the command waits for the event that it signals"
        );
        let uses: Vec<_> = waits.iter().copied().chain(signal).collect();
        for &event in &uses {
            event::check(&mut state, list, site.device, event)?;
        }
        for &event in &waits {
            event::note_wait(&mut state, event, is_regular)?;
        }
        if let Some(event) = signal {
            event::note_signal(&mut state, event, in_order && !is_regular)?;
            if !is_regular {
                event::note_list(&mut state, event, list)?;
            }
        }
        let command = Command {
            waits,
            signal,
            uses,
            ..Command::default()
        };
        Ok(Self {
            state,
            list,
            site,
            command,
            _alone,
        })
    }

    /// Declares a use of memory that the driver allocated. Returns the whole allocation's size.
    fn reach(&mut self, address: usize, size: usize) -> Outcome<usize> {
        let (handle, pages) =
            memory::reach(&mut self.state, self.list, self.site.device, address, size)?;
        let whole = pages.bytes.len();
        self.command.uses.push(handle);
        self.command.work.memory.push(pages);
        Ok(whole)
    }

    fn copy(mut self, to: Rows, from: Rows) -> Outcome {
        for rows in [to, from] {
            if !memory::is_system(&mut self.state, self.list, rows.start)? {
                self.reach(rows.start, rows.span())?;
            }
        }
        rule!(!to.overlaps(from), "the source and the destination overlap");
        self.finish(Action::Copy { to, from }, Order::Free)
    }

    fn finish(mut self, action: Action, order: Order) -> Outcome {
        (self.command.work.action, self.command.order) = (action, order);
        self.finish_after(Vec::new())
    }

    fn finish_after(mut self, after: Vec<u64>) -> Outcome {
        let list = self.state.objects.get::<List>(self.list)?;
        match &mut list.mode {
            Mode::Regular { commands, closed } => {
                rule!(!*closed, "list {} is closed", self.list);
                commands.push(self.command);
                Ok(())
            }
            &mut Mode::Immediate { synchronous, .. } => {
                if list.in_order {
                    self.command.order = Order::Barrier;
                }
                self.state.submit(self.list, self.command, after);
                if synchronous {
                    list::drain(self.state, self.list, u64::MAX)
                } else {
                    Ok(())
                }
            }
        }
    }
}

pub(crate) fn zeCommandListAppendBarrier(
    list: Handle,
    signal: Option<Handle>,
    count: u32,
    waits: Events,
) -> Outcome {
    // With a wait list, a barrier waits for nothing else.
    let order = if count == 0 {
        Order::Barrier
    } else {
        Order::Gate
    };
    Append::new(list, signal, waits.handles(count)?)?.finish(Action::Nothing, order)
}

pub(crate) fn zeCommandListAppendSignalEvent(list: Handle, event: Handle) -> Outcome {
    Append::new(list, Some(event), Vec::new())?.finish(Action::Signal, Order::Free)
}

pub(crate) fn zeCommandListAppendWaitOnEvents(list: Handle, count: u32, waits: Events) -> Outcome {
    Append::new(list, None, waits.handles(count)?)?.finish(Action::Nothing, Order::Gate)
}

pub(crate) fn zeCommandListAppendEventReset(list: Handle, event: Handle) -> Outcome {
    let mut append = Append::new(list, None, Vec::new())?;
    event::check(&mut append.state, list, append.site.device, event)?;
    append.command.uses.push(event);
    append.finish(Action::Reset(event), Order::Gate)
}

pub(crate) fn zeCommandListAppendWriteGlobalTimestamp(
    list: Handle,
    Handle(to): Handle,
    signal: Option<Handle>,
    count: u32,
    waits: Events,
) -> Outcome {
    let mut append = Append::new(list, signal, waits.handles(count)?)?;
    rule!(to % 8 == 0, "the timestamp's address {to:#x} is misaligned");
    append.reach(to, 8)?;
    append.finish(Action::Timestamp { to }, Order::Free)
}

pub(crate) fn zeCommandListAppendMemoryCopy(
    list: Handle,
    Address(to): Address,
    Address(from): Address,
    size: usize,
    signal: Option<Handle>,
    count: u32,
    waits: Events,
) -> Outcome {
    Append::new(list, signal, waits.handles(count)?)?
        .copy(Rows::one(to, size), Rows::one(from, size))
}

fn rows(
    Address(base): Address,
    region: ze_copy_region_t,
    pitch: u32,
    slice_pitch: u32,
) -> Outcome<Rows> {
    rule!(
        region.height <= 1 || region.width <= pitch,
        "a pitch of {pitch} is less than the width"
    );
    // A depth of 0 means two dimensions, and the slice pitch is ignored.
    let slice_pitch = if region.depth == 0 {
        0
    } else {
        slice_pitch as usize
    };
    let [x, y, z] = [region.originX, region.originY, region.originZ].map(|origin| origin as usize);
    let pitch = pitch as usize;
    let extent = [region.width, region.height, region.depth.max(1)].map(|size| size as usize);
    Ok(Rows {
        start: base + z * slice_pitch + y * pitch + x,
        extent,
        pitch,
        slice_pitch,
    })
}

pub(crate) fn zeCommandListAppendMemoryCopyRegion(
    list: Handle,
    to: Address,
    In(to_region): In<ze_copy_region_t>,
    to_pitch: u32,
    to_slice_pitch: u32,
    from: Address,
    In(from_region): In<ze_copy_region_t>,
    from_pitch: u32,
    from_slice_pitch: u32,
    signal: Option<Handle>,
    count: u32,
    waits: Events,
) -> Outcome {
    let to = rows(to, to_region, to_pitch, to_slice_pitch)?;
    let from = rows(from, from_region, from_pitch, from_slice_pitch)?;
    rule!(
        to.extent == from.extent,
        "the regions differ: {:?} and {:?}",
        to.extent,
        from.extent
    );
    Append::new(list, signal, waits.handles(count)?)?.copy(to, from)
}

pub(crate) fn zeCommandListAppendMemoryFill(
    list: Handle,
    Address(to): Address,
    pattern: Array<c_void>,
    unit: usize,
    size: usize,
    signal: Option<Handle>,
    count: u32,
    waits: Events,
) -> Outcome {
    let mut append = Append::new(list, signal, waits.handles(count)?)?;
    let limit = append.site.group().max_pattern;
    rule!(
        unit.is_power_of_two() && unit <= limit,
        "a fill pattern of {unit} bytes is not a power of two up to {limit}"
    );
    rule!(
        to.is_multiple_of(unit) && size.is_multiple_of(unit),
        "a fill pattern of {unit} bytes does not divide address {to:#x} and size {size}"
    );
    append.reach(to, size)?;
    // Intel's driver puts a longer pattern in memory that the list keeps, and fills by 4-byte words.
    if unit > 1 {
        rule!(
            u32::try_from(size / 4).is_ok(),
            "a fill of {size} bytes with a pattern of {unit} would stop short"
        );
        LEDGER.lock().unwrap().kept_patterns += 1;
    }
    append.finish(
        Action::Fill {
            to,
            size,
            pattern: pattern.bytes(unit)?,
        },
        Order::Free,
    )
}

pub(crate) fn zeCommandListAppendMemoryPrefetch(
    list: Handle,
    Address(address): Address,
    size: usize,
) -> Outcome {
    let mut append = Append::new(list, None, Vec::new())?;
    append.reach(address, size)?;
    append.finish(Action::Nothing, Order::Free)
}

pub(crate) fn zeCommandListAppendLaunchKernel(
    list: Handle,
    handle: Handle,
    In(groups): In<ze_group_count_t>,
    signal: Option<Handle>,
    count: u32,
    waits: Events,
) -> Outcome {
    let mut append = Append::new(list, signal, waits.handles(count)?)?;
    rule!(
        append.site.group().compute,
        "the list's queue group does not compute"
    );
    let kernel = append.state.objects.get::<kernel::Kernel>(handle)?;
    rule!(
        kernel.device == append.site.device,
        "kernel {handle} was built for another device"
    );
    let (launch, indirect, wide) = (
        kernel.launch(groups)?,
        kernel.indirect != 0,
        kernel.wide_offsets,
    );
    append.state.objects.same_context(list, handle)?;
    append.command.uses.push(handle);
    for argument in &launch.arguments {
        if let &Value::Pointer(address @ 1..) = argument {
            rule!(
                append.reach(address, 0)? <= 4 << 30 || wide,
                "an allocation over 4 GiB needs a module built for it"
            );
        }
    }
    let action = match launch.global.contains(&0) {
        true => Action::Nothing,
        false => Action::Launch {
            launch: Arc::new(launch),
            indirect,
        },
    };
    append.finish(action, Order::Free)?;
    let counts = [groups.groupCountX, groups.groupCountY, groups.groupCountZ];
    let count = counts.map(u64::from).into_iter().fold(1, u64::wrapping_mul);
    let mut ledger = LEDGER.lock().unwrap();
    ledger.work_groups = ledger.work_groups.wrapping_add(count);
    Ok(())
}

pub(crate) fn zeCommandListImmediateAppendCommandListsExp(
    list: Handle,
    list_count: u32,
    lists: Array<ze_command_list_handle_t>,
    signal: Option<Handle>,
    count: u32,
    waits: Events,
) -> Outcome {
    let mut append = Append::new(list, signal, waits.handles(count)?)?;
    let state = &mut append.state;
    list::immediate_index(state, list)?;
    let lists = lists.handles(list_count)?;
    let recordings = list::recordings(state, list, append.site, &lists)?;
    // Intel's driver rewrites a list's last instruction for each submission.
    for &regular in &lists {
        state.objects.idle::<List>(regular)?;
    }
    let order = if state.objects.get::<List>(list)?.in_order {
        Order::Barrier
    } else {
        Order::Gate
    };
    let waits = std::mem::take(&mut append.command.waits);
    state.submit(
        list,
        Command {
            order,
            uses: waits.clone(),
            waits,
            ..Command::default()
        },
        Vec::new(),
    );
    let played = list::play(state, list, recordings);
    append.finish_after(played)
}
