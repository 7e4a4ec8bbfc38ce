//! One run of a session.

use std::ffi::c_char;
use std::sync::Arc;

use ort::sys::{OrtApi, OrtValue};

use super::boundary::{FromC, Object, array, entry, fill};
use super::copier;
use super::run_options::RunOptions;
use super::session::Session;
use super::status::{Result, Status};
use super::tensor::{Form, Tensor};
use super::value::Value;
use crate::{Compiled, DataType, Error, Inputs};

pub(super) type Input<'a> = (&'a str, &'a Tensor);
/// An output's name, and the tensor to write it to if the caller has one.
pub(super) type Wanted<'a> = (&'a str, Option<Arc<Tensor>>);

/// Returns a tensor for each of `wanted`.
///
/// # Safety
///
/// Until it returns, nothing else writes an input or uses a tensor of `wanted`.
pub(super) unsafe fn run(
    session: &Session,
    options: Option<&RunOptions>,
    inputs: &[Input<'_>],
    wanted: &[Wanted<'_>],
) -> Result<Vec<Arc<Tensor>>> {
    let go_on = || options.map_or(Ok(()), RunOptions::check_not_terminated);
    go_on()?;
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match &session.compiled {
            Some(compiled) => run_model(compiled, inputs, wanted, go_on),
            None => copy(inputs, wanted),
        }
    }
}

/// # Safety
///
/// As [`run`].
unsafe fn run_model(
    compiled: &Compiled,
    inputs: &[Input<'_>],
    wanted: &[Wanted<'_>],
    go_on: impl Fn() -> Result<()>,
) -> Result<Vec<Arc<Tensor>>> {
    let stream = compiled.device().current_stream().map_err(Error::from)?;
    let outputs = {
        let given = inputs.iter().fold(Inputs::new(), |given, &(name, tensor)| {
            let shape: Vec<usize> = tensor.shape().iter().map(|&size| size as usize).collect();
            // SAFETY: nothing else writes it. An output may be the same tensor, but the borrow ends
            // with this block, before any is written.
            let bytes = unsafe { tensor.memory().as_ref() };
            given.bytes(name, bytes, tensor.data_type(), &shape)
        });
        compiled.run_on(&stream, &given)?
    };
    go_on()?;
    // All are checked before any is written, so that a refused run leaves them as they were.
    let tensors = wanted.iter().map(|wanted| {
        let output = outputs.get(wanted.0)?;
        destination(wanted, Form::of_output(output.data_type(), output.shape())?)
    });
    let tensors: Vec<_> = tensors.collect::<Result<_>>()?;
    for ((name, _), tensor) in wanted.iter().zip(&tensors) {
        // SAFETY: nothing else uses it, and this is the only borrow of a tensor's memory.
        let bytes = unsafe { tensor.memory().as_mut() };
        (stream.read(&outputs.get(name)?.as_bytes(), bytes)).map_err(Error::from)?;
        if tensor.data_type() == DataType::Bool {
            // `ort` lends them as `bool`, and a model's file can hold any byte for true.
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
    }
    Ok(tensors)
}

/// # Safety
///
/// As [`run`].
unsafe fn copy(inputs: &[Input<'_>], wanted: &[Wanted<'_>]) -> Result<Vec<Arc<Tensor>>> {
    let ([(copier::INPUT, source)], [wanted @ (copier::OUTPUT, _)]) = (inputs, wanted) else {
        return Err(Status::invalid("a copy has one input and one output"));
    };
    let target = destination(wanted, source.form().clone())?;
    let (from, to) = (source.memory(), target.memory());
    // SAFETY: they have one form and so one length, nothing else uses them, and they may overlap.
    unsafe { to.cast::<u8>().copy_from(from.cast(), from.len()) };
    Ok(vec![target])
}

fn destination((name, given): &Wanted<'_>, form: Form) -> Result<Arc<Tensor>> {
    match given {
        None => Ok(Tensor::zeros(form)?.into()),
        Some(tensor) if *tensor.form() == form => Ok(tensor.clone()),
        Some(tensor) => Err(Status::invalid(format!(
            "output {name:?} is {form}, but the tensor given for it is {}",
            tensor.form()
        ))),
    }
}

/// Pairs each name with its value, or with `None` for a null handle.
///
/// # Safety
///
/// Both arrays have `len` elements, which keep to the C API's contract during `'a`.
unsafe fn named<'a>(
    names: *const *const c_char,
    values: *const *const OrtValue,
    len: usize,
) -> Result<Vec<(&'a str, Option<&'a Value>)>> {
    // SAFETY: the caller's promise.
    unsafe {
        let pairs = array(names, len)?.iter().zip(array(values, len)?);
        (pairs.map(|(&name, &value)| Ok((FromC::from_c(name)?, FromC::from_c(value)?)))).collect()
    }
}

pub(super) fn install(api: &mut OrtApi) {
    api.Run = entry!(|session: &'call Session,
                      options: Option<&'call RunOptions>,
                      input_names: *const *const c_char,
                      inputs: *const *const OrtValue,
                      input_count: usize,
                      output_names: *const *const c_char,
                      output_count: usize,
                      outputs: *mut *mut OrtValue| {
        // SAFETY: the caller gives a name and a handle for each input.
        let inputs = unsafe { named(input_names, inputs, input_count) }?;
        let inputs: Vec<Input<'_>> = (inputs.into_iter())
            .filter_map(|(name, value)| Some((name, &*value?.0)))
            .collect();
        // SAFETY: the caller gives a name, and a handle or null, for each output.
        let given = unsafe { named(output_names, outputs.cast(), output_count) }?;
        let wanted: Vec<Wanted<'_>> = (given.iter())
            .map(|&(name, value)| (name, value.map(|value| value.0.clone())))
            .collect();
        // SAFETY: the caller leaves a run's tensors alone until it returns.
        let tensors = unsafe { run(session, options, &inputs, &wanted) }?;
        let handles = given.iter().zip(tensors).map(|((_, given), tensor)| {
            given.map_or_else(
                || Value(tensor).into_handle(),
                |own| own.as_handle().cast_mut(),
            )
        });
        // SAFETY: the array has a place for each output.
        unsafe { fill(outputs, output_count, handles) }
    });
}
