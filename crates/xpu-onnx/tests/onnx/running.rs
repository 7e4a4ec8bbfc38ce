//! Inputs, outputs, options and threads.

use std::thread;

use xpu_onnx::ErrorKind::InvalidInput;
use xpu_onnx::xpu_codegen::CompileOptions;
use xpu_onnx::xpu_codegen::xpu_core::Priority;
use xpu_onnx::{DataType, Device, DeviceTensor, Inputs, Options};
use xpu_tests::{Case, Result, cases};

use crate::net::{BOOL, FLOAT, Net, assert_fails, counting, floats, y_of};
use crate::sizes;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        ports_are_listed_as_declared,
        wrong_inputs_are_named,
        an_output_feeds_the_next_run_on_the_device,
        an_output_may_be_an_input_a_constant_or_repeated,
        threads_share_a_model_and_build_it_once,
        a_fixed_dimension_is_checked,
        an_f32_model_runs_in_16_bits,
        the_options_own_float_type_wins_in_either_order,
        a_prepared_size_is_run_with_no_build,
    ]
}

fn ports_are_listed_as_declared(_: &Device) -> Result<()> {
    let net = Net::new()
        .input("x", FLOAT, "batch,3,-1")
        .input("w", FLOAT, "1");
    let model = net
        .initializer(floats("w", &[1], &[2.0]))
        .outputs("y")
        .nodes("y = Mul x w")
        .load()?;
    let ports = model.inputs().iter().chain(model.outputs());
    let listed: Vec<String> = ports.map(ToString::to_string).collect();
    assert_eq!(listed, ["x: f32[batch, 3, ?]", "y: ? of any shape"]);
    Ok(())
}

fn wrong_inputs_are_named(device: &Device) -> Result<()> {
    let net = Net::new()
        .input("x", FLOAT, "n,2")
        .input("keep", BOOL, "m,1")
        .outputs("y");
    let model = net.nodes("y = Where keep x 0.0").compile(device)?;
    let (x, keep) = (counting(6), [1u8, 0, 1]);
    let with_keep = || Inputs::new().slice("keep", &keep, &[3, 1]);
    for (inputs, cause) in [
        (with_keep(), "input x: f32[n, 2] is missing"),
        (
            with_keep().slice("X", &x, &[3, 2]),
            "no input \"X\"; it has \"x\", \"keep\"",
        ),
        (with_keep().slice("keep", &keep, &[3, 1]), "given twice"),
        (
            with_keep().slice("x", &[0; 6], &[3, 2]),
            "it is i32, but the model takes f32",
        ),
        (
            with_keep().slice("x", &x, &[6]),
            "shape [6], but the model takes x: f32[n, 2]",
        ),
        (
            with_keep().slice("x", &x, &[2, 3]),
            "axis 1 of x: f32[n, 2] must be 2",
        ),
        (
            with_keep().slice("x", &x, &[4, 2]),
            "8 elements in 32 bytes, but 24 bytes were given",
        ),
        (
            with_keep().slice("x", &x[..4], &[2, 2]),
            "Where node \"y\": shapes [2, 2] and [3, 1] do not",
        ),
    ] {
        assert_fails(model.run(&inputs), InvalidInput, &[cause]);
    }
    let mut outputs = model.run(&with_keep().slice("x", &x, &[3, 2]))?;
    assert_eq!(outputs.to_vec::<f32>("y")?, [0.0, 1.0, 0.0, 0.0, 4.0, 5.0]);
    assert_fails(outputs.to_vec::<i32>("y"), InvalidInput, &["f32"]);
    assert_fails(
        outputs.get("z"),
        InvalidInput,
        &["no output \"z\"; it has \"y\""],
    );
    outputs.take("y")?;
    assert_fails(outputs.to_host("y"), InvalidInput, &["has been taken"]);
    Ok(())
}

fn an_output_feeds_the_next_run_on_the_device(device: &Device) -> Result<()> {
    let (model, stream) = (sizes::cache().compile(device)?, device.current_stream()?);
    let mut past = DeviceTensor::zeros(&stream, DataType::F32, &[0])?;
    for step in 1..=5 {
        let (new, mask) = ([step as f32], vec![2.0f32; step]);
        let inputs = Inputs::new()
            .device_tensor("past", &past)
            .slice("new", &new, &[1]);
        let mut outputs = model.run(&inputs.slice("mask", &mask, &[step]))?;
        assert_eq!(outputs.to_vec::<f32>("y")?, [(step * (step + 1)) as f32]);
        past = outputs.take("present")?;
    }
    assert_eq!(
        (past.to_vec::<f32>(&stream)?, model.build_count()),
        (counting(6)[1..].into(), 1)
    );
    Ok(())
}

