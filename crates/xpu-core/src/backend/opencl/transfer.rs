//! Routes each copy and fill to the driver's command for it, or to a kernel.

use std::ptr::null;
use std::sync::Mutex;

use xpu_sys::opencl::types::{cl_command_queue, cl_event};

use super::context::Scope;
use super::kernel::Kernel;
use super::program::Program;
use super::status::Outcome;
use crate::backend::command::{
    Address, Argument, Arguments, Offsets, Pattern, Rows, Shape, Source, Space, Transfer,
};
use crate::backend::interface::Kernel as _;
use crate::error::Result;
use crate::kinds::MemoryKind::{ClMem, Svm};
use crate::sync::{TryOnce, lock};

/// Below this, even a slow fill takes no longer than a launch.
const SMALLEST_KERNEL_FILL: usize = 4 << 20;
/// A copy kernel's work-items loop beyond this many.
const MOST_COPY_ITEMS: usize = 1 << 22;

/// Where a command goes, and where its event is stored, if that is not null.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) queue: cl_command_queue,
    pub(super) event: *mut cl_event,
}

struct Helper {
    kernel: Mutex<Kernel>,
    group: usize,
}

struct Helpers {
    fill: Helper,
    copy_rows: Helper,
}

/// # Safety
/// For each `unsafe` method: the queue is of this device, the event slot is null or writable, and
/// the memory stays alive until the command is complete.
pub(super) struct Mover {
    scope: Scope,
    helpers: TryOnce<Helpers>,
}

