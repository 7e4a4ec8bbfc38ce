//! A matmul's descriptors, and the rules that they obey.

use std::ops::Range;

use super::quantized;
use crate::desc::post_ops::PostOps;
use crate::desc::{Dims, MemoryDesc};
use crate::error::{Result, ensure};
use crate::framework::{Plan, Planned, Target, Tensor};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::gemm::{self, Detour, IntegerSums, ZeroPoints};
use crate::runtime::args::Arg;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct MatmulProblem {
    pub src: MemoryDesc,
    pub weights: MemoryDesc,
    pub dst: MemoryDesc,
    /// The weights'. Both are `None` for float weights.
    pub scales: Option<MemoryDesc>,
    pub zero_points: Option<MemoryDesc>,
    pub src_zero_points: Option<MemoryDesc>,
    pub bias: Option<MemoryDesc>,
    pub post_ops: PostOps,
    /// See [`gemm::forced`].
    pub forced_tiling: Option<String>,
}

impl MatmulProblem {
    pub(super) fn checked(&self) -> Result<Self> {
        let Self {
            src, weights, dst, ..
        } = self;
        ensure!(
            dst.rank() >= 2 && src.rank() == dst.rank() && weights.rank() == dst.rank(),
            "src ({src}), weights ({weights}) and dst ({dst}) need the same rank, of 2 or more"
        );
        if self.is_integer() {
            ensure!(
                self.scales.is_none(),
                "src is {src}, but with scaled weights must be f32, f16 or bf16: scale an integer \
                 product with a post-op"
            );
        } else {
            gemm::check_floats([(Arg::Src(0), src)]).map_err(ZeroPoints::or_both_integers)?;
            quantized::check(weights, self.scales.as_ref(), self.zero_points.as_ref())?;
            ensure!(
                self.src_zero_points.is_none(),
                "src is {src}, but only an integer source has zero points"
            );
        }
        let row = self.row_axis();
        let (columns, rows) = (src.dims()[row + 1], weights.dims()[row]);
        ensure!(
            columns == rows,
            "src ({src}) has {columns} columns, but weights ({weights}) has {rows} rows"
        );
        let mut dims = Dims::new();
        for (axis, (&a, &b)) in src.dims()[..row].iter().zip(weights.dims()).enumerate() {
            ensure!(
                a == b || a == 1 || b == 1,
                "src ({src}) and weights ({weights}) differ in batch axis {axis}, and neither is 1"
            );
            dims.push(if a == 1 { b } else { a });
        }
        dims.extend([src.dims()[row], weights.dims()[row + 1]]);
        ensure!(
            dst.dims() == &dims[..],
            "dst is {dst}, but the product is {dims:?}"
        );

        if self.is_integer() {
            let [mut rows, mut columns] = [dims.clone(), dims.clone()];
            (rows[row + 1], columns[row]) = (1, 1);
            self.integer_zero_points().check([&rows, &columns])?;
        }

        let dst = dst.or_tag("abx")?;
        let bias = |bias: &MemoryDesc| {
            bias.broadcast(&dims)
                .and_then(|_| bias.or_tag("abx"))
                .map_err(|e| e.context("bias"))
        };
        let fast_layout = |desc: &Option<MemoryDesc>| desc.as_ref().map(quantized::or_along_k);
        Ok(Self {
            src: src.or_tag("abx")?,
            weights: match self.scales {
                Some(_) => quantized::or_along_k(weights)?,
                None => weights.or_tag("abx")?,
            },
            scales: fast_layout(&self.scales).transpose()?,
            zero_points: fast_layout(&self.zero_points).transpose()?,
            src_zero_points: fast_layout(&self.src_zero_points).transpose()?,
            bias: self.bias.as_ref().map(bias).transpose()?,
            post_ops: self.post_ops.resolve(&dst)?,
            forced_tiling: self.forced_tiling.clone(),
            dst,
        })
    }

    pub(super) fn is_integer(&self) -> bool {
        gemm::are_integer_factors(&self.src, &self.weights)
    }

    pub(super) fn integer_zero_points(&self) -> ZeroPoints {
        ZeroPoints {
            src: self.src_zero_points.clone(),
            weights: self.zero_points.clone(),
        }
    }

    /// The zero points of an integer product, by batch, row and column.
    pub(super) fn integer_sums(&self, plan: &mut Plan, target: &Target) -> Planned<IntegerSums> {
        let has_epilogue = self.bias.is_some() || !self.post_ops.is_empty();
        let groups = self.axis_groups(self.row_axis());
        (self.integer_zero_points()).sums(plan, target, &self.dst, &groups, has_epilogue)
    }

    /// The scales of quantised weights and then their zero points, as far as they have any.
    pub(super) fn scaling(&self) -> Vec<Tensor> {
        if self.scales.is_none() {
            return Vec::new();
        }
        let operands = [
            (Arg::WeightsScales, &self.scales),
            (Arg::WeightsZeroPoints, &self.zero_points),
        ];
        (operands.into_iter())
            .filter_map(|(arg, desc)| Some(Tensor::new(arg, desc.as_ref()?)))
            .collect()
    }

    /// The axis of M. Those before it are the batch.
    pub(super) fn row_axis(&self) -> usize {
        self.dst.rank() - 2
    }

    /// The fast kernels write a blocked destination by way of scratch memory.
    pub(super) fn detour(&self) -> Option<Detour> {
        (!self.dst.is_plain()).then_some(Detour {
            inner_axis: self.row_axis() + 1,
            reads_dst: self.post_ops.has_sum(),
        })
    }

    /// The axes of the batch, of the rows and of the columns.
    fn axis_groups(&self, first_row_axis: usize) -> [Range<usize>; 3] {
        let column = self.row_axis() + 1;
        [
            0..first_row_axis,
            first_row_axis..column,
            column..column + 1,
        ]
    }

    /// The bias and post-ops, for a kernel that treats the axes from `first_row_axis` to M as its rows.
    pub(super) fn epilogue(
        &self,
        plan: &mut Plan,
        target: &Target,
        first_row_axis: usize,
    ) -> Planned<Epilogue> {
        let groups = self.axis_groups(first_row_axis);
        let bias = self.bias.as_ref().map(|bias| Tensor::new(Arg::Bias, bias));
        Epilogue::new(
            plan,
            target,
            bias.as_ref(),
            &self.post_ops,
            &self.dst,
            groups,
        )
    }
}
