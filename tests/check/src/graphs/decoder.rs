//! Pieces of a language model's layer: products with few rows, and what comes before and after them.
//! The compiler generates such products, and joins all that into their launch.

use xpu_codegen::DataType;

use super::{
    attention::cache_options,
    builder::{Axis, Builder, Extent, FLOATS, Value},
    indexing::indices,
    pointwise::{ACTIVATIONS, ADD, MULTIPLY, SUBTRACT, epilogue},
    quantized::Matrix,
    reductions::Reduction,
    state::{any_version, find, leaf_or_state},
    views::transposed,
};

/// Most caches have this many slots, so that products meet in the same one.
const SLOTS: usize = 9;

fn last_axis(x: &Value<'_>) -> Axis {
    (x.rank() - 1, -1)
}

/// The length of a row, if it is fixed.
fn columns(x: &Value<'_>) -> Option<usize> {
    x.shape().last()?.dim.fixed()
}

/// The axes before a row: mostly at most 8 rows in all, and sometimes a few more.
fn rows<'g>(b: &mut Builder<'g>) -> Vec<Extent<'g>> {
    let at = [&[1, 1, 1, 2, 3, 4][..], &[1, 1, 2, 4, 5, 7, 8, 9]].map(|counts| b.dice.pick(counts));
    // With fixed rows, a generated product meets the other symbols.
    let count = if b.dice.rng.bool() {
        at[0].into()
    } else {
        b.extent_at(at)
    };
    match b.dice.rng.u32(..6) {
        0 => vec![1.into(), count],
        1 => vec![count, 1.into()],
        2 if count.at.iter().all(|&count| count <= 4) => vec![2.into(), count],
        _ => vec![count],
    }
}

/// The length of a dot product: mostly whole blocks of 32.
fn depth(b: &mut Builder<'_>) -> usize {
    match (b.dice.tiny, !b.regular && b.dice.rng.bool()) {
        (true, true) => b.dice.size(40),
        (true, false) => b.dice.pick(&[32, 32, 64]),
        (false, true) => b.dice.size(600),
        (false, false) => {
            32 * b
                .dice
                .pick(&[1, 2, 3, 4, 4, 8, 8, 9, 16, 18, 32, 33, 64, 144])
        }
    }
}

/// The left factor, before any norm: an earlier result, new rows, or embeddings.
fn activations<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let block = if b.regular { 32 } else { 1 };
    let suits = |x: &Value<'g>| {
        let rows = Extent::product(&x.shape()[..x.rank().saturating_sub(1)]);
        let is_matrix = x.rank() >= 2
            && columns(x).is_some_and(|k| (1..5000).contains(&k) && k.is_multiple_of(block));
        x.dtype.is_float() && is_matrix && rows.at.iter().all(|&rows| rows <= 12)
    };
    if !b.results.is_empty()
        && !b.dice.one_in(3)
        && let Some(x) = b.earlier(suits)
    {
        return Some(x);
    }
    let (dtype, rows, k) = (b.dice.pick(&FLOATS), rows(b), depth(b));
    Some(match b.dice.rng.u32(..10) {
        0 => {
            let tokens = indices(b, 5.into(), &rows);
            b.leaf(dtype, &[5.into(), k.into()]).gather((0, 0), &tokens)
        }
        1 => {
            let tokens = indices(b, 5.into(), &rows);
            Matrix::new(b, 5.into(), k)?
                .gather(&tokens)
                .dequantize(dtype)
        }
        // Rows that are not contiguous, or start off a vector.
        2 => {
            let (before, after) = (b.dice.pick(&[0, 1, 8, 32]), b.dice.pick(&[0, 3, 8]));
            let wide = b.leaf(dtype, &[rows, vec![(before + k + after).into()]].concat());
            wide.slice(last_axis(&wide), before, (before + k).into(), 1)
        }
        3 => transposed(&b.leaf(dtype, &[k.into(), rows[0]]), 0, 1),
        _ => leaf_or_state(b, dtype, &[rows, vec![k.into()]].concat()),
    })
}

