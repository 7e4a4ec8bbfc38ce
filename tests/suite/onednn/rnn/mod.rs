//! Recurrent layers, with what oneDNN lacks: lengths, a clip and other activations.

mod layer;

use xpu_core::Device;
use xpu_onednn::{
    Arg, Args, Cell, DataType, Direction, Dispatch, EltwiseOp, Engine, Memory, Primitive, Rnn,
};
use xpu_tests::{Case, Result, cases};

use crate::support::{Placement, check, desc, refused, second_handle, stream, typed};
use layer::{IMPLEMENTATIONS, Layer};

const CELLS: [Cell; 4] = [
    Cell::Plain,
    Cell::Lstm,
    Cell::Gru,
    Cell::GruLinearBeforeReset,
];

/// Checks each implementation, in the kernels of a GPU and of a CPU.
fn check_every_way(device: &Device, layer: &Layer, placement: Placement) -> Result<()> {
    for dispatch in [Dispatch::Gpu, Dispatch::Cpu] {
        for implementation in IMPLEMENTATIONS {
            layer.check(
                &Engine::of(device).with_dispatch(dispatch),
                implementation,
                placement,
            )?;
        }
    }
    Ok(())
}

fn every_cell_stops_at_each_length_however_wild(device: &Device) -> Result<()> {
    for cell in CELLS {
        let layer = Layer::new(cell, 3, 19, &[2, i32::MAX, i32::MIN]);
        check_every_way(device, &layer, Placement::plain(device))?;
    }
    Ok(())
}

fn activations_are_replaced_and_their_inputs_clipped(device: &Device) -> Result<()> {
    let functions = [
        EltwiseOp::HardSigmoid {
            alpha: 0.4,
            beta: 0.6,
        },
        EltwiseOp::LeakyRelu { alpha: 0.3 },
        EltwiseOp::Linear {
            alpha: 0.7,
            beta: -0.1,
        },
    ];
    for cell in CELLS {
        let layer = Layer {
            direction: Direction::Backward,
            clip: 0.5,
            activations: functions[..cell.activations().len()].to_vec(),
            ..Layer::new(cell, 3, 5, &[3, 2])
        };
        layer.check(
            &Engine::of(device),
            "ocl:sequence",
            Placement::plain(device),
        )?;
    }
    Ok(())
}

fn halves_may_be_blocked_and_start_anywhere(device: &Device) -> Result<()> {
    for (cell, data_type, is_blocked) in [
        (Cell::Lstm, DataType::Bf16, true),
        (Cell::Gru, DataType::F16, false),
    ] {
        let layer = Layer {
            data_type,
            is_blocked,
            ..Layer::new(cell, 2, 16, &[2, 1])
        };
        let placement = Placement {
            first_element: 1,
            ..Placement::plain(device)
        };
        check_every_way(device, &layer, placement)?;
    }
    Ok(())
}

/// The matmuls are large enough for the fast kernels, which need a copy of the ragged weights.
fn a_state_may_be_wider_than_a_work_group(device: &Device) -> Result<()> {
    for cell in [Cell::Lstm, Cell::Gru] {
        let layer = Layer::new(cell, 5, 301, &[5, 4, 0, 5, 1, 3]);
        check_every_way(device, &layer, Placement::plain(device))?;
    }
    Ok(())
}

fn no_steps_leave_the_initial_states(device: &Device) -> Result<()> {
    let layer = Layer::new(Cell::Lstm, 0, 3, &[1, 0]);
    layer.check(&Engine::of(device), "ocl:ref", Placement::plain(device))?;
    for layer in [
        Layer::new(Cell::Lstm, 2, 3, &[]),
        Layer::new(Cell::Lstm, 2, 0, &[1]),
    ] {
        layer.check(&Engine::of(device), "empty", Placement::plain(device))?;
    }
    Ok(())
}

/// Every weight is 2^-13, so each unit's next state is half the mean of the last, plus the input.
fn the_hidden_size_may_pass_the_fused_kernels_limit(device: &Device) -> Result<()> {
    const HIDDEN: usize = 4100;
    let same = |dims: [usize; 3]| xpu_onednn::MemoryDesc::strided(dims, DataType::F32, [0; 3]);
    let (weights, recurrent) = (same([1, HIDDEN, 1])?, same([1, HIDDEN, HIDDEN])?);
    let (src, dst) = (desc(&[2, 1, 1], "abc"), desc(&[2, 1, 1, HIDDEN], "abcd"));
    let rnn = Rnn::builder(Cell::Plain, &src, &weights, &recurrent, &dst)
        .activations([EltwiseOp::Abs])
        .force_implementation("ocl:sequence")
        .build(&Engine::of(device))?;
    assert_eq!(rnn.implementation(), "ocl:ref");
    let inputs = [
        (Arg::Src(0), &[8192.0, 1.0][..]),
        (Arg::Weights, &[1.0]),
        (Arg::RecurrentWeights, &[1.0 / 8192.0]),
    ];
    check(
        rnn,
        &inputs,
        &[[8192.0; HIDDEN], [4101.0; HIDDEN]].concat(),
        0.0,
    )
}

