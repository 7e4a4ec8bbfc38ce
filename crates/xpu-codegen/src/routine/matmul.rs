//! Matrix multiplication.

use xpu_onednn::{Arg, Engine, MatmulBuilder, MemoryDesc, Primitive};

use super::{
    Absorbs, Arguments, BiasAxis, Definition, Executable, OperandSpec, RustPrimitive, Signature,
    TorchSetting, TypeRule, WeightEncoding,
};
use crate::error::Result;
use crate::layout::Layout;
use crate::size::Size;

/// `[batch.., m, k]` times `[batch.., k, n]`. A batch axis of size 1 is broadcast.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matmul;

impl Matmul {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "matmul",
        operands: &[
            OperandSpec::new(Arg::Src(0), TypeRule::FLOAT),
            OperandSpec::new(Arg::Weights, TypeRule::SameAs(Arg::Src(0))),
        ],
        results: &[TypeRule::SameAs(Arg::Src(0))],
        absorbs: Absorbs::gemm_epilogue(BiasAxis::Columns),
        empty_operand_gives_zeros: true,
        has_torch_function: true,
    };

    /// The product of the source and the weights, with the call's bias and post-ops.
    pub(super) fn builder(descs: &Arguments<MemoryDesc>) -> MatmulBuilder {
        let (src, weights) = (&descs[Arg::Src(0)], &descs[Arg::Weights]);
        let builder = xpu_onednn::Matmul::builder(src, weights, &descs.results[0])
            .post_ops(descs.library_post_ops());
        match descs.get(Arg::Bias) {
            Some(bias) => builder.bias(bias),
            None => builder,
        }
    }
}

impl Definition for Matmul {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Primitive::from(
            Self::builder(descs).build(engine)?,
        )))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        vec![variables.rust_primitive("Matmul", &[Arg::Src(0), Arg::Weights])]
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }

    fn broadcast_rank(&self, rank: usize) -> usize {
        rank - 2
    }

    fn independent_axes(&self, rank: usize) -> Vec<(usize, &'static [Arg])> {
        vec![(rank - 2, &[Arg::Src(0)]), (rank - 1, &[Arg::Weights])]
    }

    fn simplify_layouts(&self, layouts: &mut [(Arg, &mut Layout)]) {
        merge_batch(layouts);
    }

    fn weight_encoding(&self) -> Option<WeightEncoding> {
        Some(WeightEncoding::Floats)
    }
}

/// A batch that shares its weights becomes one tall product, which fills tiles better:
/// `[8, 5, k]` times `[1, k, n]` runs as `[40, k]` times `[k, n]`. Every layout must allow it.
pub(super) fn merge_batch(layouts: &mut [(Arg, &mut Layout)]) {
    let as_matrix = |(role, layout): &(Arg, &mut Layout)| match role {
        Arg::Weights | Arg::WeightsScales | Arg::WeightsZeroPoints => without_batch(layout),
        _ => batch_as_rows(layout),
    };
    let matrices: Option<Vec<Layout>> = layouts.iter().map(as_matrix).collect();
    for ((_, layout), matrix) in layouts.iter_mut().zip(matrices.unwrap_or_default()) {
        **layout = matrix;
    }
}

/// The last two axes, if all the others have size 1.
fn without_batch(layout: &Layout) -> Option<Layout> {
    let rank = layout.dims.len();
    let is_shared = layout.dims[..rank - 2].iter().all(|dim| dim.is(1));
    is_shared.then(|| layout.keep_axes(rank - 2..rank))
}

/// A matrix whose rows run over all axes but the last, if one stride steps through those.
fn batch_as_rows(layout: &Layout) -> Option<Layout> {
    let last = layout.dims.len() - 1;
    let (mut rows, mut row_stride) = (Size::ONE, None);
    for axis in (0..last).rev().filter(|&axis| !layout.dims[axis].is(1)) {
        let innermost = row_stride.get_or_insert(&layout.strides[axis]);
        if layout.strides[axis] != *innermost * &rows {
            return None;
        }
        rows = &rows * &layout.dims[axis];
    }
    Some(Layout {
        dims: vec![rows, layout.dims[last].clone()],
        strides: vec![
            row_stride.unwrap_or(&layout.strides[last - 1]).clone(),
            layout.strides[last].clone(),
        ],
        offset: layout.offset.clone(),
    })
}
