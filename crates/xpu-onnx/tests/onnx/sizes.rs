//! Dynamic shapes: symbols, guards and cuts.

use xpu_onnx::ErrorKind::InvalidInput;
use xpu_onnx::{Device, Inputs, Options};
use xpu_tests::{Case, Result, cases};

use crate::net::{FLOAT, INT64, Net, assert_fails, counting, y_of};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        shape_arithmetic_launches_nothing_and_new_sizes_build_nothing,
        a_size_that_depends_on_data_cuts_the_graph,
        a_shape_that_is_an_input_becomes_symbols,
        axes_that_are_an_input_get_a_graph_each,
        slices_clamp_as_in_numpy_for_every_length,
        sizes_pass_through_floats_and_symbolic_quotients,
        a_power_of_one_half_does_not_cut_the_graph,
        two_named_dimensions_broadcast_either_way,
        masks_and_same_padding_serve_every_length,
    ]
}

/// Splits the last axis in two and swaps the halves with the tokens, as exporters spell that.
pub(crate) fn heads() -> Net {
    Net::new()
        .input("x", FLOAT, "batch,tokens,4")
        .outputs("y")
        .nodes(
        "s = Shape x; b = Gather s 0; t = Gather s 1; b1 = Unsqueeze b [0]; t1 = Unsqueeze t [0];
         to = Concat b1 t1 [2,-1] axis=0; r = Reshape x to; y = Transpose r perm=[0,2,1,3]",
    )
}

pub(crate) fn positives() -> Net {
    let net = Net::new().input("x", FLOAT, "n").outputs("y");
    net.nodes("m = Greater x 0.0; at = NonZero m; i = Transpose at; y = GatherND x i")
}

/// The mask's length has a name of its own, though it must be `old + 1`.
pub(crate) fn cache() -> Net {
    let net = Net::new()
        .input("past", FLOAT, "old")
        .input("new", FLOAT, "1")
        .input("mask", FLOAT, "total");
    net.outputs("y,present")
        .nodes("present = Concat past new axis=0; m = Mul mask present; y = ReduceSum m")
}

fn shape_arithmetic_launches_nothing_and_new_sizes_build_nothing(device: &Device) -> Result<()> {
    let model = heads().compile(device)?;
    assert_eq!((model.plan().launch_count(), model.build_count()), (1, 1));
    for (batch, tokens) in [(1, 1), (2, 3), (1, 70), (3, 0)] {
        let (shape, y) =
            y_of::<f32, f32>(&model, &counting(batch * tokens * 4), &[batch, tokens, 4])?;
        let source = |at: usize| {
            at / (4 * tokens) * 4 * tokens
                + at / 2 % tokens * 4
                + at / (2 * tokens) % 2 * 2
                + at % 2
        };
        assert_eq!(shape, [batch, 2, tokens, 2]);
        assert!(
            y.iter()
                .enumerate()
                .all(|(at, &own)| own == source(at) as f32),
            "{y:?}"
        );
    }
    assert_eq!(model.build_count(), 1);
    Ok(())
}

fn a_size_that_depends_on_data_cuts_the_graph(device: &Device) -> Result<()> {
    let model = positives().compile(device)?;
    assert_eq!(
        (model.plan().graphs().len(), model.plan().is_complete()),
        (2, true)
    );
    for x in [&[1.0f32, -2.0, 3.0][..], &[-1.0, -1.0], &[], &[5.0; 100]] {
        let expected: Vec<f32> = x.iter().copied().filter(|&x| x > 0.0).collect();
        assert_eq!(
            y_of(&model, x, &[x.len()])?,
            (vec![expected.len()], expected)
        );
    }
    assert_eq!(model.build_count(), 2);
    Ok(())
}

fn a_shape_that_is_an_input_becomes_symbols(device: &Device) -> Result<()> {
    let net = Net::new()
        .input("x", FLOAT, "12")
        .input("to", INT64, "2")
        .outputs("y");
    let model = net
        .nodes("r = Reshape x to; y = ReduceSum r [1] keepdims=0")
        .compile(device)?;
    assert!(!model.plan().is_complete());
    let x = counting(12);
    let run = |to: [i64; 2]| {
        model
            .run(&Inputs::new().slice("x", &x, &[12]).slice("to", &to, &[2]))?
            .to_vec::<f32>("y")
    };
    assert_eq!(run([2, 6])?, [15.0, 51.0]);
    assert_eq!(
        (run([3, 4])?, model.build_count()),
        (vec![6.0, 22.0, 38.0], 1)
    );
    assert_eq!(run([-1, 3])?, [3.0, 12.0, 21.0, 30.0]);
    assert_fails(
        run([5, 2]),
        InvalidInput,
        &["Reshape node \"r\": shapes [12] and [5, 2] differ"],
    );
    Ok(())
}

fn axes_that_are_an_input_get_a_graph_each(device: &Device) -> Result<()> {
    let net = Net::new()
        .input("x", FLOAT, "2,2")
        .input("axes", INT64, "1")
        .outputs("y");
    let model = net
        .nodes("next = Add axes 1; y = ReduceSum x next")
        .compile(device)?;
    for (axis, sums) in [(-1i64, [2.0, 4.0]), (0, [1.0, 5.0]), (-1, [2.0, 4.0])] {
        let (x, axes) = (counting(4), [axis]);
        let outputs = model.run(&Inputs::new().slice("x", &x, &[2, 2]).slice(
            "axes",
            &axes,
            &[1],
        ))?;
        assert_eq!(outputs.to_vec::<f32>("y")?, sums);
    }
    assert_eq!(model.build_count(), 3);
    Ok(())
}

