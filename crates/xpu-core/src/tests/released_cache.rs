//! The kernel cache that release 0.1.0 wrote still saves every compile.
//!
//! A real driver's version and binaries differ between machines, so the entries are the fake's.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use super::Fake;
use crate::BuildOptions;

const STORED: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../tests/released/0.1.0/cache"
);
const ENTRIES: &str = "kernels/v1";

/// The cache's folder comes from the environment, so the test runs itself again with this set.
const IS_CHILD: &str = "XPU_TEST_CHILD";

/// An empty kernel `k`, with a 32-bit specialisation constant 7.
#[rustfmt::skip]
const SPIRV: &[u32] = &[
    0x0723_0203, 0x1_0000, 0, 7, 0, // the header
    0x2_0011, 4,                    // OpCapability Addresses
    0x2_0011, 6,                    // OpCapability Kernel
    0x3_000e, 2, 2,                 // OpMemoryModel Physical64 OpenCL
    0x4_000f, 6, 3, b'k' as u32,    // OpEntryPoint Kernel %3 "k"
    0x4_0047, 6, 1, 7,              // OpDecorate %6 SpecId 7
    0x2_0013, 1,                    // %1 = OpTypeVoid
    0x3_0021, 2, 1,                 // %2 = OpTypeFunction %1
    0x4_0015, 5, 32, 0,             // %5 = OpTypeInt 32 0
    0x4_0032, 5, 6, 0,              // %6 = OpSpecConstant %5 0
    0x5_0036, 1, 3, 0, 2,           // %3 = OpFunction %1 None %2
    0x2_00f8, 4,                    // %4 = OpLabel
    0x1_00fd,                       // OpReturn
    0x1_0038,                       // OpFunctionEnd
];

/// Builds three programs, which between them use every part of the key.
fn build_programs() {
    let fake = Fake::new(0);
    let source = "kernel void k(global int *out) { *out = 1; }";
    let flags = BuildOptions::new().flag("-cl-mad-enable").flag("-w");
    fake.compile(source).unwrap();
    fake.compile_with(source, &flags.clone().define("TILE", 16))
        .unwrap();
    // SAFETY: the module is valid.
    unsafe { fake.load_spirv(bytemuck::cast_slice(SPIRV), &flags.specialize(7, 3u32)) }.unwrap();
    println!("compiled {} programs", fake.machine().programs_compiled);
}

/// The line that [`build_programs`] prints in a process whose cache is `folder`.
fn compiles_with_cache(folder: &Path) -> String {
    let output = Command::new(env::current_exe().unwrap())
        .args(["released_cache::", "--nocapture"])
        .env(IS_CHILD, "1")
        .env("XPU_CACHE_DIR", folder)
        .env_remove("XPU_CACHE_SIZE_MB")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    text[text.find("compiled ").unwrap()..]
        .lines()
        .take(1)
        .collect()
}

#[test]
fn every_stored_entry_is_a_hit() {
    if env::var_os(IS_CHILD).is_some() {
        return build_programs();
    }
    let [empty, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let entries = copy.path().join(ENTRIES);
    fs::create_dir_all(&entries).unwrap();
    for entry in fs::read_dir(Path::new(STORED).join(ENTRIES)).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), entries.join(entry.file_name())).unwrap();
    }
    assert_eq!(compiles_with_cache(empty.path()), "compiled 3 programs");
    assert_eq!(compiles_with_cache(copy.path()), "compiled 0 programs");
}
