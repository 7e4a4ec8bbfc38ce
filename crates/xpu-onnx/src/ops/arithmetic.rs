//! Arithmetic, logic and conversions, element by element.

use xpu_codegen::{DataType, Tensor, bf16, f16};

use super::operator::{Operator, tensor, value};
use super::support::wide;
use crate::error::error;
use crate::trace::{Call, Scalar, Traced, Value};

pub(super) const OPERATORS: &[Operator] = &[
    tensor("Abs", "", |n| Ok(n.tensor(0)?.abs())),
    tensor("Acos", "", |n| Ok(n.tensor(0)?.acos())),
    tensor("Acosh", "", |n| Ok(n.tensor(0)?.acosh())),
    tensor("Add", "", |n| n.operands().map(|[a, b]| a + b)),
    tensor("And", "", |n| n.operands().map(|[a, b]| a & b)),
    tensor("Asin", "", |n| Ok(n.tensor(0)?.asin())),
    tensor("Asinh", "", |n| Ok(n.tensor(0)?.asinh())),
    tensor("Atan", "", |n| Ok(n.tensor(0)?.atan())),
    tensor("Atanh", "", |n| Ok(n.tensor(0)?.atanh())),
    tensor("BitCast", "to", bit_cast),
    tensor("BitShift", "direction=LEFT|RIGHT", shift),
    tensor("BitwiseAnd", "", |n| n.operands().map(|[a, b]| a & b)),
    tensor("BitwiseNot", "", |n| Ok(!n.tensor(0)?)),
    tensor("BitwiseOr", "", |n| n.operands().map(|[a, b]| a | b)),
    tensor("BitwiseXor", "", |n| n.operands().map(|[a, b]| a ^ b)),
    // Their other attributes concern only 8-bit floats.
    value("Cast", "to saturate round_mode", |n| cast(n, target(n)?)).since(6),
    value("CastLike", "saturate round_mode", |n| {
        cast(n, n.value(1)?.dtype)
    }),
    tensor("Ceil", "", |n| Ok(n.tensor(0)?.ceil())),
    tensor("Clip", "min max", clip),
    tensor("Cos", "", |n| Ok(n.tensor(0)?.cos())),
    tensor("Cosh", "", |n| Ok(n.tensor(0)?.cosh())),
    tensor("Div", "", |n| n.operands().map(|[a, b]| a / b)),
    tensor("Equal", "", |n| n.operands().map(|[a, b]| a.eq(b))),
    tensor("Erf", "", erf),
    tensor("Exp", "", |n| Ok(n.tensor(0)?.exp())),
    tensor("Expm1", "", |n| Ok(n.tensor(0)?.expm1())),
    tensor("Floor", "", |n| Ok(n.tensor(0)?.floor())),
    tensor("Greater", "", |n| n.operands().map(|[a, b]| a.gt(b))),
    tensor("GreaterOrEqual", "", |n| n.operands().map(|[a, b]| a.ge(b))),
    tensor("IsInf", "detect_negative detect_positive", is_infinite),
    tensor("IsNaN", "", |n| Ok(n.tensor(0)?.is_nan())),
    tensor("Less", "", |n| n.operands().map(|[a, b]| a.lt(b))),
    tensor("LessOrEqual", "", |n| n.operands().map(|[a, b]| a.le(b))),
    tensor("Log", "", |n| Ok(n.tensor(0)?.log())),
    tensor("Log1p", "", |n| Ok(n.tensor(0)?.log1p())),
    tensor("Max", "", |n| chain(n, |a, b| a.maximum(b))),
    tensor("Mean", "", mean),
    tensor("Min", "", |n| chain(n, |a, b| a.minimum(b))),
    tensor("Mod", "fmod", remainder),
    tensor("Mul", "", |n| n.operands().map(|[a, b]| a * b)),
    tensor("Neg", "", |n| Ok(-n.tensor(0)?)),
    tensor("Not", "", |n| Ok(!n.tensor(0)?)),
    tensor("Or", "", |n| n.operands().map(|[a, b]| a | b)),
    tensor("Pow", "", power),
    tensor("Reciprocal", "", |n| Ok(1.0 / n.tensor(0)?)),
    tensor("Round", "", |n| Ok(n.tensor(0)?.round())),
    tensor("Sign", "", |n| Ok(n.tensor(0)?.sign())),
    tensor("Sin", "", |n| Ok(n.tensor(0)?.sin())),
    tensor("Sinh", "", |n| Ok(n.tensor(0)?.sinh())),
    tensor("Sqrt", "", |n| Ok(n.tensor(0)?.sqrt())),
    tensor("Sub", "", |n| n.operands().map(|[a, b]| a - b)),
    tensor("Sum", "", |n| chain(n, |a, b| a + b)),
    tensor("Tan", "", |n| Ok(n.tensor(0)?.tan())),
    tensor("Tanh", "", |n| Ok(n.tensor(0)?.tanh())),
    tensor("Where", "", |n| {
        n.operands().map(|[is, a, b]| is.select(a, b))
    }),
    tensor("Xor", "", |n| n.operands().map(|[a, b]| a ^ b)),
];

/// Combines any number of inputs.
fn chain<'g>(
    n: &Call<'g>,
    combine: fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>,
) -> Traced<Tensor<'g>> {
    (1..n.inputs.len()).try_fold(n.tensor(0)?, |total, position| {
        let [total, next] = n.broadcast([total, n.tensor(position)?])?;
        Ok(combine(total, next))
    })
}

