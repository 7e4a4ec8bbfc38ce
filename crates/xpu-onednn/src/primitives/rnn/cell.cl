// What a recurrent cell does with the products of its hidden state: the gates, the new states and the
// result, for one `vec` of hidden units of one sequence. Needs types.cl and maths.cl.
//
// A step has one phase, or two in VANILLA_GRU. Each multiplies a vector, the factor, by some gates'
// recurrent weights, and writes the factor of the next phase: h, or reset * h.
//
// Defines:
// - CELL: one of the four below. GATES and PHASES follow from it.
// - ACTIVATION_0, ACTIVATION_1, ACTIVATION_2: the cell's functions, as codes of maths.cl.
// - DST_TYPE.
// - BIAS_TYPE, PEEPHOLES_TYPE: the types of the recurrent bias and the peepholes, if there are any.
// - LENGTHS: whether the sequences have lengths.

#define VANILLA_RNN 0
#define VANILLA_LSTM 1
#define VANILLA_GRU 2
#define LBR_GRU 3

// A tensor of [directions, columns].
typedef struct { ulong direction, column; } RowStrides;

typedef struct {
    ulong dst_step, dst_direction, dst_sequence, dst_unit;
    RowStrides bias, peepholes;
    ulong lengths_stride;
    // Elements between the two copies of the factors, which the phases write in turn. 0 for one copy.
    ulong factor_copies;
    uint steps, directions, batch, hidden;
    // Directions from this one on go backward.
    uint first_backward;
    // The launch runs `rounds` phases, and starts with this one of its step.
    uint phase, rounds;
    // The work-items side by side in a block of hidden units, and the blocks of one work-group.
    uint block_items, group_blocks;
    float clip;
    float alpha[3], beta[3];
} RnnParams;

// `projected` is [directions, steps, batch, GATES * hidden]: the input products with their bias.
// `states` is [2, directions, batch, hidden]: h, and then an LSTM's cell state or a GRU's update gate.
// Both are f32. `factors` is [copies, directions, batch, hidden].
#define CELL_PARAMETERS \
    INPUT(projected), INPUT(bias), INPUT(peepholes), INPUT(lengths), OUTPUT(states), OUTPUT(factors), OUTPUT(dst)
#define CELL_TENSORS \
    { START(projected), START(bias), START(peepholes), START(lengths), START(states), START(factors), START(dst) }

typedef struct {
    Input projected, bias, peepholes, lengths;
    Output states, factors, dst;
} Tensors;

// A chain is one sequence in one direction. Its number is direction * batch + sequence.
typedef struct { uint number, direction, sequence, length; } Chain;

INLINE Chain chain_at(const RnnParams *p, const Tensors *t, uint number) {
    uint direction = number / p->batch, sequence = number - direction * p->batch, length = p->steps;
#if LENGTHS
    length = clamp(((global const int *)t->lengths)[sequence * p->lengths_stride], 0, (int)p->steps);
#endif
    Chain chain = {number, direction, sequence, length};
    return chain;
}

// Whether a phase multiplies by this gate's recurrent weights.
INLINE bool has_gate(uint phase, uint gate) { return PHASES == 1 || (gate == 2) == (phase == 1); }

#define ACTIVATE(n, x) eltwise(ACTIVATION_##n, x, p->alpha[n], p->beta[n])
#define GATE(n, x) ACTIVATE(n, clip(x, -p->clip, p->clip))
// The lanes of this vector's units, in row `row` of a tensor of [directions, rows * hidden].
#define LOAD_ROW(type, name, row)                                                                        \
    load_lanes(type, t->name, chain.direction * p->name.direction + ((ulong)(row) * p->hidden + unit) * p->name.column, \
               p->name.column, count)
#ifdef PEEPHOLES_TYPE
#define WITH_PEEPHOLE(x, row, c) ((x) + LOAD_ROW(PEEPHOLES_TYPE, peepholes, row) * (c))
#else
#define WITH_PEEPHOLE(x, row, c) (x)
#endif

// Finishes round number `round`, which is step * PHASES + phase, for the units from `unit` on.
// `r` holds the products of the phase's gates.
INLINE void update_units(const RnnParams *p, const Tensors *t, Chain chain, uint round, uint unit, vec r[GATES],
                         int factor_type) {
    uint taken = round / PHASES, phase = round % PHASES, count = lanes_in(p->hidden - unit);
    // A chain that has ended goes on through the steps past its length, to set their results to 0.
    bool has_ended = taken >= chain.length;
    ulong step = !has_ended && chain.direction >= p->first_backward ? chain.length - 1 - taken : taken;
    vec h = 0.0f;
    if (!has_ended) {
        ulong row = ((ulong)chain.direction * p->steps + step) * p->batch + chain.sequence;
        vec w[GATES];
        UNROLL for (uint gate = 0; gate < GATES; gate++) {
            w[gate] = load_lanes(F32, t->projected, (row * GATES + gate) * p->hidden + unit, 1, count);
#ifdef BIAS_TYPE
            r[gate] += LOAD_ROW(BIAS_TYPE, bias, gate);
#endif
        }
        ulong at = (ulong)chain.number * p->hidden + unit, second = at + (ulong)p->directions * p->batch * p->hidden;
#if CELL == VANILLA_RNN
        h = GATE(0, w[0] + r[0]);
#elif CELL == VANILLA_LSTM
        vec c = load_lanes(F32, t->states, second, 1, count);
        vec input = GATE(0, WITH_PEEPHOLE(w[0] + r[0], 0, c)), forget = GATE(0, WITH_PEEPHOLE(w[1] + r[1], 1, c));
        c = forget * c + input * GATE(1, w[2] + r[2]);
        store_lanes(F32, t->states, second, 1, count, c);
        h = GATE(0, WITH_PEEPHOLE(w[3] + r[3], 2, c)) * ACTIVATE(2, c);
#elif CELL == VANILLA_GRU
        h = load_lanes(F32, t->states, at, 1, count);
        if (phase == 0) {
            store_lanes(F32, t->states, second, 1, count, GATE(0, w[1] + r[1]));
            h *= GATE(0, w[0] + r[0]);
        } else {
            vec update = load_lanes(F32, t->states, second, 1, count);
            h = (1.0f - update) * GATE(1, w[2] + r[2]) + update * h;
        }
#else
        vec reset = GATE(0, w[0] + r[0]), update = GATE(0, w[1] + r[1]);
        h = (1.0f - update) * GATE(1, w[2] + reset * r[2]) + update * load_lanes(F32, t->states, at, 1, count);
#endif
        store_lanes(factor_type, t->factors, (round + 1) % 2 * p->factor_copies + at, 1, count, h);
        if (phase == PHASES - 1) store_lanes(F32, t->states, at, 1, count, h);
    }
    if (phase == PHASES - 1) {
        ulong at = step * p->dst_step + chain.direction * p->dst_direction + chain.sequence * p->dst_sequence;
        store_lanes(DST_TYPE, t->dst, at + unit * p->dst_unit, p->dst_unit, count, h);
    }
}
