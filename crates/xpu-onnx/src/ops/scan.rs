//! The nodes that loading puts around the body of a `Scan`.

use xpu_codegen::DataType;

use super::operator::{Operator, value};
use crate::error::ensure;
use crate::trace::{Call, Traced, Value};

pub(super) const OPERATORS: &[Operator] = &[
    value("Scan:item", "axis", item),
    value("Scan:length", "axis", length),
    value("Scan:move", "axis", move_first_axis),
    value("Scan:result", "", result),
];

/// Of one scanned input. The second input is that of the ones before it.
fn length<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let x = n.value(0)?;
    let len = x.shape[n.axis(0, x.rank())?];
    let agree = !n.has(1) || n.must_be_equal(n.integer(1)?, len)?;
    ensure!(agree, "the scanned inputs differ in length");
    Ok(Value::scalar(DataType::I64, len))
}

/// What one pass gets of a scanned input: zeros if that is empty.
fn item<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let x = n.value(0)?;
    let axis = n.axis(0, x.rank())?;
    if !n.is_equal(x.shape[axis], 0)? {
        return n.gathered(x, axis, n.value(1)?);
    }
    let shape = [&x.shape[..axis], &x.shape[axis + 1..]].concat();
    Ok(n.graph.full(0, x.dtype, shape).into())
}

/// Undoes the pass that an empty scan made only to learn its shapes. The inputs are the length, a
/// result of the loop, and if that is a state, its first value.
fn result<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    match (n.is_equal(n.integer(0)?, 0)?, n.has(2)) {
        (false, _) => n.any(1).cloned(),
        (true, true) => n.any(2).cloned(),
        (true, false) => n.sliced(n.value(1)?, 0, 0.into(), 0.into(), 1.into()),
    }
}

fn move_first_axis<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let x = n.value(0)?;
    let mut order: Vec<usize> = (1..x.rank()).collect();
    order.insert(n.axis(0, x.rank())?, 0);
    n.permuted(x, &order)
}
