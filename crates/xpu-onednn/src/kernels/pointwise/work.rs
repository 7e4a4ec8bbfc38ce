//! What a pointwise kernel computes, and on what.

use bytemuck::{Pod, Zeroable};
use xpu_core::{Grid, Kernel};

use crate::cl::Nest;
use crate::desc::data_type::DataType;
use crate::desc::ops::{BinaryOp, EltwiseOp};
use crate::error::Result;
use crate::framework::{Launch, Planned, Tensor, require, suitable};
use crate::runtime::program::Defines;

pub(super) const FORMULA_SOURCE: &str = include_str!("formula.cl");
/// The code in `types.cl` that carries 16 bits through a `float` unchanged.
const U16: u32 = 6;

/// A function of the inputs `a`, `b` and `c`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Formula {
    Copy,
    Eltwise(EltwiseOp),
    Binary(BinaryOp),
    /// `a * b / c`
    Rescale,
    /// `c != 0 ? a : b`
    Select,
}

/// `Formula` of `formula.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FormulaValues {
    op: u32,
    alpha: f32,
    beta: f32,
    unused: u32,
}

pub(crate) struct Pointwise {
    pub(super) formula: Formula,
    /// The destination, then the inputs.
    pub(super) operands: Vec<Tensor>,
    /// An axis of the destination, and how far along it the inputs land.
    pub(super) shift: Option<(usize, usize)>,
}

impl Pointwise {
    /// The inputs, as many as the formula has, are broadcast to the destination.
    pub(crate) fn new(formula: Formula, inputs: &[Tensor], dst: &Tensor) -> Result<Self> {
        let mut operands = vec![dst.clone()];
        for input in inputs {
            operands.push(input.viewed(input.desc.broadcast(dst.desc.dims())?));
        }
        Ok(Self {
            formula,
            operands,
            shift: None,
        })
    }

    /// A copy of `src` into `dst` from position `start` of `axis`. The caller checks that it fits.
    pub(crate) fn insertion(src: &Tensor, dst: &Tensor, axis: usize, start: usize) -> Self {
        let origin: Vec<_> = (0..dst.desc.rank())
            .map(|a| if a == axis { start } else { 0 })
            .collect();
        // Only a part that cuts through a block has no descriptor of its own.
        let (dst, shift) = match dst.desc.sub_view(src.desc.dims(), origin) {
            Ok(part) => (dst.viewed(part), None),
            Err(_) => (dst.clone(), Some((axis, start))),
        };
        Self {
            formula: Formula::Copy,
            operands: vec![dst, src.clone()],
            shift,
        }
    }

    pub(super) fn dims(&self) -> &[usize] {
        self.operands[1].desc.dims()
    }

    pub(super) fn nest(&self) -> Planned<Nest> {
        require!(
            self.shift.is_none(),
            "the copy starts or ends inside a block"
        );
        let descs: Vec<_> = self.operands.iter().map(|operand| &operand.desc).collect();
        suitable(
            Nest::over(&descs, 0..self.dims().len()),
            "a block is partly padding",
        )
    }

    /// Each operand's code in `types.cl`. Elements that only move keep their bits: NaN payloads,
    /// and integers that a `float` cannot hold.
    pub(super) fn type_codes(&self) -> [u32; 4] {
        let mut codes = [DataType::F32 as u32; 4];
        for (code, operand) in codes.iter_mut().zip(&self.operands) {
            *code = operand.desc.data_type() as u32;
        }
        let moved = match self.formula {
            Formula::Copy => &mut codes[..2],
            Formula::Select => &mut codes[..3],
            _ => return codes,
        };
        if moved.iter().all(|&code| code == moved[0]) {
            moved.fill(match self.operands[0].desc.data_type().size_in_bytes() {
                1 => DataType::U8 as u32,
                2 => U16,
                _ => DataType::F32 as u32,
            });
        }
        codes
    }

    pub(super) fn formula_defines(&self, defines: Defines) -> Defines {
        let name = match self.formula {
            Formula::Copy => "COPY",
            Formula::Eltwise(_) => "ELTWISE",
            Formula::Binary(_) => "BINARY",
            Formula::Rescale => "RESCALE",
            Formula::Select => "SELECT",
        };
        defines
            .set("FORMULA", name)
            .set("INPUTS", self.operands.len() - 1)
    }

    pub(super) fn type_defines(&self, defines: Defines) -> Defines {
        let codes = self.type_codes().into_iter().enumerate();
        codes.fold(defines, |defines, (index, code)| {
            defines.set(&format!("TYPE_{index}"), code)
        })
    }

    /// The operation is a run-time value: memory sets the pace, and one build serves them all.
    pub(super) fn formula_values(&self) -> FormulaValues {
        match self.formula {
            Formula::Eltwise(op) => {
                let (_, alpha, beta) = op.parts();
                FormulaValues {
                    op: op.code(),
                    alpha,
                    beta,
                    unused: 0,
                }
            }
            Formula::Binary(op) => FormulaValues {
                op: op as u32,
                ..Zeroable::zeroed()
            },
            _ => Zeroable::zeroed(),
        }
    }

    /// A launch with the operands as its first parameters.
    pub(super) fn launch(&self, kernel: Kernel, grid: Grid) -> Launch {
        let launch = Launch::new(kernel, grid).write(&self.operands[0]);
        self.operands[1..]
            .iter()
            .fold(launch, |launch, input| launch.read(input))
    }
}