fn mean<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let sum = chain(n, |a, b| wide(a) + wide(b))?;
    Ok((sum / n.inputs.len()).cast(n.value(0)?.dtype))
}

fn target(n: &Call<'_>) -> Traced<DataType> {
    Ok(n.data_type("to")?
        .ok_or_else(|| error!(InvalidModel, "attribute to is missing"))?)
}

fn cast<'g>(n: &Call<'g>, to: DataType) -> Traced<Value<'g>> {
    match n.value(0)? {
        same if same.dtype == to => Ok(same.clone()),
        _ => Ok(n.tensor(0)?.cast(to).into()),
    }
}

fn bit_cast<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, to) = (n.tensor(0)?, target(n)?);
    let from = x.data_type();
    crate::error::ensure!(
        from.size_in_bytes() == to.size_in_bytes(),
        "{from} and {to} differ in size"
    );
    let has_bool = from == DataType::Bool || to == DataType::Bool;
    Ok(if has_bool { x.cast(to) } else { x.bitcast(to) })
}

fn shift<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let [x, count] = n.operands()?;
    match n.optional_text("direction")? {
        Some("LEFT") => Ok(x << count),
        Some(_) => Ok(x >> count),
        None => Err(error!(InvalidModel, "attribute direction is missing").into()),
    }
}

/// Before opset 13 it takes integers too.
fn erf<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let x = n.tensor(0)?;
    Ok(match x.data_type().is_integer() {
        true => x.cast(DataType::F32).erf().cast(x.data_type()),
        false => x.erf(),
    })
}

/// A bound that is left out is the type's last finite number, so no infinity gets past it.
fn clip<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let mut x = n.tensor(0)?;
    let dtype = x.data_type();
    let largest = dtype.is_float().then(|| match dtype {
        DataType::F16 => f16::MAX.to_f32(),
        DataType::Bf16 => bf16::MAX.to_f32(),
        _ => f32::MAX,
    });
    let bound = |name, position, default: Option<f32>| -> Traced<Option<Tensor<'g>>> {
        Ok(match (n.optional_float(name)?, n.optional(position)?) {
            (None, Some(own)) => Some(n.reshape(own, &[])?),
            (number, _) => number.or(default).map(|own| n.graph.full(own, dtype, ())),
        })
    };
    x = bound("min", 1, largest.map(|own| -own))?.map_or(x, |low| x.maximum(low));
    Ok(bound("max", 2, largest)?.map_or(x, |high| x.minimum(high)))
}

fn is_infinite<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let x = n.tensor(0)?;
    let negative = x.lt(0) & n.flag("detect_negative", true)?;
    Ok(x.is_infinite() & (negative | (x.gt(0) & n.flag("detect_positive", true)?)))
}

/// Without `fmod`, the result has the sign of the divisor, as in Python.
fn remainder<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let [a, b] = n.operands()?;
    let rest = a % b;
    if n.flag("fmod", false)? {
        return Ok(rest);
    }
    let rest = (rest.ne(0) & (rest.lt(0) ^ b.lt(0))).select(rest + b, rest);
    Ok(match rest.data_type().is_float() {
        // A zero has that sign too.
        true => b.lt(0).select(-rest.abs(), rest.abs()),
        false => rest,
    })
}

fn power<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let [base, exponent] = n.operands()?;
    let dtype = base.data_type();
    let known = match n.value(1)?.on_host() {
        Some((_, [Scalar::Float(number)])) if exponent.rank() <= base.rank() => Some(*number),
        Some((_, [Scalar::Integer(number)])) if exponent.rank() <= base.rank() => {
            number.fixed().map(|own| own as f32)
        }
        _ => None,
    };
    Ok(match known {
        Some(1.0) => base,
        Some(2.0) => base * base,
        Some(3.0) => (wide(base) * wide(base) * wide(base)).cast(dtype),
        _ if dtype.is_float() => float_power(wide(base), exponent).cast(dtype),
        _ if exponent.data_type().is_float() => {
            // `pow` may be a few ulp short of a whole result, which the cast would then round down.
            let (exponent, base) = (wide(exponent), base.cast(DataType::F32));
            let is_whole = exponent.eq(exponent.floor()) & exponent.ge(0);
            let whole = integer_power(base.cast(dtype), exponent.cast(DataType::I64));
            is_whole.select(whole, base.pow(exponent).cast(dtype))
        }
        _ => integer_power(base, exponent.cast(DataType::I64)),
    })
}

/// Of an `F32` base, and an exponent of any type.
fn float_power<'g>(base: Tensor<'g>, exponent: Tensor<'g>) -> Tensor<'g> {
    let rounded = exponent.cast(DataType::F32);
    let power = base.pow(rounded);
    if exponent.data_type().is_float() {
        return power;
    }
    // From 2^24 on every `F32` is even, so the integer has to decide the sign.
    let is_negative = (exponent & 1).ne(0) & base.bitcast(DataType::I32).lt(0);
    is_negative.select(-power.abs(), power)
}

/// By squaring, and wrapping as products do. Only 0, 1 and -1 have a power past 63 that fits.
fn integer_power<'g>(base: Tensor<'g>, exponent: Tensor<'g>) -> Tensor<'g> {
    let bits = exponent.gt(63).select((exponent & 1) + 62, exponent);
    let (mut result, mut square) = ((bits & 1).ne(0).select(base, 1), base);
    for bit in 1..6 {
        square = square * square;
        result = (bits & (1 << bit)).ne(0).select(result * square, result);
    }
    (exponent.lt(0) & base.abs().ne(1)).select(0, result)
}
