//! Recurrent layers.

use xpu_onednn::{Cell, Direction, EltwiseOp};

use super::calls::CallOperands;
use super::recorder::Edit;
use super::tensor::Tensor;
use crate::dtype::Literal;
use crate::error::{Result, ensure};
use crate::routine::{RecurrentLayer, Routine};
use crate::size::Size;

/// The options of [`Tensor::recurrent`]. Its tensors have the input's type, except for the lengths.
#[derive(Clone, Debug)]
#[must_use]
pub struct RecurrentOptions<'g> {
    cell: Cell,
    direction: Direction,
    biases: Option<[Tensor<'g>; 2]>,
    peepholes: Option<Tensor<'g>>,
    initial_hidden: Option<Tensor<'g>>,
    initial_cell: Option<Tensor<'g>>,
    lengths: Option<Tensor<'g>>,
    clip: Option<f32>,
    activations: Vec<EltwiseOp>,
}

impl<'g> RecurrentOptions<'g> {
    /// Forward, without biases, from states of zero.
    pub fn new(cell: Cell) -> Self {
        Self {
            cell,
            direction: Direction::Forward,
            biases: None,
            peepholes: None,
            initial_hidden: None,
            initial_cell: None,
            lengths: None,
            clip: None,
            activations: cell.activations().to_vec(),
        }
    }

    /// The order of the steps. It sets the size of every `directions` axis.
    pub fn direction(mut self, direction: Direction) -> Self {
        self.direction = direction;
        self
    }

    /// What is added to the products of the input and of the hidden state: each
    /// `[directions, gates * hidden]`.
    pub fn bias(mut self, input_bias: Tensor<'g>, recurrent_bias: Tensor<'g>) -> Self {
        self.biases = Some([input_bias, recurrent_bias]);
        self
    }

    /// The weights with which an LSTM's input, forget and output gates see its cell state:
    /// `[directions, 3 * hidden]`.
    pub fn peepholes(mut self, peepholes: Tensor<'g>) -> Self {
        self.peepholes = Some(peepholes);
        self
    }

    /// The hidden state before the first step: `[directions, batch, hidden]`.
    pub fn initial_hidden(mut self, state: Tensor<'g>) -> Self {
        self.initial_hidden = Some(state);
        self
    }

    /// An LSTM's cell state before the first step: `[directions, batch, hidden]`.
    pub fn initial_cell(mut self, state: Tensor<'g>) -> Self {
        self.initial_cell = Some(state);
        self
    }

    /// How many steps each sequence has: `I32` `[batch]`, clamped to between 0 and `steps`.
    ///
    /// A backward pass starts at that length. Past it, the outputs are 0 and the input may hold
    /// anything, even NaN. A sequence of no steps keeps its initial states.
    pub fn lengths(mut self, lengths: Tensor<'g>) -> Self {
        self.lengths = Some(lengths);
        self
    }

    /// Limits what goes into each gate's and the candidate's activation to `-limit..=limit`. The
    /// limit must not be negative.
    pub fn clip(mut self, limit: f32) -> Self {
        self.clip = Some(limit);
        self
    }

    /// Replaces [the cell's activations](Cell::activations), in both directions.
    pub fn activations(mut self, activations: impl Into<Vec<EltwiseOp>>) -> Self {
        self.activations = activations.into();
        self
    }

    fn layer<const CELL_STATE: bool>(&self) -> Result<RecurrentLayer<CELL_STATE>> {
        let (cell, given) = (self.cell, self.activations.len());
        ensure!(
            given == cell.activations().len(),
            "{given} activations were given, but the cell {cell:?} has {}",
            cell.activations().len()
        );
        ensure!(
            CELL_STATE || (self.peepholes.is_none() && self.initial_cell.is_none()),
            "only an LSTM has peepholes and a cell state, and the cell is {cell:?}"
        );
        ensure!(
            self.clip.is_none_or(|limit| limit >= 0.0),
            "the clip is negative or NaN"
        );
        Ok(RecurrentLayer {
            cell,
            direction: self.direction,
            clip: self.clip.map(Literal::float),
            activations: self.activations.clone(),
        })
    }

