//! Brings weights and held values into the graph, and elements to the host.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use xpu_codegen::{DataType, DeviceTensor, Element, Graph, Integer, Stream, Tensor, bf16, f16};

use super::scalar::Scalar;
use super::sizes::{Sizes, Stop, Traced};
use super::value::{MAX_ON_HOST, Source, Value, count};
use crate::assumptions::{Binding, Pattern};
use crate::elements;
use crate::error::{Result, ensure, error};
use crate::held::{GUESS, Holdings, Origin, Place, not_a_tensor};
use crate::program::{Program, Slot};
use crate::weight::Weight;

/// The most elements of a tensor that is used as a shape, or as a list of axes or sizes.
const MAX_READ: usize = 1 << 16;
/// The least count that is no special case, as 0 and 1 are.
const FOUND_GUESS: i64 = 2;

/// The weights on a device. Graphs share those that they use as they are, and one that is only
/// folded into another is freed.
#[derive(Default)]
pub(crate) struct Weights(Mutex<HashMap<Slot, Weak<DeviceTensor>>>);

impl Weights {
    fn get(&self, slot: Slot, weight: &Weight, stream: &Stream) -> Result<Arc<DeviceTensor>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tensor) = known.get(&slot).and_then(Weak::upgrade) {
            return Ok(tensor);
        }
        let tensor = Arc::new(weight.upload(stream)?);
        known.insert(slot, Arc::downgrade(&tensor));
        Ok(tensor)
    }
}

pub(crate) struct Context<'g> {
    sizes: Sizes<'g>,
    program: &'g Program,
    held: &'g dyn Holdings,
    /// `None` if the graph is only to be explained.
    device: Option<(&'g Weights, &'g Stream)>,
    /// What earlier graphs for this part of the program assumed. What differs now becomes a symbol.
    earlier: HashMap<Place, Vec<&'g Binding>>,
    /// The values that this graph has met or made.
    pub values: RefCell<HashMap<Slot, Value<'g>>>,
    bindings: RefCell<HashMap<Place, usize>>,
    /// How many tensors the current node has had read back by earlier graphs, and has asked for.
    pub read_backs: Cell<(usize, usize)>,
    /// The next one, if that is why it stopped.
    pub wanted: Cell<Option<Tensor<'g>>>,
}

impl<'g> std::ops::Deref for Context<'g> {
    type Target = Sizes<'g>;

    fn deref(&self) -> &Sizes<'g> {
        &self.sizes
    }
}

impl<'g> Context<'g> {
    pub(crate) fn new(
        graph: &'g Graph,
        program: &'g Program,
        held: &'g dyn Holdings,
        device: Option<(&'g Weights, &'g Stream)>,
        earlier_bindings: impl Iterator<Item = &'g Binding>,
    ) -> Self {
        let mut earlier: HashMap<Place, Vec<&Binding>> = HashMap::new();
        for binding in earlier_bindings {
            earlier.entry(binding.place).or_default().push(binding);
        }
        Self {
            sizes: Sizes::new(graph, held.is_rehearsal()),
            program,
            held,
            device,
            earlier,
            values: RefCell::default(),
            bindings: RefCell::default(),
            read_backs: Cell::default(),
            wanted: Cell::default(),
        }
    }

