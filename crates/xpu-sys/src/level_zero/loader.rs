//! The Level Zero loader library, opened at run time.

use std::sync::OnceLock;

use libloading::Library;

use super::generated::*;
use crate::library::{self, LoadError};

const LIBRARY: &str = if cfg!(windows) {
    "ze_loader.dll"
} else {
    "libze_loader.so.1"
};

/// Names the function pointer inside a generated `ze_pfn*_t`, which is an `Option`.
pub trait Nullable: sealed::Sealed {
    /// The pointer's type when it is not null.
    type Present;
}

impl<F> Nullable for Option<F> {
    type Present = F;
}

mod sealed {
    pub trait Sealed {}
    impl<F> Sealed for Option<F> {}
}

macro_rules! entry_points {
    (
        required { $($required:ident: $required_type:ty,)* }
        optional { $($optional:ident: $optional_type:ty = $since:literal,)* }
    ) => {
        /// The loader's entry points.
        ///
        /// Those newer than version 1.1 of the specification are `Option`s. That the loader has
        /// one does not mean that a driver does: ask `zeDriverGetApiVersion` as well.
        #[allow(non_snake_case)]
        #[derive(Debug)]
        #[non_exhaustive]
        pub struct Loader {
            $(
                #[doc = concat!("`", stringify!($required), "`.")]
                pub $required: <$required_type as Nullable>::Present,
            )*
            $(
                #[doc = concat!("`", stringify!($optional), "`, since version ", $since, ".")]
                pub $optional: $optional_type,
            )*
        }

        impl Loader {
            fn resolve(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: each symbol gets the type that the headers declare for it, and the
                // library is never unloaded.
                unsafe {
                    Ok(Self {
                        $($required: *library.get(stringify!($required).as_bytes())?,)*
                        $($optional: library.get(stringify!($optional).as_bytes()).ok().map(|f| *f),)*
                    })
                }
            }
        }
    };
}

impl Loader {
    /// Opens the library on the first call. It stays loaded.
    ///
    /// # Errors
    ///
    /// If the library is absent, or lacks an entry point of version 1.1.
    pub fn get() -> Result<&'static Self, LoadError> {
        static LOADER: OnceLock<Result<Loader, LoadError>> = OnceLock::new();
        library::load(&LOADER, LIBRARY, Self::resolve)
    }
}

