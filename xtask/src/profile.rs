//! Driver profiles: each is an environment in which one chosen driver is the only one.

use std::ffi::OsStr;
use std::path::Path;
use std::{fmt, fs, process};

use anyhow::Result;
use clap::ValueEnum;

use crate::environment::Environment;
use crate::install::{self, DEBIAN_LIBRARIES};
use crate::paths;
use crate::process::Build;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Profile {
    /// Intel's OpenCL runtime for CPUs
    IntelCpu,
    /// PoCL, with two CPU devices
    Pocl,
    /// A simulator that reports bad accesses and races in kernels
    Oclgrind,
    /// Mesa's OpenCL driver, on a CPU that poses as a GPU
    Rusticl,
    /// The test-only Level Zero driver, current API and loader
    ZeShim,
    /// The test-only Level Zero driver, API 1.3 and Debian 12's loader
    ZeShimOld,
    /// Intel's current GPU driver as for Arc B (Battlemage); nothing executes
    CaptureBmg,
    /// The same with Level Zero alone
    CaptureBmgAlone,
    /// Intel's current GPU driver as for Panther Lake; nothing executes
    CapturePtl,
    /// The same with Level Zero alone
    CapturePtlAlone,
    /// Intel's current GPU driver as for Meteor Lake; nothing executes
    CaptureMtl,
    /// The same with Level Zero alone
    CaptureMtlAlone,
    /// Intel's current GPU driver as for Arc A (Alchemist); nothing executes
    CaptureDg2,
    /// The same with Level Zero alone
    CaptureDg2Alone,
    /// Intel's current GPU driver as for Data Center GPU Max; nothing executes
    CapturePvc,
    /// The same with Level Zero alone
    CapturePvcAlone,
    /// Intel's GPU driver 22.43 as for Arc A; nothing executes
    CaptureDg2Old,
    /// Intel's GPU driver 22.43 as for Tiger Lake; nothing executes
    CaptureTgllp,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(
            self.to_possible_value()
                .expect("no profile is hidden")
                .get_name(),
        )
    }
}

impl Profile {
    /// The profile that is this one with the OpenCL twin as well, if this one lacks it.
    pub(crate) fn with_twin(self) -> Option<Self> {
        Self::from_str(self.to_string().strip_suffix("-alone")?, false).ok()
    }

    /// False where Intel's driver takes every call and runs nothing.
    pub(crate) fn executes(self) -> bool {
        !self.to_string().starts_with("capture")
    }

    /// Installs what the profile needs, and adds it to `environment`. `build` holds the test-only
    /// driver; without one, that driver is built here.
    pub(crate) fn enter(self, environment: &mut Environment, build: Option<&Build>) -> Result<()> {
        let caches = paths::target().join("cache").join(self.to_string());
        environment
            .set("XPU_TEST_PROFILE", self.to_string())
            .suggest("XPU_CACHE_DIR", caches.join("xpu"))
            .remove("OCL_ICD_FILENAMES")
            .remove("OPENCL_DYLIB_PATH")
            // A name that cannot be loaded hides the machine's own Level Zero drivers.
            .set("ZE_ENABLE_ALT_DRIVERS", "none");
        match self {
            Self::IntelCpu => intel_cpu(environment)?,
            Self::Pocl => pocl(environment.suggest("POCL_CACHE_DIR", caches.join("pocl")))?,
            Self::Oclgrind => oclgrind(environment)?,
            Self::Rusticl => {
                rusticl(environment.suggest("MESA_SHADER_CACHE_DIR", caches.join("mesa")))?;
            }
            Self::ZeShim => shim(environment.add_debian(&install::new_loader()?)?, build)?,
            Self::ZeShimOld => {
                environment
                    .add_debian(&install::old_loader()?)?
                    .set("ZE_SHIM_API", "1.3")
                    .suggest("ZE_SHIM_FP64", "0")
                    .suggest("ZE_SHIM_TIMESTAMP_BITS", "32");
                shim(environment, build)?;
            }
            Self::CaptureBmg => capture(environment, BMG)?,
            Self::CaptureBmgAlone => capture_alone(environment, BMG)?,
            Self::CapturePtl => capture(environment, PTL)?,
            Self::CapturePtlAlone => capture_alone(environment, PTL)?,
            Self::CaptureMtl => capture(environment, MTL)?,
            Self::CaptureMtlAlone => capture_alone(environment, MTL)?,
            Self::CaptureDg2 => capture(environment, DG2)?,
            Self::CaptureDg2Alone => capture_alone(environment, DG2)?,
            Self::CapturePvc => capture(environment, PVC)?,
            Self::CapturePvcAlone => capture_alone(environment, PVC)?,
            Self::CaptureDg2Old => {
                capture_old(environment.set("HardwareInfoOverride", "2x4x16"), "dg2")?;
            }
            // Given a topology for this family, the driver aborts.
            Self::CaptureTgllp => capture_old(environment, "tgllp")?,
        }
        environment.mark_as_profile();
        Ok(())
    }
}

