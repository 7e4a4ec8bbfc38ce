//! What a run is given, and its check against what the model declares.

use std::collections::HashMap;

use xpu_codegen::{DataType, DeviceTensor, Element, Stream};

use crate::elements::size_in_bytes;
use crate::error::{Result, ensure, error, quoted};
use crate::held::{Form, Frame, GUESS, Held, Label, OnDevice, Origin};
use crate::host_tensor::{HostTensor, check_length, is_held_as};
use crate::options::Options;
use crate::port::{Dimension, Port};
use crate::program::Program;

/// The tensors of one run, by name and in any order. Each input of the model must be given, once.
/// `u8` serves for `Bool`.
///
/// ```
/// # use xpu_onnx::Inputs;
/// let ids = [101i64, 7592, 102];
/// let inputs = Inputs::new().slice("input_ids", &ids, &[1, 3]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Inputs<'a>(Vec<(&'a str, Given<'a>)>);

#[derive(Clone, Debug)]
struct Given<'a> {
    dtype: DataType,
    shape: Vec<usize>,
    data: Data<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Data<'a> {
    Host(&'a [u8]),
    Device(&'a DeviceTensor),
}

impl<'a> Inputs<'a> {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives an input row-major elements on the host.
    pub fn slice<T: Element>(self, name: &'a str, elements: &'a [T], shape: &[usize]) -> Self {
        self.bytes(name, bytemuck::cast_slice(elements), T::DATA_TYPE, shape)
    }

    /// The same, for elements whose type is known only at run time.
    pub fn bytes(self, name: &'a str, bytes: &'a [u8], dtype: DataType, shape: &[usize]) -> Self {
        self.with(name, Data::Host(bytes), dtype, shape)
    }

    /// Gives an input a tensor on the host.
    pub fn host_tensor(self, name: &'a str, tensor: &'a HostTensor) -> Self {
        self.bytes(name, tensor.as_bytes(), tensor.data_type(), tensor.shape())
    }

    /// Gives an input a tensor that is on the device already, such as an earlier run's output.
    pub fn device_tensor(self, name: &'a str, tensor: &'a DeviceTensor) -> Self {
        self.with(
            name,
            Data::Device(tensor),
            tensor.data_type(),
            tensor.shape(),
        )
    }

    fn with(mut self, name: &'a str, data: Data<'a>, dtype: DataType, shape: &[usize]) -> Self {
        let shape = shape.into();
        self.0.push((name, Given { dtype, shape, data }));
        self
    }

    pub(super) fn frame(
        &self,
        program: &Program,
        options: &Options,
        stream: &'a Stream,
    ) -> Result<Frame<'a>> {
        let mut given = HashMap::new();
        for (name, tensor) in &self.0 {
            let is_new = given.insert(*name, tensor).is_none();
            ensure!(
                is_new,
                InvalidInput,
                "input {} is given twice",
                quoted(name)
            );
        }
        let tensors: Vec<_> = (program.inputs.iter())
            .map(|port| given.remove(&*port.name))
            .collect();
        if let Some((name, _)) = self.0.iter().find(|(name, _)| given.contains_key(name)) {
            return Err(unknown("input", name, &program.inputs));
        }
        let mut frame = Frame {
            stream: Some(stream),
            entries: HashMap::new(),
        };
        for ((port, &slot), tensor) in program.inputs.iter().zip(&program.input_slots).zip(tensors)
        {
            let tensor = tensor.ok_or_else(|| error!(InvalidInput, "input {port} is missing"))?;
            let held = (tensor.held(port, options, stream))
                .map_err(|error| error.within(format!("input {}", quoted(&port.name))))?;
            frame.set(slot, held);
        }
        Ok(frame)
    }
}

pub(super) fn unknown(role: &str, name: &str, ports: &[Port]) -> crate::error::Error {
    const MAX_LISTED: usize = 12;
    let mut names: Vec<String> = ports
        .iter()
        .take(MAX_LISTED)
        .map(|own| quoted(&own.name))
        .collect();
    names.extend(
        (ports.len() > MAX_LISTED).then(|| format!("and {} more", ports.len() - MAX_LISTED)),
    );
    let names = if names.is_empty() {
        "none".into()
    } else {
        names.join(", ")
    };
    error!(
        InvalidInput,
        "the model has no {role} {}; it has {names}",
        quoted(name)
    )
}

/// The size that an axis must have, or else its label.
fn expected(port: &Port, axis: usize, options: &Options) -> std::result::Result<usize, Label> {
    match port.shape.as_ref().and_then(|shape| shape.get(axis)) {
        Some(Dimension::Fixed(size)) => Ok(*size),
        Some(Dimension::Named(name)) => {
            let fixed = options.dims.iter().find(|(own, _)| own == name);
            fixed
                .map(|&(_, size)| size)
                .ok_or_else(|| Some(name[..].into()))
        }
        _ => Err(Some(format!("{}.shape[{axis}]", port.name).into())),
    }
}

