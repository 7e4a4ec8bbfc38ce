//! Turns bodies into instructions, inlining the functions and graphs that their nodes hold.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use xpu_codegen::DataType;

use super::body::{self, Body, Decoder, Function, MAX_DEPTH, NamedNode, Setting};
use super::builder::{Builder, MAX_NODES, Scope};
use super::control::Control;
use super::order::order;
use super::proto::ModelProto;
use super::tensors::Tensors;
use crate::elements::of_float;
use crate::error::{Result, ensure, error, quoted};
use crate::program::{Attribute, Instruction, Node, Program, Slot};
use crate::weight::{Constant, Weight};

pub(super) fn program(model: &ModelProto, tensors: Tensors) -> Result<Program> {
    let Some(graph) = &model.graph else {
        return Err(error!(
            InvalidModel,
            "it has no graph, so it is cut off or not ONNX"
        ));
    };
    let opsets = body::opsets(&model.opset_import);
    ensure!(
        !opsets.is_empty(),
        "it names no opset, so it is cut off or not ONNX"
    );
    let mut decoder = Decoder {
        tensors,
        parts_left: 8 * MAX_NODES,
    };
    let mut functions = HashMap::new();
    for message in &model.functions {
        let (operator, function) = decoder.function(message)?;
        functions.insert(operator, Rc::new(function));
    }
    let body = decoder.graph(graph, 0)?;
    ensure!(!body.outputs.is_empty(), "its graph has no output");
    let mut names = HashSet::new();
    for port in &body.inputs {
        ensure!(
            names.insert(&port.name),
            "two inputs are named {}",
            quoted(&port.name)
        );
    }

    let mut builder = Builder::new(functions);
    let inputs: Vec<Slot> = body
        .inputs
        .iter()
        .map(|port| builder.slot(&port.name))
        .collect();
    let scope = Scope {
        values: HashMap::new(),
        outer: None,
        opsets: &opsets,
        arguments: &HashMap::new(),
        depth: 0,
    };
    let output_slots = builder.subgraph(&body, &inputs, &scope)?;
    let mut program = Program {
        inputs: body.inputs,
        input_slots: inputs,
        outputs: body.outputs,
        output_slots,
        ..builder.program
    };
    let read = program.instructions.iter().flat_map(Instruction::reads);
    let read: HashSet<Slot> = read.chain(program.output_slots.iter().copied()).collect();
    let of_tensors = builder
        .refused
        .into_iter()
        .filter(|(slot, _)| read.contains(slot));
    let found = body
        .refusals
        .into_iter()
        .chain(of_tensors.map(|(_, refusal)| refusal));
    program.refusals.splice(0..0, found);
    program.find_last_uses();
    Ok(program)
}

impl Builder {
    fn subgraph(&mut self, body: &Body, inputs: &[Slot], outer: &Scope<'_>) -> Result<Vec<Slot>> {
        let (taken, given) = (body.inputs.len(), inputs.len());
        ensure!(
            taken == given,
            "its graph takes {taken} inputs, but is given {given}"
        );
        let scope = Scope {
            values: HashMap::new(),
            outer: Some(outer),
            depth: outer.depth + 1,
            ..*outer
        };
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        self.body(body, &inputs, scope)
    }

    fn call(
        &mut self,
        function: &Function,
        inputs: &[Option<Slot>],
        settings: Vec<(&str, Setting)>,
        caller: &Scope<'_>,
    ) -> Result<Vec<Slot>> {
        ensure!(
            inputs.len() <= function.body.inputs.len(),
            "it has too many inputs"
        );
        let captures = |(_, own): &(_, Setting)| matches!(own, Setting::Graph(body) if !body.captures.is_empty());
        ensure!(
            !settings.iter().any(captures),
            Unsupported,
            "a function's attribute is a graph that uses the values around it"
        );
        let defaults = function.defaults.iter();
        let bytes = defaults
            .clone()
            .map(|(name, own)| name.len() + size_of_setting(own));
        self.spend(
            0,
            bytes.sum::<usize>() + 64 * (caller.opsets.len() + function.opsets.len()),
        )?;
        let defaults = defaults.map(|(name, own)| (name.as_str(), own.clone()));
        let mut opsets = caller.opsets.clone();
        opsets.extend(function.opsets.clone());
        let scope = Scope {
            values: HashMap::new(),
            outer: None,
            opsets: &opsets,
            arguments: &defaults.chain(settings).collect(),
            depth: caller.depth + 1,
        };
        self.body(&function.body, inputs, scope)
    }

