//! Computes a body's values at one point of its variables: indices, loads and stores.

use xpu_onednn::hardware::Processor;

use super::builder::IrBuilder;
use super::elements::in_memory;
use super::ir::{Inst, InstId, IrOp, Scalar, SymbolParam, Type};
use crate::dtype::DataType;
use crate::fuse::body::{Expr, Store};
use crate::fuse::product_launch::Stage;
use crate::id::{BufferId, Id, IdVec, SymbolId, ValueId};
use crate::index::{Atom, Index, Lanes, Var};
use crate::plan::chunks::Chunks;
use crate::plan::kernel::ScheduledKernel;
use crate::size::Size;

/// What a program may assume of the tensors that it is run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addressing {
    /// No tensor has more than [`Self::MAX_FAST_ELEMENTS`], and each buffer starts at a multiple
    /// of [`Self::FAST_ALIGNMENT`] bytes: 32-bit indices and aligned vectors.
    Fast,
    /// No assumption: 64-bit indices, and vectors at any element.
    General,
}

impl Addressing {
    /// Stored wrappers test their inputs against this number, so it cannot follow the device.
    pub(crate) const FAST_ALIGNMENT: usize = 16;
    /// Half of what 32 bits count, so that a loop's counter can pass the end without wrapping.
    pub(crate) const MAX_FAST_ELEMENTS: i64 = i32::MAX as i64;
}

/// One iteration of a body's loops: the instruction that holds each variable and each value there.
#[derive(Clone, Debug)]
pub(super) struct Point {
    /// For the variable that is vectorised, this is its value in the first lane.
    pub vars: IdVec<Var, InstId>,
    /// An entry means nothing until its value has been computed.
    pub values: IdVec<ValueId, InstId>,
}

/// Writes the index arithmetic, loads and stores of one kernel.
#[derive(Clone)]
pub(super) struct Accessor<'a> {
    kernel: &'a ScheduledKernel,
    symbols: Vec<SymbolId>,
    /// The function's parameter for each of the body's buffers, if it is a stage of a larger one.
    parameters: Option<&'a IdVec<BufferId, Option<BufferId>>>,
    pub index_type: Scalar,
    /// Whether vectors may be accessed through aligned pointers, where their index allows.
    aligned: bool,
    /// The kernel's vector variable; `None` while a partial last vector is done element by element.
    vector: Option<Var>,
    pub lanes: usize,
}

impl<'a> Accessor<'a> {
    pub(super) fn new(kernel: &'a ScheduledKernel, addressing: Addressing) -> Self {
        let fast = addressing == Addressing::Fast;
        let index_type = if fast { Scalar::U32 } else { Scalar::U64 };
        Self {
            kernel,
            symbols: kernel.symbols(),
            parameters: None,
            vector: kernel.vector,
            lanes: kernel.lanes,
            index_type,
            aligned: fast && kernel.processor == Processor::Gpu,
        }
    }

    /// For a stage of a function that takes these symbols.
    pub(super) fn of_stage(
        stage: &'a Stage<ScheduledKernel>,
        symbols: Vec<SymbolId>,
        addressing: Addressing,
    ) -> Self {
        Self {
            symbols,
            parameters: Some(&stage.buffers),
            ..Self::new(&stage.kernel, addressing)
        }
    }

    fn parameter(&self, buffer: BufferId) -> BufferId {
        (self.parameters.and_then(|parameters| parameters[buffer])).unwrap_or(buffer)
    }

    pub(super) fn symbol_count(&self) -> usize {
        self.symbols.len()
    }

