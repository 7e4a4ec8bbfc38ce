//! What the compiler made of a graph.

use std::fmt;
use std::sync::Arc;

use super::bound::{Bound, BoundStep};
use super::options::CompileOptions;
use crate::emit::{self, Addressing};
use crate::error::Result;
use crate::graph::Graph;
use crate::id::IdVec;
use crate::plan::plan;
use crate::plan::steps::{Plan, Work};
use crate::size::Size;

/// What a graph compiles to.
///
/// `Display` lists each launch, what it fused and the bytes that it moves; `{:#}` adds the index
/// arithmetic of each generated kernel. The text is for people, and may change.
///
/// ```
/// # use xpu_codegen::{DataType, Graph};
/// let graph = Graph::new();
/// graph.output("y", graph.input("x", DataType::F32, [64, 512]).softmax(-1));
/// let explanation = graph.explain()?;
/// assert_eq!(explanation.launch_count(), 1);
/// println!("{explanation}\n{}", explanation.opencl_c());
/// # Ok::<(), xpu_codegen::Error>(())
/// ```
#[derive(Clone)]
pub struct Explanation {
    pub(super) plan: Arc<Plan>,
    pub(super) addressing: Addressing,
    /// The kernels that each step launches, if the device and the symbols' values are known.
    driver_launches: Option<Arc<[usize]>>,
}

impl Graph {
    /// What the graph compiles to on a GPU. This needs no device.
    ///
    /// # Errors
    ///
    /// The graph is [invalid](Self::check) or has no output.
    pub fn explain(&self) -> Result<Explanation> {
        self.explain_with(&CompileOptions::new())
    }

    /// [`explain`](Self::explain) with settings. The [emitter](CompileOptions::emitter) makes no
    /// difference, since an explanation has the code of both.
    ///
    /// # Errors
    ///
    /// As `explain`, or the [float type](CompileOptions::float_type) is not one.
    pub fn explain_with(&self, options: &CompileOptions) -> Result<Explanation> {
        let mut plan = plan(self, options.target_without_device()?)?;
        // A later compilation would take the explanation for another user of the weights.
        plan.constants = IdVec::new();
        Ok(Explanation::of(plan))
    }
}

impl Explanation {
    pub(super) fn of(plan: Plan) -> Self {
        let is_huge = |count: &Size| {
            count
                .terms()
                .any(|term| term.coefficient > Addressing::MAX_FAST_ELEMENTS)
        };
        let addressing = if plan.counts.iter().any(is_huge) {
            Addressing::General
        } else {
            Addressing::Fast
        };
        Self {
            plan: Arc::new(plan),
            addressing,
            driver_launches: None,
        }
    }

    /// The same, with the launches of a run that has `bound`'s sizes.
    pub(super) fn with_driver_launches(&self, bound: &Bound) -> Result<Self> {
        let counts = bound.steps.iter().map(|step| match step {
            BoundStep::Launch { grid, .. } => Ok(usize::from(!grid.is_empty())),
            BoundStep::Call(call) => call.launch_count(),
            BoundStep::Nothing => Ok(0),
        });
        Ok(Self {
            driver_launches: Some(counts.collect::<Result<_>>()?),
            ..self.clone()
        })
    }

    /// The generated kernels and library calls of one run.
    pub fn launch_count(&self) -> usize {
        self.plan.steps.len()
    }

    /// The kernels that one run has the driver launch. A library call may be several, such as an
    /// attention and the merge of its parts, and a step without elements is none.
    ///
    /// It depends on the device and the sizes. So it is `None` unless this came from
    /// [`Compiled::prepare`](crate::Compiled::prepare), or from
    /// [`Compiled::explain`](crate::Compiled::explain) for a graph without symbols. It assumes that
    /// inputs start at multiples of 64 bytes, as whole buffers do: a library call may copy others.
    pub fn driver_launch_count(&self) -> Option<usize> {
        (self.driver_launches.as_ref()).map(|counts| counts.iter().sum())
    }

    /// The distinct generated kernels, those that fold constants included.
    pub fn generated_kernel_count(&self) -> usize {
        self.plan.kernels.len() + self.plan.product_kernels.len()
    }

    /// The generated kernels as one OpenCL C program.
    pub fn opencl_c(&self) -> String {
        emit::opencl_c(&self.plan, self.plan.kernels.ids(), self.addressing)
    }

    /// The generated kernels as one SPIR-V module, in the form that
    /// [`Device::load_spirv`](xpu_core::Device::load_spirv) takes.
    ///
    /// # Errors
    ///
    /// Only if the emitter has a fault.
    pub fn spirv(&self) -> Result<Vec<u8>> {
        let words = emit::spirv(&self.plan, self.plan.kernels.ids(), self.addressing)?;
        Ok(bytemuck::cast_slice(&words).to_vec())
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.plan, f)?;
        let Some(counts) = &self.driver_launches else {
            return Ok(());
        };
        writeln!(f, "driver launches: {}", counts.iter().sum::<usize>())?;
        for (number, (step, count)) in self.plan.steps.iter().zip(&**counts).enumerate() {
            if let Work::Call(call) = &step.work {
                let name = call.routine.signature().name;
                writeln!(f, "    {count} for launch {number}: {name}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
