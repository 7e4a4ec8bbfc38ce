//! Eltwise: a function of each element, on the pointwise kernels.

use crate::desc::ops::EltwiseOp;
use crate::desc::{MemoryDesc, shape_text};
use crate::error::Result;
use crate::framework::{Description, Implementation, Operands, Problem, dst_like, primitive};
use crate::kernels::pointwise::{Formula, PointwiseProblem};
use crate::runtime::args::Arg;

primitive! {
    /// A function of each element. It can run in place.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Eltwise, EltwiseOp, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([2], DataType::F32, "a")?;
    /// let mut x = Memory::from_slice(&stream, &desc, &[-1.0f32, 2.0])?;
    /// let relu = Eltwise::builder(EltwiseOp::Relu, &desc, &desc).build(stream.engine())?;
    /// relu.execute(&stream, Args::new().in_place(&mut x))?;
    /// assert_eq!(x.to_vec::<f32>(&stream)?, [0.0, 2.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Eltwise, EltwiseBuilder, EltwiseProblem
}

impl Eltwise {
    /// `dst = op(src)`. A `dst` of `any` gets the layout of `src`.
    pub fn builder(op: EltwiseOp, src: &MemoryDesc, dst: &MemoryDesc) -> EltwiseBuilder {
        EltwiseBuilder(EltwiseProblem {
            op,
            src: src.clone(),
            dst: dst.clone(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct EltwiseProblem {
    op: EltwiseOp,
    src: MemoryDesc,
    dst: MemoryDesc,
}

impl Problem for EltwiseProblem {
    const KIND: &'static str = "eltwise";
    const PROPAGATION: &'static str = "forward_inference";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[Self::VECTOR, Self::GENERAL];
    const IN_PLACE: bool = true;

    fn resolve(&self) -> Result<Self> {
        self.op.check()?;
        Ok(Self {
            dst: dst_like(&self.src, &self.dst)?,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst).input(Arg::Src(0), &self.src)
    }

    fn describe(&self) -> Description {
        let (name, alpha, beta) = self.op.parts();
        Description {
            auxiliary: format!("alg:eltwise_{name} alpha:{alpha} beta:{beta}"),
            problem: shape_text(self.src.dims()),
            ..Description::default()
        }
    }
}

impl PointwiseProblem for EltwiseProblem {
    fn formula(&self) -> Formula {
        Formula::Eltwise(self.op)
    }
}
