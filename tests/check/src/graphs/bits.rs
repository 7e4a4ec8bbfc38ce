//! Bitcasts and random numbers, and random uses of them.

use std::f64::consts::TAU;

use xpu_codegen::DataType;

use super::{
    builder::{Builder, Extent, Host, INTEGERS, NUMBERS, Value, dims, sizes},
    cell::{self, Cell},
    pointwise::combine,
    span::{Span, ULP},
};

pub(super) fn bitcast<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (x, dtype) = (b.operand(NUMBERS, 0..=6), b.dice.pick(NUMBERS));
    let (from, to) = (x.dtype.size_in_bytes(), dtype.size_in_bytes());
    let mut shape = x.shape();
    if from != to {
        let last = shape.last_mut()?;
        let whole = last.dim * from / to;
        (whole * to == last.dim * from).then_some(())?;
        *last = Extent {
            dim: whole,
            at: last.at.map(|len| len * from / to),
        };
    }
    let reread = |cells: &[Cell]| {
        let results = cell::decode(&cell::encode(cells, x.dtype), dtype);
        let has_known_bits = cells.iter().all(|cell| cell.has_known_bits());
        results.into_iter().map(move |result| match result {
            _ if !has_known_bits => Cell::any(dtype),
            Cell::Float(span) => Cell::Float(span.single()),
            Cell::Int(..) => result,
        })
    };
    if dtype == x.dtype {
        return Some(x.moved(x.tensor.bitcast(dtype), |x, _| x.clone()));
    }
    b.fits(&shape, 2).then(|| {
        Value::new(x.tensor.bitcast(dtype), dtype, false, |run| Host {
            dims: sizes(&shape, run),
            values: (x.host[run].values.chunks(to.div_ceil(from)))
                .flat_map(reread)
                .collect(),
        })
    })
}

/// Threefry-2x32-20. The first word of each pair is the upper half.
fn threefry(key: i64, counter: i64) -> [u32; 2] {
    let words = |x: i64| [(x >> 32) as u32, x as u32];
    let (key, mut x) = (words(key), words(counter));
    let schedule = [key[0], key[1], 0x1bd1_1bda ^ key[0] ^ key[1]];
    for round in 0..=20 {
        if round % 4 == 0 {
            let step = round / 4;
            x[0] = x[0].wrapping_add(schedule[step % 3]);
            x[1] = (x[1].wrapping_add(schedule[(step + 1) % 3])).wrapping_add(step as u32);
        }
        if round < 20 {
            x[0] = x[0].wrapping_add(x[1]);
            x[1] = x[1].rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round % 8]) ^ x[0];
        }
    }
    x
}

fn fraction(word: u32) -> f64 {
    f64::from(word >> 8) / f64::from(1 << 24)
}

fn normal([high, low]: [u32; 2]) -> Cell {
    let logarithm = Span::from(1.0 - fraction(high)).call(f64::ln, 3.0);
    let radius = logarithm.times((-2.0).into()).map(|x| x.abs().into());
    let angle = f64::from(fraction(low) as f32 * TAU as f32);
    let cosine = Span::around(angle.cos(), 4.0 * ULP);
    Cell::Float(radius.call(f64::sqrt, 0.0).times(cosine).either_zero())
}

pub(super) fn fold_in<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let seeds = b.operand(&[DataType::I64], 0..=3);
    let dtype = b.dice.pick(INTEGERS);
    let data = b.within(dtype, &seeds.shape());
    let tensor = seeds.tensor.fold_in(data.tensor);
    combine(tensor, DataType::I64, [&seeds, &data], |[seed, data]| {
        let block = seed.whole().zip(data.whole()).map(|(a, b)| threefry(a, b));
        let join = |[high, low]: [u32; 2]| (i64::from(high) << 32 | i64::from(low)).into();
        block.map_or(Cell::any(DataType::I64), join)
    })
}

pub(super) fn random<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let seeds = match b.dice.rng.bool() {
        true => b.leaf(DataType::I64, &[]),
        false => b.operand(&[DataType::I64], 0..=2),
    };
    let drawn = b.operand(NUMBERS, 0..=4).shape();
    let shape = [seeds.shape(), drawn.clone()].concat();
    b.fits(&shape, 1).then_some(())?;
    let (tensor, of_block): (_, fn([u32; 2]) -> Cell) = match b.dice.rng.u32(..3) {
        0 => (seeds.tensor.random_bits(dims(&drawn)), |[high, low]| {
            i64::from(high ^ low).into()
        }),
        1 => (seeds.tensor.random_uniform(dims(&drawn)), |[high, low]| {
            Cell::Float(fraction(high ^ low).into())
        }),
        _ => (seeds.tensor.random_normal(dims(&drawn)), normal),
    };
    let dtype = tensor.data_type();
    Some(Value::new(tensor, dtype, false, |run| {
        let count: usize = sizes(&drawn, run).iter().product();
        Host::from_fn(&sizes(&shape, run), |i| {
            let seed = seeds.host[run].values[i / count].whole();
            let block = seed.map(|seed| threefry(seed, (i % count) as i64));
            block.map_or(Cell::any(dtype), of_block)
        })
    }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn threefry_gives_the_known_answer() {
        let block = super::threefry(0x1319_8a2e_0370_7344, 0x243f_6a88_85a3_08d3);
        assert_eq!(block, [0xc492_3a9c, 0x483d_f7a0]);
    }
}
