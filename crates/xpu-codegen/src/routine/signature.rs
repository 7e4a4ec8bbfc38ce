//! What a routine takes, gives and can absorb, as data that every stage reads.

use xpu_onednn::Arg;

use crate::dtype::DataType;

/// The interface of a routine. Shapes are not part of it: the routine's method on `Tensor` checks
/// those, and works out the results'.
#[derive(Debug)]
pub(crate) struct Signature {
    /// As `explain` prints it.
    pub name: &'static str,
    pub operands: &'static [OperandSpec],
    /// The element type of each result. A result is dense, and the routine writes all of it.
    pub results: &'static [TypeRule],
    pub absorbs: Absorbs,
    /// Whether an operand without elements makes every result zero, as in a sum of no products.
    /// Lowering then drops the call.
    pub empty_operand_gives_zeros: bool,
    /// Whether `wrapper/cpp/support.hpp` and `wrapper/python/support.py` define a function of this
    /// name. Without one, those wrappers answer that the routine is unsupported.
    pub has_torch_function: bool,
}

impl Signature {
    /// `None` for the roles of a bias and of post-op operands, which fusion adds.
    pub(crate) fn operand(&self, role: Arg) -> Option<&'static OperandSpec> {
        self.operands.iter().find(|operand| operand.role == role)
    }

    /// Runs at compile time, so a signature that the other stages cannot honour does not compile.
    pub(super) const fn check(&self) {
        let Absorbs {
            max_post_ops,
            bias,
            casts_to,
            transpose,
        } = self.absorbs;
        let changes_elements = max_post_ops > 0 || !casts_to.is_empty();
        assert!(!self.results.is_empty(), "a routine needs a result");
        assert!(
            self.results.len() == 1 || !(changes_elements || transpose.is_some()),
            "only a routine with one result can absorb what follows it"
        );
        assert!(
            transpose.is_none() || !changes_elements,
            "a transposed result cannot take post-ops or casts"
        );
        assert!(
            bias.is_none() || max_post_ops > 0,
            "a bias counts as a post-op"
        );
    }
}

/// One tensor that a routine reads.
#[derive(Debug)]
pub(crate) struct OperandSpec {
    pub role: Arg,
    pub dtype: TypeRule,
    /// A call may leave it out.
    pub optional: bool,
    /// It gets leading axes of size 1 until it has the rank of the first result, since oneDNN
    /// broadcasts only between tensors of one rank.
    pub takes_result_rank: bool,
    /// A broadcast axis is passed with size 1. Otherwise it keeps its size, with stride 0.
    pub shrinks_broadcast_axes: bool,
    /// The library cannot follow strides, so a transposed or broadcast operand is copied first.
    /// It may still start at an offset.
    pub needs_row_major: bool,
    /// Types that the library converts as it reads. With `[F16]`, the operand `w.cast(F32)` is
    /// passed as `w`, and the cast costs no kernel. Only a cast that loses nothing is absorbed.
    pub casts_from: &'static [DataType],
}

impl OperandSpec {
    /// A required operand of the result's rank, with any strides.
    pub(super) const fn new(role: Arg, dtype: TypeRule) -> Self {
        Self {
            role,
            dtype,
            optional: false,
            takes_result_rank: true,
            shrinks_broadcast_axes: false,
            needs_row_major: false,
            casts_from: &[],
        }
    }
}

/// The element types that a graph may give an operand or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TypeRule {
    OneOf(&'static [DataType]),
    /// That of the operand with this role, which must not be optional.
    SameAs(Arg),
}

impl TypeRule {
    pub(crate) const FLOAT: Self = Self::OneOf(&[DataType::F32, DataType::F16, DataType::Bf16]);
}

/// The operations after a call that the library can do in the same launch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Absorbs {
    /// How many activations, sums and products may become post-ops of a float result.
    pub max_post_ops: usize,
    /// A first post-op that adds one value for each position on this axis is passed as
    /// [`Arg::Bias`].
    pub bias: Option<BiasAxis>,
    /// Float types that the library can store the result in. With `[F32]`, `y.cast(F32)` costs no
    /// kernel, and `y` is not rounded to its own type on the way.
    pub casts_to: &'static [DataType],
    /// Two axes of the result that the library can store swapped, if the graph swaps them next.
    pub transpose: Option<[usize; 2]>,
}

impl Absorbs {
    pub(super) const NOTHING: Self = Self {
        max_post_ops: 0,
        bias: None,
        casts_to: &[],
        transpose: None,
    };

    /// What the primitives that are built on the GEMM kernels absorb.
    pub(super) const fn gemm_epilogue(bias: BiasAxis) -> Self {
        Self {
            max_post_ops: 6,
            bias: Some(bias),
            ..Self::NOTHING
        }
    }
}

/// The axis of the result that a bias runs along, and the shape that the library wants for it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BiasAxis {
    /// The last axis. The bias is `[1, .., 1, columns]`.
    Columns,
    /// Axis 1. The bias is `[channels]`.
    Channels,
}
