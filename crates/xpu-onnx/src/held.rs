//! The values that a run holds between one compiled graph and the next.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use xpu_codegen::{DataType, DeviceTensor, Stream};

use crate::elements;
use crate::error::{Result, error};
use crate::program::Slot;

/// What a size is taken to be before there are inputs, in order to compile ahead.
pub(crate) const GUESS: usize = 64;

/// The name of a number that may differ from run to run, or `None` for one that is not expected to.
/// Numbers with one name share a symbol for as long as they are equal.
pub(crate) type Label = Option<Arc<str>>;

/// Where a tensor is held: in a slot, or as an item of the sequence there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub slot: Slot,
    pub item: Option<usize>,
}

impl From<Slot> for Place {
    fn from(slot: Slot) -> Self {
        Self { slot, item: None }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Form {
    pub dtype: DataType,
    pub shape: Vec<usize>,
    /// One for each axis.
    pub labels: Arc<[Label]>,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// The caller of the run gave it.
    Input,
    Device,
    /// Shape arithmetic, with a label for each element.
    Host(Arc<[Label]>),
}

pub(crate) enum OnDevice<'a> {
    Borrowed(&'a DeviceTensor),
    Owned(DeviceTensor),
}

/// A tensor, which is copied between the host and the device when the other first needs it. In a
/// rehearsal it may be on neither.
pub(crate) struct Held<'a> {
    pub form: Form,
    host: OnceCell<Cow<'a, [u8]>>,
    device: OnceCell<OnDevice<'a>>,
}

impl<'a> Held<'a> {
    pub(crate) fn new(
        form: Form,
        host: Option<Cow<'a, [u8]>>,
        device: Option<OnDevice<'a>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            form,
            host: host.map_or_else(OnceCell::new, OnceCell::from),
            device: device.map_or_else(OnceCell::new, OnceCell::from),
        })
    }

    /// From numbers as [`elements::decode`] gives them.
    pub(crate) fn of(
        dtype: DataType,
        shape: &[usize],
        origin: Origin,
        numbers: &[i64],
    ) -> Rc<Self> {
        let form = Form {
            dtype,
            shape: shape.into(),
            labels: vec![None; shape.len()].into(),
            origin,
        };
        Self::new(form, Some(elements::encode(dtype, numbers).into()), None)
    }

    pub(crate) fn on_device(&self, stream: &Stream) -> Result<&DeviceTensor> {
        if self.device.get().is_none() {
            let bytes = stream.upload(self.host.get().map_or(&[][..], |bytes| bytes))?;
            let tensor = DeviceTensor::from_bytes(bytes, self.form.dtype, &self.form.shape)?;
            self.device.get_or_init(|| OnDevice::Owned(tensor));
        }
        match self.device.get() {
            Some(OnDevice::Borrowed(tensor)) => Ok(tensor),
            Some(OnDevice::Owned(tensor)) => Ok(tensor),
            None => Err(missing()),
        }
    }

    /// The tensor itself if nothing else has it, or else a copy.
    pub(crate) fn into_owned(mut self: Rc<Self>, stream: &Stream) -> Result<DeviceTensor> {
        self.on_device(stream)?;
        if let Some(only) = Rc::get_mut(&mut self)
            && matches!(only.device.get(), Some(OnDevice::Owned(_)))
            && let Some(OnDevice::Owned(tensor)) = only.device.take()
        {
            return Ok(tensor);
        }
        let mut copy = DeviceTensor::zeros(stream, self.form.dtype, &self.form.shape)?;
        stream.copy(
            &self.on_device(stream)?.as_bytes(),
            &mut copy.as_bytes_mut(),
        )?;
        Ok(copy)
    }

    /// Its elements, as [`elements::decode`] gives them. `None` in a rehearsal that lacks them.
    pub(crate) fn numbers(&self, stream: Option<&Stream>) -> Result<Option<Vec<i64>>> {
        if let (None, Some(stream)) = (self.host.get(), stream) {
            let bytes = stream.download(&self.on_device(stream)?.as_bytes())?;
            self.host.get_or_init(|| bytes.into());
        }
        let decode = |bytes: &Cow<'_, [u8]>| elements::decode(self.form.dtype, bytes);
        Ok(self.host.get().map(decode))
    }
}

#[derive(Clone)]
pub(crate) enum Entry<'a> {
    Tensor(Rc<Held<'a>>),
    Sequence(Rc<Vec<Rc<Held<'a>>>>),
}

/// Everything that one run holds.
pub(crate) struct Frame<'a> {
    /// `None` in a rehearsal, which follows a run's path with guessed sizes and no data.
    pub stream: Option<&'a Stream>,
    pub entries: HashMap<Slot, Entry<'a>>,
}

impl<'a> Frame<'a> {
    pub(crate) fn set(&mut self, slot: Slot, tensor: Rc<Held<'a>>) {
        self.entries.insert(slot, Entry::Tensor(tensor));
    }

    pub(crate) fn tensor(&self, place: Place) -> Result<&Rc<Held<'a>>> {
        match (self.entries.get(&place.slot), place.item) {
            (Some(Entry::Tensor(tensor)), None) => Ok(tensor),
            (Some(Entry::Sequence(items)), Some(item)) => items.get(item).ok_or_else(missing),
            (Some(Entry::Sequence(_)), None) => Err(not_a_tensor()),
            _ => Err(missing()),
        }
    }
}

pub(crate) fn not_a_tensor() -> crate::error::Error {
    error!(Unsupported, "a sequence stands where only a tensor can")
}

fn missing() -> crate::error::Error {
    error!(InvalidModel, "a value is used that nothing has computed")
}

/// What tracing sees of a [`Frame`].
pub(crate) trait Holdings {
    fn is_rehearsal(&self) -> bool;
    /// `None` if the slot holds no sequence.
    fn sequence_length(&self, slot: Slot) -> Option<usize>;
    fn form(&self, place: Place) -> Result<&Form>;
    fn numbers(&self, place: Place) -> Result<Option<Vec<i64>>>;
}

impl Holdings for Frame<'_> {
    fn is_rehearsal(&self) -> bool {
        self.stream.is_none()
    }

    fn sequence_length(&self, slot: Slot) -> Option<usize> {
        match self.entries.get(&slot)? {
            Entry::Sequence(items) => Some(items.len()),
            Entry::Tensor(_) => None,
        }
    }

    fn form(&self, place: Place) -> Result<&Form> {
        Ok(&self.tensor(place)?.form)
    }

    fn numbers(&self, place: Place) -> Result<Option<Vec<i64>>> {
        self.tensor(place)?.numbers(self.stream)
    }
}
