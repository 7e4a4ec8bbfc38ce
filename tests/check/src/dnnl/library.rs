//! Loads libdnnl and runs its primitives.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    ptr::null_mut,
    sync::LazyLock,
};

use anyhow::{Result, anyhow, ensure};
use libloading::Library;

const NAME: &str = "libdnnl.so.2";

pub(super) type Handle = *mut c_void;
pub(super) type Dims = [i64; 12];
/// Room for any `dnnl_*_desc_t` of an operation; the largest, an RNN's, holds 22 [`Desc`]s.
pub(super) type Operation = [u64; 2048];

/// `dnnl_memory_desc_t`, with the blocking member of its union.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Desc {
    pub(super) rank: c_int,
    pub(super) dims: Dims,
    pub(super) data_type: c_int,
    pub(super) padded_dims: Dims,
    pub(super) padded_offsets: Dims,
    pub(super) offset: i64,
    pub(super) format_kind: c_int,
    pub(super) strides: Dims,
    pub(super) block_count: c_int,
    pub(super) block_sizes: Dims,
    pub(super) block_axes: Dims,
    pub(super) extra: [u64; 10],
}

const _: () = assert!(size_of::<Desc>() == 696);

#[repr(C)]
struct Argument(c_int, Handle);

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Api {
            fn open() -> Result<Self, libloading::Error> {
                // SAFETY: libdnnl's initialisers have no preconditions, the signatures are those of
                // its version 2 headers, and it is never unloaded.
                unsafe {
                    let library: &Library = Box::leak(Box::new(Library::new(NAME)?));
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }
    };
}

functions! {
    omp_set_num_threads(c_int);
    dnnl_status2str(c_int) -> *const c_char;
    dnnl_fmt_tag2str(c_int) -> *const c_char;
    dnnl_engine_create(&mut Handle, c_int, usize) -> c_int;
    dnnl_stream_create(&mut Handle, Handle, c_uint) -> c_int;
    dnnl_stream_wait(Handle) -> c_int;
    dnnl_stream_destroy(Handle) -> c_int;
    dnnl_memory_desc_init_by_tag(&mut Desc, c_int, &Dims, c_int, c_int) -> c_int;
    dnnl_memory_desc_get_size(&Desc) -> usize;
    dnnl_memory_create(&mut Handle, &Desc, Handle, *mut c_void) -> c_int;
    dnnl_memory_destroy(Handle) -> c_int;
    dnnl_primitive_desc_create(&mut Handle, &Operation, Handle, Handle, Handle) -> c_int;
    dnnl_primitive_desc_destroy(Handle) -> c_int;
    dnnl_primitive_create(&mut Handle, Handle) -> c_int;
    dnnl_primitive_destroy(Handle) -> c_int;
    dnnl_primitive_execute(Handle, Handle, c_int, *const c_void) -> c_int;
    dnnl_reorder_primitive_desc_create(&mut Handle, &Desc, Handle, &Desc, Handle, Handle) -> c_int;
    dnnl_concat_primitive_desc_create(&mut Handle, &Desc, c_int, c_int, *const Desc, Handle, Handle) -> c_int;
    dnnl_matmul_desc_init(&mut Operation, &Desc, &Desc, Option<&Desc>, &Desc) -> c_int;
    dnnl_dilated_convolution_forward_desc_init(&mut Operation, c_int, c_int, &Desc, &Desc, Option<&Desc>, &Desc, &Dims, &Dims, &Dims, &Dims) -> c_int;
    dnnl_dilated_deconvolution_forward_desc_init(&mut Operation, c_int, c_int, &Desc, &Desc, Option<&Desc>, &Desc, &Dims, &Dims, &Dims, &Dims) -> c_int;
    dnnl_resampling_forward_desc_init(&mut Operation, c_int, c_int, Option<&f32>, &Desc, &Desc) -> c_int;
    dnnl_pooling_v2_forward_desc_init(&mut Operation, c_int, c_int, &Desc, &Desc, &Dims, &Dims, &Dims, &Dims, &Dims) -> c_int;
    dnnl_softmax_v2_forward_desc_init(&mut Operation, c_int, c_int, &Desc, &Desc, c_int) -> c_int;
    dnnl_layer_normalization_forward_desc_init(&mut Operation, c_int, &Desc, Option<&Desc>, f32, c_uint) -> c_int;
    dnnl_vanilla_rnn_forward_desc_init(&mut Operation, c_int, c_int, c_int, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, c_uint, f32, f32) -> c_int;
    dnnl_lstm_forward_desc_init_v2(&mut Operation, c_int, c_int, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, c_uint) -> c_int;
    dnnl_gru_forward_desc_init(&mut Operation, c_int, c_int, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, c_uint) -> c_int;
    dnnl_lbr_gru_forward_desc_init(&mut Operation, c_int, c_int, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, &Desc, c_uint) -> c_int;
    dnnl_eltwise_forward_desc_init(&mut Operation, c_int, c_int, &Desc, f32, f32) -> c_int;
    dnnl_binary_desc_init(&mut Operation, c_int, &Desc, &Desc, &Desc) -> c_int;
    dnnl_reduction_desc_init(&mut Operation, c_int, &Desc, &Desc, f32, f32) -> c_int;
}

