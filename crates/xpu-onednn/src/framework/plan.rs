//! A plan: the kernel launches, their arguments and the scratch memory of one primitive. It is
//! worked out at creation, so that an execution only fills in the memories and launches.

use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;
use xpu_core::{Access, ArgList, AsView, Buffer, Grid, Kernel, View};

use super::counters::Counters;
use crate::desc::MemoryDesc;
use crate::error::{Error, Result};
use crate::runtime::args::{Arg, Args};

/// What a plan may assume about where its memories start.
#[derive(Clone, Copy)]
pub(crate) struct Alignment {
    /// "Aligned" means at a multiple of this, which the widest vector access needs.
    pub(super) bytes: usize,
    /// The most that may be assumed of the caller's memories. Scratch memory is always aligned.
    pub(super) of_args: usize,
}

impl Alignment {
    /// The most that any kernel needs: a cache line, for 2D block I/O.
    pub(crate) const CACHE_LINE: usize = 64;

    /// The same, where "aligned" means at the start of a cache line.
    pub(crate) fn to_cache_lines(self) -> Self {
        Self {
            bytes: Self::CACHE_LINE,
            ..self
        }
    }
}

/// Where an execution finds a memory: among the caller's arguments, or the plan's scratch buffers.
#[derive(Clone, Copy, PartialEq)]
enum MemorySlot {
    Arg(Arg),
    Scratch(usize),
}

/// A placeholder for a memory that will exist at execution, with the descriptor by which a kernel
/// indexes it.
#[derive(Clone)]
pub(crate) struct Tensor {
    slot: MemorySlot,
    pub desc: MemoryDesc,
}

impl Tensor {
    /// The memory passed as `arg`, which has the descriptor `desc`.
    pub(crate) fn new(arg: Arg, desc: &MemoryDesc) -> Self {
        Self {
            slot: MemorySlot::Arg(arg),
            desc: desc.clone(),
        }
    }

    /// The same memory, seen through a sub-view, permutation or broadcast of its descriptor.
    pub(crate) fn viewed(&self, desc: MemoryDesc) -> Self {
        Self {
            slot: self.slot,
            desc,
        }
    }

    /// The first element's offset in the memory, in bytes.
    fn start(&self) -> usize {
        if self.desc.is_empty() {
            0
        } else {
            self.desc.offset_in_bytes()
        }
    }
}

enum Parameter {
    Memory {
        slot: MemorySlot,
        start: usize,
        access: Access,
    },
    /// An optional memory that was not given. The kernel must not access it.
    Absent,
    Counters,
    Iteration,
    Value(Box<[u8]>),
}

/// One kernel launch. Its methods append the kernel's parameters in order.
#[must_use]
pub(crate) struct Launch {
    kernel: Kernel,
    grid: Grid,
    parameters: Vec<Parameter>,
    /// How many of the stream's counters it uses.
    counters: usize,
}

impl Launch {
    pub(crate) fn new(kernel: Kernel, grid: Grid) -> Self {
        Self {
            kernel,
            grid,
            parameters: Vec::new(),
            counters: 0,
        }
    }

