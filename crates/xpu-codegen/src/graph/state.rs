//! State: buffers that a run updates in place, and the operations that replace part of a tensor.

use super::builder::Graph;
use super::dim::{Dim, Shape};
use super::node::{GraphOp, Region};
use super::recorder::{Edit, resolve_axis};
use super::tensor::Tensor;
use crate::dtype::DataType;
use crate::error::{Error, ensure, shorten};

impl Graph {
    /// A row-major tensor in a buffer that the caller keeps from run to run, such as a KV cache.
    /// Each run borrows it as a [destination](crate::Destinations). The returned tensor is its value
    /// when the run starts, and [`update`](Self::update) sets its value when the run ends.
    ///
    /// Its name may be neither an input's nor an output's.
    ///
    /// ```
    /// use xpu_codegen::{DataType, Destinations, Device, Graph, Inputs};
    ///
    /// let graph = Graph::new();
    /// let cache = graph.state("cache", DataType::F32, [4]);
    /// let slot = graph.input("slot", DataType::I32, [1]);
    /// graph.update(cache, cache.scatter(0, slot, graph.full(7.0, DataType::F32, [1])));
    ///
    /// let device = Device::current()?;
    /// let (compiled, stream) = (graph.compile(&device)?, device.current_stream()?);
    /// let (mut cache, slot) = (stream.zeros::<f32>(4)?, stream.upload(&[2])?);
    /// let inputs = Inputs::new().tensor("slot", &slot);
    /// compiled.run_into(&stream, &inputs, &mut Destinations::new().tensor("cache", &mut cache))?;
    /// assert_eq!(stream.download(&cache)?, [0.0, 0.0, 7.0, 0.0]);
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    #[track_caller]
    pub fn state<'g>(
        &'g self,
        name: &str,
        dtype: DataType,
        shape: impl Into<Shape<'g>>,
    ) -> Tensor<'g> {
        let shape = shape.into();
        Tensor::record(&self.recorder, "state", |edit| {
            ensure!(
                edit.state.output_names.insert(name.into()),
                "the name {:?} is taken",
                shorten(name)
            );
            let input = edit.state.recording.inputs.next_id();
            let id = edit.input(name, dtype, &shape)?;
            edit.state.recording.states.insert(input, None);
            Ok(id)
        })
    }

    /// Gives a [state](Self::state) its value for the end of each run. That has the state's type and
    /// shape, and is given at most once.
    ///
    /// If `value` is the state after any number of [`scatter`](Tensor::scatter)s,
    /// [`with_slice`](Tensor::with_slice)s and reshapes, the run writes only the elements that those
    /// replace. Tensors never change, so `state` itself still means the old value. To use that in an
    /// operation that is written after the scatter costs a copy of the whole state.
    #[track_caller]
    pub fn update(&self, state: Tensor<'_>, value: Tensor<'_>) {
        self.recorder.edit("update", |edit| {
            let (old, new) = (state.node(edit)?, value.node(edit)?);
            let recording = &edit.state.recording;
            let input = match recording.nodes[old].op {
                GraphOp::Input(input) if recording.states.contains_key(&input) => input,
                _ => {
                    return Err(Error::graph(
                        "the first tensor is not one that `Graph::state` gave",
                    ));
                }
            };
            let name = shorten(&recording.inputs[input].name);
            ensure!(
                recording.states[&input].is_none(),
                "state {name:?} is updated twice"
            );
            edit.common_dtype(&[old, new])?;
            ensure!(
                edit.shape(old) == edit.shape(new),
                "state {name:?} has shape {}, not {}",
                edit.show_shape(&edit.shape(old)),
                edit.show_shape(&edit.shape(new))
            );
            edit.state.recording.states.insert(input, Some(new));
            Ok(())
        });
    }
}

/// A tensor with some elements replaced, for any type. On a [state](Graph::update) that happens in
/// place; any other tensor is copied first.
impl<'g> Tensor<'g> {
    /// The inverse of [`gather`](Self::gather): this tensor, with `values` at the positions along an
    /// axis that the integers in `indices` give. `values` broadcasts to the shape that
    /// `self.gather(axis, indices)` has.
    ///
    /// An index that is negative or past the end writes nothing. Of equal indices, the last in
    /// row-major order wins.
    #[track_caller]
    pub fn scatter(self, axis: isize, indices: Self, values: Self) -> Self {
        self.derive("scatter", |edit, base| {
            let (indices, values) = (indices.node(edit)?, values.node(edit)?);
            let dtype = edit.dtype(indices);
            ensure!(dtype.is_integer(), "the indices are {dtype}, not integers");
            let (dtype, whole) = (edit.common_dtype(&[base, values])?, edit.shape(base));
            let axis = resolve_axis(axis, whole.len())?;
            let region = [&whole[..axis], &edit.shape(indices), &whole[axis + 1..]].concat();
            edit.check_expands(&edit.shape(values), &region)?;
            let values = edit.push(GraphOp::Expand, &[values], dtype, region)?;
            let op = GraphOp::Update(Region::Scatter { axis });
            edit.push(op, &[base, values, indices], dtype, whole)
        })
    }

    /// The inverse of [`slice`](Self::slice): this tensor, with `values` from position `start` of an
    /// axis on. Their other axes must be equal. Nothing is clamped: with symbolic sizes, a run in
    /// which `values` would pass the end is refused.
    #[track_caller]
    pub fn with_slice(self, axis: isize, start: impl Into<Dim<'g>>, values: Self) -> Self {
        let start = start.into();
        self.derive("with_slice", |edit, base| {
            let (start, values) = (start.size(edit)?, values.node(edit)?);
            let dtype = edit.common_dtype(&[base, values])?;
            let (whole, part) = (edit.shape(base), edit.shape(values));
            let axis = resolve_axis(axis, whole.len())?;
            ensure!(
                part.len() == whole.len()
                    && (0..whole.len()).all(|i| i == axis || part[i] == whole[i]),
                "shapes {} and {} differ outside axis {axis}",
                edit.show_shape(&whole),
                edit.show_shape(&part)
            );
            let end = &start + &part[axis];
            edit.require(&end, &whole[axis], |edit: &Edit<'_>| {
                let [start, end, size] = [&start, &end, &whole[axis]].map(|size| edit.show(size));
                format!("{start}..{end} is not a range within axis {axis}, of size {size}")
            })?;
            let op = GraphOp::Update(Region::Slice { axis, start });
            edit.push(op, &[base, values], dtype, whole)
        })
    }
}