    /// Computes a size from the symbols. A term may wrap; the sum is still right if it fits.
    fn size_as(&self, b: &mut IrBuilder, size: &Size, scalar: Scalar) -> InstId {
        let mut sum = b.constant(0, scalar);
        for term in size.terms() {
            let mut product = b.constant(1, scalar);
            for symbol in &term.symbols {
                let value = b.value(
                    Inst::Symbol(SymbolParam::new(
                        self.symbols.partition_point(|known| known < symbol),
                    )),
                    Scalar::U64,
                );
                let value = b.resize(value, scalar);
                product = b.op(IrOp::Mul, product, value);
            }
            product = b.op_int(IrOp::Mul, product, term.coefficient.unsigned_abs() as usize);
            sum = b.op(
                if term.coefficient < 0 {
                    IrOp::Sub
                } else {
                    IrOp::Add
                },
                sum,
                product,
            );
        }
        sum
    }

    pub(super) fn size(&self, b: &mut IrBuilder, size: &Size) -> InstId {
        self.size_as(b, size, self.index_type)
    }

    /// A size to divide by, or 1 if it is 0. The tensor is then empty and the quotient unused, but
    /// a CPU would still trap.
    fn divisor(&self, b: &mut IrBuilder, size: &Size) -> InstId {
        let value = self.size(b, size);
        if size.as_fixed().is_some() {
            return value;
        }
        let [zero, one] = [0, 1].map(|number| b.int_like(number, value));
        let is_zero = b.compare(IrOp::Eq, value, zero);
        b.select(is_zero, one, value)
    }

    /// Sets `vars` to their values in iteration `step` of their nested loops: over extents of 2
    /// and 3, step 4 is (1, 1).
    pub(super) fn locate(
        &self,
        b: &mut IrBuilder,
        point: &mut Point,
        vars: &[Var],
        mut step: InstId,
    ) {
        for (position, &var) in vars.iter().enumerate().rev() {
            let mut value = step;
            if position > 0 {
                let steps = self.divisor(b, &self.kernel.steps(&[var]));
                (step, value) = (b.op(IrOp::Div, step, steps), b.op(IrOp::Rem, step, steps));
            }
            let lanes = if self.vector == Some(var) {
                self.lanes
            } else {
                1
            };
            point.vars[var] = b.op_int(IrOp::Mul, value, lanes);
        }
    }

    /// Emits `visit` for the vector at `point`. In a ragged kernel it is emitted twice: for a whole
    /// vector, and in a scalar loop over the elements of a partial last one.
    pub(super) fn at(
        &self,
        b: &mut IrBuilder,
        mut point: Point,
        mut visit: impl FnMut(&mut IrBuilder, &Self, Point),
    ) {
        let Some(var) = self
            .vector
            .filter(|_| self.kernel.ragged.is_some() && self.kernel.anchor.is_none())
        else {
            return visit(b, self, point);
        };
        let start = point.vars[var];
        let end = b.op_int(IrOp::Add, start, self.lanes);
        let extent = self.size(b, &self.kernel.body.extents[var]);
        let is_whole = b.compare(IrOp::Le, end, extent);
        b.when(&[is_whole], |b| visit(b, self, point.clone()));
        // After a whole vector, the scalar loop starts at its end and so runs no iteration.
        let first_left = b.select(is_whole, extent, start);
        let element = b.begin_loop(first_left, extent, 1);
        point.vars[var] = element;
        visit(b, &self.scalar(), point);
        b.end(element);
    }

    /// The same accessor, for one element at a time.
    pub(super) fn scalar(&self) -> Self {
        Self {
            vector: None,
            lanes: 1,
            ..self.clone()
        }
    }

    fn across_lanes(&self, index: &Index) -> Lanes {
        (self.vector).map_or(Lanes::Uniform, |_| self.kernel.across_lanes(index))
    }

