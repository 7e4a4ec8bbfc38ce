//! Prints a plan for people.

use std::fmt;

use super::kernel::ScheduledKernel;
use super::packing::{Packing, UNLIMITED, live_peak};
use super::products::ScheduledProducts;
use super::steps::{Place, PlacedTensor, Plan, PlannedCall, Step, Work};
use super::total;
use crate::fuse::product_launch::Weights;
use crate::ops::lowercase;
use crate::routine::Arg;

impl Plan {
    fn place(&self, place: Place) -> String {
        match place {
            Place::Input(input) => format!("{:?}", self.inputs[input].name),
            Place::Output(output) => format!("{:?}", self.outputs[output].name),
            Place::Constant(constant) => format!("constant{constant}"),
            Place::Folded(folded) => format!("folded{folded}"),
            Place::Scratch(scratch) => format!("scratch{scratch}"),
        }
    }

    fn places(&self, places: &[Place]) -> String {
        places
            .iter()
            .map(|&place| self.place(place))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn describe_kernel(&self, kernel: &ScheduledKernel) -> String {
        let rows = self.symbols.show(&kernel.body.count(&kernel.body.outer));
        let mut text = match kernel.body.inner[..] {
            [] => format!("{rows} elements"),
            _ => format!(
                "{rows} rows of {}",
                self.symbols.show(&kernel.body.count(&kernel.body.inner))
            ),
        };
        if kernel.lanes > 1 {
            text += &format!(", vectors of {}", kernel.lanes);
        }
        if kernel.ragged.is_some() {
            text += " and a remainder";
        }
        if kernel.team > 1 {
            text += &format!(", {} work-items a row", kernel.team);
        }
        if kernel.resident.is_some() && !kernel.body.inner.is_empty() {
            text += ", in registers";
        }
        text
    }

    /// The routine's own operands, such as `f32 [8, 4] x [4, 2]`, and what the call absorbed.
    /// With several types or results, each tensor shows its own: `f16[8, 4] x u8[4, 2] -> f32[8, 2]`.
    fn describe_call(&self, call: &PlannedCall) -> (String, Vec<String>) {
        let (arguments, signature) = (&call.arguments, call.routine.signature());
        let operands: Vec<&PlacedTensor> = (arguments.operands.iter())
            .filter_map(|(role, view)| signature.operand(*role).and(Some(view)))
            .collect();
        let shape = |view: &PlacedTensor| self.symbols.show_shape(&view.layout.dims);
        let typed = |view: &PlacedTensor| format!("{}{}", view.dtype, shape(view));
        let tensors = if let [result] = &arguments.results[..]
            && operands.iter().all(|view| view.dtype == result.dtype)
        {
            let shapes: Vec<String> = operands.into_iter().map(shape).collect();
            format!("{} {}", result.dtype, shapes.join(" x "))
        } else {
            let operands: Vec<String> = operands.into_iter().map(typed).collect();
            let results: Vec<String> = call.writes().map(typed).collect();
            format!("{} -> {}", operands.join(" x "), results.join(", "))
        };
        let bias = arguments.get(Arg::Bias).map(|_| "bias".into());
        let post_ops = arguments.post_ops.iter().map(|op| op.name());
        (tensors, bias.into_iter().chain(post_ops).collect())
    }

    /// What a run allocates if it borrows no output. With symbols that waits for their values, so
    /// this gives the tensors that are alive together when the symbols are typical.
    fn write_scratch(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.scratch.is_empty() {
            return Ok(());
        }
        let requests = self.typical_scratch();
        if (self.scratch.iter()).all(|tensor| tensor.bytes.as_fixed().is_some()) {
            let bytes = Packing::new(&requests, UNLIMITED).bytes();
            return writeln!(f, "scratch: {bytes} bytes");
        }
        let (step, _) = live_peak(&requests);
        let live = (self.scratch.iter())
            .filter(|tensor| (tensor.life.first..=tensor.life.last).contains(&step));
        let bytes = total(live.map(|tensor| tensor.bytes.clone()));
        let bytes = self.symbols.show(&bytes);
        writeln!(f, "scratch: {bytes} bytes, alive together at launch {step}")
    }

    fn write_step(&self, f: &mut fmt::Formatter<'_>, label: &str, step: &Step) -> fmt::Result {
        let (name, (shape, fused)) = match &step.work {
            Work::Launch(launch) => {
                let kernel = &self.kernels[launch.kernel];
                (
                    kernel.name(launch.kernel),
                    (
                        self.describe_kernel(kernel),
                        kernel.body.operations().collect(),
                    ),
                )
            }
            Work::Products(launch) => {
                let kernel = &self.product_kernels[launch.kernel];
                (kernel.name(launch.kernel), describe_products(kernel))
            }
            Work::Call(call) => (
                call.routine.signature().name.into(),
                self.describe_call(call),
            ),
        };
        writeln!(f, "{label}: {name}, {shape}")?;
        if !fused.is_empty() {
            writeln!(f, "    fuses {}", fused.join(" "))?;
        }
        if let Some(reads) = Some(step.reads()).filter(|reads| !reads.is_empty()) {
            writeln!(
                f,
                "    reads {} bytes of {}",
                self.symbols.show(&step.read),
                self.places(&reads)
            )?;
        }
        writeln!(
            f,
            "    writes {} bytes of {}",
            self.symbols.show(&step.written),
            self.places(&step.writes())
        )
    }
}

/// The input and each product's weights, such as `[1, 64] x i4[64, 32], i4[64, 32]`, and the
/// operations before and after them.
fn describe_products(kernel: &ScheduledProducts) -> (String, Vec<String>) {
    let products = &kernel.products;
    let (rows, depth) = (products.rows, products.depth);
    let matrix = |weights: &Weights| {
        let codes = weights
            .quantization
            .as_ref()
            .map(|own| lowercase(own.code_type));
        let dtype = codes.unwrap_or_else(|| weights.elements.dtype.to_string());
        format!("{dtype}[{depth}, {}]", weights.columns)
    };
    let matrices: Vec<String> = products.weights().map(matrix).collect();
    let mut fused: Vec<String> = products.input.kernel.body.operations().collect();
    for part in &products.parts {
        fused.extend(part.weights.iter().map(|_| "matmul".into()));
        fused.extend(part.epilogue.kernel.body.operations());
    }
    let (matrices, groups) = (matrices.join(", "), kernel.groups());
    (
        format!(
            "[{rows}, {depth}] x {matrices}, {groups} work-groups of {}",
            kernel.group_size()
        ),
        fused,
    )
}

/// The steps; the alternate form adds the body of each kernel.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (word, steps) in [("setup", &self.setup), ("launch", &self.steps)] {
            for (number, step) in steps.iter().enumerate() {
                self.write_step(f, &format!("{word} {number}"), step)?;
            }
        }
        self.write_scratch(f)?;
        let is_detailed = f.alternate();
        for (position, kernel) in self.kernels.entries() {
            if is_detailed {
                writeln!(f, "\n{}:", kernel.name(position))?;
                kernel.body.write(f, &self.symbols)?;
            }
        }
        for (position, kernel) in self.product_kernels.entries().filter(|_| is_detailed) {
            writeln!(
                f,
                "\n{}, before and after its products:",
                kernel.name(position)
            )?;
            for stage in kernel.products.stages() {
                stage.kernel.body.write(f, &self.symbols)?;
            }
        }
        Ok(())
    }
}
