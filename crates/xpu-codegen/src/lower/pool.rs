//! Writes pooling as reductions over a view of the windows.

use super::builder::NodeBuilder;
use super::node::{AxisMap, ViewMap};
use crate::dtype::{DataType, Literal};
use crate::graph::node::PoolKind;
use crate::id::NodeId;
use crate::ops::{Binary, Compare, Pointwise, Reduction, Slide};
use crate::size::Size;

/// The windows of one pooling, with an entry for each spatial axis.
#[derive(Clone, Copy)]
struct Windows<'a> {
    sizes: &'a [usize],
    slides: &'a [Slide],
    places: &'a [Size],
}

impl Windows<'_> {
    /// The axes within one window, in the [view](NodeBuilder::view_windows) of them all.
    fn inner_axes(self) -> Vec<usize> {
        let rank = self.sizes.len();
        (2 + rank..2 + 2 * rank).collect()
    }
}

impl NodeBuilder {
    pub(super) fn pool(
        &mut self,
        x: NodeId,
        kind: &PoolKind,
        window: &[usize],
        slides: &[Slide],
        shape: &[Size],
    ) -> NodeId {
        let windows = Windows {
            sizes: window,
            slides,
            places: &shape[2..],
        };
        match kind {
            PoolKind::Max => self.reduce_windows(Reduction::Max, x, windows),
            PoolKind::MaxPosition => self.first_maxima(x, windows),
            PoolKind::Average { counted_padding } => {
                let sum = self.reduce_windows(Reduction::Sum, x, windows);
                let count = self.count_in_windows(&self.shape(x), counted_padding, windows);
                self.binary(Binary::Div, sum, count)
            }
        }
    }

    /// How many elements each window sees of a tensor of `shape` and of its `counted` padding.
    fn count_in_windows(
        &mut self,
        shape: &[Size],
        counted: &[[usize; 2]],
        windows: Windows<'_>,
    ) -> NodeId {
        let (mut shape, mut slides) = (shape.to_vec(), windows.slides.to_vec());
        for ((size, slide), [before, after]) in shape[2..].iter_mut().zip(&mut slides).zip(counted)
        {
            *size = &*size + &(before + after).into();
            slide.padding = [slide.padding[0] - before, slide.padding[1] - after];
        }
        if slides.iter().all(|slide| slide.padding == [0, 0]) {
            let whole_window: usize = windows.sizes.iter().product();
            return self.size(&whole_window.into(), DataType::F32);
        }
        let ones = self.fill(Literal::Int(1), DataType::F32, shape);
        let slides = &slides;
        self.reduce_windows(Reduction::Sum, ones, Windows { slides, ..windows })
    }

    /// The least position that holds each window's maximum, or -1 in a window of padding alone.
    fn first_maxima(&mut self, x: NodeId, windows: Windows<'_>) -> NodeId {
        let mut plane = self.shape(x).to_vec();
        plane[..2].fill(Size::ONE);
        let positions = self.positions(&Size::product(&plane));
        let positions = self.reshape(positions, &plane);
        // Padding may equal the maximum. It gets a position above all others, and so never wins.
        let positions = self.view_windows(Reduction::Min, positions, windows);
        let values = self.view_windows(Reduction::Max, x, windows);
        let best = self.reduce_once(Reduction::Max, values, &windows.inner_axes());
        let hits = self.positions_of(best, values, positions);
        let first = self.reduce_once(Reduction::Min, hits, &windows.inner_axes());

        let (dtype, shape) = (self.dtype(first), self.shape(first));
        let [padding, none] = [Reduction::Min.identity(dtype), Literal::Int(-1)]
            .map(|value| self.fill(value, dtype, []));
        let is_padding = self.compare(Compare::Eq, first, padding, &shape);
        self.pointwise(Pointwise::Select, &[is_padding, none, first], dtype, &shape)
    }

    fn reduce_windows(&mut self, op: Reduction, x: NodeId, windows: Windows<'_>) -> NodeId {
        let values = self.view_windows(op, x, windows);
        let reduced = self.reduce_once(op, values, &windows.inner_axes());
        self.reshape(reduced, &[&self.shape(x)[..2], windows.places].concat())
    }

    /// Pads `x` with the identity of `op`, and views it as `[batch, channels, places.., window..]`
    /// in the type that it is reduced in.
    fn view_windows(&mut self, op: Reduction, mut x: NodeId, windows: Windows<'_>) -> NodeId {
        let dtype = self.dtype(x);
        let mut maps = vec![AxisMap::axis(0), AxisMap::axis(1)];
        for ((axis, inner), slide) in (2..).zip(windows.inner_axes()).zip(windows.slides) {
            let [before, after] = slide.padding.map(|width| {
                let mut border = self.shape(x).to_vec();
                border[axis] = width.into();
                self.fill(op.identity(dtype), dtype, border)
            });
            x = self.concat(&[before, x, after], axis);
            maps.push(AxisMap {
                start: Size::ZERO,
                steps: vec![(axis, slide.stride), (inner, slide.dilation)],
            });
        }
        let mut shape = [&self.shape(x)[..2], windows.places].concat();
        shape.extend(windows.sizes.iter().map(|&size| Size::from(size)));
        // Fusion must see how the windows overlap.
        let view = self.single_view(ViewMap::Affine(maps), x, shape.into());
        self.cast(view, self.accumulator(view))
    }
}
