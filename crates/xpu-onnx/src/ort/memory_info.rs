//! Descriptions of where memory is. Only the host's can be described.

use std::ffi::{CStr, c_char, c_int};

use ort::sys::{OrtAllocatorType, OrtApi, OrtMemType, OrtMemoryInfo};

use super::boundary::{Object, Out, Unused, entry, release};
use super::status::Status;

const NAME: &CStr = c"Cpu";

#[derive(PartialEq)]
pub(super) struct MemoryInfo {
    id: c_int,
    allocator: OrtAllocatorType,
    memory: OrtMemType,
}

impl Object for MemoryInfo {
    type Handle = OrtMemoryInfo;
}

pub(super) static HOST: MemoryInfo = MemoryInfo {
    id: 0,
    allocator: OrtAllocatorType::OrtDeviceAllocator,
    memory: OrtMemType::OrtMemTypeDefault,
};

/// Where the ports of the session that copies tensors claim to be. `ort` clones a borrowed tensor
/// before it binds it to a port in the same memory, which in a clone would wait for itself for ever.
pub(super) static ELSEWHERE: MemoryInfo = MemoryInfo { id: -1, ..HOST };

pub(super) fn install(api: &mut OrtApi) {
    api.CreateMemoryInfo =
        entry!(|name: &'call CStr,
                allocator: OrtAllocatorType,
                id: c_int,
                memory: OrtMemType,
                out: Out<*mut OrtMemoryInfo>| {
            if (name, id) != (NAME, 0) {
                let what = format!("memory on {name:?} {id}; tensors are on {NAME:?} 0");
                return Err(Status::not_implemented(what));
            }
            out.set(
                MemoryInfo {
                    id: 0,
                    allocator,
                    memory,
                }
                .into_handle(),
            )
        });
    api.CreateCpuMemoryInfo = entry!(
        |allocator: OrtAllocatorType, memory: OrtMemType, out: Out<*mut OrtMemoryInfo>| {
            out.set(
                MemoryInfo {
                    id: 0,
                    allocator,
                    memory,
                }
                .into_handle(),
            )
        }
    );
    api.CompareMemoryInfo = entry!(|left: &'call MemoryInfo,
                                    right: &'call MemoryInfo,
                                    out: Out<c_int>| {
        out.set(if left == right { 0 } else { -1 })
    });
    api.MemoryInfoGetName = entry!(|_info: Unused, out: Out<*const c_char>| out.set(NAME.as_ptr()));
    api.MemoryInfoGetId = entry!(|info: &'call MemoryInfo, out: Out<c_int>| out.set(info.id));
    api.MemoryInfoGetMemType =
        entry!(|info: &'call MemoryInfo, out: Out<OrtMemType>| out.set(info.memory));
    api.MemoryInfoGetType =
        entry!(|info: &'call MemoryInfo, out: Out<OrtAllocatorType>| out.set(info.allocator));
    api.ReleaseMemoryInfo = release::<MemoryInfo>;
}
