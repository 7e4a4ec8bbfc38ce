//! A convolution's descriptors, and the rules that they obey.

use std::ops::Range;

use crate::desc::post_ops::PostOps;
use crate::desc::window::Window;
use crate::desc::{Dims, MemoryDesc};
use crate::error::{Result, ensure};
use crate::framework::{Plan, Planned, Target, Tensor};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::gemm::{self, IntegerSums, ZeroPoints};
use crate::runtime::args::Arg;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ConvolutionProblem {
    pub src: MemoryDesc,
    pub weights: MemoryDesc,
    pub dst: MemoryDesc,
    pub bias: Option<MemoryDesc>,
    pub groups: Option<usize>,
    pub window: Window,
    /// Only a transposed convolution has this. An empty list stands for none.
    pub output_padding: Option<Dims>,
    pub zero_points: ZeroPoints,
    pub post_ops: PostOps,
    /// See [`gemm::forced`].
    pub forced_tiling: Option<String>,
}

/// One spatial axis. `Axis` of `general.cl` has the same fields.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub input: usize,
    pub output: usize,
    pub window: usize,
    pub step: usize,
    /// From one tap to the next: 1 is dense.
    pub dilation: usize,
    pub padding: usize,
}

impl ConvolutionProblem {
    pub(super) fn new(src: &MemoryDesc, weights: &MemoryDesc, dst: &MemoryDesc) -> Self {
        Self {
            src: src.clone(),
            weights: weights.clone(),
            dst: dst.clone(),
            bias: None,
            groups: None,
            window: Window::default(),
            output_padding: None,
            zero_points: ZeroPoints::default(),
            post_ops: PostOps::new(),
            forced_tiling: None,
        }
    }

    pub(super) fn checked(&self) -> Result<Self> {
        let Self {
            src, weights, dst, ..
        } = self;
        ensure!(
            src.rank() >= 3 && (src.rank()..=src.rank() + 1).contains(&weights.rank()),
            "src is {src} and weights is {weights}: both need two dimensions before the same 1 to 3 \
             spatial ones, and the weights may start with their groups"
        );
        let floats = gemm::check_floats([(Arg::Src(0), src), (Arg::Weights, weights)]);
        if self.is_transposed() {
            floats?;
        } else if !self.is_integer() {
            floats.map_err(ZeroPoints::or_both_integers)?;
            ensure!(
                self.zero_points == ZeroPoints::default(),
                "src is {src}, but only integer factors have zero points"
            );
        }
        let window = match &self.output_padding {
            Some(extra) => (self.window).resolve_transposed(src, dst, self.kernel(), extra)?,
            None => self.window.resolve(src, dst, self.kernel())?,
        };
        ensure!(
            src.dims()[0] == dst.dims()[0],
            "src is {src} and dst is {dst}: their batches differ"
        );
        let (groups, inputs, outputs) = (self.groups(), src.dims()[1], dst.dims()[1]);
        ensure!(
            groups > 0 && inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups),
            "{inputs} input and {outputs} output channels do not split into {groups} groups"
        );
        let channels = if self.is_grouped() {
            vec![groups, outputs / groups]
        } else {
            vec![outputs]
        };
        let expected = [&channels[..], &[inputs / groups], self.kernel()].concat();
        ensure!(
            weights.dims() == expected,
            "weights is {weights}, but {inputs} input and {outputs} output channels in {groups} group(s) need {expected:?}"
        );
        if let Some(bias) = &self.bias {
            ensure!(
                bias.dims() == [outputs],
                "bias is {bias}, but must be [{outputs}]: one value per output channel"
            );
        }
        self.zero_points.check([&[1], &[outputs]])?;

