//! The kinds of recurrent layer: its cell, and the way in which it goes through a sequence.

use crate::desc::ops::EltwiseOp;

/// What a recurrent layer computes in one step, from the input `x` and the hidden state `h`.
///
/// Below, `W` is a gate's weights times `x` plus its bias, and `R` is its recurrent weights times `h`
/// plus its recurrent bias. The gates are listed in the order of their rows in the weights, which
/// is PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cell {
    /// One gate: `h = tanh(W + R)`.
    Plain,
    /// Four gates, and a cell state `c`. The peepholes `p` are 0 unless they are given.
    ///
    /// ```text
    /// input     = logistic(W + R + p * c)
    /// forget    = logistic(W + R + p * c)
    /// candidate = tanh(W + R)
    /// c         = forget * c + input * candidate
    /// output    = logistic(W + R + p * c)
    /// h         = output * tanh(c)
    /// ```
    Lstm,
    /// Three gates. The reset gate scales `h` before the candidate's product.
    ///
    /// ```text
    /// reset     = logistic(W + R)
    /// update    = logistic(W + R)
    /// candidate = tanh(W + R of reset * h)
    /// h         = (1 - update) * candidate + update * h
    /// ```
    Gru,
    /// A GRU with `candidate = tanh(W + reset * R)`, as PyTorch has it.
    GruLinearBeforeReset,
}

impl Cell {
    /// How many gates it has: the weights have this many rows for each hidden unit.
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Lstm => 4,
            Self::Gru | Self::GruLinearBeforeReset => 3,
        }
    }

    /// The functions in its formula, which a layer may replace. A plain cell has one. A GRU has the
    /// gates' and the candidate's, and an LSTM also the one that it applies to the cell state.
    pub fn activations(self) -> &'static [EltwiseOp] {
        use EltwiseOp::{Logistic, Tanh};
        match self {
            Self::Plain => &[Tanh],
            Self::Lstm => &[Logistic, Tanh, Tanh],
            Self::Gru | Self::GruLinearBeforeReset => &[Logistic, Tanh],
        }
    }

    /// oneDNN's name for it. In capitals, that is its macro in `cell.cl`.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Plain => "vanilla_rnn",
            Self::Lstm => "vanilla_lstm",
            Self::Gru => "vanilla_gru",
            Self::GruLinearBeforeReset => "lbr_gru",
        }
    }

    /// The first gate and the number of gates of each phase of a step. A phase multiplies a vector
    /// that needs the whole of the phase before it.
    pub(super) fn phases(self) -> &'static [(usize, usize)] {
        match self {
            Self::Plain => &[(0, 1)],
            Self::Lstm => &[(0, 4)],
            Self::Gru => &[(0, 2), (2, 1)],
            Self::GruLinearBeforeReset => &[(0, 3)],
        }
    }
}

/// The order in which a recurrent layer takes a sequence's steps. A step's result is stored at that
/// step either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// From the first step to the last.
    #[default]
    Forward,
    /// From the last step to the first.
    Backward,
    /// Two passes, each with its own weights and states: the first forward, the second backward.
    Both,
}

impl Direction {
    /// The number of passes, which is the size of a `directions` axis.
    pub fn count(self) -> usize {
        match self {
            Self::Forward | Self::Backward => 1,
            Self::Both => 2,
        }
    }

    /// oneDNN's name for it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Forward => "unidirectional_left2right",
            Self::Backward => "unidirectional_right2left",
            Self::Both => "bidirectional_concat",
        }
    }
}
