//! Values at the edges of the specification. Each test is one model, so that it builds few kernels.

use xpu_onnx::{DataType, Device, Inputs, Options};
use xpu_tests::{Case, Result, cases};

use crate::net::{FLOAT, Net, counting};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_scale_is_the_fraction_that_it_stands_for,
        infinities_zeros_and_huge_integers,
        rare_shapes,
        rare_types,
        rules_of_old_opsets,
        a_clip_joins_the_convolution_before_it,
    ]
}

/// Nodes, and the shape and the elements of the last one's output.
type Row<'a> = (&'a str, &'a [usize], &'a [f32]);

/// The nodes start from `x`, which counts from 0 along its one axis, and may use earlier rows.
fn check(device: &Device, opset: i64, len: usize, rows: &[Row<'_>]) -> Result<()> {
    let mut net = Net::new().opset(opset).input("x", FLOAT, &len.to_string());
    for (position, (nodes, ..)) in rows.iter().enumerate() {
        let last = nodes.rsplit(';').next().unwrap().trim();
        let name = last.split([' ', ',']).next().unwrap();
        let cast = format!("{nodes}; y{position} = Cast {name} to=1");
        net = net.nodes(&cast).outputs(&format!("y{position}"));
    }
    let x = counting(len);
    let outputs = (net.compile(device)?).run(&Inputs::new().slice("x", &x, &[len]))?;
    for (position, &(nodes, shape, expected)) in rows.iter().enumerate() {
        let name = format!("y{position}");
        let found = (outputs.get(&name)?.shape(), outputs.to_vec::<f32>(&name)?);
        // As text, the two zeros differ.
        let [found, expected] = [found, (shape, expected.into())].map(|own| format!("{own:?}"));
        assert_eq!(found, expected, "{nodes}");
    }
    Ok(())
}

/// Dividing exactly by the `f32` would take the neighbours of some of these elements.
fn a_scale_is_the_fraction_that_it_stands_for(device: &Device) -> Result<()> {
    let rows: &[Row<'_>] = &[
        (
            "a = Resize x _ [0.33333334] coordinate_transformation_mode=asymmetric nearest_mode=floor",
            &[4],
            &[0.0, 3.0, 6.0, 9.0],
        ),
        (
            "b = Resize x _ [0.8] coordinate_transformation_mode=asymmetric nearest_mode=floor",
            &[9],
            &[0.0, 1.0, 2.0, 3.0, 5.0, 6.0, 7.0, 8.0, 10.0],
        ),
        (
            "c = Resize x _ [0.1] nearest_mode=round_prefer_ceil",
            &[1],
            &[5.0],
        ),
        (
            "d = Resize x _ _ [10] keep_aspect_ratio_policy=not_larger",
            &[10],
            &[0.0, 1.0, 2.0, 4.0, 5.0, 6.0, 7.0, 8.0, 10.0, 11.0],
        ),
    ];
    check(device, 21, 12, rows)
}

fn infinities_zeros_and_huge_integers(device: &Device) -> Result<()> {
    const MAX: f32 = f32::MAX;
    let rows: &[Row<'_>] = &[
        (
            "signs = Sub x 1.5; infinite = Div signs 0.0; a = Clip infinite 0.0",
            &[4],
            &[0.0, 0.0, MAX, MAX],
        ),
        (
            "halves = Cast infinite to=10; b = Clip halves",
            &[4],
            &[-65504.0, -65504.0, 65504.0, 65504.0],
        ),
        (
            "even = Mul x [2.0,-2.0,2.0,-1.0]; c = Mod even [-2.0,2.0,-2.0,2.0]",
            &[4],
            &[-0.0, 0.0, -0.0, 1.0],
        ),
        (
            "ones = Sign signs; d = Pow ones [16777217,16777218,16777217,-3]",
            &[4],
            &[-1.0, 1.0, 1.0, 1.0],
        ),
        ("e = Range 0 5 9223372036854775807", &[1], &[0.0]),
        ("f = Range 5 0 -9223372036854775808", &[1], &[5.0]),
        (
            "all = Range -9223372036854775808 9223372036854775807 4611686018427387904; g = Sign all",
            &[4],
            &[-1.0, -1.0, 0.0, 1.0],
        ),
        (
            "found = NonZero x; count = Size found; h = Range 0 count 9223372036854775807",
            &[1],
            &[0.0],
        ),
        (
            "parts = SplitToSequence x 9223372036854775807; i = SequenceLength parts",
            &[],
            &[1.0],
        ),
    ];
    check(device, 28, 4, rows)
}

fn rare_shapes(device: &Device) -> Result<()> {
    let rows: &[Row<'_>] = &[
        (
            "row = Reshape x [1,2]; none = ConstantOfShape [0]; a = Concat none row row axis=-1",
            &[1, 4],
            &[0.0, 1.0, 0.0, 1.0],
        ),
        ("empty = ConstantOfShape [2,0]; b = Hardmax empty", &[2, 0], &[]),
        (
            "eight = Reshape x [1,1,1,1,1,1,2,1]; c = Tile eight [1,1,1,1,1,1,2,2]",
            &[1, 1, 1, 1, 1, 1, 4, 2],
            &[0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 1.0, 1.0],
        ),
        // A scale for each row of a matrix, times a vector.
        (
            "codes = Cast x to=2; rows = Expand codes [3,2]; zero = Cast 0 to=2;
             zeros = Expand zero [3]; d = QLinearMatMul rows [1.0,2.0,3.0] zeros codes 10.0 zero 1.0 zero",
            &[3],
            &[10.0, 20.0, 30.0],
        ),
        (
            "more = Add x 1.0; line = Reshape more [1,1,2]; tap = Reshape [1.0] [1,1,1];
             e = ConvTranspose line tap strides=[3] auto_pad=SAME_UPPER",
            &[1, 1, 6],
            &[1.0, 0.0, 0.0, 2.0, 0.0, 0.0],
        ),
        (
            "steps = Reshape more [2,1,1]; f = RNN steps tap tap activations=[Relu,Tanh]",
            &[2, 1, 1, 1],
            &[1.0, 3.0],
        ),
    ];
    check(device, 21, 2, rows)
}

fn rare_types(device: &Device) -> Result<()> {
    let rows: &[Row<'_>] = &[
        // Half of 1 and half of 3 are whole only together.
        (
            "whole = Cast x to=7; row = Reshape whole [1,2];
             a = Gemm row row [3] transB=1 alpha=0.5 beta=0.5",
            &[1, 1],
            &[2.0],
        ),
        (
            "is = Cast x to=9; at = Mul whole 0; b = ScatterElements is at is reduction=add",
            &[2],
            &[1.0, 1.0],
        ),
        (
            "both = Add at 1; c = ScatterElements is both is reduction=mul",
            &[2],
            &[0.0, 0.0],
        ),
        (
            "keys = Reshape x [1,1,2,1]; query = Mul keys 0.0; values = Cast keys to=10;
             d = Attention query keys values",
            &[1, 1, 2, 1],
            &[0.5, 0.5],
        ),
    ];
    check(device, 23, 2, rows)
}

fn rules_of_old_opsets(device: &Device) -> Result<()> {
    let rows: &[Row<'_>] = &[
        (
            "minus = Neg x; a = OneHot minus 2 [0.0,1.0]",
            &[2, 2],
            &[1.0, 0.0, 0.0, 0.0],
        ),
        (
            "far = Mul x 20.0; whole = Cast far to=6; b = Erf whole",
            &[2],
            &[0.0, 1.0],
        ),
        (
            "infinite = Reciprocal x; c = Clip infinite min=2.0",
            &[2],
            &[f32::MAX, 2.0],
        ),
    ];
    check(device, 9, 2, rows)
}

fn a_clip_joins_the_convolution_before_it(_: &Device) -> Result<()> {
    for options in [Options::new(), Options::new().float_type(DataType::F16)] {
        let launches = |last: &str| -> Result<usize> {
            let net = Net::new().input("x", FLOAT, "1,16,8,8");
            let net = net.input("w", FLOAT, "16,16,3,3").outputs("y");
            let net = net.nodes(&format!("a = Conv x w; b = {last}; y = Conv b w"));
            Ok(net.load()?.plan(&options)?.launch_count())
        };
        for clip in ["Clip a 0.0 6.0", "Clip a 0.0", "Clip a _ 6.0"] {
            assert_eq!(launches(clip)?, launches("Identity a")?, "{clip}");
        }
    }
    Ok(())
}
