//! Weights of 4 or 8 bits, whose rows have a scale and a zero point for each block.

use xpu_codegen::{DataType, Dim, Quantized, QuantizedType, Tensor};

use super::inputs::plus;
use crate::error::ensure;
use crate::ops::operator::{Operator, tensor};
use crate::trace::{Call, Traced, resolve_axis, wrapped};

/// `accuracy_level` is the least accuracy that will do, and the input's own type always does.
const MATMUL: &str = "K N accuracy_level=0|1|2|3|4 bits=4|8 block_size weight_prepacked=0";
const GATHER: &str = "bits=4|8 block_size gather_axis=0 quantize_axis";

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    tensor("com.microsoft.GatherBlockQuantized", GATHER, gather),
    tensor("com.microsoft.MatMulNBits", MATMUL, matmul),
];

/// How a row of the weights is stored.
struct Row {
    code_type: QuantizedType,
    blocks: usize,
    /// The length, with the last block filled up.
    padded: usize,
}

fn code_type(n: &Call<'_>) -> Traced<QuantizedType> {
    Ok(if n.int("bits", 4)? == 4 {
        QuantizedType::U4
    } else {
        QuantizedType::U8
    })
}

impl Row {
    fn new(n: &Call<'_>, len: usize, default_block: Option<usize>) -> Traced<Self> {
        let block = n.positive("block_size", default_block)?;
        ensure!(
            block >= 16 && block.is_power_of_two(),
            "block_size is {block}, not a power of two from 16"
        );
        let blocks = len.div_ceil(block);
        Ok(Self {
            code_type: code_type(n)?,
            blocks,
            padded: blocks * block,
        })
    }

    fn bytes(&self, codes: usize) -> usize {
        (codes * self.code_type.bits()).div_ceil(8)
    }

    /// `rows` rows of weights, with the scales and zero points of inputs 2 and 3. Older files have
    /// those as vectors.
    fn weights<'g>(&self, n: &Call<'g>, codes: Tensor<'g>, rows: Dim<'g>) -> Traced<Quantized<'g>> {
        let matrix = |own, columns: usize| n.reshape(own, &[rows, columns.into()]);
        let scales = matrix(n.tensor(2)?, self.blocks)?;
        let dtype = scales.data_type();
        let zeros = match n.optional(3)? {
            None => n
                .graph
                .full(1 << (self.code_type.bits() - 1), dtype, scales.shape()),
            Some(zeros) if zeros.data_type().is_float() => matrix(zeros, self.blocks)?,
            // They are packed as the codes are, so a scale of 1 unpacks them.
            Some(packed) => {
                let packed = matrix(packed, self.bytes(self.blocks))?;
                Quantized::new(self.code_type, packed, n.graph.full(1, dtype, (rows, 1)))
                    .dequantize(dtype)
                    .slice(1, 0, self.blocks)
            }
        };
        let codes = matrix(codes, self.bytes(self.padded))?;
        Ok(Quantized::new(self.code_type, codes, scales).zero_points(zeros))
    }
}

fn matmul<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    ensure!(!n.has(4), Unsupported, "input g_idx is not supported");
    let (depth, width) = (n.positive("K", None)?, n.positive("N", None)?);
    let (row, is_vector) = (Row::new(n, depth, None)?, n.shape(0, 1)?.len() == 1);
    let weights = row.weights(n, n.tensor(1)?, width.into())?;
    let mut x = n.fit(n.tensor(0)?, -1, depth.into())?;
    if row.padded > depth {
        x = x.pad(-1, 0, row.padded - depth, 0);
    }
    let y = match is_vector {
        true => x.unsqueeze(0).quantized_matmul(&weights).squeeze(0),
        false => x.quantized_matmul(&weights),
    };
    plus(n, y, 5)
}

fn gather<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let data = n.value(0)?;
    ensure!(
        data.dtype == DataType::U8
            && data.rank() == 2
            && resolve_axis(n.int("quantize_axis", 1)?, 2)? == 1,
        Unsupported,
        "the data must be a matrix of u8, with its blocks along the rows"
    );
    let [rows, bytes] = n.dims(0)?;
    let bytes = n.fix_size(bytes)?;
    let len = bytes * 8 / code_type(n)?.bits();
    let row = Row::new(n, len, Some(128))?;
    // Unlike those of a product, these rows end where their codes do.
    let codes = n
        .fit(n.tensor(0)?, 1, bytes.into())?
        .pad(1, 0, row.bytes(row.padded) - bytes, 0);
    let chosen = row
        .weights(n, codes, rows)?
        .gather(wrapped(n.tensor(1)?, rows));
    Ok(chosen.dequantize(n.value(2)?.dtype).slice(-1, 0, len))
}
