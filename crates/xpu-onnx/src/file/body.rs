//! The body of a graph or a function, decoded but with its values still known by name.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use prost::bytes::Bytes;

use super::proto::{
    self, AttributeProto, DimensionValue, FunctionProto, GraphProto, NodeProto, ValueInfoProto,
};
use super::tensors::Tensors;
use crate::elements;
use crate::error::{Error, Result, ensure, error, quoted};
use crate::port::{Dimension, Port};
use crate::program::Attribute;
use crate::weight::Constant;

/// How deep graphs and function calls may nest.
pub(super) const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub(super) enum Setting {
    Value(Attribute),
    Graph(Rc<Body>),
    /// In a function, the call's attribute of this name.
    Reference(String),
}

pub(super) struct NamedNode {
    pub name: String,
    /// Empty for the standard one.
    pub domain: String,
    /// With its domain and overload.
    pub operator: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub settings: Vec<(String, Setting)>,
}

impl NamedNode {
    /// Its inputs, and what its graphs take from around them.
    pub(super) fn needs(&self) -> impl Iterator<Item = &String> {
        let graphs = self.settings.iter().filter_map(|(_, own)| match own {
            Setting::Graph(body) => Some(&body.captures),
            Setting::Value(_) | Setting::Reference(_) => None,
        });
        (self.inputs.iter().chain(graphs.flatten())).filter(|name| !name.is_empty())
    }
}

#[derive(Default)]
pub(super) struct Body {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Why the types of some of those are not supported.
    pub refusals: Vec<Error>,
    pub initializers: Vec<(String, Constant)>,
    pub nodes: Vec<NamedNode>,
    /// The names that it uses but does not define.
    pub captures: Vec<String>,
}

pub(super) struct Function {
    pub body: Body,
    pub defaults: Vec<(String, Setting)>,
    pub opsets: HashMap<String, i64>,
}

