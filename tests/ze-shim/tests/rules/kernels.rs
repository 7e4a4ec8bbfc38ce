//! Modules and kernels.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use rspirv::binary::Assemble;
use rspirv::dr::{Builder, Operand};
use rspirv::spirv::{self, Capability};
use xpu_sys::level_zero::*;

use crate::Scenario;
use crate::gpu::*;

type Module = ze_module_handle_t;
type Kernel = ze_kernel_handle_t;

const SOURCE: &CStr = c"
kernel void reverse(global uchar *out, local uchar *scratch, ulong first, uint4 unused) {
    size_t i = get_local_id(0);
    scratch[i] = first + get_global_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = scratch[get_local_size(0) - 1 - i];
}
kernel void spin(volatile global uchar *flag) { while (*flag) {} }";

/// `store(global uint *out)` writes specialisation constant 5.
fn spirv(fp64: bool) -> Vec<u8> {
    let mut b = Builder::new();
    b.set_version(1, 0);
    b.capability(Capability::Addresses);
    b.capability(Capability::Kernel);
    if fp64 {
        b.capability(Capability::Float64);
    }
    b.memory_model(
        spirv::AddressingModel::Physical64,
        spirv::MemoryModel::OpenCL,
    );
    let (void, uint) = (b.type_void(), b.type_int(32, 0));
    let pointer = b.type_pointer(None, spirv::StorageClass::CrossWorkgroup, uint);
    let constant = b.spec_constant_bit32(uint, 1);
    b.decorate(
        constant,
        spirv::Decoration::SpecId,
        [Operand::LiteralBit32(5)],
    );
    let signature = b.type_function(void, [pointer]);
    let function = b
        .begin_function(void, None, spirv::FunctionControl::NONE, signature)
        .unwrap();
    let out = b.function_parameter(pointer).unwrap();
    b.begin_block(None).unwrap();
    b.store(out, constant, None, []).unwrap();
    b.ret().unwrap();
    b.end_function().unwrap();
    b.entry_point(spirv::ExecutionModel::Kernel, function, "store", []);
    b.module()
        .assemble()
        .into_iter()
        .flat_map(u32::to_ne_bytes)
        .collect()
}

/// The module, or the status and the log.
fn build(
    gpu: &Gpu,
    format: ze_module_format_t,
    input: &[u8],
    constant: Option<u32>,
) -> Result<Module, (ze_result_t, String)> {
    let mut value = constant.as_slice().as_ptr().cast();
    let constants = ze_module_constants_t {
        numConstants: constant.is_some().into(),
        pConstantIds: &5,
        pConstantValues: &mut value,
    };
    let desc = tagged!(
        ze_module_desc_t, ZE_STRUCTURE_TYPE_MODULE_DESC,
        format: format, inputSize: input.len(), pInputModule: input.as_ptr(), pConstants: &constants
    );
    let (mut module, mut log, mut size) = (null_mut(), null_mut(), 4096);
    let status = status!(zeModuleCreate(
        gpu.context,
        gpu.device,
        &desc,
        &mut module,
        &mut log
    ));
    let mut text = [0u8; 4096];
    if !log.is_null() {
        ok!(zeModuleBuildLogGetString(
            log,
            &mut size,
            text.as_mut_ptr().cast()
        ));
        ok!(zeModuleBuildLogDestroy(log));
    }
    if status == ZE_RESULT_SUCCESS {
        Ok(module)
    } else {
        Err((status, String::from_utf8_lossy(&text).into()))
    }
}

fn kernel(module: Module, name: &CStr) -> Kernel {
    made!(zeKernelCreate(
        module,
        &tagged!(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr())
    ))
}

fn set<T>(kernel: Kernel, index: u32, value: T) -> ze_result_t {
    status!(zeKernelSetArgumentValue(
        kernel,
        index,
        size_of::<T>(),
        (&raw const value).cast()
    ))
}

fn launch(list: List, kernel: Kernel, groups: u32) {
    let groups = ze_group_count_t {
        groupCountX: groups,
        groupCountY: 1,
        groupCountZ: 1,
    };
    ok!(zeCommandListAppendLaunchKernel(
        list,
        kernel,
        &groups,
        NO_EVENT,
        0,
        null_mut()
    ));
}

fn store_module(gpu: &Gpu) -> Module {
    build(
        gpu,
        ZE_MODULE_FORMAT_IL_SPIRV,
        &spirv(false),
        Some(0x0403_0201),
    )
    .unwrap()
}

