//! Common libraries that the drivers link to. Each is unpacked only if the system lacks it, since
//! an old copy on the library path would hide the system's from every program under a profile.
//!
//! What apt, Python and a C compiler need themselves, such as zlib, is taken to be there.

use std::path::Path;

use super::DEBIAN_LIBRARIES;

/// A package of Debian 12, and the file by which programs load it.
pub(super) type Library = (&'static str, &'static str);

pub(super) const OPENCL_LOADER: Library = ("ocl-icd-libopencl1", "libOpenCL.so.1");
pub(super) const OPENMP: Library = ("libgomp1", "libgomp.so.1");
pub(super) const HWLOC: Library = ("libhwloc15", "libhwloc.so.15");

/// What LLVM 14 and 15 link to, directly or not.
pub(super) const FOR_LLVM: [Library; 5] = [
    ("libbsd0", "libbsd.so.0"),
    ("libedit2", "libedit.so.2"),
    ("libicu72", "libicuuc.so.72"),
    ("libxml2", "libxml2.so.2"),
    ("libz3-4", "libz3.so.4"),
];

/// Whether `package` is part of the C and C++ run time, or a library that apt itself needs.
pub(super) fn is_on_every_system(package: &str) -> bool {
    let starts = [
        "gcc-",
        "libc-",
        "libc6",
        "libgcc-",
        "libmd",
        "libstdc++",
        "libtinfo",
        "libzstd",
        "zlib",
    ];
    starts.iter().any(|start| package.starts_with(start))
}

/// The packages of those `libraries` that this system lacks.
pub(super) fn missing(libraries: &[Library]) -> Vec<&'static str> {
    let system = Path::new("/").join(DEBIAN_LIBRARIES);
    libraries
        .iter()
        .filter(|(_, file)| !system.join(file).exists())
        .map(|(package, _)| *package)
        .collect()
}
