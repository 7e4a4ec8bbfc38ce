//! oneDNN's model of deep learning primitives, in safe Rust, on Level Zero and OpenCL.
//!
//! Describe tensors with [`MemoryDesc`], build a primitive for an [`Engine`], and execute it on a
//! [`Stream`] with [`Memory`] objects. Nothing here links oneDNN itself.
//!
//! ```
//! use xpu_onednn::{Args, DataType, Memory, MemoryDesc, Softmax, Stream};
//!
//! let stream = Stream::current()?;
//! let desc = MemoryDesc::new([2, 2], DataType::F32, "ab")?;
//! let x = Memory::from_slice(&stream, &desc, &[1.0f32, 1.0, 0.0, -1e9])?;
//! let mut y = Memory::zeros(&stream, &desc)?;
//!
//! let softmax = Softmax::builder(&desc, &desc, 1).build(stream.engine())?;
//! softmax.execute(&stream, Args::new().src(&x).dst(&mut y))?;
//! assert_eq!(y.to_vec::<f32>(&stream)?, [0.5, 0.5, 1.0, 0.0]);
//! # Ok::<(), xpu_onednn::Error>(())
//! ```
//!
//! Primitives are safe to call. They take any strides, offsets and blocking, compute in `f32`,
//! and check every descriptor and engine before anything runs.

// The layers, lowest first. Each may use only those that come before it.
mod error;

mod desc;

#[doc(hidden)]
pub mod hardware;

mod runtime;

mod cl;

mod framework;

mod kernels;

mod primitives;

pub use half::{self, bf16, f16};
pub use xpu_core::{self, Device, Event, MemoryKind};

pub use desc::data_type::{DataType, Element};
pub use desc::ops::{BinaryOp, EltwiseOp};
pub use desc::post_ops::PostOps;
pub use desc::{MAX_RANK, MemoryDesc};
pub use error::{Error, ErrorKind, Result};
pub use framework::{
    Primitive, primitive_cache_capacity, primitive_cache_len, set_primitive_cache_capacity,
};
pub use kernels::gemm::set_autotune;
pub use runtime::args::{Arg, Args};
pub use runtime::binaries::{make_kernel, make_kernels};
pub use runtime::engine::{Dispatch, Engine};
pub use runtime::extensions::Extensions;
pub use runtime::mapping::{Mapping, MappingMut};
pub use runtime::memory::Memory;
pub use runtime::stream::Stream;
pub use runtime::verbose::{set_verbose, set_verbose_topics};

pub use primitives::argsort::{Argsort, ArgsortBuilder};
pub use primitives::attention::{Attention, AttentionBuilder, Causal};
pub use primitives::binary::{Binary, BinaryBuilder, Select, SelectBuilder};
pub use primitives::concat::{Concat, ConcatBuilder};
pub use primitives::convolution::{
    Convolution, ConvolutionBuilder, Deconvolution, DeconvolutionBuilder,
};
pub use primitives::eltwise::{Eltwise, EltwiseBuilder};
pub use primitives::matmul::{Matmul, MatmulBuilder};
pub use primitives::norm::{LayerNorm, LayerNormBuilder, RmsNorm, RmsNormBuilder};
pub use primitives::pooling::{Pooling, PoolingBuilder, PoolingOp};
pub use primitives::reduction::{Reduction, ReductionBuilder, ReductionOp};
pub use primitives::reorder::{Reorder, ReorderBuilder};
pub use primitives::resampling::{Resampling, ResamplingBuilder, ResamplingOp};
pub use primitives::rnn::{Cell, Direction, Rnn, RnnBuilder};
pub use primitives::scan::{Scan, ScanBuilder, ScanOp};
pub use primitives::softmax::{Softmax, SoftmaxBuilder};
