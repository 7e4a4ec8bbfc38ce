//! One pointwise operation, as a formula and its operands, and the defines and arguments that all
//! three kernels derive from it.

use bytemuck::{Pod, Zeroable};
use xpu_core::{Grid, Kernel};

use crate::cl::{self, Nest};
use crate::desc::data_type::DataType;
use crate::desc::ops::{BinaryOp, EltwiseOp};
use crate::error::Result;
use crate::framework::{Launch, Planned, Tensor, require, suitable};
use crate::runtime::program::Defines;

pub(super) const FORMULA_SOURCE: &str = include_str!("formula.cl");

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

/// The struct of the same name in `formula.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FormulaParams {
    op: u32,
    alpha: f32,
    beta: f32,
    unused: u32,
}

pub(crate) struct Pointwise {
    pub(super) formula: Formula,
    /// The destination, then the inputs.
    pub(super) operands: Vec<Tensor>,
    /// An axis, and what to add to the destination's index along it. Only a concatenation that cuts
    /// through a block has one, and only the general kernel can apply it.
    pub(super) shift: Option<(usize, usize)>,
}

impl Pointwise {
    /// `dst = formula(inputs)`. Pass as many inputs as the formula uses. They are broadcast to
    /// `dst`.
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
        // A sub-view lets the fast kernels do the copy. There is none for a part that starts or
        // ends inside a block, so the index is shifted instead.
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

    /// The dimensions to loop over. They are an input's, since a shifted destination is larger.
    pub(super) fn dims(&self) -> &[usize] {
        self.operands[1].desc.dims()
    }

    /// Whether any operand has 4-bit elements.
    pub(super) fn has_packed(&self) -> bool {
        (self.operands.iter()).any(|operand| operand.desc.data_type().is_packed())
    }

    /// The loops over all operands, for the fast kernels.
    pub(super) fn nest(&self) -> Planned<Nest> {
        require!(!self.has_packed(), "an operand has 4-bit elements");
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

    /// The type code by which the kernel reads or writes each operand. Where elements only move,
    /// with no change of type, it is [`bit_copy_code`].
    pub(super) fn type_codes(&self) -> [u32; 4] {
        let mut codes = [DataType::F32.code(); 4];
        for (code, operand) in codes.iter_mut().zip(&self.operands) {
            *code = operand.desc.data_type().code();
        }
        let moved = match self.formula {
            Formula::Copy => &mut codes[..2],
            Formula::Select => &mut codes[..3],
            Formula::Eltwise(_) | Formula::Binary(_) | Formula::Rescale => return codes,
        };
        if moved.iter().all(|&code| code == moved[0]) {
            moved.fill(bit_copy_code(self.operands[0].desc.data_type()));
        }
        codes
    }

    /// Adds the defines that `formula.cl` expects.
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

    /// Adds `TYPE_0` to `TYPE_3`, the operands' types.
    pub(super) fn type_defines(&self, defines: Defines) -> Defines {
        let codes = self.type_codes().into_iter().enumerate();
        codes.fold(defines, |defines, (index, code)| {
            defines.set(&format!("TYPE_{index}"), code)
        })
    }

    /// Which eltwise or binary operation to apply is an argument, so that one build serves them
    /// all. The kernels are memory-bound, which hides the cost of the `switch`.
    pub(super) fn formula_params(&self) -> FormulaParams {
        match self.formula {
            Formula::Eltwise(op) => {
                let (_, alpha, beta) = op.parts();
                FormulaParams {
                    op: op.code(),
                    alpha,
                    beta,
                    unused: 0,
                }
            }
            Formula::Binary(op) => FormulaParams {
                op: op.code(),
                ..Zeroable::zeroed()
            },
            Formula::Copy | Formula::Rescale | Formula::Select => Zeroable::zeroed(),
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

/// A type of the same size whose load and store change no bit. Kernels carry every element in a
/// `float`, and a real conversion would round an `s32` above 2^24, or alter an `f16` NaN's payload.
fn bit_copy_code(data_type: DataType) -> u32 {
    match data_type {
        DataType::F32 | DataType::I32 => DataType::F32.code(),
        DataType::F16 | DataType::Bf16 => cl::U16_CODE,
        DataType::I8 | DataType::U8 => DataType::U8.code(),
        DataType::I4 | DataType::U4 => data_type.code(),
    }
}
