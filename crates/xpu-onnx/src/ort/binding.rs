//! `IoBinding`: inputs and outputs that are named once, for many runs.

use std::sync::{Arc, Mutex};

use ort::sys::{OrtApi, OrtIoBinding, OrtValue};

use super::allocator::Allocator;
use super::boundary::{FromC, Object, Out, Unused, entry, lock, release};
use super::run::{Input, Wanted, run};
use super::run_options::RunOptions;
use super::session::Session;
use super::status::{Result, Status};
use super::tensor::Tensor;
use super::value::Value;

#[derive(Default)]
struct Binding {
    inputs: Mutex<Vec<(String, Arc<Tensor>)>>,
    outputs: Mutex<Vec<(String, Output)>>,
}

impl Object for Binding {
    type Handle = OrtIoBinding;
}

enum Output {
    /// Each run writes this tensor.
    Given(Arc<Tensor>),
    /// Each run makes a new tensor, of any shape. This is the last one.
    Made(Option<Arc<Tensor>>),
}

/// A name that is bound again keeps its place, since the caller knows outputs by their order.
fn bind<T>(bound: &Mutex<Vec<(String, T)>>, name: &str, value: T) -> Result<()> {
    let mut bound = lock(bound);
    match bound.iter_mut().find(|(own, _)| own == name) {
        Some((_, earlier)) => *earlier = value,
        None => bound.push((name.into(), value)),
    }
    Ok(())
}

impl Binding {
    /// # Safety
    ///
    /// As [`run`], for the bound tensors.
    unsafe fn run(&self, session: &Session, options: Option<&RunOptions>) -> Result<()> {
        let (inputs, mut outputs) = (lock(&self.inputs), lock(&self.outputs));
        let inputs: Vec<Input<'_>> = (inputs.iter())
            .map(|(name, tensor)| (&name[..], &**tensor))
            .collect();
        let wanted: Vec<Wanted<'_>> = (outputs.iter())
            .map(|(name, output)| match output {
                Output::Given(tensor) => (&name[..], Some(tensor.clone())),
                Output::Made(_) => (&name[..], None),
            })
            .collect();
        // SAFETY: the caller's promise is passed on.
        let tensors = unsafe { run(session, options, &inputs, &wanted) }?;
        for ((_, output), tensor) in outputs.iter_mut().zip(tensors) {
            if let Output::Made(last) = output {
                *last = Some(tensor);
            }
        }
        Ok(())
    }

    fn values(&self) -> Result<Vec<Value>> {
        let value = |(name, output): &(String, Output)| match output {
            Output::Given(tensor) | Output::Made(Some(tensor)) => Ok(Value(tensor.clone())),
            Output::Made(None) => Err(Status::invalid(format!(
                "no run has made output {name:?} yet"
            ))),
        };
        lock(&self.outputs).iter().map(value).collect()
    }
}

/// # Safety
///
/// `binding` is null or live.
unsafe extern "system" fn clear<const INPUTS: bool>(binding: *mut OrtIoBinding) {
    // SAFETY: the caller's promise.
    match unsafe { <&Binding>::from_c(binding) } {
        Ok(binding) if INPUTS => lock(&binding.inputs).clear(),
        Ok(binding) => lock(&binding.outputs).clear(),
        Err(_) => {}
    }
}

pub(super) fn install(api: &mut OrtApi) {
    api.CreateIoBinding = entry!(|_session: Unused, out: Out<*mut OrtIoBinding>| {
        out.set(Binding::default().into_handle())
    });
    api.ReleaseIoBinding = release::<Binding>;
    api.BindInput = entry!(
        |binding: &'call Binding, name: &'call str, value: &'call Value| {
            bind(&binding.inputs, name, value.0.clone())
        }
    );
    api.BindOutput = entry!(
        |binding: &'call Binding, name: &'call str, value: &'call Value| {
            bind(&binding.outputs, name, Output::Given(value.0.clone()))
        }
    );
    api.BindOutputToDevice = entry!(|binding: &'call Binding, name: &'call str, _host: Unused| {
        bind(&binding.outputs, name, Output::Made(None))
    });
    api.ClearBoundInputs = clear::<true>;
    api.ClearBoundOutputs = clear::<false>;
    api.RunWithBinding = entry!(|session: &'call Session,
                                 options: Option<&'call RunOptions>,
                                 binding: &'call Binding| {
        // SAFETY: the caller leaves a run's tensors alone until it returns.
        unsafe { binding.run(session, options) }
    });
    api.GetBoundOutputValues = entry!(|binding: &'call Binding,
                                       allocator: Allocator,
                                       out: Out<*mut *mut OrtValue>,
                                       count: Out<usize>| {
        let handles: Vec<_> = (binding.values()?.into_iter().map(Value::into_handle)).collect();
        out.set(allocator.array(&handles)?)?;
        count.set(handles.len())
    });
}
