//! The kernels that are only for quantised weights. The `fma` and XMX families read those too, through
//! a loader.

pub(super) mod gemv;
pub(super) mod tensor_cores;

use crate::framework::{Planned, require};
use crate::kernels::gemm::loader::Loader;

fn require_quantized([_, weights]: [Loader; 2]) -> Planned<()> {
    require!(weights.is_quantized(), "the weights are not quantised");
    Ok(())
}
