//! `If`, `Loop` and `Scan`.

use xpu_onnx::{Device, Inputs};
use xpu_tests::{Case, Result, cases};

use crate::net::{BOOL, FLOAT, INT64, Net, counting, y_of};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_branch_follows_the_data_and_its_arms_may_differ_in_shape,
        a_loop_ends_on_a_condition_that_the_device_computes,
        a_loop_that_grows_and_swaps_its_values_builds_a_few_graphs,
        loops_nest_and_see_the_values_around_them,
        a_scan_takes_any_length_in_either_direction,
        an_empty_scan_finds_the_shapes_that_its_body_does_not_declare,
        what_follows_a_loop_sees_its_last_pass,
        carried_integers_compare_and_wrap_at_any_size,
    ]
}

fn body(carried: &[&str]) -> Net {
    let net = Net::new().input("i", INT64, "").input("on", BOOL, "");
    carried
        .iter()
        .fold(net, |net, name| net.input(name, FLOAT, ""))
}

/// Doubles `x` until its sum is 100 or more, and lists the sums.
pub(crate) fn doubling() -> Net {
    let body = body(&["v"])
        .outputs("more,twice")
        .typed_output("sum", FLOAT, "");
    let body =
        body.nodes("twice = Add v v; sum = ReduceSum twice keepdims=0; more = Less sum 100.0");
    let net = Net::new().input("x", FLOAT, "n").outputs("y,sums");
    let net = net.nodes("total = ReduceSum x keepdims=0; start = Less total 100.0");
    net.holding("y,sums = Loop _ start x", &[("body", body)])
}

/// The running sums of the columns, from the last to the first.
pub(crate) fn scan() -> Net {
    let body = Net::new()
        .input("sum", FLOAT, "2")
        .input("column", FLOAT, "2")
        .outputs("next");
    let body = body
        .typed_output("shown", FLOAT, "2")
        .nodes("next = Add sum column; shown = Neg next");
    let scan = "last,y = Scan [0.0,0.0] x num_scan_inputs=1 scan_input_axes=[1] scan_input_directions=[1] \
                scan_output_axes=[-1] scan_output_directions=[1]";
    Net::new()
        .input("x", FLOAT, "2,n")
        .outputs("y")
        .holding(scan, &[("body", body)])
}

fn a_branch_follows_the_data_and_its_arms_may_differ_in_shape(device: &Device) -> Result<()> {
    let arms = [
        (
            "then_branch",
            Net::new()
                .outputs("both")
                .nodes("both = Concat x minus axis=0"),
        ),
        ("else_branch", Net::new().outputs("sum")),
    ];
    let net = Net::new().input("x", FLOAT, "n").outputs("y");
    let net = net.nodes("minus = Neg x; sum = ReduceSum x keepdims=0; is = Greater sum 0.0");
    let model = net
        .holding("z = If is", &arms)
        .nodes("y = Mul z 2.0")
        .compile(device)?;
    for _ in 0..2 {
        assert_eq!(
            y_of(&model, &[1.0f32, 2.0], &[2])?,
            (vec![4], vec![2.0f32, 4.0, -2.0, -4.0])
        );
        assert_eq!(
            y_of(&model, &[1.0f32, -2.0, -3.0], &[3])?,
            (vec![], vec![-8.0f32])
        );
    }
    assert_eq!(model.build_count(), 3);
    Ok(())
}

fn a_loop_ends_on_a_condition_that_the_device_computes(device: &Device) -> Result<()> {
    let model = doubling().compile(device)?;
    let built = model.build_count();
    for (x, y, sums) in [
        (
            &[5.0f32, 10.0][..],
            &[40.0f32, 80.0][..],
            &[30.0f32, 60.0, 120.0][..],
        ),
        (&[70.0], &[140.0], &[140.0]),
        (&[100.0], &[100.0], &[]),
    ] {
        let outputs = model.run(&Inputs::new().slice("x", x, &[x.len()]))?;
        assert_eq!(
            (outputs.to_vec::<f32>("y")?, outputs.to_vec::<f32>("sums")?),
            (y.into(), sums.into())
        );
    }
    assert_eq!(model.build_count(), built);
    Ok(())
}

