//! Recurrent layers: plain, LSTM and GRU.

mod cost;
mod kernels;
mod kinds;
mod layer;
mod problem;
mod steps;

pub use kinds::{Cell, Direction};

use crate::desc::MemoryDesc;
use crate::desc::ops::EltwiseOp;
use crate::error::Result;
use crate::framework::{
    Description, Implementation, Operands, Planned, Problem, Target, primitive, require,
};
use crate::runtime::args::Arg;
use cost::Method;
use problem::RnnProblem;

primitive! {
    /// One recurrent layer, for inference. [`Cell`] has the formulas, and the order of the gates.
    ///
    /// | Tensor | Shape |
    /// |-|-|
    /// | `src` | `[steps, batch, inputs]` |
    /// | `weights` | `[directions, gates * hidden, inputs]` |
    /// | `recurrent_weights` | `[directions, gates * hidden, hidden]` |
    /// | `dst`: the hidden state after each step | `[steps, directions, batch, hidden]` |
    ///
    /// Each tensor is `f32`, `f16` or `bf16`, in any layout. A `dst` of `acbd` has the two directions'
    /// results side by side, as a next layer takes them. The states are kept in `f32` from step to
    /// step, but the hidden one may be rounded to the type of the recurrent weights as a factor.
    ///
    /// ```
    /// use xpu_onednn::{Args, Cell, DataType, EltwiseOp, Memory, MemoryDesc, Rnn, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = |dims: &[usize]| MemoryDesc::contiguous(dims, DataType::F32);
    /// let x = Memory::from_slice(&stream, &desc(&[3, 1, 1])?, &[1.0f32, 2.0, 3.0])?;
    /// let w = Memory::from_slice(&stream, &desc(&[1, 1, 1])?, &[1.0f32])?;
    /// let r = Memory::from_slice(&stream, &desc(&[1, 1, 1])?, &[10.0f32])?;
    /// let mut y = Memory::zeros(&stream, &desc(&[3, 1, 1, 1])?)?;
    /// let mut last = Memory::zeros(&stream, &desc(&[1, 1, 1])?)?;
    ///
    /// let layer = Rnn::builder(Cell::Plain, x.desc(), w.desc(), r.desc(), y.desc())
    ///     .activations([EltwiseOp::Relu])
    ///     .final_hidden(last.desc())
    ///     .build(stream.engine())?;
    /// let inputs = Args::new().src(&x).weights(&w).recurrent_weights(&r);
    /// layer.execute(&stream, inputs.dst(&mut y).final_hidden(&mut last))?;
    /// assert_eq!(y.to_vec::<f32>(&stream)?, [1.0, 12.0, 123.0]);
    /// assert_eq!(last.to_vec::<f32>(&stream)?, [123.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Rnn, RnnBuilder, RnnProblem
}

impl Rnn {
    /// A layer that goes forward, without biases, from states of zero. A descriptor of `any`, here
    /// or in a setting, becomes row-major.
    pub fn builder(
        cell: Cell,
        src: &MemoryDesc,
        weights: &MemoryDesc,
        recurrent_weights: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> RnnBuilder {
        RnnBuilder(RnnProblem {
            cell,
            direction: Direction::Forward,
            src: src.clone(),
            weights: weights.clone(),
            recurrent_weights: recurrent_weights.clone(),
            dst: dst.clone(),
            bias: None,
            recurrent_bias: None,
            peepholes: None,
            initial_hidden: None,
            initial_cell: None,
            final_hidden: None,
            final_cell: None,
            lengths: None,
            clip: f32::INFINITY.into(),
            activations: cell.activations().to_vec(),
            forced_implementation: None,
        })
    }
}

/// Declares a setting that gives the layer each of these optional tensors.
macro_rules! optional_tensors {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, desc: &MemoryDesc) -> Self {
            self.0.$name = Some(desc.clone());
            self
        }
    )*};
}

impl RnnBuilder {
    /// The order of the steps.
    pub fn direction(mut self, direction: Direction) -> Self {
        self.0.direction = direction;
        self
    }

