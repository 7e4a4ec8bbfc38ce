//! libdnnl's operations on row-major f32 tensors.

use std::{ffi::c_int, ptr::null_mut};

use anyhow::{Context, Result};

use super::{
    layout::{Layout, array, sizes},
    library::{Api, Desc, Dims, Dnnl, Handle, Operation},
};
use crate::{data::Tensor, syntax::shape::Window};

pub(super) const INFERENCE: c_int = 96;
const SRC: c_int = 1;
const SRC_1: c_int = 2;
const WEIGHTS: c_int = 33;

/// Runs the primitive that `describe` creates from the descriptors of `inputs` and of the result.
fn compute(
    inputs: &[(c_int, &Tensor)],
    dims: &[usize],
    describe: impl FnOnce(&Dnnl, &mut Handle, &[Desc], &Desc) -> c_int,
) -> Result<Tensor> {
    let mut result = Tensor::from_fn(dims, |_| 0.0);
    if result.values.is_empty() || inputs.iter().all(|input| input.1.values.is_empty()) {
        return Ok(result);
    }
    let dnnl = Dnnl::get()?;
    let descs: Vec<Desc> = inputs
        .iter()
        .map(|input| Layout::plain(&input.1.dims).0)
        .collect();
    let dst = Layout::plain(dims).0;
    let arguments = inputs
        .iter()
        .zip(&descs)
        .map(|(&(number, input), desc)| (number, desc, &input.values[..]));
    let describe = |handle: &mut Handle| describe(dnnl, handle, &descs, &dst);
    // SAFETY: the callers in this file describe their primitive by the descriptors given to them.
    let outcome = unsafe {
        dnnl.run(
            describe,
            &arguments.collect::<Vec<_>>(),
            (&dst, &mut result.values),
        )
    };
    outcome.context("the reference failed").map(|()| result)
}

/// [`compute`], for a primitive that `init` describes as an operation.
fn operation(
    inputs: &[(c_int, &Tensor)],
    dims: &[usize],
    init: impl FnOnce(&Api, &mut Operation, &[Desc], &Desc) -> c_int,
) -> Result<Tensor> {
    compute(inputs, dims, |dnnl, handle, inputs, dst| {
        create_descriptor(dnnl, handle, |op| init(&dnnl.api, op, inputs, dst))
    })
}

/// Creates the descriptor of the primitive whose operation `init` fills in, and gives the status.
pub(super) fn create_descriptor(
    dnnl: &Dnnl,
    handle: &mut Handle,
    init: impl FnOnce(&mut Operation) -> c_int,
) -> c_int {
    let mut operation = [0; _];
    match init(&mut operation) {
        // SAFETY: libdnnl has just filled in the operation; attributes and hint may be null.
        0 => unsafe {
            (dnnl.api.dnnl_primitive_desc_create)(
                handle,
                &operation,
                null_mut(),
                dnnl.engine,
                null_mut(),
            )
        },
        status => status,
    }
}

pub(crate) fn matmul(a: &Tensor, b: &Tensor, dims: &[usize]) -> Result<Tensor> {
    // SAFETY: it copies the descriptors into the operation.
    operation(
        &[(SRC, a), (WEIGHTS, b)],
        dims,
        |api, op, src, dst| unsafe { (api.dnnl_matmul_desc_init)(op, &src[0], &src[1], None, dst) },
    )
}

/// Strides, dilations, and the padding before and after.
fn geometry(window: &Window) -> [Dims; 4] {
    [
        sizes(&window.each(|axis| axis.stride)),
        sizes(&window.each(|axis| axis.dilation)),
        sizes(&window.each(|axis| axis.before)),
        array(window.each(|axis| axis.after as i64)),
    ]
}

/// It is transposed if the window is.
pub(crate) fn convolution(src: &Tensor, weights: &Tensor, window: &Window) -> Result<Tensor> {
    const DIRECT: c_int = 1;
    const TRANSPOSED: c_int = 10;
    let [strides, dilations, before, after] = &geometry(window);
    let inputs = [(SRC, src), (WEIGHTS, weights)];
    // SAFETY: it copies the descriptors and arrays into the operation.
    operation(&inputs, &window.dst(), |api, op, src, dst| unsafe {
        let (init, algorithm) = match window.is_transposed {
            true => (api.dnnl_dilated_deconvolution_forward_desc_init, TRANSPOSED),
            false => (api.dnnl_dilated_convolution_forward_desc_init, DIRECT),
        };
        init(
            op, INFERENCE, algorithm, &src[0], &src[1], None, dst, strides, dilations, before,
            after,
        )
    })
}

