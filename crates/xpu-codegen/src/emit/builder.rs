//! Appends instructions to a function, widening scalars to vectors and reusing equal values.

use std::collections::HashMap;

use smallvec::SmallVec;
use xpu_onednn::hardware::Quirks;

use super::ir::{ArrayId, Function, Inst, InstId, IrOp, Scalar, Type};
use crate::dtype::DataType;

#[derive(Debug)]
pub(super) struct IrBuilder {
    pub function: Function,
    pub quirks: Quirks,
    /// Whether the kernel will have a barrier, which one of the quirks depends on.
    pub has_barriers: bool,
    /// Whether it may use the instructions on floats that NVIDIA's GPUs have had since Ampere.
    pub has_ptx_floats: bool,
    /// For a vector of 16-bit floats that came from words, those words.
    pub packed: HashMap<(InstId, DataType), InstId>,
    /// The instructions in scope that have no side effect, so that an equal one can be reused.
    known: HashMap<(Inst, Type), InstId>,
}

impl IrBuilder {
    pub(super) fn new(quirks: Quirks, has_barriers: bool) -> Self {
        Self {
            function: Function::default(),
            quirks,
            has_barriers,
            has_ptx_floats: false,
            packed: HashMap::new(),
            known: HashMap::new(),
        }
    }

    pub(super) fn ty(&self, id: InstId) -> Type {
        self.function.ty(id)
    }

    /// Appends an instruction that must not be merged with an equal one.
    pub(super) fn push(&mut self, inst: Inst, ty: impl Into<Type>) -> InstId {
        self.function.insts.push((inst, ty.into()))
    }

    /// Appends an instruction that gives no value.
    pub(super) fn effect(&mut self, inst: Inst) {
        self.push(inst, Scalar::Bool);
    }

    /// Appends an instruction without side effects, unless an equal one is in scope.
    pub(super) fn value(&mut self, inst: Inst, ty: impl Into<Type>) -> InstId {
        let insts = &mut self.function.insts;
        *self
            .known
            .entry((inst, ty.into()))
            .or_insert_with_key(|key| insts.push(key.clone()))
    }

    pub(super) fn constant(&mut self, bits: u64, scalar: Scalar) -> InstId {
        self.value(
            Inst::Const(bits & u64::MAX >> (64 - 8 * scalar.bytes())),
            scalar,
        )
    }

    /// An integer of the same width as `other`.
    pub(super) fn int_like(&mut self, value: i64, other: InstId) -> InstId {
        self.constant(value as u64, self.ty(other).scalar)
    }

    pub(super) fn float(&mut self, value: f32) -> InstId {
        self.constant(value.to_bits().into(), Scalar::F32)
    }

    /// The bits of `id`, if it is a constant.
    pub(super) fn bits(&self, id: InstId) -> Option<u64> {
        if let Inst::Const(bits) = self.function.insts[id].0 {
            Some(bits)
        } else {
            None
        }
    }

    /// `x`, if `id` is the instruction `op(x)`.
    pub(super) fn operand_of(&self, id: InstId, op: IrOp) -> Option<InstId> {
        match &self.function.insts[id].0 {
            Inst::Op(own, operands) if *own == op => Some(operands[0]),
            _ => None,
        }
    }

    /// A vector with the scalar `id` in every lane. A vector of that width stays as it is.
    pub(super) fn splat(&mut self, id: InstId, lanes: usize) -> InstId {
        let ty = Type {
            lanes,
            ..self.ty(id)
        };
        match self.bits(id) {
            _ if ty == self.ty(id) => id,
            Some(bits) => self.value(Inst::Const(bits), ty),
            None => self.value(Inst::Op(IrOp::Splat, [id][..].into()), ty),
        }
    }

    pub(super) fn extract(&mut self, vector: InstId, lane: usize) -> InstId {
        match (self.ty(vector), self.bits(vector)) {
            (Type { lanes: 1, .. }, _) => vector,
            (ty, Some(bits)) => self.constant(bits, ty.scalar),
            (ty, None) => self.value(
                Inst::Op(IrOp::Extract(lane), [vector][..].into()),
                ty.scalar,
            ),
        }
    }

    pub(super) fn compose(&mut self, lanes: &[InstId]) -> InstId {
        if let [only] = lanes {
            return *only;
        }
        self.value(
            Inst::Op(IrOp::Compose, lanes.into()),
            Type {
                lanes: lanes.len(),
                ..self.ty(lanes[0])
            },
        )
    }

    /// Applies `op` lane by lane, giving elements of type `scalar`.
    pub(super) fn apply(&mut self, op: IrOp, operands: &[InstId], scalar: Scalar) -> InstId {
        let lanes = operands
            .iter()
            .fold(1, |lanes, &id| self.ty(id).lanes.max(lanes));
        let operands: SmallVec<[InstId; 3]> =
            operands.iter().map(|&id| self.splat(id, lanes)).collect();
        self.value(Inst::Op(op, operands), Type { scalar, lanes })
    }

    /// Applies an operation that takes only scalars to each lane of floats.
    pub(super) fn apply_to_each_lane(&mut self, op: IrOp, operands: &[InstId]) -> InstId {
        let lanes = (operands.iter()).fold(1, |lanes, &id| self.ty(id).lanes.max(lanes));
        let one = |lane| {
            let own: Vec<InstId> = operands.iter().map(|&id| self.extract(id, lane)).collect();
            self.apply(op, &own, Scalar::F32)
        };
        let results: Vec<InstId> = (0..lanes).map(one).collect();
        self.compose(&results)
    }

