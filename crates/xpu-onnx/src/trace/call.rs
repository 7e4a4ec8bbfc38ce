//! One node as its operator's function sees it: inputs and attributes, each with its checks.

use std::rc::Rc;

use xpu_codegen::{DataType, Dim, Integer, Tensor};

use super::context::{Context, small_constant};
use super::scalar::Scalar;
use super::sizes::{Stop, Traced};
use super::value::{MAX_ON_HOST, Source, Value};
use crate::elements;
use crate::error::{ensure, error};
use crate::held::not_a_tensor;
use crate::program::{Attribute, Node};

/// The largest window, stride, count of heads or the like. Two can be multiplied without overflow.
const MAX_SETTING: i64 = 1 << 30;

pub(crate) struct Call<'g> {
    pub context: Rc<Context<'g>>,
    pub node: &'g Node,
    pub inputs: Vec<Option<Value<'g>>>,
}

impl<'g> std::ops::Deref for Call<'g> {
    type Target = Context<'g>;

    fn deref(&self) -> &Context<'g> {
        &self.context
    }
}

/// An axis that may count from the end, as one that does not.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Traced<usize> {
    let count = rank as i64;
    ensure!(
        (-count..count).contains(&axis),
        "axis {axis} is out of range for {rank} axes"
    );
    Ok(axis.rem_euclid(count) as usize)
}

fn invalid(message: String) -> Stop {
    error!(InvalidModel, "{message}").into()
}

/// The inputs.
impl<'g> Call<'g> {
    pub(crate) fn has(&self, position: usize) -> bool {
        matches!(self.inputs.get(position), Some(Some(_)))
    }

    /// Whether the node has the output at this position.
    pub(crate) fn gives(&self, position: usize) -> bool {
        matches!(self.node.outputs.get(position), Some(Some(_)))
    }

    /// A tensor or a sequence.
    pub(crate) fn any(&self, position: usize) -> Traced<&Value<'g>> {
        (self.inputs.get(position).and_then(Option::as_ref))
            .ok_or_else(|| invalid(format!("input {position} is missing")))
    }

    pub(crate) fn value(&self, position: usize) -> Traced<&Value<'g>> {
        match self.any(position)? {
            value if matches!(value.source, Source::Sequence(_)) => Err(not_a_tensor().into()),
            value => Ok(value),
        }
    }

    pub(crate) fn values(&self) -> Traced<Vec<Value<'g>>> {
        let positions = 0..self.inputs.len().max(1);
        positions
            .map(|position| self.value(position).cloned())
            .collect()
    }

    pub(crate) fn tensor(&self, position: usize) -> Traced<Tensor<'g>> {
        self.on_device(self.value(position)?)
    }

    pub(crate) fn optional(&self, position: usize) -> Traced<Option<Tensor<'g>>> {
        self.has(position)
            .then(|| self.tensor(position))
            .transpose()
    }

    /// The first `N` inputs, which broadcast.
    pub(crate) fn operands<const N: usize>(&self) -> Traced<[Tensor<'g>; N]> {
        let mut all = [self.tensor(0)?; N];
        for (position, tensor) in all.iter_mut().enumerate() {
            *tensor = self.tensor(position)?;
        }
        self.broadcast(all)
    }

    /// The shape of an input that must have `N` axes.
    pub(crate) fn dims<const N: usize>(&self, position: usize) -> Traced<[Dim<'g>; N]> {
        let shape = &self.value(position)?.shape;
        shape[..].try_into().map_err(|_| {
            let shape = self.show_shape(shape);
            invalid(format!(
                "input {position} has shape {shape}, but needs {N} axes"
            ))
        })
    }

    /// The shape of an input that must have at least `rank` axes.
    pub(crate) fn shape(&self, position: usize, rank: usize) -> Traced<Vec<Dim<'g>>> {
        let shape = &self.value(position)?.shape;
        ensure!(
            shape.len() >= rank,
            "input {position} has shape {}, but needs at least {rank} axes",
            self.show_shape(shape)
        );
        Ok(shape.clone())
    }

    /// An input's elements, which the host needs.
    pub(crate) fn integers(&self, position: usize) -> Traced<Vec<Integer<'g>>> {
        let value = self.value(position)?;
        ensure!(
            !value.dtype.is_float(),
            "input {position} is {}, not integers",
            value.dtype
        );
        Ok(self
            .elements(value)?
            .iter()
            .filter_map(Scalar::integer)
            .collect())
    }

    pub(crate) fn integer(&self, position: usize) -> Traced<Integer<'g>> {
        match self.integers(position)?[..] {
            [only] => Ok(only),
            _ => Err(invalid(format!("input {position} must have one element"))),
        }
    }

    /// An input's elements as numbers. A run with others needs another graph.
    pub(crate) fn floats(&self, position: usize) -> Traced<Vec<f32>> {
        let fix = |element| match element {
            Scalar::Float(number) => Ok(number),
            Scalar::Integer(number) => Ok(self.fix(number)? as f32),
            Scalar::Real(real) => {
                let bits = move |own: &_| (real.evaluate)(own).map(elements::of_float);
                let bits = self.derive("float", std::sync::Arc::new(bits))?;
                Ok(elements::to_float(self.fix(bits)?))
            }
        };
        self.elements(self.value(position)?)?
            .into_iter()
            .map(fix)
            .collect()
    }

    /// A list that older opsets have as an attribute, and newer ones as an input.
    pub(crate) fn list(&self, name: &str, position: usize) -> Traced<Option<Vec<Integer<'g>>>> {
        match self.ints(name)? {
            Some(numbers) => Ok(Some(numbers.iter().map(|&own| own.into()).collect())),
            None => self
                .has(position)
                .then(|| self.integers(position))
                .transpose(),
        }
    }

    /// The [list](Self::list) `axes`, resolved for `rank` axes.
    pub(crate) fn axes(&self, position: usize, rank: usize) -> Traced<Option<Vec<usize>>> {
        let Some(given) = self.list("axes", position)? else {
            return Ok(None);
        };
        let mut axes = Vec::new();
        for axis in given {
            let axis = resolve_axis(self.fix(axis)?, rank)?;
            ensure!(!axes.contains(&axis), "axis {axis} is named twice");
            axes.push(axis);
        }
        Ok(Some(axes))
    }
}

