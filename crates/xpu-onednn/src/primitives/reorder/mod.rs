//! Reorder: a copy into another layout or type, with optional scales, on the pointwise kernels.

use crate::desc::ops::BinaryOp;
use crate::desc::{MemoryDesc, shape_text};
use crate::error::Result;
use crate::framework::{Description, Implementation, Operands, Problem, dst_like, primitive};
use crate::kernels::pointwise::{Formula, PointwiseProblem};
use crate::runtime::args::Arg;

primitive! {
    /// A copy into another layout or data type: `dst = src * src_scales / dst_scales`.
    ///
    /// Conversion rounds to nearest even. Integers saturate, and take NaN as 0. With one type and
    /// no scales, every bit is kept.
    ///
    /// Either side may be `u4` or `s4`. A 4-bit `dst` cannot be blocked, and each of its contiguous
    /// lines must be whole bytes.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Memory, MemoryDesc, Reorder, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let rows = MemoryDesc::new([2, 2], DataType::F32, "ab")?;
    /// let src = Memory::from_slice(&stream, &rows, &[1.0f32, 2.5, -3.0, 400.0])?;
    /// let mut dst = Memory::zeros(&stream, &MemoryDesc::new([2, 2], DataType::I8, "ba")?)?;
    /// let reorder = Reorder::builder(src.desc(), dst.desc()).build(stream.engine())?;
    /// reorder.execute(&stream, Args::new().src(&src).dst(&mut dst))?;
    /// assert_eq!(dst.to_vec::<i8>(&stream)?, [1, -3, 2, 127]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Reorder, ReorderBuilder, ReorderProblem
}

impl Reorder {
    /// A copy between two tensors of the same dimensions.
    pub fn builder(src: &MemoryDesc, dst: &MemoryDesc) -> ReorderBuilder {
        let (src, dst) = (src.clone(), dst.clone());
        ReorderBuilder(ReorderProblem {
            src,
            dst,
            src_scales: None,
            dst_scales: None,
        })
    }
}

impl ReorderBuilder {
    /// Multiplies by a tensor of the same rank, passed as [`Arg::SrcScales`]. It broadcasts along
    /// its dimensions of 1: all of them for one scale, all but one for a scale per channel.
    pub fn src_scales(mut self, scales: &MemoryDesc) -> Self {
        self.0.src_scales = Some(scales.clone());
        self
    }

    /// Divides by a tensor that broadcasts likewise, passed as [`Arg::DstScales`].
    pub fn dst_scales(mut self, scales: &MemoryDesc) -> Self {
        self.0.dst_scales = Some(scales.clone());
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ReorderProblem {
    src: MemoryDesc,
    dst: MemoryDesc,
    src_scales: Option<MemoryDesc>,
    dst_scales: Option<MemoryDesc>,
}

impl Problem for ReorderProblem {
    const KIND: &'static str = "reorder";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] =
        &[Self::TRANSPOSE, Self::VECTOR, Self::GENERAL];

    fn takes_packed(operand: Arg) -> bool {
        matches!(operand, Arg::Src(0) | Arg::Dst)
    }

    fn resolve(&self) -> Result<Self> {
        let dst = dst_like(&self.src, &self.dst)?;
        for (arg, input) in self.operands().inputs {
            input
                .broadcast(dst.dims())
                .map_err(|error| error.context(arg))?;
        }
        Ok(Self {
            dst,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst)
            .input(Arg::Src(0), &self.src)
            .input(Arg::SrcScales, &self.src_scales)
            .input(Arg::DstScales, &self.dst_scales)
    }

    fn describe(&self) -> Description {
        let named = [("src0", &self.src_scales), ("dst", &self.dst_scales)];
        let scales = named.into_iter().filter_map(|(name, scales)| {
            scales
                .as_ref()
                .map(|scales| format!("{name}:{}:{}", scales.mask(), scales.data_type()))
        });
        let scales = scales.collect::<Vec<_>>().join("+");
        Description {
            attributes: if scales.is_empty() {
                scales
            } else {
                format!("attr-scales:{scales}")
            },
            problem: shape_text(self.src.dims()),
            ..Description::default()
        }
    }
}

impl PointwiseProblem for ReorderProblem {
    fn formula(&self) -> Formula {
        match (&self.src_scales, &self.dst_scales) {
            (None, None) => Formula::Copy,
            (Some(_), None) => Formula::Binary(BinaryOp::Mul),
            (None, Some(_)) => Formula::Binary(BinaryOp::Div),
            (Some(_), Some(_)) => Formula::Rescale,
        }
    }
}
