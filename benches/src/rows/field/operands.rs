//! Random inputs and weights of a graph, whose values the host can look up without holding them.

use std::cell::RefCell;
use std::sync::LazyLock;

use anyhow::Result;
use xpu_codegen::{DataType, DeviceTensor, Element, Graph, Stream, Tensor, bf16, f16};

use crate::dry_run;

/// A tensor repeats after this many elements, since drawing a billion would take longer than the
/// timings. It is prime, so that no two rows are alike.
const PERIOD: usize = 1_000_003;

/// Standard normal, by Box and Muller's method.
static NORMAL: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let draw = |_| {
        let radius = (-2.0 * (1.0 - fastrand::f32()).ln()).sqrt();
        radius * (std::f32::consts::TAU * fastrand::f32()).cos()
    };
    (0..PERIOD).map(draw).collect()
});

/// The elements of a tensor in row-major order, as rounded to its type.
pub(super) struct Values(Vec<f32>);

impl Values {
    pub(super) fn at(&self, offset: usize) -> f64 {
        self.0[offset % PERIOD].into()
    }

    /// Row `row`, if rows have `length` elements.
    pub(super) fn row(&self, row: usize, length: usize) -> impl Iterator<Item = f64> + Clone {
        let rest = &self.0[row * length % PERIOD..];
        let elements = rest.iter().chain(self.0.iter().cycle());
        elements.take(length).map(|&value| value.into())
    }
}

/// Adds tensors of one 16-bit type to a graph.
pub(super) struct Operands<'g> {
    pub graph: &'g Graph,
    stream: &'g Stream,
    data_type: DataType,
    inputs: RefCell<Vec<(String, DeviceTensor)>>,
}

enum Role {
    Input,
    Weight,
}

impl<'g> Operands<'g> {
    pub(super) fn new(graph: &'g Graph, stream: &'g Stream, data_type: DataType) -> Self {
        Self {
            graph,
            stream,
            data_type,
            inputs: RefCell::default(),
        }
    }

    pub(super) fn input(&self, dims: &[usize]) -> Result<(Tensor<'g>, Values)> {
        self.add(Role::Input, dims, 1.0)
    }

    /// A constant, scaled so that a sum of `terms` products with inputs is about 1.
    pub(super) fn weight(&self, dims: &[usize], terms: usize) -> Result<(Tensor<'g>, Values)> {
        self.add(Role::Weight, dims, (terms as f32).sqrt().recip())
    }

    pub(super) fn into_inputs(self) -> Vec<(String, DeviceTensor)> {
        self.inputs.into_inner()
    }

    fn add(&self, role: Role, dims: &[usize], scale: f32) -> Result<(Tensor<'g>, Values)> {
        if self.data_type == DataType::Bf16 {
            self.add_as(
                role,
                dims,
                |value| bf16::from_f32(value * scale),
                bf16::to_f32,
            )
        } else {
            self.add_as(
                role,
                dims,
                |value| f16::from_f32(value * scale),
                f16::to_f32,
            )
        }
    }

    fn add_as<T: Element>(
        &self,
        role: Role,
        dims: &[usize],
        narrow: impl Fn(f32) -> T,
        widen: impl Fn(T) -> f32,
    ) -> Result<(Tensor<'g>, Values)> {
        let count: usize = dims.iter().product();
        let mut period = Vec::new();
        if !dry_run::is_enabled() {
            let (before, after) = NORMAL.split_at(fastrand::usize(..PERIOD));
            period.extend(after.iter().chain(before).take(count).copied().map(narrow));
        }
        let values = Values(period.iter().copied().map(widen).collect());
        let tensor = match role {
            Role::Weight => self
                .graph
                .lazy_constant(dims, move |start, piece: &mut [T]| {
                    repeat_into(&period, start, piece);
                    Ok(())
                }),
            Role::Input => {
                let tensor = if dry_run::is_enabled() {
                    DeviceTensor::zeros(self.stream, self.data_type, dims)?
                } else {
                    let mut elements = vec![T::zeroed(); count];
                    repeat_into(&period, 0, &mut elements);
                    DeviceTensor::from_slice(self.stream, &elements, dims)?
                };
                let mut inputs = self.inputs.borrow_mut();
                let name = format!("x{}", inputs.len());
                let input = self.graph.input(&name, self.data_type, dims);
                inputs.push((name, tensor));
                input
            }
        };
        Ok((tensor, values))
    }
}

/// Fills `piece` with the endless repetition of `period`, from position `start` on. A dry run's
/// period is empty, and leaves the zeros that are there.
fn repeat_into<T: Copy>(period: &[T], start: usize, mut piece: &mut [T]) {
    let Some(mut from) = start.checked_rem(period.len()) else {
        return;
    };
    while !piece.is_empty() {
        let (now, later) = piece.split_at_mut(piece.len().min(period.len() - from));
        now.copy_from_slice(&period[from..][..now.len()]);
        (piece, from) = (later, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_continues_where_the_last_one_ended() {
        let mut piece = [0; 7];
        repeat_into(&[1, 2, 3], 5, &mut piece);
        assert_eq!(piece, [3, 1, 2, 3, 1, 2, 3]);
    }
}