fn norm<'g>(b: &mut Builder<'g>, x: &Value<'g>) -> Value<'g> {
    let row = &x.shape()[x.rank() - 1..];
    let scale = leaf_or_state(b, x.dtype, row);
    let shift = b.dice.one_in(4).then(|| b.leaf(x.dtype, row));
    x.norm(&scale, shift.as_ref(), 1e-5)
}

/// A residual, a norm, an activation, a gate or a cast, or several of them.
fn prologue<'g>(b: &mut Builder<'g>, mut x: Value<'g>) -> Option<Value<'g>> {
    for _ in 0..b.dice.pick(&[0, 1, 1, 1, 2, 3]) {
        b.pass(&x);
        x = match b.dice.rng.u32(..10) {
            0..=3 => norm(b, &x),
            4 => x.apply(b.dice.pick(&ACTIVATIONS))?,
            5 => x.calculate(MULTIPLY, &b.within(x.dtype, &x.shape()))?,
            6 | 7 => x.calculate(ADD, &leaf_or_state(b, x.dtype, &x.shape()))?,
            8 => x.cast(b.dice.pick(&FLOATS)),
            _ => {
                let largest = x.abs()?.reduce(Reduction::Max, &[x.rank() - 1], true);
                x.calculate(SUBTRACT, &largest)?
            }
        };
    }
    b.pass(&x);
    Some(x)
}

/// `x` times new weights with `n` rows.
fn linear<'g>(b: &mut Builder<'g>, x: &Value<'g>, n: usize) -> Option<Value<'g>> {
    let k = columns(x)?;
    let weights = match b.dice.rng.u32(..12) {
        0..=4 => return Some(x.quantized_matmul(&Matrix::new(b, n.into(), k)?)),
        // Some rows of a larger matrix, as of fused weights.
        5 => {
            let first = b.dice.pick(&[1, 3, 4]);
            let all = b.leaf(x.dtype, &[(first + n + 1).into(), k.into()]);
            all.slice((0, 0), first, (first + n).into(), 1)
        }
        6 => {
            let dtype = b.dice.pick(&FLOATS);
            b.leaf(dtype, &[n.into(), k.into()]).cast(x.dtype)
        }
        // Some columns of a wider one.
        7 => {
            let margins = &[0, 8, 32, 1, 2][..if b.regular { 3 } else { 5 }];
            let (before, after) = (b.dice.pick(margins), b.dice.pick(margins));
            let all = b.leaf(x.dtype, &[n.into(), (before + k + after).into()]);
            all.slice((1, 1), before, (before + k).into(), 1)
        }
        8 => {
            let shape = [n.into(), k.into()];
            let earlier = b.earlier(|other| other.dtype == x.dtype && other.shape() == shape);
            earlier.unwrap_or_else(|| leaf_or_state(b, x.dtype, &shape))
        }
        9 if b.dice.one_in(4) => b.leaf(x.dtype, &[k.into()]).expand(&[n.into(), k.into()]),
        _ => b.leaf(x.dtype, &[n.into(), k.into()]),
    };
    x.matmul(&transposed(&weights, 0, 1))
}

/// Splits the rows of `x` into heads of `width`.
fn heads<'g>(x: &Value<'g>, width: usize) -> Option<Value<'g>> {
    let count = columns(x).filter(|n| n.is_multiple_of(width))? / width;
    Some(x.reshape(&[&x.shape()[..x.rank() - 1], &[count.into(), width.into()]].concat()))
}