    /// Checks every tensor. Returns them, and the shapes of the outputs and of a state.
    fn operands(
        &self,
        edit: &mut Edit<'_>,
        [x, weights, recurrence]: [Tensor<'g>; 3],
    ) -> Result<(CallOperands, [Vec<Size>; 2])> {
        let (input, square) = (
            edit.shape(x.node(edit)?),
            edit.shape(recurrence.node(edit)?),
        );
        ensure!(
            input.len() == 3 && square.len() == 3,
            "shapes {} and {} are not [steps, batch, inputs] and [directions, gates * hidden, hidden]",
            edit.show_shape(&input),
            edit.show_shape(&square)
        );
        let (steps, batch, inputs, hidden) = (&input[0], &input[1], &input[2], &square[2]);
        let directions = &Size::from(self.direction.count());
        let rows = &edit.product(&self.cell.gates().into(), hidden)?;
        let peepholes = &edit.product(&3.into(), hidden)?;

        let checked = |tensor: Option<Tensor<'g>>, name: &str, axes: &str, shape: &[&Size]| {
            let Some(id) = tensor.map(|tensor| tensor.node(edit)).transpose()? else {
                return Ok(None);
            };
            let shape = Vec::from_iter(shape.iter().copied().cloned());
            ensure!(
                *edit.shape(id) == *shape,
                "{name} must be [{axes}], which is {}, not {}",
                edit.show_shape(&shape),
                edit.show_shape(&edit.shape(id))
            );
            Ok(Some(id))
        };
        let bias = |index: usize, name| {
            let tensor = self.biases.map(|biases| biases[index]);
            checked(
                tensor,
                name,
                "directions, gates * hidden",
                &[directions, rows],
            )
        };
        let state = [directions, batch, hidden];
        let initial = |tensor, name| checked(tensor, name, "directions, batch, hidden", &state);
        let given = [
            Some(x.node(edit)?),
            checked(
                Some(weights),
                "the weights",
                "directions, gates * hidden, inputs",
                &[directions, rows, inputs],
            )?,
            checked(
                Some(recurrence),
                "the recurrence",
                "directions, gates * hidden, hidden",
                &[directions, rows, hidden],
            )?,
            bias(0, "the input bias")?,
            bias(1, "the recurrent bias")?,
            checked(
                self.peepholes,
                "the peepholes",
                "directions, 3 * hidden",
                &[directions, peepholes],
            )?,
            initial(self.initial_hidden, "the initial hidden state")?,
            initial(self.initial_cell, "the initial cell state")?,
            checked(self.lengths, "the lengths", "batch", &[batch])?,
        ];
        let state = Vec::from(state.map(Size::clone));
        let outputs = [std::slice::from_ref(steps), &state].concat();
        // An LSTM's signature differs only in its results.
        let operands = edit.call_operands(&RecurrentLayer::<false>::SIGNATURE, &given)?;
        Ok((operands, [outputs, state]))
    }
}

/// The results of [`Tensor::recurrent`].
#[derive(Clone, Copy, Debug)]
pub struct Recurrent<'g> {
    outputs: Tensor<'g>,
    hidden: Tensor<'g>,
    cell: Option<Tensor<'g>>,
}

impl<'g> Recurrent<'g> {
    /// The hidden state after each step: `[steps, directions, batch, hidden]`.
    pub fn outputs(&self) -> Tensor<'g> {
        self.outputs
    }

    /// The hidden state after the last step that each pass takes: `[directions, batch, hidden]`.
    pub fn hidden(&self) -> Tensor<'g> {
        self.hidden
    }

    /// The cell state at the same point, if the layer is an LSTM.
    pub fn cell(&self) -> Option<Tensor<'g>> {
        self.cell
    }
}

impl<'g> Tensor<'g> {
    /// One recurrent layer over `[steps, batch, inputs]`. [`Cell`] has the formulas, and the order of
    /// the gates, which is PyTorch's.
    ///
    /// `weights` is `[directions, gates * hidden, inputs]`, and `recurrence` is
    /// `[directions, gates * hidden, hidden]`. The states stay in `f32` from step to step, but the
    /// hidden one may be rounded to the tensors' type before it is multiplied. With no steps, the
    /// final states are the initial ones.
    ///
    /// ```
    /// # use xpu_codegen::{Cell, DataType, Direction, Graph, RecurrentOptions};
    /// # let graph = Graph::new();
    /// let x = graph.input("x", DataType::F32, (graph.symbol("steps"), 1, 512));
    /// let weights = graph.input("weights", DataType::F32, [2, 4 * 256, 512]);
    /// let recurrence = graph.input("recurrence", DataType::F32, [2, 4 * 256, 256]);
    /// let options = RecurrentOptions::new(Cell::Lstm).direction(Direction::Both);
    /// let layer = x.recurrent(weights, recurrence, &options);
    /// graph.output("y", layer.outputs());
    /// graph.output("last", layer.hidden());
    /// # graph.check().unwrap();
    /// ```
    #[track_caller]
    pub fn recurrent(
        self,
        weights: Self,
        recurrence: Self,
        options: &RecurrentOptions<'g>,
    ) -> Recurrent<'g> {
        let is_lstm = options.cell == Cell::Lstm;
        let [outputs, hidden, cell] = Self::record_several(self.recorder, "recurrent", |edit| {
            let (operands, shapes) = options.operands(edit, [self, weights, recurrence])?;
            let dtype = edit.dtype(self.node(edit)?);
            let [outputs, state] = shapes.map(|shape| (dtype, shape));
            if is_lstm {
                let results = [outputs, state.clone(), state];
                return edit.call(Routine::Lstm(options.layer()?), operands, results);
            }
            let routine = Routine::Recurrent(options.layer()?);
            let [outputs, hidden] = edit.call(routine, operands, [outputs, state])?;
            Ok([outputs, hidden, hidden])
        });
        Recurrent {
            outputs,
            hidden,
            cell: is_lstm.then_some(cell),
        }
    }
}
