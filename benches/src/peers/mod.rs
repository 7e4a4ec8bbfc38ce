//! What xpu is timed against. Each is found at run time, and may be missing.

mod blas;
mod layers;
mod opencl;
mod pytorch;

pub(crate) use blas::{clblast_sgemm, dnnl_sgemm};
pub(crate) use layers::LayerPeers;
pub(crate) use opencl::RawOpenCl;
pub(crate) use pytorch::PyTorch;
