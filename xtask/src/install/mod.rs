//! The drivers and tools that xtask installs. Each function installs on first use, without root,
//! and returns the folder.
//!
//! The old drivers are Debian 12's on every system, since programs built for it also run on later
//! ones. The current drivers are those of Debian's `forky`, relinked to load on older systems.

mod backport;
mod debian;
mod folder;
mod llama_cpp;
mod mesa;
mod system_libraries;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub(crate) use self::debian::{DEBIAN_LIBRARIES, version};
pub(crate) use self::mesa::{PACKAGE as MESA_PACKAGE, PRELOAD as MESA_PRELOAD};
use self::system_libraries::{FOR_LLVM, HWLOC, Library, OPENCL_LOADER, OPENMP};
use crate::paths;
use crate::process::Run;

/// Intel's OpenCL runtime for CPUs. It needs the second package without declaring it.
pub(crate) fn intel_cpu() -> Result<PathBuf> {
    python(
        "intel-cpu",
        &["intel-opencl-rt==2026.2.1", "intel-cmplr-lib-rt==2026.2.1"],
    )
}

pub(crate) fn pocl() -> Result<PathBuf> {
    debian_12(
        "pocl-3.1",
        &["libpocl2", "libpocl2-common", "libclang-cpp15", "libllvm15"],
        &[&FOR_LLVM[..], &[HWLOC, OPENCL_LOADER]].concat(),
    )
}

pub(crate) fn oclgrind() -> Result<PathBuf> {
    debian_12(
        "oclgrind-21.10",
        &["oclgrind", "liboclgrind-21.10", "libllvm14"],
        &[&FOR_LLVM[..], &[OPENCL_LOADER]].concat(),
    )
}

/// Whichever Intel GPU driver Debian's `forky` has today, for both APIs, with its Level Zero
/// loader, its compiler, `ocloc` and the disassembler.
pub(crate) fn new_intel_gpu() -> Result<PathBuf> {
    let driver = [
        "libze1",
        "libze-intel-gpu1",
        "intel-opencl-icd",
        "libigdgmm12",
    ];
    let compiler = ["libigc2", "libigdfcl2", "intel-ocloc"];
    let missing = system_libraries::missing(&[OPENCL_LOADER]);
    let packages = [&driver[..], &compiler, &missing].concat();
    forky("intel-gpu-forky", &packages, |folder| {
        // The package names it after its version, as in `ocloc-26.27.1`.
        let programs = folder.join("usr/bin");
        for entry in fs::read_dir(&programs)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with("ocloc-") {
                return Ok(fs::rename(entry.path(), programs.join("ocloc"))?);
            }
        }
        ensure!(programs.join("ocloc").exists(), "intel-ocloc has no ocloc");
        Ok(())
    })
}

/// The same in version 22.43, without a loader.
pub(crate) fn old_intel_gpu() -> Result<PathBuf> {
    let driver = ["intel-opencl-icd", "libigdgmm12"];
    let compiler = ["libigc1", "libigc-tools", "libigdfcl1", "libopencl-clang14"];
    let llvm = ["libclang-cpp14", "libllvm14", "libllvmspirvlib14"];
    let missing = system_libraries::missing(&[&FOR_LLVM[..], &[OPENCL_LOADER]].concat());
    let packages = [&driver[..], &compiler, &llvm, &missing].concat();
    install("intel-gpu-22.43", &from("Debian 12", &packages), |folder| {
        debian::unpack(folder, "bookworm", &packages)?;
        // `ocloc disasm` opens the disassembler by its unversioned name.
        let libraries = folder.join(DEBIAN_LIBRARIES);
        Ok(fs::hard_link(
            libraries.join("libiga64.so.1"),
            libraries.join("libiga64.so"),
        )?)
    })
}

