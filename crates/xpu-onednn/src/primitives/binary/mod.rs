//! Binary and select, on the pointwise kernels. oneDNN counts select as a binary algorithm, so the
//! two share one problem.

use crate::desc::ops::BinaryOp;
use crate::desc::{Dims, MemoryDesc, shape_text};
use crate::error::{Result, ensure};
use crate::framework::{Description, Implementation, Operands, Problem, primitive};
use crate::kernels::pointwise::{Formula, PointwiseProblem};
use crate::runtime::args::Arg;

primitive! {
    /// A function of two tensors, element by element. It can run in place on the first.
    ///
    /// ```
    /// use xpu_onednn::{Args, Binary, BinaryOp, DataType, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([2, 2], DataType::F32, "ab")?;
    /// let mut x = Memory::from_slice(&stream, &desc, &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let row = Memory::from_slice(&stream, &MemoryDesc::new([1, 2], DataType::F32, "ab")?, &[10.0f32, 20.0])?;
    /// let add = Binary::builder(BinaryOp::Add, &desc, row.desc(), &desc).build(stream.engine())?;
    /// add.execute(&stream, Args::new().in_place(&mut x).src_at(1, &row))?;
    /// assert_eq!(x.to_vec::<f32>(&stream)?, [11.0, 22.0, 13.0, 24.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Binary, BinaryBuilder, BinaryProblem
}

primitive! {
    /// The first source where a condition is not zero, and the second elsewhere. It can run in
    /// place on the first.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Memory, MemoryDesc, Select, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([2], DataType::F32, "a")?;
    /// let keep = Memory::from_slice(&stream, &MemoryDesc::new([2], DataType::U8, "a")?, &[1u8, 0])?;
    /// let mut x = Memory::from_slice(&stream, &desc, &[1.0f32, 2.0])?;
    /// let zeros = Memory::zeros(&stream, &desc)?;
    /// let select = Select::builder(keep.desc(), &desc, &desc, &desc).build(stream.engine())?;
    /// select.execute(&stream, Args::new().condition(&keep).in_place(&mut x).src_at(1, &zeros))?;
    /// assert_eq!(x.to_vec::<f32>(&stream)?, [1.0, 0.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Select, SelectBuilder, BinaryProblem
}

impl Binary {
    /// `dst = op(a, b)`, with `a` passed as `Arg::Src(0)` and `b` as `Arg::Src(1)`.
    ///
    /// All have one rank, and either source broadcasts along its dimensions of 1. A `dst` of `any`
    /// gets the layout of `a`.
    pub fn builder(
        op: BinaryOp,
        a: &MemoryDesc,
        b: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> BinaryBuilder {
        let algorithm = BinaryAlgorithm::Op(op);
        BinaryBuilder(BinaryProblem {
            algorithm,
            a: a.clone(),
            b: b.clone(),
            dst: dst.clone(),
        })
    }
}

impl Select {
    /// `dst = if condition != 0 { a } else { b }`, broadcasting as [`Binary::builder`] does.
    pub fn builder(
        condition: &MemoryDesc,
        a: &MemoryDesc,
        b: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> SelectBuilder {
        let algorithm = BinaryAlgorithm::Select(condition.clone());
        SelectBuilder(BinaryProblem {
            algorithm,
            a: a.clone(),
            b: b.clone(),
            dst: dst.clone(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum BinaryAlgorithm {
    Op(BinaryOp),
    /// With the condition's descriptor.
    Select(MemoryDesc),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct BinaryProblem {
    algorithm: BinaryAlgorithm,
    a: MemoryDesc,
    b: MemoryDesc,
    dst: MemoryDesc,
}

impl Problem for BinaryProblem {
    const KIND: &'static str = "binary";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[Self::VECTOR, Self::GENERAL];
    const IN_PLACE: bool = true;

    fn resolve(&self) -> Result<Self> {
        let dst = &self.dst;
        let mut broadcast_dims: Dims = dst.dims().iter().map(|_| 1).collect();
        for (arg, input) in self.operands().inputs {
            input
                .broadcast(dst.dims())
                .map_err(|error| error.context(arg))?;
            for (widest, &dim) in broadcast_dims
                .iter_mut()
                .zip(input.dims())
                .filter(|(_, dim)| **dim != 1)
            {
                *widest = dim;
            }
        }
        ensure!(
            *broadcast_dims == *dst.dims(),
            "dst is {dst}, but the inputs broadcast to {broadcast_dims:?}"
        );
        Ok(Self {
            b: self.b.or_like(&self.a)?,
            dst: dst.or_like(&self.a)?,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        let sources = Operands::new(&self.dst)
            .input(Arg::Src(0), &self.a)
            .input(Arg::Src(1), &self.b);
        match &self.algorithm {
            BinaryAlgorithm::Op(_) => sources,
            BinaryAlgorithm::Select(condition) => sources.input(Arg::Condition, condition),
        }
    }

    fn describe(&self) -> Description {
        Description {
            auxiliary: match self.algorithm {
                BinaryAlgorithm::Op(op) => format!("alg:{op}"),
                BinaryAlgorithm::Select(_) => "alg:binary_select".to_owned(),
            },
            problem: format!(
                "{}:{}",
                shape_text(self.a.dims()),
                shape_text(self.b.dims())
            ),
            ..Description::default()
        }
    }
}

impl PointwiseProblem for BinaryProblem {
    fn formula(&self) -> Formula {
        match self.algorithm {
            BinaryAlgorithm::Op(op) => Formula::Binary(op),
            BinaryAlgorithm::Select(_) => Formula::Select,
        }
    }
}
