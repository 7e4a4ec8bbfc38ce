//! Convolution and pooling.

use super::node::{GraphOp, PoolKind};
use super::recorder::Edit;
use super::tensor::Tensor;
use crate::error::{Result, ensure};
use crate::id::GraphNodeId;
use crate::ops::Slide;
use crate::routine::{Conv, Routine};
use crate::size::Size;

/// The largest window, stride, padding or dilation.
const MAX_SETTING: usize = 1 << 20;

/// Settings with a value for each spatial axis, or none for the default.
#[derive(Clone, Debug, Default)]
struct Sliding {
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
}

impl Sliding {
    /// How the window moves along each spatial axis of `input`, and how many places it takes.
    fn resolve(
        &self,
        edit: &mut Edit<'_>,
        input: &[Size],
        window: &[Size],
    ) -> Result<(Vec<Slide>, Vec<Size>)> {
        let rank = window.len();
        ensure!(
            (1..=3).contains(&rank) && input.len() == rank + 2,
            "needs [batch, channels] and 1 to 3 spatial axes, as many as the window {} has, not {}",
            edit.show_shape(window),
            edit.show_shape(input)
        );
        let setting = |name: &str, values: &[usize], least: usize, axis: usize| {
            ensure!(
                values.is_empty() || values.len() == rank,
                "{name} {values:?} needs {rank} values"
            );
            let value = values.get(axis).copied().unwrap_or(least);
            ensure!(
                (least..=MAX_SETTING).contains(&value),
                "{name} {value} is not in {least}..={MAX_SETTING}"
            );
            Ok(value)
        };
        let (mut slides, mut places) = (Vec::new(), Vec::new());
        for (axis, (size, window)) in input[2..].iter().zip(window).enumerate() {
            let stride = setting("stride", &self.stride, 1, axis)?;
            let padding = setting("padding", &self.padding, 0, axis)?;
            let dilation = setting("dilation", &self.dilation, 1, axis)?;
            edit.require(&Size::ONE, window, |_| "the window is empty".into())?;
            edit.require(&Size::ONE, size, |_| {
                format!("spatial axis {axis} is empty")
            })?;
            let span = &(&(window - &Size::ONE) * &dilation.into()) + &Size::ONE;
            let padded = size + &(2 * padding).into();
            edit.require(&span, &padded, |edit| {
                let (span, padded) = (edit.show(&span), edit.show(&padded));
                format!(
                    "the window spans {span}, but spatial axis {axis} only {padded} with padding"
                )
            })?;
            places.push(&edit.quotient(&(&padded - &span), stride)? + &Size::ONE);
            slides.push(Slide {
                stride,
                padding,
                dilation,
            });
        }
        Ok((slides, places))
    }
}

macro_rules! sliding_settings {
    () => {
        /// The window's step along each spatial axis.
        #[must_use]
        pub fn stride(mut self, stride: impl Into<Vec<usize>>) -> Self {
            self.sliding.stride = stride.into();
            self
        }

        /// The elements added at both ends of each spatial axis. The default is none.
        #[must_use]
        pub fn padding(mut self, padding: impl Into<Vec<usize>>) -> Self {
            self.sliding.padding = padding.into();
            self
        }

        /// The distance between the window's elements along each spatial axis. The default,
        /// 1, is dense.
        #[must_use]
        pub fn dilation(mut self, dilation: impl Into<Vec<usize>>) -> Self {
            self.sliding.dilation = dilation.into();
            self
        }
    };
}

/// The options of [`Tensor::conv`].
///
/// ```
/// # use xpu_codegen::{ConvOptions, DataType, Graph};
/// # let graph = Graph::new();
/// let image = graph.input("image", DataType::F32, [1, 3, 224, 224]);
/// let filters = graph.input("filters", DataType::F32, [64, 3, 7, 7]);
/// let y = image.conv(filters, &ConvOptions::new().stride([2, 2]).padding([3, 3]));
/// assert_eq!(y.dim(-1).fixed(), Some(112));
/// ```
#[derive(Clone, Debug, Default)]
pub struct ConvOptions {
    sliding: Sliding,
    groups: Option<usize>,
}

impl ConvOptions {
    /// Stride 1, no padding, one group.
    pub fn new() -> Self {
        Self::default()
    }

    sliding_settings!();

    /// Splits the input and the output channels into this many independent groups.
    #[must_use]
    pub fn groups(mut self, groups: usize) -> Self {
        self.groups = Some(groups);
        self
    }
}

