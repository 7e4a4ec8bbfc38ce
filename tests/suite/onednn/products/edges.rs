//! Products at the edges: memory at an odd place, NaN through a post-op, and sizes that overflow.

use xpu_core::Device;
use xpu_onednn::{
    Arg, Attention, BinaryOp, Convolution, DataType, Matmul, MemoryDesc, PostOps, Primitive,
};
use xpu_tests::{Case, Result, cases};

use super::cost::Cost;
use crate::support::{Placement, check, desc, engines};
use crate::views::same_bits_at;

pub(super) fn cases() -> Vec<Case> {
    cases![
        a_view_at_element_one_gives_the_same
            .costly()
            .many_builds()
            .large(),
        a_fused_maximum_keeps_nan_on_either_side,
        a_window_too_large_to_pad_takes_the_general_kernel
    ]
}

fn a_view_at_element_one_gives_the_same(device: &Device) -> Result<()> {
    let (image, filters) = (desc(&[1, 16, 4, 4], "nhwc"), desc(&[16, 16, 3, 3], "acdb"));
    let heads = desc(&[1, 2, 8, 16], "abcd");
    for engine in engines(device) {
        let convolution = Convolution::builder(&image, &filters, &image).padding([1, 1], [1, 1]);
        let primitives: [Primitive; 2] = [
            convolution.build(&engine)?.into(),
            Attention::builder(&heads, &heads, &heads, &heads)
                .build(&engine)?
                .into(),
        ];
        let placement = Placement {
            first_element: 1,
            ..Placement::plain(device)
        };
        for primitive in &primitives {
            same_bits_at(placement, primitive)?;
        }
    }
    Ok(())
}

fn a_fused_maximum_keeps_nan_on_either_side(device: &Device) -> Result<()> {
    let (one, row) = (desc(&[1, 1], "ab"), desc(&[1, 3], "ab"));
    let matmul = Matmul::builder(&one, &row, &row)
        .post_ops(PostOps::new().binary(BinaryOp::Max, &row))
        .build(&engines(device)[0])?;
    let inputs: [(_, &[f32]); 3] = [
        (Arg::Src(0), &[1.0]),
        (Arg::Weights, &[f32::NAN, 1.0, 1.0]),
        (Arg::PostOp(0), &[1.0, f32::NAN, 2.0]),
    ];
    check(matmul, &inputs, &[f64::NAN, f64::NAN, 2.0], 0.0)
}

fn a_window_too_large_to_pad_takes_the_general_kernel(device: &Device) -> Result<()> {
    let (src, dst) = (desc(&[1, 1, 2, 2, 2], "abx"), desc(&[1, 2, 1, 1, 1], "abx"));
    let (window, padding) = ([1 << 20; 3], [(1 << 19) - 1; 3]);
    let weights = MemoryDesc::strided([&[2, 1], &window[..]].concat(), DataType::F16, [0; 5])?;
    for engine in engines(device) {
        let convolution = Convolution::builder(&src, &weights, &dst).padding(padding, padding);
        assert_eq!(convolution.build(&engine)?.implementation(), "ocl:ref");
    }
    Ok(())
}
