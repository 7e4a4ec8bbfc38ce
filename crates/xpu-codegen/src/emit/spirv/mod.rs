//! Prints the IR as a Kernel-flavour SPIR-V 1.0 module with 64-bit addresses.

mod module;
mod opcodes;

use module::{Module, SpirvResult, alignment};
use rspirv::dr::{Error, Operand};
use rspirv::spirv::{
    Decoration, ExecutionMode, ExecutionModel, FunctionControl, FunctionParameterAttribute,
    MemorySemantics, Op as Code, OpenclStd100Op as Std, Scope, StorageClass, Word,
};

use super::ir::{ArrayId, Function, Inst, InstId, IrOp, Scalar, Type};
use crate::id::{BufferId, Id, IdVec};

pub(super) fn module(functions: &[Function]) -> SpirvResult<Vec<u32>> {
    let mut module = Module::new();
    for function in functions {
        let ids = function.insts.map(|_| 0);
        SpirvWriter {
            m: &mut module,
            function,
            ids,
            buffers: IdVec::new(),
            parameters: Vec::new(),
            arrays: IdVec::new(),
            open: Vec::new(),
        }
        .write()?;
    }
    Ok(module.finish())
}

/// An `If` or a `Loop` that has not ended.
struct Open {
    /// The block that follows it.
    after: Word,
    /// For a loop, the block that tests its counter, to which its end jumps back.
    repeat: Option<Word>,
}

struct SpirvWriter<'a> {
    m: &'a mut Module,
    function: &'a Function,
    /// The SPIR-V id of each IR value.
    ids: IdVec<InstId, Word>,
    buffers: IdVec<BufferId, Word>,
    /// A pointer and an offset for each buffer, and then the symbols.
    parameters: Vec<Word>,
    arrays: IdVec<ArrayId, Word>,
    open: Vec<Open>,
}