/// Defines the reader of one kind of attribute, which gives `None` if the node lacks it.
macro_rules! attribute {
    ($method:ident, $variant:ident, $kind:literal, $type:ty, $read:expr) => {
        pub(crate) fn $method(&self, name: &str) -> Traced<Option<$type>> {
            match self.node.attribute(name) {
                None => Ok(None),
                Some(Attribute::$variant(value)) => Ok(Some($read(value))),
                Some(_) => Err(invalid(format!("attribute {name} must be {}", $kind))),
            }
        }
    };
}

/// The attributes.
impl<'g> Call<'g> {
    attribute!(optional_int, Int, "an integer", i64, i64::clone);
    attribute!(optional_float, Float, "a float", f32, f32::clone);
    attribute!(optional_text, Text, "a string", &'g str, String::as_str);
    attribute!(ints, Ints, "integers", &'g [i64], Vec::as_slice);
    attribute!(float_list, Floats, "floats", &'g [f32], Vec::as_slice);
    attribute!(texts, Texts, "strings", &'g [String], Vec::as_slice);

    pub(crate) fn int(&self, name: &str, default: i64) -> Traced<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> Traced<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub(crate) fn float(&self, name: &str, default: f32) -> Traced<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub(crate) fn text(&self, name: &str, default: &'static str) -> Traced<&'g str> {
        Ok(self.optional_text(name)?.unwrap_or(default))
    }

    /// The attribute `axis`, resolved for `rank` axes.
    pub(crate) fn axis(&self, default: i64, rank: usize) -> Traced<usize> {
        resolve_axis(self.int("axis", default)?, rank)
    }

    /// A count of at least 1. Without a default it is required.
    pub(crate) fn positive(&self, name: &str, default: Option<usize>) -> Traced<usize> {
        match (self.optional_int(name)?, default) {
            (Some(count @ 1..=MAX_SETTING), _) => Ok(count as usize),
            (Some(count), _) => Err(invalid(format!(
                "{name} is {count}, not 1 to {MAX_SETTING}"
            ))),
            (None, Some(default)) => Ok(default),
            (None, None) => Err(invalid(format!("attribute {name} is missing"))),
        }
    }

    /// `len` counts, none of which is below the default.
    pub(crate) fn counts(&self, name: &str, len: usize, default: usize) -> Traced<Vec<usize>> {
        let Some(given) = self.ints(name)? else {
            return Ok(vec![default; len]);
        };
        ensure!(
            given.len() == len
                && given
                    .iter()
                    .all(|own| (default as i64..=MAX_SETTING).contains(own)),
            "{name} must be {len} numbers from {default} to {MAX_SETTING}"
        );
        Ok(given.iter().map(|&own| own as usize).collect())
    }

    /// The type that an attribute names, unless it is absent or 0.
    pub(crate) fn data_type(&self, name: &str) -> Traced<Option<DataType>> {
        let code = self.optional_int(name)?.filter(|&code| code != 0);
        Ok(code.map(elements::data_type).transpose()?)
    }

    pub(crate) fn small_tensor(&self, name: &str) -> Traced<Option<Value<'g>>> {
        match self.node.attribute(name) {
            None => Ok(None),
            Some(Attribute::Tensor(Err(refusal))) => Err(refusal.clone().into()),
            Some(Attribute::Tensor(Ok(weight))) if weight.len() <= MAX_ON_HOST => {
                Ok(Some(small_constant(weight)?))
            }
            Some(_) => Err(invalid(format!("attribute {name} must be a small tensor"))),
        }
    }
}
