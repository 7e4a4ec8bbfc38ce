//! Modules and build logs.

use std::ffi::{CStr, CString, c_char};
use std::slice;
use std::sync::Once;

use xpu_sys::level_zero::*;

use super::context::{self, destroy};
use super::device::SPIRV_MINOR_VERSION;
use crate::argument::{Array, Count, Out, Tagged};
use crate::objects::{Handle, Kind};
use crate::opencl::{Input, Program};
use crate::outcome::{Failure, Outcome, require, rule};
use crate::settings::SETTINGS;
use crate::{control, engine, spirv};

const WIDE_OFFSETS: &str = "-greater-than-4GB-buffer-required";
/// Follows the runtime's binary, which does not say what it was built for.
const NARROW_MARK: &[u8] = b"ze-shim: 32-bit offsets";
const WITHOUT_FP64: &[u8] =
    b"#undef cl_khr_fp64\n#undef __opencl_c_fp64\n#define double this_device_has_no_fp64\n#line 1\n";

pub(crate) struct Module {
    pub(crate) program: Program,
    pub(crate) device: Handle,
    /// Whether its kernels may address past 4 GiB. Those of the twin's binaries may.
    pub(crate) wide_offsets: bool,
    names: Vec<CString>,
}

impl Kind for Module {
    const NAME: &str = "module";
}

struct BuildLog(CString);

impl Kind for BuildLog {
    const NAME: &str = "build_log";
}

/// Leaves out the flags that only Intel's GPU compiler knows.
fn cpu_options(flags: &str) -> CString {
    let for_cpu = |flag: &&str| !flag.starts_with("-ze-") && !flag.starts_with("-cl-intel-");
    CString::new(
        flags
            .split(' ')
            .filter(for_cpu)
            .collect::<Vec<_>>()
            .join(" "),
    )
    .unwrap_or_default()
}

fn build_source(source: &[u8], flags: &str) -> (Option<Program>, String) {
    let prefix = if SETTINGS.fp64 { &[] } else { WITHOUT_FP64 };
    Program::build(
        &Input::Source(&[prefix, source].concat()),
        &cpu_options(flags),
    )
}

fn build_spirv(
    il: &[u8],
    desc: &ze_module_desc_t,
    flags: &str,
) -> Outcome<(Option<Program>, String)> {
    let summary = spirv::summarise(il).ok_or_else(|| {
        Failure::Violation("the module is not whole, Kernel-flavour SPIR-V".into())
    })?;
    if summary.version > 1 << 16 | SPIRV_MINOR_VERSION << 8 {
        return Ok((
            None,
            format!("SPIR-V version {:#x} is not supported", summary.version),
        ));
    }
    if summary.fp64 && !SETTINGS.fp64 {
        return Ok((
            None,
            "the module uses Float64, and this device has no fp64".into(),
        ));
    }
    let mut constants = Vec::new();
    // SAFETY: `pConstants` is null, or lists `numConstants` ids and as many values, each of its
    // constant's size.
    unsafe {
        if let Some(given) = desc.pConstants.as_ref() {
            for index in 0..given.numConstants as usize {
                let (id, value) = (
                    *given.pConstantIds.add(index),
                    *given.pConstantValues.add(index),
                );
                let Some(&size) = summary.constants.get(&id) else {
                    return Ok((
                        None,
                        format!("the module has no specialisation constant {id}"),
                    ));
                };
                constants.push((id, slice::from_raw_parts(value.cast(), size)));
            }
        }
    }
    Ok(Program::build(
        &Input::Spirv(il, constants),
        &cpu_options(flags),
    ))
}

