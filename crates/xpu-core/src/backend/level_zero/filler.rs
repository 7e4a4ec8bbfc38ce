//! The kernels for fills whose pattern has several bytes.
//!
//! Intel's driver fills well with one byte. With more it mostly takes a path that stores 4 bytes for
//! each work-item, counts them in 32 bits, and keeps a copy of the pattern for each call: until the
//! list is synchronised, or before release 25.27 until it is destroyed.

use std::sync::{Arc, Mutex, MutexGuard};

use xpu_sys::level_zero::ZE_MODULE_FORMAT_IL_SPIRV;

use super::context::Scope;
use super::fill_kernel::{self, GROUP};
use super::kernel::Kernel;
use super::module::Module;
use crate::backend::command::{Address, Argument, Arguments, Offsets, Pattern, Shape};
use crate::backend::interface::Kernel as _;
use crate::error::{ErrorKind, Result};
use crate::sync::{TryOnce, lock};

/// A kernel for each width from 2 to 16 bytes, built on first use. `None` without a compiler.
#[derive(Default)]
pub(super) struct Filler([TryOnce<Option<Mutex<Kernel>>>; 4]);

impl Filler {
    /// A kernel that is bound for this fill. Without one, the driver has to fill.
    ///
    /// # Safety
    /// `dst` is alive.
    pub(super) unsafe fn bind(
        &self,
        scope: &Scope,
        dst: Address,
        pattern: Pattern,
        bytes: usize,
    ) -> Result<Option<MutexGuard<'_, Kernel>>> {
        if pattern.shortest().bytes().len() == 1 {
            return Ok(None);
        }
        let width = pattern.bytes().len();
        let slot = &self.0[width.ilog2() as usize - 1];
        let Some(kernel) = slot.get_or_try(|| build(scope, width))? else {
            return Ok(None);
        };
        let count = bytes / width;
        let mut arguments = Arguments::default();
        arguments.push(Argument::Memory(dst));
        arguments.push(Argument::Value(&(count as u64).to_ne_bytes()));
        arguments.push(Argument::Value(pattern.bytes()));
        let shape = Shape {
            dimensions: 1,
            global: [count.next_multiple_of(GROUP), 1, 1],
            group: Some([GROUP, 1, 1]),
        };
        let mut kernel = lock(kernel);
        // SAFETY: the caller's duty.
        unsafe { kernel.bind(&arguments, shape) }?;
        Ok(Some(kernel))
    }
}

fn build(scope: &Scope, width: usize) -> Result<Option<Mutex<Kernel>>> {
    let spirv = fill_kernel::module(width);
    match Module::create(
        scope,
        ZE_MODULE_FORMAT_IL_SPIRV,
        &spirv,
        "",
        Offsets::Wide,
        &[],
    ) {
        Ok(module) => Ok(Some(
            Kernel::new(Arc::new(module), fill_kernel::NAME)?.into(),
        )),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            tracing::warn!(%error, "nothing builds the fill kernel, so the driver fills");
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
