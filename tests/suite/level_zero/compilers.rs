//! The routes by which OpenCL C reaches Level Zero, each with the others taken away.

use xpu_core::{BuildOptions, Device, ErrorKind, Stream};
use xpu_sys::ocloc::Ocloc;
use xpu_tests::Result;

use crate::child::{FORMAT_3, Scenario, scenarios};
use crate::{shim, workload};

const NO_OPENCL: &str = "OCL_ICD_VENDORS=/nonexistent/";

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![
        Shim the_driver_compiles(FORMAT_3, NO_OPENCL) = compiles,
        Shim the_twin_compiles("ONEAPI_DEVICE_SELECTOR=level_zero:*"),
        Shim without_a_compiler_the_error_says_what_to_install("ZE_SHIM_TWIN="),
        Shim a_driver_without_its_front_end_is_passed_over(FORMAT_3, "ZE_SHIM_TWIN=0"),
        Shim a_missing_compiler_is_named(FORMAT_3, "ZE_SHIM_TWIN=0"),
        Shim a_cached_binary_needs_no_second_compile(),
        Shim nothing_needs_fp64(FORMAT_3, "ZE_SHIM_FP64=0"),
        Capture ocloc_compiles(NO_OPENCL, "ZE_ENABLE_PARAMETER_VALIDATION=1"),
        Capture the_real_driver_takes_or_refuses_source_by_itself("ZE_ENABLE_VALIDATION_LAYER=") = compiles,
    ]
}

fn compiles() -> Result<()> {
    let device = Device::current()?;
    workload::run(&device)?;

    let options = BuildOptions::new()
        .flag("-DNAME=named")
        .flag("-cl-mad-enable");
    let program = device.compile_with("kernel void NAME(global int *x) { *x = 1; }", &options)?;
    assert_eq!(program.kernel_names(), ["named"]);

    let error = device
        .compile("kernel void k() { misspelt = 1; }")
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Build, "{error}");
    assert!(
        error
            .build_log()
            .is_some_and(|log| log.contains("misspelt")),
        "{error}"
    );
    Ok(())
}

fn the_twin_compiles() -> Result<()> {
    assert_eq!(
        Device::global_count(),
        1,
        "the selector hides the twin from the user"
    );
    compiles()
}

fn ocloc_compiles() -> Result<()> {
    assert_eq!(Device::global_count(), 1, "there is no twin");
    compiles()
}

fn without_a_compiler_the_error_says_what_to_install() -> Result<()> {
    if Ocloc::get().is_ok() {
        // The machine has a libocloc of its own, which no setting hides.
        return compiles();
    }
    let error = workload::build(&Device::current()?).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    for part in ["intel-opencl-icd", "intel-ocloc", "UUID", "libocloc.so"] {
        assert!(error.to_string().contains(part), "{error}");
    }
    Ok(())
}

fn a_driver_without_its_front_end_is_passed_over() -> Result<()> {
    let device = Device::current()?;
    shim::fail("1:MODULE_BUILD_FAILURE:zeModuleCreate");
    workload::run(&device)?;
    assert_eq!(shim::count("faults"), 1);
    Ok(())
}

fn a_missing_compiler_is_named() -> Result<()> {
    let stream = Stream::current()?;
    let graph = xpu_codegen::Graph::new();
    graph.output("y", graph.input("x", xpu_codegen::DataType::F32, [4]) + 1.0);
    shim::fail("1:DEPENDENCY_UNAVAILABLE:zeModuleCreate");
    let error = graph.compile(stream.device()).map(drop).unwrap_err();
    assert!(error.to_string().contains("libigc"), "{error}");
    Ok(())
}

fn a_cached_binary_needs_no_second_compile() -> Result<()> {
    let device = Device::current()?;
    let exports = || {
        shim::counting(["calls.zeModuleGetNativeBinary"], || {
            Ok(workload::build(&device).map(drop)?)
        })
    };
    assert_ne!(exports()?, [0], "a new build is stored");
    assert_eq!(exports()?, [0], "a stored one is loaded");
    Ok(workload::run(&device)?)
}

fn nothing_needs_fp64() -> Result<()> {
    let device = Device::current()?;
    assert!(!device.properties().fp64 && !device.has_extension("cl_khr_fp64"));
    let error = device
        .compile("kernel void k(global double *x) { *x = 1; }")
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Build);
    Ok(workload::run(&device)?)
}
