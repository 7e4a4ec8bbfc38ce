//! What CI demands of the kernels.

use super::family::Family;
use super::kernel::Kernel;
use super::loops::MainLoop;

/// 4096^3 in bf16 and f16, with B in either layout.
const MATMULS: [&str; 4] = ["hgemm", "hgemm-bt", "hgemm-f16", "hgemm-f16-bt"];
/// 512 rows by quantised weights: 4 bits, 4 bits with zero points, and 8 bits in groups of 16.
const QUANTIZED_PREFILLS: [&str; 3] = ["qgemm-512-up", "qgemm-512-u4", "qgemm-512-s8"];
/// So few rows that dequantising is nearly all the work.
const QUANTIZED_BATCH: &str = "qgemm-16";
const ATTENTIONS: [&str; 4] = [
    "sdpa-128-f16",
    "sdpa-128-f16-causal",
    "sdpa-128-bf16",
    "sdpa-128-bf16-causal",
];

/// What a row that must use XMX may cost.
struct Bound {
    others_for_each_dpas: f64,
    allows_local_memory: bool,
}

fn bound(gpu: &str, row: &str) -> Bound {
    let (others_for_each_dpas, allows_local_memory) = match gpu {
        "bmg" if MATMULS.contains(&row) => (1.2, false),
        "dg2" if MATMULS.contains(&row) => (3.5, true),
        "bmg" if ATTENTIONS.contains(&row) => (4.0, false),
        "bmg" | "dg2" if QUANTIZED_PREFILLS.contains(&row) => (5.5, true),
        _ => (f64::INFINITY, true),
    };
    Bound {
        others_for_each_dpas,
        allows_local_memory,
    }
}

/// The rows that must use XMX where there is one.
fn xmx_rows() -> impl Iterator<Item = &'static str> {
    let floats = MATMULS.into_iter().chain(ATTENTIONS);
    floats.chain(QUANTIZED_PREFILLS).chain([QUANTIZED_BATCH])
}

/// Whether the row is one of those.
pub(super) fn is_xmx(row: &str) -> bool {
    xmx_rows().any(|known| known == row)
}

/// A line for each bound that is broken. A row that `is_selected` must be among the kernels'.
pub(super) fn broken(
    family: &Family,
    kernels: &[Kernel],
    is_selected: impl Fn(&str) -> bool,
) -> Vec<String> {
    let mut faults = Vec::new();
    for kernel in kernels {
        let (spill, private) = (kernel.resources.spill, kernel.resources.private);
        if spill > 0 || private > 0 {
            faults.push(format!(
                "{}: {} {} spills {spill} bytes and has {private} of private memory, in {}",
                family.name,
                kernel.name,
                kernel.program(),
                kernel.rows.join(", ")
            ));
        }
    }
    for row in xmx_rows().filter(|row| family.has_xmx && is_selected(row)) {
        let is_of_row = |kernel: &&Kernel| kernel.rows.iter().any(|known| known == row);
        let kernels: Vec<_> = kernels.iter().filter(is_of_row).collect();
        if let Some(fault) = bound(family.gpu(), row).fault(&kernels) {
            faults.push(format!("{}: {row} {fault}", family.name));
        }
    }
    faults
}

impl Bound {
    fn fault(&self, kernels: &[&Kernel]) -> Option<String> {
        let loops = kernels.iter().flat_map(|kernel| &kernel.main_loops);
        let loops: Vec<_> = loops.filter(|main| main.mix.dpas > 0).collect();
        let limit = self.others_for_each_dpas;
        let worst = loops
            .iter()
            .map(|main| worst_ratio(main))
            .fold(0.0, f64::max);
        if kernels.is_empty() {
            Some("launches no kernel".to_owned())
        } else if loops.is_empty() {
            Some("has no dpas in a loop".to_owned())
        } else if worst > limit && worst.is_infinite() {
            Some(
                "cannot be counted: its main loop has a call, or an inner loop without dpas".into(),
            )
        } else if worst > limit {
            Some(format!(
                "has {worst:.2} other instructions for each dpas, above {limit}"
            ))
        } else if !self.allows_local_memory
            && kernels.iter().any(|kernel| uses_local_memory(kernel))
        {
            Some("uses local memory".to_owned())
        } else {
            None
        }
    }
}

