//! Copies a graph, with numbers in place of symbols.

use std::collections::HashMap;
use std::panic::Location;

use super::builder::Graph;
use super::node::{GraphNode, GraphOp, Port, Recording, Region};
use super::recorder::{Edit, MAX_ELEMENTS};
use crate::error::{Error, Result, shorten};
use crate::id::{IdVec, SymbolId};
use crate::size::{Size, Sizes};
use crate::symbols::Symbol;

impl Graph {
    /// A copy in which these symbols are fixed sizes, as if the numbers had been written. Its runs
    /// give only the other symbols. Constants and weights are shared, not copied.
    ///
    /// Kernels for fixed sizes can be faster, since a row of known length may stay in registers.
    ///
    /// ```
    /// # use xpu_codegen::{DataType, Graph};
    /// let graph = Graph::new();
    /// let x = graph.input("x", DataType::F32, (graph.symbol("rows"), graph.symbol("width")));
    /// graph.output("y", x.softmax(-1));
    /// let narrow = graph.specialize(&[("width", 512)])?;
    /// assert!(narrow.explain()?.to_string().contains("rows of 512"));
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`check`](Self::check); the graph has no output; a name is no symbol, or is given twice;
    /// or a run would refuse these values, as it does a slice past the end.
    #[track_caller]
    pub fn specialize(&self, symbols: &[(&str, usize)]) -> Result<Self> {
        let copy = Self::new();
        let mut state = copy.recorder.lock();
        let mut edit = Edit {
            owner: &copy.recorder,
            state: &mut state,
            operation: "specialize",
            location: Location::caller(),
        };
        self.read(|recording| copy_into(&mut edit, recording, symbols))??;
        drop(state);
        Ok(copy)
    }
}

fn copy_into(edit: &mut Edit<'_>, from: &Recording, given: &[(&str, usize)]) -> Result<()> {
    let new = Substitution::new(edit, from, given)?;
    for requirement in &from.requirements {
        let non_negative = new.size(edit, &requirement.non_negative)?;
        // An error must name the line that needs the condition, now or in a run.
        (edit.operation, edit.location) = (requirement.operation, requirement.location);
        edit.require(&Size::ZERO, &non_negative, |_| requirement.message.clone())
            .map_err(|error| error.at(requirement.operation, requirement.location))?;
    }
    for node in &from.nodes {
        let GraphNode {
            operands, dtype, ..
        } = node;
        let (op, shape) = (new.op(edit, &node.op)?, new.shape(edit, &node.shape)?);
        edit.push(op, operands, *dtype, shape)?;
    }
    for input in &from.inputs {
        let input = new.port(edit, input)?;
        edit.state.input_names.insert(input.name.clone());
        edit.state.recording.inputs.push(input);
    }
    for (output, node) in &from.outputs {
        let output = new.port(edit, output)?;
        edit.state.output_names.insert(output.name.clone());
        edit.state.recording.outputs.push((output, *node));
    }
    for &state in from.states.keys() {
        let name = from.inputs[state].name.clone();
        edit.state.output_names.insert(name);
    }
    edit.state.recording.states = from.states.clone();
    edit.state.recording.constants = from.constants.clone();
    Ok(())
}

/// What each symbol of the original is in the copy.
struct Substitution(IdVec<SymbolId, Size>);

impl Substitution {
    fn new(edit: &mut Edit<'_>, from: &Recording, given: &[(&str, usize)]) -> Result<Self> {
        let mut values: HashMap<&str, Option<usize>> =
            from.symbols.names().map(|(_, name)| (name, None)).collect();
        for &(name, value) in given {
            let refuse = |why| Err(Error::input(format!("{:?} {why}", shorten(name))));
            match values.insert(name, Some(value)) {
                None => return refuse("is not a symbol of the graph"),
                Some(Some(_)) => return refuse("is given twice"),
                Some(None) if value > MAX_ELEMENTS => return refuse("is too large for a size"),
                Some(None) => {}
            }
        }
        let mut new = Self(IdVec::new());
        for symbol in &from.symbols.list {
            let size = match symbol {
                Symbol::Named(name) => match values[name.as_str()] {
                    Some(value) => value.into(),
                    None => edit.state.recording.symbols.named(name),
                },
                Symbol::Quotient { numerator, divisor } => {
                    let numerator = new.size(edit, numerator)?;
                    edit.state.recording.symbols.quotient(&numerator, *divisor)
                }
            };
            new.0.push(size);
        }
        Ok(new)
    }

    fn size(&self, edit: &Edit<'_>, size: &Size) -> Result<Size> {
        let mut terms = Vec::new();
        for term in size.terms() {
            let times = |product: Size, &id: &SymbolId| edit.product(&product, &self.0[id]);
            terms.push((term.symbols.iter()).try_fold(Size::fixed(term.coefficient), times)?);
        }
        let sum = Size::sum(&terms);
        edit.check_size(&sum)?;
        Ok(sum)
    }

    fn shape(&self, edit: &Edit<'_>, shape: &[Size]) -> Result<Sizes> {
        shape.iter().map(|size| self.size(edit, size)).collect()
    }

    fn port(&self, edit: &Edit<'_>, port: &Port) -> Result<Port> {
        Ok(Port {
            shape: self.shape(edit, &port.shape)?,
            ..port.clone()
        })
    }

    fn op(&self, edit: &Edit<'_>, op: &GraphOp) -> Result<GraphOp> {
        let mut op = op.clone();
        match &mut op {
            GraphOp::Size(size)
            | GraphOp::Slice { start: size, .. }
            | GraphOp::Update(Region::Slice { start: size, .. }) => {
                *size = self.size(edit, size)?;
            }
            GraphOp::Call(call) => {
                for (_, shape) in &mut call.extra_results {
                    *shape = self.shape(edit, shape)?;
                }
            }
            GraphOp::Input(_)
            | GraphOp::Constant(_)
            | GraphOp::Fill(_)
            | GraphOp::Arange
            | GraphOp::Pointwise(_)
            | GraphOp::Reshape
            | GraphOp::Expand
            | GraphOp::Permute(_)
            | GraphOp::Concat { .. }
            | GraphOp::Gather { .. }
            | GraphOp::Update(Region::Whole | Region::Scatter { .. })
            | GraphOp::Reduce { .. }
            | GraphOp::Mean { .. }
            | GraphOp::Arg { .. }
            | GraphOp::Softmax { .. }
            | GraphOp::Norm { .. }
            | GraphOp::Pool { .. }
            | GraphOp::ExtraResult(_) => {}
        }
        Ok(op)
    }
}