pub(crate) fn zeModuleCreate(
    context: Handle,
    device: Handle,
    desc: Tagged<ze_module_desc_t>,
    out: Out<ze_module_handle_t>,
    log_out: Option<Out<ze_module_build_log_handle_t>>,
) -> Outcome {
    context::check(&mut engine::lock(), context, &[device])?;
    require(
        !desc.pInputModule.is_null(),
        ZE_RESULT_ERROR_INVALID_NULL_POINTER,
    )?;
    require(desc.inputSize > 0, ZE_RESULT_ERROR_INVALID_SIZE)?;
    // SAFETY: the descriptor holds `inputSize` bytes, and flags that are null or a C string.
    let (input, flags) = unsafe {
        let flags = if desc.pBuildFlags.is_null() {
            c""
        } else {
            CStr::from_ptr(desc.pBuildFlags)
        };
        (
            slice::from_raw_parts(desc.pInputModule, desc.inputSize),
            flags.to_string_lossy(),
        )
    };
    let native = desc.format == ZE_MODULE_FORMAT_NATIVE;
    let unmarked = input.strip_suffix(NARROW_MARK);
    let (program, log) = match desc.format {
        ZE_MODULE_FORMAT_IL_SPIRV => build_spirv(input, &desc, &flags)?,
        // The runtime would take SPIR-V as a binary too.
        ZE_MODULE_FORMAT_NATIVE if !input.starts_with(b"\x7fELF") => {
            (None, "not a native binary".into())
        }
        ZE_MODULE_FORMAT_NATIVE => Program::build(&Input::Native(unmarked.unwrap_or(input)), c""),
        ZE_MODULE_FORMAT_OCLC if SETTINGS.opencl_c => {
            rule!(
                input.ends_with(&[0]),
                "the size of OpenCL C source must include its NUL"
            );
            build_source(&input[..input.len() - 1], &flags)
        }
        _ => return Err(ZE_RESULT_ERROR_INVALID_ENUMERATION.into()),
    };
    static COMPILER_LOADED: Once = Once::new();
    COMPILER_LOADED.call_once(control::stop_at_exit);

    let objects = &mut engine::lock().objects;
    if let Some(log_out) = log_out {
        log_out.give(
            objects
                .insert(None, BuildLog(CString::new(log).unwrap_or_default()))
                .raw(),
        )?;
    }
    let program = program.ok_or(match native {
        true => ZE_RESULT_ERROR_INVALID_NATIVE_BINARY,
        false => ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
    })?;
    let (names, wide_offsets) = (
        program.kernel_names(),
        if native {
            unmarked.is_none()
        } else {
            flags.contains(WIDE_OFFSETS)
        },
    );
    out.give(
        objects
            .insert(
                Some(context),
                Module {
                    program,
                    device,
                    wide_offsets,
                    names,
                },
            )
            .raw(),
    )
}

pub(crate) fn zeModuleDestroy(module: Handle) -> Outcome {
    destroy::<Module>(module)
}

pub(crate) fn zeModuleGetNativeBinary(
    module: Handle,
    size: Count<usize>,
    out: Array<u8>,
) -> Outcome {
    let objects = &mut engine::lock().objects;
    let module = objects.get::<Module>(module)?;
    let mark = if module.wide_offsets {
        &[]
    } else {
        NARROW_MARK
    };
    size.give(out, &[&module.program.binary(), mark].concat())
}

pub(crate) fn zeModuleGetKernelNames(
    module: Handle,
    count: Count<u32>,
    out: Array<*const c_char>,
) -> Outcome {
    let objects = &mut engine::lock().objects;
    let names: Vec<_> = objects
        .get::<Module>(module)?
        .names
        .iter()
        .map(|name| name.as_ptr())
        .collect();
    count.give(out, &names)
}

pub(crate) fn zeModuleBuildLogGetString(
    log: Handle,
    size: Count<usize>,
    out: Array<c_char>,
) -> Outcome {
    size.give_text(out, &engine::lock().objects.get::<BuildLog>(log)?.0)
}

pub(crate) fn zeModuleBuildLogDestroy(log: Handle) -> Outcome {
    destroy::<BuildLog>(log)
}
