//! Checks SPIR-V before a driver sees it, since drivers abort on a bad module.

use std::collections::HashMap;

use crate::backend::Constant;
use crate::backend::spirv::{MAGIC, op};
use crate::error::{Error, ErrorKind, Result};

pub(super) const HEADER_WORDS: usize = 5;
/// The specification's limit on result ids. Drivers allocate by the header's bound.
const LARGEST_BOUND: u32 = 0x3f_ffff;

const CAPABILITY_SHADER: u32 = 1;
const CAPABILITY_FLOAT64: u32 = 10;
const EXECUTION_MODEL_KERNEL: u32 = 6;
const ADDRESSING_PHYSICAL64: u32 = 2;
const MEMORY_MODEL_OPENCL: u32 = 2;
const DECORATION_SPEC_ID: u32 = 1;

/// Whether `binary` starts as a SPIR-V module does, in either byte order.
pub fn is_spirv(binary: &[u8]) -> bool {
    binary.starts_with(&MAGIC.to_le_bytes()) || binary.starts_with(&MAGIC.to_be_bytes())
}

/// Checks that `module` is whole, and is a 64-bit OpenCL kernel module rather than a shader.
///
/// With the `spirv-validation` feature, this also runs the full validator, for which `spirv-val`
/// must be on the `PATH`. [`Device::load_spirv`](crate::Device::load_spirv) makes the same checks.
///
/// # Errors
/// [`ErrorKind::Build`], with what is wrong.
pub fn check_spirv(module: &[u8]) -> Result<()> {
    Outline::read(module)?;
    validate(module)
}

/// What the structural check learns of a module.
#[derive(Default)]
pub(super) struct Outline {
    pub(super) uses_fp64: bool,
    has_memory_model: bool,
    in_function: bool,
    defined: Vec<u32>,
    called: Vec<u32>,
    /// The result id of each `SpecId`.
    spec_ids: HashMap<u32, u32>,
    /// The bytes of each scalar type and specialisation constant.
    sizes: HashMap<u32, usize>,
}

fn refuse(reason: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Build,
        format!("not a usable SPIR-V module: {reason}"),
    )
}

pub(super) fn words(module: &[u8]) -> Vec<u32> {
    module
        .chunks_exact(4)
        .map(bytemuck::pod_read_unaligned)
        .collect()
}

/// The opcode and operands of the first instruction, if it is whole.
pub(super) fn take_instruction<'a>(words: &mut &'a [u32]) -> Option<(u32, &'a [u32])> {
    let length = (words.first()? >> 16) as usize;
    let (first, operands) = words.split_off(..length)?.split_first()?;
    Some((first & 0xffff, operands))
}

impl Outline {
    pub(super) fn read(module: &[u8]) -> Result<Self> {
        if !module.starts_with(&MAGIC.to_ne_bytes()) {
            return Err(refuse(if is_spirv(module) {
                "its byte order is not the host's"
            } else {
                "the magic number is missing"
            }));
        }
        let words = words(module);
        if !module.len().is_multiple_of(4) || words.len() < HEADER_WORDS {
            return Err(refuse(format_args!(
                "it is truncated, at {} bytes",
                module.len()
            )));
        }
        if words[1] >> 16 != 1 || words[3] > LARGEST_BOUND {
            return Err(refuse("its header is damaged"));
        }
        let mut outline = Self::default();
        let mut rest = &words[HEADER_WORDS..];
        while let Some((opcode, operands)) = take_instruction(&mut rest) {
            outline.visit(opcode, operands).map_err(refuse)?;
        }
        if !rest.is_empty() {
            return Err(refuse(format_args!(
                "it is truncated or damaged at word {}",
                words.len() - rest.len()
            )));
        }
        outline.defined.sort_unstable();
        let undefined = outline
            .called
            .iter()
            .any(|id| outline.defined.binary_search(id).is_err());
        if !outline.has_memory_model || outline.in_function || undefined {
            return Err(refuse(
                "it is truncated: the memory model or a function is missing",
            ));
        }
        if outline.called.is_empty() {
            return Err(refuse("it has no kernel"));
        }
        Ok(outline)
    }

    fn visit(&mut self, opcode: u32, operands: &[u32]) -> Result<(), &'static str> {
        const SHADER: &str = "it is a graphics shader, and a Kernel-flavour module is needed";
        match (opcode, operands) {
            (op::CAPABILITY, [CAPABILITY_SHADER]) => return Err(SHADER),
            (op::CAPABILITY, [CAPABILITY_FLOAT64]) => self.uses_fp64 = true,
            (op::MEMORY_MODEL, [ADDRESSING_PHYSICAL64, MEMORY_MODEL_OPENCL]) => {
                self.has_memory_model = true
            }
            (op::MEMORY_MODEL, _) => return Err("its memory model is not Physical64 OpenCL"),
            (op::ENTRY_POINT, &[EXECUTION_MODEL_KERNEL, function, ..])
            | (op::FUNCTION_CALL, &[_, _, function, ..]) => {
                self.called.push(function);
            }
            (op::ENTRY_POINT, _) => return Err(SHADER),
            (op::FUNCTION, &[_, function, ..]) if !self.in_function => {
                self.defined.push(function);
                self.in_function = true;
            }
            (op::FUNCTION_END, []) if self.in_function => self.in_function = false,
            (op::FUNCTION | op::FUNCTION_END, _) => return Err("its functions are damaged"),
            (op::DECORATE, &[target, DECORATION_SPEC_ID, id]) => {
                _ = self.spec_ids.insert(id, target)
            }
            (op::TYPE_BOOL, &[result]) => _ = self.sizes.insert(result, 1),
            (op::TYPE_INT | op::TYPE_FLOAT, &[result, bits, ..]) => {
                _ = self.sizes.insert(result, bits as usize / 8)
            }
            (op::SPEC_CONSTANT_TRUE..=op::SPEC_CONSTANT, &[of_type, result, ..]) => {
                if let Some(&size) = self.sizes.get(&of_type) {
                    self.sizes.insert(result, size);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Level Zero takes no size with a constant, and would read past a short value.
    pub(super) fn check_constant(&self, Constant { id, value }: &Constant) -> Result<()> {
        match self
            .spec_ids
            .get(id)
            .and_then(|result| self.sizes.get(result))
        {
            Some(&size) if size == value.len() => Ok(()),
            Some(size) => Err(Error::invalid(format!(
                "specialisation constant {id} has {size} bytes, and {} were given",
                value.len()
            ))),
            None => Err(Error::invalid(format!(
                "the module has no specialisation constant {id}"
            ))),
        }
    }
}

#[cfg(feature = "spirv-validation")]
pub(super) fn validate(module: &[u8]) -> Result<()> {
    use spirv_tools::val::Validator;
    // The newest environment takes every earlier version of SPIR-V.
    let validator = spirv_tools::val::create(Some(spirv_tools::TargetEnv::Universal_1_6));
    validator
        .validate(words(module), None)
        .map_err(|error| refuse(format_args!("spirv-val: {error}")))
}

#[cfg(not(feature = "spirv-validation"))]
pub(super) fn validate(_module: &[u8]) -> Result<()> {
    Ok(())
}
