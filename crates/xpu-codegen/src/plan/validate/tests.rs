//! Plants one fault at a time in a sound plan.

use xpu_onednn::hardware::Shuffles;

use super::*;
use crate::dtype::DataType;
use crate::fuse::body::{Body, Expr};
use crate::fuse::product_launch::Part;
use crate::graph::Graph;
use crate::id::{Id, InputId, KernelId, OutputId, ProductsId, ScratchId};
use crate::index::Index;
use crate::plan::kernel::ScheduledKernel;
use crate::plan::packing::{Home, Loan, UNLIMITED};
use crate::plan::stacking::stack;
use crate::plan::steps::{Launch, PlannedCall, Work};
use crate::plan::{Target, plan};
use crate::routine::tests::product_and_totals;
use crate::size::Size;

fn input_x() -> Place {
    Place::Input(InputId::new(0))
}

/// Four steps: a kernel makes `a`, two calls make `b` and `c`, and a kernel reads `a` and `c`.
fn sound_plan(symbolic: bool) -> Plan {
    let graph = Graph::new();
    let x = match symbolic {
        true => graph.input("x", DataType::F32, (graph.symbol("rows"), 8)),
        false => graph.input("x", DataType::F32, (6, 8)),
    };
    let w = graph.input("w", DataType::F32, (8, 8));
    let a = x.exp();
    graph.output("y", a.matmul(w).matmul(w) / a);
    let plan = plan(&graph, Target::GPU).unwrap();
    assert_eq!((plan.steps.len(), plan.scratch.len()), (4, 3), "{plan}");
    plan
}

