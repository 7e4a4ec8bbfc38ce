//! Long random chains of views, against the same chain on the host.

use anyhow::ensure;
use fastrand::Rng;
use xpu_codegen::{DataType, Device, Dim, Graph, Tensor};
use xpu_tests::{Case, Result, cases};

use crate::support::{fetch, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![chains_of_views_match_the_host.costly().large()]
}

/// The size of the first axis, which no view changes, so that it can be a symbol.
const BATCH: usize = 2;

/// A tensor of shape `[batch, shape..]`, and its elements on the host.
struct Viewed<'g> {
    tensor: Tensor<'g>,
    batch: Dim<'g>,
    shape: [usize; 3],
    values: Vec<f32>,
}

impl<'g> Viewed<'g> {
    fn dims(&self, [a, b, c]: [usize; 3]) -> (Dim<'g>, usize, usize, usize) {
        (self.batch, a, b, c)
    }

    /// `source` says where each element of the new shape lies in the old.
    fn replace(
        &mut self,
        tensor: Tensor<'g>,
        shape: [usize; 3],
        source: impl Fn([usize; 3]) -> [usize; 3],
    ) {
        let ([_, b, c], old) = (shape, self.shape);
        let len = shape.iter().product::<usize>();
        let value = |at: usize| {
            let [i, j, k] = source([at % len / (b * c), at / c % b, at % c]);
            self.values[((at / len * old[0] + i) * old[1] + j) * old[2] + k]
        };
        self.values = (0..BATCH * len).map(value).collect();
        (self.tensor, self.shape) = (tensor, shape);
    }

    fn view(&mut self, rng: &mut Rng) {
        let (axis, mut shape) = (rng.usize(0..3), self.shape);
        let len = shape.iter().product::<usize>();
        match rng.u8(0..5) {
            0 | 1 if shape[axis] > 1 && len > 40 => {
                let (start, step) = (rng.usize(0..=shape[axis] / 4), 1 + rng.usize(0..5) / 4);
                let end = shape[axis] - rng.usize(0..=shape[axis] / 4);
                shape[axis] = (end - start).div_ceil(step);
                let tensor = self.tensor.slice_step(axis as isize + 1, start, end, step);
                self.replace(tensor, shape, |mut at| {
                    at[axis] = start + at[axis] * step;
                    at
                });
            }
            0 | 1 if shape[axis] == 1 && len < 200 => {
                shape[axis] = 3;
                self.replace(self.tensor.expand(self.dims(shape)), shape, |mut at| {
                    at[axis] = 0;
                    at
                });
            }
            2 => {
                let other = (axis + 1) % 3;
                shape.swap(axis, other);
                let tensor = self.tensor.transpose(axis as isize + 1, other as isize + 1);
                self.replace(tensor, shape, |mut at| {
                    at.swap(axis, other);
                    at
                });
            }
            _ => {
                // Moves a factor of one axis to a neighbour.
                let factors: Vec<usize> =
                    (1..=shape[axis]).filter(|n| shape[axis] % n == 0).collect();
                let factor = factors[rng.usize(0..factors.len())];
                shape[axis] /= factor;
                shape[if axis == 1 { 2 * rng.usize(0..2) } else { 1 }] *= factor;
                (self.tensor, self.shape) = (self.tensor.reshape(self.dims(shape)), shape);
            }
        }
    }
}

fn chains_of_views_match_the_host(device: &Device) -> Result<()> {
    let shape = [8, 6, 12];
    let x: Vec<f32> = (0..BATCH * 8 * 6 * 12).map(|i| i as f32).collect();
    for symbols in [&[][..], &[("batch", BATCH)]] {
        let (graph, mut rng, mut expected) = (Graph::new(), Rng::with_seed(7), Vec::new());
        let batch = match symbols {
            [] => BATCH.into(),
            _ => graph.symbol("batch"),
        };
        let input = graph.input("x", DataType::F32, (batch, 8, 6, 12));
        for chain in 0..48 {
            let mut viewed = Viewed {
                // Of an input, or of a tensor that fusion computes.
                tensor: if chain % 2 == 0 { input } else { input.abs() },
                batch,
                shape,
                values: x.clone(),
            };
            (0..rng.usize(5..24)).for_each(|_| viewed.view(&mut rng));
            // A library call reads the view by strides where it can.
            if chain % 4 == 0 {
                let columns = graph.arange(viewed.shape[2]);
                let identity = columns.eq(columns.unsqueeze(1)).cast(DataType::F32);
                viewed.tensor = viewed.tensor.matmul(identity);
            }
            graph.output(&format!("y{chain}"), viewed.tensor);
            expected.push(viewed.values);
        }
        let mut outputs = run(&graph.compile(device)?, symbols, &[("x", &x)])?;
        for (chain, expected) in expected.iter().enumerate() {
            let y = fetch::<f32>(&mut outputs, &format!("y{chain}"))?;
            ensure!(
                y == *expected,
                "chain {chain} gives {y:?}, not {expected:?}"
            );
        }
    }
    Ok(())
}
