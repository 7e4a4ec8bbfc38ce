//! A traced part of a program: what it assumes, and what it leaves for the rest.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use xpu_codegen::{DataType, Formula};

use crate::assumptions::{Assumptions, SymbolValues, evaluate};
use crate::error::{Result, error};
use crate::held::{Entry, Form, Frame, Held, Label, OnDevice, Origin, Place};
use crate::program::Slot;

/// Where a run is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Position {
    pub instruction: usize,
    /// How many tensors have been read back for that instruction.
    pub read_backs: usize,
}

pub(super) enum Product {
    /// The graph's output of this name.
    Output {
        name: String,
        dtype: DataType,
        shape: Vec<Formula>,
        labels: Arc<[Label]>,
    },
    /// The same tensor as the run holds there.
    Alias(Place),
    /// Each element's formula gives it as [`crate::elements::decode`] would.
    Host {
        dtype: DataType,
        shape: Vec<usize>,
        elements: Vec<Formula>,
        labels: Arc<[Label]>,
    },
}

pub(super) enum Products {
    Tensor(Product),
    Sequence(Vec<Product>),
}

pub(super) struct Segment {
    pub assumptions: Assumptions,
    pub results: Vec<(Slot, Products)>,
    /// What nothing after it needs.
    pub finished: Vec<Slot>,
    pub next: Position,
    /// `None` if it only does shape arithmetic, or is not to be run.
    pub compiled: Option<xpu_codegen::Compiled>,
}

impl Segment {
    /// Queues its graph, and puts its results in the frame. A rehearsal gets only their shapes.
    pub(super) fn run(&self, frame: &mut Frame<'_>, symbols: &SymbolValues) -> Result<()> {
        let mut outputs = None;
        if let (Some(compiled), Some(stream)) = (&self.compiled, frame.stream) {
            let mut inputs = (symbols.iter())
                .fold(xpu_codegen::Inputs::new(), |all, (name, &value)| {
                    all.symbol(name, value)
                });
            for binding in &self.assumptions.bindings {
                if let Some(name) = &binding.input {
                    let tensor = frame.tensor(binding.place)?.on_device(stream)?;
                    inputs = inputs.device_tensor(name, tensor);
                }
            }
            outputs = Some(compiled.run(stream, &inputs)?);
        }
        let numbers = |formulas: &[Formula]| {
            let all = formulas.iter().map(|own| evaluate(own, symbols));
            (all.collect::<Option<Vec<i64>>>()).ok_or_else(|| error!(TooLarge, "a size overflows"))
        };
        let mut taken = HashMap::new();
        let mut make = |product: &Product| -> Result<Rc<Held<'_>>> {
            match product {
                Product::Alias(place) => frame.tensor(*place).cloned(),
                Product::Host {
                    dtype,
                    shape,
                    elements,
                    labels,
                } => Ok(Held::of(
                    *dtype,
                    shape,
                    Origin::Host(labels.clone()),
                    &numbers(elements)?,
                )),
                Product::Output {
                    name,
                    dtype,
                    shape,
                    labels,
                } => {
                    if let Some(tensor) = taken.get(name) {
                        return Ok(Rc::clone(tensor));
                    }
                    let form = Form {
                        dtype: *dtype,
                        shape: numbers(shape)?
                            .into_iter()
                            .map(|size| size.max(0) as usize)
                            .collect(),
                        labels: labels.clone(),
                        origin: Origin::Device,
                    };
                    let tensor = outputs.as_mut().map(|all| all.take_device_tensor(name));
                    let tensor = Held::new(form, None, tensor.transpose()?.map(OnDevice::Owned));
                    taken.insert(name.clone(), tensor.clone());
                    Ok(tensor)
                }
            }
        };
        let mut entries = Vec::new();
        for (slot, products) in &self.results {
            let entry = match products {
                Products::Tensor(product) => Entry::Tensor(make(product)?),
                Products::Sequence(items) => {
                    Entry::Sequence(Rc::new(items.iter().map(&mut make).collect::<Result<_>>()?))
                }
            };
            entries.push((*slot, entry));
        }
        for slot in &self.finished {
            frame.entries.remove(slot);
        }
        frame.entries.extend(entries);
        Ok(())
    }
}
