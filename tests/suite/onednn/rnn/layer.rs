//! A recurrent layer with its data: runs it on a device, and works it out on the host.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use xpu_onednn::{
    Arg, Args, Cell, DataType, Direction, EltwiseOp, Engine, Memory, MemoryDesc, Rnn, RnnBuilder,
};
use xpu_tests::Result;

use crate::support::{Placement, stream, typed, values, widen};

pub(super) const IMPLEMENTATIONS: [&str; 3] = ["ocl:sequence", "ocl:step", "ocl:ref"];

#[derive(Clone, Debug)]
pub(super) struct Layer {
    pub cell: Cell,
    pub direction: Direction,
    pub steps: usize,
    pub inputs: usize,
    pub hidden: usize,
    /// One for each sequence.
    pub lengths: Vec<i32>,
    pub clip: f32,
    pub activations: Vec<EltwiseOp>,
    pub data_type: DataType,
    /// Every tensor's axes are stored in reverse, with the first in blocks of 3.
    pub is_blocked: bool,
}

fn activate(op: EltwiseOp, x: f64) -> f64 {
    match op {
        EltwiseOp::Logistic => 1.0 / (1.0 + (-x).exp()),
        EltwiseOp::Tanh => x.tanh(),
        EltwiseOp::HardSigmoid { alpha, beta } => {
            (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0)
        }
        EltwiseOp::LeakyRelu { alpha } => x.max(f64::from(alpha) * x),
        EltwiseOp::Linear { alpha, beta } => f64::from(alpha) * x + f64::from(beta),
        other => panic!("no case uses {other}"),
    }
}

impl Layer {
    pub(super) fn new(cell: Cell, steps: usize, hidden: usize, lengths: &[i32]) -> Self {
        Self {
            cell,
            direction: Direction::Both,
            steps,
            inputs: 3,
            hidden,
            lengths: lengths.to_vec(),
            clip: f32::INFINITY,
            activations: cell.activations().to_vec(),
            data_type: DataType::F32,
            is_blocked: false,
        }
    }

    fn length(&self, sequence: usize) -> usize {
        (self.lengths[sequence].max(0) as usize).min(self.steps)
    }

    fn desc(&self, arg: Arg) -> MemoryDesc {
        let (directions, batch) = (self.direction.count(), self.lengths.len());
        let rows = self.cell.gates() * self.hidden;
        let dims = match arg {
            Arg::Src(_) => vec![self.steps, batch, self.inputs],
            Arg::Weights => vec![directions, rows, self.inputs],
            Arg::RecurrentWeights => vec![directions, rows, self.hidden],
            Arg::Bias | Arg::RecurrentBias => vec![directions, rows],
            Arg::Peepholes => vec![directions, 3 * self.hidden],
            Arg::Dst => vec![self.steps, directions, batch, self.hidden],
            Arg::Lengths => return typed(&[batch], DataType::I32, "a"),
            _ => vec![directions, batch, self.hidden],
        };
        let blocked = &"dcbA3a"[4 - dims.len()..];
        typed(
            &dims,
            self.data_type,
            if self.is_blocked { blocked } else { "abx" },
        )
    }

    /// Every input that the cell can have. Each type holds their values exactly.
    fn data(&self) -> HashMap<Arg, Vec<f32>> {
        let mut roles = vec![
            Arg::Src(0),
            Arg::Weights,
            Arg::RecurrentWeights,
            Arg::Bias,
            Arg::RecurrentBias,
            Arg::InitialHidden,
        ];
        if self.cell == Cell::Lstm {
            roles.extend([Arg::Peepholes, Arg::InitialCell]);
        }
        let mut data = HashMap::from([(
            Arg::Lengths,
            Vec::from_iter(self.lengths.iter().map(|&n| n as f32)),
        )]);
        for (seed, arg) in (0..).zip(roles) {
            // Small recurrent weights keep an error from growing at each step.
            let terms = if arg == Arg::RecurrentWeights {
                self.hidden
            } else {
                1
            };
            let scale = 0.25 / terms.isqrt().next_power_of_two() as f32;
            let mut values =
                Vec::from_iter(values(&self.desc(arg), seed).iter().map(|x| x * scale));
            if arg == Arg::Src(0) {
                for (row, inputs) in values.chunks_mut(self.inputs).enumerate() {
                    if row / self.lengths.len() >= self.length(row % self.lengths.len()) {
                        inputs.fill(f32::NAN);
                    }
                }
            }
            data.insert(arg, values);
        }
        data
    }