/// Whichever Mesa OpenCL driver Debian's `forky` has today, with the LLVM that it was built for.
pub(crate) fn rusticl() -> Result<PathBuf> {
    let recipe = format!("{} with its dependencies", mesa::PACKAGE);
    install(
        "rusticl-forky",
        &from("Debian forky", &[&recipe]),
        |folder| {
            let packages = debian::with_dependencies("forky", mesa::PACKAGE)?;
            let packages: Vec<_> = packages
                .iter()
                .map(String::as_str)
                .filter(|package| !system_libraries::is_on_every_system(package))
                .collect();
            unpack_from_forky(folder, &packages)?;
            mesa::relocate(folder)
        },
    )
}

/// Level Zero loader 1.8, for version 1.4 of the specification.
pub(crate) fn old_loader() -> Result<PathBuf> {
    debian_12("ze-loader-1.8", &["libze1"], &[])
}

/// Whichever Level Zero loader Debian's `forky` has today. It has `zeInitDrivers`.
pub(crate) fn new_loader() -> Result<PathBuf> {
    forky("ze-loader-forky", &["libze1"], |_| Ok(()))
}

/// A sysroot with the standard library of `target`: the toolchain's own if it has that target, or
/// else conda-forge's build for the Rust version that is tested. CI does without it.
pub(crate) fn rust_std(target: &str) -> Result<PathBuf> {
    let own = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let own = PathBuf::from(own.trim_end());
    if own.join("lib/rustlib").join(target).exists() {
        return Ok(own);
    }
    let package = format!("rust-std-{target}={}", env!("CARGO_PKG_RUST_VERSION"));
    let folder = install(target, &from("conda-forge", &[&package]), |folder| {
        Command::new("micromamba")
            .args("create --yes --quiet --channel conda-forge".split(' '))
            .arg(&package)
            .arg("--root-prefix")
            .arg(folder.join("cache"))
            .arg("--prefix")
            .arg(folder.join("prefix"))
            .run()
            .with_context(|| format!("run `rustup target add {target}`, or install micromamba"))
    })?;
    Ok(folder.join("prefix"))
}

/// The independent references and validators that tests and benchmarks use.
pub(crate) fn references() -> Result<PathBuf> {
    debian_12(
        "test-references",
        &["libdnnl2", "libclblast1", "spirv-tools"],
        &[OPENCL_LOADER, OPENMP],
    )
}

/// The folder with the programs of whichever llama.cpp Debian's `forky` has today. CI does without.
pub(crate) fn llama_cpp() -> Result<PathBuf> {
    let recipe = format!("{} with dependencies", llama_cpp::PACKAGES.join(" and "));
    let recipe = from("Debian forky", &[&recipe]);
    Ok(install("llama-cpp-forky", &recipe, llama_cpp::unpack)?.join("bin"))
}

/// A Python that has llama.cpp's package for GGUF files. CI does without.
pub(crate) fn python_with_gguf() -> Result<PathBuf> {
    Ok(python("python-gguf", &["gguf==0.19.0"])?.join("bin/python"))
}

/// ONNX's node cases in `node`, and ours for ONNX Runtime's operators in `microsoft`.
pub(crate) fn onnx_cases() -> Result<PathBuf> {
    let packages = ["onnx==1.24.0", "onnxruntime==1.32.0"];
    let python = python("python-onnx", &packages)?.join("bin/python");
    let scripts =
        [("node", "cases.py"), ("microsoft", "microsoft_cases.py")].map(|(group, name)| {
            (
                group,
                paths::root().join("crates/xpu-onnx/scripts").join(name),
            )
        });
    let mut hasher = DefaultHasher::new();
    for (_, script) in &scripts {
        fs::read(script)?.hash(&mut hasher);
    }
    let recipe = format!("{}, by scripts {:x}", packages.join(", "), hasher.finish());
    install("onnx-cases", &recipe, |folder| {
        (scripts.iter()).try_for_each(|(group, script)| {
            Command::new(&python)
                .arg(script)
                .arg(folder.join(group))
                .run()
        })
    })
}

pub(crate) fn python_linters() -> Result<PathBuf> {
    python("python-linters", &["ruff==0.17.8", "mypy==2.5.0"])
}

