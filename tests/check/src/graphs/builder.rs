//! A random graph under construction, with the host's value of each of its tensors.

use std::rc::Rc;

use xpu_codegen::{DataType, Dim, Graph, Stream};

use super::{
    cell::{self, Cell, with_element},
    hard,
};
use crate::{data::Tensor, random::Dice};

/// Each graph runs twice, with other values for its symbols and inputs.
pub(super) const RUNS: usize = 2;
pub(super) const FLOATS: [DataType; 4] =
    [DataType::F32, DataType::F32, DataType::F16, DataType::Bf16];
pub(super) const TYPES: [DataType; 10] = [
    DataType::F32,
    DataType::F32,
    DataType::F16,
    DataType::Bf16,
    DataType::I32,
    DataType::I64,
    DataType::U8,
    DataType::I8,
    DataType::U32,
    DataType::Bool,
];
pub(super) const NUMBERS: &[DataType] = TYPES.split_at(9).0;
pub(super) const INTEGERS: &[DataType] = NUMBERS.split_at(4).1;

pub(super) type Host = Tensor<Cell>;

/// An axis, and how the graph is told it: the same number, or one that counts from the end.
pub(super) type Axis = (usize, isize);

pub(super) fn each_run<T>(f: impl FnMut(usize) -> T) -> [T; RUNS] {
    std::array::from_fn(f)
}

/// A dimension, and its size in each run.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Extent<'g> {
    pub(super) dim: Dim<'g>,
    pub(super) at: [usize; RUNS],
}

impl From<usize> for Extent<'_> {
    fn from(size: usize) -> Self {
        Self {
            dim: size.into(),
            at: [size; RUNS],
        }
    }
}

impl Extent<'_> {
    pub(super) fn product(extents: &[Self]) -> Self {
        let times = |a: Self, b: &Self| Self {
            dim: a.dim * b.dim,
            at: each_run(|run| a.at[run] * b.at[run]),
        };
        extents.iter().fold(1.into(), times)
    }

    pub(super) fn least(self) -> usize {
        self.at.into_iter().min().unwrap_or(0)
    }
}

pub(super) fn dims<'g>(shape: &[Extent<'g>]) -> Vec<Dim<'g>> {
    shape.iter().map(|extent| extent.dim).collect()
}

pub(super) fn sizes(shape: &[Extent<'_>], run: usize) -> Vec<usize> {
    shape.iter().map(|extent| extent.at[run]).collect()
}

/// The shape that two broadcast to.
pub(super) fn broadcast<'g>(a: &[Extent<'g>], b: &[Extent<'g>]) -> Option<Vec<Extent<'g>>> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = long.to_vec();
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1.into() {
            *extent = other;
        } else if other != 1.into() && other != *extent {
            return None;
        }
    }
    Some(shape)
}

/// A tensor of the graph, and what the interpreter makes of it.
#[derive(Clone)]
pub(super) struct Value<'g> {
    pub(super) tensor: xpu_codegen::Tensor<'g>,
    pub(super) dtype: DataType,
    pub(super) host: Rc<[Host; RUNS]>,
    /// It follows from a matmul or a convolution, and so may not have been rounded to its type.
    pub(super) unrounded: bool,
}

impl<'g> Value<'g> {
    /// Rounds what `host` computes to `dtype`.
    pub(super) fn new(
        tensor: xpu_codegen::Tensor<'g>,
        dtype: DataType,
        unrounded: bool,
        mut host: impl FnMut(usize) -> Host,
    ) -> Self {
        let round = |cell: Cell| {
            if unrounded {
                cell.cast(dtype).hull(cell)
            } else {
                cell.cast(dtype)
            }
        };
        Self {
            tensor,
            dtype,
            host: Rc::new(each_run(|run| host(run).map(round))),
            unrounded,
        }
    }

