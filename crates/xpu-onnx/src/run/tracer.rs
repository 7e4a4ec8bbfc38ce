//! Writes instructions into a graph, from one position up to the next cut.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use xpu_codegen::{Graph, Integer, Stream};

use super::segment::{Position, Product, Products, Segment};
use crate::assumptions::{Binding, SymbolValues};
use crate::error::{Error, ErrorKind, ensure, error, quoted};
use crate::held::Holdings;
use crate::ops;
use crate::program::{Instruction, Node, Program, Slot};
use crate::trace::{Call, Context, Scalar, Source, Stop, Traced, Value, Weights, label};

pub(super) struct Tracer<'a> {
    pub program: &'a Program,
    pub held: &'a dyn Holdings,
    /// `None` if the graph is only to be explained.
    pub device: Option<(&'a Weights, &'a Stream)>,
}

pub(super) struct Trace {
    /// `None` if the device has nothing to do.
    pub graph: Option<Graph>,
    pub segment: Segment,
    pub symbols: SymbolValues,
}

impl Tracer<'_> {
    /// `earlier` is what other graphs from this position assumed.
    pub(super) fn trace(&self, start: Position, earlier: &[&Binding]) -> Traced<Trace> {
        let graph = Graph::new();
        let earlier = earlier.iter().copied();
        let context = Context::new(&graph, self.program, self.held, self.device, earlier);
        let context = Rc::new(context);
        let mut asked_before = 0;
        let traced = follow(self.program, &context, start, &mut asked_before)
            .and_then(|(next, written)| finish(self.program, &context, next, &written));
        let (symbols, asked) = (context.symbol_values(), context.questions.get());
        drop(context);
        // After a cut or a loop, even the sizes that look fixed may come from a guess.
        let depends_on_run = asked > 0 || start != Position::default();
        let is_doubtful = |error: &Error| match error.kind() {
            ErrorKind::Io | ErrorKind::Runtime => false,
            ErrorKind::Unsupported => asked > asked_before,
            _ => depends_on_run,
        };
        match traced {
            Ok((segment, has_outputs)) => Ok(Trace {
                graph: has_outputs.then_some(graph),
                segment,
                symbols,
            }),
            // The fault may lie in the guesses. If not, the first run reports it.
            Err(Stop::Failed(error)) if self.held.is_rehearsal() && is_doubtful(&error) => {
                Err(Stop::Undecided(Some(error)))
            }
            Err(Stop::Failed(error)) if depends_on_run => Err(error.blame_inputs().into()),
            Err(stop) => Err(stop),
        }
    }
}

/// Returns where the segment ends, and the slots that it has written. `asked_before` gets the count
/// of questions before the last instruction.
fn follow<'g>(
    program: &'g Program,
    context: &Rc<Context<'g>>,
    start: Position,
    asked_before: &mut usize,
) -> Traced<(Position, BTreeSet<Slot>)> {
    let (mut at, mut written) = (start, BTreeSet::new());
    while let Some(instruction) = program.instructions.get(at.instruction) {
        context.read_backs.set((at.read_backs, 0));
        *asked_before = context.questions.get();
        let mut next = at.instruction + 1;
        let results = match instruction {
            Instruction::Loop(_) => break,
            Instruction::Node(node) => apply(context, node).map_err(|stop| blame(stop, node)),
            Instruction::Copy(pairs) => {
                let copies = pairs.iter().map(|&(from, to)| Ok((to, context.get(from)?)));
                copies.collect()
            }
            Instruction::Jump(target) => {
                next = *target;
                Ok(Vec::new())
            }
            Instruction::Branch {
                name,
                condition,
                otherwise,
            } => {
                let holds = is_true(context, *condition);
                next = if matches!(holds, Ok(true)) {
                    next
                } else {
                    *otherwise
                };
                (holds.map(|_| Vec::new()))
                    .map_err(|stop| blame(stop, format!("If node {}", quoted(name))))
            }
        };
        match results {
            Err(Stop::Cut) => break,
            Err(stop) => return Err(stop),
            Ok(results) => {
                written.extend(results.iter().map(|&(slot, _)| slot));
                context.values.borrow_mut().extend(results);
            }
        }
        at = Position {
            instruction: next,
            read_backs: 0,
        };
    }
    if let Some(wanted) = context.wanted.take() {
        let slot = Slot(Slot::READ_BACKS.start + at.read_backs);
        context.values.borrow_mut().insert(slot, wanted.into());
        written.insert(slot);
        at.read_backs += 1;
    }
    Ok((at, written))
}

