//! The kinds of random graph, and the steps that each is drawn from.

use super::{
    attention, bits,
    builder::{Builder, Value},
    decoder, indexing, layers, long, order, pointwise, products, quantized, reductions, state,
    views, windows,
};

/// Adds an operation, unless its operands do not suit it.
pub(super) type Step = for<'g> fn(&mut Builder<'g>) -> Option<Value<'g>>;

/// Each with its share of the steps in a `Mixed`, a `State` and a `Decoder` graph.
const STEPS: [(Step, [usize; 3]); 43] = [
    (pointwise::function, [5, 1, 0]),
    (pointwise::unary, [3, 1, 0]),
    (pointwise::arithmetic, [9, 6, 3]),
    (pointwise::shift, [2, 0, 0]),
    (pointwise::extreme, [2, 0, 0]),
    (pointwise::comparison, [1, 0, 0]),
    (pointwise::select, [2, 1, 1]),
    (pointwise::cast, [4, 1, 1]),
    (pointwise::generated, [1, 0, 0]),
    (bits::bitcast, [2, 0, 0]),
    (bits::fold_in, [1, 0, 0]),
    (bits::random, [1, 0, 0]),
    (views::reshape, [4, 2, 2]),
    (views::permute, [3, 2, 1]),
    (views::expand, [1, 1, 1]),
    (views::slice, [3, 2, 2]),
    (views::concat, [2, 1, 1]),
    (indexing::pad, [2, 0, 1]),
    (indexing::gather, [2, 1, 1]),
    (indexing::take_along_axis, [1, 0, 0]),
    (indexing::scatter, [1, 1, 1]),
    (indexing::scatter_add, [1, 0, 0]),
    (indexing::with_slice, [1, 1, 0]),
    (state::write, [2, 12, 1]),
    (state::read, [1, 6, 1]),
    (reductions::reduction, [6, 3, 1]),
    (reductions::position, [1, 0, 0]),
    (order::sort, [1, 0, 0]),
    (order::top_k, [1, 1, 0]),
    (order::cumsum, [2, 1, 0]),
    (layers::softmax, [1, 1, 0]),
    (layers::norm, [2, 1, 0]),
    (long::any_length, [1, 0, 0]),
    (products::matmul, [2, 2, 0]),
    (quantized::matmul, [1, 0, 1]),
    (quantized::dequantize, [1, 0, 0]),
    (attention::attention, [1, 0, 0]),
    (attention::cached_attention, [1, 1, 1]),
    (decoder::products, [1, 1, 22]),
    (decoder::attention, [0, 0, 5]),
    (decoder::normed_rows, [0, 3, 2]),
    (windows::conv, [1, 0, 0]),
    (windows::pool, [2, 0, 0]),
];

/// How many steps a graph of [`Family::Each`] has.
const STEPS_OF_EACH: usize = 3;

/// Which graphs to draw.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    /// Up to 20 steps of every kind.
    Mixed,
    /// Mostly writes to states, and reads of their old and new values.
    State,
    /// Mostly small products, with what a language model has around them.
    Decoder,
    /// Every kind of step in turn, so that the first [`GRAPHS_FOR_EACH_STEP`] leave none out.
    Each,
    /// One reduction or layer over tens of millions of elements of hard data.
    Long,
}

/// How many graphs `graphs each` needs to take every kind of step.
pub const GRAPHS_FOR_EACH_STEP: u64 = STEPS.len().div_ceil(STEPS_OF_EACH) as u64;

impl Family {
    /// The family that these words after `graphs` ask for.
    pub(crate) fn parse(words: &str) -> Option<Self> {
        let all = [
            Self::Mixed,
            Self::State,
            Self::Decoder,
            Self::Each,
            Self::Long,
        ];
        all.into_iter().find(|family| family.name() == words)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Mixed => "",
            Self::State => "state",
            Self::Decoder => "decoder",
            Self::Each => "each",
            Self::Long => "long",
        }
    }

    /// For each step of graph number `index`, the choices that it is drawn from.
    pub(super) fn choices(self, b: &mut Builder<'_>, index: u64) -> Vec<Vec<Step>> {
        let (column, lengths): (_, &[usize]) = match self {
            Self::Mixed => (0, &[2, 4, 6, 9, 12, 20]),
            Self::State => (1, &[2, 3, 4, 6, 9, 14]),
            Self::Decoder => (2, &[1, 2, 2, 3, 4, 6]),
            Self::Long => return vec![vec![long::longest]],
            Self::Each => {
                let first = (index % GRAPHS_FOR_EACH_STEP) as usize * STEPS_OF_EACH;
                let own = STEPS[first..].iter().take(STEPS_OF_EACH);
                return own.map(|&(step, _)| vec![step]).collect();
            }
        };
        let shares = STEPS.iter();
        let steps = shares.flat_map(|&(step, shares)| std::iter::repeat_n(step, shares[column]));
        let mut choices = vec![steps.collect(); b.dice.pick(lengths)];
        if self == Self::Decoder {
            choices[0] = [
                [decoder::products as Step; 4].as_slice(),
                &[decoder::attention],
            ]
            .concat();
        }
        choices
    }
}
