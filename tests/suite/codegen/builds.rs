//! The driver's compiler takes what both emitters write.

use anyhow::ensure;
use xpu_codegen::{CompileOptions, DataType, Device, Emitter, ErrorKind, Graph};
use xpu_core::DeviceType;
use xpu_tests::{Case, Result, cases};

use crate::graphs;
use crate::support::run;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        every_operation_and_type_builds.builds_only(),
        a_generated_kernel_launches.builds_only(),
        spirv_is_the_default_or_a_clear_error.builds_only(),
        only_a_driver_with_a_fault_gets_its_workaround.builds_only(),
    ]
}

fn every_operation_and_type_builds(device: &Device) -> Result<()> {
    // A GPU's compiler is the one whose verdict is worth the time of both languages.
    let mut emitters = crate::support::emitters(device);
    if device.properties().device_type != DeviceType::Gpu
        || device.backend() == xpu_core::Backend::LevelZero
    {
        emitters.drain(..emitters.len() - 1);
    }
    for options in emitters {
        let compiled = graphs::everything().compile_with(device, &options)?;
        ensure!(compiled.program_count() == 1 && compiled.generated_kernel_count() >= 12);
    }
    Ok(())
}

fn a_generated_kernel_launches(device: &Device) -> Result<()> {
    let compiled = graphs::softmax(384).compile(device)?;
    let outputs = run(&compiled, &[("rows", 3)], &[("x", &[1.0; 3 * 384])])?;
    ensure!(outputs.shape("y")? == [3, 384]);
    Ok(device.synchronize()?)
}

fn spirv_is_the_default_or_a_clear_error(device: &Device) -> Result<()> {
    let graph = graphs::softmax(384);
    if device.properties().spirv {
        ensure!(graph.compile(device)?.emitter() == Emitter::SpirV);
    } else {
        let error = graph
            .compile_with(device, &CompileOptions::new().emitter(Emitter::SpirV))
            .unwrap_err();
        ensure!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains("takes no SPIR-V")
        );
    }
    Ok(())
}

fn only_a_driver_with_a_fault_gets_its_workaround(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let [a, b] = ["a", "b"].map(|name| graph.input(name, DataType::I32, [64]));
    graph.output("y", a.minimum(b));
    // The workaround for Intel's CPU compiler hides `b` behind the top bit of an offset.
    let hides = |source: String| source.contains("offset0 >> 63");
    ensure!(
        hides(graph.explain()?.opencl_c()),
        "no driver is chosen yet"
    );
    let properties = device.properties();
    let is_known_to_be_sound = properties.platform.contains("NVIDIA")
        || properties.platform.contains("Portable")
        || (properties.device_type == DeviceType::Gpu && properties.name.starts_with("Intel(R)"));
    let source = graph.compile(device)?.explain().opencl_c();
    ensure!(hides(source) != is_known_to_be_sound);
    Ok(())
}
