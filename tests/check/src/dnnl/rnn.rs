//! libdnnl's recurrent layers, on tensors in xpu's shapes and order of gates.

use std::ffi::c_int;

use anyhow::{Context, Result};
use xpu_onednn::{Cell, Direction};

use super::{
    layout::Layout,
    library::{Dnnl, Handle},
    operations::{INFERENCE, create_descriptor},
};
use crate::data::Tensor;

/// A layer with every operand. One that it does not have holds zeros.
pub(crate) struct Layer {
    pub(crate) cell: Cell,
    pub(crate) direction: Direction,
    /// libdnnl's number for a plain cell's activation.
    pub(crate) activation: c_int,
    pub(crate) src: Tensor,
    /// Of the inputs, and of the hidden state.
    pub(crate) weights: [Tensor; 2],
    pub(crate) biases: [Tensor; 2],
    pub(crate) peepholes: Tensor,
    /// The hidden and the cell state.
    pub(crate) initial: [Tensor; 2],
}

impl Layer {
    fn hidden(&self) -> usize {
        self.weights[1].dims[2]
    }

    /// xpu's row for `unit` of libdnnl's `gate`. libdnnl's GRU has the update gate first.
    fn row(&self, direction: usize, gate: usize, unit: usize) -> usize {
        let gates = self.cell.gates();
        let gate = if gates == 3 { [1, 0, 2][gate] } else { gate };
        (direction * gates + gate) * self.hidden() + unit
    }

    /// As `[layers, directions, inputs, gates, hidden]`.
    fn weights(&self, of: usize) -> Tensor {
        let (own, gates, hidden) = (&self.weights[of], self.cell.gates(), self.hidden());
        let inputs = own.dims[2];
        Tensor::from_fn(&[1, own.dims[0], inputs, gates, hidden], |i| {
            let (line, gate) = (i / hidden / gates, i / hidden % gates);
            own.values[self.row(line / inputs, gate, i % hidden) * inputs + line % inputs]
        })
    }

    /// libdnnl has one bias, the sum of both. Where the reset gate scales the candidate's recurrent
    /// bias, that is a further row.
    fn bias(&self) -> Tensor {
        let is_split = self.cell == Cell::GruLinearBeforeReset;
        let (rows, hidden) = (self.cell.gates() + usize::from(is_split), self.hidden());
        Tensor::from_fn(&[1, self.direction.count(), rows, hidden], |i| {
            let part = |of: usize, gate| {
                self.biases[of].values[self.row(i / hidden / rows, gate, i % hidden)]
            };
            match i / hidden % rows {
                2 if is_split => part(0, 2),
                3 if is_split => part(1, 2),
                gate => part(0, gate) + part(1, gate),
            }
        })
    }

    /// The destination, the final hidden state, and an LSTM's final cell state.
    pub(crate) fn run(&self) -> Result<[Tensor; 3]> {
        let (steps, batch) = (self.src.dims[0], self.src.dims[1]);
        let (directions, hidden) = (self.direction.count(), self.hidden());
        let state = [1, directions, batch, hidden];
        let reshaped =
            |tensor: &Tensor, dims: &[usize]| Tensor::from_fn(dims, |i| tensor.values[i]);
        // By libdnnl's argument numbers. Only an LSTM has the last two inputs and the last output.
        let inputs = [
            (1, self.src.clone()),
            (2, reshaped(&self.initial[0], &state)),
            (33, self.weights(0)),
            (34, self.weights(1)),
            (41, self.bias()),
            (3, reshaped(&self.initial[1], &state)),
            (35, reshaped(&self.peepholes, &[1, directions, 3, hidden])),
        ];
        let mut results = [&[steps, batch, directions * hidden][..], &state, &state]
            .map(|dims| Tensor::from_fn(dims, |_| 0.0));
        let read = inputs
            .each_ref()
            .map(|(_, input)| Layout::plain(&input.dims).0);
        let written = results
            .each_ref()
            .map(|result| Layout::plain(&result.dims).0);

        let dnnl = Dnnl::get()?;
        let direction = match self.direction {
            Direction::Forward => 0,
            Direction::Backward => 1,
            _ => 2,
        };
        let describe = |handle: &mut Handle| {
            let ([x, h, w, r, bias, c, peepholes], [y, last_h, last_c], api) =
                (&read, &written, &dnnl.api);
            let gru = match self.cell {
                Cell::Gru => api.dnnl_gru_forward_desc_init,
                _ => api.dnnl_lbr_gru_forward_desc_init,
            };
            // SAFETY: each copies the descriptors into the operation.
            create_descriptor(dnnl, handle, |op| unsafe {
                match self.cell {
                    Cell::Plain => (api.dnnl_vanilla_rnn_forward_desc_init)(
                        op,
                        INFERENCE,
                        self.activation,
                        direction,
                        x,
                        h,
                        w,
                        r,
                        bias,
                        y,
                        last_h,
                        0,
                        0.0,
                        0.0,
                    ),
                    Cell::Lstm => (api.dnnl_lstm_forward_desc_init_v2)(
                        op, INFERENCE, direction, x, h, c, w, r, peepholes, bias, y, last_h,
                        last_c, 0,
                    ),
                    _ => gru(op, INFERENCE, direction, x, h, w, r, bias, y, last_h, 0),
                }
            })
        };
        let [input_count, output_count] = if self.cell == Cell::Lstm {
            [7, 3]
        } else {
            [5, 2]
        };
        let inputs = (inputs.iter().zip(&read))
            .map(|((number, input), desc)| (*number, desc, &input.values[..]));
        let outputs =
            (written.iter().zip(&mut results)).map(|(desc, result)| (desc, &mut result.values[..]));
        // SAFETY: the primitive and its arguments have the same descriptors.
        let outcome = unsafe {
            dnnl.run_with_outputs(
                describe,
                &Vec::from_iter(inputs.take(input_count)),
                outputs.take(output_count),
            )
        };
        outcome.context("the reference failed")?;

        let [y, last_h, last_c] = results;
        let strides = [batch * directions * hidden, hidden, directions * hidden, 1];
        Ok([
            y.view(&[steps, directions, batch, hidden], &strides, 0),
            reshaped(&last_h, &state[1..]),
            reshaped(&last_c, &state[1..]),
        ])
    }
}