fn a_loop_that_grows_and_swaps_its_values_builds_a_few_graphs(device: &Device) -> Result<()> {
    let body = body(&["a", "b", "all"]).outputs("on,b,sum,longer");
    let body = body.nodes("sum = Add a b; longer = Concat all a axis=0");
    let net = Net::new().input("x", INT64, "").outputs("y");
    let model = net
        .holding("p,q,y = Loop x _ [1.0] [1.0] [0.0]", &[("body", body)])
        .compile(device)?;
    let mut fibonacci = vec![0.0f32, 1.0];
    (0..29).for_each(|at| fibonacci.push(fibonacci[at] + fibonacci[at + 1]));
    for passes in [30, 0, 7] {
        assert_eq!(
            y_of::<i64, f32>(&model, &[passes as i64], &[])?.1,
            fibonacci[..=passes]
        );
    }
    assert!(model.build_count() <= 4, "{}", model.build_count());
    Ok(())
}

fn loops_nest_and_see_the_values_around_them(device: &Device) -> Result<()> {
    let inner = Net::new()
        .input("j", INT64, "")
        .input("go", BOOL, "")
        .input("v", FLOAT, "")
        .outputs("go,more");
    let inner = inner.nodes("item = Gather squares j; more = Add v item");
    let outer = body(&["sum"])
        .outputs("on,next,next")
        .holding("next = Loop i _ sum", &[("body", inner)]);
    let net = Net::new()
        .input("x", FLOAT, "n")
        .outputs("y")
        .nodes("squares = Mul x x; n = Size x");
    let model = net
        .holding("last,y = Loop n _ 0.0", &[("body", outer)])
        .compile(device)?;
    assert_eq!(
        y_of::<f32, f32>(&model, &counting(5), &[5])?.1,
        [0.0, 0.0, 1.0, 6.0, 20.0]
    );
    Ok(())
}

fn a_scan_takes_any_length_in_either_direction(device: &Device) -> Result<()> {
    let model = scan().compile(device)?;
    let expected = vec![-3.0f32, -3.0, -2.0, -12.0, -9.0, -5.0];
    assert_eq!(y_of(&model, &counting(6), &[2, 3])?, (vec![2, 3], expected));
    assert_eq!(
        y_of(&model, &counting(2), &[2, 1])?,
        (vec![2, 1], vec![0.0f32, -1.0])
    );
    assert_eq!(y_of::<f32, f32>(&model, &[], &[2, 0])?.0, [2, 0]);
    Ok(())
}

fn an_empty_scan_finds_the_shapes_that_its_body_does_not_declare(device: &Device) -> Result<()> {
    let body = Net::new()
        .input("count", INT64, "")
        .input("row", FLOAT, "2");
    let body = body.outputs("next,row").nodes("next = Add count 1");
    let net = Net::new().input("x", FLOAT, "n,2").outputs("passes,y");
    let scan = "passes,y = Scan 0 x num_scan_inputs=1 scan_output_axes=[1]";
    let model = net.holding(scan, &[("body", body)]).compile(device)?;
    for rows in [0, 1, 3, 0] {
        let outputs = model.run(&Inputs::new().slice("x", &counting(2 * rows), &[rows, 2]))?;
        assert_eq!(outputs.get("y")?.shape(), [2, rows]);
        assert_eq!(outputs.to_vec::<i64>("passes")?, [rows as i64]);
    }
    Ok(())
}

fn what_follows_a_loop_sees_its_last_pass(device: &Device) -> Result<()> {
    let body = body(&["all"])
        .outputs("on,longer")
        .nodes("longer = Concat all x axis=0");
    let net = Net::new()
        .input("x", FLOAT, "2")
        .outputs("y")
        .holding("z = Loop 3 _ x", &[("body", body)]);
    let model = net.nodes("y = Reshape z [2,4]").compile(device)?;
    assert_eq!(
        y_of(&model, &[1.0f32, 2.0], &[2])?,
        (vec![2, 4], [1.0f32, 2.0].repeat(4))
    );
    Ok(())
}

fn carried_integers_compare_and_wrap_at_any_size(device: &Device) -> Result<()> {
    for (nodes, expected) in [
        (
            "next = Mul v 1000; more = Less next 1000000000000000",
            10i64.pow(15),
        ),
        (
            "a = Mul v 1000003; next = Mul a 1000003; more = Identity on",
            1_000_003i64.wrapping_pow(14),
        ),
    ] {
        let body = body(&["v"]).outputs("more,next").nodes(nodes);
        let net = Net::new()
            .input("x", INT64, "")
            .outputs("y")
            .nodes("start = Less 0 1");
        let model = net
            .holding("y = Loop x start 1", &[("body", body)])
            .compile(device)?;
        assert_eq!(y_of::<i64, i64>(&model, &[7], &[])?.1, [expected]);
    }
    Ok(())
}