fn slices_clamp_as_in_numpy_for_every_length(device: &Device) -> Result<()> {
    let ranges = [
        (-3, i64::MAX, 1),
        (1, 4, 2),
        (-1, i64::MIN, -1),
        (4, -4, -2),
        (2, -1, 1),
        (-9, i64::MIN, -1),
    ];
    let nodes = (0..)
        .zip(ranges)
        .map(|(at, (start, end, step))| format!("y{at} = Slice x [{start}] [{end}] [0] [{step}]"));
    let net = Net::new()
        .input("x", FLOAT, "n")
        .outputs("y0,y1,y2,y3,y4,y5");
    let model = net
        .nodes(&nodes.collect::<Vec<_>>().join(";"))
        .load()?
        .compile_with(device, &Options::new().lazy(true))?;
    for len in [0, 1, 3, 4, 6, 10, 2, 11, 1, 0] {
        let x = counting(len as usize);
        let outputs = model.run(&Inputs::new().slice("x", &x, &[x.len()]))?;
        for (at, (start, end, step)) in (0..).zip(ranges) {
            // ONNX differs from NumPy in that it clamps a backward start to 0, not to before that.
            let clamp = |at: i64, low: i64| {
                (if at < 0 { at + len } else { at })
                    .max(low)
                    .min(len - i64::from(step < 0))
            };
            let (start, end) = (clamp(start, 0), clamp(end, -i64::from(step < 0)));
            let places = std::iter::successors(Some(start), |at| Some(at + step));
            let expected: Vec<f32> = places
                .take_while(|at| (end - at) * step > 0)
                .map(|at| at as f32)
                .collect();
            assert_eq!(
                outputs.to_vec::<f32>(&format!("y{at}"))?,
                expected,
                "{at} of {len}"
            );
        }
    }
    Ok(())
}

fn sizes_pass_through_floats_and_symbolic_quotients(device: &Device) -> Result<()> {
    let model = (Net::new().input("x", FLOAT, "h,w").outputs("y"))
        .nodes(
            "s = Shape x; h = Gather s 0; w = Gather s 1; real = Cast h to=1; part = Mul real 0.75;
             low = Floor part; start = Cast low to=7; q = Div w h; end = Add start q;
             r = Range start end 1; f = Cast r to=1; y = Add f part",
        )
        .compile(device)?;
    for (h, w) in [(4, 9), (7, 30), (2, 3), (100, 100)] {
        let (part, x) = (h as f32 * 0.75, vec![0.0f32; h * w]);
        let expected: Vec<f32> = (0..w / h)
            .map(|at| part.floor() + at as f32 + part)
            .collect();
        assert_eq!(y_of::<f32, f32>(&model, &x, &[h, w])?.1, expected);
    }
    assert_eq!((model.plan().launch_count(), model.build_count()), (1, 1));
    Ok(())
}

fn a_power_of_one_half_does_not_cut_the_graph(device: &Device) -> Result<()> {
    let model = (Net::new().input("x", FLOAT, "n").outputs("y"))
        .nodes(
            "s = Shape x; f = Cast s to=1; p = Pow f 0.5; side = Cast p to=7;
             to = Concat side side axis=0; r = Reshape x to; y = Transpose r",
        )
        .compile(device)?;
    for side in [2, 37] {
        let (shape, y) = y_of::<f32, f32>(&model, &counting(side * side), &[side * side])?;
        assert_eq!((shape, y[1]), (vec![side; 2], side as f32));
    }
    assert_eq!(model.plan().graphs().len(), 1);
    Ok(())
}

fn two_named_dimensions_broadcast_either_way(device: &Device) -> Result<()> {
    let net = Net::new()
        .input("a", FLOAT, "n")
        .input("b", FLOAT, "m")
        .outputs("y");
    let model = net.nodes("y = Sub a b").compile(device)?;
    for (n, m) in [(3, 3), (1, 1), (1, 4), (4, 1), (0, 1), (2, 2), (1, 0)] {
        let (a, b) = (counting(n), vec![10.0f32; m]);
        let outputs = model.run(&Inputs::new().slice("a", &a, &[n]).slice("b", &b, &[m]))?;
        let expected: Vec<f32> = (0..if n == 1 { m } else { n })
            .map(|at| a[at % n] - 10.0)
            .collect();
        assert_eq!(outputs.to_vec::<f32>("y")?, expected, "{n} and {m}");
    }
    assert_eq!(model.build_count(), 3);
    Ok(())
}

fn masks_and_same_padding_serve_every_length(device: &Device) -> Result<()> {
    let model = (Net::new().input("x", FLOAT, "1,1,n").outputs("y,largest,mask"))
        .nodes(
            "w = Reshape [1.0,10.0,100.0] [1,1,3]; y = Conv x w strides=[2] auto_pad=SAME_UPPER;
             minus = Neg x; largest = MaxPool minus kernel_shape=[3] strides=[2] auto_pad=SAME_LOWER;
             s = Shape x; n = ReduceProd s [0]; all = Range 0 32 1; mask = Less all n",
        )
        .compile(device)?;
    for (len, y, largest) in [
        (3, &[210.0f32, 32.0][..], &[-1.0f32, -2.0][..]),
        (4, &[321.0, 43.0], &[-1.0, -2.0]),
        (5, &[210.0, 432.0, 54.0], &[-1.0, -2.0, -4.0]),
    ] {
        let outputs =
            model.run(&Inputs::new().slice("x", &counting(len + 1)[1..], &[1, 1, len]))?;
        assert_eq!(
            (
                outputs.to_vec::<f32>("y")?,
                outputs.to_vec::<f32>("largest")?
            ),
            (y.into(), largest.into())
        );
        assert_eq!(
            outputs.to_vec::<u8>("mask")?,
            [vec![1; len], vec![0; 32 - len]].concat()
        );
    }
    assert_eq!(model.build_count(), 1);
    Ok(())
}
