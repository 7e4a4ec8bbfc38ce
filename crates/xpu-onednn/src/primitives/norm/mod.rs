//! Layer normalisation and RMS normalisation, which is the same without subtracting the mean.

mod kernel;
mod problem;

use problem::NormProblem;

use crate::desc::{MemoryDesc, shape_text};
use crate::error::{Result, ensure};
use crate::framework::{Description, Implementation, Operands, Problem, dst_like, primitive};
use crate::kernels::rows::RowProblem;
use crate::runtime::args::Arg;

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

/// Declares the builder's methods, which are the same for both norms.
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

impl Problem for NormProblem {
    const KIND: &'static str = "layer_normalization";
    const PROPAGATION: &'static str = "forward_inference";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &Self::ROW_IMPLEMENTATIONS;
    const IN_PLACE: bool = true;

    fn resolve(&self) -> Result<Self> {
        let epsilon = self.epsilon.get();
        ensure!(
            epsilon.is_finite() && epsilon >= 0.0,
            "epsilon is {epsilon}: it must be finite and not negative"
        );
        Ok(Self {
            dst: dst_like(&self.src, &self.dst)?,
            scale: self.resolve_scale_or_shift(Arg::Scale, self.scale.as_ref())?,
            shift: self.resolve_scale_or_shift(Arg::Shift, self.shift.as_ref())?,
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
        // oneDNN's letters for: has a scale, has a shift, and is an RMS norm.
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
