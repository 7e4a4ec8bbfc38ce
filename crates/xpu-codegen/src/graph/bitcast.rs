//! Reads the bytes of a tensor as another type.

use super::dim::Dim;
use super::node::GraphOp;
use super::tensor::{Tensor, product};
use crate::dtype::DataType;
use crate::error::ensure;
use crate::ops::{Pointwise, Unary};
use crate::size::Size;

impl<'g> Tensor<'g> {
    /// The same bytes, read as another type. Neither type may be `Bool`.
    ///
    /// Between types of different sizes the last axis changes its length, and bytes are in
    /// little-endian order. So `U8` of shape `[n, 8]` gives `F16` of `[n, 4]` or `U32` of `[n, 2]`.
    /// The axis must hold a whole number of the new elements, whatever the symbols are.
    ///
    /// Bits that are read as a NaN may become those of another NaN. All others are kept.
    ///
    /// ```
    /// # use xpu_codegen::{DataType, Graph};
    /// let graph = Graph::new();
    /// let x = graph.input("x", DataType::F32, [64]);
    /// graph.output("exponent", (x.bitcast(DataType::U32) >> 23) & 0xff);
    /// graph.check()?;
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    #[track_caller]
    pub fn bitcast(self, dtype: DataType) -> Self {
        let from = self.data_type();
        let (from_bytes, to_bytes) = (from.size_in_bytes(), dtype.size_in_bytes());
        let x = self.derive("bitcast", |edit, x| {
            ensure!(
                from != DataType::Bool && dtype != DataType::Bool,
                "is not defined for bool; cast instead"
            );
            if from_bytes != to_bytes {
                let shape = edit.shape(x);
                let bytes = shape.last().map(|len| len * &from_bytes.into());
                let len = edit.quotient(bytes.as_ref().unwrap_or(&Size::ZERO), to_bytes)?;
                ensure!(
                    bytes == Some(&len * &to_bytes.into()),
                    "{from} of shape {} has no last axis that holds a whole number of {dtype}",
                    edit.show_shape(&shape)
                );
            }
            Ok(x)
        });
        if from == dtype {
            return x;
        }
        // Each element's bits travel in an integer that is wide enough for both types.
        let carrier = match from_bytes.max(to_bytes) {
            8 => DataType::I64,
            _ => DataType::U32,
        };
        let bits = match from {
            _ if from.is_float() => x.reinterpret(DataType::U32),
            DataType::I8 => x.cast(DataType::U8),
            DataType::I32 => x.cast(DataType::U32),
            _ => x,
        };
        let bits = match bits.cast(carrier) {
            bits if from_bytes < to_bytes => bits.join_bits(from_bytes, to_bytes / from_bytes),
            bits if from_bytes > to_bytes => bits.split_bits(to_bytes, from_bytes / to_bytes),
            bits => bits,
        };
        if dtype.is_float() {
            bits.cast(DataType::U32).reinterpret(dtype)
        } else {
            bits.cast(dtype)
        }
    }

    /// From a float to the `U32` whose low bits store it, or back.
    #[track_caller]
    fn reinterpret(self, dtype: DataType) -> Self {
        self.derive("bitcast", |edit, x| {
            let op = GraphOp::Pointwise(Pointwise::Unary(Unary::Bitcast));
            edit.push(op, &[x], dtype, edit.shape(x))
        })
    }

    /// Packs each `parts` neighbours, whose low `bytes` bytes alone are set, into one element.
    #[track_caller]
    fn join_bits(self, bytes: usize, parts: usize) -> Self {
        let rows = self.in_rows_of(parts);
        let mut joined = rows.slice(1, 0, 1);
        for part in 1..parts {
            joined = joined | (rows.slice(1, part, part + 1) << (8 * bytes * part));
        }
        joined.reshape(self.with_last_axis(self.dim(-1) / parts))
    }

    /// Makes `parts` elements of each one. Only the low `bytes` bytes of those have a meaning.
    #[track_caller]
    fn split_bits(self, bytes: usize, parts: usize) -> Self {
        let shifts = self.positions(parts.into()).cast(self.data_type()) * (8 * bytes);
        (self.in_rows_of(1) >> shifts).reshape(self.with_last_axis(self.dim(-1) * parts))
    }

    /// The elements as a matrix, whose rows have a length that divides the last axis.
    #[track_caller]
    fn in_rows_of(self, len: usize) -> Self {
        let rows = product(&self.with_last_axis(self.dim(-1) / len));
        self.reshape((rows, len))
    }

    fn with_last_axis(self, len: Dim<'g>) -> Vec<Dim<'g>> {
        let mut shape = self.shape();
        shape.pop();
        shape.push(len);
        shape
    }
}