        let src = src.or_tag("axb")?;
        let dst = dst.or_like(&src)?;
        Ok(Self {
            weights: weights.or_tag(&self.weights_tag())?,
            bias: self
                .bias
                .as_ref()
                .map(|bias| bias.or_tag("a"))
                .transpose()?,
            output_padding: self.output_padding.clone(),
            zero_points: self.zero_points.try_map(|desc| desc.or_tag("a"))?,
            post_ops: self.post_ops.resolve(&dst)?,
            forced_tiling: self.forced_tiling.clone(),
            groups: Some(groups),
            src,
            dst,
            window,
        })
    }

    /// The layout that `any` weights get. From outer to inner it has the taps, the input channels and
    /// the output channels, which is a row-major B for implicit GEMM. A transposed convolution's B has
    /// a row for each input channel, so there those come before the taps.
    fn weights_tag(&self) -> String {
        let rank = self.weights.rank();
        match (self.is_grouped(), self.is_depthwise()) {
            (false, _) if self.is_transposed() => format!("{}a", &"abcdef"[1..rank]),
            (true, false) if self.is_transposed() => format!("a{}b", &"abcdef"[2..rank]),
            (false, _) => format!("{}ba", &"abcdef"[2..rank]),
            (true, false) => format!("a{}cb", &"abcdef"[3..rank]),
            (true, true) => format!("{}cba", &"abcdef"[3..rank]),
        }
    }

    pub(super) fn is_transposed(&self) -> bool {
        self.output_padding.is_some()
    }

    pub(super) fn is_integer(&self) -> bool {
        gemm::are_integer_factors(&self.src, &self.weights)
    }

    /// Whether the weights start with an axis of groups.
    pub(super) fn is_grouped(&self) -> bool {
        self.weights.rank() > self.src.rank()
    }

    pub(super) fn groups(&self) -> usize {
        self.groups.unwrap_or(if self.is_grouped() {
            self.weights.dims()[0]
        } else {
            1
        })
    }

    /// The input and the output channels of one group.
    pub(super) fn group_channels(&self) -> [usize; 2] {
        [&self.src, &self.dst].map(|desc| desc.dims()[1] / self.groups())
    }

    pub(super) fn is_depthwise(&self) -> bool {
        self.src.dims()[1] == self.groups() && self.dst.dims()[1] == self.groups()
    }

    /// The window's size along each spatial axis.
    pub(super) fn kernel(&self) -> &[usize] {
        &self.weights.dims()[2 + usize::from(self.is_grouped())..]
    }

    /// Width, height and depth. One that the problem lacks has size 1.
    pub(super) fn axes(&self) -> [Axis; 3] {
        let absent = Axis {
            input: 1,
            output: 1,
            window: 1,
            step: 1,
            dilation: 1,
            padding: 0,
        };
        std::array::from_fn(|index| {
            self.kernel()
                .len()
                .checked_sub(index + 1)
                .map_or(absent, |axis| Axis {
                    input: self.src.dims()[2 + axis],
                    output: self.dst.dims()[2 + axis],
                    window: self.kernel()[axis],
                    step: self.window.strides[axis],
                    dilation: self.window.dilations[axis] + 1,
                    padding: self.window.before[axis],
                })
        })
    }

    /// The bias and post-ops, by image, channel and pixel.
    pub(super) fn epilogue(&self, plan: &mut Plan, target: &Target) -> Planned<Epilogue> {
        let bias = self.bias.as_ref().map(|bias| self.along_channels(bias));
        let bias = bias.transpose()?.map(|desc| Tensor::new(Arg::Bias, &desc));
        let groups = self.axis_groups();
        Epilogue::new(
            plan,
            target,
            bias.as_ref(),
            &self.post_ops,
            &self.dst,
            groups,
        )
    }

    /// The zero points of an integer convolution, by image, channel and pixel.
    pub(super) fn integer_sums(&self, plan: &mut Plan, target: &Target) -> Planned<IntegerSums> {
        let has_epilogue = self.bias.is_some() || !self.post_ops.is_empty();
        let zero_points = self.zero_points.try_map(|desc| self.along_channels(desc))?;
        zero_points.sums(plan, target, &self.dst, &self.axis_groups(), has_epilogue)
    }

    fn axis_groups(&self) -> [Range<usize>; 3] {
        [0..1, 1..2, 2..self.dst.rank()]
    }

    /// A list of values as a tensor that broadcasts to `dst`: `[1, values, 1..]`.
    fn along_channels(&self, list: &MemoryDesc) -> Result<MemoryDesc> {
        let mut dims = Dims::from_elem(1, self.dst.rank());
        dims[1] = list.element_count();
        list.reshape(&dims)
    }
}
