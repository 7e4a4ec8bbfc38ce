//! `LinearAttention`, as a loop over the tokens. Its state is `[batch, heads, key depth, width]`.

use xpu_codegen::{DataType, Dim, Tensor};

use super::operator::{Operator, results, several};
use super::support::{repeat_each, wide};
use crate::error::ensure;
use crate::trace::{Call, Traced, Value};

const ATTRIBUTES: &str = "chunk_size kv_num_heads q_num_heads scale v_num_heads \
    update_rule=linear|gated|delta|gated_delta";

pub(super) const OPERATORS: &[Operator] = &[
    several("LinearAttention", ATTRIBUTES, start),
    several("LinearAttention:step", "", step),
    several("LinearAttention:finish", "", finish),
];

/// The first input after the operator's own.
const ADDED: usize = 6;

struct Sizes<'g> {
    batch: Dim<'g>,
    tokens: Dim<'g>,
    /// Of the queries, the keys, the state and the result.
    heads: [usize; 4],
    depth: Dim<'g>,
    width: Dim<'g>,
}

impl<'g> Sizes<'g> {
    fn of(n: &Call<'g>) -> Traced<Self> {
        let ([batch, tokens, packed_depth], [_, _, packed_width]) = (n.dims(0)?, n.dims(2)?);
        let (queries, keys) = (
            n.positive("q_num_heads", None)?,
            n.positive("kv_num_heads", None)?,
        );
        let states = match n.int("v_num_heads", 0)? {
            0 => keys,
            _ => n.positive("v_num_heads", None)?,
        };
        let results = queries.max(states);
        let divide = [queries, keys, states]
            .iter()
            .all(|&own| results % own == 0)
            && states % keys == 0;
        ensure!(
            divide,
            "{queries} query heads, {keys} key heads and {states} value heads do not fit together"
        );
        Ok(Self {
            batch,
            tokens,
            heads: [queries, keys, states, results],
            depth: packed_depth / queries,
            width: packed_width / states,
        })
    }

    fn state(&self) -> [Dim<'g>; 4] {
        [self.batch, self.heads[2].into(), self.depth, self.width]
    }
}

fn start<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let (sizes, rule) = (Sizes::of(n)?, n.text("update_rule", "gated_delta")?);
    ensure!(
        (n.has(4), n.has(5)) == (rule.contains("gated"), rule.contains("delta")),
        "its decay and beta do not suit the rule {rule}"
    );
    let state = match n.optional(3)? {
        Some(past) => wide(n.fit_shape(past, &sizes.state())?),
        None => n.graph.full(0, DataType::F32, sizes.state()),
    };
    Ok(vec![
        Value::scalar(DataType::I64, sizes.tokens),
        Value::scalar(DataType::Bool, 1),
        state.into(),
    ])
}

/// Its result to stack is the token's output. If the node has the output `states`, the state follows.
fn step<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let sizes = Sizes::of(n)?;
    let (
        Sizes {
            batch,
            depth,
            width,
            ..
        },
        [queries, keys, states, results],
    ) = (&sizes, sizes.heads);
    let token = |position, heads: usize| {
        let row = wide(n.tensor(position)?.gather(1, n.tensor(ADDED)?));
        n.reshape(row, &[*batch, heads.into(), row.dim(1) / heads])
    };
    let mut state = n.fit_shape(n.tensor(ADDED + 1)?, &sizes.state())?;
    let key = repeat_each(n.fit(token(1, keys)?, 2, *depth)?, 1, states / keys).unsqueeze(3);
    let mut value = n.fit(token(2, states)?, 2, *width)?.unsqueeze(2);
    if n.has(4) {
        state = state
            * n.align(token(4, states)?.unsqueeze(3), &sizes.state())?
                .exp();
    }
    if n.has(5) {
        let heads = n.fix_size(n.tensor(5)?.dim(2))?.max(1);
        value = token(5, heads)?.unsqueeze(3) * (value - (state * key).sum_keepdim(2));
    }
    state = state + key * value;
    let scale = match n.float("scale", 0.0)? {
        0.0 => 1.0 / (n.fix(*depth)? as f32).sqrt(),
        scale => scale,
    };
    let query = repeat_each(token(0, queries)?, 1, results / queries).unsqueeze(3);
    let y = ((query * repeat_each(state, 1, results / states)).sum(2) * scale)
        .reshape((*batch, *width * results));
    let stacked = match n.int("outputs", 0)? > 2 {
        true => n
            .graph
            .concat(&[y, state.reshape((*batch, *depth * *width * states))], 1),
        false => y,
    };
    Ok([
        vec![Value::scalar(DataType::Bool, 1)],
        super::operator::results([state, stacked])?,
    ]
    .concat())
}

fn finish<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let (sizes, dtype) = (Sizes::of(n)?, n.value(0)?.dtype);
    let state_type = if n.has(3) { n.value(3)?.dtype } else { dtype };
    let (Sizes { batch, tokens, .. }, packed) = (&sizes, sizes.width * sizes.heads[3]);
    let all_states = [&[*batch, *tokens], &sizes.state()[1..]].concat();
    let last = n.tensor(ADDED)?.cast(state_type);
    if n.is_equal(*tokens, 0)? {
        let [y, states] = [
            n.graph.full(0, dtype, (*batch, *tokens, packed)),
            n.graph.full(0, state_type, all_states),
        ];
        return results([y, last, states]);
    }
    let stack: Tensor<'g> = n.fit(
        n.fit(n.tensor(ADDED + 1)?.transpose(0, 1), 0, *batch)?,
        1,
        *tokens,
    )?;
    let states = n
        .gives(2)
        .then(|| n.reshape(stack.slice(2, packed, stack.dim(2)), &all_states));
    let states = states.transpose()?.map(|own| own.cast(state_type));
    results(
        [stack.slice(2, 0, packed).cast(dtype), last]
            .into_iter()
            .chain(states),
    )
}