    /// Appends an `INPUT(name)`, which points at the tensor's first element, or is null for `None`.
    pub(crate) fn read<'a>(self, tensor: impl Into<Option<&'a Tensor>>) -> Self {
        self.memory(tensor.into(), Access::Read)
    }

    /// Appends an `OUTPUT(name)`. The kernel may read it too.
    pub(crate) fn write<'a>(self, tensor: impl Into<Option<&'a Tensor>>) -> Self {
        self.memory(tensor.into(), Access::Write)
    }

    /// Appends an `OUTPUT(name)` of `count` counters, each a `uint` that is 0, or null for none.
    pub(crate) fn counters(mut self, count: usize) -> Self {
        self.counters = self.counters.max(count);
        self.parameters.push(match count {
            0 => Parameter::Absent,
            _ => Parameter::Counters,
        });
        self
    }

    /// Appends a `uint` that counts from 0 in a [loop](Plan::repeat), and is 0 outside one.
    pub(crate) fn iteration(mut self) -> Self {
        self.parameters.push(Parameter::Iteration);
        self
    }

    /// Appends a scalar or a `#[repr(C)]` struct. Each parameter costs a driver call at every
    /// launch, so prefer one struct to several scalars.
    pub(crate) fn value(mut self, value: impl Pod) -> Self {
        self.parameters
            .push(Parameter::Value(bytemuck::bytes_of(&value).into()));
        self
    }

    fn memory(mut self, tensor: Option<&Tensor>, access: Access) -> Self {
        self.parameters.push(
            tensor.map_or(Parameter::Absent, |tensor| Parameter::Memory {
                slot: tensor.slot,
                start: tensor.start(),
                access,
            }),
        );
        self
    }

    /// # Safety
    /// As for [`Plan::run`], of the plan that this launch is in. `scratch` must be that plan's.
    unsafe fn queue(
        &self,
        stream: &xpu_core::Stream,
        args: &Args<'_>,
        scratch: &[Buffer<u8>],
        iteration: u32,
    ) -> Result<()> {
        let counters = match self.counters {
            0 => None,
            count => Some(Counters::borrow(stream, count)?),
        };
        let mut list = ArgList::new();
        for parameter in &self.parameters {
            match *parameter {
                Parameter::Memory {
                    slot,
                    start,
                    access,
                } => {
                    let view = match slot {
                        MemorySlot::Arg(arg) => device_view(args, arg)?,
                        MemorySlot::Scratch(index) => scratch[index].as_view(),
                    };
                    list.push_based(
                        if start == 0 {
                            view
                        } else {
                            view.slice(start..)?
                        },
                        access,
                    );
                }
                Parameter::Absent => {
                    // Any empty view is passed as null, and dst is always there to cut one
                    // from.
                    list.push_based(device_view(args, Arg::Dst)?.slice(..0)?, Access::Read);
                }
                Parameter::Counters => {
                    if let Some(counters) = &counters {
                        list.push_based(counters.view(), Access::Write);
                    }
                }
                Parameter::Iteration => {
                    list.push_bytes(&iteration.to_ne_bytes());
                }
                Parameter::Value(ref value) => {
                    list.push_bytes(value);
                }
            }
        }
        // SAFETY: by `push`'s contract the kernel is sound on any memories that fit their
        // descriptors, and by this function's contract these do.
        unsafe { stream.launch(&self.kernel, self.grid, &list)? };
        drop(list);
        if let Some(counters) = counters {
            counters.give_back(stream);
        }
        Ok(())
    }

    /// Whether it has inputs, and all of them are in the memory of `tensor`.
    fn reads_only(&self, tensor: &Tensor) -> bool {
        let reads = self
            .parameters
            .iter()
            .filter_map(|parameter| match parameter {
                Parameter::Memory {
                    slot,
                    access: Access::Read,
                    ..
                } => Some(*slot),
                _ => None,
            });
        let mut reads = reads.peekable();
        reads.peek().is_some() && reads.all(|slot| slot == tensor.slot)
    }
}

/// Launches that run in order.
#[derive(Default)]
pub(crate) struct Plan {
    launches: Vec<Launch>,
    /// Those of the launches that run several times, and how often.
    repeated: Option<(Range<usize>, u32)>,
    /// The size of each scratch buffer, in bytes.
    scratch: Vec<usize>,
    /// The arguments that must start at a multiple of so many bytes for this plan to run.
    aligned: Vec<(Arg, usize)>,
}

impl Plan {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// Uninitialised, aligned memory from the stream's pool, for the length of one execution.
    pub(crate) fn scratch(&mut self, desc: &MemoryDesc) -> Tensor {
        self.scratch.push(desc.size_in_bytes());
        Tensor {
            slot: MemorySlot::Scratch(self.scratch.len() - 1),
            desc: desc.clone(),
        }
    }

    /// Whether a kernel may assume that the tensor's first element is aligned for vector access.
    ///
    /// The caller's memory is unknown until execution, so `true` is also recorded as a condition
    /// of this plan, which [`fits`](Self::fits) checks. Pass `Target::aligned` as `alignment`.
    pub(crate) fn assume_aligned(&mut self, tensor: &Tensor, alignment: Alignment) -> bool {
        match tensor.slot {
            _ if !tensor.start().is_multiple_of(alignment.bytes) => false,
            MemorySlot::Scratch(_) => true,
            MemorySlot::Arg(arg) => {
                let may_assume = alignment.bytes <= alignment.of_args;
                self.aligned
                    .extend(may_assume.then_some((arg, alignment.bytes)));
                may_assume
            }
        }
    }

    /// Appends a launch.
    ///
    /// # Safety
    /// The parameters must match the kernel's. With any memories that fit the tensors'
    /// descriptors, the kernel must stay inside them, write only its outputs and without a race,
    /// read no scratch memory before it is written, and leave its counters at 0.
    pub(crate) unsafe fn push(&mut self, launch: Launch) {
        self.launches.push(launch);
    }