    pub(super) fn builder(&self) -> RnnBuilder {
        let [src, weights, recurrent, dst] =
            [Arg::Src(0), Arg::Weights, Arg::RecurrentWeights, Arg::Dst].map(|arg| self.desc(arg));
        let builder = Rnn::builder(self.cell, &src, &weights, &recurrent, &dst)
            .direction(self.direction)
            .bias(&self.desc(Arg::Bias))
            .recurrent_bias(&self.desc(Arg::RecurrentBias))
            .initial_hidden(&self.desc(Arg::InitialHidden))
            .final_hidden(&self.desc(Arg::FinalHidden))
            .lengths(&self.desc(Arg::Lengths))
            .clip(self.clip)
            .activations(self.activations.clone());
        if self.cell != Cell::Lstm {
            return builder;
        }
        (builder.peepholes(&self.desc(Arg::Peepholes)))
            .initial_cell(&self.desc(Arg::InitialCell))
            .final_cell(&self.desc(Arg::FinalCell))
    }

    /// The hidden and the cell state after one step on the input `x`.
    fn step(
        &self,
        data: &HashMap<Arg, Vec<f32>>,
        direction: usize,
        x: &[f64],
        [h, c]: &[Vec<f64>; 2],
    ) -> [Vec<f64>; 2] {
        let product = |weights, bias, factor: &[f64], gate: usize, unit: usize| {
            let row = (direction * self.cell.gates() + gate) * self.hidden + unit;
            let terms = data[&weights][row * factor.len()..].iter().zip(factor);
            terms.map(|(&w, x)| f64::from(w) * x).sum::<f64>() + f64::from(data[&bias][row])
        };
        let w = |gate, unit| product(Arg::Weights, Arg::Bias, x, gate, unit);
        let r = |factor: &[f64], gate, unit| {
            product(
                Arg::RecurrentWeights,
                Arg::RecurrentBias,
                factor,
                gate,
                unit,
            )
        };
        let limit = f64::from(self.clip);
        let gate =
            |function: usize, x: f64| activate(self.activations[function], x.clamp(-limit, limit));
        let sum = |gate, unit| w(gate, unit) + r(h, gate, unit);
        let reset_h = Vec::from_iter((0..self.hidden).map(|unit| gate(0, sum(0, unit)) * h[unit]));
        let next = |unit: usize| match self.cell {
            Cell::Plain => (gate(0, sum(0, unit)), 0.0),
            Cell::Lstm => {
                let peephole = |row| {
                    f64::from(data[&Arg::Peepholes][(direction * 3 + row) * self.hidden + unit])
                };
                let [input, forget] =
                    [0, 1].map(|row| gate(0, sum(row, unit) + peephole(row) * c[unit]));
                let c = forget * c[unit] + input * gate(1, sum(2, unit));
                (
                    gate(0, sum(3, unit) + peephole(2) * c) * activate(self.activations[2], c),
                    c,
                )
            }
            gru => {
                let recurrent = match gru {
                    Cell::Gru => r(&reset_h, 2, unit),
                    _ => gate(0, sum(0, unit)) * r(h, 2, unit),
                };
                let update = gate(0, sum(1, unit));
                (
                    (1.0 - update) * gate(1, w(2, unit) + recurrent) + update * h[unit],
                    0.0,
                )
            }
        };
        <(Vec<_>, Vec<_>)>::from_iter((0..self.hidden).map(next)).into()
    }

