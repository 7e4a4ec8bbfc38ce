//! Reductions and layers over rows of up to tens of millions of elements.
//!
//! The graph makes such a row by repeating a short one. The device works through all of it, while
//! the interpreter needs only the short row and the number of repeats.

use super::{
    builder::{Builder, FLOATS, Host, Value, dims, each_run},
    cell::Cell,
    layers::{map_rows, rms_row, softmax_row, standardised_row},
    reductions::{mean, reduce},
    span::Span,
};

const EPSILON: f32 = 1e-5;

/// One step among others, which is mostly short enough to be quick.
pub(super) fn any_length<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&FLOATS, 1..=6);
    let elements = b.dice.pick(&[1 << 17, 1 << 17, 1 << 20, 1 << 22, 1 << 25]);
    over_repeats(b, &x, elements)
}

/// A new operand, with one or two rows of 30 to 60 million elements between them.
pub(super) fn longest<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let dtype = b.dice.pick(&FLOATS);
    let shape = [b.dice.pick(&[1, 2]), b.dice.pick(&[1, 2])].map(Into::into);
    let x = b.leaf(dtype, &shape);
    over_repeats(b, &x, 60_000_000)
}

/// Repeats `x` along an axis until it has from half of `elements` to all, and works along that.
fn over_repeats<'g>(b: &mut Builder<'g>, x: &Value<'g>, elements: usize) -> Option<Value<'g>> {
    let ((axis, _), shape) = (b.axis(x.rank())?, x.shape());
    let elements = if b.dice.tiny { 2000 } else { elements };
    let size = |host: &Host| host.dims.iter().map(|&size| size.max(1)).product::<usize>();
    let most = elements / x.host.iter().map(size).max()?;
    if most < 2 {
        return None;
    }
    let at = each_run(|_| b.dice.rng.usize(most / 2..=most));
    let repeats = b.extent_at(at);
    let (along, period) = (axis as isize, shape[axis].dim);
    let mut expanded = dims(&shape);
    expanded.insert(axis, repeats.dim);
    let mut joined = dims(&shape);
    joined[axis] = repeats.dim * period;
    let long = x.tensor.unsqueeze(along).expand(expanded).reshape(joined);

    let reduced = |tensor, of_row: &dyn Fn(Vec<Span>, usize) -> Span| {
        Value::new(tensor, x.dtype, x.unrounded, |run| {
            reduce(&x.host[run], &[axis], |row| {
                let row = row.iter().map(|cell| cell.span()).collect();
                Cell::Float(of_row(row, repeats.at[run]))
            })
        })
    };
    // Every repeat has the same results, so the first is enough to compare.
    let mapped = |tensor: xpu_codegen::Tensor<'g>, of_row: &dyn Fn(&[Span], usize) -> Vec<Span>| {
        Value::new(tensor.slice(along, 0, period), x.dtype, false, |run| {
            map_rows(&x.host[run], axis, |row| of_row(row, repeats.at[run]))
        })
    };
    let softmax = |log| move |row: &[Span], repeats| softmax_row(row, repeats, log);
    // Norms work along the last axis.
    let swap = |tensor: xpu_codegen::Tensor<'g>| tensor.transpose(along, -1);
    Some(match b.dice.rng.u32(..8) {
        0 | 1 => reduced(long.sum_keepdim(along), &|row, n| Span::sum(row, n)),
        2 | 3 => reduced(long.mean_keepdim(along), &|row, repeats| {
            let count = row.len() * repeats;
            mean(Span::sum(row, repeats), count)
        }),
        4 => mapped(long.softmax(along), &softmax(false)),
        5 => mapped(long.log_softmax(along), &softmax(true)),
        6 => mapped(swap(swap(long).rms_norm(1.0, EPSILON)), &|row, repeats| {
            rms_row(row, repeats, EPSILON)
        }),
        _ => mapped(
            swap(swap(long).layer_norm(1.0, 0.0, EPSILON)),
            &|row, repeats| standardised_row(row, repeats, EPSILON),
        ),
    })
}
