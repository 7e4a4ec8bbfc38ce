//! Library routines: the operations that `xpu-onednn` runs in place of a generated kernel.
//!
//! Each routine has a file here, with its [`Signature`] and its [`Definition`]. The other stages
//! read those, and never ask which routine they have.

mod argsort;
mod arguments;
mod attention;
mod conv;
mod conv_transpose;
mod integer;
mod matmul;
mod onednn;
mod quantized;
mod recurrent;
mod scan;
mod signature;
mod source;
#[cfg(test)]
pub(crate) mod tests;

use std::fmt;

pub(crate) use argsort::Argsort;
pub(crate) use arguments::{Arguments, PostOp};
pub(crate) use attention::{Attention, CachedAttention};
pub(crate) use conv::Conv;
pub(crate) use conv_transpose::ConvTranspose;
pub(crate) use integer::{IntegerConv, IntegerMatmul};
pub(crate) use matmul::Matmul;
pub(crate) use onednn::{Executable, library_type};
pub(crate) use quantized::QuantizedMatmul;
pub use quantized::QuantizedType;
pub(crate) use recurrent::RecurrentLayer;
pub(crate) use scan::Scan;
pub(crate) use signature::{Absorbs, BiasAxis, OperandSpec, Signature, TypeRule};
pub(crate) use source::{RustPrimitive, TorchSetting};
pub(crate) use xpu_onednn::Arg;
use xpu_onednn::{Engine, MemoryDesc};

use crate::error::Result;
use crate::layout::Layout;

/// Makes [`Routine`] of types that implement [`Definition`] and have a constant `SIGNATURE`.
macro_rules! routines {
    ($($(#[$attribute:meta])* $name:ident: $type:ty,)*) => {
        /// A library routine with its settings, such as a convolution with its strides.
        // A routine that no method of `Tensor` makes has been forgotten there.
        #[deny(dead_code)]
        #[derive(Clone, PartialEq, Eq, Hash)]
        pub(crate) enum Routine {
            $($(#[$attribute])* $name($type),)*
        }

        impl Routine {
            pub(crate) const SIGNATURES: &[&Signature] = &[$($(#[$attribute])* &<$type>::SIGNATURE,)*];

            pub(crate) fn signature(&self) -> &'static Signature {
                match self {
                    $($(#[$attribute])* Self::$name(_) => &<$type>::SIGNATURE,)*
                }
            }

            pub(crate) fn definition(&self) -> &dyn Definition {
                match self {
                    $($(#[$attribute])* Self::$name(routine) => routine,)*
                }
            }
        }

        $($(#[$attribute])* const _: () = <$type>::SIGNATURE.check();)*
    };
}

routines! {
    Matmul: Matmul,
    QuantizedMatmul: QuantizedMatmul,
    Conv: Conv,
    ConvTranspose: ConvTranspose,
    IntegerMatmul: IntegerMatmul,
    IntegerConv: IntegerConv,
    Attention: Attention,
    CachedAttention: CachedAttention,
    Recurrent: RecurrentLayer<false>,
    Lstm: RecurrentLayer<true>,
    Argsort: Argsort,
    Scan: Scan,
    #[cfg(test)]
    MixedMatmul: tests::MixedMatmul,
    #[cfg(test)]
    ProductAndTotals: tests::ProductAndTotals,
}

/// How a routine is run, and how the wrappers spell it.
///
/// The caller binds every tensor to its role, so these methods supply only what is the routine's
/// own: which primitive to build, and its settings.
pub(crate) trait Definition: fmt::Debug {
    /// Builds the primitive, for one set of sizes. At least one result has elements.
    fn create(&self, descs: &Arguments<MemoryDesc>, engine: &Engine)
    -> Result<Box<dyn Executable>>;

    /// [`create`](Self::create) as source code for the Rust wrapper, given the name of each
    /// tensor's variable.
    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive>;

    /// What the C++ and Python wrappers pass after the tensors, if the routine has a
    /// [function there](Signature::has_torch_function).
    fn torch_settings(&self) -> Vec<TorchSetting>;

    /// Describes a setting of this call that the routine's function in those wrappers does not take.
    fn setting_that_torch_lacks(&self) -> Option<&'static str> {
        None
    }

    /// How many leading axes of a tensor of this rank are a batch: each position is a problem of its
    /// own, and an operand of size 1 there is broadcast. They are the same for operands and results.
    fn broadcast_rank(&self, _rank: usize) -> usize {
        0
    }

    /// Axes of a result of this rank whose positions differ only as these operands' positions do,
    /// with the last axes lined up. If all of those are broadcast there, one position is computed.
    fn independent_axes(&self, _rank: usize) -> Vec<(usize, &'static [Arg])> {
        Vec::new()
    }

    /// Required operands that may all be shorter along this axis, by one factor. The library then
    /// uses each of their positions for that many neighbours, so a graph need not repeat them.
    fn grouped_operands(&self) -> Option<(&'static [Arg], usize)> {
        None
    }

    /// May replace the layouts with others that reach the same elements and run faster. It is
    /// given every operand, those of post-ops too, and then every result as [`Arg::Dst`].
    fn simplify_layouts(&self, _layouts: &mut [(Arg, &mut Layout)]) {}

    /// How the weights are stored, if the routine is a matrix product of [`Arg::Src`] and
    /// [`Arg::Weights`]. Fusion may then generate a kernel for it.
    fn weight_encoding(&self) -> Option<WeightEncoding> {
        None
    }
}

/// How a matrix product's weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WeightEncoding {
    /// As `[batch.., k, n]`.
    Floats,
    /// As [`QuantizedMatmul`] takes them.
    Codes(QuantizedType),
}

impl fmt::Debug for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.definition().fmt(f)
    }
}
