//! Ahead-of-time compilation: a plan written out as Rust, C++ or Python.

mod artifacts;
mod cpp;
mod names;
mod python;
mod rust;
mod script;
#[cfg(test)]
mod tests;
mod text;
mod torch;

pub use artifacts::Artifacts;

use crate::error::Result;
use crate::fuse::Rewrites;
use crate::graph::Graph;
use crate::plan::{Schedule, Target, plan};
use crate::rewrite::Settings;
use script::Script;
use torch::Torch;

/// Compiles a graph ahead of time, into source code and the kernels that it loads.
///
/// It needs no device, so it can run in a `build.rs`:
///
/// ```
/// use xpu_codegen::{DataType, Graph, Wrapper};
///
/// let graph = Graph::new();
/// let x = graph.input("x", DataType::F32, (graph.symbol("rows"), 512));
/// graph.output("y", x.softmax(-1));
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let out_dir = folder.path();
/// Wrapper::new("softmax").rust(&graph)?.write(out_dir)?;
/// assert!(out_dir.join("softmax.rs").exists() && out_dir.join("softmax.spv").exists());
/// # Ok::<(), xpu_codegen::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Wrapper {
    name: String,
    device: String,
    index: u32,
    schedule: Schedule,
    rewrite: bool,
}

impl Wrapper {
    /// The version of the generated files' layout and interfaces, which each wrapper states.
    pub const FORMAT_VERSION: u32 = artifacts::FORMAT_VERSION;

    /// The files' names begin with `name`: up to 64 ASCII letters, digits and underscores, a
    /// letter first.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            device: "xpu".into(),
            index: 0,
            schedule: Schedule::Gpu,
            rewrite: true,
        }
    }

    /// The PyTorch device that the C++ and Python wrappers run on: a type that has
    /// [overrides](crate::overrides), and an index. The default is `xpu` 0.
    pub fn device(self, device: &str, index: u32) -> Self {
        Self {
            device: device.into(),
            index,
            ..self
        }
    }

    /// As [`CompileOptions::rewrite`](crate::CompileOptions::rewrite).
    pub fn rewrite(self, rewrite: bool) -> Self {
        Self { rewrite, ..self }
    }

    /// What the Rust wrapper's kernels are shaped for. The default is [`Schedule::Gpu`], which
    /// the other wrappers always use.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// `NAME.rs`, to be `include!`d in a module of its own, and the files that it embeds.
    ///
    /// It defines `Model`, `Inputs`, `Outputs` and `Error`. It needs `xpu-core`; `xpu-onednn` if
    /// the graph has a library call, such as a matmul, a sort or a scan; and `half`, with its
    /// `bytemuck` feature, if an input or an output is `F16` or `Bf16`.
    ///
    /// # Errors
    ///
    /// The name is not as [`new`](Self::new) asks, the graph is [invalid](Graph::check), a
    /// [lazy constant](Graph::lazy_constant) cannot be read, or the graph has a
    /// [weight](Graph::weight), which exists only on a device.
    pub fn rust(&self, graph: &Graph) -> Result<Artifacts> {
        let mut target = Target::GPU;
        // Those kernels are shaped for one device's cores and memory.
        target.rewrites.generate_products = false;
        target.graph_rewrites.patterns = self.rewrite;
        target.architecture.processor = self.schedule.processor();
        let plan = plan(graph, target)?;
        rust::generate(Script::new(&self.name, &plan)?)
    }

    /// `NAME.hpp` and `NAME.cpp` in AOTInductor's style, and the files that they load. They define
    /// `run_NAME`, on `at::Tensor`s.
    ///
    /// # Errors
    ///
    /// As [`rust`](Self::rust); or the [device](Self::device) has no overrides, or PyTorch's
    /// launcher cannot launch one of the kernels.
    pub fn cpp(&self, graph: &Graph) -> Result<Artifacts> {
        self.for_torch(graph, cpp::generate)
    }

    /// `NAME.py`, which defines `run` on `torch.Tensor`s, and the files that it loads.
    ///
    /// # Errors
    ///
    /// As [`cpp`](Self::cpp), or a module of this name could not be imported.
    pub fn python(&self, graph: &Graph) -> Result<Artifacts> {
        self.for_torch(graph, python::generate)
    }

    fn for_torch(
        &self,
        graph: &Graph,
        generate: fn(Torch<'_>) -> Result<Artifacts>,
    ) -> Result<Artifacts> {
        // PyTorch's operations take no post-ops, so generated kernels do that work.
        let rewrites = Rewrites {
            absorb_into_calls: false,
            generate_products: false,
            ..Target::GPU.rewrites
        };
        let plan = plan(
            graph,
            Target {
                rewrites,
                // PyTorch's fused attention kernels need a mask of the query's type.
                graph_rewrites: Settings {
                    patterns: self.rewrite,
                    wide_masks: false,
                    layouts: false,
                    ..Settings::DEFAULT
                },
                ..Target::GPU
            },
        )?;
        generate(Torch::new(
            Script::new(&self.name, &plan)?,
            &self.device,
            self.index,
        )?)
    }
}
