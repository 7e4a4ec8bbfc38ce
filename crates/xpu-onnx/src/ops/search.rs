//! Operators that sort or select. Where the result's size depends on data, the host reads it back.

use xpu_codegen::{DataType, Tensor};

use super::operator::{Operator, results, several, tensor};
use super::support::flattened;
use crate::error::ensure;
use crate::trace::{Call, Traced, Value, count};

pub(super) const OPERATORS: &[Operator] = &[
    tensor("Compress", "axis", compress),
    tensor("NonZero", "", non_zero),
    several("TopK", "axis k largest sorted", top_k),
    several("Unique", "axis sorted", unique),
];

/// The positions at which a `Bool` vector is true, in ascending order.
pub(super) fn true_positions<'g>(n: &Call<'g>, mask: Tensor<'g>) -> Traced<Tensor<'g>> {
    let found = n.size(n.read_back(mask.cast(DataType::I64).sum(..))?)?;
    Ok((!mask).argsort(0).slice(0, 0, found))
}

fn non_zero<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, shape) = (n.tensor(0)?, n.shape(0, 0)?);
    let flat = true_positions(n, flattened(x.cast(DataType::Bool)))?.unsqueeze(0);
    let index = |axis: usize| flat / count(&shape[axis + 1..]) % shape[axis];
    Ok(match shape.len() {
        0 => flat.slice(0, 0, 0),
        rank => n.graph.concat(&(0..rank).map(index).collect::<Vec<_>>(), 0),
    })
}

/// The first input and the attribute `axis`. Without that, the input as a vector.
fn with_axis<'g>(n: &Call<'g>) -> Traced<(Tensor<'g>, isize)> {
    let x = n.tensor(0)?;
    match n.optional_int("axis")? {
        Some(_) => Ok((x, n.axis(0, x.rank())? as isize)),
        None => Ok((flattened(x), 0)),
    }
}

fn compress<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let ((x, axis), [len]) = (with_axis(n)?, n.dims(1)?);
    let used = n.size(n.min(len.into(), x.dim(axis))?)?;
    Ok(x.gather(axis, true_positions(n, n.tensor(1)?.slice(0, 0, used))?))
}

fn top_k<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let x = n.tensor(0)?;
    let axis = n.axis(-1, x.rank())? as isize;
    let k = n
        .optional_int("k")?
        .map_or_else(|| n.integer(1), |k| Ok(k.into()))?;
    let size = x.dim(axis);
    ensure!(
        n.is_at_most(k, size)?,
        "k is {}, but the axis has size {}",
        n.show(k),
        n.show(size)
    );
    let found = match n.flag("largest", true)? {
        true => x.top_k(axis, n.size(k)?).1,
        false => x.argsort(axis).slice(axis, 0, n.size(k)?),
    };
    results([x.take_along_axis(axis, found), found])
}

fn unique<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    /// Each column takes a sort.
    const MAX_COLUMNS: usize = 1024;
    let (x, axis) = with_axis(n)?;
    let (len, mut order): (_, Vec<isize>) = (x.dim(axis), (0..x.rank() as isize).collect());
    order.retain(|&other| other != axis);
    let width = count(&order.iter().map(|&other| x.dim(other)).collect::<Vec<_>>());
    let rows = x
        .permute([vec![axis], order].concat())
        .reshape((len, width));
    let columns = n.fix_size(width)?;
    ensure!(
        columns <= MAX_COLUMNS,
        Unsupported,
        "slices of over {MAX_COLUMNS} elements are not supported"
    );

    // Stable sorts from the last column to the first give the rows' lexicographic order.
    let places = n.graph.arange(len);
    let sorted = (0..columns).rev().fold(places, |sorted, column| {
        let keys = super::support::pick(rows, 1, column).gather(0, sorted);
        sorted.gather(0, keys.argsort(0))
    });
    let in_order = rows.gather(0, sorted);
    let is_new = in_order.ne(in_order.gather(0, places - 1)).max(1) | places.eq(0);
    let starts = true_positions(n, is_new)?;
    let (kinds, mut firsts) = (starts.dim(0), sorted.gather(0, starts));
    let mut counts = starts.pad(0, 0, 1, len).slice(0, 1, kinds + 1) - starts;
    let mut inverse = (is_new.cast(DataType::I64).cumsum(0) - 1).gather(0, sorted.argsort(0));
    if !n.flag("sorted", true)? {
        let as_found = firsts.argsort(0);
        (firsts, counts) = (firsts.gather(0, as_found), counts.gather(0, as_found));
        inverse = as_found.argsort(0).gather(0, inverse);
    }
    results([x.gather(axis, firsts), firsts, inverse, counts])
}
