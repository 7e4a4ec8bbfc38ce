//! Faults in drivers' compilers that generated kernels work around, and who has each.
//!
//! A workaround costs instructions, so a driver gets only those that it needs. Some faults are not
//! listed, because the form that avoids them costs nothing and is used everywhere:
//!
//! | Fault | What kernels do |
//! |-|-|
//! | Intel's GPU compiler (1.0.12504) crashes on `a \| a` of a boolean | Write `a` |
//! | It also crashes on SPIR-V's logical not and exclusive or of vectors | Select |
//! | Oclgrind cannot run `llvm.abs` | Write `max(x, -x)` |
//! | PoCL's `tanh` never reaches -1 | Write GELU with a sigmoid |
//! | PoCL counts its warnings on standard error | Build with `-w` |
//!
//! Faults of drivers' run-time calls are `xpu-core`'s business.

use xpu_core::{DeviceType, Properties};

/// One fault of a compiler. `docs/drivers.md` tells users how to avoid them in their own kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// A negated float is taken to be the same in every work-item, so after a barrier the whole
    /// work-group has one work-item's value.
    NegationAcrossBarrier,
    /// With AVX-512, the complement of an integer minimum or maximum, such as `~min(a, b)`, is
    /// garbage.
    IntegerMinimum,
    /// The vectoriser can crash on a kernel whose work-group is one work-item.
    GroupOfOne,
    /// `exp`, `floor`, `rint` and others convert their argument to an integer. If the compiler
    /// knows that the argument is NaN or huge, that is undefined, and it deletes the kernel's
    /// stores.
    ExtremeConstants,
    /// `a / select(b, 1, b == 0)` becomes `a` in every lane, if the compiler knows both vectors and
    /// one lane of `b` is 0.
    GuardedDivision,
    /// `sin` and `cos` of a vector are wrong in a lane with a small number, if another lane has a
    /// huge one.
    VectorTrigonometry,
    /// If a kernel has no barrier, and starts by comparing its local id with a bound, the driver
    /// may run the work-items on the wrong side of the bound, which is often none.
    BoundOnLocalId,
    /// A loop that adds the constant `i64::MIN` an even number of times gives `i64::MIN`, not 0.
    SumOfLeastInteger,
    /// If the compiler knows that a vector's 32-bit indices are small, it may take two neighbouring
    /// lanes for one 64-bit index, and read far outside the buffer.
    SmallIndexLanes,
    /// A load whose address is the same in every work-item happens even where no work-item gets to
    /// it: in a short branch that is not taken, and once more after a loop's last round. If the
    /// branch or the loop's condition guarded that address, the process may crash.
    UnguardedUniformLoad,
    /// If an array in a struct argument has an index that is not a constant, each work-item first
    /// copies the whole struct to private memory.
    IndexedArgument,
    /// Two opposite shifts and an or become `llvm.fshl`, which the driver cannot run.
    Rotation,
    /// A float divided by the constant 0 is undefined, and the constant 0 divided by anything is 0.
    DivisionWithZero,
    /// Converting a float to `half` and back may be dropped, and with it the rounding.
    HalfRoundTrip,
    /// To see whether a loop with a small, known count is a checksum, the compiler walks every path
    /// through its operands. Through the rounds of a random number, that does not end.
    TangledLoop,
}

/// The compilers that the list tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Compiler {
    IntelCpu,
    IntelGpu,
    Llvmpipe,
    Nvidia,
    Pocl,
}