/// A kernel of one work-item and one argument, ready to launch.
fn prepared(module: Module, name: &CStr, memory: Memory) -> Kernel {
    let kernel = kernel(module, name);
    assert_eq!(set(kernel, 0, memory), ZE_RESULT_SUCCESS);
    ok!(zeKernelSetGroupSize(kernel, 1, 1, 1));
    kernel
}

fn store(gpu: &Gpu, memory: Memory) -> Kernel {
    prepared(store_module(gpu), c"store", memory)
}

fn spirv_runs_specialised_and_again_as_a_native_binary(gpu: &Gpu) {
    let (module, list, mut size) = (store_module(gpu), gpu.list(), 0);
    ok!(zeModuleGetNativeBinary(module, &mut size, null_mut()));
    let mut binary = vec![0; size];
    ok!(zeModuleGetNativeBinary(
        module,
        &mut size,
        binary.as_mut_ptr()
    ));
    for module in [
        module,
        build(gpu, ZE_MODULE_FORMAT_NATIVE, &binary, None).unwrap(),
    ] {
        let memory = gpu.memory();
        let kernel = prepared(module, c"store", memory.wrapping_add(4));
        launch(list, kernel, 1);
        // The launch has taken its arguments already.
        set(kernel, 0, memory);
        assert_eq!(gpu.download(list, memory)[3..9], [0xff, 1, 2, 3, 4, 0xff]);
        ok!(zeKernelDestroy(kernel));
        ok!(zeModuleDestroy(module));
    }
    let (status, _) = build(gpu, ZE_MODULE_FORMAT_NATIVE, &spirv(false), None).unwrap_err();
    assert_eq!(status, ZE_RESULT_ERROR_INVALID_NATIVE_BINARY);
}

fn arguments_of_each_kind_are_checked_and_arrive(gpu: &Gpu) {
    let module = build(gpu, ZE_MODULE_FORMAT_OCLC, SOURCE.to_bytes_with_nul(), None).unwrap();
    let (kernel, list, memory) = (kernel(module, c"reverse"), gpu.list(), gpu.memory());
    assert_eq!(
        set(kernel, 4, 1u32),
        ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX
    );
    assert_eq!(
        status!(zeKernelSetGroupSize(kernel, 1024, 2, 1)),
        ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION
    );
    assert_eq!(
        [
            set(kernel, 0, memory),
            set(kernel, 2, 10u64),
            set(kernel, 3, [0u32; 4])
        ],
        [ZE_RESULT_SUCCESS; 3]
    );
    ok!(zeKernelSetArgumentValue(kernel, 1, 3, null()));
    ok!(zeKernelSetGroupSize(kernel, 3, 1, 1));
    launch(list, kernel, 2);
    assert_eq!(
        gpu.download(list, memory)[..7],
        [12, 11, 10, 15, 14, 13, 0xff]
    );
    let [mut x, mut y, mut z] = [0; 3];
    ok!(zeKernelSuggestGroupSize(
        kernel,
        7 * 1031,
        300,
        1,
        &mut x,
        &mut y,
        &mut z
    ));
    assert_eq!([x, y, z], [7, 100, 1]);
}

fn an_endless_kernel_blocks_no_other_list(gpu: &Gpu) {
    let module = build(gpu, ZE_MODULE_FORMAT_OCLC, SOURCE.to_bytes_with_nul(), None).unwrap();
    let (list, other, flag, done) = (gpu.list(), gpu.list(), gpu.host_memory(), gpu.event());
    launch(list, prepared(module, c"spin", flag), 1);
    ok!(zeCommandListAppendBarrier(list, done, 0, null_mut()));
    assert_eq!(
        status!(zeEventHostSynchronize(done, 50_000_000)),
        ZE_RESULT_NOT_READY
    );
    fill(other, flag, 0);
    gpu.finish(other);
    ok!(zeEventHostSynchronize(done, u64::MAX));
}