/// The Level Zero headers of Debian 13, for version 1.12 of the specification.
pub(crate) fn level_zero_headers() -> Result<PathBuf> {
    let package = "libze-dev";
    let folder = install("ze-headers", &from("Debian 13", &[package]), |folder| {
        debian::unpack(folder, "trixie", &[package])
    })?;
    Ok(folder.join("usr/include/level_zero"))
}

/// The folder that holds the one version of libclang that the bindings are generated with.
pub(crate) fn libclang() -> Result<PathBuf> {
    let python = python("libclang", &["libclang==18.1.1"])?.join("bin/python");
    let locate = "import clang.native; print(*clang.native.__path__, end='')";
    Ok(Command::new(python).args(["-c", locate]).read()?.into())
}

/// Installs everything that CI needs, up to the first failure.
pub(crate) fn everything() -> Result<()> {
    let drivers = [
        intel_cpu,
        pocl,
        oclgrind,
        rusticl,
        new_intel_gpu,
        old_intel_gpu,
        old_loader,
        new_loader,
    ];
    let tools = [
        references,
        onnx_cases,
        python_linters,
        level_zero_headers,
        libclang,
    ];
    drivers
        .iter()
        .chain(&tools)
        .try_for_each(|install| install().map(drop))
}

/// The headers and Python sources of PyTorch, under `torch`, and SYCL's headers, under `sycl`.
/// This is a download of 700 MB that CI does without.
pub(crate) fn torch_interfaces() -> Result<PathBuf> {
    let packages = ["torch==2.16.0", "intel-sycl-rt==2026.2.1"];
    install("torch", &from("PyPI", &packages), |folder| {
        let wheels = folder.join("wheels");
        Command::new("python3")
            .args([
                "-m",
                "pip",
                "download",
                "--no-deps",
                "--only-binary=:all:",
                "--dest",
            ])
            .arg(&wheels)
            .args(packages)
            .run()?;
        Command::new("python3")
            .args(["-c", include_str!("unpack_interfaces.py")])
            .current_dir(folder)
            .run()?;
        Ok(fs::remove_dir_all(wheels)?)
    })
}

/// Unpacks `packages`, and those of `libraries` that the system lacks.
fn debian_12(name: &str, packages: &[&str], libraries: &[Library]) -> Result<PathBuf> {
    let packages = [packages, &system_libraries::missing(libraries)].concat();
    install(name, &from("Debian 12", &packages), |folder| {
        debian::unpack(folder, "bookworm", &packages)
    })
}

/// Unpacks `packages` as Debian's `forky` has them today, and makes them load on this system.
fn forky(
    name: &str,
    packages: &[&str],
    finish: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    install(name, &from("Debian forky", packages), |folder| {
        unpack_from_forky(folder, packages)?;
        finish(folder)
    })
}

fn unpack_from_forky(folder: &Path, packages: &[&str]) -> Result<()> {
    let patchelf = debian_12("patchelf", &["patchelf"], &[])?.join("usr/bin/patchelf");
    debian::unpack(folder, "forky", packages)?;
    backport::relink(&folder.join(DEBIAN_LIBRARIES), &patchelf)
}

/// A virtual environment, because `pip --target` drops the libraries that wheels carry as data.
fn python(name: &str, packages: &[&str]) -> Result<PathBuf> {
    install(name, &from("PyPI", packages), |folder| {
        Command::new("python3")
            .args(["-m", "venv"])
            .arg(folder)
            .run()
            .context("this needs Python 3 with its venv module (Debian, Ubuntu: python3-venv)")?;
        Command::new(folder.join("bin/python"))
            .args([
                "-m",
                "pip",
                "install",
                "--no-compile",
                "--only-binary=:all:",
            ])
            .args(packages)
            .run()
    })
}

fn from(registry: &str, packages: &[&str]) -> String {
    format!("{} from {registry}", packages.join(", "))
}

fn install(name: &str, recipe: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "xtask can install {name} only on x86-64 Linux; docs/drivers.md says what to install here"
    );
    folder::ensure(&paths::tools(), name, recipe, fill)
}
