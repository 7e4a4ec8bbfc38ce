//! Writes small ONNX files from a line of text for each node.

use prost::encoding::{WireType, encode_key, encode_varint};
use xpu_onnx::{Compiled, Device, Element, Inputs, Model};
use xpu_tests::Result;

pub(crate) const FLOAT: i64 = 1;
pub(crate) const INT64: i64 = 7;
pub(crate) const BOOL: i64 = 9;
pub(crate) const DOUBLE: i64 = 11;

/// A protobuf message.
#[derive(Clone, Default)]
pub(crate) struct Message(pub Vec<u8>);

impl Message {
    pub(crate) fn number(mut self, tag: u32, number: i64) -> Self {
        encode_key(tag, WireType::Varint, &mut self.0);
        encode_varint(number as u64, &mut self.0);
        self
    }

    pub(crate) fn bytes(mut self, tag: u32, bytes: impl AsRef<[u8]>) -> Self {
        encode_key(tag, WireType::LengthDelimited, &mut self.0);
        encode_varint(bytes.as_ref().len() as u64, &mut self.0);
        self.0.extend(bytes.as_ref());
        self
    }

    fn float(mut self, tag: u32, number: f32) -> Self {
        encode_key(tag, WireType::ThirtyTwoBit, &mut self.0);
        self.0.extend(number.to_le_bytes());
        self
    }

