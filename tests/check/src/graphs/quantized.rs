//! Quantised weights, and random uses of them.

use fastrand::Rng;
use xpu_codegen::{DataType, Quantized, QuantizedType};

use super::{
    builder::{Builder, Extent, FLOATS, Host, Value, each_run, sizes},
    cell::Cell,
    indexing::indices,
    pointwise::epilogue,
    products::WORK,
    span::{HUGE, Span, TINY, ULP},
    views::transposed,
};

/// One element of a quantised matrix.
#[derive(Clone, Copy)]
struct Weight {
    code: f64,
    scale: Span,
    zero_point: Span,
}

impl Weight {
    fn value(self) -> Span {
        Span::from(self.code)
            .minus(self.zero_point)
            .times(self.scale)
    }

    /// Its size if nothing cancelled. A kernel may apply the zero point after it has added up.
    fn uncancelled(self) -> f64 {
        (self.code.abs() + self.zero_point.magnitude()) * self.scale.magnitude()
    }
}

pub(super) struct Matrix<'g> {
    code_type: QuantizedType,
    /// The codes, the scales, and perhaps the zero points.
    parts: Vec<Value<'g>>,
    quantized: Quantized<'g>,
}

/// A new matrix of what `draw` gives. It is sometimes cut from a larger one, or stored transposed.
fn part<'g>(
    b: &mut Builder<'g>,
    dtype: DataType,
    [rows, columns]: [Extent<'g>; 2],
    draw: &dyn Fn(&mut Rng) -> Cell,
) -> Value<'g> {
    let kind = b.dice.rng.u32(u32::from(b.regular)..8);
    let margins = &[0, 16, 1, 4][..if b.regular && dtype == DataType::U8 {
        2
    } else {
        4
    }];
    let (before, after) = (b.dice.pick(margins), b.dice.pick(margins));
    let shape = match kind {
        0 => [columns, rows],
        1 => [rows, (before + columns.at[0] + after).into()],
        _ => [rows, columns],
    };
    let host =
        each_run(|run| Host::from_fn(&sizes(&shape, run), |_| draw(&mut b.dice.rng).cast(dtype)));
    let stored = b.leaf_of(dtype, &shape, host);
    match kind {
        0 => transposed(&stored, 0, 1),
        1 => stored.slice((1, 1), before, (before + columns.at[0]).into(), 1),
        _ => stored,
    }
}

impl<'g> Matrix<'g> {
    /// `rows` of `columns` random weights. `None` if no type of code fills whole bytes.
    pub(super) fn new(b: &mut Builder<'g>, rows: Extent<'g>, columns: usize) -> Option<Self> {
        use QuantizedType::{I4, I8, U4, U8};
        let types = [U8, I8, U4, I4, U4, I4];
        let code_type = b
            .dice
            .pick(&types[..if columns.is_multiple_of(2) { 6 } else { 2 }]);
        let groups = [columns, 32, 32, 64, 128, 16, 8, 3, 1];
        let groups = groups.into_iter().take(if b.regular { 5 } else { 9 });
        let groups = groups.filter(|&group| group > 0 && columns.is_multiple_of(group));
        let group = b.dice.rng.choice(Vec::from_iter(groups))?;
        let shape = [rows, (columns * code_type.bits() / 8).into()];
        let codes = part(b, DataType::U8, shape, &|rng| rng.i64(0..256).into());

        let shape = [rows, (columns.max(1) / group).into()];
        // Few bits make weights that every type holds, and so a tight bound on their products.
        let is_coarse = b.dice.rng.bool();
        let is_shifted = b.dice.one_in(4) != matches!(code_type, U4 | U8);
        let mut floats = |draw: &dyn Fn(&mut Rng) -> f32| {
            let dtype = b.dice.pick(&FLOATS);
            part(b, dtype, shape, &|rng| draw(rng).into())
        };
        let span = (1 << code_type.bits()) as f32;
        let scales = floats(&|rng| match is_coarse {
            true => [-1.0, 0.5, 1.0, 2.0, 0.0][rng.usize(..5)] / span,
            false => (rng.f32() * 4.0 - 1.0) / span,
        });
        let zero_points = is_shifted.then(|| {
            floats(&|rng| match is_coarse {
                true => (rng.f32() * span).floor(),
                false => rng.f32() * span,
            })
        });
        let mut quantized = Quantized::new(code_type, codes.tensor, scales.tensor);
        if let Some(zero_points) = &zero_points {
            quantized = quantized.zero_points(zero_points.tensor);
        }
        Some(Self {
            code_type,
            parts: [codes, scales].into_iter().chain(zero_points).collect(),
            quantized,
        })
    }