impl<'a> Given<'a> {
    fn held(
        &self,
        port: &Port,
        options: &Options,
        stream: &Stream,
    ) -> Result<std::rc::Rc<Held<'a>>> {
        let Self { dtype, shape, .. } = self;
        let declared = port.dtype.unwrap_or(*dtype);
        ensure!(
            is_held_as(declared, *dtype),
            InvalidInput,
            "it is {dtype}, but the model takes {declared}"
        );
        let has_rank = port
            .shape
            .as_ref()
            .is_none_or(|own| own.len() == shape.len());
        ensure!(
            has_rank,
            InvalidInput,
            "it has shape {shape:?}, but the model takes {port}"
        );
        let mut labels = Vec::new();
        for (axis, &size) in shape.iter().enumerate() {
            labels.push(match expected(port, axis, options) {
                Ok(fixed) if fixed != size => {
                    return Err(error!(
                        InvalidInput,
                        "it has shape {shape:?}, but axis {axis} of {port} must be {fixed}"
                    ));
                }
                expected => expected.err().flatten(),
            });
        }
        let form = Form {
            dtype: declared,
            shape: shape.clone(),
            labels: labels.into(),
            origin: Origin::Input,
        };
        match self.data {
            Data::Host(bytes) => {
                check_length(*dtype, shape, bytes.len())?;
                Ok(Held::new(form, Some(bytes.into()), None))
            }
            Data::Device(tensor) => {
                let (own, wanted) = (tensor.device(), stream.device());
                ensure!(
                    own == wanted,
                    InvalidInput,
                    "it is on {own}, not on {wanted}"
                );
                check_length(*dtype, shape, tensor.as_bytes().len())?;
                Ok(Held::new(form, None, Some(OnDevice::Borrowed(tensor))))
            }
        }
    }
}

/// A rehearsal's frame, with these `sizes` and a guess for each other open one. `None` if an input's
/// type or rank is open.
pub(super) fn guessed(
    program: &Program,
    options: &Options,
    sizes: &[(&str, usize)],
) -> Result<Option<Frame<'static>>> {
    let mut names: Vec<&str> = Vec::new();
    for own in program
        .inputs
        .iter()
        .flat_map(|port| port.shape.iter().flatten())
    {
        if let Dimension::Named(name) = own {
            names.push(name);
        }
    }
    names.sort_unstable();
    names.dedup();
    if let Some((name, _)) = options
        .dims
        .iter()
        .find(|(own, _)| !names.contains(&&own[..]))
    {
        names.truncate(32);
        let name = quoted(name);
        return Err(error!(
            InvalidInput,
            "no input has a dimension {name}; they have {names:?}"
        ));
    }
    let mut frame = Frame {
        stream: None,
        entries: HashMap::new(),
    };
    for (port, &slot) in program.inputs.iter().zip(&program.input_slots) {
        let (Some(dtype), Some(declared)) = (port.dtype, &port.shape) else {
            return Ok(None);
        };
        let sizes = (0..declared.len()).map(|axis| expected(port, axis, options));
        let fixed: Vec<usize> = sizes.clone().map(|size| size.unwrap_or(1)).collect();
        crate::elements::size_in_bytes(dtype, &fixed)
            .map_err(|error| error.within(format!("input {}", quoted(&port.name))))?;
        let form = Form {
            dtype,
            shape: sizes.clone().map(|size| size.unwrap_or(GUESS)).collect(),
            labels: sizes.map(|size| size.err().flatten()).collect(),
            origin: Origin::Input,
        };
        frame.set(slot, Held::new(form, None, None));
    }
    for &(name, size) in sizes {
        resize(&mut frame, program, name, size)?;
    }
    Ok(Some(frame))
}

/// Gives the open dimension `name` of a rehearsal's inputs another size.
fn resize(frame: &mut Frame<'_>, program: &Program, name: &str, size: usize) -> Result<()> {
    let mut is_known = false;
    for &slot in &program.input_slots {
        let mut form = frame.tensor(slot.into())?.form.clone();
        for (own, label) in form.shape.iter_mut().zip(&*form.labels) {
            if label.as_deref() == Some(name) {
                (*own, is_known) = (size, true);
            }
        }
        size_in_bytes(form.dtype, &form.shape)?;
        frame.set(slot, Held::new(form, None, None));
    }
    ensure!(
        is_known,
        InvalidInput,
        "no input has an open dimension {}",
        quoted(name)
    );
    Ok(())
}
