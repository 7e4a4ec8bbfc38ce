//! Counter-based random numbers. The generator is spelt in integer operations, so it fuses like any
//! arithmetic and gives the same bits on every device.

use super::dim::Shape;
use super::node::GraphOp;
use super::tensor::{Operand, Tensor};
use crate::dtype::DataType::{F32, I64, U32};
use crate::error::ensure;
use crate::size::Size;

/// The upper and the lower half of an `I64`.
#[track_caller]
fn halves(x: Tensor<'_>) -> [Tensor<'_>; 2] {
    [(x >> 32).cast(U32), x.cast(U32)]
}

/// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
#[track_caller]
fn threefry<'g>(key: Tensor<'g>, counter: Tensor<'g>) -> [Tensor<'g>; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    const PARITY: u32 = 0x1bd1_1bda;
    let ([first, second], [mut a, mut b]) = (halves(key), halves(counter));
    let keys = [first, second, first ^ second ^ PARITY];
    (a, b) = (a + keys[0], b + keys[1]);
    for injection in 1..=5 {
        for rotation in ROTATIONS[(injection - 1) % 2] {
            a = a + b;
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a;
        }
        a = a + keys[injection % 3];
        b = b + (keys[(injection + 1) % 3] + injection);
    }
    [a, b]
}

/// The upper 24 bits of a word, as a multiple of 2^-24 in `0..1`.
#[track_caller]
fn fraction(bits: Tensor<'_>) -> Tensor<'_> {
    (bits >> 8).cast(F32) * (1.0 / f64::from(1 << 24))
}

/// Random numbers. `self` is an `I64` tensor of seeds, usually a scalar. There is no hidden state: a
/// seed and a position always give the same number, so derive a seed for each use with
/// [`fold_in`](Self::fold_in). They are not fit for cryptography.
///
/// ```
/// # use xpu_codegen::{DataType, Graph};
/// let graph = Graph::new();
/// let [seed, step] = ["seed", "step"].map(|name| graph.input(name, DataType::I64, ()));
/// let x = graph.input("x", DataType::F32, [8, 64]);
/// let is_dropped = seed.fold_in(step).random_uniform(x.shape()).lt(0.1);
/// graph.output("y", is_dropped.select(0.0, x / 0.9));
/// graph.check()?;
/// # Ok::<(), xpu_codegen::Error>(())
/// ```
impl<'g> Tensor<'g> {
    /// A new seed, whose numbers are unrelated to those of this one and of any other `data`: an
    /// integer, or a tensor of integers, such as the number of a step. The two broadcast.
    ///
    /// It is the Threefry-2x32-20 block of the counter `data` under the key `self`. In all three, the
    /// first word is the upper half of the `I64`.
    #[track_caller]
    pub fn fold_in(self, data: impl Into<Operand<'g>>) -> Self {
        let data = data.into();
        let data = self.seeds("fold_in").derive("fold_in", |edit, seed| {
            let data = data.node(edit, I64)?;
            let dtype = edit.dtype(data);
            ensure!(dtype.is_integer(), "the data are {dtype}, not integers");
            edit.broadcast(&edit.shape(seed), &edit.shape(data))?;
            Ok(data)
        });
        let [high, low] = threefry(self, data.cast(I64));
        (high.cast(I64) << 32) | low.cast(I64)
    }

    /// Uniformly random `U32`s of this shape for each seed. The seeds' own axes come first.
    ///
    /// The one at row-major position `i` of `shape` is the exclusive or of the halves of
    /// `self.fold_in(i)`.
    #[track_caller]
    pub fn random_bits(self, shape: impl Into<Shape<'g>>) -> Self {
        let [high, low] = self.random_words("random_bits", &shape.into());
        high ^ low
    }

    /// Uniformly random `F32`s from 0 up to, but never, 1: the upper 24 of the
    /// [`random_bits`](Self::random_bits), times 2^-24. A cast to a narrower float may round to 1.
    #[track_caller]
    pub fn random_uniform(self, shape: impl Into<Shape<'g>>) -> Self {
        let [high, low] = self.random_words("random_uniform", &shape.into());
        fraction(high ^ low)
    }

    /// Normally distributed `F32`s of mean 0 and variance 1, shaped as
    /// [`random_bits`](Self::random_bits) are. None is larger than 5.8.
    ///
    /// Each is `sqrt(-2 * log(1 - u)) * cos(2 * pi * v)`, where `u` and `v` are the upper 24 bits of
    /// the halves of `self.fold_in(i)`, times 2^-24. Devices differ by those functions' errors.
    #[track_caller]
    pub fn random_normal(self, shape: impl Into<Shape<'g>>) -> Self {
        let [high, low] = self.random_words("random_normal", &shape.into());
        let radius = ((1.0 - fraction(high)).log() * -2.0).sqrt();
        radius * (fraction(low) * std::f64::consts::TAU).cos()
    }

    #[track_caller]
    fn seeds(self, name: &'static str) -> Self {
        self.derive(name, |edit, seed| {
            let dtype = edit.dtype(seed);
            ensure!(dtype == I64, "the seed is {dtype}, not i64");
            Ok(seed)
        })
    }

    /// The generator's block for each seed, and each position in `shape`.
    #[track_caller]
    fn random_words(self, name: &'static str, shape: &Shape<'g>) -> [Self; 2] {
        let seeds = self.seeds(name).derive(name, |edit, seeds| {
            let (own, drawn) = (edit.shape(seeds).to_vec(), shape.sizes(edit)?);
            edit.check_shape(&[&own[..], &drawn].concat())?;
            let ones = vec![Size::ONE; drawn.len()];
            edit.push(GraphOp::Reshape, &[seeds], I64, [own, ones].concat())
        });
        let counters = self.derive(name, |edit, _| {
            let drawn = shape.sizes(edit)?;
            let positions = edit.push(GraphOp::Arange, &[], I64, [Size::product(&drawn)])?;
            edit.push(GraphOp::Reshape, &[positions], I64, drawn)
        });
        threefry(seeds, counters)
    }
}