    fn shape(&self) -> Vec<Extent<'g>> {
        let mut shape = self.parts[0].shape();
        let bytes = shape.pop().expect("codes have an axis").at[0];
        shape.push((bytes * 8 / self.code_type.bits()).into());
        shape
    }

    /// In row-major order.
    fn weights(&self, run: usize) -> Vec<Weight> {
        let part = |position: usize| self.parts.get(position).map(|part| &part.host[run].values);
        let (codes, scales) = (
            &self.parts[0].host[run].values,
            &self.parts[1].host[run].values,
        );
        let bits = self.code_type.bits();
        let count = codes.len() * 8 / bits;
        let weight = |i: usize| {
            let byte = codes[i * bits / 8].whole().expect("a certain byte");
            let code = (byte >> (i * bits % 8)) % (1 << bits);
            let is_signed = matches!(self.code_type, QuantizedType::I4 | QuantizedType::I8);
            let wrapped = if is_signed {
                code >> (bits - 1) << bits
            } else {
                0
            };
            let group = i / (count / scales.len());
            Weight {
                code: (code - wrapped) as f64,
                scale: scales[group].span(),
                zero_point: part(2).map_or(0.0.into(), |points| points[group].span()),
            }
        };
        (0..count).map(weight).collect()
    }

    pub(super) fn gather(&self, indices: &Value<'g>) -> Self {
        Self {
            code_type: self.code_type,
            parts: self
                .parts
                .iter()
                .map(|part| part.gather((0, 0), indices))
                .collect(),
            quantized: self.quantized.gather(indices.tensor),
        }
    }

    pub(super) fn dequantize(&self, dtype: DataType) -> Value<'g> {
        Value::new(self.quantized.dequantize(dtype), dtype, false, |run| Host {
            dims: sizes(&self.shape(), run),
            values: (self.weights(run).iter())
                .map(|weight| Cell::Float(weight.value()))
                .collect(),
        })
    }
}

/// A row of `dtype` times a row of weights, each of which may first be rounded to that type.
fn dot(row: &[Cell], weights: &[Weight], dtype: DataType) -> Span {
    if row.iter().any(|x| x.span().is_nan()) {
        return Span::NAN;
    }
    let (mut total, mut magnitude, mut largest) = (Span::from(0.0), 0.0, 0.0f64);
    for (x, weight) in row.iter().map(|x| x.span()).zip(weights) {
        let value = weight.value();
        let term = x.product(value.hull(Cell::Float(value).cast(dtype).span()));
        (total.low, total.high) = (total.low + term.low, total.high + term.high);
        magnitude += x.magnitude() * weight.uncancelled();
        largest = largest.max(if x.nan { f64::INFINITY } else { x.magnitude() });
    }
    // The codes may be added up before they are scaled.
    let count = row.len() as f64;
    if largest * count * 512.0 > HUGE {
        return Span::ANY;
    }
    let error = (count + 4.0) * ULP * magnitude + count * 512.0 * TINY;
    total.widen(0.0, error).either_zero().single()
}

impl<'g> Value<'g> {
    pub(super) fn quantized_matmul(&self, matrix: &Matrix<'g>) -> Self {
        let tensor = self.tensor.quantized_matmul(&matrix.quantized);
        Self::new(tensor, self.dtype, true, |run| {
            let (x, weights) = (&self.host[run], matrix.weights(run));
            let [n, k] = [0, 1].map(|axis| matrix.shape()[axis].at[run]);
            let dims = [&x.dims[..x.dims.len() - 1], &[n]].concat();
            Host::from_fn(&dims, |i| {
                Cell::Float(dot(
                    &x.values[i / n * k..][..k],
                    &weights[i % n * k..][..k],
                    self.dtype,
                ))
            })
        })
    }
}

pub(super) fn matmul<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let columns = |x: &Value<'g>| x.shape().last()?.dim.fixed().filter(|&k| k > 0);
    let suits = |x: &Value<'g>| x.dtype.is_float() && x.rank() >= 2 && columns(x).is_some();
    let earlier = if b.dice.rng.bool() {
        b.earlier(suits)
    } else {
        None
    };
    let x = earlier.unwrap_or_else(|| {
        let (dtype, blocks) = (
            b.dice.pick(&FLOATS),
            b.dice.size(if b.dice.tiny { 2 } else { 8 }),
        );
        let shape = [b.extent(70), (32 * blocks).into()];
        b.leaf(dtype, &shape)
    });
    let n = b.extent(70);
    b.fits(&[x.shape(), vec![n]].concat(), 4 * WORK)
        .then_some(())?;
    let matrix = Matrix::new(b, n, columns(&x)?)?;
    epilogue(b, x.quantized_matmul(&matrix))
}

pub(super) fn dequantize<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (rows, columns) = (b.extent(9), b.dice.size(4) * b.dice.pick(&[1, 2, 32]));
    let mut matrix = Matrix::new(b, rows, columns)?;
    if b.dice.rng.bool() {
        let shape: Vec<_> = (0..b.dice.rng.u32(..3)).map(|_| b.extent(4)).collect();
        matrix = matrix.gather(&indices(b, rows, &shape));
    }
    let dtype = b.dice.pick(&FLOATS);
    b.fits(&matrix.shape(), 2).then(|| matrix.dequantize(dtype))
}