    /// The index as a vector with a value for each lane if `each_lane`, else as the first lane's.
    pub(super) fn index(
        &self,
        b: &mut IrBuilder,
        point: &Point,
        index: &Index,
        each_lane: bool,
    ) -> InstId {
        let mut sum = self.size(b, &Size::ZERO);
        for (atom, coefficient) in &index.terms {
            let (atom, coefficient) = (
                self.atom(b, point, atom, each_lane),
                self.size(b, coefficient),
            );
            let [sum_so_far, coefficient] =
                [sum, coefficient].map(|id| b.splat(id, b.ty(atom).lanes.max(b.ty(id).lanes)));
            let term = b.op(IrOp::Mul, atom, coefficient);
            sum = b.op(IrOp::Add, sum_so_far, term);
        }
        match index.offset.as_fixed() {
            Some(offset) => b.op_int(
                if offset < 0 { IrOp::Sub } else { IrOp::Add },
                sum,
                offset.unsigned_abs() as usize,
            ),
            None => {
                let offset = self.size(b, &index.offset);
                b.op(IrOp::Add, sum, offset)
            }
        }
    }

    fn atom(&self, b: &mut IrBuilder, point: &Point, atom: &Atom, each_lane: bool) -> InstId {
        let (value, size) = match atom {
            Atom::Var(var) if each_lane && self.vector == Some(*var) => {
                let lanes: Vec<InstId> = (0..self.lanes as u64)
                    .map(|lane| b.constant(lane, self.index_type))
                    .collect();
                let lanes = b.compose(&lanes);
                return b.op(IrOp::Add, point.vars[*var], lanes);
            }
            Atom::Var(var) => return point.vars[*var],
            Atom::Div(index, size) | Atom::Mod(index, size) => {
                let (value, divisor) = (
                    self.index(b, point, index, each_lane),
                    self.divisor(b, size),
                );
                let op = match atom {
                    Atom::Div(..) => IrOp::Div,
                    _ => IrOp::Rem,
                };
                let part = b.op(op, value, divisor);
                return b.divided_index(part);
            }
            Atom::Within(index, size) => (self.index(b, point, index, each_lane), size),
            Atom::Data { value, size, .. } => (point.values[*value], size),
        };
        // One unsigned comparison tests `0 <= value < size`, since a negative value looks huge.
        let (size, zero) = (
            self.size_as(b, size, b.ty(value).scalar),
            b.constant(0, self.index_type),
        );
        let (within, value) = (
            b.compare(IrOp::Lt, value, size),
            b.resize(value, self.index_type),
        );
        b.select(within, value, zero)
    }

    /// Computes one value, after its operands. A reduction spans many points, and is left out.
    pub(super) fn compute(&self, b: &mut IrBuilder, point: &mut Point, id: ValueId) {
        let values = &self.kernel.body.values;
        let dtype = values[id].dtype;
        point.values[id] = match &values[id].expr {
            Expr::Load {
                buffer,
                index,
                bound: None,
            } if self.accesses_words(b, index, dtype) => {
                let index = self.index(b, point, index, false);
                self.load_words(b, *buffer, index, self.lanes)
            }
            Expr::Load {
                buffer,
                index,
                bound: None,
            } if let Some(chunks) = self.chunks(b, point, *buffer, index) => {
                self.pick_from_chunks(b, point, *buffer, &chunks)
            }
            Expr::Load {
                buffer,
                index,
                bound,
            } => {
                let raw = self.load(b, point, *buffer, index, bound.as_ref());
                b.decode(raw, dtype)
            }
            Expr::Literal(literal) => b.users_number(*literal, dtype),
            Expr::Size(size) => self.size_as(b, size, Scalar::U64),
            Expr::Index(index) => {
                let index = self.index(b, point, index, self.across_lanes(index) != Lanes::Uniform);
                b.resize(index, Scalar::U64)
            }
            Expr::IsWithin(index, size) => {
                let same_in_all_lanes = match self.across_lanes(index) {
                    Lanes::Consecutive { aligned } => aligned && size.is_multiple_of(self.lanes),
                    Lanes::Uniform => true,
                    Lanes::Scattered => false,
                };
                let (index, size) = (
                    self.index(b, point, index, !same_in_all_lanes),
                    self.size(b, size),
                );
                b.compare(IrOp::Lt, index, size)
            }
            Expr::Pointwise(op, operands) => {
                let from = values[operands[operands.len() - 1]].dtype;
                let operands: Vec<InstId> = operands
                    .iter()
                    .map(|&operand| point.values[operand])
                    .collect();
                b.pointwise(*op, &operands, from, dtype)
            }
            Expr::Reduce(..) => return,
        };
    }

