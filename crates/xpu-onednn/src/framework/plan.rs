//! What an execution does, worked out at creation: launches, their arguments, scratch memory.

use bytemuck::Pod;
use smallvec::SmallVec;
use xpu_core::{Access, ArgList, AsView, Buffer, Grid, Kernel, View};

use crate::desc::MemoryDesc;
use crate::error::{Error, Result};
use crate::runtime::args::{Arg, Args};

/// The alignment that `Plan::assume_aligned` stands for, in bytes: the widest access of a GPU.
pub(crate) const ALIGNMENT: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Arg(Arg),
    Scratch(usize),
}

/// A memory that will exist at execution, and how a kernel sees it.
#[derive(Clone)]
pub(crate) struct Tensor {
    slot: Slot,
    pub desc: MemoryDesc,
}

impl Tensor {
    /// The memory passed as `arg`, which has the descriptor `desc`.
    pub(crate) fn new(arg: Arg, desc: &MemoryDesc) -> Self {
        Self {
            slot: Slot::Arg(arg),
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

    fn start(&self) -> usize {
        if self.desc.is_empty() {
            0
        } else {
            self.desc.offset() * self.desc.data_type().size_in_bytes()
        }
    }
}

enum Parameter {
    Memory {
        slot: Slot,
        start: usize,
        access: Access,
    },
    Absent,
    Value(Box<[u8]>),
}

/// One kernel launch. Its methods append the kernel's parameters in order.
#[must_use]
pub(crate) struct Launch {
    kernel: Kernel,
    grid: Grid,
    parameters: Vec<Parameter>,
}

impl Launch {
    pub(crate) fn new(kernel: Kernel, grid: Grid) -> Self {
        Self {
            kernel,
            grid,
            parameters: Vec::new(),
        }
    }

    /// `INPUT(name)` in the kernel: a tensor's first element, or null for `None`.
    pub(crate) fn read<'a>(self, tensor: impl Into<Option<&'a Tensor>>) -> Self {
        self.memory(tensor.into(), Access::Read)
    }

    /// `OUTPUT(name)` in the kernel, which may also read it.
    pub(crate) fn write(self, tensor: &Tensor) -> Self {
        self.memory(Some(tensor), Access::Write)
    }

    /// A scalar or a `#[repr(C)]` struct. Each parameter costs a driver call, so prefer one struct.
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
}

#[derive(Default)]
pub(crate) struct Plan {
    launches: Vec<Launch>,
    /// In bytes.
    scratch: Vec<usize>,
    aligned: Vec<Arg>,
}

impl Plan {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// Uninitialised, aligned memory from the stream's pool, for the length of one execution.
    pub(crate) fn scratch(&mut self, desc: &MemoryDesc) -> Tensor {
        self.scratch.push(desc.size_in_bytes());
        Tensor {
            slot: Slot::Scratch(self.scratch.len() - 1),
            desc: desc.clone(),
        }
    }

    /// Whether the tensor's first element can be taken to lie on an [`ALIGNMENT`] boundary. If so,
    /// the plan is used only where it does. `allowed` is `Target::aligned`.
    pub(crate) fn assume_aligned(&mut self, tensor: &Tensor, allowed: bool) -> bool {
        match tensor.slot {
            _ if !tensor.start().is_multiple_of(ALIGNMENT) => false,
            Slot::Scratch(_) => true,
            Slot::Arg(arg) => {
                self.aligned.extend(allowed.then_some(arg));
                allowed
            }
        }
    }

    /// Appends a launch.
    ///
    /// # Safety
    /// The parameters must match the kernel's. With any memories that fit the tensors'
    /// descriptors, the kernel must stay inside them, write only its outputs and without a race,
    /// and read no scratch memory that an earlier launch did not write.
    pub(crate) unsafe fn push(&mut self, launch: Launch) {
        self.launches.push(launch);
    }

    pub(super) fn fits(&self, args: &Args<'_>) -> bool {
        let aligned = |view: View<'_, u8>| view.is_empty() || view.alignment() >= ALIGNMENT;
        self.aligned
            .iter()
            .all(|&arg| device_view(args, arg).is_ok_and(aligned))
    }

    /// # Safety
    /// `args` must hold a memory of the planned descriptor for every operand, on the stream's
    /// device, with a writable destination, and the plan must [fit](Self::fits) them.
    pub(super) unsafe fn run(&self, stream: &xpu_core::Stream, args: &Args<'_>) -> Result<()> {
        let mut scratch = SmallVec::<[Buffer<u8>; 4]>::new();
        for &bytes in &self.scratch {
            // SAFETY: by `push`'s contract, no launch reads scratch memory before it is written.
            scratch.push(unsafe { stream.uninit(bytes)? });
        }
        for launch in &self.launches {
            let mut list = ArgList::new();
            for parameter in &launch.parameters {
                match *parameter {
                    Parameter::Memory {
                        slot,
                        start,
                        access,
                    } => {
                        let view = match slot {
                            Slot::Arg(arg) => device_view(args, arg)?,
                            Slot::Scratch(index) => scratch[index].as_view(),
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
                        list.push_based(device_view(args, Arg::Dst)?.slice(..0)?, Access::Read);
                    }
                    Parameter::Value(ref value) => {
                        list.push_bytes(value);
                    }
                }
            }
            // SAFETY: `push` vouches for the kernel on memories that fit, and the caller for those.
            unsafe { stream.launch(&launch.kernel, launch.grid, &list)? };
        }
        Ok(())
    }
}

fn device_view<'a>(args: &Args<'a>, arg: Arg) -> Result<View<'a, u8>> {
    let view = args.get(arg).and_then(|memory| memory.device_bytes());
    view.ok_or_else(|| Error::invalid(format!("{arg} is not in device memory")))
}