/// A rotary embedding of each head of `x`: of its halves, of neighbouring pairs, or of its start.
fn rotate<'g>(b: &mut Builder<'g>, x: &Value<'g>) -> Option<Value<'g>> {
    let (axis, width) = (
        last_axis(x),
        columns(x).filter(|width| width.is_multiple_of(2))?,
    );
    let (kind, mut angles) = (b.dice.rng.u32(..6), x.shape());
    let half = if kind == 0 {
        width.div_ceil(4)
    } else {
        width / 2
    };
    angles.splice(axis.0 - 1.., [1.into(), half.into()]);
    let [cos, sin] = [(); 2].map(|()| b.leaf(x.dtype, &angles));
    let [first, second] = match kind {
        1 => [0, 1].map(|start| x.slice(axis, start, width.into(), 2)),
        _ => [0, half].map(|start| x.slice(axis, start, (start + half).into(), 1)),
    };
    if kind == 2 {
        // As `transformers` writes it.
        let [cos, sin] = [&cos, &sin].map(|half| Value::concat(b.graph, &[half, half], axis));
        let turned = Value::concat(b.graph, &[&second.neg()?, &first], axis);
        return (x.calculate(MULTIPLY, &cos)?).calculate(ADD, &turned.calculate(MULTIPLY, &sin)?);
    }
    let times = |a: &Value<'g>, b: &Value<'g>| a.calculate(MULTIPLY, b);
    let real = times(&first, &cos)?.calculate(SUBTRACT, &times(&second, &sin)?)?;
    let imaginary = times(&first, &sin)?.calculate(ADD, &times(&second, &cos)?)?;
    if kind == 1 {
        let [real, imaginary] =
            [real, imaginary].map(|x| x.reshape(&[x.shape(), vec![1.into()]].concat()));
        return Some(
            Value::concat(b.graph, &[&real, &imaginary], last_axis(&real)).reshape(&x.shape()),
        );
    }
    let rest = x.slice(axis, 2 * half, width.into(), 1);
    Some(Value::concat(
        b.graph,
        &[&real, &imaginary, &rest][..2 + usize::from(kind == 0)],
        axis,
    ))
}

/// Writes the rows of `x` to a state, mostly a new one, whose first axis is slots. The last `kept` axes stay.
fn cache<'g>(b: &mut Builder<'g>, x: &Value<'g>, kept: usize, slots: Extent<'g>) -> Value<'g> {
    let shape = x.shape();
    let (rows, row) = shape.split_at(x.rank() - kept);
    let x = if b.dice.one_in(6) {
        x.cast(b.dice.pick(&FLOATS))
    } else {
        x.clone()
    };
    let whole = [&[slots], row].concat();
    let state = find(b, x.dtype, &whole).filter(|_| b.dice.one_in(3));
    let state = state.unwrap_or_else(|| b.state(x.dtype, &whole));
    let (old, count) = (any_version(b, state), Extent::product(rows));
    let room = slots
        .least()
        .checked_sub(count.at.into_iter().fold(0, usize::max));
    let written = match room.filter(|_| b.dice.one_in(4)) {
        Some(room) => {
            let at = [(); 2].map(|()| b.dice.rng.usize(..=room));
            old.with_slice(
                (0, 0),
                b.extent_at(at),
                &x.reshape(&[&[count], row].concat()),
            )
        }
        None => {
            let (indices, adds) = (indices(b, slots, rows), b.dice.one_in(10));
            old.scatter((0, 0), &indices, &x, adds)
        }
    };
    b.states[state].versions.push(written.clone());
    written
}

