//! The operators and the old opsets that ONNX's node cases leave out.

use xpu_onnx::{Device, Inputs, Options};
use xpu_tests::{Case, Result, cases};

use crate::net::{FLOAT, Net, counting, y_of};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        sequences,
        random_numbers,
        old_opsets,
        einsum_and_integer_powers,
        corners
    ]
}

/// Those that only this file runs.
pub(crate) const TESTED_HERE: &str = "Bernoulli ConcatFromSequence Multinomial RandomNormal \
    RandomNormalLike RandomUniform RandomUniformLike SequenceAt SequenceConstruct SequenceEmpty \
    SequenceErase SequenceInsert SequenceLength SplitToSequence";

/// `y` for the `x` that is 0 to 5 in this shape.
fn of_six(
    device: &Device,
    opset: i64,
    shape: &[usize],
    nodes: &str,
) -> Result<(Vec<usize>, Vec<f32>)> {
    let sizes: Vec<String> = shape.iter().map(usize::to_string).collect();
    let net = Net::new()
        .opset(opset)
        .input("x", FLOAT, &sizes.join(","))
        .outputs("y");
    y_of(&net.nodes(nodes).compile(device)?, &counting(6), shape)
}

fn sequences(device: &Device) -> Result<()> {
    // The search in the middle makes the sequence cross a cut.
    let nodes = "rows = SplitToSequence x keepdims=0; fewer = SequenceErase rows 0; last = SequenceAt rows -1;
        at = NonZero last; count = Size at; minus = Neg last; more = SequenceInsert fewer minus count;
        a = ConcatFromSequence more axis=1 new_axis=1; none = SequenceEmpty; one = SequenceInsert none a;
        n = SequenceLength one; pair = SequenceConstruct x a; y = SequenceAt pair n";
    assert_eq!(
        of_six(device, 21, &[3, 2], nodes)?,
        (vec![2, 3], vec![2.0, 4.0, -4.0, 3.0, 5.0, -5.0])
    );
    Ok(())
}

fn random_numbers(device: &Device) -> Result<()> {
    const LEN: usize = 20_000;
    let net = Net::new().input("x", FLOAT, "n").outputs("a,b,c,d,e,f").nodes(
        "a = RandomNormal shape=[20000] mean=3.0 scale=2.0; b = RandomNormalLike x;
         c = RandomUniform shape=[20000] low=-1.0 high=5.0; d = RandomUniformLike x; e = Bernoulli x;
         logits = Log [1.0,3.0]; row = Unsqueeze logits [0]; drawn = Multinomial row sample_size=20000;
         f = Cast drawn to=1",
    );
    let (model, x) = (net.load()?, vec![0.25f32; LEN]);
    let seeded = || model.compile_with(device, &Options::new().seed(7));
    let (first, inputs) = (seeded()?, Inputs::new().slice("x", &x, &[LEN]));
    let [once, twice, again] = [
        first.run(&inputs)?,
        first.run(&inputs)?,
        seeded()?.run(&inputs)?,
    ];
    let moments = [
        ("a", 3.0, 4.0),
        ("b", 0.0, 1.0),
        ("c", 2.0, 3.0),
        ("d", 0.5, 1.0 / 12.0),
        ("e", 0.25, 0.1875),
        ("f", 0.75, 0.1875),
    ];
    for (name, mean, variance) in moments {
        let drawn = once.to_vec::<f32>(name)?;
        assert!(
            drawn != twice.to_vec::<f32>(name)? && drawn == again.to_vec::<f32>(name)?,
            "{name}"
        );
        let moment = |power| {
            drawn
                .iter()
                .map(|&own| (f64::from(own) - mean).powi(power))
                .sum::<f64>()
                / LEN as f64
        };
        let is_near = moment(1).abs() < 4.0 * (variance / LEN as f64).sqrt()
            && (moment(2) / variance - 1.0).abs() < 0.05;
        assert!(is_near, "{name}: {} and {}", moment(1), moment(2));
    }
    Ok(())
}