    pub(crate) fn get(&self, slot: Slot) -> Traced<Value<'g>> {
        if let Some(value) = self.values.borrow().get(&slot) {
            return Ok(value.clone());
        }
        let value = match (
            self.program.weights.get(&slot),
            self.held.sequence_length(slot),
        ) {
            (Some(weight), _) if weight.len() <= MAX_ON_HOST => small_constant(weight)?,
            (Some(weight), _) => {
                let shape = weight.shape.iter().map(|&size| size.into()).collect();
                Value::new(weight.dtype, shape, Source::Weight(slot))
            }
            (None, None) => self.import(slot.into())?,
            (None, Some(length)) => {
                self.assumptions.borrow_mut().sequences.push((slot, length));
                let items = (0..length).map(|item| {
                    let item = Some(item);
                    self.import(Place { slot, item })
                });
                Value::sequence(items.collect::<Traced<_>>()?)
            }
        };
        self.values.borrow_mut().insert(slot, value.clone());
        Ok(value)
    }

    fn has_varied(
        &self,
        place: Place,
        now: i64,
        of: impl Fn(&Binding) -> Option<&Pattern>,
    ) -> bool {
        let mut earlier = self.earlier.get(&place).into_iter().flatten();
        earlier.any(|binding| of(binding).is_some_and(|own| *own != Pattern::Fixed(now)))
    }

    fn import(&self, place: Place) -> Traced<Value<'g>> {
        let (form, name) = (self.held.form(place)?, &self.program.names[place.slot.0]);
        let (mut patterns, mut shape) = (Vec::new(), Vec::new());
        for (axis, (&size, label)) in form.shape.iter().zip(&*form.labels).enumerate() {
            let has_varied = self.has_varied(place, size as i64, |own| own.shape.get(axis));
            let own = has_varied.then(|| format!("{name}.shape[{axis}]"));
            let label = label.as_deref().or(own.as_deref());
            let (pattern, size) = self.bind(label, size as i64, true);
            patterns.push(pattern);
            shape.push(size.to_dim());
        }
        let bindings = &mut self.assumptions.borrow_mut().bindings;
        self.bindings.borrow_mut().insert(place, bindings.len());
        let mut binding = Binding {
            place,
            dtype: form.dtype,
            shape: patterns,
            elements: None,
            input: None,
        };
        let mut value = Value::new(form.dtype, shape, Source::Held(place));
        if let (Origin::Host(labels), Some(_)) = (&form.origin, count(&value.shape).fixed()) {
            let numbers = self.held.numbers(place)?.unwrap_or_default();
            let varies = |index: usize| {
                self.has_varied(place, numbers[index], |own| {
                    own.elements.as_ref()?.get(index)
                })
            };
            let went_to_device =
                (self.earlier.get(&place).into_iter().flatten()).any(|own| own.elements.is_none());
            // A float that a loop changes has no symbol, so the device takes it over.
            if !(form.dtype.is_float() && (went_to_device || (0..numbers.len()).any(varies))) {
                let (patterns, elements) = self.bind_elements(form.dtype, &numbers, |index| {
                    let own = || varies(index).then(|| format!("{name}[{index}]"));
                    labels[index].as_deref().map(String::from).or_else(own)
                });
                binding.elements = Some(patterns);
                value = Value::host(form.dtype, &form.shape, elements);
            }
        }
        bindings.push(binding);
        Ok(value)
    }

    fn bind_elements(
        &self,
        dtype: DataType,
        numbers: &[i64],
        label: impl Fn(usize) -> Option<String>,
    ) -> (Vec<Pattern>, Vec<Scalar<'g>>) {
        let bind = |(index, &number): (usize, &i64)| match dtype.is_integer() {
            true => {
                let (pattern, number) = self.bind(label(index).as_deref(), number, true);
                (pattern, Scalar::Integer(number))
            }
            false => (Pattern::Fixed(number), Scalar::decoded(dtype, number)),
        };
        numbers.iter().enumerate().map(bind).unzip()
    }

    /// The value on the device.
    pub(crate) fn on_device(&self, value: &Value<'g>) -> Traced<Tensor<'g>> {
        if let Some(&tensor) = value.tensor.get() {
            return Ok(tensor);
        }
        let tensor = match &value.source {
            Source::Host(elements) => self.upload(value, elements),
            Source::Weight(slot) => {
                let weight = &self.program.weights[slot];
                match self.device {
                    Some((all, stream)) => {
                        self.graph.shared_weight(&all.get(*slot, weight, stream)?)
                    }
                    None => typed_constant(self.graph, value.dtype, &weight.shape, None),
                }
            }
            Source::Held(place) => {
                let position = self.bindings.borrow()[place];
                let name = format!("{}:{position}", self.program.names[place.slot.0]);
                let tensor = self.graph.input(&name, value.dtype, value.shape.clone());
                self.assumptions.borrow_mut().bindings[position].input = Some(name);
                tensor
            }
            Source::Device | Source::Sequence(_) => return Err(not_a_tensor().into()),
        };
        Ok(*value.tensor.get_or_init(|| tensor))
    }

    fn upload(&self, value: &Value<'g>, elements: &[Scalar<'g>]) -> Tensor<'g> {
        let (graph, dtype) = (self.graph, value.dtype);
        let fixed: Option<Vec<i64>> = elements.iter().map(Scalar::encoded).collect();
        match (elements, fixed) {
            ([], _) => graph.full(0, dtype, value.shape.clone()),
            ([only], _) => only.tensor(graph, dtype).expand(value.shape.clone()),
            ([first, ..], Some(all)) if all.iter().all(|&own| own == all[0]) => {
                first.tensor(graph, dtype).expand(value.shape.clone())
            }
            (_, Some(all)) => {
                let bytes = elements::encode(dtype, &all);
                typed_constant(graph, dtype, &[all.len()], Some(bytes)).reshape(value.shape.clone())
            }
            (_, None) => {
                let parts = elements
                    .iter()
                    .map(|own| own.tensor(graph, dtype).unsqueeze(0));
                graph
                    .concat(&parts.collect::<Vec<_>>(), 0)
                    .reshape(value.shape.clone())
            }
        }
    }

    /// The value's elements on the host. Integers that come from the device become symbols.
    pub(crate) fn elements(&self, value: &Value<'g>) -> Traced<Vec<Scalar<'g>>> {
        let len = match &value.source {
            Source::Host(elements) => return Ok(elements.clone()),
            Source::Sequence(_) => return Err(not_a_tensor().into()),
            _ => self.fix_size(count(&value.shape))?,
        };
        ensure!(
            len <= MAX_READ,
            TooLarge,
            "a list of sizes, axes or settings has at most {MAX_READ} elements, not {len}"
        );
        let decoded = |number| Scalar::decoded(value.dtype, number);
        match &value.source {
            _ if len == 0 => Ok(Vec::new()),
            Source::Weight(slot) => {
                let numbers = self.program.weights[slot].numbers()?;
                Ok(numbers.into_iter().map(decoded).collect())
            }
            Source::Held(place) => self.held_elements(*place, value.dtype, len),
            _ => Err(Stop::Cut),
        }
    }

    fn held_elements(&self, place: Place, dtype: DataType, len: usize) -> Traced<Vec<Scalar<'g>>> {
        self.questions.update(|count| count + 1);
        let is_computed = matches!(self.held.form(place)?.origin, Origin::Device);
        let numbers = match self.held.numbers(place)? {
            Some(numbers) => numbers,
            None if dtype == DataType::Bool => vec![1; len],
            // An operator reads back how many elements it found, and there may be few to search.
            None if Slot::READ_BACKS.contains(&place.slot.0) => vec![FOUND_GUESS; len],
            // One computed number is most likely a length. Nothing else is worth a guess.
            None if dtype.is_integer() && is_computed && len == 1 => vec![GUESS as i64],
            None => return Err(Stop::Undecided(None)),
        };
        let name = &self.program.names[place.slot.0];
        let label = |index| Some(format!("{name}.{}[{index}]", place.slot.0));
        let (patterns, elements) = self.bind_elements(dtype, &numbers, label);
        let position = self.bindings.borrow()[&place];
        self.assumptions.borrow_mut().bindings[position].elements = Some(patterns);
        Ok(elements)
    }

    /// One integer that the device computes. The node is traced again once that has been read.
    pub(crate) fn read_back(&self, scalar: Tensor<'g>) -> Traced<Integer<'g>> {
        let (ready, asked) = self.read_backs.get();
        self.read_backs.set((ready, asked + 1));
        if asked >= ready {
            self.wanted.set(Some(scalar));
            return Err(Stop::Cut);
        }
        let elements = self.elements(&self.get(Slot(Slot::READ_BACKS.start + asked))?)?;
        (elements.first().and_then(Scalar::integer))
            .ok_or_else(|| error!(InvalidModel, "a size is not an integer").into())
    }
}

