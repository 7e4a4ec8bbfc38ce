//! A Level Zero kernel, whose arguments and group size are state of its handle.

use std::ffi::{CString, c_void};
use std::ptr::null;
use std::sync::Arc;

use xpu_sys::level_zero::*;

use super::call::{Object, Structure, call, chained_value};
use super::module::Module;
use crate::backend::command::{Argument, Arguments, Shape};
use crate::backend::interface::{self, Footprint, Parameter, Signature};
use crate::error::{Error, Result};

pub(super) struct Kernel {
    pub(super) object: Object<_ze_kernel_handle_t>,
    pub(super) groups: ze_group_count_t,
    /// The group size that the handle holds. Setting one is costly in Intel's driver.
    group: Option<[u32; 3]>,
    module: Arc<Module>,
}

impl Kernel {
    pub(super) fn new(module: Arc<Module>, name: &str) -> Result<Self> {
        let ze = module.scope.ze();
        let name = CString::new(name).map_err(|error| Error::invalid(error.to_string()))?;
        let description = ze_kernel_desc_t {
            pKernelName: name.as_ptr(),
            ..Structure::blank()
        };
        let object = Object::create("zeKernelDestroy", ze.zeKernelDestroy, |kernel| {
            // SAFETY: the module is valid, and the name outlives the call.
            unsafe { call!(ze.zeKernelCreate(module.object.raw(), &description, kernel)) }
        })?;
        Ok(Self {
            object,
            groups: ze_group_count_t::default(),
            group: None,
            module,
        })
    }

    fn properties(&self, next: *mut c_void) -> Result<ze_kernel_properties_t> {
        let ze = self.module.scope.ze();
        ze_kernel_properties_t::query(|to| {
            to.pNext = next;
            // SAFETY: both structures are writable, and the driver knows the chained one.
            unsafe { call!(ze.zeKernelGetProperties(self.object.raw(), to)) }
        })
    }

    fn suggest_group(&self, global: [usize; 3]) -> Result<[u32; 3]> {
        let ze = self.module.scope.ze();
        let [x, y, z] = global.map(divisor_within_32_bits);
        let mut group = [1; 3];
        let [to_x, to_y, to_z] = &mut group;
        // SAFETY: the kernel is valid, and the outputs are writable.
        unsafe {
            call!(ze.zeKernelSuggestGroupSize(self.object.raw(), x, y, z, to_x, to_y, to_z))
        }?;
        Ok(group.map(|size| size.max(1)))
    }

    fn set_shape(&mut self, shape: Shape) -> Result<()> {
        let group = match shape.group {
            Some(group) => within_32_bits(group, "work-group size")?,
            None => self.suggest_group(shape.global)?,
        };
        let counts = std::array::from_fn(|axis| shape.global[axis] / group[axis] as usize);
        let [x, y, z] = within_32_bits(counts, "count of work-groups")?;
        self.groups = ze_group_count_t {
            groupCountX: x,
            groupCountY: y,
            groupCountZ: z,
        };
        if self.group != Some(group) {
            let (ze, [x, y, z]) = (self.module.scope.ze(), group);
            self.group = None;
            // SAFETY: the kernel is valid, and `&mut self` keeps other threads from it.
            unsafe { call!(ze.zeKernelSetGroupSize(self.object.raw(), x, y, z)) }?;
            self.group = Some(group);
        }
        Ok(())
    }
}

/// A size that the driver can be asked about: what divides it divides `size`.
fn divisor_within_32_bits(size: usize) -> u32 {
    u32::try_from(size).unwrap_or_else(|_| 1 << size.trailing_zeros().min(31))
}

fn within_32_bits(sizes: [usize; 3], what: &str) -> Result<[u32; 3]> {
    match sizes.map(u32::try_from) {
        [Ok(x), Ok(y), Ok(z)] => Ok([x, y, z]),
        _ => Err(Error::invalid(format!(
            "the {what}, {sizes:?}, is past Level Zero's 32 bits"
        ))),
    }
}

impl interface::Kernel for Kernel {
    fn signature(&self) -> Result<Signature> {
        let hardware = &self.module.scope.hardware;
        let properties = self.properties(std::ptr::null_mut())?;
        let own_limit = if hardware
            .driver
            .has(ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME)
        {
            let stype = ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES;
            chained_value(stype, |next| self.properties(next).map(drop))?
        } else {
            properties
                .maxSubgroupSize
                .saturating_mul(properties.maxNumSubgroups)
        };
        let device_limit = hardware.basics.max_work_group_size;
        let required = [
            properties.requiredGroupSizeX,
            properties.requiredGroupSizeY,
            properties.requiredGroupSizeZ,
        ];
        Ok(Signature {
            parameters: vec![Parameter::Unknown; properties.numKernelArgs as usize],
            max_group_size: if own_limit == 0 {
                device_limit
            } else {
                device_limit.min(own_limit as usize)
            },
            required_group: (required != [0; 3]).then(|| required.map(|size| size.max(1) as usize)),
            footprint: Footprint {
                local: Some(properties.localMemSize.into()),
                private: Some(properties.privateMemSize.into()),
                spill: Some(properties.spillMemSize.into()),
            },
        })
    }

    unsafe fn bind(&mut self, arguments: &Arguments, shape: Shape) -> Result<()> {
        let (ze, kernel) = (self.module.scope.ze(), self.object.raw());
        for (index, argument) in (0..).zip(arguments.iter()) {
            let pointer;
            let (size, value) = match argument {
                Argument::Value(value) => (value.len(), value.as_ptr().cast()),
                Argument::Local(bytes) => (bytes, null()),
                Argument::Null => (size_of::<*mut c_void>(), null()),
                Argument::Memory(address) => {
                    pointer = address.pointer();
                    (size_of_val(&pointer), (&raw const pointer).cast())
                }
            };
            // SAFETY: `value` is null or holds `size` bytes, and `&mut self` keeps other threads out.
            unsafe { call!(ze.zeKernelSetArgumentValue(kernel, index, size, value)) }.map_err(
                |error| error.context(format_args!("argument {index}, of {size} bytes")),
            )?;
        }
        self.set_shape(shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_past_32_bits_is_asked_about_by_a_divisor() {
        assert_eq!(divisor_within_32_bits(1000), 1000);
        assert_eq!(divisor_within_32_bits(5 << 30), 1 << 30);
        assert_eq!(divisor_within_32_bits(1 << 40), 1 << 31);
        assert_eq!(divisor_within_32_bits((1 << 32) + 1), 1);
    }
}
