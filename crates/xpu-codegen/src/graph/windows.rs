//! Convolution and pooling.

use super::node::{GraphOp, PoolKind};
use super::recorder::Edit;
use super::tensor::Tensor;
use crate::dtype::DataType;
use crate::error::{Result, ensure};
use crate::id::GraphNodeId;
use crate::ops::Slide;
use crate::routine::{Conv, Routine};
use crate::size::Size;

/// The largest window, stride, padding or dilation.
const MAX_SETTING: usize = 1 << 20;

/// Settings with a value for each spatial axis, or none for the default.
#[derive(Clone, Debug, Default)]
pub(super) struct Sliding {
    pub stride: Vec<usize>,
    /// Before the first element, and after the last.
    pub padding: [Vec<usize>; 2],
    pub dilation: Vec<usize>,
    /// Whether the number of places is rounded up. Only a pool, whose window is fixed, sets it.
    ceil_mode: bool,
}

impl Sliding {
    /// How the window moves along each spatial axis of `input`, and how many places it takes.
    fn resolve(
        &self,
        edit: &mut Edit<'_>,
        input: &[Size],
        window: &[Size],
    ) -> Result<(Vec<Slide>, Vec<Size>)> {
        let rank = spatial_rank(edit, input, window)?;
        let (mut slides, mut places) = (Vec::new(), Vec::new());
        for (axis, (size, window)) in input[2..].iter().zip(window).enumerate() {
            let (mut slide, span) = self.along(edit, [axis, rank], size, window)?;
            if self.ceil_mode {
                slide.padding[1] =
                    end_padding_that_rounds_up(size, &span, slide.stride, slide.padding);
            }
            let padded = size + &(slide.padding[0] + slide.padding[1]).into();
            edit.require(&span, &padded, |edit| {
                let (span, padded) = (edit.show(&span), edit.show(&padded));
                format!(
                    "the window spans {span}, but spatial axis {axis} only {padded} with padding"
                )
            })?;
            places.push(&edit.quotient(&(&padded - &span), slide.stride)? + &Size::ONE);
            slides.push(slide);
        }
        Ok((slides, places))
    }

    /// The settings of spatial axis `axis` of `rank`, and the span of the window there. Neither the
    /// axis nor the window may be empty.
    pub(super) fn along(
        &self,
        edit: &mut Edit<'_>,
        [axis, rank]: [usize; 2],
        size: &Size,
        window: &Size,
    ) -> Result<(Slide, Size)> {
        let setting = |name, values, least| setting(name, values, least, [axis, rank]);
        let slide = Slide {
            stride: setting("stride", &self.stride, 1)?,
            padding: [
                setting("padding", &self.padding[0], 0)?,
                setting("padding", &self.padding[1], 0)?,
            ],
            dilation: setting("dilation", &self.dilation, 1)?,
        };
        edit.require(&Size::ONE, window, |_| "the window is empty".into())?;
        edit.require(&Size::ONE, size, |_| {
            format!("spatial axis {axis} is empty")
        })?;
        let span = &(&(window - &Size::ONE) * &slide.dilation.into()) + &Size::ONE;
        Ok((slide, span))
    }
}

/// The number of spatial axes, on which `input` and `window` must agree.
pub(super) fn spatial_rank(edit: &Edit<'_>, input: &[Size], window: &[Size]) -> Result<usize> {
    let rank = window.len();
    ensure!(
        (1..=3).contains(&rank) && input.len() == rank + 2,
        "needs [batch, channels] and 1 to 3 spatial axes, as many as the window {} has, not {}",
        edit.show_shape(window),
        edit.show_shape(input)
    );
    Ok(rank)
}

/// A setting's value for spatial axis `axis` of `rank`. It is at least `least`, which is the default.
pub(super) fn setting(
    name: &str,
    values: &[usize],
    least: usize,
    [axis, rank]: [usize; 2],
) -> Result<usize> {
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
}

