//! A plan as statements, which each language only has to spell.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::artifacts::FORMAT_VERSION;
use super::names;
use super::text::list;
use crate::emit::Addressing;
use crate::error::{Error, ErrorKind, Result, shorten};
use crate::graph::MAX_ELEMENTS;
use crate::graph::constant::Constant;
use crate::graph::node::Port;
use crate::id::SymbolId;
use crate::plan::stacking::stack;
use crate::plan::steps::{Launch, Place, PlacedTensor, Plan, PlannedCall, Stacked, Step, Work};
use crate::plan::validate::validate_samples;
use crate::size::{Size, Term};
use crate::symbols::Symbol;

pub(super) enum Statement<'p> {
    /// From these bytes of the constants file.
    Upload(Place, Range<usize>),
    /// This many uninitialised bytes.
    Allocate(Place, Size),
    /// Allocates every scratch tensor, as parts of one variable `scratch`.
    Stack(Vec<Stacked>),
    Output(Place, &'p Port),
    Launch(&'p Launch),
    Call(&'p PlannedCall),
}

/// What a run does with its symbols before it touches a buffer.
pub(super) enum Prologue {
    /// `variable = numerator / divisor`, rounded down.
    Quotient(String, Size, i64),
    /// Fail with the message if the size is negative.
    Require(Size, String),
    Define(String, Size),
}

pub(super) struct Script<'p> {
    pub name: &'p str,
    pub plan: &'p Plan,
    /// The constants file: [`Script::header`], then the constants that some step reads.
    pub constants: Vec<u8>,
    /// Runs once.
    pub setup: Vec<Statement<'p>>,
    /// What the setup leaves for every run.
    pub resident: Vec<Place>,
    pub run: Vec<Statement<'p>>,
    /// The variable of each size that a run has to work out.
    sizes: HashMap<Size, String>,
    definitions: Vec<Size>,
}

pub(super) fn variable(place: Place) -> String {
    match place {
        Place::Input(id) => format!("input{id}"),
        Place::Output(id) => format!("output{id}"),
        Place::Constant(id) => format!("constant{id}"),
        Place::Folded(id) => format!("folded{id}"),
        Place::Scratch(id) => format!("scratch[{id}]"),
    }
}

pub(super) fn symbol(id: SymbolId) -> String {
    format!("s{id}")
}

/// A size as a list of terms, each a list of factors, for a function that checks for overflow.
pub(super) fn terms(size: &Size, brackets: impl Fn(String) -> String) -> String {
    let factors = |term: Term| {
        let symbols = term.symbols.iter().map(|&id| symbol(id));
        brackets(list(
            [term.coefficient.to_string()].into_iter().chain(symbols),
        ))
    };
    brackets(list(size.terms().map(factors)))
}

pub(super) fn bytes(port: &Port) -> Size {
    &Size::product(&*port.shape) * &port.dtype.size_in_bytes().into()
}

impl<'p> Script<'p> {
    pub(super) fn new(name: &'p str, plan: &'p Plan) -> Result<Self> {
        names::check("wrapper", name)?;
        if let Some(&state) = plan.states.first() {
            let message = format!(
                "a wrapper cannot update the state {:?}; compile the graph, or make that an input and an output",
                shorten(&plan.inputs[state].name)
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        validate_samples(plan)?;
        let mut script = Self {
            name,
            plan,
            constants: Self::header().into(),
            setup: Vec::new(),
            resident: Vec::new(),
            run: Vec::new(),
            sizes: HashMap::new(),
            definitions: Vec::new(),
        };
        let mut seen = HashSet::new();
        for step in &plan.setup {
            script.upload_for(step, &mut seen)?;
            for place in step.writes() {
                if let Place::Folded(id) = place {
                    script
                        .setup
                        .push(Statement::Allocate(place, plan.folded[id].clone()));
                }
            }
            script.setup.push(statement(step)?);
        }

        // Allocate everything first, so that running out of memory leaves nothing queued.
        let outputs = plan.outputs.entries();
        script
            .run
            .extend(outputs.map(|(id, port)| Statement::Output(Place::Output(id), port)));
        if !plan.scratch.is_empty() {
            script.run.push(Statement::Stack(stack(plan)?));
        }
        let mut kept = HashSet::new();
        for step in &plan.steps {
            script.upload_for(step, &mut seen)?;
            let is_resident =
                |place: &Place| matches!(place, Place::Constant(_) | Place::Folded(_));
            script.resident.extend(
                step.reads()
                    .into_iter()
                    .filter(is_resident)
                    .filter(|&place| kept.insert(place)),
            );
            script.run.push(statement(step)?);
        }
        Ok(script)
    }

    /// What the constants file begins with.
    pub(super) fn header() -> String {
        format!("xpu constants {FORMAT_VERSION}\n")
    }

    fn upload_for(&mut self, step: &Step, seen: &mut HashSet<Place>) -> Result<()> {
        for place in step.reads().into_iter().filter(|&place| seen.insert(place)) {
            let Place::Constant(id) = place else {
                continue;
            };
            let start = self.constants.len();
            append(&mut self.constants, &self.plan.constants[id])?;
            self.setup
                .push(Statement::Upload(place, start..self.constants.len()));
        }
        Ok(())
    }

    /// The named symbols, with their ids.
    pub(super) fn named(&self) -> impl Iterator<Item = (SymbolId, &'p str)> + use<'p> {
        self.plan.symbols.names()
    }

    /// Whether a tensor is too large for fast addressing whatever the symbols are.
    pub(super) fn is_huge(&self) -> bool {
        self.plan
            .counts
            .iter()
            .any(|count| count.as_fixed() > Some(Addressing::MAX_FAST_ELEMENTS))
    }

    /// The element counts that depend on symbols.
    pub(super) fn counts(&self) -> impl Iterator<Item = &'p Size> + use<'p> {
        self.plan
            .counts
            .iter()
            .filter(|count| count.as_fixed().is_none())
    }

    /// A number, a symbol, or a variable that the prologue defines.
    pub(super) fn size(&mut self, size: &Size) -> String {
        if size.as_fixed().is_some() || size.as_symbol().is_some() {
            return size.render(symbol);
        }
        let define = || {
            self.definitions.push(size.clone());
            format!("n{}", self.definitions.len() - 1)
        };
        self.sizes
            .entry(size.clone())
            .or_insert_with(define)
            .clone()
    }

    pub(super) fn sizes<'a>(&mut self, sizes: impl IntoIterator<Item = &'a Size>) -> String {
        list(sizes.into_iter().map(|size| self.size(size)))
    }

    /// A list for each scratch tensor: its number, its bytes, and the numbers of those that it
    /// rests on.
    pub(super) fn stacking(
        &mut self,
        stacking: &[Stacked],
        brackets: fn(String) -> String,
    ) -> String {
        let plan = self.plan;
        let row = |Stacked { tensor, rests_on }: &Stacked| {
            let head = [tensor.to_string(), self.size(&plan.scratch[*tensor].bytes)];
            brackets(list(
                head.into_iter()
                    .chain(rests_on.iter().map(ToString::to_string)),
            ))
        };
        brackets(list(stacking.iter().map(row)))
    }

    /// An operand's dimensions, strides and offset.
    pub(super) fn layout(&mut self, PlacedTensor { layout, .. }: &PlacedTensor) -> [String; 3] {
        [
            self.sizes(&layout.dims),
            self.sizes(&layout.strides),
            self.size(&layout.offset),
        ]
    }

    /// The checks and derived sizes that a run starts with, once it knows that the named symbols are
    /// not negative. Call this last: it defines the variables that [`size`](Self::size) handed out.
    pub(super) fn prologue(&self, addressing: Addressing) -> Vec<Prologue> {
        let mut lines = Vec::new();
        let at_most = |size: &Size, limit: i64| {
            let message = format!(
                "{} is past this wrapper's limit of {limit} elements",
                self.plan.symbols.show(size)
            );
            Prologue::Require(&Size::fixed(limit) - size, message)
        };
        for (id, own) in self.plan.symbols.list.entries() {
            if let Symbol::Quotient { numerator, divisor } = own {
                lines.push(Prologue::Quotient(symbol(id), numerator.clone(), *divisor));
            }
            lines.push(at_most(&Size::symbol(id), MAX_ELEMENTS as i64));
        }
        let mut seen = BTreeSet::new();
        for requirement in self
            .plan
            .requirements
            .iter()
            .filter(|own| seen.insert(&own.non_negative))
        {
            let message = format!("{}: {}", requirement.operation, requirement.message);
            lines.push(Prologue::Require(requirement.non_negative.clone(), message));
        }
        let limit = match addressing {
            Addressing::Fast => Addressing::MAX_FAST_ELEMENTS,
            Addressing::General => MAX_ELEMENTS as i64,
        };
        lines.extend(largest(self.counts()).map(|count| at_most(count, limit)));
        lines.extend(
            self.definitions
                .iter()
                .map(|size| Prologue::Define(self.sizes[size].clone(), size.clone())),
        );
        lines
    }

    /// A port's type and shape, as text for a string literal.
    pub(super) fn describe(&self, port: &Port) -> String {
        format!(
            "{}: {}{}",
            port.name,
            port.dtype,
            self.plan.symbols.show_shape(&port.shape)
        )
    }
}

fn append(file: &mut Vec<u8>, constant: &Constant) -> Result<()> {
    match constant {
        Constant::Host(bytes) => file.extend_from_slice(bytes),
        Constant::Lazy(lazy) => {
            let bytes = lazy.size_in_bytes;
            file.try_reserve(bytes).map_err(|_| {
                Error::too_large(format!(
                    "the host has no room for a constant of {bytes} bytes"
                ))
            })?;
            lazy.each_piece(|_, piece| {
                file.extend_from_slice(piece);
                Ok(())
            })?;
        }
        Constant::Device(_) => {
            let message = "a wrapper cannot hold a weight, which exists only on a device; \
                           make it a `Graph::constant` or a `Graph::input`";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}

/// Leaves out the counts that need no check: if `8*n` is within a limit, so is `n`.
fn largest<'a>(counts: impl Iterator<Item = &'a Size>) -> impl Iterator<Item = &'a Size> {
    /// Each count is compared with at most this many others, of at most as many terms, which keeps
    /// the work linear. A count that is checked needlessly does no harm.
    const MAX_COMPARED: usize = 16;
    let (mut settled, mut recent) = (Vec::new(), Vec::<&Size>::new());
    for count in counts {
        if count.term_count() > MAX_COMPARED {
            settled.push(count);
        } else if !recent.iter().any(|other| count.is_at_most(other)) {
            recent.retain(|other| !other.is_at_most(count));
            recent.push(count);
        }
        if recent.len() > MAX_COMPARED {
            settled.push(recent.remove(0));
        }
    }
    settled.into_iter().chain(recent)
}

fn statement(step: &Step) -> Result<Statement<'_>> {
    match &step.work {
        Work::Launch(launch) => Ok(Statement::Launch(launch)),
        Work::Call(call) => Ok(Statement::Call(call)),
        Work::Products(_) => Err(Error::graph(
            "the compiler generated a matrix product for a wrapper",
        )),
    }
}
