//! Tiny ONNX files, written field by field.

use prost::encoding::{bytes, int64};

pub(crate) const FLOAT: i64 = 1;
pub(crate) const BOOL: i64 = 9;

/// A protobuf message. The numbers of its fields are those of `onnx.proto`.
#[derive(Default)]
pub(crate) struct Fields(Vec<u8>);

impl Fields {
    fn number(mut self, tag: u32, value: i64) -> Self {
        int64::encode(tag, &value, &mut self.0);
        self
    }

    fn with(mut self, tag: u32, value: impl AsRef<[u8]>) -> Self {
        bytes::encode(tag, &value.as_ref().to_vec(), &mut self.0);
        self
    }
}

impl AsRef<[u8]> for Fields {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn fields() -> Fields {
    Fields::default()
}

/// Each of `shape` is a number or a name.
fn port(name: &str, element: i64, shape: &[&str]) -> Fields {
    let shape = shape
        .iter()
        .fold(fields(), |shape, size| match size.parse() {
            Ok(size) => shape.with(1, fields().number(1, size)),
            Err(_) => shape.with(1, fields().with(2, size)),
        });
    let tensor = fields().number(1, element).with(2, shape);
    fields().with(1, name).with(2, fields().with(1, tensor))
}

fn node(operator: &str, inputs: &[&str], output: &str) -> Fields {
    let node = (inputs.iter()).fold(fields(), |node, name| node.with(1, name));
    node.with(2, output).with(4, operator)
}

fn initializer(name: &str, element: i64, len: i64, data: &[u8]) -> Fields {
    let tensor = fields().number(1, len).number(2, element);
    tensor.with(8, name).with(9, data)
}

fn model(graph: Fields) -> Vec<u8> {
    let entry = fields().with(1, "licence").with(2, "MIT");
    let model = fields().number(1, 8).with(8, fields().number(2, 17));
    model.with(7, graph).with(14, entry).0
}

/// `sum = x + [10, 20]` and `square = x * x`, for `x: f32[batch, 2]`.
pub(crate) fn sum_and_square() -> Vec<u8> {
    let bias = bytemuck::bytes_of(&[10f32, 20.0]);
    let graph = fields()
        .with(1, node("Add", &["x", "bias"], "sum"))
        .with(1, node("Mul", &["x", "x"], "square"))
        .with(5, initializer("bias", FLOAT, 2, bias))
        .with(11, port("x", FLOAT, &["batch", "2"]))
        .with(12, port("sum", FLOAT, &["batch", "2"]))
        .with(12, port("square", FLOAT, &["batch", "2"]));
    model(graph)
}

/// `y = operator(x)`, for `x: element[rows, columns]`.
pub(crate) fn unary(operator: &str, element: i64) -> Vec<u8> {
    let graph = fields()
        .with(1, node(operator, &["x"], "y"))
        .with(11, port("x", element, &["rows", "columns"]))
        .with(12, port("y", element, &["a", "b"]));
    model(graph)
}

/// `y = x @ x`, for `x: f32[2, 2]`.
pub(crate) fn product() -> Vec<u8> {
    let graph = fields()
        .with(1, node("MatMul", &["x", "x"], "y"))
        .with(11, port("x", FLOAT, &["2", "2"]))
        .with(12, port("y", FLOAT, &["2", "2"]));
    model(graph)
}

/// No input, and an output `y` of `Bool`s that has these bytes in the file.
pub(crate) fn flags(bytes: &[u8]) -> Vec<u8> {
    let graph = fields()
        .with(1, node("Identity", &["flags"], "y"))
        .with(5, initializer("flags", BOOL, bytes.len() as i64, bytes))
        .with(12, port("y", BOOL, &["n"]));
    model(graph)
}