    /// Whether a vector of 16-bit floats is accessed [as words](super::pairs). A stage does so on any
    /// GPU, since it matters more where neighbouring work-items do not load neighbours.
    fn accesses_words(&self, b: &IrBuilder, index: &Index, dtype: DataType) -> bool {
        let is_full = 2 * self.lanes == Addressing::FAST_ALIGNMENT;
        (b.has_ptx_floats && 2 * self.lanes <= Addressing::FAST_ALIGNMENT
            || self.parameters.is_some() && is_full)
            && self.aligned
            && matches!(dtype, DataType::F16 | DataType::Bf16)
            && self.across_lanes(index) == Lanes::Consecutive { aligned: true }
    }

    fn load_words(
        &self,
        b: &mut IrBuilder,
        buffer: BufferId,
        index: InstId,
        lanes: usize,
    ) -> InstId {
        let words = self.load_aligned(
            b,
            buffer,
            index,
            Type {
                scalar: Scalar::U32,
                lanes: lanes / 2,
            },
        );
        b.unpack(words, self.kernel.body.buffers[buffer])
    }

    fn load_aligned(&self, b: &mut IrBuilder, buffer: BufferId, index: InstId, ty: Type) -> InstId {
        let (buffer, index) = (self.parameter(buffer), b.index_of_load(index));
        b.value(
            Inst::Load {
                buffer,
                index,
                aligned: true,
            },
            ty,
        )
    }

    /// How to read in chunks, if one aligned access will not do.
    fn chunks(
        &self,
        b: &IrBuilder,
        point: &Point,
        buffer: BufferId,
        index: &Index,
    ) -> Option<Chunks> {
        let known = |var: Var| {
            let is_unrolled = self.kernel.body.inner.contains(&var) && self.kernel.team == 1;
            b.bits(point.vars[var])
                .filter(|_| is_unrolled)
                .map(|bits| bits as i64)
        };
        let bytes = self.lanes * self.kernel.body.buffers[buffer].size_in_bytes();
        let is_one_access = match self.across_lanes(index) {
            Lanes::Uniform => self.kernel.vector.is_some(),
            Lanes::Consecutive { aligned } => aligned && bytes <= Addressing::FAST_ALIGNMENT,
            Lanes::Scattered => false,
        };
        let may_help = self.aligned && self.lanes == self.kernel.lanes && !is_one_access;
        may_help.then(|| Chunks::of(self.kernel, buffer, index, known))?
    }

    /// Equal loads are merged, so each chunk is read once for all the values that lie in it.
    fn pick_from_chunks(
        &self,
        b: &mut IrBuilder,
        point: &Point,
        buffer: BufferId,
        chunks: &Chunks,
    ) -> InstId {
        let dtype = self.kernel.body.buffers[buffer];
        let scalar = in_memory(dtype);
        let pick = |lane: usize| {
            let (start, place) = chunks.locate(lane);
            let start = self.index(b, point, &start, false);
            if !(b.has_ptx_floats && scalar == Scalar::U16) {
                let chunk = self.load_aligned(
                    b,
                    buffer,
                    start,
                    Type {
                        scalar,
                        lanes: chunks.width,
                    },
                );
                return b.extract(chunk, place);
            }
            let words = Type {
                scalar: Scalar::U32,
                lanes: chunks.width / 2,
            };
            let words = self.load_aligned(b, buffer, start, words);
            let word = b.extract(words, place / 2);
            let half = b.op_int(IrOp::ShiftRight, word, 16 * (place % 2));
            b.resize(half, scalar)
        };
        let elements: Vec<InstId> = (0..self.lanes).map(pick).collect();
        let raw = b.compose(&elements);
        b.decode(raw, dtype)
    }

