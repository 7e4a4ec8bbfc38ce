//! What `ort` offers and xpu lacks. The stub would accept some of these and do nothing, and would
//! refuse the others without naming them.

use ort::sys::OrtApi;

use super::boundary::{Unused, entry};
use super::status::Status;

/// Each line has a function of the table, a name for each of its arguments, and what it is for.
macro_rules! refuse {
    ($api:ident: $($function:ident($($name:ident)+) => $what:literal,)+) => {
        $($api.$function = entry!(|$($name: Unused),+| {
            let _ = ($($name,)+);
            Err(Status::not_implemented($what))
        });)+
    };
}

pub(super) fn install(api: &mut OrtApi) {
    refuse! { api:
        AddCustomOpDomain(options domain) => "custom operators",
        AddExternalInitializers(options names values count) => "replacing initializers",
        AddExternalInitializersFromMemory(options names files lengths count)
            => "external data in memory",
        AddFreeDimensionOverride(options denotation size) => "fixing a dimension by its denotation",
        AddInitializer(options name value) => "replacing initializers",
        CreateCustomOpDomain(name out) => "custom operators",
        CreateLoraAdapter(path allocator out) => "adapters",
        CreateLoraAdapterFromArray(bytes length allocator out) => "adapters",
        CreateValue(values count kind out) => "sequences and maps",
        EnableOrtCustomOps(options) => "custom operators",
        EnableProfiling(options prefix) => "ONNX Runtime's profiler",
        GetEpDevices(environment devices count) => "execution providers",
        RegisterCustomOpsLibrary_V2(options path) => "custom operators",
        RegisterExecutionProviderLibrary(environment name path) => "execution providers",
        RunAsync(session options names inputs count wanted wanted_count outputs callback state)
            => "asynchronous runs",
        RunOptionsEnableProfiling(options prefix) => "ONNX Runtime's profiler",
        SessionOptionsAppendExecutionProvider(options name keys values count)
            => "execution providers",
        SessionOptionsSetLoadCancellationFlag(options cancel) => "cancelling a load",
        SetOptimizedModelFilePath(options path) => "saving an optimised model",
    }
}
