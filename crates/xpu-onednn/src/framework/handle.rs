//! The public handle to a built primitive of any kind.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::compiled::Compiled;
use super::problem::Problem;
use super::{cache, create};
use crate::desc::MemoryDesc;
use crate::error::Result;
use crate::runtime::args::{Arg, Args};
use crate::runtime::engine::Engine;
use crate::runtime::stream::Stream;
use crate::runtime::verbose::{self, Topics};

/// A primitive of any kind, ready to execute. Each kind converts into it, so that a network can
/// be a `Vec<Primitive>`. Cheap to clone, and usable from many threads at once.
///
/// ```
/// use xpu_onednn::{Arg, DataType, Engine, MemoryDesc, Primitive, Softmax};
///
/// let src = MemoryDesc::new([8, 10], DataType::F32, "ab")?;
/// let any = MemoryDesc::any([8, 10], DataType::F32)?;
/// let layer: Primitive = Softmax::builder(&src, &any, 1).build(&Engine::current()?)?.into();
/// assert_eq!(layer.desc(Arg::Dst), Some(&src));
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
#[derive(Clone)]
pub struct Primitive(Arc<Compiled>);

impl Primitive {
    /// Takes the primitive from the cache, or checks the problem and plans it.
    pub(crate) fn new<P: Problem>(problem: &P, engine: &Engine) -> Result<Self> {
        let started = verbose::enabled(Topics::CREATE).then(Instant::now);
        let key = cache::key(problem, engine);
        let (compiled, outcome) = match cache::get(key, problem, engine) {
            Some(compiled) => (compiled, "create:cache_hit"),
            None => {
                let compiled = create::compile(problem, engine).map_err(|error| {
                    let error = error.context(format_args!("cannot create {}", P::KIND));
                    verbose::reported(P::KIND, error)
                })?;
                (cache::insert(key, problem, compiled), "create:cache_miss")
            }
        };
        if let Some(started) = started {
            compiled.print(outcome, compiled.chosen.name, started);
        }
        Ok(Self(compiled))
    }

    /// Queues the primitive on `stream`, after this thread's dependencies there.
    ///
    /// # Errors
    /// Before anything runs: a memory is missing, unexpected, read-only, on another engine, or has
    /// another descriptor than the primitive was built for. After that, only the driver can fail.
    pub fn execute(&self, stream: &Stream, args: Args<'_>) -> Result<()> {
        self.0.execute(stream, &args).map_err(|error| {
            let error = error.context(format_args!("cannot execute {}", self.0.kind));
            verbose::reported(self.0.kind, error)
        })
    }

    /// The descriptor that the memory passed as `arg` must have, with `any` resolved. `None` if
    /// the primitive takes no such memory.
    pub fn desc(&self, arg: Arg) -> Option<&MemoryDesc> {
        let operand = self.0.operands.all().find(|(role, _)| *role == arg);
        operand.map(|(_, desc)| desc)
    }

    /// The destination's descriptor, with `any` resolved.
    pub fn dst_desc(&self) -> &MemoryDesc {
        &self.0.operands.dst
    }

    /// The name of the implementation that was chosen. `ocl:ref` is the general one.
    pub fn implementation(&self) -> &'static str {
        self.0.chosen.name
    }

    /// How many kernels an execution launches, if every memory starts at a multiple of 64 bytes, as
    /// whole buffers do.
    pub fn launch_count(&self) -> usize {
        self.0.chosen.plan.launch_count()
    }

    /// For `xpu-codegen`: the same for memories that start at multiples of so many bytes, which may
    /// need copies. It builds their kernels, as the first such execution would.
    #[doc(hidden)]
    pub fn launch_count_with(&self, alignment_of: &dyn Fn(Arg) -> usize) -> Result<usize> {
        Ok(self.0.chosen_for(alignment_of)?.plan.launch_count())
    }

    /// The engine that it was built for.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }
}

impl fmt::Debug for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Primitive")
            .field("kind", &self.0.kind)
            .field("implementation", &self.implementation())
            .field("inputs", &self.0.operands.inputs)
            .field("dst", self.dst_desc())
            .finish()
    }
}
