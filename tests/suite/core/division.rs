//! Correctly rounded division, on request.

use anyhow::ensure;
use xpu_core::{BuildOptions, Device, Grid};
use xpu_tests::{Case, Result, cases, hard_quotients};

use crate::kernels::assemble;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        quotients_and_roots_are_exact,
        the_request_reaches_intels_compiler
            .builds_only()
            .needs("Intel's GPU driver", |device| {
                device.properties().eu_count.is_some() && device.name().starts_with("Intel")
            }),
    ]
}

const SOURCE: &str = "kernel void divide(global float *a, global float *b) {
    size_t i = get_global_id(0);
    float dividend = a[i];
    a[i] = dividend / b[i];
    b[i] = sqrt(dividend);
}";

fn quotients_and_roots_are_exact(device: &Device) -> Result<()> {
    let (stream, [a, b]) = (device.current_stream()?, hard_quotients());
    let program = device.compile_with(SOURCE, &BuildOptions::new().exact_division())?;
    let (mut quotients, mut roots) = (stream.upload(&a)?, stream.upload(&b)?);
    let (kernel, grid) = (program.kernel("divide")?, Grid::linear(a.len()));
    // SAFETY: each work-item has its own element of both buffers.
    unsafe { stream.launch(&kernel, grid, (&mut quotients, &mut roots)) }?;
    let (quotients, roots) = (stream.download(&quotients)?, stream.download(&roots)?);
    for (i, (a, b)) in a.iter().zip(b).enumerate() {
        ensure!(quotients[i] == a / b, "{a} / {b} is not {}", quotients[i]);
        ensure!(roots[i] == a.sqrt(), "the root of {a} is not {}", roots[i]);
    }
    Ok(())
}

/// The approximate quotient is an instruction or two, and the exact one a dozen or more. This needs
/// no execution, and so covers the GPUs that the driver only poses as.
fn the_request_reaches_intels_compiler(device: &Device) -> Result<()> {
    let module = assemble(include_str!("divide.spvasm"))?;
    let sizes = |options: BuildOptions| -> Result<[usize; 2]> {
        // SAFETY: the module is valid.
        let loaded = unsafe { device.load_spirv(&module, &options) }?;
        let compiled = device.compile_with(SOURCE, &options)?;
        Ok([loaded.binary()?.len(), compiled.binary()?.len()])
    };
    // A binary records its flags, so the other one gets a flag that is no shorter and does nothing.
    let approximate = sizes(BuildOptions::new().flag("-w ".repeat(14)))?;
    let exact = sizes(BuildOptions::new().exact_division())?;
    ensure!(
        (0..2).all(|route| exact[route] > approximate[route] + 100),
        "binaries of {exact:?} bytes with the request, and {approximate:?} without"
    );
    Ok(())
}
