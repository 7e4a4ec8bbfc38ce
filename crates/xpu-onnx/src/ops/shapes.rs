//! Operators that read a shape, or give the same elements another.

use xpu_codegen::{DataType, Dim, Integer, Tensor};

use super::operator::{Operator, tensor, value};
use crate::error::{ensure, error};
use crate::trace::{Call, Scalar, Traced, Value, count, resolve_axis};

pub(super) const OPERATORS: &[Operator] = &[
    tensor("DepthToSpace", "blocksize mode=DCR|CRD", depth_to_space),
    value("Expand", "", expand),
    value("Flatten", "axis", flatten),
    value("Identity", "", |n| n.any(0).cloned()),
    value("Reshape", "allowzero", reshape),
    value("Shape", "start end", shape),
    value("Size", "", |n| {
        Ok(Value::scalar(DataType::I64, count(&n.value(0)?.shape)))
    }),
    tensor("SpaceToDepth", "blocksize mode=DCR|CRD", space_to_depth),
    value("Squeeze", "axes", squeeze),
    value("Tile", "", tile).since(6),
    value("Transpose", "perm", transpose),
    value("Unsqueeze", "axes", unsqueeze),
];

fn shape<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let shape = &n.value(0)?.shape;
    let rank = shape.len() as i64;
    let clamped = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let (start, end) = (clamped(n.int("start", 0)?), clamped(n.int("end", rank)?));
    let sizes = shape[start..end.max(start)].iter();
    let sizes: Vec<_> = sizes.map(|&size| Scalar::Integer(size.into())).collect();
    Ok(Value::host(DataType::I64, &[sizes.len()], sizes))
}

/// An input that is a shape.
pub(super) fn given_shape<'g>(n: &Call<'g>, position: usize) -> Traced<Vec<Integer<'g>>> {
    let sizes = n.integers(position)?;
    let (rank, most) = (sizes.len(), xpu_codegen::MAX_RANK);
    ensure!(
        rank <= most,
        TooLarge,
        "a tensor has at most {most} axes, not {rank}"
    );
    Ok(sizes)
}

fn reshape<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let (x, keeps_zero) = (n.value(0)?, n.flag("allowzero", false)?);
    let (mut shape, mut open) = (Vec::new(), None);
    for (axis, size) in given_shape(n, 1)?.into_iter().enumerate() {
        let own = x.shape.get(axis).copied();
        shape.push(match own {
            Some(own) if size == own.into() => own,
            _ if n.is_equal(size, -1)? => {
                ensure!(open.replace(axis).is_none(), "its shape has -1 twice");
                1.into()
            }
            Some(own) if !keeps_zero && n.is_equal(size, 0)? => own,
            _ => n.size(size)?,
        });
    }
    if let Some(axis) = open {
        let (all, known) = (Integer::from(count(&x.shape)), count(&shape));
        shape[axis] = n.size(
            all.div_exact(known)
                .map_or_else(|| n.div_floor(all, known), Ok)?,
        )?;
    }
    n.reshaped(x, &shape)
}

fn flatten<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let x = n.value(0)?;
    let axis = match n.int("axis", 1)? {
        end if end == x.rank() as i64 => x.rank(),
        axis => resolve_axis(axis, x.rank())?,
    };
    n.reshaped(x, &[count(&x.shape[..axis]), count(&x.shape[axis..])])
}

fn squeeze<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let x = n.value(0)?;
    let axes = n.axes(1, x.rank())?.filter(|axes| !axes.is_empty());
    let mut shape = Vec::new();
    for (axis, &size) in x.shape.iter().enumerate() {
        match &axes {
            Some(axes) if axes.contains(&axis) => {
                ensure!(
                    n.must_be_equal(size, 1)?,
                    "axis {axis} has size {}, not 1",
                    n.show(size)
                );
            }
            None if n.is_equal(size, 1)? => {}
            _ => shape.push(size),
        }
    }
    n.reshaped(x, &shape)
}