    /// An operation whose result has the type of its operands.
    pub(super) fn op(&mut self, op: IrOp, a: InstId, b: InstId) -> InstId {
        // Also keeps `a | a` from Intel's GPU compiler, which crashes on it for booleans.
        if a == b && matches!(op, IrOp::And | IrOp::Or) {
            return a;
        }
        let scalar = self.ty(a).scalar;
        if scalar != Scalar::F32 && self.ty(a).lanes == self.ty(b).lanes {
            match (op, self.bits(a), self.bits(b)) {
                (IrOp::Add, Some(0), _) | (IrOp::Mul, Some(1), _) => return b,
                (IrOp::Add, _, Some(0)) | (IrOp::Mul | IrOp::Div, _, Some(1)) => return a,
                // So that the variables of an unrolled loop are constants.
                (IrOp::Div, Some(x), Some(y @ 1..)) if self.ty(a).lanes == 1 => {
                    return self.constant(x / y, scalar);
                }
                (IrOp::Rem, Some(x), Some(y @ 1..)) if self.ty(a).lanes == 1 => {
                    return self.constant(x % y, scalar);
                }
                _ => {}
            }
        }
        self.apply(op, &[a, b], scalar)
    }

    /// [`op`](Self::op) with an integer on the right.
    pub(super) fn op_int(&mut self, op: IrOp, a: InstId, b: usize) -> InstId {
        let b = self.int_like(b as i64, a);
        let b = self.splat(b, self.ty(a).lanes);
        self.op(op, a, b)
    }

    pub(super) fn compare(&mut self, op: IrOp, a: InstId, b: InstId) -> InstId {
        self.apply(op, &[a, b], Scalar::Bool)
    }

    pub(super) fn select(
        &mut self,
        condition: InstId,
        if_true: InstId,
        if_false: InstId,
    ) -> InstId {
        self.apply(
            IrOp::Select,
            &[condition, if_true, if_false],
            self.ty(if_true).scalar,
        )
    }

    /// Of two unsigned integers.
    pub(super) fn smaller(&mut self, a: InstId, b: InstId) -> InstId {
        let is_first = self.compare(IrOp::Lt, a, b);
        self.select(is_first, a, b)
    }

    pub(super) fn resize(&mut self, id: InstId, scalar: Scalar) -> InstId {
        if self.ty(id).scalar == scalar {
            id
        } else {
            self.apply(IrOp::Resize, &[id], scalar)
        }
    }

    pub(super) fn load_local(&mut self, array: ArrayId, index: InstId, lanes: usize) -> InstId {
        let ty = Type {
            lanes,
            ..self.function.arrays[array].0
        };
        self.push(Inst::LoadLocal { array, index }, ty)
    }

    pub(super) fn store_local(&mut self, array: ArrayId, index: InstId, value: InstId) {
        self.effect(Inst::StoreLocal {
            array,
            index,
            value,
        });
    }

    /// `a * factor + b`, of integers.
    pub(super) fn scale_and_add(&mut self, a: InstId, factor: usize, b: InstId) -> InstId {
        let scaled = self.op_int(IrOp::Mul, a, factor);
        self.op(IrOp::Add, scaled, b)
    }

    /// Emits `body` for the counters `0`, `step` and so on, below `end`. They have the type of `like`.
    pub(super) fn repeat(
        &mut self,
        like: InstId,
        end: usize,
        step: usize,
        body: impl FnOnce(&mut Self, InstId),
    ) {
        let [zero, limit] = [0, end].map(|value| self.int_like(value as i64, like));
        if end > step {
            let counter = self.begin_loop(zero, limit, step);
            body(self, counter);
            self.end(counter);
        } else if end > 0 {
            body(self, zero);
        }
    }

    pub(super) fn variable(&mut self, first: InstId) -> InstId {
        self.push(Inst::Variable(first), self.ty(first))
    }

    pub(super) fn get(&mut self, variable: InstId) -> InstId {
        self.push(Inst::Get(variable), self.ty(variable))
    }

    pub(super) fn set(&mut self, variable: InstId, value: InstId) {
        self.effect(Inst::Set { variable, value });
    }

    /// Opens a loop and gives its counter, which [`end`](Self::end) takes.
    pub(super) fn begin_loop(&mut self, start: InstId, end: InstId, step: usize) -> InstId {
        let step = self.int_like(step as i64, start);
        self.push(Inst::Loop { start, end, step }, self.ty(start))
    }

    pub(super) fn begin_if(&mut self, condition: InstId) -> InstId {
        self.push(Inst::If(condition), Scalar::Bool)
    }

    /// Closes a loop or an `if`. The values that it computed go out of scope.
    pub(super) fn end(&mut self, begin: InstId) {
        self.effect(Inst::End);
        self.known.retain(|_, id| *id < begin);
    }

    /// Emits `body` so that it runs only where all the conditions hold.
    pub(super) fn when(&mut self, conditions: &[InstId], body: impl FnOnce(&mut Self)) {
        let all = conditions
            .iter()
            .copied()
            .reduce(|a, b| self.op(IrOp::And, a, b));
        let begin = all.map(|all| self.begin_if(all));
        body(self);
        begin.into_iter().for_each(|begin| self.end(begin));
    }
}
