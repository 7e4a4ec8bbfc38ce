//! Records calls of library routines, checking them against their signatures.

use smallvec::SmallVec;

use super::node::{GraphCall, GraphOp};
use super::recorder::Edit;
use crate::dtype::DataType;
use crate::error::{Error, Result, ensure};
use crate::id::GraphNodeId;
use crate::routine::{Arg, Routine, Signature, TypeRule};
use crate::size::{Size, Sizes};

/// The operands of a call, which have the types that its signature asks for.
pub(super) struct CallOperands {
    roles: Vec<Arg>,
    ids: SmallVec<[GraphNodeId; 3]>,
}

impl Edit<'_> {
    /// `given` follows the signature's list, with `None` for an optional operand that is left out.
    pub(super) fn call_operands(
        &self,
        signature: &Signature,
        given: &[Option<GraphNodeId>],
    ) -> Result<CallOperands> {
        let specs = signature.operands;
        ensure!(
            given.len() == specs.len(),
            "takes {} operands, not {}",
            specs.len(),
            given.len()
        );
        let (mut roles, mut ids, mut rules) = (Vec::new(), SmallVec::new(), Vec::new());
        for (spec, id) in specs.iter().zip(given) {
            ensure!(id.is_some() || spec.optional, "needs {}", spec.role);
            if let Some(id) = *id {
                roles.push(spec.role);
                ids.push(id);
                rules.push((spec.role, spec.dtype, self.dtype(id)));
            }
        }
        let operands = CallOperands { roles, ids };
        // Operands that disagree are reported first, since that message shows both types.
        rules.sort_by_key(|(_, rule, _)| matches!(rule, TypeRule::OneOf(_)));
        for (role, rule, dtype) in rules {
            self.check_type(role, rule, dtype, &operands)?;
        }
        Ok(operands)
    }

    /// Records the call, and returns a node for each result, given its type and shape.
    pub(super) fn call<const N: usize>(
        &mut self,
        routine: Routine,
        operands: CallOperands,
        results: [(DataType, Vec<Size>); N],
    ) -> Result<[GraphNodeId; N]> {
        let rules = routine.signature().results;
        ensure!(N == rules.len(), "gives {} results, not {N}", rules.len());
        for (&rule, (dtype, _)) in rules.iter().zip(&results) {
            self.check_type(Arg::Dst, rule, *dtype, &operands)?;
        }
        let results = results.map(|(dtype, shape)| (dtype, Sizes::from(shape)));
        let op = GraphOp::Call(GraphCall {
            routine,
            roles: operands.roles,
            extra_results: results[1..].to_vec(),
        });
        let call = self.push(op, &operands.ids, results[0].0, results[0].1.clone())?;
        let mut ids = [call; N];
        for (position, (dtype, shape)) in results.into_iter().enumerate().skip(1) {
            ids[position] = self.push(GraphOp::ExtraResult(position), &[call], dtype, shape)?;
        }
        Ok(ids)
    }

    fn check_type(
        &self,
        role: Arg,
        rule: TypeRule,
        dtype: DataType,
        operands: &CallOperands,
    ) -> Result<()> {
        match rule {
            TypeRule::OneOf(allowed) if allowed.contains(&dtype) => {}
            TypeRule::OneOf(allowed) => {
                let names: Vec<String> = allowed.iter().map(DataType::to_string).collect();
                return Err(Error::graph(match rule == TypeRule::FLOAT {
                    true => format!("needs a floating-point tensor, not {dtype}"),
                    false => format!("{role} must be {}, not {dtype}", names.join(" or ")),
                }));
            }
            TypeRule::SameAs(other) => {
                let position = operands.roles.iter().position(|&own| own == other);
                let Some(wanted) = position.map(|position| self.dtype(operands.ids[position]))
                else {
                    return Err(Error::graph(format!("{role} needs {other}")));
                };
                ensure!(
                    wanted == dtype,
                    "the operands are {wanted} and {dtype}; cast one of them"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
impl super::Tensor<'_> {
    /// Calls a routine that has no method of its own. This tensor is its first operand.
    pub(crate) fn call<const N: usize>(
        self,
        routine: Routine,
        others: &[Option<Self>],
        results: [(DataType, super::Shape<'_>); N],
    ) -> [Self; N] {
        Self::record_several(self.recorder, routine.signature().name, |edit| {
            let mut given = vec![Some(self.node(edit)?)];
            for other in others {
                given.push(other.map(|other| other.node(edit)).transpose()?);
            }
            let operands = edit.call_operands(routine.signature(), &given)?;
            let results = results.map(|(dtype, shape)| (dtype, shape.sizes(edit).unwrap()));
            edit.call(routine, operands, results)
        })
    }
}