/// However often its inner loops repeat, the loop's ratio is at most the worst of its own and
/// theirs. One without a `dpas` could repeat any amount of work.
fn worst_ratio(main: &MainLoop) -> f64 {
    if main.calls || main.inner.iter().any(|inner| inner.dpas == 0) {
        return f64::INFINITY;
    }
    let mixes = main.inner.iter().chain([&main.mix]);
    mixes
        .map(|mix| mix.others_for_each_multiply())
        .fold(0.0, f64::max)
}

/// Local memory that is passed as an argument has no size in the binary, but its messages show.
fn uses_local_memory(kernel: &Kernel) -> bool {
    kernel.resources.local > 0
        || kernel
            .main_loops
            .iter()
            .any(|main| main.mix.local_messages > 0)
}

#[cfg(test)]
mod tests {
    use super::super::family::FAMILIES;
    use super::super::instruction::Mix;
    use super::super::kernel::Resources;
    use super::*;

    fn mix(dpas: usize, others: usize) -> Mix {
        Mix {
            all: dpas + others,
            dpas,
            dpas_rows: 8 * dpas,
            ..Mix::default()
        }
    }

    fn kernel_with(mix: Mix) -> Kernel {
        Kernel {
            name: "gemm".into(),
            binary: "1f.bin".into(),
            rows: vec!["hgemm".into()],
            resources: Resources::default(),
            main_loops: vec![MainLoop {
                line: 1,
                mix,
                inner: Vec::new(),
                calls: false,
            }],
        }
    }

    /// The faults of the row `hgemm`, if its kernel is just within the bound on `bmg` but for `change`.
    fn faults(family: &str, change: impl FnOnce(&mut Kernel)) -> String {
        let mut kernel = kernel_with(mix(10, 12));
        change(&mut kernel);
        let family = FAMILIES.iter().find(|known| known.name == family).unwrap();
        broken(family, &[kernel], |row| row == "hgemm").join("\n")
    }

    #[test]
    fn one_instruction_too_many_fails() {
        assert_eq!(faults("bmg", |_| {}), "");
        for (family, most) in [("bmg", 12), ("bmg-alone", 12), ("dg2", 35)] {
            let with = |others| faults(family, |kernel| kernel.main_loops[0].mix = mix(10, others));
            assert_eq!(with(most), "");
            assert!(with(most + 1).contains("for each dpas, above"));
        }
    }

    #[test]
    fn quantized_prefill_needs_dpas_and_has_a_bound_of_its_own() {
        for gpu in ["bmg", "dg2"] {
            let with = |mix| bound(gpu, "qgemm-512-up").fault(&[&kernel_with(mix)]);
            assert_eq!(with(mix(10, 55)), None);
            assert!(with(mix(10, 56)).unwrap().contains("above 5.5"));
            assert!(with(mix(0, 9)).unwrap().contains("no dpas"));
        }
        assert!(QUANTIZED_PREFILLS.into_iter().all(is_xmx));
    }

    #[test]
    fn an_inner_loop_hides_nothing() {
        let with = |inner| faults("bmg", |kernel| kernel.main_loops[0].inner.push(inner));
        assert_eq!(with(mix(8, 2)), "");
        assert!(with(mix(1, 9)).contains("has 9.00 other"));
        assert!(with(mix(0, 2)).contains("cannot be counted"));
        assert!(
            faults("bmg", |kernel| kernel.main_loops[0].calls = true).contains("cannot be counted")
        );
    }

    #[test]
    fn a_missing_kernel_or_instruction_fails() {
        let renamed = |kernel: &mut Kernel| kernel.rows = vec!["matmul".into()];
        assert_eq!(faults("pvc", renamed), "pvc: hgemm launches no kernel");
        let no_xmx = |kernel: &mut Kernel| kernel.main_loops[0].mix = mix(0, 1);
        assert_eq!(
            faults("ptl-alone", no_xmx),
            "ptl-alone: hgemm has no dpas in a loop"
        );
        assert_eq!(faults("mtl", no_xmx), "");
    }

    #[test]
    fn memory_that_is_not_allowed_fails() {
        let local = |kernel: &mut Kernel| kernel.resources.local = 4;
        assert_eq!(faults("bmg", local), "bmg: hgemm uses local memory");
        assert_eq!(faults("dg2", local), "");
        assert!(faults("mtl", |kernel| kernel.resources.spill = 32).contains("spills 32 bytes"));
        assert!(faults("tgllp", |kernel| kernel.resources.private = 8).contains("8 of private"));
    }
}