fn blame(stop: Stop, place: impl std::fmt::Display) -> Stop {
    match stop {
        Stop::Failed(error) => Stop::Failed(error.within(place)),
        stop => stop,
    }
}

fn is_true(context: &Context<'_>, condition: Slot) -> Traced<bool> {
    match context.elements(&context.get(condition)?)?[..] {
        [Scalar::Integer(number)] => Ok(!context.is_equal(number, 0)?),
        _ => Err(error!(InvalidModel, "its condition must be one bool").into()),
    }
}

fn apply<'g>(context: &Rc<Context<'g>>, node: &'g Node) -> Traced<Vec<(Slot, Value<'g>)>> {
    let inputs = node
        .inputs
        .iter()
        .map(|slot| slot.map(|slot| context.get(slot)).transpose());
    let call = Call {
        context: context.clone(),
        node,
        inputs: inputs.collect::<Traced<_>>()?,
    };
    let values = ops::apply(&call);
    // A failed graph makes later checks fail too, and its own error is the cause.
    context.graph.check()?;
    let values = values?;
    let wanted = node.outputs.iter().rposition(Option::is_some);
    ensure!(
        wanted.is_none_or(|last| last < values.len()),
        Unsupported,
        "only its first {} outputs are supported",
        values.len()
    );
    let named = node.outputs.iter().zip(values);
    Ok(named
        .filter_map(|(slot, value)| Some(((*slot)?, value)))
        .collect())
}

/// Makes outputs of what later instructions need. Also says whether there is any.
fn finish(
    program: &Program,
    context: &Context<'_>,
    next: Position,
    written: &BTreeSet<Slot>,
) -> Traced<(Segment, bool)> {
    let is_read_back = |slot: Slot| Slot::READ_BACKS.contains(&slot.0) && next.read_backs > 0;
    let is_needed = |slot: Slot| {
        program.is_needed(slot, next.instruction) && slot.0 >= Slot::READ_BACKS.end
            || is_read_back(slot)
    };
    let mut slots: BTreeSet<Slot> = written
        .iter()
        .copied()
        .filter(|&slot| is_needed(slot))
        .collect();
    if next.instruction == program.instructions.len() {
        let outputs = program.output_slots.iter();
        slots.extend(outputs.filter(|slot| program.weights.contains_key(slot)));
    }
    let (mut results, mut names) = (Vec::new(), HashMap::new());
    for slot in slots {
        let value = context.get(slot)?;
        let mut product = |value| product(context, value, &program.names[slot.0], &mut names);
        let products = match &value.source {
            Source::Sequence(items) => {
                Products::Sequence(items.iter().map(product).collect::<Traced<_>>()?)
            }
            _ => Products::Tensor(product(&value)?),
        };
        results.push((slot, products));
    }
    context.graph.check()?;
    let assumptions = context.assumptions.take();
    let bound = assumptions
        .bindings
        .iter()
        .map(|binding| binding.place.slot);
    let segment = Segment {
        finished: bound.filter(|&slot| !is_needed(slot)).collect(),
        assumptions,
        results,
        next,
        compiled: None,
    };
    Ok((segment, !names.is_empty()))
}

/// `names` has the output of each value that is one already, by the value's address.
fn product<'g>(
    context: &Context<'g>,
    value: &Value<'g>,
    name: &str,
    names: &mut HashMap<usize, String>,
) -> Traced<Product> {
    if let Source::Held(place) = value.source {
        return Ok(Product::Alias(place));
    }
    if let Some((shape, elements)) = value.on_host() {
        let number = |own: &Scalar<'g>| own.integer().or_else(|| own.encoded().map(Integer::from));
        if let Some(numbers) = elements.iter().map(number).collect::<Option<Vec<_>>>() {
            return Ok(Product::Host {
                dtype: value.dtype,
                shape,
                elements: numbers.iter().map(|own| own.formula()).collect(),
                labels: numbers.into_iter().map(label).collect(),
            });
        }
    }
    let (tensor, count) = (context.on_device(value)?, names.len());
    let name = names
        .entry(std::ptr::from_ref(&**value).addr())
        .or_insert_with(|| {
            let name = format!("{name}:{count}");
            context.graph.output(&name, tensor);
            name
        });
    Ok(Product::Output {
        name: name.clone(),
        dtype: value.dtype,
        shape: value
            .shape
            .iter()
            .map(|&size| Integer::from(size).formula())
            .collect(),
        labels: value.shape.iter().copied().map(label).collect(),
    })
}
