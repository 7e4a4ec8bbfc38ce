//! A call in the terms of `xpu-onednn`, for running it.

use std::fmt;

use xpu_onednn::{Arg, Args, Memory, MemoryDesc, PostOps, Primitive, Stream};

use super::arguments::{Arguments, PostOp};
use crate::dtype::DataType;
use crate::error::{Error, ErrorKind, Result};

/// A routine that has been built for one set of sizes.
pub(crate) trait Executable: fmt::Debug + Send + Sync {
    /// Queues work that writes every element of every result, since results start uninitialised.
    fn execute(
        &self,
        stream: &Stream,
        operands: &[(Arg, Memory<'_>)],
        results: &mut [Memory<'_>],
    ) -> Result<()>;

    /// How many kernels that launches, if each operand starts at a multiple of so many bytes.
    fn launch_count(&self, _alignment_of: &dyn Fn(Arg) -> usize) -> Result<usize> {
        let message = "a routine does not count its launches";
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

/// The usual case: one primitive reads every operand, and writes the only result.
impl Executable for Primitive {
    fn execute(
        &self,
        stream: &Stream,
        operands: &[(Arg, Memory<'_>)],
        results: &mut [Memory<'_>],
    ) -> Result<()> {
        let [result] = results else {
            return Err(Error::graph(
                "the compiler gave several results to a primitive that writes one",
            ));
        };
        let mut args = Args::new();
        for (role, memory) in operands {
            args = args.input(*role, memory);
        }
        Ok(self.execute(stream, args.dst(result))?)
    }

    fn launch_count(&self, alignment_of: &dyn Fn(Arg) -> usize) -> Result<usize> {
        Ok(self.launch_count_with(alignment_of)?)
    }
}

/// The type that describes a buffer of `dtype` to the library.
pub(crate) fn library_type(dtype: DataType) -> Result<xpu_onednn::DataType> {
    Ok(match dtype {
        DataType::F32 => xpu_onednn::DataType::F32,
        DataType::F16 => xpu_onednn::DataType::F16,
        DataType::Bf16 => xpu_onednn::DataType::Bf16,
        DataType::I32 => xpu_onednn::DataType::I32,
        DataType::U8 | DataType::Bool => xpu_onednn::DataType::U8,
        DataType::I8 => xpu_onednn::DataType::I8,
        DataType::I64 | DataType::U32 => {
            let message = format!("a library call cannot take a tensor of {dtype}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    })
}

impl Arguments<MemoryDesc> {
    pub(super) fn library_post_ops(&self) -> PostOps {
        let mut chain = PostOps::new();
        for (position, op) in self.post_ops.iter().enumerate() {
            chain = match *op {
                PostOp::Unary(_, op) | PostOp::Number(_, _, op) => chain.eltwise(op),
                PostOp::Binary(_, op) => chain.binary(op, &self[Arg::PostOp(position)]),
            };
        }
        chain
    }
}