/// Makes Intel's CPU runtime the only OpenCL driver. Its folder also has an ICD loader.
pub(crate) fn intel_cpu(environment: &mut Environment) -> Result<()> {
    let folder = install::intel_cpu()?;
    let libraries = folder.join("lib");
    only_opencl_driver(environment, &folder, &libraries.join("libintelocl.so"))?;
    environment.add_libraries(libraries)?;
    Ok(())
}

fn pocl(environment: &mut Environment) -> Result<()> {
    let folder = install::pocl()?;
    environment
        .add_debian(&folder)?
        // Otherwise each kernel compiles again for each work-group size.
        .suggest("POCL_WORK_GROUP_SPECIALIZATION", "0")
        .suggest("POCL_DEVICES", "pthread pthread");
    only_opencl_driver(
        environment,
        &folder,
        &folder.join(DEBIAN_LIBRARIES).join("libpocl.so.2"),
    )
}

fn oclgrind(environment: &mut Environment) -> Result<()> {
    let folder = install::oclgrind()?;
    environment
        .add_debian(&folder)?
        .set(
            "OCLGRIND_PCH_DIR",
            folder.join(DEBIAN_LIBRARIES).join("oclgrind/21.10"),
        )
        .suggest("OCLGRIND_CHECK_API", "1")
        .suggest("OCLGRIND_DATA_RACES", "1")
        // Not OCLGRIND_UNINITIALIZED: each fill or partial write makes it forget the rest of the
        // buffer, and report what is initialised.
        // Pooled blocks would hide an access past the end of a buffer.
        .suggest("XPU_ALLOCATOR_CACHE", "0");
    let driver = folder.join("usr/lib/oclgrind/liboclgrind-rt-icd.so");
    only_opencl_driver(environment, &folder, &driver)
}

fn rusticl(environment: &mut Environment) -> Result<()> {
    let folder = install::rusticl()?;
    let version = install::version(&folder, install::MESA_PACKAGE)?;
    eprintln!("xtask: Mesa {version}");
    environment
        .add_debian(&folder)?
        .set("LD_PRELOAD", install::MESA_PRELOAD)
        .set("RUSTICL_ENABLE", "llvmpipe")
        // Mesa's users have GPUs, so these are the kernels that its compiler should see.
        .suggest("RUSTICL_DEVICE_TYPE", "gpu")
        // With LLVM's optimiser and wide vectors, one kernel can take a minute to compile.
        .suggest("GALLIVM_PERF", "nopt")
        .suggest("LP_NATIVE_VECTOR_WIDTH", "128");
    let driver = folder.join(DEBIAN_LIBRARIES).join("libRusticlOpenCL.so.1");
    only_opencl_driver(environment, &folder, &driver)
}

fn shim(environment: &mut Environment, build: Option<&Build>) -> Result<()> {
    let build = match build {
        Some(build) => build,
        None => &Build::run("--quiet --package ze-shim")?,
    };
    only_level_zero_driver(environment, build.path("ze_shim")?);
    // Parameter validation refuses module format 3, so OpenCL C has to come through the twin.
    environment.suggest("ZE_SHIM_TWIN", "0");
    // The runtime that the shim forwards to stays visible, and would be tested again.
    environment.suggest("ONEAPI_DEVICE_SELECTOR", "level_zero:*");
    intel_cpu(environment)
}

