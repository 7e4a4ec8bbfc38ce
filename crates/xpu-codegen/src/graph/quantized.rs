//! Quantised weights, and products with them.

use super::node::GraphOp;
use super::recorder::Edit;
use super::tensor::Tensor;
use crate::dtype::DataType;
use crate::error::{Error, Result, ensure};
use crate::id::GraphNodeId;
use crate::routine::{QuantizedMatmul, QuantizedType, Routine};
use crate::size::Size;

/// A matrix of `n` rows and `k` columns, held as small integer *codes*. Each row is cut into groups
/// of equal length, and an element is `scale * (code - zero_point)` with those of its group.
///
/// | Tensor | Type | Shape |
/// |-|-|-|
/// | `codes` | `U8`, as bytes | `[n, k]`; for 4 bits `[n, k / 2]`, with the even column in the low half of a byte |
/// | `scales`, `zero_points` | Any float | `[n, groups]` |
///
/// Products are fastest if a group is 32 columns, or a larger power of two.
///
/// ```
/// use xpu_codegen::{DataType, Device, Graph, Inputs, Quantized, QuantizedType};
///
/// let graph = Graph::new();
/// let codes = graph.constant(&[0x21u8, 0xf7], [2, 1]); // The rows are 1, 2 and 7, -1.
/// let weights = Quantized::new(QuantizedType::I4, codes, graph.constant(&[0.5f32, 2.0], [2, 1]));
/// graph.output("y", graph.constant(&[1.0f32, 10.0], [1, 2]).quantized_matmul(&weights));
///
/// let device = Device::current()?;
/// let stream = device.current_stream()?;
/// let y = graph.compile(&device)?.run(&stream, &Inputs::new())?.take::<f32>("y")?;
/// assert_eq!(stream.download(&y)?, [10.5, -6.0]);
/// # Ok::<(), xpu_codegen::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Quantized<'g> {
    code_type: QuantizedType,
    codes: Tensor<'g>,
    scales: Tensor<'g>,
    zero_points: Option<Tensor<'g>>,
}

/// The nodes of a [`Quantized`] whose tensors fit together.
struct Checked {
    codes: GraphNodeId,
    scales: GraphNodeId,
    zero_points: Option<GraphNodeId>,
    /// The length of a row, and of a group.
    columns: Size,
    group: Size,
}

impl<'g> Quantized<'g> {
    /// With every zero point 0. The operation that uses it checks the types and shapes.
    pub fn new(code_type: QuantizedType, codes: Tensor<'g>, scales: Tensor<'g>) -> Self {
        Self {
            code_type,
            codes,
            scales,
            zero_points: None,
        }
    }

    /// What is subtracted from each group's codes. It need not be a whole number.
    pub fn zero_points(self, zero_points: Tensor<'g>) -> Self {
        Self {
            zero_points: Some(zero_points),
            ..self
        }
    }

    /// Looks rows up, as an embedding does. The axes of `indices` take the place of the first one,
    /// and an index out of range gives a row of zeros.
    #[track_caller]
    pub fn gather(&self, indices: Tensor<'g>) -> Self {
        Self {
            code_type: self.code_type,
            codes: self.codes.gather(0, indices),
            scales: self.scales.gather(0, indices),
            zero_points: self
                .zero_points
                .map(|zero_points| zero_points.gather(0, indices)),
        }
    }