    fn body<'a>(
        &mut self,
        body: &'a Body,
        inputs: &[Option<Slot>],
        mut scope: Scope<'a>,
    ) -> Result<Vec<Slot>> {
        ensure!(
            scope.depth <= MAX_DEPTH + 1,
            TooLarge,
            "its functions and graphs nest more than {MAX_DEPTH} deep, or a function calls itself"
        );
        self.spend(body.nodes.len(), size_of_body(body))?;
        for (position, port) in body.inputs.iter().enumerate() {
            (scope.values).insert(&port.name, inputs.get(position).copied().flatten());
        }
        for (name, constant) in &body.initializers {
            scope
                .values
                .insert(name, Some(self.constant(name, constant)));
        }
        // Exporters repeat `NonZero` of one mask, and each would cut the graph.
        let mut searches: HashMap<Vec<Option<Slot>>, Vec<Slot>> = HashMap::new();
        for position in order(body)? {
            let node = &body.nodes[position];
            let mut add = || {
                let inputs = node.inputs.iter().map(|name| scope.find(name));
                let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
                let is_search = node.operator == "NonZero";
                let results = match searches.get(&inputs).filter(|_| is_search) {
                    Some(results) => results.clone(),
                    None => self.named_node(node, &inputs, &scope)?,
                };
                ensure!(
                    results.len() >= node.outputs.len(),
                    "it has too many outputs"
                );
                searches.extend(is_search.then(|| (inputs, results.clone())));
                Ok(results)
            };
            let results = add().map_err(|error: crate::error::Error| match scope.depth {
                ..4 => error.within(format!("node {}", quoted(&node.name))),
                _ => error,
            })?;
            if !self.functions.contains_key(&node.operator) {
                *self
                    .program
                    .operators
                    .entry(node.operator.clone())
                    .or_default() += 1;
            }
            let named = node
                .outputs
                .iter()
                .zip(results)
                .filter(|(name, _)| !name.is_empty());
            (scope.values).extend(named.map(|(name, slot)| (name.as_str(), Some(slot))));
        }
        let output = |port: &crate::port::Port| {
            (scope.find(&port.name)?)
                .ok_or_else(|| error!(InvalidModel, "output {} has no value", quoted(&port.name)))
        };
        body.outputs.iter().map(output).collect()
    }

    /// Adds a node's instructions, and returns a slot for each of its outputs.
    fn named_node(
        &mut self,
        named: &NamedNode,
        inputs: &[Option<Slot>],
        scope: &Scope<'_>,
    ) -> Result<Vec<Slot>> {
        let mut settings = Vec::new();
        for (name, own) in &named.settings {
            let setting = match own {
                Setting::Reference(theirs) => scope.arguments.get(theirs.as_str()),
                own => Some(own),
            };
            self.spend(0, name.len() + setting.map_or(0, size_of_setting))?;
            settings.extend(setting.map(|setting| (name.as_str(), setting.clone())));
        }
        if let Some(function) = self.functions.get(&named.operator).cloned() {
            return self.call(&function, inputs, settings, scope);
        }
        let (mut attributes, mut graphs) = (Vec::new(), Vec::new());
        for (name, setting) in settings {
            match setting {
                Setting::Value(value) => attributes.push((name.into(), value)),
                Setting::Graph(body) => graphs.push((name, body)),
                Setting::Reference(_) => attributes.push((name.into(), Attribute::Other)),
            }
        }
        let slots: Vec<Slot> = named.outputs.iter().map(|name| self.slot(name)).collect();
        let outputs = named.outputs.iter().zip(&slots);
        let mut node = Node {
            name: named.name.clone(),
            operator: named.operator.clone(),
            opset: scope.opsets.get(&named.domain).copied().unwrap_or(0),
            inputs: inputs.into(),
            outputs: outputs
                .map(|(name, &slot)| (!name.is_empty()).then_some(slot))
                .collect(),
            attributes,
        };
        let control = Control {
            node: &node,
            graphs: &graphs,
            inline: &|builder, body, inputs| builder.subgraph(body, inputs, scope),
        };
        match (node.operator.as_str(), inputs, constant_value(&node)) {
            ("If", ..) => control.branch(self),
            ("Loop", ..) => control.repeat(self),
            ("Scan", ..) => control.scan(self),
            // Exporters name a shared weight a second time so. Its slot keeps it a constant.
            ("Identity", &[Some(slot)], _) if node.attributes.is_empty() => Ok(vec![slot]),
            (_, [], Some(constant)) => Ok(vec![self.constant(&node.name, &constant)]),
            _ => {
                let unknown = graphs
                    .iter()
                    .map(|&(name, _)| (name.into(), Attribute::Other));
                node.attributes.extend(unknown);
                self.node(node).map(|()| slots)
            }
        }
    }
}

/// The value of a `Constant` node, unless it has none that is supported.
fn constant_value(node: &Node) -> Option<Constant> {
    let ("Constant", [(_, value)]) = (node.operator.as_str(), &node.attributes[..]) else {
        return None;
    };
    Some(Ok(match value {
        Attribute::Tensor(constant) => return Some(constant.clone()),
        Attribute::Int(value) => Weight::of(DataType::I64, &[], &[*value]),
        Attribute::Ints(values) => Weight::of(DataType::I64, &[values.len()], values),
        Attribute::Float(value) => Weight::of(DataType::F32, &[], &[of_float(*value)]),
        Attribute::Floats(values) => {
            let numbers: Vec<i64> = values.iter().copied().map(of_float).collect();
            Weight::of(DataType::F32, &[values.len()], &numbers)
        }
        Attribute::Text(_) | Attribute::Texts(_) | Attribute::Other => return None,
    }))
}

/// About the bytes that one use of it takes.
fn size_of_setting(setting: &Setting) -> usize {
    size_of::<Setting>()
        + match setting {
            Setting::Value(Attribute::Ints(values)) => size_of_val(&values[..]),
            Setting::Value(Attribute::Floats(values)) => size_of_val(&values[..]),
            Setting::Value(Attribute::Texts(texts)) => size_of_names(texts),
            Setting::Value(Attribute::Text(text)) | Setting::Reference(text) => text.len(),
            Setting::Value(_) | Setting::Graph(_) => 0,
        }
}

fn size_of_body(body: &Body) -> usize {
    let ports = body
        .inputs
        .iter()
        .chain(&body.outputs)
        .map(|port| &port.name);
    let nodes = (body.nodes.iter()).flat_map(|node| {
        node.needs()
            .chain(&node.outputs)
            .chain([&node.name, &node.operator])
    });
    let left_out: usize = body.nodes.iter().map(|node| 16 * node.inputs.len()).sum();
    let initializers = body.initializers.iter().map(|(name, _)| name);
    size_of_names(ports.chain(nodes).chain(initializers)) + left_out
}

fn size_of_names<'a>(names: impl IntoIterator<Item = &'a String>) -> usize {
    (names.into_iter())
        .map(|name| size_of::<String>() + name.len())
        .sum()
}