/// The padding after an axis with which rounding down gives as many places as ceil mode does.
///
/// `stride - 1` more would round up. With `span - 1` in all, the last window starts on the last
/// element at the latest. Padding that is longer already loses one element, and so one window at most.
fn end_padding_that_rounds_up(
    size: &Size,
    span: &Size,
    stride: usize,
    [before, after]: [usize; 2],
) -> usize {
    let Some(span) = span.as_fixed() else {
        return after;
    };
    let (stride, own) = (stride as i64, after as i64);
    let most = (span - 1).clamp(own - 1, own + stride - 1);
    // What no window reaches is left out, so that a pool whose windows fit needs no padding.
    let unreached = match size
        .as_fixed()
        .map(|size| size + before as i64 + most - span)
    {
        Some(slack @ 0..) => slack % stride,
        Some(_) | None => 0,
    };
    (most - unreached).max(own.min(most)) as usize
}

/// The setters of a struct's field `sliding`. One to which they mean something else gives its own docs.
macro_rules! sliding_settings {
    () => {
        sliding_settings! {
            /// The window's step along each spatial axis.
            stride,
            /// The elements added at both ends of each spatial axis. The default is none.
            padding,
            /// [`padding`](Self::padding) that differs between the ends: the elements added before
            /// each spatial axis, and after it.
            padding_ends,
            /// The distance between the window's elements along each spatial axis. The default,
            /// 1, is dense.
            dilation,
        }
    };
    (
        $(#[$stride:meta])+ stride,
        $(#[$padding:meta])+ padding,
        $(#[$padding_ends:meta])+ padding_ends,
        $(#[$dilation:meta])+ dilation,
    ) => {
        $(#[$stride])+
        #[must_use]
        pub fn stride(mut self, stride: impl Into<Vec<usize>>) -> Self {
            self.sliding.stride = stride.into();
            self
        }

        $(#[$padding])+
        #[must_use]
        pub fn padding(self, padding: impl Into<Vec<usize>>) -> Self {
            let padding = padding.into();
            self.padding_ends(padding.clone(), padding)
        }

        $(#[$padding_ends])+
        #[must_use]
        pub fn padding_ends(
            mut self,
            before: impl Into<Vec<usize>>,
            after: impl Into<Vec<usize>>,
        ) -> Self {
            self.sliding.padding = [before.into(), after.into()];
            self
        }

        $(#[$dilation])+
        #[must_use]
        pub fn dilation(mut self, dilation: impl Into<Vec<usize>>) -> Self {
            self.sliding.dilation = dilation.into();
            self
        }
    };
}
pub(super) use sliding_settings;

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

    /// The routine for input `x` and weights `w`, and the shape of its result.
    pub(super) fn resolve(
        &self,
        edit: &mut Edit<'_>,
        x: GraphNodeId,
        w: GraphNodeId,
    ) -> Result<(Conv, Vec<Size>)> {
        let (input, filters) = (edit.shape(x), edit.shape(w));
        let window = filters.get(2..).unwrap_or_default();
        let (slides, places) = self.sliding.resolve(edit, &input, window)?;
        let groups = self.groups.unwrap_or(1);
        ensure!(
            filters[0].divide(&groups.into()).is_some() && &filters[1] * &groups.into() == input[1],
            "weights {} in {groups} groups do not fit input {}",
            edit.show_shape(&filters),
            edit.show_shape(&input)
        );
        let shape = [&[input[0].clone(), filters[0].clone()], &places[..]].concat();
        Ok((Conv::new(slides, groups), shape))
    }
}

/// The options of [`Tensor::max_pool`], [`Tensor::max_pool_indices`] and [`Tensor::avg_pool`].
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

    /// Whether the number of windows along an axis is rounded up, as in PyTorch. By default it is
    /// not.
    ///
    /// The last window may then reach past the padding, and what lies there never counts. If it
    /// would start after the last element, it is left out.
    #[must_use]
    pub fn ceil_mode(mut self, ceil: bool) -> Self {
        self.sliding.ceil_mode = ceil;
        self
    }

    /// The padding that an average counts. That of `slides` may have been changed by ceil mode.
    fn counted_padding(&self, slides: &[Slide]) -> Vec<[usize; 2]> {
        let counted = |(axis, slide): (usize, &Slide)| {
            [0, 1].map(|end| match self.sliding.padding[end].get(axis) {
                Some(&asked) if self.count_padding => asked.min(slide.padding[end]),
                Some(_) | None => 0,
            })
        };
        slides.iter().enumerate().map(counted).collect()
    }

    /// Records a pooling of `x` whose result has type `dtype`.
    fn record(
        &self,
        edit: &mut Edit<'_>,
        x: GraphNodeId,
        dtype: DataType,
        kind: impl FnOnce(&[Slide]) -> PoolKind,
    ) -> Result<GraphNodeId> {
        let input = edit.shape(x);
        let window: Vec<Size> = self.window.iter().map(|&size| size.into()).collect();
        edit.check_shape(&window)?;
        let (slides, places) = self.sliding.resolve(edit, &input, &window)?;
        let shape = [&input[..2], &places].concat();
        // The lowering views the padded input, and every window of it, as tensors.
        let padded = input[2..]
            .iter()
            .zip(&slides)
            .map(|(size, slide)| size + &(slide.padding[0] + slide.padding[1]).into());
        edit.check_shape(&input[..2].iter().cloned().chain(padded).collect::<Vec<_>>())?;
        edit.check_shape(&[&shape[..], &window].concat())?;
        edit.push(
            GraphOp::Pool {
                kind: kind(&slides),
                window: self.window.clone(),
                slides,
            },
            &[x],
            dtype,
            shape,
        )
    }
}

/// Sliding windows over a tensor of shape `[batch, channels, spatial..]`, with 1 to 3 spatial axes.
///
/// Along an axis the result has `(before + size + after - span) / stride + 1` elements, rounded down
/// unless in [ceil mode](PoolOptions::ceil_mode), where `before` and `after` are the padding and
/// `span = (window - 1) * dilation + 1`. The span must fit, and no spatial axis may be empty.
impl Tensor<'_> {
    /// Cross-correlates floats with `weights` of shape `[outputs, channels / groups, window..]`, padding
    /// with zeros and adding up in `f32`. Add a bias with `+`: it joins the same launch.
    ///
    /// Whether padding times an infinite or NaN weight counts is unspecified.
    #[track_caller]
    pub fn conv(self, weights: Self, options: &ConvOptions) -> Self {
        self.derive("conv", |edit, x| {
            let w = weights.node(edit)?;
            let operands = edit.call_operands(&Conv::SIGNATURE, &[Some(x), Some(w)])?;
            let (conv, shape) = options.resolve(edit, x, w)?;
            let [y] = edit.call(Routine::Conv(conv), operands, [(edit.dtype(x), shape)])?;
            Ok(y)
        })
    }

    /// The [`max`](Self::max) of each window, for any type. The padding is the type's smallest
    /// value: minus infinity, `MIN` or false.
    #[track_caller]
    pub fn max_pool(self, options: &PoolOptions) -> Self {
        self.derive("max_pool", |edit, x| {
            options.record(edit, x, edit.dtype(x), |_| PoolKind::Max)
        })
    }

    /// Where [`max_pool`](Self::max_pool) finds each maximum, as `I64`: its row-major position among
    /// the spatial axes, without padding. In an image that is `row * width + column`, in every channel.
    ///
    /// As in [`argmax`](Self::argmax), the first of equals wins, and the first NaN beats every number.
    /// Padding never wins, and a window of nothing else gives -1.
    #[track_caller]
    pub fn max_pool_indices(self, options: &PoolOptions) -> Self {
        self.derive("max_pool_indices", |edit, x| {
            options.record(edit, x, DataType::I64, |_| PoolKind::MaxPosition)
        })
    }

    /// The [`mean`](Self::mean) of each window of floats. Where padding is not
    /// [counted](PoolOptions::count_padding), a window of nothing else gives NaN.
    #[track_caller]
    pub fn avg_pool(self, options: &PoolOptions) -> Self {
        self.derive("avg_pool", |edit, x| {
            let kind = |slides: &[Slide]| PoolKind::Average {
                counted_padding: options.counted_padding(slides),
            };
            options.record(edit, x, edit.common_float(&[x])?, kind)
        })
    }
}
