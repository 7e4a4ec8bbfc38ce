//! Appends instructions to a function, widening scalars to vectors and reusing equal values.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::ir::{Function, Inst, InstId, IrOp, Math, Scalar, Type};

#[derive(Debug, Default)]
pub(super) struct IrBuilder {
    pub function: Function,
    pub has_barriers: bool,
    /// The values in scope that have no side effect.
    known: HashMap<(Inst, Type), InstId>,
}

impl IrBuilder {
    pub(super) fn ty(&self, id: InstId) -> Type {
        self.function.ty(id)
    }

    /// Appends an instruction that must not be merged with an equal one.
    pub(super) fn push(&mut self, inst: Inst, ty: impl Into<Type>) -> InstId {
        self.function.insts.push((inst, ty.into()))
    }

    pub(super) fn effect(&mut self, inst: Inst) {
        self.push(inst, Scalar::Bool);
    }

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

    pub(super) fn bits(&self, id: InstId) -> Option<u64> {
        if let Inst::Const(bits) = self.function.insts[id].0 {
            Some(bits)
        } else {
            None
        }
    }

    /// The operand of `id`, if `id` is `op` of one.
    pub(super) fn operand_of(&self, id: InstId, op: IrOp) -> Option<InstId> {
        match &self.function.insts[id].0 {
            Inst::Op(own, operands) if *own == op => Some(operands[0]),
            _ => None,
        }
    }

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

    /// An operation whose result has the type of its operands.
    pub(super) fn op(&mut self, op: IrOp, a: InstId, b: InstId) -> InstId {
        // IGC 1.0.12504 takes `a | a` of a boolean for a bit reversal, and crashes on it.
        if a == b && matches!(op, IrOp::And | IrOp::Or) {
            return a;
        }
        let scalar = self.ty(a).scalar;
        if scalar != Scalar::F32 && self.ty(a).lanes == self.ty(b).lanes {
            match (op, self.bits(a), self.bits(b)) {
                (IrOp::Add, Some(0), _) | (IrOp::Mul, Some(1), _) => return b,
                (IrOp::Add, _, Some(0)) | (IrOp::Mul | IrOp::Div, _, Some(1)) => return a,
                _ => {}
            }
        }
        if scalar == Scalar::F32 {
            // LLVM would make negations of these.
            let is = |id, value: f32| self.bits(id) == Some(value.to_bits().into());
            match op {
                IrOp::Mul | IrOp::Div if is(b, -1.0) => return self.negate(a),
                IrOp::Mul if is(a, -1.0) => return self.negate(b),
                IrOp::Sub if is(a, -0.0) => return self.negate(b),
                _ => {}
            }
        }
        self.apply(op, &[a, b], scalar)
    }

    /// Flips the sign of a float.
    pub(super) fn negate(&mut self, x: InstId) -> InstId {
        if !self.has_barriers {
            return self.apply(IrOp::Neg, &[x], Scalar::F32);
        }
        // Intel's CPU compiler takes LLVM's `fneg` to be the same in every work-item, and keeps one
        // copy across a barrier. Flipping the sign bit alone would be turned back into `fneg`.
        let bits = self.apply(IrOp::Bitcast, &[x], Scalar::U32);
        let inverted = self.op_int(IrOp::Xor, bits, u32::MAX as usize);
        let sign = self.apply(IrOp::Bitcast, &[inverted], Scalar::F32);
        self.apply(IrOp::Math(Math::Copysign), &[x, sign], Scalar::F32)
    }

    /// The same integer, which the driver's compiler cannot know.
    pub(super) fn hide_integer(&mut self, x: InstId) -> InstId {
        let offset = self.value(Inst::FirstOffset, Scalar::U64);
        let zero = self.op_int(IrOp::ShiftRight, offset, 63);
        let zero = self.resize(zero, self.ty(x).scalar);
        self.op(IrOp::Xor, x, zero)
    }

    /// The same float, which the driver's compiler cannot know.
    ///
    /// PoCL's `exp`, `floor`, `rint` and others convert their argument to an integer. Where LLVM sees
    /// that this overflows, it drops the kernel's stores, or its return.
    pub(super) fn hide_float(&mut self, x: InstId) -> InstId {
        let bits = self.apply(IrOp::Bitcast, &[x], Scalar::U32);
        let same = self.hide_integer(bits);
        self.apply(IrOp::Bitcast, &[same], Scalar::F32)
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

    pub(super) fn resize(&mut self, id: InstId, scalar: Scalar) -> InstId {
        if self.ty(id).scalar == scalar {
            id
        } else {
            self.apply(IrOp::Resize, &[id], scalar)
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
