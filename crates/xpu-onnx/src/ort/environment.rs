//! Environments and thread pools. xpu keeps nothing in them, so their handles point nowhere.

use std::ffi::{c_char, c_int};
use std::ptr::dangling_mut;

use ort::sys::{OrtApi, OrtEnv, OrtThreadingOptions};

use super::boundary::{Out, Unused, entry, non_null};

type OutEnv = Out<*mut OrtEnv>;

extern "system" fn build_info() -> *const c_char {
    concat!("xpu-onnx ", env!("CARGO_PKG_VERSION"), "\0")
        .as_ptr()
        .cast()
}

pub(super) fn install(api: &mut OrtApi) {
    api.GetBuildInfoString = build_info;
    api.CreateEnv = entry!(|_level: Unused, _id: Unused, out: OutEnv| out.set(dangling_mut()));
    api.CreateEnvWithGlobalThreadPools =
        entry!(|_level: Unused, _id: Unused, _pools: Unused, out: OutEnv| out.set(dangling_mut()));
    api.CreateEnvWithCustomLogger = entry!(
        |_log: Unused, _state: Unused, _level: Unused, _id: Unused, out: OutEnv| {
            out.set(dangling_mut())
        }
    );
    api.CreateEnvWithCustomLoggerAndGlobalThreadPools =
        entry!(|_log: Unused,
                _state: Unused,
                _level: Unused,
                _id: Unused,
                _pools: Unused,
                out: OutEnv| out.set(dangling_mut()));
    api.CreateThreadingOptions =
        entry!(|out: Out<*mut OrtThreadingOptions>| out.set(dangling_mut()));
    api.SetGlobalCustomCreateThreadFn = entry!(|_pools: Unused, _create: Unused| Ok(()));
    api.SetGlobalCustomJoinThreadFn = entry!(|_pools: Unused, _join: Unused| Ok(()));
    api.SetGlobalCustomThreadCreationOptions = entry!(|_pools: Unused, _state: Unused| Ok(()));

    // Clients take this provider for granted, and registering it changes nothing.
    api.GetAvailableProviders = entry!(|names: Out<*mut *mut c_char>, count: Out<c_int>| {
        let name = c"CPUExecutionProvider".as_ptr().cast_mut();
        names.set(Box::into_raw(Box::new(name)))?;
        count.set(1)
    });
    api.ReleaseAvailableProviders = entry!(|names: *mut *mut c_char, _count: Unused| {
        // SAFETY: the caller gives back the box that `GetAvailableProviders` made.
        drop(unsafe { Box::from_raw(non_null(names)?.as_ptr()) });
        Ok(())
    });
}