    fn all<T: AsRef<[u8]>>(self, tag: u32, items: impl IntoIterator<Item = T>) -> Self {
        (items.into_iter()).fold(self, |message, item| message.bytes(tag, item))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A `TensorProto` without data.
pub(crate) fn header(name: &str, code: i64, shape: &[i64]) -> Message {
    let message = Message::default().bytes(8, name).number(2, code);
    (shape.iter()).fold(message, |message, &size| message.number(1, size))
}

pub(crate) fn floats(name: &str, shape: &[i64], values: &[f32]) -> Message {
    header(name, FLOAT, shape).bytes(9, bytemuck::cast_slice(values))
}

/// `3`, `0.5`, `[1,2]` or `[0.5]` as a tensor of that name.
fn literal(text: &str) -> Message {
    let items = list(text.trim_matches(['[', ']']));
    let shape = Vec::from_iter(text.starts_with('[').then_some(items.len() as i64));
    if text.contains('.') {
        let values: Vec<f32> = items.iter().map(|item| item.parse().unwrap()).collect();
        return floats(text, &shape, &values);
    }
    (items.iter()).fold(header(text, INT64, &shape), |all, item| {
        all.number(7, item.parse().unwrap())
    })
}

fn list(text: &str) -> Vec<&str> {
    text.split(',').filter(|item| !item.is_empty()).collect()
}

/// `axis=1`, `alpha=0.5`, `perm=[1,0]`, `mode=edge` or `names=[a,b]`; in a function, `alpha=@slope`.
pub(crate) fn attribute(text: &str) -> Message {
    let (name, value) = text.split_once('=').unwrap();
    let message = Message::default().bytes(1, name);
    match (value.parse(), value.parse(), value.strip_prefix('@')) {
        (Ok(number), ..) => message.number(3, number).number(20, 2),
        (_, Ok(number), _) => message.float(2, number).number(20, 1),
        (.., Some(reference)) => message.bytes(21, reference),
        _ if value.starts_with('[') && value.contains(char::is_alphabetic) => {
            (message.number(20, 8)).all(9, list(value.trim_matches(['[', ']'])))
        }
        _ if value.starts_with('[') => (list(value.trim_matches(['[', ']'])).iter())
            .fold(message.number(20, 7), |all, item| {
                all.number(8, item.parse().unwrap())
            }),
        _ => message.bytes(4, value).number(20, 3),
    }
}

fn port(name: &str, code: i64, shape: &str) -> Message {
    let dimension = |size: &str| match size.parse() {
        Ok(size) => Message::default().number(1, size),
        Err(_) => Message::default().bytes(2, size),
    };
    let shape = Message::default().all(1, list(shape).into_iter().map(dimension));
    let tensor = Message::default().number(1, code).bytes(2, shape);
    (Message::default().bytes(1, name)).bytes(2, Message::default().bytes(1, tensor))
}

/// A graph, or a function's body.
#[derive(Clone, Default)]
pub(crate) struct Net {
    graph: Message,
    nodes: Vec<Message>,
    functions: Vec<Message>,
    opset: Option<i64>,
}

impl Net {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// `shape` is such as `batch,3`.
    pub(crate) fn input(mut self, name: &str, code: i64, shape: &str) -> Self {
        self.graph = self.graph.bytes(11, port(name, code, shape));
        self
    }

    pub(crate) fn typed_output(mut self, name: &str, code: i64, shape: &str) -> Self {
        self.graph = self.graph.bytes(12, port(name, code, shape));
        self
    }

    /// Names with commas between.
    pub(crate) fn outputs(mut self, names: &str) -> Self {
        let ports = list(names)
            .into_iter()
            .map(|name| Message::default().bytes(1, name));
        self.graph = self.graph.all(12, ports);
        self
    }

    pub(crate) fn initializer(mut self, tensor: Message) -> Self {
        self.graph = self.graph.bytes(5, tensor);
        self
    }

    pub(crate) fn opset(mut self, opset: i64) -> Self {
        self.opset = Some(opset);
        self
    }

    /// Nodes such as `a,b = Split x [1,2] axis=1`, with `;` between. An input may be a [literal], or
    /// `_` if it is left out. An operator `local.Name` is a [function](Self::function).
    pub(crate) fn nodes(self, text: &str) -> Self {
        text.split(';')
            .fold(self, |net, line| net.holding(line, &[]))
    }

    /// A node that has graphs as attributes.
    pub(crate) fn holding(mut self, line: &str, graphs: &[(&str, Self)]) -> Self {
        let (outputs, rest) = line.trim().split_once(" = ").unwrap();
        let mut words = rest.split_whitespace();
        let operator = words.next().unwrap();
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let mut node = Message::default()
            .all(2, list(outputs))
            .bytes(4, operator)
            .bytes(7, domain);
        for word in words {
            node = match word.as_bytes()[0] {
                _ if word.contains('=') => node.bytes(5, attribute(word)),
                b'_' => node.bytes(1, ""),
                b'0'..=b'9' | b'-' | b'[' => {
                    let name = format!("{outputs}.{}", self.nodes.len());
                    let value = Message::default()
                        .bytes(1, "value")
                        .bytes(5, literal(word))
                        .number(20, 4);
                    let constant = Message::default().bytes(2, &name).bytes(4, "Constant");
                    self.nodes.push(constant.bytes(5, value));
                    node.bytes(1, name)
                }
                _ => node.bytes(1, word),
            };
        }
        let graph = |(name, net): &(&str, Self)| {
            Message::default()
                .bytes(1, name)
                .bytes(6, net.graph())
                .number(20, 5)
        };
        self.nodes.push(node.all(5, graphs.iter().map(graph)));
        self
    }

    /// Defines `local.NAME`, from `x` to `y`. `defaults` are [attribute]s.
    pub(crate) fn function(mut self, name: &str, nodes: &str, defaults: &[&str]) -> Self {
        let head = Message::default()
            .bytes(1, name)
            .bytes(10, "local")
            .bytes(4, "x")
            .bytes(5, "y");
        let function = head.all(7, Self::new().nodes(nodes).nodes);
        self.functions
            .push(function.all(11, defaults.iter().map(|own| attribute(own))));
        self
    }

    fn graph(&self) -> Message {
        self.graph.clone().all(1, &self.nodes)
    }

    pub(crate) fn file(&self) -> Vec<u8> {
        let standard = Message::default().number(2, self.opset.unwrap_or(21));
        let local = Message::default().bytes(1, "local").number(2, 1);
        let model = Message::default().number(1, 10).all(8, [standard, local]);
        model.all(25, &self.functions).bytes(7, self.graph()).0
    }

    pub(crate) fn load(&self) -> xpu_onnx::Result<Model> {
        Model::from_bytes(self.file())
    }

    pub(crate) fn compile(&self, device: &Device) -> xpu_onnx::Result<Compiled> {
        self.load()?.compile(device)
    }
}

/// Runs a model from `x` to `y`, and gives the shape and the elements of that.
pub(crate) fn y_of<X: Element, Y: Element>(
    model: &Compiled,
    x: &[X],
    shape: &[usize],
) -> Result<(Vec<usize>, Vec<Y>)> {
    let outputs = model.run(&Inputs::new().slice("x", x, shape))?;
    Ok((outputs.get("y")?.shape().into(), outputs.to_vec("y")?))
}

/// 0, 1, 2 and so on.
pub(crate) fn counting(len: usize) -> Vec<f32> {
    (0..len).map(|position| position as f32).collect()
}

#[track_caller]
pub(crate) fn assert_fails<T>(
    result: xpu_onnx::Result<T>,
    kind: xpu_onnx::ErrorKind,
    parts: &[&str],
) {
    let Err(error) = result else {
        panic!("it did not fail with {parts:?}");
    };
    let has_all = parts.iter().all(|part| error.to_string().contains(part));
    assert!(
        error.kind() == kind && has_all,
        "{:?}: {error}",
        error.kind()
    );
}
