//! Operators that read an image between its pixels.

use std::sync::Arc;

use xpu_codegen::{
    Border, Coordinates, DataType, Dim, GridSampleOptions, Integer, Interpolation, ResizeOptions,
    Rounding, Tensor,
};

use super::operator::{Operator, tensor};
use super::support::{positions, wide};
use crate::assumptions::evaluate;
use crate::error::{ensure, error};
use crate::trace::{Call, Traced, count};

const RESIZE: &str = "antialias axes cubic_coeff_a exclude_outside extrapolation_value \
    coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_crop_and_resize|tf_half_pixel_for_nn \
    keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic \
    nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil";
const GRID_SAMPLE: &str =
    "align_corners mode=linear|bilinear|nearest|cubic|bicubic padding_mode=zeros|border|reflection";

pub(super) const OPERATORS: &[Operator] = &[
    tensor("AffineGrid", "align_corners", affine_grid),
    tensor("GridSample", GRID_SAMPLE, grid_sample),
    tensor("Resize", RESIZE, resize),
    tensor("Upsample", "mode=nearest|linear|bilinear scales", resize).since(7),
];

fn interpolation(n: &Call<'_>, default: &'static str) -> Traced<Interpolation> {
    Ok(match n.text("mode", default)? {
        "nearest" => Interpolation::Nearest,
        "linear" | "bilinear" => Interpolation::Linear,
        _ => Interpolation::Cubic,
    })
}

/// An axis's new length, and the scale if that is not the ratio of the lengths.
type Target<'g> = (Dim<'g>, Option<f32>);

fn scaled<'g>(n: &Call<'g>, size: Dim<'g>, scale: f32) -> Traced<Target<'g>> {
    ensure!(
        scale > 0.0 && scale < 1e9,
        "the scale {scale} is not a positive number"
    );
    let own = Integer::from(size);
    if scale.fract() == 0.0 {
        return Ok((n.size(own * scale as i64)?, None));
    }
    let formula = own.formula();
    let length = move |symbols: &_| Some((evaluate(&formula, symbols)? as f32 * scale) as i64);
    let length = match own.fixed() {
        Some(_) => length(&Default::default()).unwrap_or(0).into(),
        None => n.derive(&n.node.name, Arc::new(length))?,
    };
    Ok((n.size(length)?, Some(scale)))
}

