//! The framework that every primitive is built on.
//!
//! A primitive implements [`Problem`], lists implementations that each turn it into a [`Plan`],
//! and wraps the result with [`primitive!`]. `softmax/` is a short example.

mod cache;
mod compiled;
mod create;
mod padding;
mod plan;
mod problem;
mod refusal;
mod target;
mod verbose_line;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

pub use cache::{primitive_cache_capacity, primitive_cache_len, set_primitive_cache_capacity};
use compiled::Compiled;
pub(crate) use plan::{Launch, Plan, Tensor};
pub(crate) use problem::{Description, Implementation, Operands, Problem, check_axis, dst_like};
pub(crate) use refusal::{Planned, Refusal, require, suitable};
pub(crate) use target::Target;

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
        let input = self.0.operands.inputs.iter().find(|(role, _)| *role == arg);
        if arg == Arg::Dst {
            Some(self.dst_desc())
        } else {
            input.map(|(_, desc)| desc)
        }
    }

    /// The destination's descriptor, with `any` resolved.
    pub fn dst_desc(&self) -> &MemoryDesc {
        &self.0.operands.dst
    }

    /// The name of the implementation that was chosen. `ocl:ref` is the general one.
    pub fn implementation(&self) -> &'static str {
        self.0.chosen.name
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

/// Declares the public type of a primitive and its builder, which wraps the [`Problem`].
macro_rules! primitive {
    ($(#[$doc:meta])* $name:ident, $builder:ident, $problem:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name($crate::framework::Primitive);

        #[doc = concat!("The settings of a [`", stringify!($name), "`].")]
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $builder($problem);

        impl $builder {
            /// Takes the primitive from the cache, or checks the settings and creates it.
            ///
            /// # Errors
            /// The descriptors or settings do not agree, the engine is the host's, or the driver
            /// cannot build a kernel.
            pub fn build(&self, engine: &$crate::runtime::engine::Engine) -> $crate::error::Result<$name> {
                $crate::framework::Primitive::new(&self.0, engine).map($name)
            }
        }

        impl $name {
            /// Queues the primitive on `stream`.
            ///
            /// # Errors
            /// As [`Primitive::execute`](crate::Primitive::execute).
            #[inline]
            pub fn execute(
                &self,
                stream: &$crate::runtime::stream::Stream,
                args: $crate::runtime::args::Args<'_>,
            ) -> $crate::error::Result<()> {
                self.0.execute(stream, args)
            }

            /// The descriptor of the memory passed as `arg`, with `any` resolved.
            pub fn desc(&self, arg: $crate::runtime::args::Arg) -> Option<&$crate::desc::MemoryDesc> {
                self.0.desc(arg)
            }

            /// The destination's descriptor, with `any` resolved.
            pub fn dst_desc(&self) -> &$crate::desc::MemoryDesc {
                self.0.dst_desc()
            }

            /// The name of the implementation that was chosen.
            pub fn implementation(&self) -> &'static str {
                self.0.implementation()
            }
        }

        impl From<$name> for $crate::framework::Primitive {
            fn from(primitive: $name) -> Self {
                primitive.0
            }
        }
    };
}
pub(crate) use primitive;
