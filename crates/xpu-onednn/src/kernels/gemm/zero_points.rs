//! The zero points of a product of two integer factors: the host's side of `cl/zero_points.cl`.

use std::ops::Range;

use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::error::{Error, Result, ensure};
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::epilogue::with_group_strides;
use crate::runtime::args::Arg;
use crate::runtime::program::Defines;

/// Whether both are 8-bit integers, so that their product is summed exactly.
pub(crate) fn are_integer_factors(src: &MemoryDesc, weights: &MemoryDesc) -> bool {
    [src, weights].iter().all(|desc| is_byte(desc))
}

fn is_byte(desc: &MemoryDesc) -> bool {
    matches!(desc.data_type(), DataType::U8 | DataType::I8)
}

/// What is subtracted from each factor, as the caller describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ZeroPoints {
    pub src: Option<MemoryDesc>,
    pub weights: Option<MemoryDesc>,
}

impl ZeroPoints {
    /// Adds the other choice to the complaint that a factor is not a float.
    pub(crate) fn or_both_integers(error: Error) -> Error {
        Error::invalid(format!("{error}, unless src and weights are both u8 or s8"))
    }

    fn each(&self) -> [Option<(Arg, &MemoryDesc)>; 2] {
        [
            (self.src.as_ref()).map(|desc| (Arg::SrcZeroPoints, desc)),
            (self.weights.as_ref()).map(|desc| (Arg::WeightsZeroPoints, desc)),
        ]
    }

    /// Checks their types, and that the source's and the weights' broadcast to these `shapes`.
    pub(crate) fn check(&self, shapes: [&[usize]; 2]) -> Result<()> {
        for (given, dims) in self.each().into_iter().zip(shapes) {
            let Some((arg, desc)) = given else { continue };
            ensure!(
                is_byte(desc) || desc.data_type() == DataType::I32,
                "{arg} is {desc}, but must be u8, s8 or s32"
            );
            (desc.broadcast(dims)).map_err(|error| error.context(arg))?;
        }
        Ok(())
    }

    pub(crate) fn try_map(&self, map: impl Fn(&MemoryDesc) -> Result<MemoryDesc>) -> Result<Self> {
        Ok(Self {
            src: self.src.as_ref().map(&map).transpose()?,
            weights: self.weights.as_ref().map(&map).transpose()?,
        })
    }

    /// The attribute as in oneDNN's verbose lines, such as `attr-zero-points:src:0:u8+wei:2:s8`.
    pub(crate) fn verbose(&self) -> Option<String> {
        let parts = ["src", "wei"].into_iter().zip(self.each());
        let parts: Vec<_> = parts
            .filter_map(|(name, given)| {
                given.map(|(_, desc)| format!("{name}:{}:{}", desc.mask(), desc.data_type()))
            })
            .collect();
        (!parts.is_empty()).then(|| format!("attr-zero-points:{}", parts.join("+")))
    }

    /// Prepares them for a kernel. They broadcast to `dst`, and `groups` are as for an `Epilogue`.
    pub(crate) fn sums(
        &self,
        plan: &mut Plan,
        target: &Target,
        dst: &MemoryDesc,
        groups: &[Range<usize>; 3],
        has_epilogue: bool,
    ) -> Planned<IntegerSums> {
        let mut sums = IntegerSums {
            zero_points: [None, None],
            strides: [[0; 3]; 2],
            keeps_bits: dst.data_type() == DataType::I32 && !has_epilogue,
        };
        for (index, given) in self.each().into_iter().enumerate() {
            let Some((arg, desc)) = given else { continue };
            let (tensor, strides) =
                with_group_strides(plan, target, &Tensor::new(arg, desc), dst, groups)?;
            (sums.zero_points[index], sums.strides[index]) = (Some(tensor), strides);
        }
        Ok(sums)
    }
}

/// How a kernel sums integer factors.
pub(crate) struct IntegerSums {
    /// The source's and the weights'.
    zero_points: [Option<Tensor>; 2],
    strides: [[u64; 3]; 2],
    keeps_bits: bool,
}

impl IntegerSums {
    /// Whether a factor less its zero point is sure to lie between -383 and 383.
    pub(super) fn has_small_terms(&self) -> bool {
        (self.zero_points.iter().flatten()).all(|tensor| is_byte(&tensor.desc))
    }

    /// Adds the defines that `cl/zero_points.cl` expects. `sums` is `None` for a float product.
    pub(crate) fn define(sums: Option<&Self>, defines: Defines) -> Defines {
        let mut defines = defines
            .flag("INTEGER_SUMS", sums.is_some())
            .flag("KEEPS_BITS", sums.is_some_and(|sums| sums.keeps_bits));
        let zero_points = sums.into_iter().flat_map(|sums| &sums.zero_points);
        for (tensor, name) in zero_points.zip(["SRC_ZERO_TYPE", "WEIGHTS_ZERO_TYPE"]) {
            if let Some(tensor) = tensor {
                defines = defines.data_type(name, tensor.desc.data_type());
            }
        }
        defines
    }

    /// Appends the kernel's `ZERO_POINT_PARAMETERS`, of which a float product has none.
    pub(crate) fn bind(sums: Option<&Self>, launch: Launch) -> Launch {
        let Some(sums) = sums else { return launch };
        let [src, weights] = &sums.zero_points;
        launch.read(src).read(weights).value(sums.strides)
    }
}
