use bytemuck::{Pod, Zeroable};

use crate::cl;
use crate::desc::float_bits::FloatBits;
use crate::desc::{MemoryDesc, shape_text};
use crate::error::{Result, ensure};
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Problem, Target, Tensor, dst_like,
    primitive,
};
use crate::kernels::pointwise;
use crate::kernels::rows::{Mode, ROWS, RowKernel, RowProblem};
use crate::runtime::args::Arg;
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "norm",
    files: &[
        cl::TYPES,
        cl::LAYOUT,
        cl::LOOPS,
        cl::MATHS,
        cl::TEAM,
        ROWS,
        include_str!("norm.cl"),
    ],
};

primitive! {
    /// `(x - mean) / sqrt(variance + epsilon) * scale + shift` along the last axis. It can run in
    /// place.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, LayerNorm, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([1, 2], DataType::F32, "ab")?;
    /// let mut x = Memory::from_slice(&stream, &desc, &[5.0f32, 7.0])?;
    /// let scale = Memory::from_slice(&stream, &MemoryDesc::new([2], DataType::F32, "a")?, &[2.0f32, 3.0])?;
    /// let norm = LayerNorm::builder(&desc, &desc).scale(scale.desc()).build(stream.engine())?;
    /// norm.execute(&stream, Args::new().in_place(&mut x).scale(&scale))?;
    /// assert!((x.to_vec::<f32>(&stream)?[1] - 3.0).abs() < 1e-4);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    LayerNorm, LayerNormBuilder, NormProblem
}

primitive! {
    /// `x / sqrt(mean(x * x) + epsilon) * scale + shift` along the last axis. It can run in place.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Memory, MemoryDesc, RmsNorm, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([1, 2], DataType::F32, "ab")?;
    /// let mut x = Memory::from_slice(&stream, &desc, &[4.0f32, -4.0])?;
    /// let norm = RmsNorm::builder(&desc, &desc).epsilon(1e-6).build(stream.engine())?;
    /// norm.execute(&stream, Args::new().in_place(&mut x))?;
    /// assert!((x.to_vec::<f32>(&stream)?[1] + 1.0).abs() < 1e-4);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    RmsNorm, RmsNormBuilder, NormProblem
}

macro_rules! settings {
    ($name:ident, $builder:ident, centred: $centred:literal) => {
        impl $name {
            /// Normalises `src`. A `dst` of `any` gets the layout of `src`.
            pub fn builder(src: &MemoryDesc, dst: &MemoryDesc) -> $builder {
                $builder(NormProblem {
                    src: src.clone(),
                    dst: dst.clone(),
                    scale: None,
                    shift: None,
                    epsilon: 1e-5.into(),
                    centred: $centred,
                })
            }
        }

        impl $builder {
            /// What is added under the root: 1e-5 by default.
            pub fn epsilon(mut self, epsilon: f32) -> Self {
                self.0.epsilon = epsilon.into();
                self
            }

            /// Multiplies by a vector as long as the last axis, passed as [`Arg::Scale`].
            pub fn scale(mut self, scale: &MemoryDesc) -> Self {
                self.0.scale = Some(scale.clone());
                self
            }

            /// Adds a vector as long as the last axis, passed as [`Arg::Shift`].
            pub fn shift(mut self, shift: &MemoryDesc) -> Self {
                self.0.shift = Some(shift.clone());
                self
            }
        }
    };
}
settings!(LayerNorm, LayerNormBuilder, centred: true);
settings!(RmsNorm, RmsNormBuilder, centred: false);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct NormProblem {
    src: MemoryDesc,
    dst: MemoryDesc,
    scale: Option<MemoryDesc>,
    shift: Option<MemoryDesc>,
    epsilon: FloatBits,
    centred: bool,
}

impl NormProblem {
    fn length(&self) -> usize {
        self.src.dims()[self.src.rank() - 1]
    }

    fn resolve_factor(&self, arg: Arg, desc: Option<&MemoryDesc>) -> Result<Option<MemoryDesc>> {
        let Some(desc) = desc else { return Ok(None) };
        let length = self.length();
        ensure!(
            desc.dims() == [length],
            "{arg} is {desc}, but must be a vector of {length}"
        );
        desc.or_tag("a").map(Some)
    }
}

impl Problem for NormProblem {
    const KIND: &'static str = "layer_normalization";
    const PROPAGATION: &'static str = "forward_inference";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &Self::MODES;
    const IN_PLACE: bool = true;

    fn resolve(&self) -> Result<Self> {
        let epsilon = self.epsilon.get();
        ensure!(
            epsilon.is_finite() && epsilon >= 0.0,
            "epsilon is {epsilon}: it must be finite and not negative"
        );
        Ok(Self {
            dst: dst_like(&self.src, &self.dst)?,
            scale: self.resolve_factor(Arg::Scale, self.scale.as_ref())?,
            shift: self.resolve_factor(Arg::Shift, self.shift.as_ref())?,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst)
            .input(Arg::Src(0), &self.src)
            .input(Arg::Scale, &self.scale)
            .input(Arg::Shift, &self.shift)
    }

    fn describe(&self) -> Description {
        let flags = [
            (self.scale.is_some(), 'C'),
            (self.shift.is_some(), 'H'),
            (!self.centred, 'M'),
        ];
        let flags: String = flags
            .iter()
            .filter(|(on, _)| *on)
            .map(|(_, letter)| letter)
            .collect();
        Description {
            auxiliary: format!("flags:{flags}"),
            problem: shape_text(self.src.dims()),
            ..Description::default()
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Factor {
    stride: u64,
    data_type: u32,
    present: u32,
}

impl Factor {
    fn of(tensor: Option<&Tensor>) -> Self {
        tensor.map_or(Self::zeroed(), |tensor| Self {
            stride: tensor.desc.strides()[0] as u64,
            data_type: tensor.desc.data_type() as u32,
            present: 1,
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Settings {
    scale: Factor,
    shift: Factor,
    epsilon: f32,
    length: f32,
}

impl RowProblem for NormProblem {
    fn plan(&self, target: &Target, mode: Mode) -> Planned {
        let mut plan = Plan::new();
        let mut vector = |arg, desc: &Option<MemoryDesc>| {
            let tensor = desc.as_ref().map(|desc| Tensor::new(arg, desc));
            tensor
                .map(|tensor| pointwise::unblocked(&mut plan, target, &tensor))
                .transpose()
        };
        let (scale, shift) = (
            vector(Arg::Scale, &self.scale)?,
            vector(Arg::Shift, &self.shift)?,
        );
        let settings = Settings {
            scale: Factor::of(scale.as_ref()),
            shift: Factor::of(shift.as_ref()),
            epsilon: self.epsilon.get(),
            length: self.length() as f32,
        };
        let mut defines = Defines::new().flag("CENTRED", self.centred);
        if mode != Mode::General {
            defines = defines
                .set("SCALE_TYPE", settings.scale.data_type)
                .set("SHIFT_TYPE", settings.shift.data_type);
        }
        let (src, dst, axis) = (&self.src, &self.dst, self.src.rank() - 1);
        let launch = RowKernel {
            source: &SOURCE,
            defines,
            settings,
            src,
            dst,
            axis,
            vectors: &[scale, shift],
        }
        .launch(&mut plan, target, mode)?;
        // SAFETY: the kernel reaches src and dst only through `rows.cl`, and reads the scale and
        // the shift, which are as long as a row, only where they are present.
        unsafe { plan.push(launch) };
        Ok(plan)
    }
}