fn without_fp64_a_double_fails_to_build(gpu: &Gpu) {
    let source = c"kernel void k(global double *x) { *x = 1; }".to_bytes_with_nul();
    for (format, input) in [
        (ZE_MODULE_FORMAT_IL_SPIRV, &*spirv(true)),
        (ZE_MODULE_FORMAT_OCLC, source),
    ] {
        let (status, log) = build(gpu, format, input, None).unwrap_err();
        assert_eq!(status, ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
        assert!(log.contains("fp64"), "{log}");
    }
}

/// Validation layers refuse a format outside the specification before the driver sees it.
fn unvalidated(scenario: Scenario) -> Scenario {
    scenario.with("ZE_ENABLE_VALIDATION_LAYER", "0")
}

fn from_source(scenario: Scenario) -> Scenario {
    unvalidated(scenario).with("ZE_SHIM_OPENCL_C", "1")
}

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::passes(
            "spirv_runs_specialised_and_again_as_a_native_binary",
            spirv_runs_specialised_and_again_as_a_native_binary,
        ),
        from_source(Scenario::passes(
            "arguments_of_each_kind_are_checked_and_arrive",
            arguments_of_each_kind_are_checked_and_arrive,
        )),
        from_source(Scenario::passes(
            "an_endless_kernel_blocks_no_other_list",
            an_endless_kernel_blocks_no_other_list,
        )),
        from_source(Scenario::passes(
            "without_fp64_a_double_fails_to_build",
            without_fp64_a_double_fails_to_build,
        ))
        .with("ZE_SHIM_FP64", "0"),
        unvalidated(Scenario::passes("source_is_refused_by_default", |gpu| {
            let (status, _) =
                build(gpu, ZE_MODULE_FORMAT_OCLC, SOURCE.to_bytes_with_nul(), None).unwrap_err();
            assert_eq!(status, ZE_RESULT_ERROR_INVALID_ENUMERATION);
        })),
        from_source(Scenario::violates(
            "source_without_its_nul",
            "its NUL",
            |gpu| _ = build(gpu, ZE_MODULE_FORMAT_OCLC, SOURCE.to_bytes(), None),
        )),
        Scenario::violates("truncated_spirv", "not whole", |gpu| {
            _ = build(gpu, ZE_MODULE_FORMAT_IL_SPIRV, &spirv(false)[..24], None)
        }),
        Scenario::violates(
            "kernel_destroyed_in_flight",
            "zeKernelDestroy: kernel",
            |gpu| {
                let kernel = store(gpu, gpu.memory());
                launch(gpu.list(), kernel, 1);
                ok!(zeKernelDestroy(kernel));
            },
        ),
        Scenario::violates("argument_freed_in_flight", "zeMemFree: allocation", |gpu| {
            let memory = gpu.memory();
            launch(gpu.list(), store(gpu, memory), 1);
            ok!(zeMemFree(gpu.context, memory));
        }),
        Scenario::violates("module_destroyed_before_its_kernel", "still owns", |gpu| {
            let module = store_module(gpu);
            kernel(module, c"store");
            ok!(zeModuleDestroy(module));
        }),
        Scenario::violates("unknown_pointer_as_an_argument", "unknown pointer", |gpu| {
            launch(gpu.list(), store(gpu, [0u32].as_mut_ptr().cast()), 1);
        }),
        Scenario::violates("group_size_never_set", "the group size of", |gpu| {
            launch(gpu.list(), kernel(store_module(gpu), c"store"), 1)
        }),
        Scenario::violates("concurrent_arguments", "simultaneous threads", |gpu| {
            race(kernel(store_module(gpu), c"store"), |kernel| {
                _ = set(kernel, 0, 0usize)
            });
        }),
        Scenario::violates("short_pointer", "does not have 4 bytes", |gpu| {
            set(kernel(store_module(gpu), c"store"), 0, 1u32);
        }),
        from_source(Scenario::violates(
            "short_value",
            "does not have 4 bytes",
            |gpu| {
                let module = build(gpu, ZE_MODULE_FORMAT_OCLC, SOURCE.to_bytes_with_nul(), None);
                set(kernel(module.unwrap(), c"reverse"), 2, 1u32);
            },
        )),
        Scenario::violates("argument_never_set", "argument 0 of", |gpu| {
            let kernel = kernel(store_module(gpu), c"store");
            ok!(zeKernelSetGroupSize(kernel, 1, 1, 1));
            launch(gpu.list(), kernel, 1);
        }),
        Scenario::violates("launch_on_the_copy_engine", "does not compute", |gpu| {
            launch(gpu.list_with(0, 0), store(gpu, gpu.memory()), 1)
        }),
        Scenario::violates(
            "kernel_of_another_device",
            "built for another device",
            |gpu| {
                launch(gpu.second_device().list(), store(gpu, gpu.host_memory()), 1);
            },
        )
        .with("ZE_SHIM_DEVICES", "discrete,discrete"),
        Scenario::violates(
            "large_allocation_without_the_build_flag",
            "over 4 GiB",
            |gpu| {
                launch(gpu.list(), store(gpu, gpu.try_memory(5 << 30, true).1), 1);
            },
        ),
    ]
}
