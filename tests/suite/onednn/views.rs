//! Memory that starts at an odd place, is shared with a source, or is part of a larger tensor.

use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::{Arg, Args, Eltwise, EltwiseOp, Engine, Memory, Primitive, Softmax};
use xpu_tests::{Case, Result, cases};

use crate::builds::{INPUTS, samples};
use crate::support::{Placement, check, desc, engines, run, stream, values};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        element_one_of_every_kind_equals_an_aligned_copy.slow_to_simulate(),
        in_place_equals_out_of_place,
        a_sub_view_leaves_its_surroundings,
        an_empty_tensor_is_no_work
    ]
}

pub(crate) fn same_bits_at(placement: Placement, primitive: &Primitive) -> Result<()> {
    let descs = INPUTS
        .into_iter()
        .filter_map(|arg| Some((arg, primitive.desc(arg)?)));
    let data: Vec<_> = descs
        .zip(1..)
        .map(|((arg, desc), seed)| (arg, values(desc, seed)))
        .collect();
    let inputs: Vec<_> = data
        .iter()
        .map(|(arg, values)| (*arg, &values[..]))
        .collect();
    let (plain, placed) = (run(primitive, &inputs)?, placement.run(primitive, &inputs)?);
    ensure!(
        plain.iter().all(|x| x.is_finite()),
        "{primitive:?} left poison"
    );
    ensure!(
        plain == placed,
        "{primitive:?} differs on {:?}",
        placement.kind
    );
    Ok(())
}

fn element_one_of_every_kind_equals_an_aligned_copy(device: &Device) -> Result<()> {
    for engine in engines(device) {
        for primitive in samples(&engine)? {
            for &kind in device.memory_kinds() {
                same_bits_at(
                    Placement {
                        kind,
                        first_element: 1,
                        in_place: false,
                    },
                    &primitive,
                )?;
            }
        }
    }
    Ok(())
}

fn in_place_equals_out_of_place(device: &Device) -> Result<()> {
    for engine in engines(device) {
        for primitive in &samples(&engine)?[..6] {
            same_bits_at(
                Placement {
                    in_place: true,
                    ..Placement::plain(device)
                },
                primitive,
            )?;
        }
    }
    Ok(())
}

fn a_sub_view_leaves_its_surroundings(device: &Device) -> Result<()> {
    let stream = stream(device)?;
    let whole = desc(&[3, 4], "ab");
    let mut memory = Memory::from_slice(&stream, &whole, &[2.0f32; 12])?;
    let part = whole.sub_view([2, 2], [1, 1])?.permute([1, 0])?;
    let square = Eltwise::builder(EltwiseOp::Square, &part, &part).build(stream.engine())?;
    square.execute(&stream, Args::new().in_place(&mut memory.view_mut(&part)?))?;
    let expected = [
        [2.0, 2.0, 2.0, 2.0],
        [2.0, 4.0, 4.0, 2.0],
        [2.0, 4.0, 4.0, 2.0],
    ];
    ensure!(memory.to_vec::<f32>(&stream)? == expected.concat());
    Ok(())
}

fn an_empty_tensor_is_no_work(device: &Device) -> Result<()> {
    for empty in [desc(&[0, 5], "aB8b"), desc(&[5, 0], "ab")] {
        let softmax = Softmax::builder(&empty, &empty, 1).build(&Engine::of(device))?;
        ensure!(softmax.implementation() == "empty");
        check(softmax, &[(Arg::Src(0), &[])], &[], 0.0)?;
    }
    Ok(())
}
