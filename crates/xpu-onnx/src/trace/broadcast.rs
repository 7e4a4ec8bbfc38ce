//! Makes sizes agree that are equal in a run, but not as expressions.
//!
//! A mask may be declared `total` long, and meet scores that are `past + new` long. The graph would
//! refuse that, so the mask is sliced to `past + new`, under a guard that nothing is cut off.

use xpu_codegen::{Dim, Tensor};

use super::context::Context;
use super::sizes::Traced;
use super::value::count;
use crate::error::ensure;

impl<'g> Context<'g> {
    /// The tensor, with an axis that must be `size` long described as that.
    pub(crate) fn fit(&self, x: Tensor<'g>, axis: isize, size: Dim<'g>) -> Traced<Tensor<'g>> {
        let own = x.dim(axis);
        self.graph.check()?;
        if own == size {
            return Ok(x);
        }
        ensure!(
            self.must_be_equal(size, own)?,
            "axis {axis} of shape {} must have size {}",
            self.show_shape(&x.shape()),
            self.show(size)
        );
        Ok(x.slice(axis, 0, size))
    }

    /// The tensor, which must have this shape.
    pub(crate) fn fit_shape(&self, x: Tensor<'g>, shape: &[Dim<'g>]) -> Traced<Tensor<'g>> {
        self.graph.check()?;
        ensure!(
            x.rank() == shape.len(),
            "shape {} must be {}",
            self.show_shape(&x.shape()),
            self.show_shape(shape)
        );
        (0..)
            .zip(shape)
            .try_fold(x, |x, (axis, &size)| self.fit(x, axis, size))
    }

    /// Whether an axis of size `own` is repeated to meet `other`. If not, the caller must require
    /// them to be equal. Two that are both 1 in this run most likely stay so.
    fn repeats(&self, own: Dim<'g>, other: Dim<'g>) -> Traced<bool> {
        Ok(self.is_now_equal(own, 1.into())?
            && !self.is_now_equal(own, other)?
            && self.is_equal(own, 1)?)
    }

    /// The shape that all of these broadcast to.
    pub(crate) fn common_shape(&self, shapes: &[Vec<Dim<'g>>]) -> Traced<Vec<Dim<'g>>> {
        // The largest tensor's sizes are kept, so that what is sliced is small and fusion goes on.
        let mut ordered: Vec<&Vec<Dim<'g>>> = shapes.iter().collect();
        ordered.sort_by_key(|shape| {
            std::cmp::Reverse(shape.iter().filter(|size| size.fixed() != Some(1)).count())
        });
        let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
        let mut common = vec![Dim::from(1); rank];
        for shape in &ordered {
            for (kept, &size) in common.iter_mut().rev().zip(shape.iter().rev()) {
                if *kept == size || size.fixed() == Some(1) {
                    continue;
                }
                if kept.fixed() == Some(1) {
                    *kept = size;
                    continue;
                }
                if self.repeats(size, *kept)? {
                    continue;
                }
                if self.repeats(*kept, size)? {
                    *kept = size;
                    continue;
                }
                ensure!(
                    self.must_be_equal(*kept, size)?,
                    "shapes {} and {} do not broadcast",
                    self.show_shape(ordered[0]),
                    self.show_shape(shape)
                );
                if size.fixed().is_some() {
                    *kept = size;
                }
            }
        }
        Ok(common)
    }

    /// The tensor, with each axis described as 1 or as that of `shape`, to which it must broadcast.
    pub(crate) fn align(&self, mut x: Tensor<'g>, shape: &[Dim<'g>]) -> Traced<Tensor<'g>> {
        for (axis, (own, &size)) in (1..).zip(x.shape().into_iter().rev().zip(shape.iter().rev())) {
            if own != size && own.fixed() != Some(1) {
                let repeats = self.repeats(own, size)?;
                x = self.fit(x, -axis, if repeats { 1.into() } else { size })?;
            }
        }
        Ok(x)
    }

    /// The tensors, such that the graph lets them broadcast.
    pub(crate) fn broadcast<const N: usize>(
        &self,
        all: [Tensor<'g>; N],
    ) -> Traced<[Tensor<'g>; N]> {
        let shape = self.common_shape(&all.map(Tensor::shape))?;
        let mut aligned = all;
        for tensor in &mut aligned {
            *tensor = self.align(*tensor, &shape)?;
        }
        Ok(aligned)
    }

    pub(crate) fn reshape(&self, x: Tensor<'g>, shape: &[Dim<'g>]) -> Traced<Tensor<'g>> {
        let from = x.shape();
        let (own, wanted) = (count(&from), count(shape));
        self.graph.check()?;
        if own == wanted {
            return Ok(x.reshape(shape));
        }
        // One axis under another name keeps the index arithmetic simple.
        for axis in 0..from.len() {
            let with = |size| count(&[&from[..axis], &[size], &from[axis + 1..]].concat());
            if let Some(&size) = shape.iter().find(|&&size| with(size) == wanted)
                && self.is_now_equal(from[axis], size)?
            {
                return Ok(self.fit(x, axis as isize, size)?.reshape(shape));
            }
        }
        ensure!(
            self.must_be_equal(wanted, own)?,
            "shapes {} and {} differ in their number of elements",
            self.show_shape(&from),
            self.show_shape(shape)
        );
        Ok(x.reshape([own]).slice(0, 0, wanted).reshape(shape))
    }

    /// Joins tensors whose other axes must be equal.
    pub(crate) fn concat(&self, parts: &[Tensor<'g>], axis: usize) -> Traced<Tensor<'g>> {
        let shapes: Vec<_> = parts.iter().map(|part| part.shape()).collect();
        self.graph.check()?;
        ensure!(
            shapes.iter().all(|own| axis < own.len()) && !parts.is_empty(),
            "it has no axis {axis} to join along"
        );
        let mut shape = shapes[0].clone();
        for (other, size) in shape.iter_mut().enumerate() {
            let fixed = shapes.iter().find_map(|own| own.get(other)?.fixed());
            *size = fixed.map_or(*size, Dim::from);
        }
        let fit = |(&part, own): (&Tensor<'g>, &Vec<Dim<'g>>)| {
            shape[axis] = own[axis];
            self.fit_shape(part, &shape)
        };
        let parts: Vec<_> = parts.iter().zip(&shapes).map(fit).collect::<Traced<_>>()?;
        Ok(self.graph.concat(&parts, axis as isize))
    }

    /// The operands of a matrix product, such that the graph accepts their sizes.
    pub(crate) fn factors(&self, a: Tensor<'g>, b: Tensor<'g>) -> Traced<[Tensor<'g>; 2]> {
        let (left, right) = (a.shape(), b.shape());
        self.graph.check()?;
        let (&[ref outer @ .., m, k], &[ref inner @ .., depth, n]) = (&left[..], &right[..]) else {
            return Err(crate::error::error!(InvalidModel, "a factor is not a matrix").into());
        };
        ensure!(
            self.must_be_equal(k, depth)?,
            "shapes {} and {} cannot be multiplied",
            self.show_shape(&left),
            self.show_shape(&right)
        );
        let k = if depth.fixed().is_some() { depth } else { k };
        let batch = self.common_shape(&[outer.into(), inner.into()])?;
        Ok([
            self.align(self.fit(a, -1, k)?, &[&batch[..], &[m, k]].concat())?,
            self.align(self.fit(b, -2, k)?, &[&batch[..], &[k, n]].concat())?,
        ])
    }

    pub(crate) fn matmul(&self, a: Tensor<'g>, b: Tensor<'g>) -> Traced<Tensor<'g>> {
        let [a, b] = self.factors(a, b)?;
        Ok(a.matmul(b))
    }
}