/// What may follow one product.
fn follow<'g>(b: &mut Builder<'g>, mut y: Value<'g>, width: usize) -> Option<Value<'g>> {
    for _ in 0..b.dice.pick(&[0, 1, 1, 2, 3]) {
        b.pass(&y);
        let (axis, n) = (last_axis(&y), columns(&y)?);
        y = match b.dice.rng.u32(..16) {
            0 | 1 => epilogue(b, y)?,
            2 => y.calculate(ADD, &leaf_or_state(b, y.dtype, &[n.into()]))?,
            3 => y.calculate(ADD, &b.within(y.dtype, &y.shape()))?,
            4 => y.cast(DataType::F32),
            5 => {
                let [start, end] = [(); 2].map(|()| b.dice.rng.usize(..n));
                y.slice(
                    axis,
                    start.min(end),
                    (start.max(end) + 1).into(),
                    b.dice.pick(&[1, 1, 2]),
                )
            }
            // A gate whose two halves come from one matrix.
            6 if n >= 2 => {
                let [gate, up] =
                    [0, n / 2].map(|start| y.slice(axis, start, (start + n / 2).into(), 1));
                gate.apply(b.dice.pick(&ACTIVATIONS))?
                    .calculate(MULTIPLY, &up)?
            }
            7 => heads(&y, width).map_or(y.clone(), |heads| norm(b, &heads).reshape(&y.shape())),
            8 if b.dice.rng.bool() => return Some(y.position(axis, true)),
            8 => return Some(transposed(&y, axis.0 - 1, axis.0)),
            // Rows of a cache, which this launch or another may overwrite.
            9 => {
                let (table, slots) = ([SLOTS.into(), n.into()], &y.shape()[..axis.0]);
                let rows =
                    leaf_or_state(b, y.dtype, &table).gather((0, 0), &indices(b, table[0], slots));
                y.calculate(ADD, &rows)?
            }
            // A second reader.
            10 => {
                let part = y.slice(axis, b.dice.rng.usize(..n), n.into(), 1);
                let other = epilogue(b, part)?;
                b.keep(other);
                y.slice(axis, 0, b.dice.rng.usize(1..=n).into(), 1)
            }
            // Each element meets one of another column, or of another row.
            11 => {
                let along = b.dice.pick(&[axis.0, axis.0, axis.0 - 1]);
                let (along, size) = ((along, along as isize), y.shape()[along]);
                let cut = b.dice.rng.usize(..=size.least());
                let parts = [
                    y.slice(along, cut, size, 1),
                    y.slice(along, 0, cut.into(), 1),
                ];
                y.calculate(SUBTRACT, &Value::concat(b.graph, &parts.each_ref(), along))?
            }
            _ => match heads(&y, width).and_then(|heads| rotate(b, &heads)) {
                Some(rotated) => rotated.reshape(&y.shape()),
                None => y,
            },
        };
    }
    if b.dice.one_in(4) {
        b.pass(&y);
        let slots = if b.dice.one_in(4) {
            b.extent(12)
        } else {
            SLOTS.into()
        };
        return Some(cache(b, &y, 1, slots));
    }
    Some(y)
}

fn head_width(b: &mut Builder<'_>) -> usize {
    b.dice.pick(if b.dice.tiny {
        &[2, 4, 8]
    } else {
        &[2, 6, 16, 32, 32, 64]
    })
}

/// The length of a product's rows: mostly whole heads, and less after a long dot product.
fn outputs(b: &mut Builder<'_>, x: &Value<'_>, width: usize) -> Option<usize> {
    let most = if b.dice.tiny {
        12
    } else {
        (60_000 / columns(x)?).min(b.dice.pick(&[100, 300, 2_000]))
    };
    Some(match b.dice.one_in(4) {
        true => b.dice.size(most),
        false => width * b.dice.size(most / width),
    })
}

/// Several products of one input, each with what follows it.
pub(super) fn products<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (residual, width) = (activations(b)?, head_width(b));
    let x = prologue(b, residual.clone())?;
    let (mut results, mut usual) = (Vec::new(), outputs(b, &x, width)?);
    for _ in 0..b.dice.pick(&[1, 1, 2, 3, 4]) {
        let adds_residual = columns(&x)? <= 256 && x.dtype == residual.dtype && b.dice.one_in(4);
        if !b.dice.one_in(3) {
            usual = outputs(b, &x, width)?;
        }
        let n = if adds_residual { columns(&x)? } else { usual };
        let mut y = linear(b, &x, n)?;
        if adds_residual {
            y = residual.calculate(ADD, &y)?;
        } else if b.dice.one_in(4) {
            y = (y.apply(b.dice.pick(&ACTIVATIONS))?).calculate(MULTIPLY, &linear(b, &x, n)?)?;
        }
        // Side by side with the last product, as for one output of several matrices.
        let is_like = |last: &mut Value<'g>| (last.dtype, last.shape()) == (y.dtype, y.shape());
        if b.dice.one_in(5)
            && let Some(last) = results.pop_if(is_like)
        {
            y = Value::concat(b.graph, &[&last, &y], last_axis(&y));
        }
        results.push(follow(b, y, width)?);
    }
    let last = results.pop();
    results.into_iter().for_each(|result| b.keep(result));
    last
}