/// The library and its CPU engine, which live as long as the process.
pub(super) struct Dnnl {
    pub(super) api: Api,
    pub(super) engine: Handle,
}

// SAFETY: a oneDNN engine is immutable, and may be used from any thread.
unsafe impl Send for Dnnl {}
// SAFETY: as above.
unsafe impl Sync for Dnnl {}

/// Fails, saying what to install, unless libdnnl loads.
pub(crate) fn require() -> Result<()> {
    Dnnl::get().map(drop)
}

/// An object of libdnnl, and the function that destroys it.
struct Owned(Handle, unsafe extern "C" fn(Handle) -> c_int);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and its stream has been waited for.
        unsafe { (self.1)(self.0) };
    }
}

impl Dnnl {
    pub(super) fn get() -> Result<&'static Self> {
        static DNNL: LazyLock<Result<Dnnl>> = LazyLock::new(|| {
            const CPU: c_int = 1;
            let mut dnnl = Dnnl {
                api: Api::open()?,
                engine: null_mut(),
            };
            // SAFETY: the only pointer is the result.
            let status = unsafe { (dnnl.api.dnnl_engine_create)(&mut dnnl.engine, CPU, 0) };
            dnnl.check(status).map(|()| dnnl)
        });
        DNNL.as_ref().map_err(|error| {
            anyhow!("the reference is oneDNN 2: {error}. Run this through `cargo xtask check`, or put {NAME} on LD_LIBRARY_PATH")
        })
    }

    pub(super) fn check(&self, status: c_int) -> Result<()> {
        // SAFETY: any status gives a static string.
        let name = unsafe { CStr::from_ptr((self.api.dnnl_status2str)(status)) };
        ensure!(status == 0, "libdnnl answered {}", name.to_string_lossy());
        Ok(())
    }

    pub(super) fn size(&self, desc: &Desc) -> usize {
        // SAFETY: it only reads the descriptor.
        unsafe { (self.api.dnnl_memory_desc_get_size)(desc) }
    }

    fn own(
        &self,
        destroy: unsafe extern "C" fn(Handle) -> c_int,
        create: impl FnOnce(&mut Handle) -> c_int,
    ) -> Result<Owned> {
        let mut handle = null_mut();
        self.check(create(&mut handle))?;
        Ok(Owned(handle, destroy))
    }

    /// Runs the primitive whose descriptor `describe` creates, on f32 `inputs` by argument number.
    ///
    /// # Safety
    /// The descriptors given here are those that `describe` gives to libdnnl.
    pub(super) unsafe fn run(
        &self,
        describe: impl FnOnce(&mut Handle) -> c_int,
        inputs: &[(c_int, &Desc, &[f32])],
        dst: (&Desc, &mut [f32]),
    ) -> Result<()> {
        // SAFETY: it has the same contract.
        unsafe { self.run_with_outputs(describe, inputs, [dst]) }
    }

    /// The same for several destinations, whose argument numbers follow each other.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub(super) unsafe fn run_with_outputs<'a>(
        &self,
        describe: impl FnOnce(&mut Handle) -> c_int,
        inputs: &[(c_int, &'a Desc, &[f32])],
        outputs: impl IntoIterator<Item = (&'a Desc, &'a mut [f32])>,
    ) -> Result<()> {
        const DST: c_int = 17;
        const IN_ORDER: c_uint = 1;
        let api = &self.api;
        let outputs = (DST..)
            .zip(outputs)
            .map(|(n, (desc, data))| (n, desc, size_of_val(data), data.as_mut_ptr()));
        let inputs = inputs
            .iter()
            .map(|&(n, desc, data)| (n, desc, size_of_val(data), data.as_ptr().cast_mut()));
        // SAFETY: each slice is checked to cover its descriptor and outlives the wait, and only the
        // destinations are written.
        unsafe {
            // Idle OpenMP threads spin, which starves a CPU device on the same cores.
            (api.omp_set_num_threads)(1);
            let desc = self.own(api.dnnl_primitive_desc_destroy, describe)?;
            let primitive = self.own(api.dnnl_primitive_destroy, |h| {
                (api.dnnl_primitive_create)(h, desc.0)
            })?;
            let stream = self.own(api.dnnl_stream_destroy, |h| {
                (api.dnnl_stream_create)(h, self.engine, IN_ORDER)
            })?;
            let (mut memories, mut arguments) = (Vec::new(), Vec::new());
            for (number, desc, bytes, data) in inputs.chain(outputs) {
                ensure!(
                    self.size(desc) <= bytes,
                    "argument {number} of the reference is too small"
                );
                let create =
                    |h: &mut Handle| (api.dnnl_memory_create)(h, desc, self.engine, data.cast());
                let memory = self.own(api.dnnl_memory_destroy, create)?;
                arguments.push(Argument(number, memory.0));
                memories.push(memory);
            }
            let count = arguments.len() as c_int;
            self.check((api.dnnl_primitive_execute)(
                primitive.0,
                stream.0,
                count,
                arguments.as_ptr().cast(),
            ))?;
            self.check((api.dnnl_stream_wait)(stream.0))
        }
    }
}