    optional_tensors! {
        /// Adds [`Arg::Bias`], `[directions, gates * hidden]`, to the products of the inputs.
        bias;
        /// Adds [`Arg::RecurrentBias`], `[directions, gates * hidden]`, to those of the hidden state.
        recurrent_bias;
        /// Gives an LSTM [`Arg::Peepholes`], `[directions, 3 * hidden]`: for its input, forget and
        /// output gates.
        peepholes;
        /// Starts from the hidden state [`Arg::InitialHidden`], `[directions, batch, hidden]`.
        initial_hidden;
        /// Starts an LSTM from the cell state [`Arg::InitialCell`], `[directions, batch, hidden]`.
        initial_cell;
        /// Also writes the last hidden state to [`Arg::FinalHidden`], `[directions, batch, hidden]`.
        final_hidden;
        /// Also writes an LSTM's last cell state to [`Arg::FinalCell`], `[directions, batch, hidden]`.
        final_cell;
        /// Takes each sequence's number of steps from [`Arg::Lengths`], `I32` `[batch]`, clamped to
        /// between 0 and `steps`.
        ///
        /// A backward pass starts at that length. Past it, the results are 0 and the inputs may hold
        /// anything. The final states are those after that many steps: the initial ones for 0.
        lengths;
    }

    /// Limits the input of each gate's and the candidate's activation to `-limit..=limit`. An LSTM's
    /// cell state is not limited.
    pub fn clip(mut self, limit: f32) -> Self {
        self.0.clip = limit.into();
        self
    }

    /// Replaces [the cell's activations](Cell::activations), in both directions.
    pub fn activations(mut self, activations: impl Into<Vec<EltwiseOp>>) -> Self {
        self.0.activations = activations.into();
        self
    }

    /// For this crate's tests: prefers the implementation of this name, however slow it would be.
    #[doc(hidden)]
    pub fn force_implementation(mut self, name: &str) -> Self {
        self.0.forced_implementation = Some(name.to_owned());
        self
    }
}

const SEQUENCE: &str = "ocl:sequence";
const STEP: &str = "ocl:step";

impl RnnProblem {
    fn plan_fused(&self, target: &Target, method: Method, name: &str) -> Planned {
        require!(cost::can_fuse(self), "its states are too large");
        let is_best = match &self.forced_implementation {
            Some(forced) => forced == name,
            None => cost::fastest(self, target) == method,
        };
        require!(is_best, "another implementation should be faster");
        layer::plan(self, target, method)
    }
}

impl Problem for RnnProblem {
    const KIND: &'static str = "rnn";
    const PROPAGATION: &'static str = "forward_inference";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation {
            name: SEQUENCE,
            plan: |problem, target| problem.plan_fused(target, Method::Sequence, SEQUENCE),
        },
        Implementation {
            name: STEP,
            plan: |problem, target| problem.plan_fused(target, Method::Step, STEP),
        },
        Implementation {
            name: "ocl:ref",
            plan: |problem, target| layer::plan(problem, target, Method::Matmul),
        },
    ];

    fn resolve(&self) -> Result<Self> {
        self.checked()
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst)
            .input(Arg::Src(0), &self.src)
            .input(Arg::Weights, &self.weights)
            .input(Arg::RecurrentWeights, &self.recurrent_weights)
            .input(Arg::Bias, &self.bias)
            .input(Arg::RecurrentBias, &self.recurrent_bias)
            .input(Arg::Peepholes, &self.peepholes)
            .input(Arg::InitialHidden, &self.initial_hidden)
            .input(Arg::InitialCell, &self.initial_cell)
            .input(Arg::Lengths, &self.lengths)
            .output(Arg::FinalHidden, &self.final_hidden)
            .output(Arg::FinalCell, &self.final_cell)
    }

    fn describe(&self) -> Description {
        let sizes = self.extents();
        let activations = Vec::from_iter(self.activations.iter().map(EltwiseOp::to_string));
        let mut auxiliary = format!(
            "alg:{} direction:{} activation:{}",
            self.cell.name(),
            self.direction.name(),
            activations.join("+")
        );
        if self.clip.get().is_finite() {
            auxiliary += &format!(" clip:{}", self.clip.get());
        }
        Description {
            auxiliary,
            problem: format!(
                "l1t{}mb{}sic{}slc{}",
                sizes.steps, sizes.batch, sizes.hidden, sizes.inputs
            ),
            ..Description::default()
        }
    }
}