fn more_steps_need_no_build_and_a_small_layer_no_more_launches(device: &Device) -> Result<()> {
    let engine = Engine::of(&second_handle(device)?);
    let build = |steps, batch| -> Result<Primitive> {
        let layer = Layer {
            inputs: 32,
            ..Layer::new(Cell::Lstm, steps, 32, &vec![0; batch])
        };
        Ok(layer.builder().build(&engine)?.into())
    };
    let (short, programs) = (build(96, 1)?, engine.program_count());
    for (steps, batch) in [(95, 1), (48, 2)] {
        assert_eq!(build(steps, batch)?.launch_count(), short.launch_count());
    }
    assert_eq!(engine.program_count(), programs);
    let long = build(1000, 1)?;
    assert_eq!(long.implementation(), "ocl:sequence");
    assert!(long.launch_count() <= 8, "{}", long.launch_count());
    Ok(())
}

/// The matmul of each step needs rows of whole chunks, so it copies both of its factors.
fn recurrent_weights_are_copied_once_for_all_steps(device: &Device) -> Result<()> {
    let launches = |steps| -> Result<usize> {
        let builder = Layer::new(Cell::Lstm, steps, 67, &[0; 32]).builder();
        let rnn = builder
            .force_implementation("ocl:ref")
            .build(&Engine::of(device))?;
        Ok(Primitive::from(rnn).launch_count())
    };
    let for_a_step = launches(9)? - launches(8)?;
    assert!((2..=3).contains(&for_a_step), "{for_a_step}");
    Ok(())
}

fn bad_settings_are_refused(device: &Device) -> Result<()> {
    let gru = || Layer::new(Cell::Gru, 2, 4, &[2]).builder();
    let (state, flat) = (desc(&[2, 1, 4], "abc"), desc(&[4], "a"));
    let repeating = xpu_onednn::MemoryDesc::strided([2, 1, 4], DataType::F32, [0, 0, 1])?;
    for (builder, words) in [
        (
            Rnn::builder(Cell::Gru, &flat, &flat, &flat, &flat),
            "[steps, batch, inputs]",
        ),
        (gru().direction(Direction::Forward), "which is [1, 12, 4]"),
        (
            gru().bias(&flat),
            "bias is 4 f32 a, but must be [directions, gates * hidden]",
        ),
        (
            gru().initial_hidden(&typed(&[2, 1, 4], DataType::I8, "abc")),
            "must be f32, f16 or bf16",
        ),
        (gru().lengths(&desc(&[1], "a")), "must be s32"),
        (gru().final_cell(&state), "only an LSTM has final_cell"),
        (
            gru().final_hidden(&repeating),
            "would write one element twice",
        ),
        (gru().clip(-1.0), "the clip is -1"),
        (
            gru().activations([EltwiseOp::Tanh]),
            "has 2 activations, not 1",
        ),
        (
            gru().activations([EltwiseOp::Elu { alpha: f32::NAN }; 2]),
            "NaN parameter",
        ),
    ] {
        refused(builder.build(&Engine::of(device)), words)?;
    }
    Ok(())
}

fn a_final_state_must_be_passed_as_a_writable_output(device: &Device) -> Result<()> {
    let stream = stream(device)?;
    let (one, dst) = (desc(&[1, 1, 1], "abc"), desc(&[1, 1, 1, 1], "abcd"));
    let rnn = Rnn::builder(Cell::Plain, &one, &one, &one, &dst)
        .final_hidden(&one)
        .build(stream.engine())?;
    let zeros = |desc| Memory::zeros(&stream, desc);
    let (x, mut y, mut state, mut spare) = (zeros(&one)?, zeros(&dst)?, zeros(&one)?, zeros(&one)?);
    let mut execute = |args: Args<'_>, words| {
        let args = args.src(&x).weights(&x).recurrent_weights(&x);
        refused(rnn.execute(&stream, args.dst(&mut y)), words)
    };
    execute(
        Args::new().input(Arg::FinalHidden, &state),
        "final_hidden is missing",
    )?;
    execute(
        Args::new().final_hidden(&mut zeros(&dst)?),
        "but it was built for",
    )?;
    execute(
        Args::new().final_hidden(&mut state).final_cell(&mut spare),
        "no final_cell output",
    )?;
    let buffer = stream.runtime().zeros::<f32>(1)?;
    let mut borrowed = Memory::from_view(&one, buffer.slice(..)?)?;
    execute(
        Args::new().final_hidden(&mut borrowed),
        "final_hidden is borrowed read-only",
    )
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        every_cell_stops_at_each_length_however_wild.costly(),
        activations_are_replaced_and_their_inputs_clipped
            .costly()
            .slow_to_simulate(),
        halves_may_be_blocked_and_start_anywhere.costly(),
        a_state_may_be_wider_than_a_work_group.costly().large(),
        no_steps_leave_the_initial_states.slow_to_simulate(),
        the_hidden_size_may_pass_the_fused_kernels_limit.large(),
        more_steps_need_no_build_and_a_small_layer_no_more_launches.builds_only(),
        recurrent_weights_are_copied_once_for_all_steps.builds_only(),
        bad_settings_are_refused.builds_only(),
        a_final_state_must_be_passed_as_a_writable_output.builds_only(),
    ]
}
