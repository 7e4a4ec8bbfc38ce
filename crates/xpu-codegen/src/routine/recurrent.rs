//! Recurrent layers.

use xpu_onednn::{
    Arg, Args, Cell, Direction, EltwiseOp, Engine, Memory, MemoryDesc, Primitive, Rnn, RnnBuilder,
    Stream,
};

use super::source::rust_float;
use super::{
    Absorbs, Arguments, Definition, Executable, OperandSpec, RustPrimitive, Signature,
    TorchSetting, TypeRule,
};
use crate::dtype::{DataType, Literal};
use crate::error::{Error, Result};

/// The results are the hidden state after each step, and the last one. With `CELL_STATE`, as an LSTM
/// has, the last cell state is a third.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RecurrentLayer<const CELL_STATE: bool> {
    pub cell: Cell,
    pub direction: Direction,
    pub clip: Option<Literal>,
    pub activations: Vec<EltwiseOp>,
}

const LIKE_SRC: TypeRule = TypeRule::SameAs(Arg::Src(0));

const fn operand(role: Arg, dtype: TypeRule, optional: bool) -> OperandSpec {
    OperandSpec {
        optional,
        takes_result_rank: false,
        ..OperandSpec::new(role, dtype)
    }
}

type Setter = fn(RnnBuilder, &MemoryDesc) -> RnnBuilder;

/// The builder's method for each optional operand. It is named as the role is displayed.
const SETTERS: [(Arg, Setter); 6] = [
    (Arg::Bias, RnnBuilder::bias),
    (Arg::RecurrentBias, RnnBuilder::recurrent_bias),
    (Arg::Peepholes, RnnBuilder::peepholes),
    (Arg::InitialHidden, RnnBuilder::initial_hidden),
    (Arg::InitialCell, RnnBuilder::initial_cell),
    (Arg::Lengths, RnnBuilder::lengths),
];

const REQUIRED: [Arg; 3] = [Arg::Src(0), Arg::Weights, Arg::RecurrentWeights];

impl<const CELL_STATE: bool> RecurrentLayer<CELL_STATE> {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: if CELL_STATE { "lstm" } else { "recurrent" },
        operands: &[
            operand(Arg::Src(0), TypeRule::FLOAT, false),
            operand(Arg::Weights, LIKE_SRC, false),
            operand(Arg::RecurrentWeights, LIKE_SRC, false),
            operand(Arg::Bias, LIKE_SRC, true),
            operand(Arg::RecurrentBias, LIKE_SRC, true),
            operand(Arg::Peepholes, LIKE_SRC, true),
            operand(Arg::InitialHidden, LIKE_SRC, true),
            operand(Arg::InitialCell, LIKE_SRC, true),
            operand(Arg::Lengths, TypeRule::OneOf(&[DataType::I32]), true),
        ],
        results: if CELL_STATE {
            &[LIKE_SRC; 3]
        } else {
            &[LIKE_SRC; 2]
        },
        absorbs: Absorbs::NOTHING,
        empty_operand_gives_zeros: false,
        has_torch_function: false,
    };
}

impl<const CELL_STATE: bool> Definition for RecurrentLayer<CELL_STATE> {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let [src, weights, recurrence] = REQUIRED.map(|role| &descs[role]);
        let mut builder = Rnn::builder(self.cell, src, weights, recurrence, &descs.results[0])
            .direction(self.direction)
            .activations(self.activations.clone())
            .final_hidden(&descs.results[1]);
        if CELL_STATE {
            builder = builder.final_cell(&descs.results[2]);
        }
        for (role, set) in SETTERS {
            if let Some(desc) = descs.get(role) {
                builder = set(builder, desc);
            }
        }
        if let Some(clip) = self.clip {
            builder = builder.clip(clip.to_f32());
        }
        Ok(Box::new(WithFinalStates(builder.build(engine)?.into())))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let mut primitive = variables.rust_primitive("Rnn", &REQUIRED);
        let cell = format!("(dnn::Cell::{:?}, ", self.cell);
        primitive.builder = primitive.builder.replacen('(', &cell, 1);
        let optional = SETTERS.map(|(role, _)| variables.rust_optional(&role.to_string(), role));
        let activations = Vec::from_iter(self.activations.iter().map(rust_activation));
        primitive.settings = Vec::from_iter(optional.into_iter().flatten());
        primitive.settings.extend([
            format!(".direction(dnn::Direction::{:?})", self.direction),
            format!(".activations([{}])", activations.join(", ")),
        ]);
        (primitive.settings).extend(
            self.clip
                .map(|clip| format!(".clip({})", rust_float(clip.to_f32()))),
        );
        for (role, state) in [Arg::FinalHidden, Arg::FinalCell]
            .iter()
            .zip(&variables.results[1..])
        {
            primitive.settings.push(format!(".{role}({state}.desc())"));
            primitive.args += &format!(".{role}(&mut {state})");
        }
        vec![primitive]
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }
}

/// `Debug` spells an operation as Rust does, except for a parameter that is not finite.
fn rust_activation(op: &EltwiseOp) -> String {
    format!("dnn::EltwiseOp::{op:?}")
        .replace("inf", "f32::INFINITY")
        .replace("NaN", "f32::NAN")
}

#[derive(Debug)]
struct WithFinalStates(Primitive);

impl Executable for WithFinalStates {
    fn execute(
        &self,
        stream: &Stream,
        operands: &[(Arg, Memory<'_>)],
        results: &mut [Memory<'_>],
    ) -> Result<()> {
        let [outputs, hidden, rest @ ..] = results else {
            return Err(Error::graph(
                "the compiler gave a recurrent layer too few results",
            ));
        };
        let mut args = Args::new().dst(outputs).final_hidden(hidden);
        if let [cell] = rest {
            args = args.final_cell(cell);
        }
        let args = (operands.iter()).fold(args, |args, (role, memory)| args.input(*role, memory));
        Ok(self.0.execute(stream, args)?)
    }

    fn launch_count(&self, alignment_of: &dyn Fn(Arg) -> usize) -> Result<usize> {
        Executable::launch_count(&self.0, alignment_of)
    }
}
