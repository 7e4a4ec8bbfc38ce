//! Reads from SPIR-V what a program declares, since Intel's GPU driver checks no argument against it.

use std::collections::{HashMap, HashSet};

use super::spirv;
use crate::backend::Parameter;
use crate::backend::spirv::op;

const DECORATION_C_PACKED: u32 = 10;
const STORAGE_CONSTANT: u32 = 0;
const STORAGE_LOCAL: u32 = 4;
const STORAGE_GLOBAL: u32 = 5;
const STORAGE_PRIVATE: u32 = 7;

pub(super) struct Declarations {
    /// Of each kernel, by its name.
    pub(super) parameters: HashMap<String, Vec<Parameter>>,
    /// Whether the program has `global` variables, which last from one launch to the next.
    pub(super) has_state: bool,
}

#[derive(Clone, Copy)]
struct Layout {
    size: usize,
    alignment: usize,
}

impl Layout {
    fn aligned_to_size(size: usize) -> Self {
        Self {
            size,
            alignment: size,
        }
    }
}

/// What is known so far of each result id.
#[derive(Default)]
struct Reader {
    packed: HashSet<u32>,
    constants: HashMap<u32, usize>,
    layouts: HashMap<u32, Layout>,
    structs: HashSet<u32>,
    /// What a parameter of each type takes.
    takes: HashMap<u32, Parameter>,
    /// By function type, and by function.
    signatures: HashMap<u32, Vec<Parameter>>,
    kernels: Vec<(String, u32)>,
    has_state: bool,
}

/// A parameter whose type is not understood is [`Parameter::Unknown`], or a value of unknown size.
pub(super) fn read(module: &[u8]) -> Declarations {
    let (words, mut reader) = (spirv::words(module), Reader::default());
    let mut rest = words.get(spirv::HEADER_WORDS..).unwrap_or_default();
    while let Some((opcode, operands)) = spirv::take_instruction(&mut rest) {
        reader.visit(opcode, operands);
    }
    let kernels = reader.kernels.into_iter();
    Declarations {
        parameters: kernels
            .filter_map(|(name, function)| Some((name, reader.signatures.get(&function)?.clone())))
            .collect(),
        has_state: reader.has_state,
    }
}

impl Reader {
    fn visit(&mut self, opcode: u32, operands: &[u32]) {
        match (opcode, operands) {
            (op::ENTRY_POINT, [_, function, name @ ..]) => {
                let bytes = name.iter().flat_map(|word| word.to_le_bytes());
                let name: Vec<_> = bytes.take_while(|&byte| byte != 0).collect();
                self.kernels
                    .push((String::from_utf8_lossy(&name).into(), *function));
            }
            (op::DECORATE, &[target, DECORATION_C_PACKED]) => _ = self.packed.insert(target),
            (op::GROUP_DECORATE, [group, targets @ ..]) if self.packed.contains(group) => {
                self.packed.extend(targets);
            }
            (op::CONSTANT, &[_, id, value] | &[_, id, value, 0]) => {
                self.constants.insert(id, value as usize);
            }
            (
                op::TYPE_INT | op::TYPE_FLOAT | op::TYPE_VECTOR | op::TYPE_ARRAY | op::TYPE_STRUCT,
                [id, rest @ ..],
            ) => {
                let layout = self.layout(opcode, *id, rest);
                self.layouts.extend(layout.map(|layout| (*id, layout)));
                self.structs
                    .extend((opcode == op::TYPE_STRUCT).then_some(id));
                self.takes
                    .insert(*id, Parameter::Value(layout.map(|layout| layout.size)));
            }
            (op::TYPE_POINTER, &[id, storage, pointee]) => {
                self.layouts.insert(id, Layout::aligned_to_size(8));
                let takes = match storage {
                    STORAGE_GLOBAL | STORAGE_CONSTANT => Parameter::Memory,
                    STORAGE_LOCAL => Parameter::Local,
                    // This is how a struct is passed by value.
                    STORAGE_PRIVATE if self.structs.contains(&pointee) => self.parameter(pointee),
                    _ => Parameter::Unknown,
                };
                self.takes.insert(id, takes);
            }
            (op::VARIABLE, [_, _, STORAGE_GLOBAL, ..]) => self.has_state = true,
            (op::TYPE_FUNCTION, [id, _, types @ ..]) => {
                let parameters = types.iter().map(|&id| self.parameter(id)).collect();
                self.signatures.insert(*id, parameters);
            }
            (op::FUNCTION, &[_, id, _, of_type]) => {
                let parameters = self.signatures.get(&of_type).cloned();
                self.signatures
                    .extend(parameters.map(|parameters| (id, parameters)));
            }
            _ => {}
        }
    }

    fn parameter(&self, of_type: u32) -> Parameter {
        self.takes
            .get(&of_type)
            .copied()
            .unwrap_or(Parameter::Unknown)
    }

    /// By OpenCL's rules, in which a vector of three takes the room of four.
    fn layout(&self, opcode: u32, id: u32, operands: &[u32]) -> Option<Layout> {
        match (opcode, operands) {
            (op::TYPE_INT | op::TYPE_FLOAT, &[bits @ (8 | 16 | 32 | 64), ..]) => {
                Some(Layout::aligned_to_size(bits as usize / 8))
            }
            (op::TYPE_VECTOR, &[element, count @ 2..=16]) => {
                let count = count.next_power_of_two() as usize;
                Some(Layout::aligned_to_size(
                    self.layouts.get(&element)?.size.checked_mul(count)?,
                ))
            }
            (op::TYPE_ARRAY, [element, length]) => {
                let Layout { size, alignment } = *self.layouts.get(element)?;
                let size = size.checked_mul(*self.constants.get(length)?)?;
                Some(Layout { size, alignment })
            }
            (op::TYPE_STRUCT, members @ [_, ..]) => {
                let (mut size, mut alignment) = (0usize, 1);
                for member in members {
                    let member = self.layouts.get(member)?;
                    let step = if self.packed.contains(&id) {
                        1
                    } else {
                        member.alignment
                    };
                    size = size
                        .checked_next_multiple_of(step)?
                        .checked_add(member.size)?;
                    alignment = alignment.max(step);
                }
                let size = size.checked_next_multiple_of(alignment)?;
                Some(Layout { size, alignment })
            }
            _ => None,
        }
    }
}