fn an_output_may_be_an_input_a_constant_or_repeated(device: &Device) -> Result<()> {
    let net = Net::new()
        .input("x", FLOAT, "n")
        .initializer(floats("w", &[100], &counting(100)));
    let model = net
        .outputs("x,w,size,a,b")
        .nodes("size = Shape x; a = Neg x; b = Identity a")
        .compile(device)?;
    let x = DeviceTensor::from_slice(&device.current_stream()?, &[1.0f32, 2.0], &[2])?;
    let outputs = model.run(&Inputs::new().device_tensor("x", &x))?;
    drop(x);
    for (name, expected) in [
        ("x", vec![1.0, 2.0]),
        ("w", counting(100)),
        ("a", vec![-1.0, -2.0]),
        ("b", vec![-1.0, -2.0]),
    ] {
        assert_eq!(outputs.to_vec::<f32>(name)?, expected, "{name}");
    }
    assert_eq!(outputs.to_vec::<i64>("size")?, [2]);
    Ok(())
}

fn threads_share_a_model_and_build_it_once(device: &Device) -> Result<()> {
    let model = sizes::positives()
        .load()?
        .compile_with(device, &Options::new().lazy(true))?;
    assert_eq!(model.build_count(), 0);
    thread::scope(|scope| {
        let run = |own: usize| -> Result<()> {
            let stream = device.dedicated_stream(Priority::default())?;
            for len in own + 3..own + 9 {
                let x: Vec<f32> = counting(len).iter().map(|x| x - 1.0).collect();
                let outputs = model.run_on(&stream, &Inputs::new().slice("x", &x, &[len]))?;
                assert_eq!(outputs.to_vec::<f32>("y")?, x[2..]);
            }
            Ok(())
        };
        let threads: Vec<_> = (0..4).map(|own| scope.spawn(move || run(own))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!(model.build_count(), model.plan().graphs().len());
    Ok(())
}

fn a_fixed_dimension_is_checked(device: &Device) -> Result<()> {
    let model = Net::new()
        .input("x", FLOAT, "n")
        .outputs("y")
        .nodes("y = Neg x")
        .load()?;
    let fixed = model.compile_with(device, &Options::new().dim("n", 2))?;
    assert_eq!(y_of::<f32, f32>(&fixed, &[1.0, 2.0], &[2])?.1, [-1.0, -2.0]);
    assert_fails(
        fixed.run(&Inputs::new().slice("x", &[0.0f32], &[1])),
        InvalidInput,
        &["must be 2"],
    );
    let misspelt = model.compile_with(device, &Options::new().dim("N", 2));
    assert_fails(
        misspelt,
        InvalidInput,
        &["no input has a dimension \"N\"; they have [\"n\"]"],
    );
    Ok(())
}

fn an_f32_model_runs_in_16_bits(device: &Device) -> Result<()> {
    let net = Net::new().input("x", FLOAT, "n,16").outputs("y");
    let model = net
        .initializer(floats("w", &[16, 8], &[1.0; 128]))
        .nodes("y = MatMul x w")
        .load()?;
    // 1 + 2^-12 is 1 in both of the narrow types.
    let x = [1.0 + 1.0 / 4096.0f32; 16];
    for (dtype, expected) in [
        (DataType::F32, 16.0 * x[0]),
        (DataType::F16, 16.0),
        (DataType::Bf16, 16.0),
    ] {
        let compiled = model.compile_with(device, &Options::new().float_type(dtype))?;
        assert_eq!(
            y_of::<f32, f32>(&compiled, &x, &[1, 16])?.1,
            [expected; 8],
            "{dtype}"
        );
    }
    Ok(())
}

fn the_options_own_float_type_wins_in_either_order(_: &Device) -> Result<()> {
    let net = Net::new().input("x", FLOAT, "64,16").outputs("y");
    let model = net
        .initializer(floats("w", &[16, 8], &counting(128)))
        .nodes("y = MatMul x w")
        .load()?;
    let listing = |options: Options| model.plan(&options).map(|plan| format!("{plan:#}"));
    let [half, brain] = [DataType::F16, DataType::Bf16].map(|own| Options::new().float_type(own));
    let codegen = || CompileOptions::new().float_type(DataType::Bf16);
    let (in_half, in_brain) = (listing(half.clone())?, listing(brain)?);
    assert_ne!(in_half, in_brain);
    let with_codegen = Options::new().codegen(codegen());
    assert_eq!(listing(with_codegen.clone())?, in_brain);
    assert_eq!(listing(with_codegen.float_type(DataType::F16))?, in_half);
    assert_eq!(listing(half.codegen(codegen()))?, in_half);
    Ok(())
}

fn a_prepared_size_is_run_with_no_build(device: &Device) -> Result<()> {
    let net = Net::new().input("x", FLOAT, "n").outputs("y");
    let model =
        (net.nodes("y = Neg x").load()?).compile_with(device, &Options::new().lazy(true))?;
    let plan = model.prepare(&[("n", 2)])?;
    assert!(plan.is_complete(), "{plan}");
    assert_eq!(plan.graphs()[0].driver_launch_count(), Some(1));
    assert_eq!(model.build_count(), 1);
    assert_eq!(y_of::<f32, f32>(&model, &[1.0, 2.0], &[2])?.1, [-1.0, -2.0]);
    assert_eq!(model.build_count(), 1);
    Ok(())
}
