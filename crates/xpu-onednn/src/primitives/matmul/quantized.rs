//! The rules for quantised weights, their scales and their zero points.

use crate::desc::data_type::DataType;
use crate::desc::{Dims, MemoryDesc};
use crate::error::{Result, ensure};
use crate::runtime::args::Arg;

/// Checks that the weights are floats alone, or codes with scales. They have two axes or more.
pub(super) fn check(
    weights: &MemoryDesc,
    scales: Option<&MemoryDesc>,
    zero_points: Option<&MemoryDesc>,
) -> Result<()> {
    use DataType::{I4, I8, U4, U8};
    let Some(scales) = scales else {
        ensure!(
            weights.data_type().is_float(),
            "weights is {weights}, but must be f32, f16 or bf16, or be u4, s4, u8 or s8 and have scales"
        );
        ensure!(
            zero_points.is_none(),
            "the weights have zero points, but no scales"
        );
        return Ok(());
    };
    ensure!(
        matches!(weights.data_type(), U4 | I4 | U8 | I8),
        "weights is {weights}, but with scales must be u4, s4, u8 or s8"
    );
    ensure!(
        scales.data_type().is_float(),
        "{} is {scales}, but must be f32, f16 or bf16",
        Arg::WeightsScales
    );
    check_groups(Arg::WeightsScales, scales, weights)?;
    zero_points.map_or(Ok(()), |zero_points| {
        check_groups(Arg::WeightsZeroPoints, zero_points, weights)
    })
}

fn check_groups(arg: Arg, grouped: &MemoryDesc, weights: &MemoryDesc) -> Result<()> {
    ensure!(
        grouped.rank() == weights.rank(),
        "{arg} ({grouped}) and weights ({weights}) need the same rank"
    );
    for (axis, (&own, &whole)) in grouped.dims().iter().zip(weights.dims()).enumerate() {
        if axis == weights.rank() - 2 {
            ensure!(
                whole.is_multiple_of(own),
                "{arg} ({grouped}) has {own} groups, which do not divide the {whole} rows of \
                 weights; its shape must be [.., K / group, N]"
            );
        } else {
            ensure!(
                own == whole || own == 1,
                "{arg} ({grouped}) must have 1 or {whole} along axis {axis}, as weights ({weights}) has"
            );
        }
    }
    Ok(())
}

/// Resolves `any` to the layout in which each column is contiguous: `ba`, or `acb` with a batch.
pub(super) fn or_along_k(desc: &MemoryDesc) -> Result<MemoryDesc> {
    if !desc.is_any() {
        return Ok(desc.clone());
    }
    let mut axes: Dims = (0..desc.rank()).collect();
    axes.swap(desc.rank() - 2, desc.rank() - 1);
    desc.permute(&axes)?.or_tag("abx")?.permute(&axes)
}

/// The attribute as in oneDNN's verbose lines, such as `attr-scales:wei:3:f16:32x1`.
pub(super) fn verbose(name: &str, weights: &MemoryDesc, grouped: &MemoryDesc) -> String {
    let k_axis = weights.rank() - 2;
    let groups = match grouped.dims()[k_axis] {
        0 | 1 => String::new(),
        count => format!(":{}x1", weights.dims()[k_axis] / count),
    };
    let (mask, data_type) = (grouped.mask(), grouped.data_type());
    format!("attr-{name}:wei:{mask}:{data_type}{groups}")
}