/// Queries, keys and values of one input, and attention over the caches that the last two join.
pub(super) fn attention<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (x, width) = (activations(b)?, head_width(b));
    let x = prologue(b, x)?;
    let (groups, sharing) = (b.dice.pick(&[1, 2]), b.dice.pick(&[1, 2, 3]));
    (columns(&x)? * width * groups * sharing <= 100_000).then_some(())?;
    let norms_heads = b.dice.one_in(3);
    let mut project = |count: usize, is_rotated: bool| {
        let mut y = linear(b, &x, count * width)?;
        if b.dice.one_in(4) {
            y = y.calculate(ADD, &b.leaf(y.dtype, &[(count * width).into()]))?;
        }
        y = heads(&y, width)?;
        if is_rotated && norms_heads {
            y = norm(b, &y);
        }
        if is_rotated { rotate(b, &y) } else { Some(y) }
    };
    let (q, k, v) = (
        project(groups * sharing, true)?,
        project(groups, true)?,
        project(groups, false)?,
    );

    let tokens = Extent::product(&x.shape()[..x.rank() - 1]);
    let paged = b.dice.rng.bool();
    let (pages, page_size) = (if paged { b.extent(4) } else { 1.into() }, b.extent(16));
    let in_heads = |x: &Value<'g>, outer: [Extent<'g>; 2]| {
        transposed(
            &x.reshape(&[&outer, &x.shape()[x.rank() - 2..]].concat()),
            1,
            2,
        )
    };
    let [k, v] = [k, v].map(|new| {
        let written = cache(b, &new, 2, Extent::product(&[pages, page_size])).cast(q.dtype);
        in_heads(&written, [pages, page_size])
    });
    let is_batch = paged && b.dice.rng.bool();
    let q = in_heads(
        &q,
        if is_batch {
            [tokens, 1.into()]
        } else {
            [1.into(), tokens]
        },
    );
    let options = cache_options(b, q.shape()[0], &k.shape(), paged);
    let attended = transposed(&q.attention([&k, &v], &options), 1, 2);
    Some(attended.reshape(&[tokens, (groups * sharing * width).into()]))
}

/// Tensors whose rows have one length, each with a statistic of its rows, and most then written to a
/// cache. The compiler joins such a write to the kernel before it.
pub(super) fn normed_rows<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let width = b.dice.size(if b.dice.tiny { 16 } else { 300 });
    let (tokens, mut heads) = (rows(b), b.dice.size(if b.dice.tiny { 3 } else { 8 }));
    let mut last = None;
    for _ in 0..b.dice.pick(&[2, 2, 3]) {
        let (dtype, shape) = (
            b.dice.pick(&FLOATS),
            [&tokens[..], &[heads.into(), width.into()]].concat(),
        );
        let x = leaf_or_state(b, dtype, &shape);
        let y = match b.dice.rng.u32(..6) {
            0 => x.reduce(Reduction::Sum, &[x.rank() - 1], true),
            1 => x.calculate(SUBTRACT, &x.reduce(Reduction::Max, &[x.rank() - 1], true))?,
            2 | 3 => norm(b, &x),
            _ => {
                let normed = norm(b, &x);
                rotate(b, &normed).unwrap_or(normed)
            }
        };
        let y = match b.dice.one_in(4) == last.is_none() {
            true => {
                let slots = b.extent(12);
                cache(b, &y, 2, slots)
            }
            false => y,
        };
        last.replace(y)
            .into_iter()
            .for_each(|earlier| b.keep(earlier));
        heads = b.dice.rng.usize(1..=heads + 1);
    }
    last
}
