//! Operators that make a tensor from nothing but a shape or a few numbers.

use std::sync::Arc;

use xpu_codegen::{DataType, Dim, Integer, Tensor};

use super::operator::{Operator, tensor, value};
use super::shapes::given_shape;
use super::support::{on_axis, pick, positions, wide};
use crate::assumptions::evaluate;
use crate::elements::to_float;
use crate::error::ensure;
use crate::program::Slot;
use crate::trace::{Call, Evaluate, MAX_ON_HOST, Scalar, Traced, Value, resolve_axis, wrapped};

pub(super) const OPERATORS: &[Operator] = &[
    tensor("Bernoulli", "dtype seed", bernoulli),
    value("ConstantOfShape", "value", constant_of_shape),
    tensor("EyeLike", "dtype k", eye),
    tensor("Multinomial", "dtype sample_size seed", multinomial),
    tensor("OneHot", "axis", one_hot),
    tensor("RandomNormal", "dtype mean scale seed shape", normal),
    tensor("RandomNormalLike", "dtype mean scale seed", normal),
    tensor("RandomUniform", "dtype high low seed shape", uniform),
    tensor("RandomUniformLike", "dtype high low seed", uniform),
    value("Range", "stash_type=1", range),
];

fn constant_of_shape<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let zero = || Value::host(DataType::F32, &[], vec![Scalar::Float(0.0)]);
    let element = n.reshaped(&n.small_tensor("value")?.unwrap_or_else(zero), &[])?;
    n.expanded(&element, &n.sizes(&given_shape(n, 0)?)?)
}

fn eye<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let shape = n.dims::<2>(0)?;
    let diagonal = positions(n, &shape, 1) - positions(n, &shape, 0);
    Ok(diagonal
        .eq(n.int("k", 0)?)
        .cast(n.data_type("dtype")?.unwrap_or(n.value(0)?.dtype)))
}

fn range<'g>(n: &Call<'g>) -> Traced<Value<'g>> {
    let dtype = n.value(0)?.dtype;
    if dtype.is_float() {
        let len = float_range_length(n)?;
        let [start, step] = [n.tensor(0)?, n.tensor(2)?].map(|own| wide(own).reshape(()));
        return Ok((n.graph.arange(len).cast(DataType::F32) * step + start)
            .cast(dtype)
            .into());
    }
    let (start, end, step) = (n.integer(0)?, n.integer(1)?, n.integer(2)?);
    let len = n.size(n.max(n.steps_between(start, end, step)?, 0)?)?;
    Ok(match len.fixed() {
        Some(len @ ..=MAX_ON_HOST) => {
            let elements = (0..len as i64).map(|position| Scalar::Integer(start + step * position));
            Value::host(dtype, &[len], elements.collect())
        }
        _ => (n.graph.arange(len) * step + start).cast(dtype).into(),
    })
}

/// The host divides, since an `F32` quotient can round down to a whole number and lose an element.
fn float_range_length<'g>(n: &Call<'g>) -> Traced<Dim<'g>> {
    let mut is_fixed = true;
    let mut operand = |position| -> Traced<Evaluate> {
        let known = n.value(position)?.on_host().map(|(_, elements)| elements);
        is_fixed &= matches!(known, Some([Scalar::Float(_)]));
        Ok(match known {
            Some(&[Scalar::Float(number)]) => Arc::new(move |_| Some(number)),
            Some([Scalar::Real(real)]) => real.evaluate.clone(),
            _ => {
                let bits = wide(n.reshape(n.tensor(position)?, &[])?).bitcast(DataType::U32);
                let bits = n.read_back(bits)?.formula();
                Arc::new(move |symbols| evaluate(&bits, symbols).map(to_float))
            }
        })
    };
    let (start, end, step) = (operand(0)?, operand(1)?, operand(2)?);
    let length = move |own: &_| {
        let steps = f64::from(end(own)? - start(own)?) / f64::from(step(own)?);
        steps.is_finite().then(|| steps.ceil().max(0.0) as i64)
    };
    match length(&Default::default()).filter(|_| is_fixed) {
        Some(len) => n.size(len),
        None => n.size(n.derive(&n.node.name, Arc::new(length))?),
    }
}

fn one_hot<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let depth = match n.value(1)?.dtype.is_float() {
        true => Integer::from(n.floats(1)?.first().map_or(0, |&depth| depth as i64)),
        false => n.integer(1)?,
    };
    let (depth, indices) = (n.size(depth)?, n.tensor(0)?);
    let (rank, values) = (indices.rank() + 1, n.reshape(n.tensor(2)?, &[2.into()])?);
    let axis = resolve_axis(n.int("axis", -1)?, rank)?;
    let classes = on_axis(n.graph.arange(depth), axis, rank);
    let indices = match n.node.opset {
        ..11 => indices.cast(DataType::I64),
        _ => wrapped(indices, depth),
    };
    let is_hot = indices.unsqueeze(axis as isize).eq(classes);
    Ok(is_hot.select(pick(values, 0, 1), pick(values, 0, 0)))
}

/// Differs from node to node and from run to run. With the attribute `seed`, it repeats in every
/// process.
fn seed<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let seeds = n.on_device(&n.get(Slot::SEEDS)?)?;
    let own = n
        .node
        .outputs
        .iter()
        .flatten()
        .next()
        .map_or(0, |slot| slot.0);
    let base = match n.optional_float("seed")? {
        Some(seed) => n.graph.full(seed.to_bits(), DataType::I64, ()),
        None => pick(seeds, 0, 0),
    };
    Ok(base.fold_in((pick(seeds, 0, 1) << 24) + own))
}

/// The type and shape of a random tensor, from the attributes or else the input.
fn drawn<'g>(n: &Call<'g>) -> Traced<(DataType, Vec<Dim<'g>>)> {
    let (dtype, shape) = match n.ints("shape")? {
        Some(sizes) => (
            DataType::F32,
            sizes
                .iter()
                .map(|&size| n.size(size))
                .collect::<Traced<_>>()?,
        ),
        None => (n.value(0)?.dtype, n.value(0)?.shape.clone()),
    };
    Ok((n.data_type("dtype")?.unwrap_or(dtype), shape))
}

fn normal<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (dtype, shape) = drawn(n)?;
    Ok(
        (seed(n)?.random_normal(shape) * n.float("scale", 1.0)? + n.float("mean", 0.0)?)
            .cast(dtype),
    )
}

fn uniform<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let ((dtype, shape), low) = (drawn(n)?, n.float("low", 0.0)?);
    Ok((seed(n)?.random_uniform(shape) * (n.float("high", 1.0)? - low) + low).cast(dtype))
}

fn bernoulli<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (dtype, shape) = drawn(n)?;
    Ok(seed(n)?
        .random_uniform(shape)
        .lt(wide(n.tensor(0)?))
        .cast(dtype))
}

/// With Gumbel noise on the logits, each class is the largest as often as its probability says.
fn multinomial<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let ([rows, classes], samples) = (n.dims(0)?, n.positive("sample_size", Some(1))?);
    let dtype = n.data_type("dtype")?.unwrap_or(DataType::I32);
    ensure!(dtype.is_integer(), "its dtype is {dtype}, not an integer");
    let uniform = seed(n)?
        .random_uniform((rows, samples, classes))
        .maximum(f32::MIN_POSITIVE);
    Ok((wide(n.tensor(0)?).unsqueeze(1) - (-uniform.log()).log())
        .argmax(-1)
        .cast(dtype))
}