/// The options of [`Tensor::max_pool`] and [`Tensor::avg_pool`].
///
/// ```
/// # use xpu_codegen::{DataType, Graph, PoolOptions};
/// # let graph = Graph::new();
/// let x = graph.input("x", DataType::F32, [1, 64, 112, 112]);
/// let y = x.max_pool(&PoolOptions::new([3, 3]).stride([2, 2]).padding([1, 1]));
/// assert_eq!(y.dim(-1).fixed(), Some(56));
/// ```
#[derive(Clone, Debug)]
pub struct PoolOptions {
    window: Vec<usize>,
    sliding: Sliding,
    count_padding: bool,
}

impl PoolOptions {
    /// A window of this size along each spatial axis, with a stride of the same and no padding.
    pub fn new(window: impl Into<Vec<usize>>) -> Self {
        let window = window.into();
        let sliding = Sliding {
            stride: window.clone(),
            ..Sliding::default()
        };
        Self {
            window,
            sliding,
            count_padding: true,
        }
    }

    sliding_settings!();

    /// Whether an average counts padding, as zeros. It does by default, as in PyTorch.
    #[must_use]
    pub fn count_padding(mut self, count: bool) -> Self {
        self.count_padding = count;
        self
    }

    fn record(&self, edit: &mut Edit<'_>, x: GraphNodeId, kind: PoolKind) -> Result<GraphNodeId> {
        let (dtype, input) = (edit.common_float(&[x])?, edit.shape(x));
        let window: Vec<Size> = self.window.iter().map(|&size| size.into()).collect();
        edit.check_shape(&window)?;
        let (slides, places) = self.sliding.resolve(edit, &input, &window)?;
        let shape = [&input[..2], &places].concat();
        // The lowering views the padded input, and every window of it, as tensors.
        let padded = input[2..]
            .iter()
            .zip(&slides)
            .map(|(size, slide)| size + &(2 * slide.padding).into());
        edit.check_shape(&input[..2].iter().cloned().chain(padded).collect::<Vec<_>>())?;
        edit.check_shape(&[&shape[..], &window].concat())?;
        edit.push(
            GraphOp::Pool {
                kind,
                window: self.window.clone(),
                slides,
            },
            &[x],
            dtype,
            shape,
        )
    }
}

/// Sliding windows over floats of shape `[batch, channels, spatial..]`, with 1 to 3 spatial axes.
///
/// Along an axis the result has `(size + 2 * padding - span) / stride + 1` elements, rounded down,
/// where `span = (window - 1) * dilation + 1`. The span must fit, and no spatial axis may be empty.
impl Tensor<'_> {
    /// Cross-correlates with `weights` of shape `[outputs, channels / groups, window..]`, padding
    /// with zeros and adding up in `f32`. Add a bias with `+`: it joins the same launch.
    ///
    /// Whether padding times an infinite or NaN weight counts is unspecified.
    #[track_caller]
    pub fn conv(self, weights: Self, options: &ConvOptions) -> Self {
        self.derive("conv", |edit, x| {
            let w = weights.node(edit)?;
            let operands = edit.call_operands(&Conv::SIGNATURE, &[Some(x), Some(w)])?;
            let (input, filters) = (edit.shape(x), edit.shape(w));
            let window = filters.get(2..).unwrap_or_default();
            let (slides, places) = options.sliding.resolve(edit, &input, window)?;
            let groups = options.groups.unwrap_or(1);
            ensure!(
                filters[0].divide(&groups.into()).is_some()
                    && &filters[1] * &groups.into() == input[1],
                "weights {} in {groups} groups do not fit input {}",
                edit.show_shape(&filters),
                edit.show_shape(&input)
            );
            let shape = [&[input[0].clone(), filters[0].clone()], &places[..]].concat();
            let routine = Routine::Conv(Conv { slides, groups });
            let [y] = edit.call(routine, operands, [(edit.dtype(x), shape)])?;
            Ok(y)
        })
    }

    /// The [`max`](Self::max) of each window, padding with minus infinity.
    #[track_caller]
    pub fn max_pool(self, options: &PoolOptions) -> Self {
        self.derive("max_pool", |edit, x| options.record(edit, x, PoolKind::Max))
    }

    /// The [`mean`](Self::mean) of each window. Where padding is not
    /// [counted](PoolOptions::count_padding), a window of nothing else gives NaN.
    #[track_caller]
    pub fn avg_pool(self, options: &PoolOptions) -> Self {
        let kind = PoolKind::Average {
            count_padding: options.count_padding,
        };
        self.derive("avg_pool", |edit, x| options.record(edit, x, kind))
    }
}
