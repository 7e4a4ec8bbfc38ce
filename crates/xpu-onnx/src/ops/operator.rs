//! One row of the table of operators.

use xpu_codegen::Tensor;

use crate::trace::{Call, Traced, Value};

/// The function that writes a node into the graph, by what it gives.
#[derive(Clone, Copy)]
pub(super) enum Import {
    Tensor(for<'g> fn(&Call<'g>) -> Traced<Tensor<'g>>),
    Value(for<'g> fn(&Call<'g>) -> Traced<Value<'g>>),
    Several(for<'g> fn(&Call<'g>) -> Traced<Vec<Value<'g>>>),
}

pub(super) struct Operator {
    /// With its domain, unless that is the standard one. A name with a colon is a part of another
    /// operator, which no file has.
    pub name: &'static str,
    /// The attributes that it understands, with spaces between. `mode=a|b` allows only those values.
    pub attributes: &'static str,
    /// The oldest opset in which it has this meaning.
    pub since: i64,
    pub import: Import,
}

/// An operator whose result the device computes.
pub(super) const fn tensor(
    name: &'static str,
    attributes: &'static str,
    import: for<'g> fn(&Call<'g>) -> Traced<Tensor<'g>>,
) -> Operator {
    Operator::new(name, attributes, Import::Tensor(import))
}

/// One whose result may also be on the host, or a sequence.
pub(super) const fn value(
    name: &'static str,
    attributes: &'static str,
    import: for<'g> fn(&Call<'g>) -> Traced<Value<'g>>,
) -> Operator {
    Operator::new(name, attributes, Import::Value(import))
}

/// One with several results.
pub(super) const fn several(
    name: &'static str,
    attributes: &'static str,
    import: for<'g> fn(&Call<'g>) -> Traced<Vec<Value<'g>>>,
) -> Operator {
    Operator::new(name, attributes, Import::Several(import))
}

impl Operator {
    const fn new(name: &'static str, attributes: &'static str, import: Import) -> Self {
        Self {
            name,
            attributes,
            since: 1,
            import,
        }
    }

    pub(super) const fn since(mut self, opset: i64) -> Self {
        self.since = opset;
        self
    }
}

/// The results of [`several`], if the device computes them all.
pub(super) fn results<'g>(all: impl IntoIterator<Item = Tensor<'g>>) -> Traced<Vec<Value<'g>>> {
    Ok(all.into_iter().map(Value::from).collect())
}
