//! Operations that only move elements. The host does them if it has the elements, so that shape
//! arithmetic launches nothing.

use xpu_codegen::{Dim, Integer};

use super::context::Context;
use super::scalar::Scalar;
use super::sizes::Traced;
use super::value::{MAX_ON_HOST, Value};
use crate::error::ensure;

/// The shape in numbers, if the host may have a tensor of it.
fn small(shape: &[Dim<'_>]) -> Option<Vec<usize>> {
    let sizes: Vec<usize> = shape
        .iter()
        .map(|size| size.fixed())
        .collect::<Option<_>>()?;
    let len = sizes
        .iter()
        .try_fold(1usize, |len, &size| len.checked_mul(size.max(1)))?;
    (len <= MAX_ON_HOST && sizes.len() <= xpu_codegen::MAX_RANK).then_some(sizes)
}

/// Calls `element` with the indices of each element of `shape`, in row-major order.
fn tabulate<T>(shape: &[usize], mut element: impl FnMut(&mut Vec<usize>) -> T) -> Vec<T> {
    let at = |mut position: usize| {
        let mut indices = vec![0; shape.len()];
        for (index, size) in indices.iter_mut().zip(shape).rev() {
            (*index, position) = (position % size, position / size);
        }
        element(&mut indices)
    };
    (0..shape.iter().product()).map(at).collect()
}

/// A value of `shape` whose elements lie in `x` where `locate` changes their indices to. `None` if
/// the host does not have `x`, or the result is too large for it.
fn rearranged<'g>(
    x: &Value<'g>,
    shape: &[Dim<'g>],
    locate: impl Fn(&mut Vec<usize>),
) -> Option<Value<'g>> {
    let ((own, elements), shape) = (x.on_host()?, small(shape)?);
    let element = |indices: &mut Vec<usize>| {
        locate(indices);
        let position = (own.iter().zip(indices)).fold(0, |at, (size, index)| at * size + *index);
        elements.get(position).cloned()
    };
    let elements = tabulate(&shape, element)
        .into_iter()
        .collect::<Option<_>>()?;
    Some(Value::host(x.dtype, &shape, elements))
}

