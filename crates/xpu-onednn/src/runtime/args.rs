//! The memories that one execution of a primitive is given, each under its role.

use std::fmt;

use crate::runtime::memory::Memory;

/// The role of a memory in a primitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arg {
    /// The source with this index. Most primitives have only `Src(0)`.
    Src(usize),
    /// The weights of a matmul, a convolution or a recurrent layer.
    Weights,
    /// The bias of a matmul, a convolution or a recurrent layer.
    Bias,
    /// The scale of a normalisation.
    Scale,
    /// The shift of a normalisation.
    Shift,
    /// What a reorder multiplies its source by.
    SrcScales,
    /// What a reorder divides its result by.
    DstScales,
    /// What chooses between the sources of a select.
    Condition,
    /// Attention's queries.
    Query,
    /// Attention's keys.
    Key,
    /// Attention's values.
    Value,
    /// Attention's additive mask.
    Mask,
    /// The operand of the binary post-op at this position in the chain.
    PostOp(usize),
    /// The destination.
    Dst,
    /// What each group of a matmul's quantised weights is multiplied by.
    WeightsScales,
    /// What is subtracted from integer weights, before any scale.
    WeightsZeroPoints,
    /// How many keys each of attention's sequences has, or how many steps in a recurrent layer.
    Lengths,
    /// The pages that hold the keys and values of each of attention's sequences.
    PageTable,
    /// What a recurrent layer multiplies its hidden state by.
    RecurrentWeights,
    /// What a recurrent layer adds to the product of its hidden state.
    RecurrentBias,
    /// The weights with which an LSTM's gates see its cell state.
    Peepholes,
    /// A recurrent layer's hidden state before the first step.
    InitialHidden,
    /// An LSTM's cell state before the first step.
    InitialCell,
    /// An output: a recurrent layer's hidden state after the last step.
    FinalHidden,
    /// An output: an LSTM's cell state after the last step.
    FinalCell,
    /// What is subtracted from the source of an integer matmul or convolution.
    SrcZeroPoints,
    /// Where a scan starts afresh.
    Restarts,
}

impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Src(0) => "src",
            Self::Src(index) => return write!(f, "src_{index}"),
            Self::Weights => "weights",
            Self::Bias => "bias",
            Self::Scale => "scale",
            Self::Shift => "shift",
            Self::SrcScales => "src_scales",
            Self::DstScales => "dst_scales",
            Self::Condition => "condition",
            Self::Query => "query",
            Self::Key => "key",
            Self::Value => "value",
            Self::Mask => "mask",
            Self::PostOp(index) => return write!(f, "post_op_{index}"),
            Self::Dst => "dst",
            Self::WeightsScales => "weights_scales",
            Self::WeightsZeroPoints => "weights_zero_points",
            Self::Lengths => "lengths",
            Self::PageTable => "page_table",
            Self::RecurrentWeights => "recurrent_weights",
            Self::RecurrentBias => "recurrent_bias",
            Self::Peepholes => "peepholes",
            Self::InitialHidden => "initial_hidden",
            Self::InitialCell => "initial_cell",
            Self::FinalHidden => "final_hidden",
            Self::FinalCell => "final_cell",
            Self::SrcZeroPoints => "src_zero_points",
            Self::Restarts => "restarts",
        })
    }
}

/// The memories that one execution works on. Up to eight are kept without a heap allocation.
///
/// The destination is borrowed mutably, so it cannot alias an input except by
/// [`in_place`](Self::in_place).
///
/// ```
/// use xpu_onednn::{Args, DataType, Memory, MemoryDesc};
///
/// let desc = MemoryDesc::new([4], DataType::F32, "a")?;
/// let (x, mut y) = (Memory::on_host(&desc)?, Memory::on_host(&desc)?);
/// let args = Args::new().src(&x).dst(&mut y);
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Args<'a> {
    pub(crate) inputs: InputList<'a>,
    /// A shared reference, so that it can also serve as the source when running in place. It is
    /// only ever made from a `&'a mut`, so nothing else can use the memory meanwhile.
    pub(crate) dst: Option<&'a Memory<'a>>,
    pub(crate) in_place: bool,
    /// Like `dst`, these are only ever made from a `&'a mut`.
    final_hidden: Option<&'a Memory<'a>>,
    final_cell: Option<&'a Memory<'a>>,
}

const INLINE_INPUTS: usize = 8;

type Input<'a> = (Arg, &'a Memory<'a>);

