//! The settings that a session is committed with.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ptr::dangling_mut;
use std::sync::Mutex;

use ort::sys::{OrtApi, OrtPrepackedWeightsContainer, OrtSessionOptions};

use super::boundary::{Object, Out, Unused, entry, lock, release};
use super::status::Status;
use crate::Options;

thread_local! {
    static CHOSEN: RefCell<Options> = RefCell::default();
}

/// Calls `commit`, and compiles the sessions that it commits on this thread with `options`. That
/// reaches the sessions of a library which keeps its `SessionBuilder` to itself, too.
///
/// ```no_run
/// use xpu_onnx::{DataType, Device, Options};
///
/// # let environment = ort::init().build()?;
/// let _device = Device::get(1)?.guard();
/// let session = xpu_onnx::ort::with_options(Options::new().float_type(DataType::F16), || {
///     ort::session::Session::builder(&environment)?.commit_from_file("bert.onnx")
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn with_options<T>(options: Options, commit: impl FnOnce() -> T) -> T {
    struct Restore(Options);

    impl Drop for Restore {
        fn drop(&mut self) {
            CHOSEN.set(std::mem::take(&mut self.0));
        }
    }

    let _restore = Restore(CHOSEN.replace(options));
    commit()
}

pub(super) fn chosen_options() -> Options {
    CHOSEN.with_borrow(Options::clone)
}

/// The sizes of named dimensions.
pub(super) type Sizes = BTreeMap<String, usize>;

#[derive(Default)]
pub(super) struct SessionOptions(Mutex<Sizes>);

impl Object for SessionOptions {
    type Handle = OrtSessionOptions;
}

impl SessionOptions {
    pub(super) fn sizes(&self) -> Sizes {
        lock(&self.0).clone()
    }
}

pub(super) fn install(api: &mut OrtApi) {
    api.CreateSessionOptions = entry!(|out: Out<*mut OrtSessionOptions>| {
        out.set(SessionOptions::default().into_handle())
    });
    api.CloneSessionOptions = entry!(
        |options: &'call SessionOptions, out: Out<*mut OrtSessionOptions>| {
            out.set(SessionOptions(options.sizes().into()).into_handle())
        }
    );
    api.AddFreeDimensionOverrideByName = entry!(
        |options: &'call SessionOptions, name: &'call str, size: i64| {
            let size = usize::try_from(size)
                .map_err(|_| Status::invalid(format!("dimension {name:?} cannot be {size}")))?;
            lock(&options.0).insert(name.into(), size);
            Ok(())
        }
    );
    api.AddSessionConfigEntry = entry!(|_options: Unused, key: &'call str, value: &'call str| {
        // The other entries are tuning, but this one changes what a model's inputs mean.
        if key == "session.gqa_value_layout" && value != "BNSH" {
            return Err(Status::not_implemented(format!("{key} = {value}")));
        }
        Ok(())
    });
    api.ReleaseSessionOptions = release::<SessionOptions>;

    // Tuning that the stub would refuse.
    api.SessionOptionsSetCustomCreateThreadFn = entry!(|_options: Unused, _create: Unused| Ok(()));
    api.SessionOptionsSetCustomJoinThreadFn = entry!(|_options: Unused, _join: Unused| Ok(()));
    api.SessionOptionsSetCustomThreadCreationOptions =
        entry!(|_options: Unused, _state: Unused| Ok(()));
    api.CreatePrepackedWeightsContainer =
        entry!(|out: Out<*mut OrtPrepackedWeightsContainer>| out.set(dangling_mut()));
}