impl Mover {
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            scope,
            helpers: TryOnce::default(),
        }
    }

    pub(super) unsafe fn enqueue(&self, to: Target, transfer: Transfer) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe {
            match transfer {
                Transfer::Copy { src, dst, bytes } => self.copy(to, false, src, dst, bytes),
                Transfer::CopyRows { src, dst, rows } => self.copy_rows(to, src, dst, rows),
                Transfer::Fill {
                    dst,
                    pattern,
                    bytes,
                } => self.fill(to, dst, pattern, bytes),
            }
        }
    }

    /// Only a copy with one end in host memory can be `blocking`.
    pub(super) unsafe fn copy(
        &self,
        to: Target,
        blocking: bool,
        src: Address,
        dst: Address,
        bytes: usize,
    ) -> Result<()> {
        use Space::{Buffer, Staging};
        let (api, usm) = (self.scope.hardware.api, &self.scope.hardware.usm);
        let (Target { queue, event }, block) = (to, u32::from(blocking));
        let (from, into) = (src.pointer(), dst.pointer());
        // SAFETY: each arm passes the two ends in the form that its call takes.
        unsafe {
            match (src.space, dst.space) {
                (Buffer(ClMem), Buffer(ClMem)) => api
                    .clEnqueueCopyBuffer(
                        queue,
                        src.base.0,
                        dst.base.0,
                        src.offset,
                        dst.offset,
                        bytes,
                        0,
                        null(),
                        event,
                    )
                    .of("clEnqueueCopyBuffer"),
                (Buffer(ClMem), Staging) => api
                    .clEnqueueReadBuffer(
                        queue,
                        src.base.0,
                        block,
                        src.offset,
                        bytes,
                        into,
                        0,
                        null(),
                        event,
                    )
                    .of("clEnqueueReadBuffer"),
                (Staging, Buffer(ClMem)) => api
                    .clEnqueueWriteBuffer(
                        queue,
                        dst.base.0,
                        block,
                        dst.offset,
                        bytes,
                        from,
                        0,
                        null(),
                        event,
                    )
                    .of("clEnqueueWriteBuffer"),
                (Buffer(Svm) | Staging, Buffer(Svm) | Staging) => {
                    let _steady = self.scope.hardware.workarounds.using_svm();
                    api.clEnqueueSVMMemcpy(queue, block, into, from, bytes, 0, null(), event)
                        .of("clEnqueueSVMMemcpy")
                }
                // No command joins two different families of memory.
                (Buffer(ClMem | Svm), _) | (_, Buffer(ClMem | Svm)) => {
                    let rows = Rows {
                        count: 1,
                        width: bytes,
                        src_pitch: bytes,
                        dst_pitch: bytes,
                    };
                    self.copy_rows(to, src, dst, rows)
                }
                _ => usm
                    .clEnqueueMemcpyINTEL(queue, block, into, from, bytes, 0, null(), event)
                    .of("clEnqueueMemcpyINTEL"),
            }
        }
    }

    unsafe fn fill(&self, to: Target, dst: Address, pattern: Pattern, bytes: usize) -> Result<()> {
        let hardware = &self.scope.hardware;
        let is_slow = hardware.workarounds.slow_fill && bytes >= SMALLEST_KERNEL_FILL;
        let leaks = hardware.workarounds.svm_fills_leak && dst.space == Space::Buffer(Svm);
        if is_slow || leaks {
            let mut arguments = Arguments::default();
            push_based(&mut arguments, dst);
            push_size(&mut arguments, bytes);
            arguments.push(Argument::Value(pattern.repeated()));
            // One work-item for each word, and at least one for each byte of the two ragged ends.
            let items = (bytes / Pattern::MAX).max(2 * Pattern::MAX);
            // SAFETY: these are the kernel's parameters.
            return unsafe { self.helpers()?.fill.launch(to, &arguments, items) };
        }
        let Target { queue, event } = to;
        let (value, size) = (pattern.bytes().as_ptr().cast(), pattern.bytes().len());
        // SAFETY: the driver copies the pattern before it returns.
        unsafe {
            match dst.space {
                Space::Buffer(ClMem) => hardware
                    .api
                    .clEnqueueFillBuffer(
                        queue,
                        dst.base.0,
                        value,
                        size,
                        dst.offset,
                        bytes,
                        0,
                        null(),
                        event,
                    )
                    .of("clEnqueueFillBuffer"),
                Space::Buffer(Svm) => hardware
                    .api
                    .clEnqueueSVMMemFill(queue, dst.pointer(), value, size, bytes, 0, null(), event)
                    .of("clEnqueueSVMMemFill"),
                _ => hardware
                    .usm
                    .clEnqueueMemFillINTEL(
                        queue,
                        dst.pointer(),
                        value,
                        size,
                        bytes,
                        0,
                        null(),
                        event,
                    )
                    .of("clEnqueueMemFillINTEL"),
            }
        }
    }

    unsafe fn copy_rows(&self, to: Target, src: Address, dst: Address, rows: Rows) -> Result<()> {
        let common =
            src.alignment() | dst.alignment() | rows.width | rows.src_pitch | rows.dst_pitch;
        let unit = [16, 4]
            .into_iter()
            .find(|&unit| common.is_multiple_of(unit))
            .unwrap_or(1);
        let units = rows.width / unit * rows.count;
        let mut arguments = Arguments::default();
        for (end, pitch) in [(src, rows.src_pitch), (dst, rows.dst_pitch)] {
            push_based(&mut arguments, end);
            push_size(&mut arguments, pitch);
        }
        for size in [unit, rows.width / unit, units] {
            push_size(&mut arguments, size);
        }
        // SAFETY: these are the kernel's parameters, and both ends are aligned to `unit`.
        unsafe {
            self.helpers()?
                .copy_rows
                .launch(to, &arguments, units.min(MOST_COPY_ITEMS))
        }
    }

    fn helpers(&self) -> Result<&Helpers> {
        self.helpers.get_or_try(|| {
            let source = Source::OpenClC(include_str!("transfer.cl"));
            let program = Program::build(&self.scope, source, "", Offsets::Wide)?;
            let helper = |name| -> Result<Helper> {
                let kernel = program.create_kernel(name)?;
                let group = kernel.signature()?.max_group_size.clamp(1, 256);
                Ok(Helper {
                    kernel: Mutex::new(kernel),
                    group,
                })
            };
            Ok(Helpers {
                fill: helper("fill")?,
                copy_rows: helper("copy_rows")?,
            })
        })
    }
}

impl Helper {
    unsafe fn launch(&self, to: Target, arguments: &Arguments, items: usize) -> Result<()> {
        let global = [items.next_multiple_of(self.group), 1, 1];
        let mut kernel = lock(&self.kernel);
        // SAFETY: the caller's duty.
        unsafe {
            kernel.bind(
                arguments,
                Shape {
                    dimensions: 1,
                    global,
                    group: Some([self.group, 1, 1]),
                },
            )?;
            kernel.enqueue(to.queue, to.event)
        }
    }
}

fn push_size(arguments: &mut Arguments, size: usize) {
    arguments.push(Argument::Value(&(size as u64).to_ne_bytes()));
}

/// Needs no sub-buffer, which could not be made here: the queue holds their lock.
fn push_based(arguments: &mut Arguments, address: Address) {
    arguments.push(Argument::Memory(Address {
        offset: 0,
        ..address
    }));
    push_size(arguments, address.offset);
}
