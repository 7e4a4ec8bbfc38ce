//! The settings of a run. Only the request to stop has an effect; the others can be read back.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::Mutex;

use ort::sys::{OrtApi, OrtLoggingLevel, OrtRunOptions};

use super::boundary::{FromC, Object, Out, entry, lock, release};
use super::status::{Result, Status};

#[derive(Default)]
pub(super) struct RunOptions(Mutex<Settings>);

impl Object for RunOptions {
    type Handle = OrtRunOptions;
}

#[derive(Default)]
struct Settings {
    is_terminated: bool,
    tag: CString,
    severity: Option<c_int>,
    verbosity: c_int,
    entries: HashMap<CString, CString>,
}

impl RunOptions {
    pub(super) fn check_not_terminated(&self) -> Result<()> {
        if lock(&self.0).is_terminated {
            return Err(Status::failed("the run was terminated through its options"));
        }
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        change(&mut lock(&self.0));
        Ok(())
    }
}

/// # Safety
///
/// The arguments keep to the C API's contract.
unsafe extern "system" fn config_entry(
    options: *const OrtRunOptions,
    key: *const c_char,
) -> *const c_char {
    // SAFETY: the caller's promise.
    let (Ok(options), Ok(key)) =
        (unsafe { (<&RunOptions>::from_c(options), <&CStr>::from_c(key)) })
    else {
        return ptr::null();
    };
    (lock(&options.0).entries.get(key)).map_or(ptr::null(), |value| value.as_ptr())
}

pub(super) fn install(api: &mut OrtApi) {
    api.CreateRunOptions =
        entry!(|out: Out<*mut OrtRunOptions>| out.set(RunOptions::default().into_handle()));
    api.ReleaseRunOptions = release::<RunOptions>;

    api.RunOptionsSetTerminate =
        entry!(|options: &'call RunOptions| options.change(|own| own.is_terminated = true));
    api.RunOptionsUnsetTerminate =
        entry!(|options: &'call RunOptions| options.change(|own| own.is_terminated = false));
    api.RunOptionsSetRunTag = entry!(|options: &'call RunOptions, tag: &'call CStr| {
        options.change(|own| own.tag = tag.into())
    });
    api.RunOptionsGetRunTag = entry!(|options: &'call RunOptions, out: Out<*const c_char>| {
        out.set(lock(&options.0).tag.as_ptr())
    });
    api.RunOptionsSetRunLogSeverityLevel = entry!(|options: &'call RunOptions, level: c_int| {
        options.change(|own| own.severity = Some(level))
    });
    api.RunOptionsGetRunLogSeverityLevel = entry!(|options: &'call RunOptions, out: Out<c_int>| {
        let default = OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING as c_int;
        out.set(lock(&options.0).severity.unwrap_or(default))
    });
    api.RunOptionsSetRunLogVerbosityLevel = entry!(|options: &'call RunOptions, level: c_int| {
        options.change(|own| own.verbosity = level)
    });
    api.RunOptionsGetRunLogVerbosityLevel =
        entry!(|options: &'call RunOptions, out: Out<c_int>| {
            out.set(lock(&options.0).verbosity)
        });
    api.AddRunConfigEntry = entry!(|options: &'call RunOptions,
                                    key: &'call CStr,
                                    value: &'call CStr| {
        options.change(|own| drop(own.entries.insert(key.into(), value.into())))
    });
    api.GetRunConfigEntry = config_entry;
}
