//! OpenCL C to SPIR-V with Intel's offline compiler.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::slice;
use std::sync::Mutex;

use xpu_sys::ocloc::{OCLOC_INVALID_DEVICE, OCLOC_SUCCESS, Ocloc};

use super::hardware::{Hardware, INTEL};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

const SOURCE_NAME: &CStr = c"source.cl";

#[derive(Default)]
pub(super) struct Output {
    pub(super) spirv: Vec<u8>,
    pub(super) log: String,
}

/// Stops at SPIR-V, which the driver finishes even if this compiler is of another version.
/// `source` ends in a NUL.
pub(super) fn compile(hardware: &Hardware, source: &[u8], options: &str) -> Result<Output> {
    let ocloc = Ocloc::get().map_err(|error| Error::unsupported(error.to_string()))?;
    let basics = &hardware.basics;
    let by_id = basics
        .device_id
        .filter(|_| basics.vendor_id == INTEL)
        .map(|id| format!("{id:#06x}"));
    // The device only sets the extension macros, so one that ocloc does not know is left out.
    let mut devices = hardware.architecture().into_iter().chain(by_id);
    loop {
        let device = devices.next();
        let mut arguments = vec!["-spv_only", "-options", options];
        arguments.extend(device.iter().flat_map(|device| ["-device", device]));
        match invoke(ocloc, &arguments, source)? {
            (OCLOC_SUCCESS, output) if !output.spirv.is_empty() => return Ok(output),
            (OCLOC_INVALID_DEVICE, _) if device.is_some() => {}
            (status, output) => {
                // No status tells that a part of the compiler is not installed.
                let is_missing = |line: &str| line.starts_with("Error! Loading of");
                let kind = match output.log.lines().any(is_missing) {
                    true => ErrorKind::Unsupported,
                    false => ErrorKind::Build,
                };
                let error = Error::driver(kind, "oclocInvoke", status);
                return Err(error.with_build_log(&output.log));
            }
        }
    }
}

fn invoke(ocloc: &Ocloc, arguments: &[&str], source: &[u8]) -> Result<(i32, Output)> {
    // The library keeps global state during a call.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let arguments: Result<Vec<_>, _> = arguments.iter().copied().map(CString::new).collect();
    let arguments = arguments.map_err(|error| Error::invalid(error.to_string()))?;
    let command = [c"ocloc", c"compile", c"-q", c"-file", SOURCE_NAME];
    let argv: Vec<_> = command
        .into_iter()
        .chain(arguments.iter().map(CString::as_c_str))
        .map(CStr::as_ptr)
        .collect();

    let _only_caller = lock(&ONE_AT_A_TIME);
    let (mut count, mut data, mut sizes, mut names) = (0, null_mut(), null_mut(), null_mut());
    let mut output = Output::default();
    // SAFETY: there is one source and no header. The library returns `count` files, each with a
    // name and a size, which live until they are freed here.
    unsafe {
        let status = (ocloc.oclocInvoke)(
            argv.len() as u32,
            argv.as_ptr(),
            1,
            &source.as_ptr(),
            &(source.len() as u64),
            &SOURCE_NAME.as_ptr(),
            0,
            null(),
            null(),
            null(),
            &mut count,
            &mut data,
            &mut sizes,
            &mut names,
        );
        for file in (0..count as usize).filter(|&file| *sizes.add(file) > 0) {
            let contents = slice::from_raw_parts(*data.add(file), *sizes.add(file) as usize);
            match CStr::from_ptr(*names.add(file)).to_bytes() {
                b"stdout.log" => output.log = String::from_utf8_lossy(contents).replace('\0', ""),
                name if name.ends_with(b".spv") => output.spirv = contents.to_vec(),
                _ => {}
            }
        }
        (ocloc.oclocFreeOutput)(&mut count, &mut data, &mut sizes, &mut names);
        Ok((status, output))
    }
}
