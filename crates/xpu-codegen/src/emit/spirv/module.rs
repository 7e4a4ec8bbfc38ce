//! The types, constants and capabilities of a SPIR-V module.

use std::collections::HashMap;

use rspirv::binary::Assemble;
use rspirv::dr::{Builder, Error, InsertPoint, Instruction, Operand};
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, MemoryAccess, MemoryModel,
    Op as Code, OpenclStd100Op as Std, StorageClass, Word,
};

use crate::emit::ir::{Scalar, Type};

pub(super) type SpirvResult<T> = std::result::Result<T, Error>;

/// What the kernels of a module share.
pub(super) struct Module {
    pub b: Builder,
    capabilities: Vec<Capability>,
    opencl: Word,
    /// The work-group's id and the local id.
    pub built_ins: [Word; 2],
    constants: HashMap<(u64, Type), Word>,
}

impl Module {
    pub(super) fn new() -> Self {
        let mut b = Builder::new();
        b.set_version(1, 0);
        b.memory_model(AddressingModel::Physical64, MemoryModel::OpenCL);
        let opencl = b.ext_inst_import("OpenCL.std");
        let capabilities = vec![Capability::Addresses, Capability::Kernel];
        let mut module = Self {
            b,
            capabilities,
            opencl,
            built_ins: [0; 2],
            constants: HashMap::new(),
        };
        module.built_ins = [BuiltIn::WorkgroupId, BuiltIn::LocalInvocationId].map(|built_in| {
            let pointer = module.pointer(
                StorageClass::Input,
                Type {
                    scalar: Scalar::U64,
                    lanes: 3,
                },
            );
            let variable = module.b.variable(pointer, None, StorageClass::Input, None);
            module
                .b
                .decorate(variable, Decoration::BuiltIn, [Operand::BuiltIn(built_in)]);
            module.b.decorate(variable, Decoration::Constant, []);
            variable
        });
        module
    }

    pub(super) fn finish(mut self) -> Vec<u32> {
        self.capabilities
            .iter()
            .for_each(|&capability| self.b.capability(capability));
        self.b.module().assemble()
    }

    /// This is all that needs SPIR-V 1.1, so other modules stay at 1.0.
    pub(super) fn require_sub_group(&mut self, entry: Word, lanes: usize) {
        self.b.set_version(1, 1);
        self.need(Capability::SubgroupDispatch);
        self.b
            .execution_mode(entry, ExecutionMode::SubgroupSize, [lanes as u32]);
    }

    pub(super) fn require_shuffles(&mut self) {
        if !self
            .capabilities
            .contains(&Capability::SubgroupShuffleINTEL)
        {
            self.need(Capability::SubgroupShuffleINTEL);
            self.b.extension("SPV_INTEL_subgroups");
        }
    }

    fn need(&mut self, capability: Capability) {
        if !self.capabilities.contains(&capability) {
            self.capabilities.push(capability);
        }
    }

    fn vector(&mut self, scalar: Word, lanes: usize) -> Word {
        if lanes > 4 {
            self.need(Capability::Vector16);
        }
        if lanes == 1 {
            scalar
        } else {
            self.b.type_vector(scalar, lanes as u32)
        }
    }

    pub(super) fn ty(&mut self, ty: impl Into<Type>) -> Word {
        let ty = ty.into();
        match ty.scalar {
            Scalar::U8 => self.need(Capability::Int8),
            Scalar::U16 => self.need(Capability::Int16),
            Scalar::U64 => self.need(Capability::Int64),
            Scalar::Bool | Scalar::U32 | Scalar::F32 => {}
        }
        let scalar = match ty.scalar {
            Scalar::Bool => self.b.type_bool(),
            Scalar::F32 => self.b.type_float(32, None),
            Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => {
                self.b.type_int(8 * ty.scalar.bytes() as u32, 0)
            }
        };
        self.vector(scalar, ty.lanes)
    }

    /// A pointer to `half` is all that a device without `cl_khr_fp16` knows of that type.
    pub(super) fn half_pointer(&mut self) -> Word {
        self.need(Capability::Float16Buffer);
        let half = self.b.type_float(16, None);
        self.b.type_pointer(None, StorageClass::Function, half)
    }

    /// Calls a function of `OpenCL.std` on ids, and perhaps a literal after them.
    pub(super) fn call(
        &mut self,
        function: Std,
        ty: Word,
        ids: &[Word],
        literal: Option<u32>,
    ) -> SpirvResult<Word> {
        let ids = ids.iter().copied().map(Operand::IdRef);
        self.b.ext_inst(
            ty,
            None,
            self.opencl,
            function as u32,
            ids.chain(literal.map(Operand::LiteralBit32)),
        )
    }

    pub(super) fn pointer(&mut self, class: StorageClass, ty: impl Into<Type>) -> Word {
        let ty = self.ty(ty);
        self.b.type_pointer(None, class, ty)
    }

    pub(super) fn constant(&mut self, bits: u64, ty: impl Into<Type>) -> Word {
        let ty = ty.into();
        if let Some(&known) = self.constants.get(&(bits, ty)) {
            return known;
        }
        let word = self.ty(ty);
        let constant = match ty.scalar {
            scalar if ty.lanes > 1 => {
                let lane = self.constant(bits, scalar);
                self.b.constant_composite(word, vec![lane; ty.lanes])
            }
            Scalar::Bool if bits == 0 => self.b.constant_false(word),
            Scalar::Bool => self.b.constant_true(word),
            Scalar::U64 => self.b.constant_bit64(word, bits),
            Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::F32 => {
                self.b.constant_bit32(word, bits as u32)
            }
        };
        self.constants.insert((bits, ty), constant);
        constant
    }

    /// Appends an instruction whose operands are all ids.
    pub(super) fn code(&mut self, code: Code, ty: Word, operands: &[Word]) -> SpirvResult<Word> {
        let id = self.b.id();
        let operands = operands.iter().copied().map(Operand::IdRef).collect();
        self.b.insert_into_block(
            InsertPoint::End,
            Instruction::new(code, Some(ty), Some(id), operands),
        )?;
        Ok(id)
    }

    pub(super) fn load(&mut self, pointer: Word, ty: Type) -> SpirvResult<Word> {
        let word = self.ty(ty);
        self.b.load(
            word,
            None,
            pointer,
            Some(MemoryAccess::ALIGNED),
            [alignment(ty)],
        )
    }

    pub(super) fn store(&mut self, pointer: Word, value: Word, ty: Type) -> SpirvResult<()> {
        self.b
            .store(pointer, value, Some(MemoryAccess::ALIGNED), [alignment(ty)])
    }
}

pub(super) fn alignment(ty: Type) -> Operand {
    Operand::LiteralBit32((ty.scalar.bytes() * ty.lanes.next_power_of_two()) as u32)
}