    pub(super) fn input(
        graph: &'g Graph,
        name: &str,
        dtype: DataType,
        shape: &[Extent<'g>],
        host: [Host; RUNS],
    ) -> Self {
        Self {
            tensor: graph.input(name, dtype, dims(shape)),
            dtype,
            host: Rc::new(host),
            unrounded: false,
        }
    }

    /// A constant of the host or, with a stream to upload it on, a weight.
    pub(super) fn constant(
        graph: &'g Graph,
        stream: Option<&Stream>,
        dtype: DataType,
        host: &Host,
    ) -> Self {
        let bytes = cell::encode(&host.values, dtype);
        let shape: Vec<Dim<'g>> = host.dims.iter().map(|&size| size.into()).collect();
        let tensor = with_element!(dtype, T => {
            let values = crate::data::from_bytes(&bytes, |x: T| x);
            match stream.map(|stream| stream.upload(&values)) {
                Some(buffer) => graph.weight(buffer.expect("a small upload succeeds"), shape),
                None => graph.constant(&values, shape),
            }
        });
        Self::new(tensor.cast(dtype), dtype, false, |_| host.clone())
    }

    /// The result of moving this value's elements.
    pub(super) fn moved(
        &self,
        tensor: xpu_codegen::Tensor<'g>,
        host: impl Fn(&Host, usize) -> Host,
    ) -> Self {
        Self {
            tensor,
            host: Rc::new(each_run(|run| host(&self.host[run], run))),
            ..*self
        }
    }

    /// Whether these are integers that each have one right value.
    pub(super) fn is_certain(&self) -> bool {
        let mut cells = self.host.iter().flat_map(|host| &host.values);
        cells.all(|cell| cell.whole().is_some())
    }

    pub(super) fn rank(&self) -> usize {
        self.host[0].dims.len()
    }

    pub(super) fn shape(&self) -> Vec<Extent<'g>> {
        let extent = |axis| Extent {
            dim: self.tensor.dim(axis as isize),
            at: each_run(|run| self.host[run].dims[axis]),
        };
        (0..self.rank()).map(extent).collect()
    }
}

pub(super) struct State<'g> {
    pub(super) name: String,
    pub(super) old: Value<'g>,
    /// The old value after each write so far. Any of them may be written on.
    pub(super) versions: Vec<Value<'g>>,
}

