//! Shape arithmetic: pointwise operators and reductions whose inputs are all on the host.
//!
//! Whatever is declined here the device computes, and the host reads back if it needs to. So this
//! only saves launches and cuts. Floats fold only where IEEE 754 fixes the result.

use std::sync::Arc;

use xpu_codegen::{DataType, Integer, MAX_ELEMENTS, MAX_RANK, Tensor};

use crate::assumptions::MAX_SYMBOLIC;
use crate::elements;
use crate::trace::{Call, Real, Scalar, Traced, Value};

/// `None` leaves the element to the device.
type Folded<'g> = Traced<Option<Scalar<'g>>>;

const MAX_QUOTIENTS: usize = 200;
const COMPARISONS: [&str; 5] = ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"];

pub(super) fn fold<'g>(n: &Call<'g>) -> Traced<Option<Value<'g>>> {
    let name = n.node.operator.as_str();
    let is_known =
        |input: &Option<Value<'g>>| input.as_ref().is_some_and(|own| own.on_host().is_some());
    if n.inputs.is_empty() || !n.inputs.iter().all(is_known) {
        return Ok(None);
    }
    let dtypes: Vec<DataType> = n.inputs.iter().flatten().map(|own| own.dtype).collect();
    // Each comparison with a symbol is a guard. That suits a shape, but a mask such as
    // `positions < length` would then need a graph for each length.
    let known = || {
        n.inputs
            .iter()
            .flatten()
            .filter_map(Value::on_host)
            .map(|(_, all)| all)
    };
    let compares = COMPARISONS.contains(&name) || matches!(name, "Min" | "Max");
    if compares
        && known().any(|all| all.len() > MAX_RANK)
        && known().flatten().any(|own| own.encoded().is_none())
    {
        return Ok(None);
    }
    match (name, &dtypes[..]) {
        ("Cast", &[from]) => match n.data_type("to")? {
            Some(to) => each(n, 1, to, |own| cast(n, &own[0], from, to)),
            None => Ok(None),
        },
        ("CastLike", &[from, to]) => each(n, 1, to, |own| cast(n, &own[0], from, to)),
        ("Where", &[DataType::Bool, a, b]) if a == b => each(n, 3, a, |own| {
            let Some(condition) = own[0].integer() else {
                return Ok(None);
            };
            Ok(Some(
                own[if n.is_equal(condition, 0)? { 2 } else { 1 }].clone(),
            ))
        }),
        ("Neg" | "Abs" | "Not" | "Floor" | "Ceil" | "Sqrt" | "Reciprocal", &[dtype]) => {
            each(n, 1, dtype, |own| unary(n, name, dtype, &own[0]))
        }
        (_, &[a, b]) if a == b && COMPARISONS.contains(&name) => {
            each(n, 2, DataType::Bool, |own| {
                compare(n, name, &own[0], &own[1])
            })
        }
        ("Add" | "Sub" | "Mul" | "Div" | "Mod" | "Min" | "Max" | "And" | "Or", &[a, b])
            if a == b =>
        {
            each(n, 2, a, |own| binary(n, name, a, &own[0], &own[1]))
        }
        ("Pow", &[DataType::F32, DataType::F32]) => {
            each(n, 2, DataType::F32, |own| Ok(root(n, &own[0], &own[1])))
        }
        ("ReduceProd", &[dtype, ..]) => reduce(n, "Mul", dtype),
        ("ReduceSum", &[dtype, ..]) => reduce(n, "Add", dtype),
        ("ReduceMin", &[dtype, ..]) => reduce(n, "Min", dtype),
        ("ReduceMax", &[dtype, ..]) => reduce(n, "Max", dtype),
        _ => Ok(None),
    }
}

/// Applies `function` to the elements of the first `count` inputs, which broadcast.
fn each<'g>(
    n: &Call<'g>,
    count: usize,
    dtype: DataType,
    function: impl Fn(&[Scalar<'g>]) -> Folded<'g>,
) -> Traced<Option<Value<'g>>> {
    let inputs = &n.values()?[..count];
    let shape = n.common_shape(
        &inputs
            .iter()
            .map(|own| own.shape.clone())
            .collect::<Vec<_>>(),
    )?;
    let whole: Vec<Value<'g>> = inputs
        .iter()
        .map(|own| n.expanded(own, &shape))
        .collect::<Traced<_>>()?;
    let Some(all) = whole.iter().map(Value::on_host).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let element = |position: usize| {
        function(
            &all.iter()
                .map(|(_, own)| own[position].clone())
                .collect::<Vec<_>>(),
        )
    };
    let elements: Option<Vec<_>> = (0..all[0].1.len()).map(element).collect::<Traced<_>>()?;
    Ok(elements.map(|elements| Value::host(dtype, &all[0].0, elements)))
}