impl SpirvWriter<'_> {
    fn write(mut self) -> SpirvResult<()> {
        let (function, m) = (self.function, &mut *self.m);
        for &(element, len) in &function.arrays {
            let (element, len) = (m.ty(element), m.constant(len as u64, Scalar::U64));
            let array = m.b.type_array(element, len);
            let pointer = m.b.type_pointer(None, StorageClass::Workgroup, array);
            self.arrays
                .push(m.b.variable(pointer, None, StorageClass::Workgroup, None));
        }
        for (&array, &(element, _)) in self.arrays.iter().zip(&function.arrays) {
            m.b.decorate(array, Decoration::Alignment, [alignment(element)]);
        }
        let (void, bytes, long) = (
            m.b.type_void(),
            m.pointer(StorageClass::CrossWorkgroup, Scalar::U8),
            m.ty(Scalar::U64),
        );
        let types = [
            [bytes, long].repeat(function.buffers.len()),
            vec![long; function.symbols],
        ]
        .concat();
        let signature = m.b.type_function(void, types.iter().copied());
        let entry =
            m.b.begin_function(void, None, FunctionControl::NONE, signature)?;
        let parameters = types
            .iter()
            .map(|&ty| m.b.function_parameter(ty))
            .collect::<SpirvResult<Vec<Word>>>()?;
        m.b.begin_block(None)?;
        // SPIR-V wants all variables at the top of the first block. A loop needs one for its
        // counter, and a conversion of halves one to point at.
        for (id, inst, ty) in function.live() {
            let held = match inst {
                Inst::Variable(_) | Inst::Loop { .. } | Inst::Op(IrOp::FloatToHalf, _) => ty,
                Inst::Op(IrOp::HalfToFloat, operands) => function.ty(operands[0]),
                _ => continue,
            };
            let pointer = m.pointer(StorageClass::Function, held);
            self.ids[id] = m.b.variable(pointer, None, StorageClass::Function, None);
            m.b.decorate(self.ids[id], Decoration::Alignment, [alignment(held)]);
        }
        for (buffer, pair) in function.buffers.iter().zip(parameters.chunks(2)) {
            let restrict = Operand::FunctionParameterAttribute(FunctionParameterAttribute::NoAlias);
            m.b.decorate(pair[0], Decoration::FuncParamAttr, [restrict]);
            let mut pointer = m.code(Code::PtrAccessChain, bytes, pair)?;
            if buffer.element != Scalar::U8 {
                let typed = m.pointer(StorageClass::CrossWorkgroup, buffer.element);
                pointer = m.code(Code::Bitcast, typed, &[pointer])?;
            }
            self.buffers.push(pointer);
        }
        self.parameters = parameters;
        function
            .live()
            .try_for_each(|(id, inst, ty)| self.instruction(id, inst, ty))?;
        let m = self.m;
        m.b.ret()?;
        m.b.end_function()?;
        m.b.entry_point(ExecutionModel::Kernel, entry, &function.name, m.built_ins);
        if let Some(size) = function.group_size {
            m.b.execution_mode(entry, ExecutionMode::LocalSize, [size as u32, 1, 1]);
        }
        m.b.execution_mode(entry, ExecutionMode::ContractionOff, []);
        if let Some(lanes) = function.sub_group {
            m.require_sub_group(entry, lanes);
        }
        if function.shuffles.is_some() {
            m.require_shuffles();
        }
        if let Some(lanes) = function.vector_hint {
            // The hint has the lanes in its upper half, and the element type in its lower.
            const FLOAT: u32 = 5;
            m.b.execution_mode(
                entry,
                ExecutionMode::VecTypeHint,
                [(lanes as u32) << 16 | FLOAT],
            );
        }
        Ok(())
    }

    fn instruction(&mut self, id: InstId, inst: &Inst, ty: Type) -> SpirvResult<()> {
        self.ids[id] = match *inst {
            Inst::Const(bits) => self.m.constant(bits, ty),
            Inst::Symbol(symbol) => self.parameters[2 * self.buffers.len() + symbol.position()],
            Inst::FirstOffset => self.parameters[1],
            Inst::GroupId | Inst::LocalId => {
                let all = self.m.load(
                    self.m.built_ins[usize::from(*inst == Inst::LocalId)],
                    Type { lanes: 3, ..ty },
                )?;
                let word = self.m.ty(ty);
                self.m.b.composite_extract(word, None, all, [0])?
            }
            Inst::Op(IrOp::HalfToFloat | IrOp::FloatToHalf, ref operands) => {
                self.convert_half(self.ids[id], operands[0], ty)?
            }
            Inst::Op(op, ref operands) => self.operation(op, operands, ty)?,
            Inst::Load {
                buffer,
                index,
                aligned,
            } => match self.element(buffer, index, ty, aligned)? {
                pointer if aligned => self.m.load(pointer, ty)?,
                pointer => self.load_elements(pointer, ty)?,
            },
            Inst::Get(variable) => self.m.load(self.ids[variable], ty)?,
            Inst::LoadLocal { array, index } => {
                let pointer = self.local(array, index)?;
                match ty == self.function.arrays[array].0 {
                    true => self.m.load(pointer, ty)?,
                    false => self.load_elements(pointer, ty)?,
                }
            }
            _ => return self.statement(id, inst, ty),
        };
        Ok(())
    }

    fn statement(&mut self, id: InstId, inst: &Inst, ty: Type) -> SpirvResult<()> {
        let (pointer, value) = match *inst {
            Inst::Store {
                buffer,
                index,
                value,
                aligned,
            } => {
                let pointer = self.element(buffer, index, self.function.ty(value), aligned)?;
                if !aligned {
                    return self.store_elements(pointer, value);
                }
                (pointer, value)
            }
            Inst::Variable(first) => (self.ids[id], first),
            Inst::Set { variable, value } => (self.ids[variable], value),
            Inst::StoreLocal {
                array,
                index,
                value,
            } => {
                let pointer = self.local(array, index)?;
                if self.function.ty(value) != self.function.arrays[array].0 {
                    return self.store_elements(pointer, value);
                }
                (pointer, value)
            }
            Inst::Barrier => {
                let semantics =
                    MemorySemantics::SEQUENTIALLY_CONSISTENT | MemorySemantics::WORKGROUP_MEMORY;
                let [scope, semantics] = [Scope::Workgroup as u32, semantics.bits()]
                    .map(|bits| self.m.constant(bits.into(), Scalar::U32));
                return self.m.b.control_barrier(scope, scope, semantics);
            }
            Inst::If(condition) => return self.enter(self.ids[condition], None),
            Inst::Loop { start, end, step } => return self.begin_loop(id, [start, end, step], ty),
            _ => return self.end(),
        };
        self.m
            .store(pointer, self.ids[value], self.function.ty(value))
    }

    /// A vector, through a pointer to its first element.
    fn load_elements(&mut self, pointer: Word, ty: Type) -> SpirvResult<Word> {
        let (word, zero) = (self.m.ty(ty), self.m.constant(0, Scalar::U64));
        (self.m).call(Std::vloadn, word, &[zero, pointer], Some(ty.lanes as u32))
    }

    fn store_elements(&mut self, pointer: Word, value: InstId) -> SpirvResult<()> {
        let (void, zero) = (self.m.b.type_void(), self.m.constant(0, Scalar::U64));
        (self.m)
            .call(Std::vstoren, void, &[self.ids[value], zero, pointer], None)
            .map(drop)
    }

    /// Starts a block that runs only if `condition` holds.
    fn enter(&mut self, condition: Word, repeat: Option<Word>) -> SpirvResult<()> {
        let (inside, after) = (self.m.b.id(), self.m.b.id());
        self.m.b.branch_conditional(condition, inside, after, [])?;
        self.open.push(Open { after, repeat });
        self.m.b.begin_block(Some(inside)).map(drop)
    }

    fn begin_loop(&mut self, id: InstId, range: [InstId; 3], ty: Type) -> SpirvResult<()> {
        let [start, end, step] = range.map(|value| self.ids[value]);
        let (m, counter) = (&mut *self.m, self.ids[id]);
        m.store(counter, start, ty)?;
        let header = m.b.id();
        m.b.branch(header)?;
        m.b.begin_block(Some(header))?;
        let (value, word, boolean) = (m.load(counter, ty)?, m.ty(ty), m.ty(Scalar::Bool));
        let (more, next) = (
            m.code(Code::ULessThan, boolean, &[value, end])?,
            m.code(Code::IAdd, word, &[value, step])?,
        );
        self.ids[id] = value;
        self.enter(more, Some(header))?;
        self.m.store(counter, next, ty)
    }

    fn end(&mut self) -> SpirvResult<()> {
        let Open { after, repeat } = self.open.pop().ok_or(Error::MismatchedTerminator)?;
        self.m.b.branch(repeat.unwrap_or(after))?;
        self.m.b.begin_block(Some(after)).map(drop)
    }

    /// An index as 64 bits. An access chain would take a 32-bit one of 2^31 or more as negative.
    fn offset(&mut self, index: InstId) -> SpirvResult<Word> {
        let long = self.m.ty(Scalar::U64);
        match self.function.ty(index).scalar {
            Scalar::U64 => Ok(self.ids[index]),
            _ => self.m.code(Code::UConvert, long, &[self.ids[index]]),
        }
    }

    /// A pointer to an element of a buffer; if `aligned`, to a whole `ty` there.
    fn element(
        &mut self,
        buffer: BufferId,
        index: InstId,
        ty: Type,
        aligned: bool,
    ) -> SpirvResult<Word> {
        let (offset, scalar) = (
            self.offset(index)?,
            self.m.pointer(
                StorageClass::CrossWorkgroup,
                self.function.buffers[buffer].element,
            ),
        );
        let pointer = self.m.code(
            Code::InBoundsPtrAccessChain,
            scalar,
            &[self.buffers[buffer], offset],
        )?;
        if !aligned || ty.lanes == 1 {
            return Ok(pointer);
        }
        let vector = self.m.pointer(StorageClass::CrossWorkgroup, ty);
        self.m.code(Code::Bitcast, vector, &[pointer])
    }

    fn local(&mut self, array: ArrayId, index: InstId) -> SpirvResult<Word> {
        let (zero, offset) = (self.m.constant(0, Scalar::U64), self.offset(index)?);
        let pointer = self
            .m
            .pointer(StorageClass::Workgroup, self.function.arrays[array].0);
        self.m.code(
            Code::InBoundsPtrAccessChain,
            pointer,
            &[self.arrays[array], zero, offset],
        )
    }

    /// Converts to or from the bits of halves. Without the fp16 extension only `vload_half` and
    /// `vstore_half` can, and they need a pointer, so the bits pass through `variable`.
    fn convert_half(&mut self, variable: Word, operand: InstId, to: Type) -> SpirvResult<Word> {
        let (m, value, is_vector) = (&mut *self.m, self.ids[operand], to.lanes > 1);
        let (pointer, zero) = (m.half_pointer(), m.constant(0, Scalar::U64));
        let halves = m.code(Code::Bitcast, pointer, &[variable])?;
        if to.scalar == Scalar::F32 {
            m.store(variable, value, self.function.ty(operand))?;
            let (function, word) = (
                if is_vector {
                    Std::vload_halfn
                } else {
                    Std::vload_half
                },
                m.ty(to),
            );
            return m.call(
                function,
                word,
                &[zero, halves],
                is_vector.then_some(to.lanes as u32),
            );
        }
        let (function, void) = (
            if is_vector {
                Std::vstore_halfn
            } else {
                Std::vstore_half
            },
            m.b.type_void(),
        );
        m.call(function, void, &[value, zero, halves], None)?;
        m.load(variable, to)
    }

    fn operation(&mut self, op: IrOp, operands: &[InstId], ty: Type) -> SpirvResult<Word> {
        let (m, from) = (&mut *self.m, self.function.ty(operands[0]).scalar);
        let (word, operands): (Word, Vec<Word>) =
            (m.ty(ty), operands.iter().map(|&id| self.ids[id]).collect());
        match op {
            IrOp::SignedMax => m.call(Std::s_max, word, &operands, None),
            IrOp::Math(function) => m.call(function, word, &operands, None),
            // `a ? !b : b`. Intel's GPU compiler crashes on OpLogicalNot and OpLogicalNotEqual of
            // vectors.
            IrOp::Xor if from == Scalar::Bool => {
                let [no, yes] = [0, 1].map(|bit| m.constant(bit, ty));
                let opposite = m.code(Code::Select, word, &[operands[1], no, yes])?;
                m.code(Code::Select, word, &[operands[0], opposite, operands[1]])
            }
            IrOp::Extract(lane) => {
                m.b.composite_extract(word, None, operands[0], [lane as u32])
            }
            IrOp::Splat | IrOp::Compose => {
                // Lane by lane, as compilers of OpenCL C do it: drivers are tested on their output.
                let mut vector = m.constant(0, ty);
                for (lane, &value) in (0..ty.lanes as u32).zip(operands.iter().cycle()) {
                    vector = m.b.composite_insert(word, None, value, vector, [lane])?;
                }
                Ok(vector)
            }
            _ => m.code(opcodes::core(op, from), word, &operands),
        }
    }
}