impl Quirk {
    /// The list.
    fn compilers(self) -> &'static [Compiler] {
        use Compiler::{IntelCpu, IntelGpu, Llvmpipe, Nvidia, Pocl};
        match self {
            // Seen on 2026.2, in passes that put work-items side by side in a CPU's vectors.
            Self::NegationAcrossBarrier | Self::IntegerMinimum | Self::GroupOfOne => &[IntelCpu],
            // Seen on 2026.2 with AVX2, in a kernel from SPIR-V.
            Self::SmallIndexLanes => &[IntelCpu],
            // Seen on 2026.2, with its vectoriser off too.
            Self::BoundOnLocalId | Self::SumOfLeastInteger => &[IntelCpu],
            // Seen on 2026.2, in LLVM's `HashRecognize`.
            Self::TangledLoop => &[IntelCpu],
            // Seen on PoCL 3.1. Intel's GPU compiler inlines its maths library too, and nobody has
            // run its kernels to see.
            Self::ExtremeConstants => &[Pocl, IntelGpu],
            // Seen on PoCL 3.1, in its own maths library.
            Self::VectorTrigonometry => &[Pocl],
            // Seen on PoCL 3.1, but the fault is LLVM 15's, and all four are built on some LLVM.
            Self::GuardedDivision => &[Pocl, IntelCpu, IntelGpu, Nvidia],
            // Seen on Mesa 26.1, in `visit_load_global` of its code generator for CPUs.
            Self::UnguardedUniformLoad => &[Llvmpipe],
            // Seen on Mesa 26.1, whose `lp_build_div` takes these short cuts.
            Self::DivisionWithZero => &[Llvmpipe],
            // Seen on Mesa 26.1.
            Self::HalfRoundTrip => &[Llvmpipe],
            // Seen in the binaries of IGC 2.40.
            Self::IndexedArgument => &[IntelGpu],
            // Seen on Oclgrind 21.10, which gets the workaround as every unknown driver does.
            Self::Rotation => &[],
        }
    }
}

/// The quirks of one driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quirks(Option<Compiler>);

impl Quirks {
    /// For a driver that is unknown or not chosen yet, which may be built on any of the others.
    pub const ALL: Self = Self(None);

    /// Recognises a device's driver.
    pub fn of(properties: &Properties) -> Self {
        // The vendor's id names the hardware, which several drivers may run.
        let platform = properties.platform.as_str();
        let is_intels = (platform.starts_with("Intel(R)") || platform.starts_with("Level Zero"))
            && properties.name.starts_with("Intel(R)");
        Self(match (platform, properties.device_type) {
            ("NVIDIA CUDA", _) => Some(Compiler::Nvidia),
            ("Portable Computing Language", _) => Some(Compiler::Pocl),
            ("Intel(R) OpenCL", DeviceType::Cpu) => Some(Compiler::IntelCpu),
            ("rusticl", _) if properties.name.starts_with("llvmpipe") => Some(Compiler::Llvmpipe),
            (_, DeviceType::Gpu) if is_intels => Some(Compiler::IntelGpu),
            _ => None,
        })
    }

    /// Whether kernels for this driver must work around `quirk`.
    pub fn has(self, quirk: Quirk) -> bool {
        match self.0 {
            // No other driver is built on llvmpipe, and its workaround would slow a GPU's loads.
            None => quirk != Quirk::UnguardedUniformLoad,
            // Its profile stands for Mesa's GPU drivers, so it keeps what they get as strangers.
            Some(Compiler::Llvmpipe) => true,
            Some(compiler) => quirk.compilers().contains(&compiler),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_is_known_by_its_platform_and_a_stranger_gets_every_workaround() {
        use Compiler::{IntelCpu, IntelGpu, Llvmpipe, Nvidia, Pocl};
        use DeviceType::{Cpu, Gpu};
        let arc = "Intel(R) Arc(TM) B580 Graphics";
        for (platform, name, device_type, compiler) in [
            ("Intel(R) OpenCL", "AMD EPYC 7763", Cpu, Some(IntelCpu)),
            ("Intel(R) OpenCL Graphics", arc, Gpu, Some(IntelGpu)),
            ("Level Zero 1.6", arc, Gpu, Some(IntelGpu)),
            ("NVIDIA CUDA", "NVIDIA H100", Gpu, Some(Nvidia)),
            ("Portable Computing Language", arc, Gpu, Some(Pocl)),
            ("rusticl", arc, Gpu, None),
            ("rusticl", "llvmpipe (LLVM 21.1.8)", Cpu, Some(Llvmpipe)),
            ("Level Zero 1.12", "a new accelerator", Gpu, None),
        ] {
            let mut properties = Properties::default();
            (properties.platform, properties.name) = (platform.into(), name.into());
            properties.device_type = device_type;
            let quirks = Quirks::of(&properties);
            assert_eq!(quirks, Quirks(compiler), "{name} on {platform}");
            assert_eq!(
                quirks.has(Quirk::IntegerMinimum),
                matches!(compiler, Some(IntelCpu | Llvmpipe) | None)
            );
            assert_eq!(
                quirks.has(Quirk::UnguardedUniformLoad),
                compiler == Some(Llvmpipe)
            );
        }
    }
}