fn old_opsets(device: &Device) -> Result<()> {
    let nodes = "a = Slice x starts=[1] ends=[9] axes=[1]; b = Pad a pads=[0,0,0,1] value=9.0;
        c = Clip b min=2.0 max=8.0; d = Unsqueeze c axes=[0]; y = ReduceSum d axes=[1] keepdims=0";
    assert_eq!(
        of_six(device, 7, &[2, 3], nodes)?,
        (vec![1, 3], vec![6.0, 7.0, 16.0])
    );
    // The axis and those after it are one row.
    assert_eq!(
        of_six(device, 11, &[1, 2, 3], "y = Hardmax x")?.1,
        [0.0, 0.0, 0.0, 0.0, 0.0, 1.0]
    );
    assert_eq!(
        of_six(device, 10, &[1, 6], "y = Resize x [1.0,1.5]")?.1,
        [0.0, 0.0, 1.0, 2.0, 2.0, 3.0, 4.0, 4.0, 5.0]
    );
    assert_eq!(of_six(device, 9, &[6], "y,at = TopK x k=2")?.1, [5.0, 4.0]);
    Ok(())
}

fn einsum_and_integer_powers(device: &Device) -> Result<()> {
    // The product of `x` and its transpose is [[5, 14], [14, 50]].
    for (equation, operands, expected) in [
        ("ij,kj", "x x", vec![5.0, 14.0, 14.0, 50.0]),
        ("...j,...j->...", "x x", vec![5.0, 50.0]),
        ("ij,kj,kl->l", "x x x", vec![192.0, 275.0, 358.0]),
        ("ii", "square", vec![55.0]),
    ] {
        let nodes =
            format!("square = Gemm x x transB=1; y = Einsum {operands} equation={equation}");
        assert_eq!(
            of_six(device, 21, &[2, 3], &nodes)?.1,
            expected,
            "{equation}"
        );
    }
    let net = Net::new()
        .input("x", crate::net::INT64, "4")
        .outputs("y")
        .nodes("y = Pow x [39,-1,101,0]");
    assert_eq!(
        y_of::<i64, i64>(&net.compile(device)?, &[3, 2, -1, 0], &[4])?.1,
        [3i64.pow(39), 0, -1, 1]
    );
    Ok(())
}

fn corners(device: &Device) -> Result<()> {
    for (opset, nodes, expected) in [
        // As `f32`s, 0.3 is a little more than three times 0.1.
        (
            21,
            "low = ReduceMin x keepdims=0; end = Add low 0.3; r = Range low end 0.1; y = Ceil r",
            &[0.0, 1.0, 1.0, 1.0][..],
        ),
        (
            21,
            "y = MaxPool x kernel_shape=[3] pads=[1,1] auto_pad=VALID",
            &[2.0, 3.0, 4.0, 5.0],
        ),
        (
            21,
            "big = Mul x 12000.0; h = Cast big to=10; m = Mean h h; f = Cast m to=1; y = ReduceMax f",
            &[60000.0],
        ),
        (
            21,
            "none = ConstantOfShape [0,0,0]; z = Concat none x axis=0; y = ReduceSum z",
            &[15.0],
        ),
        (
            11,
            "y = Resize x _ _ [1,1,4] coordinate_transformation_mode=tf_half_pixel_for_nn nearest_mode=floor",
            &[0.0, 2.0, 3.0, 5.0],
        ),
        (
            23,
            "v = Reshape x [1,1,6,1]; q = Mul v 0.0; mask = ConstantOfShape [6,1]; y = Attention q q v mask",
            &[2.5; 6],
        ),
        (
            21,
            "s = Reshape x [6,1,1]; one = Reshape [1.0] [1,1,1]; n = Cast [0] to=6; all,y = RNN s one one _ n one",
            &[0.0],
        ),
    ] {
        let y = of_six(device, opset, &[1, 1, 6], nodes)?.1;
        let is_close =
            y.len() == expected.len() && y.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6);
        assert!(is_close, "{nodes}: {y:?}");
    }
    Ok(())
}