    /// The memory accesses that an index needs: one vector if its lanes are consecutive, else one
    /// scalar for each lane that differs. Gives their positions, their type and if they are aligned.
    fn accesses(
        &self,
        b: &mut IrBuilder,
        point: &Point,
        buffer: BufferId,
        index: &Index,
    ) -> (Vec<InstId>, Type, bool) {
        let (scalar, lanes) = (in_memory(self.kernel.body.buffers[buffer]), self.lanes);
        let kind = self.across_lanes(index);
        let index = self.index(b, point, index, kind == Lanes::Scattered);
        match kind {
            Lanes::Consecutive { aligned } => {
                let aligned =
                    aligned && self.aligned && scalar.bytes() * lanes <= Addressing::FAST_ALIGNMENT;
                (vec![index], Type { scalar, lanes }, aligned)
            }
            Lanes::Uniform | Lanes::Scattered => (
                (0..b.ty(index).lanes)
                    .map(|lane| b.extract(index, lane))
                    .collect(),
                scalar.into(),
                true,
            ),
        }
    }

    /// With a `bound`, an access that does not lie below it is skipped, and gives zeros.
    fn load(
        &self,
        b: &mut IrBuilder,
        point: &Point,
        buffer: BufferId,
        index: &Index,
        bound: Option<&Size>,
    ) -> InstId {
        let (starts, ty, aligned) = self.accesses(b, point, buffer, index);
        let load = |index: InstId| {
            let load = Inst::Load {
                buffer: self.parameter(buffer),
                index: b.index_of_load(index),
                aligned,
            };
            let Some(bound) = bound else {
                return b.value(load, ty);
            };
            let (bound, last) = (
                self.size(b, bound),
                b.op_int(IrOp::Add, index, ty.lanes - 1),
            );
            let mut inside = [index, last]
                .map(|end| b.compare(IrOp::Lt, end, bound))
                .to_vec();
            inside.dedup();
            let zero = b.value(Inst::Const(0), ty);
            let variable = b.variable(zero);
            b.when(&inside, |b| {
                let value = b.value(load, ty);
                b.set(variable, value);
            });
            b.get(variable)
        };
        match starts.into_iter().map(load).collect::<Vec<InstId>>()[..] {
            [whole] => whole,
            ref lanes => b.compose(lanes),
        }
    }

    pub(super) fn store(&self, b: &mut IrBuilder, point: &Point, store: &Store) {
        let buffer = store.buffer;
        let (value, dtype) = (point.values[store.value], self.kernel.body.buffers[buffer]);
        let raw = b.encode(value, dtype);
        let (starts, ty, aligned) = self.accesses(b, point, buffer, &store.index);
        for (lane, index) in starts.into_iter().enumerate() {
            let value = if b.has_ptx_floats && self.accesses_words(b, &store.index, dtype) {
                let floats = b.splat(value, ty.lanes);
                b.pack(floats, dtype)
            } else if ty.lanes > 1 {
                b.splat(raw, ty.lanes)
            } else {
                b.extract(raw, lane)
            };
            let in_range = self.store_conditions(b, point, &store.index, lane);
            b.when(&in_range, |b| {
                b.effect(Inst::Store {
                    buffer: self.parameter(buffer),
                    index,
                    value,
                    aligned,
                });
            });
        }
    }

    /// The conditions under which a [`Store`] at this index happens in this lane.
    fn store_conditions(
        &self,
        b: &mut IrBuilder,
        point: &Point,
        index: &Index,
        lane: usize,
    ) -> Vec<InstId> {
        let mut conditions = Vec::new();
        index.visit(&mut |atom| {
            let (position, size) = match atom {
                Atom::Data { value, size, .. } => (point.values[*value], size),
                Atom::Within(index, size) => (self.index(b, point, index, true), size),
                Atom::Var(_) | Atom::Div(..) | Atom::Mod(..) => return,
            };
            let position = b.extract(position, lane);
            let size = self.size_as(b, size, b.ty(position).scalar);
            conditions.push(b.compare(IrOp::Lt, position, size));
        });
        conditions
    }
}
