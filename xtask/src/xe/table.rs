//! A family's kernels as text.

use super::family::Family;
use super::instruction::Mix;
use super::kernel::Kernel;
use super::loops::MainLoop;

/// More inner loops than this are only counted, not described.
const MAX_DESCRIBED: usize = 6;

pub(super) fn of(family: &Family, kernels: &[Kernel]) -> String {
    let names = kernels.iter().map(|kernel| kernel.name.len());
    let width = names.fold("kernel".len(), usize::max);
    let line = |name: &str, program: &str, sizes: [String; 5], rows: &str| {
        let [simd, registers, spill, private, local] = sizes;
        format!(
            "{name:width$}  {program:16} {simd:>5} {registers:>9} {spill:>6} {private:>7} {local:>6}  {rows}\n"
        )
    };
    let mut text = format!(
        "{}, with sources and listings in {}\n",
        family.name,
        family.folder().display()
    );
    let headings = ["SIMD", "registers", "spill", "private", "local"];
    text += &line("kernel", "program", headings.map(str::to_owned), "rows");
    for kernel in kernels {
        let used = &kernel.resources;
        let sizes = [
            used.simd,
            used.registers,
            used.spill,
            used.private,
            used.local,
        ];
        let sizes = sizes.map(|size| size.to_string());
        text += &line(
            &kernel.name,
            &kernel.program(),
            sizes,
            &kernel.rows.join(", "),
        );
        text.extend(kernel.main_loops.iter().map(describe));
    }
    text + "\n"
}

fn describe(main: &MainLoop) -> String {
    let mut text = format!("    loop at line {}: {}\n", main.line, counts(&main.mix));
    if main.inner.len() > MAX_DESCRIBED {
        text += &format!(
            "        with {} inner loops, each counted once\n",
            main.inner.len()
        );
    } else {
        for inner in &main.inner {
            text += &format!(
                "        with an inner loop, counted once: {}\n",
                counts(inner)
            );
        }
    }
    if main.calls {
        text += "        with a call, whose subroutine is not counted\n";
    }
    text
}

fn counts(mix: &Mix) -> String {
    let messages = format!(
        "{} global and {} local messages",
        mix.global_messages, mix.local_messages
    );
    if mix.multiplies() == 0 {
        return format!("{} instructions ({messages})", mix.all);
    }
    let multiply = if mix.dpas > 0 { "dpas" } else { "mad" };
    format!(
        "{} {multiply}, {} others ({messages}), {:.2} for each {multiply}",
        mix.multiplies(),
        mix.others(),
        mix.others_for_each_multiply()
    )
}