pub(crate) fn pooling(algorithm: c_int, src: &Tensor, window: &Window) -> Result<Tensor> {
    let [strides, dilations, before, after] = &geometry(window);
    let kernel = &sizes(&window.each(|axis| axis.kernel));
    // SAFETY: it copies the descriptors and arrays into the operation.
    operation(&[(SRC, src)], &window.dst(), |api, op, src, dst| unsafe {
        let init = api.dnnl_pooling_v2_forward_desc_init;
        init(
            op, INFERENCE, algorithm, &src[0], dst, strides, kernel, dilations, before, after,
        )
    })
}

pub(crate) fn resampling(is_linear: bool, src: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let algorithm = 0x2fff0 + c_int::from(is_linear);
    // SAFETY: it copies the descriptors into the operation, and with both it needs no factors.
    operation(&[(SRC, src)], dims, |api, op, src, dst| unsafe {
        (api.dnnl_resampling_forward_desc_init)(op, INFERENCE, algorithm, None, &src[0], dst)
    })
}

pub(crate) fn softmax(src: &Tensor, axis: usize, log: bool) -> Result<Tensor> {
    let algorithm = 0x30000 + c_int::from(log);
    // SAFETY: it copies the descriptors into the operation.
    operation(&[(SRC, src)], &src.dims, |api, op, src, dst| unsafe {
        (api.dnnl_softmax_v2_forward_desc_init)(
            op,
            INFERENCE,
            algorithm,
            &src[0],
            dst,
            axis as c_int,
        )
    })
}

/// Normalises the rows of a matrix.
pub(crate) fn layer_norm(
    src: &Tensor,
    scale: &Tensor,
    shift: &Tensor,
    epsilon: f32,
) -> Result<Tensor> {
    const SCALE: c_int = 51;
    const SHIFT: c_int = 52;
    const USE_BOTH: u32 = 0x18;
    // SAFETY: it copies the descriptor into the operation.
    operation(
        &[(SRC, src), (SCALE, scale), (SHIFT, shift)],
        &src.dims,
        |api, op, src, _| unsafe {
            (api.dnnl_layer_normalization_forward_desc_init)(
                op, INFERENCE, &src[0], None, epsilon, USE_BOTH,
            )
        },
    )
}

pub(crate) fn eltwise(algorithm: c_int, src: &Tensor, alpha: f32, beta: f32) -> Result<Tensor> {
    // SAFETY: it copies the descriptor into the operation.
    operation(&[(SRC, src)], &src.dims, |api, op, src, _| unsafe {
        (api.dnnl_eltwise_forward_desc_init)(op, INFERENCE, algorithm, &src[0], alpha, beta)
    })
}

pub(crate) fn binary(algorithm: c_int, a: &Tensor, b: &Tensor, dims: &[usize]) -> Result<Tensor> {
    // SAFETY: it copies the descriptors into the operation.
    operation(&[(SRC, a), (SRC_1, b)], dims, |api, op, src, dst| unsafe {
        (api.dnnl_binary_desc_init)(op, algorithm, &src[0], &src[1], dst)
    })
}

pub(crate) fn reduction(
    algorithm: c_int,
    src: &Tensor,
    dims: &[usize],
    p: f32,
    epsilon: f32,
) -> Result<Tensor> {
    // SAFETY: it copies the descriptors into the operation.
    operation(&[(SRC, src)], dims, |api, op, src, dst| unsafe {
        (api.dnnl_reduction_desc_init)(op, algorithm, &src[0], dst, p, epsilon)
    })
}

pub(crate) fn concat(sources: &[&Tensor], axis: usize, dims: &[usize]) -> Result<Tensor> {
    const MULTIPLE_SRC: c_int = 1024;
    let filled = sources
        .iter()
        .copied()
        .filter(|source| !source.values.is_empty());
    // SAFETY: it reads as many descriptors as it is told; attributes may be null.
    compute(
        &(MULTIPLE_SRC..).zip(filled).collect::<Vec<_>>(),
        dims,
        |dnnl, handle, src, dst| unsafe {
            let create = dnnl.api.dnnl_concat_primitive_desc_create;
            create(
                handle,
                dst,
                src.len() as c_int,
                axis as c_int,
                src.as_ptr(),
                null_mut(),
                dnnl.engine,
            )
        },
    )
}
