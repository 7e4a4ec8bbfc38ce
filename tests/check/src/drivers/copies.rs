//! The `reorder` and `concat` drivers.

use anyhow::{Result, ensure};
use xpu_onednn::{Arg, Concat, Reorder};

use crate::{
    algorithms::Binary,
    attributes::{self, masked},
    bench::{Bench, Placement},
    data::Type,
    distribution::ANY_MAGNITUDE,
    dnnl::{Layout, operations},
    expected::Expected,
    random::Dice,
    syntax::shape::{self, text},
};

/// Large enough to saturate the 8-bit types.
const AMPLITUDE: f32 = 300.0;

pub(super) fn reorder(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (dims, types) = (case.batched_shape()?, case.types(1)?);
    let mut src = bench.source(0, &dims, types[0], AMPLITUDE)?;
    bench.harden(&mut src, ANY_MAGNITUDE, |i| i);
    let dst = bench.operand(
        Arg::Dst,
        &dims,
        types[1],
        &bench.placement(1, "dtag", 0, "abx")?,
    )?;
    let mut builder = Reorder::builder(&src.desc, &dst.desc);
    // libdnnl lays the source out and reads the destination back, so the values alone remain.
    let mut expected = Expected::exact(src.data.clone());
    let mut operands = Vec::new();
    for (arg, scales) in [Arg::SrcScales, Arg::DstScales]
        .into_iter()
        .zip(attributes::scales(case.get("attr-scales"))?)
    {
        let Some(scales) = scales else { continue };
        let mut operand = bench.operand(
            arg,
            &masked(&dims, scales.mask),
            Type::F32,
            &Placement::plain(),
        )?;
        bench.fill(&mut operand, |_, x| {
            if scales.mask == 0 {
                scales.value
            } else {
                x.exp2()
            }
        });
        let is_source = arg == Arg::SrcScales;
        builder = if is_source {
            builder.src_scales(&operand.desc)
        } else {
            builder.dst_scales(&operand.desc)
        };
        expected =
            if is_source { Binary::MUL } else { Binary::DIV }.after(expected, &operand.data)?;
        operands.push(operand);
    }
    let inputs: Vec<_> = [&src].into_iter().chain(&operands).collect();
    bench.run(builder.build(bench.engine())?, &inputs, &dst, &expected)
}

/// Any tag at all: half of them from libdnnl's own list.
fn any_tag(dice: &mut Dice, dims: &[usize]) -> String {
    let tags = Layout::named_tags()
        .into_iter()
        .flat_map(|tags| tags.keys());
    let fits =
        |tag: &&String| tag.chars().take_while(char::is_ascii_alphabetic).count() == dims.len();
    let named = dice
        .rng
        .choice(tags.filter(fits).collect::<Vec<_>>())
        .filter(|_| !dice.tiny && dice.rng.bool());
    named
        .cloned()
        .unwrap_or_else(|| dice.shuffled_tag(dims.len(), 2).text())
}

pub(super) fn random_reorder(dice: &mut Dice) -> String {
    let dims = if dice.one_in(10) {
        dice.dims(7..=12)
    } else {
        dice.dims(1..=6)
    };
    let [stag, dtag] = [(); 2].map(|()| {
        if dice.one_in(3) {
            dice.tag(dims.len())
        } else {
            any_tag(dice, &dims)
        }
    });
    let types = if dice.one_in(3) {
        dice.any_type().into()
    } else {
        [dice.any_type(), dice.any_type()].join(":")
    };
    let scales = dice.pick(&[
        "",
        "",
        "",
        "src:common:0.5",
        "dst:per_dim_1",
        "src:per_dim_0+dst:common:3",
    ]);
    format!(
        "--dt={types} --stag={stag} --dtag={dtag} --attr-scales={scales} {} {}",
        dice.placement(&[&dims, &dims]),
        text(&dims)
    )
}

pub(super) fn concat(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let shapes = shape::shapes(&case.problem, 1..=usize::MAX)?;
    let (types, mut dims) = (case.types(shapes.len())?, shapes[0].clone());
    let axis = case.value("axis", usize::from(dims.len() > 1))?;
    ensure!(
        axis < dims.len(),
        "--axis={axis} is not an axis of {}",
        text(&dims)
    );
    let agrees = |shape: &Vec<usize>| (0..dims.len()).all(|i| i == axis || shape[i] == dims[i]);
    ensure!(
        shapes.iter().all(agrees),
        "the shapes differ outside axis {axis}"
    );
    dims[axis] = shapes.iter().map(|shape| shape[axis]).sum();
    let dst = bench.destination(shapes.len(), &dims, types[shapes.len()])?;
    let mut sources = (0..shapes.len())
        .map(|i| bench.source(i, &shapes[i], types[i], AMPLITUDE))
        .collect::<Result<Vec<_>>>()?;
    for source in &mut sources {
        bench.harden(source, ANY_MAGNITUDE, |i| i);
    }
    let primitive = Concat::builder(sources.iter().map(|source| &source.desc), &dst.desc, axis)
        .build(bench.engine())?;
    let value = operations::concat(
        &sources
            .iter()
            .map(|source| &source.data)
            .collect::<Vec<_>>(),
        axis,
        &dims,
    )?;
    bench.run(
        primitive,
        &sources.iter().collect::<Vec<_>>(),
        &dst,
        &Expected::exact(value),
    )
}

pub(super) fn random_concat(dice: &mut Dice) -> String {
    let mut dims = dice.dims(1..=5);
    let (axis, count) = (dice.rng.usize(..dims.len()), dice.pick(&[1, 2, 2, 3, 9]));
    let limit = dims[axis];
    let mut shape = |_| {
        dims[axis] = if dice.one_in(12) { 0 } else { dice.size(limit) };
        text(&dims)
    };
    let shapes = (0..count).map(&mut shape).collect::<Vec<_>>().join(":");
    let tags = (0..dice.pick(&[1, count]))
        .map(|_| dice.tag(dims.len()))
        .collect::<Vec<_>>()
        .join(":");
    let sdt = dice.any_type();
    let ddt = if dice.one_in(3) { dice.any_type() } else { sdt };
    format!(
        "--axis={axis} --sdt={sdt} --ddt={ddt} --stag={tags} --dtag={} {} {shapes}",
        dice.dtag(dims.len()),
        dice.placement(&[])
    )
}
