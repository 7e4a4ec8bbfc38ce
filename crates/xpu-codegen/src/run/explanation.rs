//! What the compiler made of a graph.

use std::fmt;
use std::sync::Arc;

use crate::emit::{self, Addressing};
use crate::error::Result;
use crate::graph::Graph;
use crate::plan::steps::Plan;
use crate::plan::{Target, plan};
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
}

impl Graph {
    /// What the graph compiles to on a GPU. This needs no device.
    ///
    /// # Errors
    ///
    /// The graph is [invalid](Self::check) or has no output.
    pub fn explain(&self) -> Result<Explanation> {
        Ok(Explanation::of(plan(self, Target::GPU)?))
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
        }
    }

    /// The generated kernels and library calls of one run.
    pub fn launch_count(&self) -> usize {
        self.plan.steps.len()
    }

    /// The distinct generated kernels, those that fold constants included.
    pub fn generated_kernel_count(&self) -> usize {
        self.plan.kernels.len()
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
        fmt::Display::fmt(&self.plan, f)
    }
}

impl fmt::Debug for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