pub(super) fn domain_name(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

fn operator_name(domain: &str, name: &str, overload: &str) -> String {
    let parts = [domain_name(domain), name, overload].into_iter();
    let parts: Vec<&str> = parts.filter(|part| !part.is_empty()).collect();
    parts.join(".")
}

pub(super) fn opsets(imports: &[proto::OperatorSetId]) -> HashMap<String, i64> {
    let entry = |own: &proto::OperatorSetId| (domain_name(&own.domain).into(), own.version);
    imports.iter().map(entry).collect()
}

/// Decodes bodies, and refuses a file with too many parts before it has decoded them.
pub(super) struct Decoder {
    pub tensors: Tensors,
    pub parts_left: usize,
}

impl Decoder {
    fn count(&mut self, parts: usize) -> Result<()> {
        self.parts_left = (self.parts_left.checked_sub(parts))
            .ok_or_else(|| error!(TooLarge, "it has too many nodes, tensors and attributes"))?;
        Ok(())
    }

    pub(super) fn graph(&mut self, message: &Bytes, depth: usize) -> Result<Body> {
        ensure!(
            depth <= MAX_DEPTH,
            TooLarge,
            "its graphs nest more than {MAX_DEPTH} deep"
        );
        let graph: GraphProto = proto::decode(message)?;
        self.count(graph.initializer.len() + graph.input.len() + graph.output.len())?;
        ensure!(
            graph.sparse_initializer.is_empty(),
            Unsupported,
            "sparse initializers are not supported"
        );
        let mut body = Body::default();
        for message in &graph.initializer {
            body.initializers.push(self.tensors.read(message)?);
        }
        // Old files list their initializers among the inputs too.
        let given: HashSet<&String> = body.initializers.iter().map(|(name, _)| name).collect();
        for (role, messages, ports) in [
            ("input", &graph.input, &mut body.inputs),
            ("output", &graph.output, &mut body.outputs),
        ] {
            for message in messages {
                let (port, refusal) = port(message)?;
                if role == "output" || !given.contains(&port.name) {
                    let place = format!("{role} {}", quoted(&port.name));
                    (body.refusals).extend(refusal.map(|refusal| refusal.within(place)));
                    ports.push(port);
                }
            }
        }
        body.nodes = self.nodes(&graph.node, depth)?;
        body.captures = captures(&body);
        Ok(body)
    }

    /// The function, and the operator that calls it.
    pub(super) fn function(&mut self, message: &Bytes) -> Result<(String, Function)> {
        let function: FunctionProto = proto::decode(message)?;
        self.count(1 + function.input.len() + function.output.len())?;
        let untyped = |name| Port {
            name,
            dtype: None,
            shape: None,
        };
        let operator = operator_name(&function.domain, &function.name, &function.overload);
        let function = Function {
            defaults: self.settings(&function.attribute_proto, 0)?,
            opsets: opsets(&function.opset_import),
            body: Body {
                nodes: self.nodes(&function.node, 0)?,
                inputs: function.input.into_iter().map(untyped).collect(),
                outputs: function.output.into_iter().map(untyped).collect(),
                ..Body::default()
            },
        };
        Ok((operator, function))
    }

    fn nodes(&mut self, messages: &[Bytes], depth: usize) -> Result<Vec<NamedNode>> {
        self.count(messages.len())?;
        let decode = |message| {
            let node: NodeProto = proto::decode(message)?;
            let names = [&node.name].into_iter().chain(&node.output);
            let name = names.into_iter().find(|name| !name.is_empty());
            let name = name.cloned().unwrap_or_default();
            let settings = self.settings(&node.attribute, depth);
            Ok(NamedNode {
                settings: settings.map_err(|error| match depth {
                    0 => error.within(format!("node {}", quoted(&name))),
                    _ => error,
                })?,
                name,
                domain: domain_name(&node.domain).into(),
                operator: operator_name(&node.domain, &node.op_type, &node.overload),
                inputs: node.input,
                outputs: node.output,
            })
        };
        messages.iter().map(decode).collect()
    }

    fn settings(&mut self, messages: &[Bytes], depth: usize) -> Result<Vec<(String, Setting)>> {
        self.count(messages.len())?;
        let decode = |message| {
            let own: AttributeProto = proto::decode(message)?;
            let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
            let setting = match (own.kind, &own.g) {
                _ if !own.ref_attr_name.is_empty() => Setting::Reference(own.ref_attr_name),
                (5, Some(graph)) => Setting::Graph(Rc::new(self.graph(graph, depth + 1)?)),
                (kind, _) => Setting::Value(match kind {
                    1 => Attribute::Float(own.f),
                    2 => Attribute::Int(own.i),
                    3 => Attribute::Text(text(&own.s)),
                    4 => Attribute::Tensor(self.tensors.read(&own.t)?.1),
                    6 => Attribute::Floats(own.floats),
                    7 => Attribute::Ints(own.ints),
                    8 => Attribute::Texts(own.strings.iter().map(text).collect()),
                    _ => Attribute::Other,
                }),
            };
            Ok((own.name, setting))
        };
        messages.iter().map(decode).collect()
    }
}

/// The port, and why its type is not supported if it is not.
fn port(message: &Bytes) -> Result<(Port, Option<Error>)> {
    let ValueInfoProto { name, kind } = proto::decode(message)?;
    let (dtype, shape) = match kind.map(|kind| kind.tensor_type) {
        None => (None, None),
        Some(None) => (Some(Err(error!(Unsupported, "it is not a tensor"))), None),
        Some(Some(tensor)) => {
            let code = Some(tensor.elem_type).filter(|&code| code != 0);
            (
                code.map(|code| elements::data_type(code.into())),
                tensor.shape,
            )
        }
    };
    let dimension = |own: proto::DimensionProto| match own.value {
        // Some exporters write -1 for a size that they do not know.
        Some(DimensionValue::Fixed(size)) => {
            size.try_into().map_or(Dimension::Unknown, Dimension::Fixed)
        }
        Some(DimensionValue::Named(name)) if !name.is_empty() => Dimension::Named(name),
        _ => Dimension::Unknown,
    };
    let port = Port {
        name,
        dtype: dtype.clone().and_then(Result::ok),
        shape: shape.map(|shape| shape.dim.into_iter().map(dimension).collect()),
    };
    Ok((port, dtype.and_then(Result::err)))
}

fn captures(body: &Body) -> Vec<String> {
    let mut known: HashSet<&String> = body.inputs.iter().map(|port| &port.name).collect();
    known.extend(body.initializers.iter().map(|(name, _)| name));
    known.extend(body.nodes.iter().flat_map(|node| &node.outputs));
    let used = body.nodes.iter().flat_map(NamedNode::needs);
    let used = used.chain(body.outputs.iter().map(|port| &port.name));
    used.filter(|name| known.insert(name)).cloned().collect()
}