    /// The destination, and the final states.
    fn reference(&self, data: &HashMap<Arg, Vec<f32>>) -> [Vec<f64>; 3] {
        let (batch, hidden) = (self.lengths.len(), self.hidden);
        let chains = self.direction.count() * batch;
        let mut results = [vec![0.0; self.steps * chains * hidden], vec![], vec![]];
        for chain in 0..chains {
            let (direction, sequence) = (chain / batch, chain % batch);
            let mut states = [Arg::InitialHidden, Arg::InitialCell].map(|arg| {
                (data.get(&arg)).map_or(vec![], |state| widen(&state[chain * hidden..][..hidden]))
            });
            let mut order = Vec::from_iter(0..self.length(sequence));
            if direction == 1 || self.direction == Direction::Backward {
                order.reverse();
            }
            for step in order {
                let x = widen(
                    &data[&Arg::Src(0)][(step * batch + sequence) * self.inputs..][..self.inputs],
                );
                states = self.step(data, direction, &x, &states);
                results[0][(step * chains + chain) * hidden..][..hidden]
                    .copy_from_slice(&states[0]);
            }
            results[1].extend(&states[0]);
            results[2].extend(&states[1]);
        }
        results
    }

    /// Compares every result of the implementation of this name with the host's.
    pub(super) fn check(
        &self,
        engine: &Engine,
        implementation: &str,
        placement: Placement,
    ) -> Result<()> {
        let rnn = self
            .builder()
            .force_implementation(implementation)
            .build(engine)?;
        assert_eq!(rnn.implementation(), implementation);
        let (stream, data) = (stream(engine.device().context("a device")?)?, self.data());
        let start = |arg| placement.first_element * self.desc(arg).data_type().size_in_bytes();
        let mut inputs = Vec::new();
        for (&arg, values) in &data {
            inputs.push((arg, placement.upload(&stream, &self.desc(arg), values)?));
        }
        let mut outputs = Vec::new();
        for arg in [Arg::Dst, Arg::FinalHidden, Arg::FinalCell] {
            if let Some(desc) = rnn.desc(arg) {
                outputs.push((arg, placement.upload(&stream, desc, &[])?));
            }
        }
        {
            let (mut read, mut written) = (Vec::new(), Vec::new());
            for (arg, buffer) in &inputs {
                read.push((
                    *arg,
                    Memory::from_view(&self.desc(*arg), buffer.slice(start(*arg)..)?)?,
                ));
            }
            for (arg, buffer) in &mut outputs {
                written.push(Memory::from_view_mut(
                    &self.desc(*arg),
                    buffer.slice_mut(start(*arg)..)?,
                )?);
            }
            let args =
                (read.iter()).fold(Args::new(), |args, (arg, memory)| args.input(*arg, memory));
            let setters = [Args::dst, Args::final_hidden, Args::final_cell];
            let args = (written.iter_mut().zip(setters))
                .fold(args, |args, (memory, set)| set(args, memory));
            rnn.execute(&stream, args)?;
        }
        // With 16 bits, that is one rounding of the result, and about as much from its factors.
        let tolerance = match self.data_type {
            DataType::F16 => 2f64.powi(-10),
            DataType::Bf16 => 2f64.powi(-7),
            _ => 4e-6,
        };
        for ((arg, buffer), expected) in outputs.iter().zip(self.reference(&data)) {
            let got = placement.unpack(&self.desc(*arg), stream.runtime().download(buffer)?)?;
            assert_eq!(got.len(), expected.len());
            for (index, (got, wanted)) in widen(&got).into_iter().zip(expected).enumerate() {
                ensure!(
                    (got - wanted).abs() <= tolerance * wanted.abs().max(1.0),
                    "element {index} of {arg} is {got}, not {wanted}, by {implementation} on {engine:?} in {self:?}"
                );
            }
        }
        Ok(())
    }
}