pub(super) fn small_constant<'g>(weight: &Weight) -> Result<Value<'g>> {
    let numbers = weight.numbers()?.into_iter();
    let elements = numbers.map(|number| Scalar::decoded(weight.dtype, number));
    Ok(Value::host(weight.dtype, &weight.shape, elements.collect()))
}

/// A constant of these bytes. Without any, it can be planned but not compiled.
fn typed_constant<'g>(
    graph: &'g Graph,
    dtype: DataType,
    shape: &[usize],
    bytes: Option<Vec<u8>>,
) -> Tensor<'g> {
    fn of<'g, T: Element>(graph: &'g Graph, shape: &[usize], bytes: Option<Vec<u8>>) -> Tensor<'g> {
        let Some(bytes) = bytes else {
            return graph.lazy_constant(shape, |_, _: &mut [T]| {
                Err(std::io::ErrorKind::NotFound.into())
            });
        };
        let elements = bytes
            .chunks(size_of::<T>())
            .map(bytemuck::pod_read_unaligned);
        graph.constant(&elements.collect::<Vec<T>>(), shape)
    }
    match dtype {
        DataType::F32 => of::<f32>(graph, shape, bytes),
        DataType::F16 => of::<f16>(graph, shape, bytes),
        DataType::Bf16 => of::<bf16>(graph, shape, bytes),
        DataType::I8 => of::<i8>(graph, shape, bytes),
        DataType::I32 => of::<i32>(graph, shape, bytes),
        DataType::I64 => of::<i64>(graph, shape, bytes),
        DataType::U32 => of::<u32>(graph, shape, bytes),
        DataType::U8 => of::<u8>(graph, shape, bytes),
        _ => of::<u8>(graph, shape, bytes).cast(dtype),
    }
}