    /// Appends the launches of `other`, with each of its arguments in the memory of a tensor.
    ///
    /// # Safety
    /// `other` must have no loop, and `bound` must list each of its operands, with the descriptor that
    /// it was planned for. Its outputs must be writable, overlap no input, and its inputs be written.
    pub(super) unsafe fn embed(&mut self, mut other: Self, bound: &[(Arg, &Tensor)]) {
        let first_scratch = self.scratch.len();
        let moved = |slot| match slot {
            MemorySlot::Scratch(index) => MemorySlot::Scratch(first_scratch + index),
            MemorySlot::Arg(arg) => (bound.iter().find(|(role, _)| *role == arg))
                .map_or(slot, |(_, tensor)| tensor.slot),
        };
        for parameter in (other.launches.iter_mut()).flat_map(|launch| &mut launch.parameters) {
            if let Parameter::Memory { slot, .. } = parameter {
                *slot = moved(*slot);
            }
        }
        for (arg, bytes) in other.aligned {
            if let MemorySlot::Arg(arg) = moved(MemorySlot::Arg(arg)) {
                self.aligned.push((arg, bytes));
            }
        }
        self.launches.append(&mut other.launches);
        self.scratch.append(&mut other.scratch);
    }

    /// Runs the launches that `body` appends `times` times over. A plan can have one such loop.
    ///
    /// A launch that reads nothing but `constant`, such as a copy of weights to a faster layout, is
    /// moved before the loop. So no other launch may write what that one reads or writes.
    pub(crate) fn repeat<E>(
        &mut self,
        times: u32,
        constant: &Tensor,
        body: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        debug_assert!(self.repeated.is_none());
        let first = self.launches.len();
        body(self)?;
        let (once, looped): (Vec<_>, Vec<_>) =
            (self.launches.drain(first..)).partition(|launch| launch.reads_only(constant));
        self.launches.extend(once);
        let start = self.launches.len();
        self.launches.extend(looped);
        self.repeated = Some((start..self.launches.len(), times));
        Ok(())
    }

    /// The launches before, in and after the loop, each with how often they run.
    fn stretches(&self) -> [(&[Launch], u32); 3] {
        let (looped, times) = self.repeated.clone().unwrap_or_default();
        [
            (&self.launches[..looped.start], 1),
            (&self.launches[looped.clone()], times),
            (&self.launches[looped.end..], 1),
        ]
    }

    pub(super) fn launch_count(&self) -> usize {
        let counts = self
            .stretches()
            .map(|(launches, times)| launches.len() * times as usize);
        counts.iter().sum()
    }

    /// Names each launch in profiles: `primitive`, and then its kernel.
    pub(super) fn label(&mut self, primitive: &str) {
        for Launch { kernel, .. } in &mut self.launches {
            *kernel = kernel.labelled(&format!("{primitive} ({})", kernel.name()));
        }
    }

    /// Whether arguments that start at multiples of so many bytes are as aligned as the plan assumes.
    pub(super) fn fits(&self, alignment_of: impl Fn(Arg) -> usize) -> bool {
        (self.aligned.iter()).all(|&(arg, bytes)| alignment_of(arg) >= bytes)
    }

    /// Whether the plan assumes more alignment than this of any argument.
    pub(super) fn assumes_more_than(&self, bytes: usize) -> bool {
        self.aligned.iter().any(|&(_, assumed)| assumed > bytes)
    }

    /// Allocates the scratch memory and queues the launches.
    ///
    /// # Safety
    /// `args` must hold a memory of the planned descriptor for every operand, on the stream's
    /// device, with writable outputs, and the plan must [fit](Self::fits) them.
    pub(super) unsafe fn run(&self, stream: &xpu_core::Stream, args: &Args<'_>) -> Result<()> {
        let mut scratch = SmallVec::<[Buffer<u8>; 4]>::new();
        for &bytes in &self.scratch {
            // Each replay of a capture passes this buffer to the driver again.
            let kind = (stream.is_capturing()).then(|| stream.device().quickest_memory_kind());
            // SAFETY: by `push`'s contract, no launch reads scratch memory before it is written.
            scratch.push(unsafe {
                match kind {
                    Some(kind) => stream.uninit_in(kind, bytes)?,
                    None => stream.uninit(bytes)?,
                }
            });
        }
        for (launches, times) in self.stretches() {
            for iteration in 0..times {
                for launch in launches {
                    // SAFETY: this function has the same contract, and has allocated the scratch.
                    unsafe { launch.queue(stream, args, &scratch, iteration)? };
                }
            }
        }
        Ok(())
    }
}

/// The bytes that the memory passed as `arg` starts at a multiple of.
pub(super) fn alignment_of(args: &Args<'_>, arg: Arg) -> usize {
    device_view(args, arg).map_or(0, |view| match view.is_empty() {
        true => usize::MAX,
        false => view.alignment(),
    })
}

fn device_view<'a>(args: &Args<'a>, arg: Arg) -> Result<View<'a, u8>> {
    let view = args.get(arg).and_then(|memory| memory.device_bytes());
    view.ok_or_else(|| Error::invalid(format!("{arg} is not in device memory")))
}