entry_points! {
    required {
        zeInit: ze_pfnInit_t,
        zeDriverGet: ze_pfnDriverGet_t,
        zeDriverGetApiVersion: ze_pfnDriverGetApiVersion_t,
        zeDriverGetProperties: ze_pfnDriverGetProperties_t,
        zeDriverGetExtensionProperties: ze_pfnDriverGetExtensionProperties_t,
        zeDriverGetExtensionFunctionAddress: ze_pfnDriverGetExtensionFunctionAddress_t,
        zeDeviceGet: ze_pfnDeviceGet_t,
        zeDeviceGetSubDevices: ze_pfnDeviceGetSubDevices_t,
        zeDeviceGetProperties: ze_pfnDeviceGetProperties_t,
        zeDeviceGetComputeProperties: ze_pfnDeviceGetComputeProperties_t,
        zeDeviceGetModuleProperties: ze_pfnDeviceGetModuleProperties_t,
        zeDeviceGetCommandQueueGroupProperties: ze_pfnDeviceGetCommandQueueGroupProperties_t,
        zeDeviceGetMemoryProperties: ze_pfnDeviceGetMemoryProperties_t,
        zeDeviceGetMemoryAccessProperties: ze_pfnDeviceGetMemoryAccessProperties_t,
        zeDeviceGetCacheProperties: ze_pfnDeviceGetCacheProperties_t,
        zeDeviceCanAccessPeer: ze_pfnDeviceCanAccessPeer_t,
        zeDeviceGetStatus: ze_pfnDeviceGetStatus_t,
        zeContextCreate: ze_pfnContextCreate_t,
        zeContextDestroy: ze_pfnContextDestroy_t,
        zeContextGetStatus: ze_pfnContextGetStatus_t,
        zeContextMakeMemoryResident: ze_pfnContextMakeMemoryResident_t,
        zeContextEvictMemory: ze_pfnContextEvictMemory_t,
        zeCommandQueueCreate: ze_pfnCommandQueueCreate_t,
        zeCommandQueueDestroy: ze_pfnCommandQueueDestroy_t,
        zeCommandQueueExecuteCommandLists: ze_pfnCommandQueueExecuteCommandLists_t,
        zeCommandQueueSynchronize: ze_pfnCommandQueueSynchronize_t,
        zeCommandListCreate: ze_pfnCommandListCreate_t,
        zeCommandListCreateImmediate: ze_pfnCommandListCreateImmediate_t,
        zeCommandListDestroy: ze_pfnCommandListDestroy_t,
        zeCommandListClose: ze_pfnCommandListClose_t,
        zeCommandListReset: ze_pfnCommandListReset_t,
        zeCommandListAppendWriteGlobalTimestamp: ze_pfnCommandListAppendWriteGlobalTimestamp_t,
        zeCommandListAppendBarrier: ze_pfnCommandListAppendBarrier_t,
        zeCommandListAppendMemoryCopy: ze_pfnCommandListAppendMemoryCopy_t,
        zeCommandListAppendMemoryFill: ze_pfnCommandListAppendMemoryFill_t,
        zeCommandListAppendMemoryCopyRegion: ze_pfnCommandListAppendMemoryCopyRegion_t,
        zeCommandListAppendMemoryCopyFromContext: ze_pfnCommandListAppendMemoryCopyFromContext_t,
        zeCommandListAppendMemoryPrefetch: ze_pfnCommandListAppendMemoryPrefetch_t,
        zeCommandListAppendSignalEvent: ze_pfnCommandListAppendSignalEvent_t,
        zeCommandListAppendWaitOnEvents: ze_pfnCommandListAppendWaitOnEvents_t,
        zeCommandListAppendEventReset: ze_pfnCommandListAppendEventReset_t,
        zeCommandListAppendLaunchKernel: ze_pfnCommandListAppendLaunchKernel_t,
        zeMemAllocShared: ze_pfnMemAllocShared_t,
        zeMemAllocDevice: ze_pfnMemAllocDevice_t,
        zeMemAllocHost: ze_pfnMemAllocHost_t,
        zeMemFree: ze_pfnMemFree_t,
        zeMemGetAllocProperties: ze_pfnMemGetAllocProperties_t,
        zeMemGetAddressRange: ze_pfnMemGetAddressRange_t,
        zeFenceCreate: ze_pfnFenceCreate_t,
        zeFenceDestroy: ze_pfnFenceDestroy_t,
        zeFenceHostSynchronize: ze_pfnFenceHostSynchronize_t,
        zeFenceQueryStatus: ze_pfnFenceQueryStatus_t,
        zeFenceReset: ze_pfnFenceReset_t,
        zeEventPoolCreate: ze_pfnEventPoolCreate_t,
        zeEventPoolDestroy: ze_pfnEventPoolDestroy_t,
        zeEventCreate: ze_pfnEventCreate_t,
        zeEventDestroy: ze_pfnEventDestroy_t,
        zeEventHostSignal: ze_pfnEventHostSignal_t,
        zeEventHostSynchronize: ze_pfnEventHostSynchronize_t,
        zeEventQueryStatus: ze_pfnEventQueryStatus_t,
        zeEventHostReset: ze_pfnEventHostReset_t,
        zeEventQueryKernelTimestamp: ze_pfnEventQueryKernelTimestamp_t,
        zeModuleCreate: ze_pfnModuleCreate_t,
        zeModuleDestroy: ze_pfnModuleDestroy_t,
        zeModuleGetNativeBinary: ze_pfnModuleGetNativeBinary_t,
        zeModuleGetKernelNames: ze_pfnModuleGetKernelNames_t,
        zeModuleBuildLogDestroy: ze_pfnModuleBuildLogDestroy_t,
        zeModuleBuildLogGetString: ze_pfnModuleBuildLogGetString_t,
        zeKernelCreate: ze_pfnKernelCreate_t,
        zeKernelDestroy: ze_pfnKernelDestroy_t,
        zeKernelSetGroupSize: ze_pfnKernelSetGroupSize_t,
        zeKernelSuggestGroupSize: ze_pfnKernelSuggestGroupSize_t,
        zeKernelSetArgumentValue: ze_pfnKernelSetArgumentValue_t,
        zeKernelSetIndirectAccess: ze_pfnKernelSetIndirectAccess_t,
        zeKernelGetProperties: ze_pfnKernelGetProperties_t,
        zeKernelGetName: ze_pfnKernelGetName_t,
        zeDeviceGetGlobalTimestamps: ze_pfnDeviceGetGlobalTimestamps_t,
        zeContextCreateEx: ze_pfnContextCreateEx_t,
    }
    optional {
        zeDevicePciGetPropertiesExt: ze_pfnDevicePciGetPropertiesExt_t = "1.3",
        zeDriverGetLastErrorDescription: ze_pfnDriverGetLastErrorDescription_t = "1.6",
        zeCommandListHostSynchronize: ze_pfnCommandListHostSynchronize_t = "1.6",
        zeCommandListGetDeviceHandle: ze_pfnCommandListGetDeviceHandle_t = "1.9",
        zeCommandListGetContextHandle: ze_pfnCommandListGetContextHandle_t = "1.9",
        zeCommandListIsImmediate: ze_pfnCommandListIsImmediate_t = "1.9",
        zeCommandListImmediateAppendCommandListsExp: ze_pfnCommandListImmediateAppendCommandListsExp_t = "1.9",
        zeInitDrivers: ze_pfnInitDrivers_t = "1.10",
    }
}