pub(super) struct Builder<'g> {
    pub(super) graph: &'g Graph,
    pub(super) dice: Dice,
    /// Where weights are uploaded. Without it, every constant is on the host.
    stream: Option<&'g Stream>,
    /// The most elements that a tensor may have.
    limit: usize,
    /// Whether inputs hold NaN, infinities and extreme numbers.
    pub(super) wild: bool,
    /// Whether most inputs hold [`hard`] data.
    pub(super) hard: bool,
    /// Whether products keep to the sizes and layouts for which the compiler generates kernels.
    pub(super) regular: bool,
    /// Whether [`earlier`](Self::earlier) finds nothing.
    pub(super) forgets_earlier: bool,
    pub(super) symbols: Vec<(String, Extent<'g>)>,
    /// With the old value of each state.
    pub(super) inputs: Vec<(String, Value<'g>)>,
    pub(super) states: Vec<State<'g>>,
    /// The results so far, and whether a later operation reads each.
    pub(super) results: Vec<(Value<'g>, bool)>,
}

impl<'g> Builder<'g> {
    pub(super) fn new(graph: &'g Graph, stream: Option<&'g Stream>, mut dice: Dice) -> Self {
        let limit = if dice.tiny {
            200
        } else {
            dice.pick(&[300, 300, 5_000, 5_000, 150_000])
        };
        let (wild, hard) = (dice.one_in(3), dice.one_in(3));
        Self {
            graph,
            dice,
            stream,
            limit,
            wild,
            hard,
            regular: false,
            forgets_earlier: false,
            symbols: Vec::new(),
            inputs: Vec::new(),
            states: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Whether a tensor of this shape is small enough, even if its empty axes were not.
    pub(super) fn fits(&self, shape: &[Extent<'g>], factor: usize) -> bool {
        let count = |run| {
            sizes(shape, run)
                .iter()
                .map(|&size| size.max(1))
                .product::<usize>()
        };
        shape.len() <= 6 && (0..RUNS).all(|run| count(run) <= self.limit * factor)
    }

    /// A size up to `limit`, which is sometimes 0 and sometimes a symbol.
    pub(super) fn extent(&mut self, limit: usize) -> Extent<'g> {
        let at = each_run(|_| {
            if self.dice.one_in(40) {
                0
            } else {
                self.dice.size(limit)
            }
        });
        self.extent_at(at)
    }

    /// A symbol with these values, or the first of them as a fixed size. A graph's first size is
    /// always a symbol, so that the graph can be tried both ways.
    pub(super) fn extent_at(&mut self, at: [usize; RUNS]) -> Extent<'g> {
        if !self.symbols.is_empty() && (self.symbols.len() == 5 || !self.dice.one_in(3)) {
            return at[0].into();
        }
        let name = format!("n{}", self.symbols.len());
        let extent = Extent {
            dim: self.graph.symbol(&name),
            at,
        };
        self.symbols.push((name, extent));
        extent
    }

    pub(super) fn shape(&mut self, rank: usize) -> Vec<Extent<'g>> {
        let mut budget = self.limit;
        let mut shape = Vec::new();
        for _ in 0..rank {
            let extent = self.extent(budget);
            budget /= extent.at.into_iter().fold(1, usize::max);
            shape.push(extent);
        }
        self.dice.rng.shuffle(&mut shape);
        shape
    }

    /// A shape that broadcasts to `shape`.
    pub(super) fn smaller(&mut self, shape: &[Extent<'g>]) -> Vec<Extent<'g>> {
        let dropped = if self.dice.one_in(3) {
            self.dice.rng.usize(..=shape.len())
        } else {
            0
        };
        shape[dropped..]
            .iter()
            .map(|&extent| {
                if self.dice.one_in(4) {
                    1.into()
                } else {
                    extent
                }
            })
            .collect()
    }

    /// An axis of a tensor of `rank`, and either way to write it.
    pub(super) fn axis(&mut self, rank: usize) -> Option<Axis> {
        let axis = if self.dice.one_in(3) {
            rank.checked_sub(1)?
        } else {
            self.dice.rng.choice(0..rank)?
        };
        Some((
            axis,
            axis as isize
                - if self.dice.rng.bool() {
                    rank as isize
                } else {
                    0
                },
        ))
    }

    /// A random number. Coarse floats make ties, and sums that are exact in any order.
    pub(super) fn number(&mut self, dtype: DataType, coarse: bool, wild: bool) -> Cell {
        let (min, max) = cell::limits(dtype);
        let special = [
            f32::NAN,
            f32::INFINITY,
            f32::NEG_INFINITY,
            0.0,
            -0.0,
            1e30,
            -3e9,
            1e-20,
            65520.0,
            88.5,
        ];
        let cell: Cell = match (dtype.is_float(), wild) {
            (true, true) => self.dice.pick(&special).into(),
            (true, false) if coarse => (self.dice.rng.i32(-8..=8) as f32 / 4.0).into(),
            (true, false) => (self.dice.rng.f32() * 6.0 - 3.0).into(),
            (false, true) => self.dice.pick(&[min, max, max - 1, max / 3]).into(),
            (false, false) if coarse => self.dice.rng.i64(min.max(-3)..=max.min(6)).into(),
            (false, false) => self
                .dice
                .rng
                .i64(min.max(-100_000)..=max.min(100_000))
                .into(),
        };
        cell.cast(dtype)
    }

    /// Random elements for each run.
    pub(super) fn data(&mut self, dtype: DataType, shape: &[Extent<'g>]) -> [Host; RUNS] {
        let coarse = self.dice.rng.bool();
        each_run(|run| {
            let sizes = sizes(shape, run);
            if self.hard && dtype.is_float() && !self.dice.one_in(4) {
                return hard::floats(&mut self.dice, dtype, &sizes);
            }
            // Rare enough that most rows and sums keep an ordinary value to compare.
            let rarity = (sizes.iter().product::<usize>() / 3).max(8) as u32;
            Tensor::from_fn(&sizes, |_| {
                let wild = self.wild && self.dice.one_in(rarity);
                self.number(dtype, coarse, wild)
            })
        })
    }

    /// A new input or constant with random elements.
    pub(super) fn leaf(&mut self, dtype: DataType, shape: &[Extent<'g>]) -> Value<'g> {
        let host = self.data(dtype, shape);
        self.leaf_of(dtype, shape, host)
    }

    /// Adds a state with random elements, and gives its number.
    pub(super) fn state(&mut self, dtype: DataType, shape: &[Extent<'g>]) -> usize {
        let name = format!("x{}", self.inputs.len());
        let old = Value {
            tensor: self.graph.state(&name, dtype, dims(shape)),
            dtype,
            host: Rc::new(self.data(dtype, shape)),
            unrounded: false,
        };
        self.inputs.push((name.clone(), old.clone()));
        let versions = Vec::new();
        self.states.push(State {
            name,
            old,
            versions,
        });
        self.states.len() - 1
    }

    /// Adds a result beside the one that a step returns. It is an output unless something reads it.
    pub(super) fn keep(&mut self, value: Value<'g>) {
        self.results.push((value, false));
    }

    /// Adds a result in the middle of a step. It is seldom an output, but later steps may read it.
    pub(super) fn pass(&mut self, value: &Value<'g>) {
        self.results.push((value.clone(), true));
    }

    pub(super) fn mark_read(&mut self, value: &Value<'g>) {
        for (result, read) in &mut self.results {
            *read |= Rc::ptr_eq(&result.host, &value.host);
        }
    }

    /// A new input with these elements, or a constant with those of the first run.
    pub(super) fn leaf_of(
        &mut self,
        dtype: DataType,
        shape: &[Extent<'g>],
        host: [Host; RUNS],
    ) -> Value<'g> {
        if shape.iter().all(|extent| extent.dim.fixed().is_some()) && self.dice.one_in(5) {
            let stream = Some(self.dice.rng.bool())
                .filter(|&on_device| on_device)
                .and(self.stream);
            return Value::constant(self.graph, stream, dtype, &host[0]);
        }
        let name = format!("x{}", self.inputs.len());
        let value = Value::input(self.graph, &name, dtype, shape, host);
        self.inputs.push((name, value.clone()));
        value
    }

    /// An earlier result or input that suits, mostly the latest.
    pub(super) fn earlier(&mut self, suits: impl Fn(&Value<'g>) -> bool) -> Option<Value<'g>> {
        let results = self
            .results
            .iter_mut()
            .map(|(value, read)| (&*value, Some(read)));
        let inputs = self.inputs.iter().map(|(_, value)| (value, None));
        let mut candidates: Vec<_> = inputs
            .chain(results)
            .filter(|candidate| !self.forgets_earlier && suits(candidate.0))
            .collect();
        let last = candidates.len().checked_sub(1)?;
        let (value, read) = candidates.swap_remove(if self.dice.one_in(3) {
            self.dice.rng.usize(..=last)
        } else {
            last
        });
        read.into_iter().for_each(|read| *read = true);
        Some(value.clone())
    }

    /// An operand of one of `types` and `ranks`: an earlier one if there is any.
    pub(super) fn operand(
        &mut self,
        types: &[DataType],
        ranks: std::ops::RangeInclusive<usize>,
    ) -> Value<'g> {
        self.earlier(|value| types.contains(&value.dtype) && ranks.contains(&value.rank()))
            .unwrap_or_else(|| {
                let (dtype, rank) = (
                    self.dice.pick(types),
                    self.dice.rng.usize(*ranks.start()..=5.min(*ranks.end())),
                );
                let shape = self.shape(rank);
                self.leaf(dtype, &shape)
            })
    }

    /// An operand that broadcasts to `shape`.
    pub(super) fn within(&mut self, dtype: DataType, shape: &[Extent<'g>]) -> Value<'g> {
        let suits = |value: &Value<'g>| {
            value.dtype == dtype
                && broadcast(&value.shape(), shape).is_some_and(|both| both == shape)
        };
        let earlier = if self.dice.rng.bool() {
            self.earlier(suits)
        } else {
            None
        };
        earlier.unwrap_or_else(|| {
            let shape = self.smaller(shape);
            self.leaf(dtype, &shape)
        })
    }
}
