//! The graph: where tensors come from and where they go.

use std::panic::Location;
use std::sync::Arc;
use std::{fmt, io};

use xpu_core::Buffer;

use super::constant::{Constant, LazyConstant};
use super::dim::{Dim, Shape};
use super::node::{GraphOp, Port, Recording};
use super::recorder::{Edit, Recorder};
use super::tensor::{Operand, Tensor};
use super::views;
use crate::device_tensor::DeviceTensor;
use crate::dtype::{DataType, Element};
use crate::error::{Error, Result, ensure, shorten};
use crate::id::GraphNodeId;
use crate::size::Size;

/// A computation on tensors, written once and then [compiled](Self::compile).
///
/// Names are any text; inputs, outputs and symbols each have their own. `Display` lists the
/// operations.
///
/// ```
/// # use xpu_codegen::{DataType, Graph};
/// let graph = Graph::new();
/// let x = graph.input("x", DataType::F32, (graph.symbol("rows"), 3));
/// let bias = graph.constant(&[1.0f32, 2.0], [2]);
/// graph.output("y", (x + bias).gelu());
/// let error = graph.check().unwrap_err();
/// assert!(error.to_string().starts_with("add: shapes [rows, 3] and [2] do not broadcast (at "));
/// ```
#[derive(Default)]
pub struct Graph {
    pub(super) recorder: Recorder,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// A size that each run [gives](crate::Inputs::symbol), from 0 up, with no new generated
    /// kernels. The same name is the same symbol.
    #[track_caller]
    pub fn symbol(&self, name: &str) -> Dim<'_> {
        Dim::record(&self.recorder, "symbol", |edit| {
            Ok(edit.state.recording.symbols.named(name))
        })
    }

    /// A row-major tensor that each run [gives](crate::Inputs::tensor).
    #[track_caller]
    pub fn input<'g>(
        &'g self,
        name: &str,
        dtype: DataType,
        shape: impl Into<Shape<'g>>,
    ) -> Tensor<'g> {
        let shape = shape.into();
        Tensor::record(&self.recorder, "input", |edit| {
            edit.input(name, dtype, &shape)
        })
    }

    /// A row-major tensor of fixed shape. It is uploaded once, at compilation, and what is computed
    /// from constants alone (a cast, say, or a concatenation) is computed then too.
    ///
    /// The graph keeps a copy of `values`. For a model's weights, use
    /// [`lazy_constant`](Self::lazy_constant), which keeps none.
    #[track_caller]
    pub fn constant<'g, T: Element>(
        &'g self,
        values: &[T],
        shape: impl Into<Shape<'g>>,
    ) -> Tensor<'g> {
        let data = Constant::Host(bytemuck::cast_slice(values).into());
        self.hold("constant", data, T::DATA_TYPE, values.len(), &shape.into())
    }

    /// A [constant](Self::constant) whose elements go straight from a file, or any other source, to
    /// the device. The host holds only 4 MiB of them at a time.
    ///
    /// `read(start, elements)` must fill `elements` with those from row-major position `start` on.
    /// Each compilation and each [wrapper](crate::Wrapper) calls it for consecutive pieces, on the
    /// caller's thread, unless no output needs the constant. If it fails, they return its message as
    /// an [`Io`](crate::ErrorKind::Io) error. A [`Compiled`](crate::Compiled) does not keep it.
    ///
    /// ```
    /// use std::io::{Read, Seek, SeekFrom};
    /// use xpu_codegen::{Device, Graph};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("table.bin");
    /// # std::fs::write(&path, vec![0; 4 * 1000 * 64])?;
    /// let graph = Graph::new();
    /// let table = graph.lazy_constant([1000, 64], move |start, elements: &mut [f32]| {
    ///     let mut file = std::fs::File::open(&path)?;
    ///     file.seek(SeekFrom::Start(4 * start as u64))?;
    ///     file.read_exact(bytemuck::cast_slice_mut(elements))
    /// });
    /// graph.output("y", table.sum(0));
    /// let compiled = graph.compile(&Device::current()?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn lazy_constant<'g, T: Element>(
        &'g self,
        shape: impl Into<Shape<'g>>,
        read: impl Fn(usize, &mut [T]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Tensor<'g> {
        let (shape, location) = (shape.into(), Location::caller());
        Tensor::record(&self.recorder, "lazy_constant", |edit| {
            let shape = shape.sizes(edit)?;
            let len = (shape.iter()).try_fold(1, |len, size| Some(len * size.as_fixed()?));
            let Some(len) = len else {
                let shape = edit.show_shape(&shape);
                return Err(Error::graph(format!("shape {shape} depends on a symbol")));
            };
            let data = Constant::Lazy(LazyConstant::new(len as usize, read, location));
            let op = GraphOp::Constant(edit.state.recording.constants.push(data));
            edit.push(op, &[], T::DATA_TYPE, shape)
        })
    }

    /// A [constant](Self::constant) that is on the device already. It is not copied, so several
    /// graphs can share it through an `Arc`.
    #[track_caller]
    pub fn weight<'g, T: Element>(
        &'g self,
        buffer: impl Into<Arc<Buffer<T>>>,
        shape: impl Into<Shape<'g>>,
    ) -> Tensor<'g> {
        let buffer: Arc<Buffer<T>> = buffer.into();
        let len = buffer.len();
        self.hold(
            "weight",
            Constant::Device(buffer),
            T::DATA_TYPE,
            len,
            &shape.into(),
        )
    }

    /// A [weight](Self::weight) whose type and shape are known only at run time.
    #[track_caller]
    pub fn shared_weight(&self, tensor: &Arc<DeviceTensor>) -> Tensor<'_> {
        let data = Constant::Device(tensor.clone());
        self.hold(
            "shared_weight",
            data,
            tensor.data_type(),
            tensor.len(),
            &tensor.shape().into(),
        )
    }

    #[track_caller]
    fn hold(
        &self,
        name: &'static str,
        data: Constant,
        dtype: DataType,
        len: usize,
        shape: &Shape<'_>,
    ) -> Tensor<'_> {
        Tensor::record(&self.recorder, name, |edit| {
            let shape = shape.sizes(edit)?;
            ensure!(
                Size::product(&shape) == len.into()
                    && shape.iter().all(|size| size.as_fixed().is_some()),
                "{len} elements do not make shape {}",
                edit.show_shape(&shape)
            );
            let op = GraphOp::Constant(edit.state.recording.constants.push(data));
            edit.push(op, &[], dtype, shape)
        })
    }

    /// A tensor with `value` in every element: a Rust number, a `bool` or a [`Dim`].
    #[track_caller]
    pub fn full<'g>(
        &'g self,
        value: impl Into<Operand<'g>>,
        dtype: DataType,
        shape: impl Into<Shape<'g>>,
    ) -> Tensor<'g> {
        let (value, shape) = (value.into(), shape.into());
        Tensor::record(&self.recorder, "full", |edit| {
            ensure!(
                value.tensor().is_none(),
                "takes a number; use `expand` for a tensor"
            );
            let value = value.node(edit, dtype)?;
            edit.push(GraphOp::Expand, &[value], dtype, shape.sizes(edit)?)
        })
    }

    /// `0, 1, .., len - 1`, as `I64`.
    #[track_caller]
    pub fn arange<'g>(&'g self, len: impl Into<Dim<'g>>) -> Tensor<'g> {
        let len = len.into();
        Tensor::record(&self.recorder, "arange", |edit| {
            edit.push(GraphOp::Arange, &[], DataType::I64, [len.size(edit)?])
        })
    }

    /// Joins one or more tensors of one type along an axis. Their other axes must be equal.
    #[track_caller]
    pub fn concat<'g>(&'g self, parts: &[Tensor<'g>], axis: isize) -> Tensor<'g> {
        Tensor::record(&self.recorder, "concat", |edit| {
            views::concat(edit, parts, axis)
        })
    }

    /// Makes `tensor` a result of each run, in a row-major buffer of its own.
    #[track_caller]
    pub fn output(&self, name: &str, tensor: Tensor<'_>) {
        self.recorder.edit("output", |edit| {
            let id = tensor.node(edit)?;
            ensure!(
                edit.state.output_names.insert(name.into()),
                "the name {:?} is taken",
                shorten(name)
            );
            let port = Port {
                name: name.into(),
                dtype: edit.dtype(id),
                shape: edit.shape(id),
            };
            edit.state.recording.outputs.push((port, id));
            Ok(())
        });
    }

    /// Checks what has been written so far.
    ///
    /// # Errors
    ///
    /// The first operation that did not fit its operands or went past a limit, with its line.
    pub fn check(&self) -> Result<()> {
        self.recorder.lock().error.clone().map_or(Ok(()), Err)
    }

    /// Reads the recording of a graph that is valid, and has an output or updates a state.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Recording) -> T) -> Result<T> {
        let state = self.recorder.lock();
        let has_updates = state.recording.updates().next().is_some();
        match &state.error {
            Some(error) => Err(error.clone()),
            None if state.recording.outputs.is_empty() && !has_updates => Err(Error::graph(
                "the graph has no output; name one with `Graph::output`",
            )),
            None => Ok(read(&state.recording)),
        }
    }
}

impl Edit<'_> {
    pub(super) fn input(
        &mut self,
        name: &str,
        dtype: DataType,
        shape: &Shape<'_>,
    ) -> Result<GraphNodeId> {
        ensure!(
            self.state.input_names.insert(name.into()),
            "the name {:?} is taken",
            shorten(name)
        );
        let op = GraphOp::Input(self.state.recording.inputs.next_id());
        let id = self.push(op, &[], dtype, shape.sizes(self)?)?;
        let port = Port {
            name: name.into(),
            dtype,
            shape: self.shape(id),
        };
        self.state.recording.inputs.push(port);
        Ok(id)
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listing = self.recorder.lock().recording.to_string();
        f.write_str(&listing)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operations = self.recorder.lock().recording.nodes.len();
        f.debug_struct("Graph")
            .field("operations", &operations)
            .finish_non_exhaustive()
    }
}