fn targets<'g>(n: &Call<'g>, sizes: &[Dim<'g>]) -> Traced<Vec<Target<'g>>> {
    let position = if n.node.opset < 11 { 1 } else { 2 };
    let scales = match n.float_list("scales")? {
        Some(scales) => scales.into(),
        None if n.has(position) => n.floats(position)?,
        None => Vec::new(),
    };
    if !scales.is_empty() {
        ensure!(
            scales.len() == sizes.len(),
            "it has {} scales for {} axes",
            scales.len(),
            sizes.len()
        );
        return sizes
            .iter()
            .zip(scales)
            .map(|(&size, scale)| scaled(n, size, scale))
            .collect();
    }
    let wanted = n.sizes(&n.integers(3)?)?;
    ensure!(
        wanted.len() == sizes.len(),
        "it has {} sizes for {} axes",
        wanted.len(),
        sizes.len()
    );
    let choose = match n.text("keep_aspect_ratio_policy", "stretch")? {
        "stretch" => return Ok(wanted.into_iter().map(|len| (len, None)).collect()),
        "not_larger" => f64::min,
        _ => f64::max,
    };
    let fixed = |all: &[Dim<'g>]| {
        all.iter()
            .map(|&own| Ok(n.fix(own)? as f64))
            .collect::<Traced<Vec<_>>>()
    };
    let (from, to) = (fixed(sizes)?, fixed(&wanted)?);
    let scale = from
        .iter()
        .zip(to)
        .map(|(from, to)| to / from)
        .reduce(choose)
        .unwrap_or(1.0);
    let target = |from: &f64| {
        let len = (scale * from + 0.5).floor();
        let rounded = (len / from != scale).then_some(scale as f32);
        Ok((n.size(len as i64)?, rounded))
    };
    from.iter().map(target).collect()
}

fn resize<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, shape, is_old) = (n.tensor(0)?, n.shape(0, 1)?, n.node.opset < 11);
    let axes = n
        .axes(usize::MAX, shape.len())?
        .unwrap_or_else(|| (0..shape.len()).collect());
    let targets = targets(n, &axes.iter().map(|&axis| shape[axis]).collect::<Vec<_>>())?;
    let mode = n.text(
        "coordinate_transformation_mode",
        if is_old { "asymmetric" } else { "half_pixel" },
    )?;
    let region = if mode == "tf_crop_and_resize" {
        n.floats(1)?
    } else {
        Vec::new()
    };
    let (interpolation, outside) = (
        interpolation(n, "nearest")?,
        n.float("extrapolation_value", 0.0)?,
    );
    let common = ResizeOptions::new(interpolation)
        .cubic_coefficient(n.float("cubic_coeff_a", -0.75)?)
        .exclude_outside(n.flag("exclude_outside", false)?)
        .antialias(n.flag("antialias", false)?);
    // Several axes round once between them, and integers are interpolated as floats.
    let is_exact = interpolation == Interpolation::Nearest;
    let mut y = if is_exact { x } else { x.cast(DataType::F32) };
    for (position, (&axis, (len, scale))) in axes.iter().zip(targets).enumerate() {
        let coordinates = match (
            mode,
            region.get(position),
            region.get(axes.len() + position),
        ) {
            ("half_pixel" | "tf_half_pixel_for_nn", ..) => Coordinates::HalfPixel,
            ("half_pixel_symmetric", ..) => Coordinates::HalfPixelSymmetric,
            ("pytorch_half_pixel", ..) => Coordinates::PytorchHalfPixel,
            ("align_corners", ..) => Coordinates::AlignCorners,
            ("asymmetric", ..) => Coordinates::Asymmetric,
            (_, Some(&start), Some(&end)) => Coordinates::Crop {
                start,
                end,
                outside,
            },
            _ => return Err(error!(InvalidModel, "its roi has too few elements").into()),
        };
        let is_cropped = matches!(coordinates, Coordinates::Crop { start, end, .. } if (start, end) != (0.0, 1.0));
        if len == shape[axis] && scale.is_none_or(|scale| scale == 1.0) && !is_cropped {
            continue;
        }
        let shrinks = scale.is_some_and(|scale| scale < 1.0);
        let old_rounding = if shrinks { "ceil" } else { "floor" };
        let rounding = match n.text(
            "nearest_mode",
            if is_old {
                old_rounding
            } else {
                "round_prefer_floor"
            },
        )? {
            "round_prefer_floor" => Rounding::HalfDown,
            "round_prefer_ceil" => Rounding::HalfUp,
            "floor" => Rounding::Down,
            _ => Rounding::Up,
        };
        // Those coordinates are half a pixel further on, which another rounding makes up for.
        let rounding = match (mode, rounding, is_exact) {
            ("tf_half_pixel_for_nn", Rounding::Down, true) => Rounding::HalfUp,
            ("tf_half_pixel_for_nn", Rounding::HalfDown, true) => Rounding::Up,
            ("tf_half_pixel_for_nn", ..) => {
                return Err(error!(
                    Unsupported,
                    "{mode} needs the nearest pixel, by floor or round_prefer_floor"
                )
                .into());
            }
            _ => rounding,
        };
        let options = common.clone().coordinates(coordinates).rounding(rounding);
        let options = scale.into_iter().fold(options, ResizeOptions::scale);
        // How far antialiasing reaches must be known now.
        let len = match n.flag("antialias", false)? && scale.is_none() {
            true => {
                y = n.fit(y, axis as isize, n.fix_size(shape[axis])?.into())?;
                n.fix_size(len)?.into()
            }
            false => len,
        };
        y = y.resize(axis as isize, len, &options);
    }
    Ok(if is_exact || x.data_type().is_float() {
        y
    } else {
        y.round()
    }
    .cast(x.data_type()))
}

fn grid_sample<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, shape) = (n.tensor(0)?, n.shape(0, 3)?);
    let grid = n.fit(
        n.fit(n.tensor(1)?, 0, shape[0])?,
        -1,
        (shape.len() - 2).into(),
    )?;
    let border = match n.text("padding_mode", "zeros")? {
        "zeros" => Border::Zeros,
        "border" => Border::Edge,
        _ => Border::Reflect,
    };
    let options = GridSampleOptions::new(interpolation(n, "linear")?).border(border);
    let options = options.align_corners(n.flag("align_corners", false)?);
    Ok(x.cast(DataType::F32)
        .grid_sample(wide(grid), &options)
        .cast(x.data_type()))
}

fn affine_grid<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let shape = n.sizes(&n.integers(1)?)?;
    ensure!(
        matches!(shape.len(), 4 | 5),
        "its size has {} axes, not 4 or 5",
        shape.len()
    );
    let (space, aligned) = (&shape[2..], n.flag("align_corners", false)?);
    let rank = Dim::from(space.len());
    let matrices = n.fit_shape(n.tensor(0)?, &[shape[0], rank, rank + 1])?;
    let coordinate = |axis: usize| {
        let (at, size) = (positions(n, space, axis).cast(DataType::F32), space[axis]);
        let last = n.graph.full(size, DataType::F32, ()) - 1;
        let from_0 = if aligned {
            at * 2 / last.maximum(1)
        } else {
            (at * 2 + 1) / size
        };
        (from_0 - 1).expand(space).reshape((count(space), 1))
    };
    let coordinates: Vec<_> = (0..space.len()).rev().map(coordinate).collect();
    let points = n.graph.concat(&coordinates, 1).pad(1, 0, 1, 1);
    let grid = (points.unsqueeze(1) * wide(matrices).unsqueeze(1)).sum(-1);
    Ok(grid
        .reshape([&shape[..1], space, &[rank]].concat())
        .cast(matrices.data_type()))
}