fn unsqueeze<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let x = n.value(0)?;
    let added = n
        .list("axes", 1)?
        .ok_or_else(|| error!(InvalidModel, "it has no axes"))?;
    ensure!(
        added.len() <= xpu_codegen::MAX_RANK,
        TooLarge,
        "it adds {} axes",
        added.len()
    );
    let mut axes = n.axes(1, x.rank() + added.len())?.unwrap_or_default();
    axes.sort_unstable();
    let mut shape = x.shape.clone();
    axes.into_iter()
        .for_each(|axis| shape.insert(axis, 1.into()));
    n.reshaped(x, &shape)
}

fn transpose<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let x = n.value(0)?;
    let order: Vec<usize> = match n.ints("perm")? {
        Some(given) => given
            .iter()
            .map(|&axis| resolve_axis(axis, x.rank()))
            .collect::<Traced<_>>()?,
        None => (0..x.rank()).rev().collect(),
    };
    let is_order = order.len() == x.rank() && (0..x.rank()).all(|axis| order.contains(&axis));
    ensure!(
        is_order,
        "perm does not name each of {} axes once",
        x.rank()
    );
    n.permuted(x, &order)
}

/// The length of a scanned axis, which must be the second input if there is one.
fn expand<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let x = n.value(0)?;
    n.expanded(
        x,
        &n.common_shape(&[n.sizes(&given_shape(n, 1)?)?, x.shape.clone()])?,
    )
}

fn tile<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let (mut x, repeats) = (n.value(0)?.clone(), n.sizes(&given_shape(n, 1)?)?);
    ensure!(
        repeats.len() == x.rank(),
        "it has {} repeats for {} axes",
        repeats.len(),
        x.rank()
    );
    for (axis, &times) in repeats
        .iter()
        .enumerate()
        .filter(|(_, times)| times.fixed() != Some(1))
    {
        let (before, size, after) = (&x.shape[..axis], x.shape[axis], &x.shape[axis + 1..]);
        let with = |middle: &[Dim<'g>]| [before, middle, after].concat();
        let spread = |copies: Dim<'g>| match x.rank() < xpu_codegen::MAX_RANK {
            true => with(&[copies, size]),
            // Only with the others merged is there room for an axis of copies.
            false => vec![count(before), copies, size * count(after)],
        };
        let copies = n.expanded(&n.reshaped(&x, &spread(1.into()))?, &spread(times))?;
        x = n.reshaped(&copies, &with(&[times * size]))?;
    }
    Ok(x)
}

fn depth_to_space<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let ([images, channels, height, width], size) = (n.dims(0)?, n.positive("blocksize", None)?);
    let (block, depth) = (Dim::from(size), channels / size / size);
    let (middle, order) = match n.text("mode", "DCR")? {
        "DCR" => ([block, block, depth], [0, 3, 4, 1, 5, 2]),
        _ => ([depth, block, block], [0, 1, 4, 2, 5, 3]),
    };
    let split = n.reshape(
        n.tensor(0)?,
        &[&[images], &middle[..], &[height, width]].concat(),
    )?;
    Ok(split
        .permute(order)
        .reshape((images, depth, height * block, width * block)))
}

fn space_to_depth<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let ([images, channels, height, width], size) = (n.dims(0)?, n.positive("blocksize", None)?);
    let (block, rows, columns) = (Dim::from(size), height / size, width / size);
    let order = match n.text("mode", "DCR")? {
        "DCR" => [0, 3, 5, 1, 2, 4],
        _ => [0, 1, 3, 5, 2, 4],
    };
    let x = n.fit(n.fit(n.tensor(0)?, 2, rows * block)?, 3, columns * block)?;
    let split = x.reshape((images, channels, rows, block, columns, block));
    Ok(split
        .permute(order)
        .reshape((images, channels * block * block, rows, columns)))
}
