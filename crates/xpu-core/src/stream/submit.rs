//! The one path by which commands reach a queue: tracked, profiled and captured.

use std::sync::Arc;

use super::handle::Stream;
use super::recorder::{self, Step};
use crate::allocator::Block;
use crate::backend::{Command, Transfer};
use crate::error::{Error, Result};
use crate::kinds::Access;
use crate::memory::Region;
use crate::order::{self, Submission, Turn};
use crate::profiler::Label;
use crate::program::{ArgList, Grid, Kernel, KernelArgs};

/// Makes an operation of several commands on `uses` one step. Each command must be given the turn,
/// or it would wait for it.
pub(super) fn take_turn<'a>(uses: &[(Region<'a>, Access)]) -> Turn<'a> {
    let lines = uses.iter();
    Turn::take(lines.map(|&(region, access)| (&region.allocation.usage.line, access)))
}

impl Stream {
    /// Runs `kernel` over `grid`.
    ///
    /// `args` is a tuple such as `(2.0f32, &x, &mut y, n)`, or an `&`[`ArgList`].
    ///
    /// # Errors
    /// The kernel or a buffer is of another device, the grid is outside the kernel's limits, or the
    /// arguments differ from the parameters in a way that can be told: always in number, and
    /// usually in size and kind.
    ///
    /// # Safety
    /// The caller ensures that:
    /// - each argument has the type of its parameter;
    /// - the kernel stays within the views that it is given, and has no data race of its own;
    /// - it writes only memory that is borrowed mutably, or declared with [`Access::Write`];
    /// - during a [capture](Self::capture), all that holds for each replay too, by when safe code may
    ///   have written anything to the buffers. A kernel that trusts indices which the host has checked
    ///   must not be launched while [`Stream::is_capturing`].
    ///
    /// The library ensures that the memory and the kernel live until the launch is complete, and
    /// that it is ordered with every other use of that memory on any stream.
    #[inline]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl KernelArgs) -> Result<()> {
        // SAFETY: the caller's duty.
        args.with_list(|args| unsafe { self.launch_list(kernel, grid, args) })
    }

    unsafe fn launch_list(&self, kernel: &Kernel, grid: Grid, args: &ArgList<'_>) -> Result<()> {
        self.device
            .attempt(format_args!("launch {:?}", kernel.name()), || {
                if *kernel.device() != self.device {
                    return Err(Error::invalid(format!(
                        "the kernel was built for {}",
                        kernel.device()
                    )));
                }
                let mut memory = args.uses().iter().map(|(region, _)| region.allocation);
                let label = kernel.label();
                let kernel = kernel
                    .reaching(&args.arguments, || memory.any(|it| it.needs_wide_offsets()))?;
                kernel.check(&args.arguments)?;
                let Some(shape) = grid.shape(kernel)? else {
                    return self.check_devices(args.uses());
                };
                kernel.print_launch_if_dumped();
                let duplicate = recorder::is_capturing(self.id()).then(|| kernel.duplicate());
                let mut duplicate = duplicate.transpose()?;

                let mut submission = self.acquire(args.uses(), None)?;
                let mut instance = kernel.instance();
                instance.launches.note(&submission);
                // SAFETY: the arguments are borrowed, and their uses and the kernel's are recorded.
                let mut submit = || unsafe {
                    duplicate.iter_mut().try_for_each(|duplicate| {
                        duplicate.bind_for_good(&args.arguments, shape)
                    })?;
                    instance.raw.bind(&args.arguments, shape)?;
                    let label = || recorder::kernel_label(label.clone());
                    self.enqueue(&mut submission, Command::Launch(&*instance.raw), label)
                };
                submit().map_err(|error| kernel.explain_failed_launch(&args.arguments, error))?;
                if let Some(duplicate) = duplicate {
                    recorder::record(
                        self.id(),
                        Step::Launch(duplicate, label.clone()),
                        args.uses(),
                    );
                }
                Ok(())
            })
    }

    /// # Safety
    /// `transfer` stays within `uses` and `staging`, and the host leaves `staging` alone meanwhile.
    pub(super) unsafe fn transfer(
        &self,
        transfer: Transfer,
        uses: &[(Region<'_>, Access)],
        staging: Option<&Arc<Block>>,
        turn: Option<&Turn<'_>>,
    ) -> Result<()> {
        let mut submission = self.acquire(uses, turn)?;
        if let Some(block) = staging {
            submission.hold(block.clone(), block.size());
        }
        // SAFETY: the uses are recorded, and the staging memory is held.
        unsafe {
            self.enqueue(&mut submission, Command::Transfer(transfer), || {
                recorder::transfer_label(&transfer)
            })
        }?;
        drop(submission);
        if recorder::is_capturing(self.id()) {
            recorder::record(self.id(), Step::Transfer(transfer, staging.cloned()), uses);
        }
        Ok(())
    }

    pub(super) fn check_devices(&self, uses: &[(Region<'_>, Access)]) -> Result<()> {
        uses.iter()
            .try_for_each(|(region, _)| region.check_device(&self.device))
    }

    /// The submit lock, with this stream ordered after all that conflicts with `uses`.
    #[inline]
    pub(super) fn acquire(
        &self,
        uses: &[(Region<'_>, Access)],
        turn: Option<&Turn<'_>>,
    ) -> Result<Submission<'_>> {
        self.check_devices(uses)?;
        self.acquire_in_context(uses, turn)
    }

    /// As [`Self::acquire`], for memory of any device of this stream's context.
    #[inline]
    pub(super) fn acquire_in_context(
        &self,
        uses: &[(Region<'_>, Access)],
        turn: Option<&Turn<'_>>,
    ) -> Result<Submission<'_>> {
        let real = uses.iter().filter(|(region, _)| region.bytes > 0);
        order::acquire(
            self.timeline(),
            real.map(|(region, access)| (&region.allocation.usage, *access)),
            turn,
        )
    }

    /// # Safety
    /// All that `command` names stays alive until `submission` is complete.
    #[inline]
    pub(super) unsafe fn enqueue(
        &self,
        submission: &mut Submission<'_>,
        command: Command<'_>,
        label: impl FnOnce() -> Label,
    ) -> Result<()> {
        let profiler = &self.lease.profiler;
        // SAFETY: the submit lock is held, and the rest is the caller's duty.
        if let Some(event) = unsafe { submission.queue()?.enqueue(command, profiler.is_enabled()) }?
        {
            profiler.register(self.timeline(), label(), submission.keep(event));
        }
        Ok(())
    }
}