/// Over all the elements of a vector of integers.
fn reduce<'g>(n: &Call<'g>, name: &str, dtype: DataType) -> Traced<Option<Value<'g>>> {
    let is_whole = n.value(0)?.rank() == 1 && !n.flag("noop_with_empty_axes", false)?;
    let x = n.value(0)?;
    let (Some((_, [first, rest @ ..])), true) = (x.on_host(), is_whole && dtype.is_integer())
    else {
        return Ok(None);
    };
    n.axes(1, 1)?;
    let mut total = first.clone();
    for element in rest {
        match binary(n, name, dtype, &total, element)? {
            Some(next) => total = next,
            None => return Ok(None),
        }
    }
    let shape = if n.flag("keepdims", true)? {
        &[1][..]
    } else {
        &[]
    };
    Ok(Some(Value::host(dtype, shape, vec![total])))
}

/// The integer as one of `dtype`, unless it depends on symbols and may not fit.
fn narrowed<'g>(n: &Call<'g>, number: Integer<'g>, dtype: DataType) -> Folded<'g> {
    let number = match (number.fixed(), dtype) {
        (_, DataType::Bool) => i64::from(!n.is_equal(number, 0)?).into(),
        (Some(fixed), _) => elements::decode(dtype, &elements::encode(dtype, &[fixed]))[0].into(),
        (None, DataType::I64) if n.is_within(number, MAX_SYMBOLIC as i64)? => number,
        (None, DataType::I32) if n.is_within(number, i32::MAX.into())? => number,
        (None, _) => return Ok(None),
    };
    Ok(Some(Scalar::Integer(number)))
}

fn cast<'g>(n: &Call<'g>, x: &Scalar<'g>, from: DataType, to: DataType) -> Folded<'g> {
    let rounded = |number: f32| {
        let bytes = elements::encode(to, &[elements::of_float(number)]);
        Some(Scalar::decoded(to, elements::decode(to, &bytes)[0]))
    };
    Ok(match (x, to) {
        _ if from == to => Some(x.clone()),
        (Scalar::Integer(number), _) if !to.is_float() => narrowed(n, *number, to)?,
        (Scalar::Integer(number), _) => match number.fixed() {
            Some(fixed) => rounded(fixed as f32),
            None => (to == DataType::F32).then(|| Scalar::Real(Real::of_integer(n.graph, *number))),
        },
        (Scalar::Float(number), _) if to.is_float() => rounded(*number),
        (Scalar::Float(number), DataType::I64) => Some(Scalar::Integer((*number as i64).into())),
        (Scalar::Float(number), DataType::I32) => {
            Some(Scalar::Integer(i64::from(*number as i32).into()))
        }
        (Scalar::Real(real), DataType::I64 | DataType::I32) => {
            let evaluate = real.evaluate.clone();
            let truncate = move |symbols: &_| evaluate(symbols).map(|number| number as i64);
            narrowed(n, n.derive(&n.node.name, Arc::new(truncate))?, to)?
        }
        (Scalar::Float(_) | Scalar::Real(_), _) => None,
    })
}

fn unary<'g>(n: &Call<'g>, name: &str, dtype: DataType, x: &Scalar<'g>) -> Folded<'g> {
    match (name, x.integer(), dtype) {
        ("Not", Some(x), DataType::Bool) => narrowed(n, -x + 1, dtype),
        ("Neg", Some(x), DataType::I64 | DataType::I32) => narrowed(n, -x, dtype),
        ("Abs", Some(x), DataType::I64 | DataType::I32) => {
            narrowed(n, if n.is_negative(x)? { -x } else { x }, dtype)
        }
        ("Neg", _, DataType::F32) => Ok(floats(n, x, x, |x, _| -x, |x, _| -x)),
        ("Abs", _, DataType::F32) => Ok(floats(n, x, x, |x, _| x.abs(), |x, _| x.abs())),
        ("Floor", _, DataType::F32) => Ok(floats(n, x, x, |x, _| x.floor(), |x, _| x.floor())),
        ("Ceil", _, DataType::F32) => Ok(floats(n, x, x, |x, _| x.ceil(), |x, _| x.ceil())),
        ("Sqrt", _, DataType::F32) => Ok(floats(n, x, x, |x, _| x.sqrt(), |x, _| x.sqrt())),
        ("Reciprocal", _, DataType::F32) => Ok(floats(n, x, x, |x, _| 1.0 / x, |x, _| 1.0 / x)),
        _ => Ok(None),
    }
}