impl<'g> Context<'g> {
    pub(crate) fn reshaped(&self, x: &Value<'g>, shape: &[Dim<'g>]) -> Traced<Value<'g>> {
        match (x.on_host(), small(shape)) {
            _ if x.shape == shape => Ok(x.clone()),
            (Some((_, all)), Some(shape)) if shape.iter().product::<usize>() == all.len() => {
                Ok(Value::host(x.dtype, &shape, all.into()))
            }
            _ => Ok(self.reshape(self.on_device(x)?, shape)?.into()),
        }
    }

    /// `order` names each axis once.
    pub(crate) fn permuted(&self, x: &Value<'g>, order: &[usize]) -> Traced<Value<'g>> {
        let shape: Vec<Dim<'g>> = order.iter().map(|&axis| x.shape[axis]).collect();
        let locate = |indices: &mut Vec<usize>| {
            for (&axis, index) in order.iter().zip(indices.clone()) {
                indices[axis] = index;
            }
        };
        let axes: Vec<isize> = order.iter().map(|&axis| axis as isize).collect();
        rearranged(x, &shape, locate)
            .map_or_else(|| Ok(self.on_device(x)?.permute(axes).into()), Ok)
    }

    /// `x` must broadcast to `shape`.
    pub(crate) fn expanded(&self, x: &Value<'g>, shape: &[Dim<'g>]) -> Traced<Value<'g>> {
        let locate = |indices: &mut Vec<usize>| {
            indices.drain(..shape.len() - x.rank());
            for (index, size) in indices.iter_mut().zip(&x.shape) {
                *index *= usize::from(size.fixed() != Some(1));
            }
        };
        match rearranged(x, shape, locate) {
            _ if x.shape == shape => Ok(x.clone()),
            Some(value) => Ok(value),
            None => Ok(self.align(self.on_device(x)?, shape)?.expand(shape).into()),
        }
    }

    /// `len` positions of an axis, from `start` in steps of either sign. They must all exist.
    pub(crate) fn sliced(
        &self,
        x: &Value<'g>,
        axis: usize,
        start: Integer<'g>,
        len: Dim<'g>,
        step: Integer<'g>,
    ) -> Traced<Value<'g>> {
        let mut shape = x.shape.clone();
        shape[axis] = len;
        if let (Some(start), Some(step)) = (start.fixed(), step.fixed()) {
            if (start, step) == (0, 1) && shape == x.shape {
                return Ok(x.clone());
            }
            let locate = |at: &mut Vec<usize>| at[axis] = (start + at[axis] as i64 * step) as usize;
            if let Some(value) = rearranged(x, &shape, locate) {
                return Ok(value);
            }
        }
        let (tensor, along) = (self.on_device(x)?, axis as isize);
        Ok(Value::from(match step.fixed() {
            _ if len.fixed() == Some(0) => self.graph.full(0, x.dtype, shape),
            Some(1) => tensor.slice(along, start.to_dim(), (start + len).to_dim()),
            Some(step @ 2..) if !self.is_equal(len, 0)? => {
                let end = start + (Integer::from(len) - 1) * step + 1;
                let taken = tensor.slice_step(along, start.to_dim(), end.to_dim(), step as usize);
                self.fit(taken, along, len)?
            }
            _ => tensor.gather(along, self.graph.arange(len) * step + start),
        }))
    }

    /// A look-up in which a negative index counts from the end.
    pub(crate) fn gathered(
        &self,
        x: &Value<'g>,
        axis: usize,
        indices: &Value<'g>,
    ) -> Traced<Value<'g>> {
        ensure!(
            indices.dtype.is_integer(),
            "its indices are {}, not integers",
            indices.dtype
        );
        let size = x.shape[axis];
        let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
        let known = indices
            .on_host()
            .map(|(_, all)| all.iter().filter_map(Scalar::integer));
        let mut positions = Vec::new();
        for index in known.into_iter().flatten() {
            let position = if self.is_negative(index)? {
                index + size
            } else {
                index
            };
            ensure!(
                !self.is_negative(position)? && !self.is_at_most(size, position)?,
                "index {} is out of range for axis {axis} of shape {}",
                self.show(index),
                self.show_shape(&x.shape)
            );
            positions.push(position);
        }
        if let [position] = positions[..] {
            return self.reshaped(&self.sliced(x, axis, position, 1.into(), 1.into())?, &shape);
        }
        let fixed: Option<Vec<i64>> = positions.iter().map(|own| own.fixed()).collect();
        if let (Some(fixed), Some(_)) = (fixed, indices.on_host()) {
            let flat = [
                &x.shape[..axis],
                &[fixed.len().into()],
                &x.shape[axis + 1..],
            ]
            .concat();
            if let Some(value) = rearranged(x, &flat, |at| at[axis] = fixed[at[axis]] as usize) {
                return self.reshaped(&value, &shape);
            }
        }
        let indices = wrapped(self.on_device(indices)?, size);
        Ok(self.on_device(x)?.gather(axis as isize, indices).into())
    }

    pub(crate) fn joined(&self, parts: &[Value<'g>], axis: usize) -> Traced<Value<'g>> {
        if let Some(value) = joined_on_host(parts, axis) {
            return Ok(value);
        }
        let tensors = parts.iter().map(|part| self.on_device(part));
        Ok(self
            .concat(&tensors.collect::<Traced<Vec<_>>>()?, axis)?
            .into())
    }
}

/// `I64` indices, of which the negative ones count from the end of an axis of `size`.
pub(crate) fn wrapped<'g>(
    indices: xpu_codegen::Tensor<'g>,
    size: impl Into<xpu_codegen::Operand<'g>>,
) -> xpu_codegen::Tensor<'g> {
    let indices = indices.cast(xpu_codegen::DataType::I64);
    indices.lt(0).select(indices + size, indices)
}

fn joined_on_host<'g>(parts: &[Value<'g>], axis: usize) -> Option<Value<'g>> {
    let all: Vec<_> = parts.iter().map(Value::on_host).collect::<Option<_>>()?;
    let (dtype, mut shape) = (parts.first()?.dtype, all[0].0.clone());
    let mut len = 0usize;
    for (part, (own, _)) in parts.iter().zip(&all) {
        *shape.get_mut(axis)? = *own.get(axis)?;
        (part.dtype == dtype && shape == *own).then_some(())?;
        len = len.checked_add(own[axis])?;
    }
    shape[axis] = len;
    small(&shape.iter().map(|&size| size.into()).collect::<Vec<_>>())?;
    let rows: usize = shape[..axis].iter().product();
    let mut elements = Vec::new();
    for row in 0..rows {
        for (_, own) in &all {
            let each = own.len() / rows;
            elements.extend_from_slice(&own[row * each..][..each]);
        }
    }
    Some(Value::host(dtype, &shape, elements))
}