/// Not a `SmallVec`, which is invariant in `'a`: a function that takes [`Args`] could then not add
/// a memory of its own.
#[derive(Debug, Default)]
pub(crate) struct InputList<'a> {
    first: [Option<Input<'a>>; INLINE_INPUTS],
    rest: Vec<Input<'a>>,
    len: usize,
}

impl<'a> InputList<'a> {
    #[inline]
    fn push(&mut self, input: Input<'a>) {
        match self.first.get_mut(self.len) {
            Some(slot) => *slot = Some(input),
            None => self.rest.push(input),
        }
        self.len += 1;
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Input<'a>> {
        let first = self.first.iter().map_while(Option::as_ref);
        first.chain(&self.rest)
    }
}

/// Declares a method that passes each of these roles.
macro_rules! inputs {
    ($($method:ident => $arg:ident),*) => {$(
        #[doc = concat!("Passes [`Arg::", stringify!($arg), "`].")]
        #[inline]
        pub fn $method(self, memory: &'a Memory<'a>) -> Self {
            self.input(Arg::$arg, memory)
        }
    )*};
}

impl<'a> Args<'a> {
    /// No memories yet.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Passes the input that has the role `arg`.
    #[inline]
    pub fn input(mut self, arg: Arg, memory: &'a Memory<'a>) -> Self {
        self.inputs.push((arg, memory));
        self
    }

    /// Passes the first, or only, source.
    #[inline]
    pub fn src(self, memory: &'a Memory<'a>) -> Self {
        self.src_at(0, memory)
    }

    /// Passes the source with this index, for a binary operation or a concatenation.
    #[inline]
    pub fn src_at(self, index: usize, memory: &'a Memory<'a>) -> Self {
        self.input(Arg::Src(index), memory)
    }

    /// Passes the operand of the binary post-op at position `index` in the chain.
    #[inline]
    pub fn post_op(self, index: usize, memory: &'a Memory<'a>) -> Self {
        self.input(Arg::PostOp(index), memory)
    }

    inputs!(
        weights => Weights, bias => Bias, scale => Scale, shift => Shift,
        src_scales => SrcScales, dst_scales => DstScales, condition => Condition,
        query => Query, key => Key, value => Value, mask => Mask,
        weights_scales => WeightsScales, weights_zero_points => WeightsZeroPoints,
        lengths => Lengths, page_table => PageTable,
        recurrent_weights => RecurrentWeights, recurrent_bias => RecurrentBias,
        peepholes => Peepholes, initial_hidden => InitialHidden, initial_cell => InitialCell,
        src_zero_points => SrcZeroPoints, restarts => Restarts
    );

    /// Passes the destination.
    #[inline]
    pub fn dst(mut self, memory: &'a mut Memory<'_>) -> Self {
        self.dst = Some(memory);
        self
    }

    /// Passes the output [`Arg::FinalHidden`].
    #[inline]
    pub fn final_hidden(mut self, memory: &'a mut Memory<'_>) -> Self {
        self.final_hidden = Some(memory);
        self
    }

    /// Passes the output [`Arg::FinalCell`].
    #[inline]
    pub fn final_cell(mut self, memory: &'a mut Memory<'_>) -> Self {
        self.final_cell = Some(memory);
        self
    }

    /// Passes one memory as both the first source and the destination. Eltwise, binary, softmax
    /// and the normalisations allow it.
    #[inline]
    pub fn in_place(mut self, memory: &'a mut Memory<'_>) -> Self {
        self.dst = Some(memory);
        self.in_place = true;
        self
    }

    /// Each role of an output other than the destination, and its memory if one was passed.
    #[inline]
    pub(crate) fn extra_outputs(&self) -> [(Arg, Option<&'a Memory<'a>>); 2] {
        [
            (Arg::FinalHidden, self.final_hidden),
            (Arg::FinalCell, self.final_cell),
        ]
    }

    /// The memory passed as `arg`. In place, the first source is the destination.
    pub(crate) fn get(&self, arg: Arg) -> Option<&'a Memory<'a>> {
        if arg == Arg::Dst || (self.in_place && arg == Arg::Src(0)) {
            return self.dst;
        }
        // An output is never taken from the inputs, which are not borrowed mutably.
        if let Some((_, output)) = self.extra_outputs().iter().find(|(role, _)| *role == arg) {
            return *output;
        }
        self.inputs
            .iter()
            .find(|(role, _)| *role == arg)
            .map(|(_, memory)| *memory)
    }
}
