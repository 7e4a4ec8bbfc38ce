//! Transposed convolution.

use super::recorder::Edit;
use super::tensor::Tensor;
use super::windows::{Sliding, setting, sliding_settings, spatial_rank};
use crate::error::{Result, ensure};
use crate::routine::{Conv, ConvTranspose, Routine};
use crate::size::Size;

/// The options of [`Tensor::conv_transpose`]. Each list has a value for each spatial axis.
///
/// ```
/// # use xpu_codegen::{ConvTransposeOptions, DataType, Graph};
/// # let graph = Graph::new();
/// let frames = graph.symbol("frames");
/// let x = graph.input("x", DataType::F32, (1, 256, frames));
/// let filters = graph.input("filters", DataType::F32, [256, 128, 16]);
/// let y = x.conv_transpose(filters, &ConvTransposeOptions::new().stride([8]).padding([4]));
/// assert_eq!(y.dim(-1), frames * 8);
/// ```
#[derive(Clone, Debug, Default)]
pub struct ConvTransposeOptions {
    sliding: Sliding,
    output_padding: Vec<usize>,
    groups: Option<usize>,
}

impl ConvTransposeOptions {
    /// Stride 1, no padding, one group.
    pub fn new() -> Self {
        Self::default()
    }

    sliding_settings! {
        /// The distance in the result between the windows of neighbouring input elements.
        stride,
        /// The elements cut off both ends of the result. The default is none.
        padding,
        /// The elements cut off the start of the result, and off its end.
        padding_ends,
        /// The distance in the result between a window's elements. The default, 1, is dense.
        dilation,
    }

    /// The elements by which the result is then extended at its end. Those that no window reaches
    /// are 0.
    #[must_use]
    pub fn output_padding(mut self, extra: impl Into<Vec<usize>>) -> Self {
        self.output_padding = extra.into();
        self
    }

    /// The number of independent groups that the input and the output channels split into.
    #[must_use]
    pub fn groups(mut self, groups: usize) -> Self {
        self.groups = Some(groups);
        self
    }

    /// The routine, and the result's spatial sizes.
    fn resolve(
        &self,
        edit: &mut Edit<'_>,
        input: &[Size],
        window: &[Size],
    ) -> Result<(ConvTranspose, Vec<Size>)> {
        let rank = spatial_rank(edit, input, window)?;
        let (mut slides, mut output_padding, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, (size, window)) in input[2..].iter().zip(window).enumerate() {
            let (slide, span) = self.sliding.along(edit, [axis, rank], size, window)?;
            let extra = setting("output padding", &self.output_padding, 0, [axis, rank])?;
            let last_start = edit.product(&(size - &Size::ONE), &slide.stride.into())?;
            let whole = &(&last_start + &span) + &extra.into();
            let cut = Size::from(slide.padding[0] + slide.padding[1]);
            edit.require(&(&cut + &Size::ONE), &whole, |edit| {
                let (cut, whole) = (edit.show(&cut), edit.show(&whole));
                format!(
                    "padding of {cut} leaves nothing of the {whole} elements of spatial axis {axis}"
                )
            })?;
            sizes.push(&whole - &cut);
            slides.push(slide);
            output_padding.push(extra);
        }
        let groups = self.groups.unwrap_or(1);
        let conv = Conv::new(slides, groups);
        Ok((
            ConvTranspose {
                conv,
                output_padding,
            },
            sizes,
        ))
    }
}

impl Tensor<'_> {
    /// Transposed convolution of floats `[batch, channels, spatial..]`, with 1 to 3 spatial axes: each
    /// element, times its channel's `weights`, is added to a window of the result, in `f32`.
    ///
    /// The weights are `[channels, outputs / groups, window..]`, as in PyTorch. Along an axis the result
    /// has `(size - 1) * stride + span - before - after + output_padding` elements, where `span =
    /// (window - 1) * dilation + 1`. That and `size` must be at least 1. Add a bias with `+`: it joins
    /// the same call.
    #[track_caller]
    pub fn conv_transpose(self, weights: Self, options: &ConvTransposeOptions) -> Self {
        let groups = options.groups.unwrap_or(1);
        // The weights are checked before they are regrouped, so that an error shows the caller's shape.
        let mut resolved = None;
        let weights = self.derive("conv_transpose", |edit, x| {
            let w = weights.node(edit)?;
            let (input, filters) = (edit.shape(x), edit.shape(w));
            let (routine, sizes) =
                options.resolve(edit, &input, filters.get(2..).unwrap_or_default())?;
            ensure!(
                filters[0] == input[1] && groups > 0 && input[1].divide(&groups.into()).is_some(),
                "weights {} in {groups} groups do not fit input {}",
                edit.show_shape(&filters),
                edit.show_shape(&input)
            );
            let outputs = edit.product(&filters[1], &groups.into())?;
            resolved = Some((routine, [&[input[0].clone(), outputs], &sizes[..]].concat()));
            Ok(w)
        });
        let Some((routine, shape)) = resolved else {
            return weights;
        };
        let filters = weights.shape();
        let grouped = [&[groups.into(), filters[0] / groups], &filters[1..]].concat();
        let weights = weights.reshape(grouped).transpose(1, 2);
        self.derive("conv_transpose", |edit, x| {
            let given = [Some(x), Some(weights.node(edit)?)];
            let operands = edit.call_operands(&ConvTranspose::SIGNATURE, &given)?;
            let [y] = edit.call(
                Routine::ConvTranspose(routine),
                operands,
                [(edit.dtype(x), shape)],
            )?;
            Ok(y)
        })
    }
}
