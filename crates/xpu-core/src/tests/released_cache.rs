//! The kernel cache that each release wrote still saves every compile.
//!
//! A real driver's version and binaries differ between machines, so the entries are the fake's.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use super::Fake;
use crate::BuildOptions;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released");
const ENTRIES: &str = "kernels/v1";

/// The cache's folder comes from the environment, so the test runs itself again with this set to
/// a release's version.
const CHILD: &str = "XPU_TEST_CHILD";

struct Release {
    version: &'static str,
    /// Builds three programs, which are its entries.
    build: fn(&Fake),
}

const RELEASES: [Release; 2] = [
    Release {
        version: "0.1.0",
        build: with_each_part_of_the_key,
    },
    Release {
        version: "0.1.1",
        build: with_narrow_offsets,
    },
];
const SOURCE: &str = "kernel void k(global int *out) { *out = 1; }";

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

fn with_each_part_of_the_key(fake: &Fake) {
    let flags = BuildOptions::new().flag("-cl-mad-enable").flag("-w");
    fake.compile(SOURCE).unwrap();
    fake.compile_with(SOURCE, &flags.clone().define("TILE", 16))
        .unwrap();
    // SAFETY: the module is valid.
    unsafe { fake.load_spirv(bytemuck::cast_slice(SPIRV), &flags.specialize(7, 3u32)) }.unwrap();
}

/// A narrow program, its wide twin, and a narrow one that divides exactly.
fn with_narrow_offsets(fake: &Fake) {
    fake.machine().has_narrow_offsets = true;
    // An exported binary must serve any allocation, so this builds the twin.
    fake.compile(SOURCE).unwrap().binary().unwrap();
    fake.compile_with(SOURCE, &BuildOptions::new().exact_division())
        .unwrap();
}

/// What a process whose cache is `folder` prints, having built a release's programs.
fn compiles_with_cache(version: &str, folder: &Path) -> String {
    let output = Command::new(env::current_exe().unwrap())
        .args(["released_cache::", "--nocapture"])
        .env(CHILD, version)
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
    if let Ok(version) = env::var(CHILD) {
        let release = RELEASES.iter().find(|own| own.version == version);
        let fake = Fake::new(0);
        (release.expect("a release's version").build)(&fake);
        return println!("compiled {} programs", fake.machine().programs_compiled);
    }
    for Release { version, .. } in RELEASES {
        let [empty, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let entries = copy.path().join(ENTRIES);
        fs::create_dir_all(&entries).unwrap();
        for entry in fs::read_dir(format!("{STORED}/{version}/cache/{ENTRIES}")).unwrap() {
            let entry = entry.unwrap();
            fs::copy(entry.path(), entries.join(entry.file_name())).unwrap();
        }
        let printed = [empty, copy].map(|folder| compiles_with_cache(version, folder.path()));
        assert_eq!(
            printed,
            ["compiled 3 programs", "compiled 0 programs"],
            "{version}"
        );
    }
}