    /// The elements, computed in `f32` and then cast to `dtype`.
    #[track_caller]
    pub fn dequantize(&self, dtype: DataType) -> Tensor<'g> {
        let (mut shape, bits) = (self.codes.shape(), self.code_type.bits() as i32);
        // Each byte, once for every code in it, as `[.., groups, group]`.
        let bytes = self.codes.derive("dequantize", |edit, codes| {
            let Checked { scales, group, .. } = self.check(edit)?;
            let bytes = edit.shape(codes);
            let column = edit.push(
                GraphOp::Reshape,
                &[codes],
                DataType::U8,
                [&bytes[..], &[Size::ONE]].concat(),
            )?;
            let copies = [&bytes[..], &[self.code_type.per_byte().into()]].concat();
            let copies = edit.push(GraphOp::Expand, &[column], DataType::U8, copies)?;
            let grouped = [&edit.shape(scales)[..], &[group]].concat();
            edit.push(GraphOp::Reshape, &[copies], DataType::U8, grouped)
        });
        if let Some(last) = shape.last_mut() {
            *last = *last * self.code_type.per_byte();
        }
        let columns = bytes.derive("dequantize", |edit, _| {
            let len = self.check(edit)?.columns;
            edit.push(GraphOp::Arange, &[], DataType::I64, [len])
        });
        let shifts = (columns.cast(DataType::I32) * bits) & 7;
        let shifts = shifts.reshape((bytes.dim(-2), bytes.dim(-1)));
        let mut codes = (bytes.cast(DataType::I32) >> shifts) & ((1 << bits) - 1);
        if self.code_type.is_signed() {
            let sign = 1 << (bits - 1);
            codes = (codes ^ sign) - sign;
        }
        let for_each_code = |of_group: Tensor<'g>| of_group.cast(DataType::F32).unsqueeze(-1);
        let mut codes = codes.cast(DataType::F32);
        if let Some(zero_points) = self.zero_points {
            codes = codes - for_each_code(zero_points);
        }
        (codes * for_each_code(self.scales))
            .cast(dtype)
            .reshape(shape)
    }

    fn check(&self, edit: &Edit<'_>) -> Result<Checked> {
        let (codes, scales) = (self.codes.node(edit)?, self.scales.node(edit)?);
        let zero_points = self.zero_points.map(|own| own.node(edit)).transpose()?;
        let dtype = edit.dtype(codes);
        ensure!(
            dtype == DataType::U8,
            "the codes are {dtype}, not bytes of u8"
        );
        let (bytes, groups) = (edit.shape(codes), edit.shape(scales));
        for (name, id) in [("scales", scales)]
            .into_iter()
            .chain(zero_points.map(|id| ("zero points", id)))
        {
            ensure!(
                edit.dtype(id).is_float(),
                "the {name} are {}, not floats",
                edit.dtype(id)
            );
            ensure!(
                edit.shape(id) == groups,
                "the scales have shape {}, and the {name} {}",
                edit.show_shape(&groups),
                edit.show_shape(&edit.shape(id))
            );
        }
        let sizes = (bytes.split_last().zip(groups.split_last())).filter(|((_, a), (_, b))| a == b);
        let sizes = sizes.and_then(|((bytes, _), (groups, _))| {
            let columns = bytes * &self.code_type.per_byte().into();
            let group = (!groups.is(0)).then(|| columns.divide(groups))??;
            Some((columns, group))
        });
        let Some((columns, group)) = sizes else {
            return Err(Error::graph(format!(
                "codes of {} bits in shape {} and scales of shape {} are not [n, bytes] and [n, groups], \
                 with groups dividing the columns",
                self.code_type.bits(),
                edit.show_shape(&bytes),
                edit.show_shape(&groups)
            )));
        };
        Ok(Checked {
            codes,
            scales,
            zero_points,
            columns,
            group,
        })
    }
}

impl<'g> Tensor<'g> {
    /// `[.., m, k]` times the transpose of the `[n, k]` matrix `weights`, as in a linear layer. The
    /// result is `[.., m, n]`, in this tensor's type, which is a float. Sums are held in `f32`.
    ///
    /// The float matrix is never written to memory. What follows joins the launch as it does for
    /// [`matmul`](Self::matmul). If that is only `cast(DataType::F32)`, the sums are not rounded to
    /// this tensor's type on the way.
    ///
    /// Zero points may be taken off a group's sum, and not off each code. So the error is relative
    /// to the largest weights that the groups could hold, and an infinity in `self` may give NaN.
    #[track_caller]
    pub fn quantized_matmul(self, weights: &Quantized<'g>) -> Self {
        self.derive("quantized_matmul", |edit, x| {
            let checked = weights.check(edit)?;
            let (left, right) = (edit.shape(x), edit.shape(checked.codes));
            let shape = match (&*left, &*right) {
                ([rows @ .., k], [n, _]) if !rows.is_empty() && *k == checked.columns => {
                    [rows, std::slice::from_ref(n)].concat()
                }
                _ => {
                    let right = [&right[..right.len() - 1], &[checked.columns]].concat();
                    return Err(Error::graph(format!(
                        "shapes {} and {} are not [.., m, k] and [n, k]",
                        edit.show_shape(&left),
                        edit.show_shape(&right)
                    )));
                }
            };
            // The library takes them as `[groups, n]`.
            let mut transpose = |id: GraphNodeId| {
                let shape: Vec<Size> = edit.shape(id).iter().rev().cloned().collect();
                edit.push(GraphOp::Permute(vec![1, 0]), &[id], edit.dtype(id), shape)
            };
            let scales = transpose(checked.scales)?;
            let zero_points = checked.zero_points.map(transpose).transpose()?;
            let operands = [Some(x), Some(checked.codes), Some(scales), zero_points];
            let operands = edit.call_operands(&QuantizedMatmul::SIGNATURE, &operands)?;
            let routine = Routine::QuantizedMatmul(QuantizedMatmul(weights.code_type));
            let [y] = edit.call(routine, operands, [(edit.dtype(x), shape)])?;
            Ok(y)
        })
    }
}
