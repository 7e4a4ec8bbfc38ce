//! Matrix products, and random uses of them.

use xpu_codegen::DataType;

use super::{
    builder::{Builder, Extent, FLOATS, Host, Value, broadcast, sizes},
    cell::Cell,
    pointwise::epilogue,
    span::Span,
    views::transposed,
};

/// How many more products than elements of a tensor the interpreter will add up.
pub(super) const WORK: usize = 16;

/// A new operand of this shape, which is sometimes stored with two axes swapped.
pub(super) fn stored<'g>(b: &mut Builder<'g>, dtype: DataType, shape: &[Extent<'g>]) -> Value<'g> {
    if b.dice.rng.bool() {
        return b.leaf(dtype, shape);
    }
    let axis = if b.dice.rng.bool() {
        shape.len() - 1
    } else {
        b.dice.rng.usize(1..shape.len())
    };
    let mut swapped = shape.to_vec();
    swapped.swap(axis - 1, axis);
    transposed(&b.leaf(dtype, &swapped), axis - 1, axis)
}

pub(super) fn matmul<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&FLOATS, 2..=5);
    let left = x.shape();
    let (&[m, k], batch) = left
        .split_last_chunk()
        .map(|(batch, matrix)| (matrix, batch))?;
    let mut right = b.smaller(batch);
    if batch.is_empty() && b.dice.one_in(4) {
        right.push(b.extent(3));
    }
    let batch = broadcast(batch, &right)?;
    let earlier = if b.dice.one_in(4) {
        b.earlier(|y| y.dtype == x.dtype && y.rank() == 2 && y.shape()[1] == k)
    } else {
        None
    };
    let n = earlier
        .as_ref()
        .map_or_else(|| b.extent(70), |y| y.shape()[0]);
    let with = |tail: &[Extent<'g>]| [&batch, tail].concat();
    if !b.fits(&with(&[m, n]), 1)
        || !b.fits(&with(&[m, n, k]), WORK)
        || (earlier.is_some() && batch.len() + 2 > left.len())
    {
        return None;
    }
    let y = earlier.map_or_else(
        || stored(b, x.dtype, &[right, vec![k, n]].concat()),
        |y| transposed(&y, 0, 1),
    );
    epilogue(b, x.matmul(&y)?)
}

impl Value<'_> {
    /// `None` if the batches do not broadcast.
    pub(super) fn matmul(&self, other: &Self) -> Option<Self> {
        let (left, right) = (self.shape(), other.shape());
        let ((left, &[m, k]), (right, &[_, n])) =
            (left.split_last_chunk()?, right.split_last_chunk()?);
        let batch = broadcast(left, right)?;
        let (tensor, matrices) = (self.tensor.matmul(other.tensor), [[m, k], [k, n], [m, n]]);
        Some(Self::new(tensor, self.dtype, true, |run: usize| {
            let with = |matrix: usize| sizes(&[&batch[..], &matrices[matrix]].concat(), run);
            let left = self.host[run].expand(&with(0));
            let right = other.host[run].expand(&with(1));
            let shape = with(2);
            let (m, n, k) = (m.at[run], n.at[run], k.at[run]);
            Host::from_fn(&shape, |i| {
                let term = |j: usize| {
                    left.values[i / n * k + j]
                        .span()
                        .product(right.values[(i / n / m * k + j) * n + i % n].span())
                };
                Cell::Float(Span::dot((0..k).map(term)))
            })
        }))
    }
}