/// A GPU that Intel's driver poses as: its family, and slices x cores of each x engines of each.
type Gpu = (&'static str, &'static str);

const BMG: Gpu = ("bmg", "5x4x8");
const PTL: Gpu = ("ptl", "2x6x8");
const MTL: Gpu = ("mtl", "2x4x16");
const DG2: Gpu = ("dg2", "8x4x16");
const PVC: Gpu = ("pvc", "4x16x8");

fn capture(environment: &mut Environment, (family, topology): Gpu) -> Result<()> {
    let folder = install::new_intel_gpu()?;
    eprintln!(
        "xtask: Intel's GPU driver {}, with compiler {}, poses as {family}",
        install::version(&folder, "libze-intel-gpu1")?,
        install::version(&folder, "libigc2")?
    );
    environment
        .set("HardwareInfoOverride", topology)
        // The driver crashes without hardware unless these three are off.
        .set("UseAubStream", "0")
        .set("UseExternalAllocatorForSshAndDsh", "0")
        .set("UseBindlessMode", "0")
        // Its own kernel cache lies in the home folder, and would hide what a build costs.
        .suggest("NEO_CACHE_PERSISTENT", "0");
    pose_as(environment, &folder, family)
}

/// As on a machine that has `libze-intel-gpu1` and its compiler, but no OpenCL driver.
fn capture_alone(environment: &mut Environment, gpu: Gpu) -> Result<()> {
    // Parameter validation refuses module format 3, by which such a machine builds OpenCL C.
    capture(
        environment.suggest("ZE_ENABLE_PARAMETER_VALIDATION", "0"),
        gpu,
    )?;
    let no_vendors = paths::tools().join("no-vendors");
    fs::create_dir_all(&no_vendors)?;
    environment.set("OCL_ICD_VENDORS", no_vendors.join(""));
    Ok(())
}

fn capture_old(environment: &mut Environment, family: &str) -> Result<()> {
    environment.add_debian(&install::old_loader()?)?;
    pose_as(environment, &install::old_intel_gpu()?, family)
}

/// Has the driver in `folder` take every call as for a GPU of `family`, and execute nothing.
fn pose_as(environment: &mut Environment, folder: &Path, family: &str) -> Result<()> {
    let libraries = folder.join(DEBIAN_LIBRARIES);
    environment
        .add_debian(folder)?
        .set("NEOReadDebugKeys", "1")
        .set("SetCommandStreamReceiver", "1")
        .set("ProductFamilyOverride", family)
        // On some families, OpenCL would wait for a timestamp that only a real GPU writes.
        .set("EnableTimestampWaitForQueues", "0")
        // By default the captured commands go to `.aub` files in the working directory.
        .set("AUBDumpCaptureFileName", "/dev/null");
    only_level_zero_driver(environment, libraries.join("libze_intel_gpu.so.1"));
    only_opencl_driver(
        environment,
        folder,
        &libraries.join("intel-opencl/libigdrcl.so"),
    )
}

fn only_level_zero_driver(environment: &mut Environment, library: impl AsRef<OsStr>) {
    environment
        .set("ZE_ENABLE_ALT_DRIVERS", library)
        .suggest("ZE_ENABLE_VALIDATION_LAYER", "1")
        .suggest("ZE_ENABLE_PARAMETER_VALIDATION", "1");
}

/// Hides every OpenCL driver but `library`, which is installed in `folder`.
fn only_opencl_driver(environment: &mut Environment, folder: &Path, library: &Path) -> Result<()> {
    let vendors = folder.join("vendors");
    let (file, line) = (
        vendors.join("driver.icd"),
        format!("{}\n", library.display()),
    );
    if fs::read_to_string(&file).ok().as_ref() != Some(&line) {
        // Renamed into place, because another run may be reading it.
        let draft = vendors.join(process::id().to_string());
        fs::create_dir_all(&vendors)?;
        fs::write(&draft, line)?;
        fs::rename(draft, file)?;
    }
    // Some ICD loaders append the file's name without a separator.
    environment.set("OCL_ICD_VENDORS", vendors.join(""));
    Ok(())
}
