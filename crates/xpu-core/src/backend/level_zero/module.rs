//! A Level Zero module.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};

use xpu_sys::level_zero::*;

use super::call::{Object, Structure, bytes, call, list, text};
use super::context::Scope;
use crate::backend::command::{Constant, Offsets};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Module {
    pub(super) object: Object<_ze_module_handle_t>,
    pub(super) log: String,
    pub(super) scope: Scope,
}

impl Module {
    pub(super) fn create(
        scope: &Scope,
        format: ze_module_format_t,
        input: &[u8],
        options: &str,
        offsets: Offsets,
        constants: &[Constant],
    ) -> Result<Self> {
        let (ze, context, device) = scope.raw();
        let mut options = options.to_owned();
        // Also for a native binary, which Intel's driver compiles again if it is for another GPU.
        if scope.hardware.must_ask_for(offsets) {
            options += " -ze-opt-greater-than-4GB-buffer-required";
        }
        let options = CString::new(options).map_err(|error| Error::invalid(error.to_string()))?;

        // The driver reads as many bytes as the module's constant has, and cannot be told a size.
        let words: Vec<_> = constants.iter().map(word).collect::<Result<_>>()?;
        let ids: Vec<_> = constants.iter().map(|constant| constant.id).collect();
        let mut values: Vec<*const c_void> = words
            .iter()
            .map(|word| std::ptr::from_ref(word).cast())
            .collect();
        let specialization = ze_module_constants_t {
            numConstants: ids.len() as u32,
            pConstantIds: ids.as_ptr(),
            pConstantValues: values.as_mut_ptr(),
        };
        let description = ze_module_desc_t {
            format,
            inputSize: input.len(),
            pInputModule: input.as_ptr(),
            pBuildFlags: options.as_ptr(),
            pConstants: if ids.is_empty() {
                null()
            } else {
                &specialization
            },
            ..Structure::blank()
        };

        let mut log = null_mut();
        let object = Object::create("zeModuleDestroy", ze.zeModuleDestroy, |module| {
            // SAFETY: all that the description points to outlives the call.
            unsafe { call!(ze.zeModuleCreate(context, device, &description, module, &mut log)) }
        });
        let log = take_log(ze, log);
        match object {
            Ok(object) => Ok(Self {
                object,
                log,
                scope: scope.clone(),
            }),
            Err(error) => Err(explain(scope, error).with_build_log(&log)),
        }
    }

    pub(super) fn kernel_names(&self) -> Result<Vec<String>> {
        let ze = self.scope.ze();
        let names = list(null(), |count, names| {
            // SAFETY: `names` is null or has `count` elements.
            unsafe { call!(ze.zeModuleGetKernelNames(self.object.raw(), count, names)) }
        })?;
        let owned = |name| {
            // SAFETY: the names are C strings that live as long as the module.
            unsafe { CStr::from_ptr(name) }
                .to_string_lossy()
                .into_owned()
        };
        // Intel's compiler adds this kernel to a module that exports symbols.
        let is_real = |name: &String| name != "Intel_Symbol_Table_Void_Program";
        Ok(names
            .into_iter()
            .filter(|name| !name.is_null())
            .map(owned)
            .filter(is_real)
            .collect())
    }

    pub(super) fn binary(&self) -> Result<Vec<u8>> {
        let ze = self.scope.ze();
        // SAFETY: `to` is null or has `size` bytes.
        bytes(|size, to| unsafe { call!(ze.zeModuleGetNativeBinary(self.object.raw(), size, to)) })
    }
}

fn explain(scope: &Scope, error: Error) -> Error {
    match error.kind() {
        ErrorKind::Driver => error.with_kind(ErrorKind::Build),
        // SLM is Intel's name for local memory.
        ErrorKind::OutOfMemory => match scope.hardware.driver.last_error() {
            Some(cause) if cause.contains("SLM") => error
                .with_kind(ErrorKind::Build)
                .context(format_args!("a kernel has too much local memory: {cause}")),
            _ => error,
        },
        _ if error.status() == ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE.name() => {
            error.context("the driver's compiler is missing; install libigc2")
        }
        _ => error,
    }
}

fn word(constant: &Constant) -> Result<u64> {
    let mut word = [0; 8];
    let too_long = || Error::invalid(format!("constant {} has more than 8 bytes", constant.id));
    word.get_mut(..constant.value.len())
        .ok_or_else(too_long)?
        .copy_from_slice(&constant.value);
    Ok(u64::from_ne_bytes(word))
}

/// Reads and destroys a build log. A log that cannot be read is no reason to fail a build.
fn take_log(ze: &Loader, log: ze_module_build_log_handle_t) -> String {
    if log.is_null() {
        return String::new();
    }
    let log = Object::own("zeModuleBuildLogDestroy", ze.zeModuleBuildLogDestroy, log);
    // SAFETY: `to` is null or has `size` bytes.
    let read = bytes(|size, to| unsafe {
        call!(ze.zeModuleBuildLogGetString(log.raw(), size, to.cast()))
    });
    text(bytemuck::cast_slice(&read.unwrap_or_default()))
}