/// A power of one half, which is how vision transformers find the side of their grid of patches.
/// A device's `pow` may fall just short of a whole root, and the cast to a size would round it down.
fn root<'g>(n: &Call<'g>, base: &Scalar<'g>, exponent: &Scalar<'g>) -> Option<Scalar<'g>> {
    if !matches!(exponent, Scalar::Float(0.5)) {
        return None;
    }
    // Unlike a square root, the power is 0 at -0, and infinite at minus infinity.
    floats(
        n,
        base,
        base,
        |x, _| {
            if x.is_infinite() {
                x.abs()
            } else {
                x.sqrt().abs()
            }
        },
        |x, _| x.is_infinite().select(x, x.sqrt()).abs(),
    )
}

/// `host` and `device` are the same function of `F32`s.
fn floats<'g>(
    n: &Call<'g>,
    a: &Scalar<'g>,
    b: &Scalar<'g>,
    host: fn(f32, f32) -> f32,
    device: fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>,
) -> Option<Scalar<'g>> {
    if let (Scalar::Float(a), Scalar::Float(b)) = (a, b) {
        return Some(Scalar::Float(host(*a, *b)));
    }
    let real = |own: &Scalar<'g>| match own {
        Scalar::Float(number) => Some(Real::of_float(n.graph, *number)),
        Scalar::Real(real) => Some(real.clone()),
        Scalar::Integer(_) => None,
    };
    real(a)?.combine(&real(b)?, host, device).map(Scalar::Real)
}

fn binary<'g>(
    n: &Call<'g>,
    name: &str,
    dtype: DataType,
    a: &Scalar<'g>,
    b: &Scalar<'g>,
) -> Folded<'g> {
    let (Some(a), Some(b)) = (a.integer(), b.integer()) else {
        return Ok(match (name, dtype) {
            ("Add", DataType::F32) => floats(n, a, b, |a, b| a + b, |a, b| a + b),
            ("Sub", DataType::F32) => floats(n, a, b, |a, b| a - b, |a, b| a - b),
            ("Mul", DataType::F32) => floats(n, a, b, |a, b| a * b, |a, b| a * b),
            ("Div", DataType::F32) => floats(n, a, b, |a, b| a / b, |a, b| a / b),
            _ => None,
        });
    };
    let is_huge = |own: Integer<'_>| {
        own.fixed()
            .is_some_and(|own| own.unsigned_abs() > MAX_ELEMENTS as u64 >> 16)
    };
    let is_symbolic = a.fixed().is_none() || b.fixed().is_none();
    if is_symbolic && matches!(name, "Div" | "Mod") {
        n.quotients.update(|count| count + 1);
        // A chain of quotients is one long expression, which each guard would have to copy.
        if n.quotients.get() > MAX_QUOTIENTS && a.div_exact(b).is_none() {
            return Ok(None);
        }
    }
    let towards_zero = || match n.is_negative(a)? == n.is_negative(b)? {
        true => n.div_floor(a, b),
        false => Ok(-n.div_floor(-a, b)?),
    };
    let result = match (name, dtype == DataType::Bool) {
        ("Min", _) | ("And", true) => n.min(a, b)?,
        ("Max", _) | ("Or", true) => n.max(a, b)?,
        (_, true) => return Ok(None),
        ("Add" | "Sub" | "Mul", _) if is_symbolic && (is_huge(a) || is_huge(b)) => return Ok(None),
        ("Add", _) => a + b,
        ("Sub", _) => a - b,
        ("Mul", _) => a * b,
        ("Div" | "Mod", _) if is_huge(a) || is_huge(b) || n.is_equal(b, 0)? => return Ok(None),
        ("Div", _) => towards_zero()?,
        ("Mod", _) if n.flag("fmod", false)? => a - towards_zero()? * b,
        ("Mod", _) => a - n.div_floor(a, b)? * b,
        _ => return Ok(None),
    };
    narrowed(n, result, dtype)
}

fn compare<'g>(n: &Call<'g>, name: &str, a: &Scalar<'g>, b: &Scalar<'g>) -> Folded<'g> {
    let (a, b) = if name.starts_with("Greater") {
        (b, a)
    } else {
        (a, b)
    };
    let holds = match (a, b, name) {
        (Scalar::Integer(a), Scalar::Integer(b), "Equal") => n.is_equal(*a, *b)?,
        (Scalar::Integer(a), Scalar::Integer(b), "Less" | "Greater") => !n.is_at_most(*b, *a)?,
        (Scalar::Integer(a), Scalar::Integer(b), _) => n.is_at_most(*a, *b)?,
        (Scalar::Float(a), Scalar::Float(b), "Equal") => a == b,
        (Scalar::Float(a), Scalar::Float(b), "Less" | "Greater") => a < b,
        (Scalar::Float(a), Scalar::Float(b), _) => a <= b,
        _ => return Ok(None),
    };
    Ok(Some(Scalar::Integer(i64::from(holds).into())))
}
