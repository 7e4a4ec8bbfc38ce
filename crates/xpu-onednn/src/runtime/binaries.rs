//! Makes kernels from a user's SPIR-V or native binary.

use xpu_core::{BuildOptions, Kernel, Program};

use crate::error::{Result, ensure};
use crate::runtime::engine::Engine;

/// Builds one program from SPIR-V or a native binary, and returns a kernel for each name, in order.
/// A `None` among the names gives a `None` at the same position.
///
/// [`Program::binary`] gives a native binary for a later run.
///
/// ```
/// use xpu_onednn::{Engine, make_kernels, xpu_core::Device};
///
/// let device = Device::current()?;
/// let binary = device.compile("kernel void a() {} kernel void b() {}")?.binary()?;
/// // SAFETY: this device's driver has just made the binary.
/// let kernels = unsafe { make_kernels(&Engine::of(&device), &[Some("b"), None], &binary)? };
/// assert!(kernels[0].as_ref().is_some_and(|kernel| kernel.name() == "b") && kernels[1].is_none());
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
///
/// # Errors
/// All or nothing: the binary is malformed, it is for another device and the driver cannot
/// compile it again, or a name is not in it. The error then lists the names that are.
///
/// # Safety
/// Drivers trust binaries. It must come, unaltered, from a compiler or from [`Program::binary`].
pub unsafe fn make_kernels(
    engine: &Engine,
    names: &[Option<&str>],
    binary: &[u8],
) -> Result<Vec<Option<Kernel>>> {
    // SAFETY: the caller vouches for the binary.
    let program = unsafe { load(engine, binary)? };
    names
        .iter()
        .map(|name| name.map(|name| find(&program, name)).transpose())
        .collect()
}

/// [`make_kernels`] for one name.
///
/// # Errors
/// As [`make_kernels`].
///
/// # Safety
/// As [`make_kernels`].
pub unsafe fn make_kernel(engine: &Engine, name: &str, binary: &[u8]) -> Result<Kernel> {
    // SAFETY: the caller vouches for the binary.
    find(&unsafe { load(engine, binary)? }, name)
}

/// # Safety
/// As [`make_kernels`].
unsafe fn load(engine: &Engine, binary: &[u8]) -> Result<Program> {
    let (device, _) = engine.device_and_programs()?;
    // SAFETY: the caller vouches for the binary.
    Ok(unsafe {
        if xpu_core::is_spirv(binary) {
            device.load_spirv(binary, &BuildOptions::new())?
        } else {
            device.load_binary(binary)?
        }
    })
}

fn find(program: &Program, name: &str) -> Result<Kernel> {
    let present = program.kernel_names();
    ensure!(
        present.iter().any(|other| other == name),
        "the binary has no kernel {name:?}, only {present:?}"
    );
    Ok(program.kernel(name)?)
}