/// Checks that the fault is refused for this reason, with fixed sizes and with symbolic ones.
#[track_caller]
fn refuses(reason: &str, plant: impl Fn(&mut Plan)) {
    for symbolic in [false, true] {
        let mut plan = sound_plan(symbolic);
        let rows = plan.symbols.list.map(|_| 6);
        validate_run(&plan, &rows).unwrap();
        plant(&mut plan);
        let verdict = validate(&plan).and_then(|()| validate_run(&plan, &rows));
        let message = verdict.unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

fn launch(plan: &mut Plan, step: usize) -> &mut Launch {
    let Work::Launch(launch) = &mut plan.steps[step].work else {
        panic!("step {step} is a call")
    };
    launch
}

fn call(plan: &mut Plan, step: usize) -> &mut PlannedCall {
    let Work::Call(call) = &mut plan.steps[step].work else {
        panic!("step {step} is a kernel")
    };
    call
}

fn first_body(plan: &mut Plan) -> &mut Body {
    &mut plan.kernels[KernelId::new(0)].body
}

fn first_load(plan: &mut Plan) -> (&mut Index, &mut Option<Size>) {
    let value = first_body(plan).values.iter_mut().next().unwrap();
    let Expr::Load { index, bound, .. } = &mut value.expr else {
        panic!("the first value is not a load")
    };
    (index, bound)
}

/// Gives the result of `step` another buffer throughout, as a faulty memory planner would.
fn move_result(plan: &mut Plan, step: usize, to: Place) {
    let from = plan.steps[step].makes[0].place;
    for step in &mut plan.steps {
        let tensors = step.needs.iter_mut().chain(&mut step.makes);
        let mut places: Vec<&mut Place> = tensors.map(|tensor| &mut tensor.place).collect();
        match &mut step.work {
            Work::Products(_) => panic!("the plan has no small product"),
            Work::Launch(launch) => {
                places.extend(launch.reads.iter_mut().chain(&mut launch.writes))
            }
            Work::Call(call) => {
                let operands = call.arguments.operands.iter_mut().map(|(_, view)| view);
                let views = operands.chain(&mut call.arguments.results);
                places.extend(views.map(|view| &mut view.place));
            }
        }
        for place in places.into_iter().filter(|place| **place == from) {
            *place = to;
        }
    }
}

#[test]
fn a_read_before_its_write() {
    refuses("before it is written", |plan| plan.steps.swap(0, 1));
    refuses("before it is written", |plan| plan.steps.swap(2, 3));
    refuses("before it is written", |plan| drop(plan.steps.remove(1)));
}

#[test]
fn a_reused_live_buffer() {
    // The last step still wants `a` when the third puts `c` in its place.
    refuses("while still live", |plan| {
        move_result(plan, 2, plan.steps[0].makes[0].place)
    });
    refuses("uses that buffer for another tensor", |plan| {
        move_result(plan, 2, plan.steps[1].makes[0].place)
    });
}

#[test]
fn a_life_that_is_too_short() {
    refuses("outside its life", |plan| {
        plan.scratch[ScratchId::new(0)].life.last = 2
    });
    refuses("outside its life", |plan| {
        plan.scratch[ScratchId::new(1)].life.first = 2
    });
}

#[test]
fn a_packing_that_overlaps_or_overflows() {
    let (plan, [a, b, c]) = (sound_plan(false), [0, 1, 2].map(ScratchId::new));
    let sound = Packing::new(&plan.typical_scratch(), UNLIMITED);
    validate_packing(&plan, &sound, &IdVec::new()).unwrap();
    let refuses = |reason: &str, tensor: ScratchId, bytes: std::ops::Range<usize>| {
        let mut packing = sound.clone();
        packing.regions[tensor].bytes = bytes;
        let error = validate_packing(&plan, &packing, &IdVec::new()).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    };
    // Each tensor has 192 bytes, and they start at 0, 256 and 512.
    refuses("scratch2 overlaps scratch0", c, 0..192);
    refuses("scratch2 overlaps scratch1", c, 384..576);
    refuses("scratch1 overlaps scratch0", a, 128..320);
    refuses("does not fit", b, 256..447);
    refuses("does not fit", b, 260..452);
    refuses("does not fit", c, 640..832);
}

#[test]
fn a_tensor_that_outstays_or_overflows_a_lent_output() {
    let (plan, [b, c]) = (sound_plan(false), [1, 2].map(ScratchId::new));
    let output = OutputId::new(0);
    let verdict = |tensor: ScratchId, start: usize, until: Option<usize>| {
        let mut packing = Packing::new(&plan.typical_scratch(), UNLIMITED);
        packing.loan = until.map(|until| Loan {
            output,
            bytes: 1024,
            until,
        });
        packing.regions[tensor].home = Home::Output(output);
        packing.regions[tensor].bytes = start..start + 192;
        validate_packing(&plan, &packing, &IdVec::new())
    };
    verdict(b, 0, Some(3)).unwrap();
    for (reason, verdict) in [
        ("not lent", verdict(b, 0, None)),
        ("not lent", verdict(c, 0, Some(3))),
        ("does not write it", verdict(c, 0, Some(4))),
        ("does not fit", verdict(b, 128, Some(3))),
    ] {
        let error = verdict.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn a_stacking_that_could_overlap() {
    let plan = sound_plan(true);
    let refuses = |reason: &str, plant: fn(&mut Vec<Stacked>)| {
        let mut stacking = stack(&plan).unwrap();
        plant(&mut stacking);
        let error = validate_stacking(&plan, &stacking).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    };
    refuses("may overlap", |stacking| stacking[2].rests_on.clear());
    refuses("before one that it rests on", |stacking| stacking.reverse());
    refuses("has no memory", |stacking| stacking.truncate(2));
}

#[test]
fn a_store_out_of_range() {
    refuses("out of range", |plan| {
        first_body(plan).stores[0].index.offset = Size::ONE
    });
    refuses("out of range", |plan| {
        first_body(plan).stores[0].index.terms[0].1 = 2.into()
    });
    refuses("out of range", |plan| {
        for extent in first_body(plan).extents.iter_mut().filter(|e| !e.is(1)) {
            *extent = &*extent + &4.into();
        }
    });
    refuses("out of range", |plan| {
        call(plan, 1).arguments.results[0].layout.strides[0] = 9.into()
    });
    refuses("run past the end", |plan| {
        plan.kernels[KernelId::new(0)].lanes = 32
    });
}

#[test]
fn a_schedule_that_reads_past_its_tensor_or_its_team() {
    let refuses_kernel = |reason: &str, plant: fn(&mut ScheduledKernel)| {
        refuses(reason, |plan| plant(&mut plan.kernels[KernelId::new(0)]));
    };
    refuses_kernel("in chunks of 32", |kernel| {
        kernel.chunk_limits.iter_mut().for_each(|limit| *limit = 32)
    });
    refuses_kernel("does not run along its row", |kernel| {
        kernel.anchor = Some(0)
    });
    refuses_kernel("the last may be partial", |kernel| {
        (kernel.batch, kernel.ragged) = (4, Some(12.into()))
    });
    refuses_kernel("not one team's", |kernel| {
        kernel.shuffles = Some((Shuffles::Intel, 16))
    });
}

#[test]
fn a_store_with_several_writers() {
    refuses("several values in each element", |plan| {
        first_body(plan).stores[0].index.terms.clear()
    });
}

#[test]
fn a_load_out_of_range() {
    for offset in [-1, 1] {
        refuses("out of range of its 48", |plan| {
            first_load(plan).0.offset = Size::fixed(offset)
        });
    }
    refuses("out of range of its 48", |plan| {
        *first_load(plan).1 = Some(49.into())
    });
    refuses("out of range of its 64", |plan| {
        call(plan, 1).arguments.operands[1].1.layout.offset = Size::ONE
    });
}

#[test]
fn a_buffer_that_is_too_small() {
    refuses("do not fit", |plan| {
        plan.scratch[ScratchId::new(0)].bytes = 191.into()
    });
}

#[test]
fn a_buffer_of_another_step() {
    refuses("holds none of its tensors", |plan| {
        launch(plan, 3).reads[0] = input_x()
    });
    refuses("do not belong", |plan| {
        launch(plan, 3).writes[0] = input_x()
    });
}

#[test]
fn an_overwritten_input_or_output() {
    refuses("overwrites Input", |plan| move_result(plan, 1, input_x()));
    refuses("overwrites Output", |plan| {
        move_result(plan, 1, Place::Output(OutputId::new(0)))
    });
}

#[test]
fn an_output_that_is_never_written() {
    refuses("no step writes the output \"y\"", |plan| {
        plan.steps.truncate(3)
    });
}

#[test]
fn a_tensor_taken_for_another_type() {
    refuses("takes the f32 in Input(0) for i64", |plan| {
        let body = first_body(plan);
        body.buffers
            .iter_mut()
            .for_each(|dtype| *dtype = DataType::I64);
        body.values
            .iter_mut()
            .for_each(|value| value.dtype = DataType::I64);
    });
}

#[test]
fn one_tensor_of_a_call_taken_for_another_type() {
    refuses("takes the f32 in Input(1) for f16", |plan| {
        call(plan, 1).arguments.operands[1].1.dtype = DataType::F16
    });
    refuses("takes the f32 in Scratch(1) for i32", |plan| {
        call(plan, 1).arguments.results[0].dtype = DataType::I32
    });
}

#[test]
fn a_call_that_does_not_match_its_signature() {
    refuses("calls matmul without its weights", |plan| {
        call(plan, 1).arguments.operands.truncate(1)
    });
    refuses("a buffer for each of its 1 results", |plan| {
        call(plan, 1).arguments.results.clear();
        plan.steps[1].makes.clear();
    });
}

#[test]
fn a_second_result_that_is_not_written_in_full() {
    let graph = Graph::new();
    let x = graph.input("x", DataType::F32, (4, 4));
    let counts = graph.input("counts", DataType::U8, (3, 2));
    let [product, totals] = product_and_totals(x, x, counts);
    graph.output("product", product);
    graph.output("totals", totals);
    let mut plan = plan(&graph, Target::GPU).unwrap();
    call(&mut plan, 0).arguments.results[1].layout.dims[0] = 2.into();
    let message = validate(&plan).unwrap_err().to_string();
    let expected = "leaves gaps in the 3 elements of Output(1)";
    assert!(message.contains(expected), "{message}");
}

#[test]
fn a_setup_step_that_needs_a_run() {
    refuses("before any run", |plan| {
        plan.setup.push(plan.steps.remove(0))
    });
}

/// A sum reads a state, a product of one row then overwrites a slice of it, and a sum reads it again.
fn refuses_with_a_state(reason: &str, plant: impl Fn(&mut Plan)) {
    let graph = Graph::new();
    let (x, w) = (
        graph.input("x", DataType::F32, [1, 32]),
        graph.input("w", DataType::F32, [8, 32]),
    );
    let cache = graph.state("cache", DataType::F32, [4, 8]);
    graph.output("before", cache.sum(0));
    let written = cache.with_slice(0, 3, x.matmul(w.transpose(0, 1)));
    graph.update(cache, written);
    graph.output("after", written.sum(0));
    let mut plan = plan(&graph, Target::GPU).unwrap();
    assert_eq!(
        (plan.steps.len(), plan.product_kernels.len()),
        (3, 1),
        "{plan}"
    );
    plant(&mut plan);
    let message = validate(&plan).unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}

fn only_part(plan: &mut Plan) -> &mut Part<ScheduledKernel> {
    &mut plan.product_kernels[ProductsId::new(0)].products.parts[0]
}

#[test]
fn the_wrong_version_of_a_state() {
    refuses_with_a_state("another version", |plan| plan.steps.swap(0, 1));
    refuses_with_a_state("another version", |plan| plan.steps.swap(1, 2));
    refuses_with_a_state("overwrites Input", |plan| plan.states.clear());
}

#[test]
fn an_update_or_a_column_out_of_range() {
    let one = |index: &mut Index| index.offset = &index.offset + &Size::ONE;
    refuses_with_a_state("out of range", |plan| {
        one(&mut only_part(plan).epilogue.kernel.body.stores[0].index)
    });
    refuses_with_a_state("out of range", |plan| {
        one(&mut only_part(plan).units.columns[0].index)
    });
    refuses_with_a_state("cannot load", |plan| {
        only_part(plan).weights[0].elements.offset = 1
    });
    refuses_with_a_state("has no column", |plan| only_part(plan).units.loads.clear());
    refuses_with_a_state("do not make up", |plan| {
        only_part(plan)
            .units
            .extents
            .iter_mut()
            .for_each(|extent| *extent = 5.into())
    });
}
