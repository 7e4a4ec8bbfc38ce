// The kernels of a recurrent layer, after its input products. Needs types.cl, maths.cl and cell.cl.
//
// `start_states` runs first. Then either `pack_weights` and `recur` do the rest, or each phase of each
// step is a matmul and `apply_gates`.
//
// Defines, beside those of cell.cl:
// - WEIGHTS_TYPE: that of the recurrent weights, and of the factor that a matmul multiplies them by.
// - MAX_GROUP: the largest work-group of `recur`. On a CPU, a work-group is one work-item.

// A tensor of three axes. A type of -1 says that it is absent.
typedef struct { ulong outer, middle, inner; long type; } Strided;

typedef struct {
    Strided hidden_state, cell_state;
    ulong batch, hidden, elements;
    long factor_type;
} StartParams;

INLINE float load_or_zero(Strided tensor, Input p, ulong outer, ulong middle, ulong inner) {
    if (tensor.type < 0) return 0.0f;
    return load(tensor.type, p, outer * tensor.outer + middle * tensor.middle + inner * tensor.inner);
}

// One item for each element of a state.
kernel void start_states(INPUT(hidden_state), INPUT(cell_state), OUTPUT(states), OUTPUT(factors), StartParams p) {
    FOR_EACH_ITEM(item, p.elements) {
        ulong chain = item / p.hidden, unit = item - chain * p.hidden;
        ulong direction = chain / p.batch, sequence = chain - direction * p.batch;
        float h = load_or_zero(p.hidden_state, START(hidden_state), direction, sequence, unit);
        store(F32, START(states), item, h);
        store(p.factor_type, START(factors), item, h);
        store(F32, START(states), p.elements + item, load_or_zero(p.cell_state, START(cell_state), direction, sequence, unit));
    }
}

typedef struct {
    Strided weights;
    uint hidden, block_items, blocks, items;
} PackParams;

// Copies the recurrent weights to [directions, blocks, GATES, hidden, block_items * WIDTH], in which `recur`
// reads them from start to end, with neighbouring units side by side. The last unit's weights fill the rest
// of its block. One item for each `vec` of that.
VECTOR_KERNEL void pack_weights(INPUT(weights), OUTPUT(packed), PackParams p) {
    FOR_EACH_ITEM(item, p.items) {
        uint line = (uint)item / p.block_items, k = line % p.hidden, matrix = line / p.hidden;
        uint gate = matrix % GATES, block = matrix / GATES % p.blocks, direction = matrix / GATES / p.blocks;
        uint unit = min((block * p.block_items + (uint)item % p.block_items) * WIDTH, p.hidden - 1);
        ulong at = direction * p.weights.outer + (gate * p.hidden + unit) * p.weights.middle + k * p.weights.inner;
        vec x = load_lanes(WEIGHTS_TYPE, START(weights), at, p.weights.middle, lanes_in(p.hidden - unit));
        store_vector(WEIGHTS_TYPE, START(packed), item * WIDTH, x);
    }
}

// For `recur`: adds this work-item's share of the terms to the sums of the gates in `from..to`.
#define ADD_PRODUCTS(from, to)                                                                       \
    _Pragma("unroll 4") for (uint k = part; k < end; k += parts) {                                   \
        float x = factor[k];                                                                         \
        UNROLL for (uint gate = from; gate < to; gate++)                                             \
            r[gate] += x * load_vector(WEIGHTS_TYPE, weights, (gate * p.hidden + k) * block_units); \
    }

// Runs `p.rounds` phases from step `step` on, products included. A work-group has `p.group_blocks` blocks of
// one chain's units. A phase needs every unit of the one before, so with several rounds it has them all.
//
// On a GPU, a work-group is `parts` rows of `p.block_items` work-items. Each row adds up its share of the
// terms, and the first row gathers those sums and finishes the units.
VECTOR_KERNEL void recur(INPUT(packed), CELL_PARAMETERS, RnnParams p, uint step) {
    Tensors t = CELL_TENSORS;
#if WIDE_ITEMS
    const uint lane = 0, part = 0, parts = 1, block_units = WIDTH;
#else
    local float partial[GATES][MAX_GROUP];
    uint id = get_local_id(0), block_units = p.block_items;
    uint lane = id % block_units, part = id / block_units, parts = get_local_size(0) / block_units;
#endif
    uint blocks = (p.hidden + block_units - 1) / block_units, groups = blocks / p.group_blocks;
    uint first_block = get_group_id(0) % groups * p.group_blocks, first_round = step * PHASES + p.phase;
    Chain chain = chain_at(&p, &t, get_group_id(0) / groups);

    // One flat loop, as PoCL is slow to compile barriers in nested ones.
    uint round = first_round, done = 0;
    do {
        // Going back and forth, a step starts with the weights that are still in the cache.
        uint block = first_block + (round / PHASES % 2 ? p.group_blocks - 1 - done : done);
        uint unit = block * block_units + lane;
        ulong start = (ulong)(chain.direction * blocks + block) * GATES * p.hidden * block_units + lane;
        Input weights = START(packed) + start * size_of(WEIGHTS_TYPE);
        global const float *factor = (global const float *)t.factors + round % 2 * p.factor_copies + (ulong)chain.number * p.hidden;
        uint end = unit < p.hidden && round / PHASES < chain.length ? p.hidden : 0;

        vec r[GATES];
        UNROLL for (uint gate = 0; gate < GATES; gate++) r[gate] = 0.0f;
#if PHASES == 1
        ADD_PRODUCTS(0, GATES)
#else
        if (round % PHASES == 0) {
            ADD_PRODUCTS(0, 2)
        } else {
            ADD_PRODUCTS(2, 3)
        }
#endif

#if WIDE_ITEMS
        update_units(&p, &t, chain, round, unit, r, F32);
#else
        UNROLL for (uint gate = 0; gate < GATES; gate++) partial[gate][id] = r[gate];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (part == 0 && unit < p.hidden) {
            for (uint other = 1; other < parts; other++)
                UNROLL for (uint gate = 0; gate < GATES; gate++) r[gate] += partial[gate][other * block_units + lane];
            update_units(&p, &t, chain, round, unit, r, F32);
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#endif
        done = done + 1 < p.group_blocks ? done + 1 : 0;
        round += done == 0;
    } while (round < first_round + p.rounds);
}

// Finishes one phase, whose products a matmul has left in `products`: f32 [chains, GATES * hidden].
// One item for each `vec` of a chain's units.
VECTOR_KERNEL void apply_gates(INPUT(products), CELL_PARAMETERS, RnnParams p, uint step) {
    Tensors t = CELL_TENSORS;
    uint vectors = (p.hidden + WIDTH - 1) / WIDTH;
    FOR_EACH_ITEM(item, (ulong)p.directions * p.batch * vectors) {
        ulong number = item / vectors;
        uint unit = (item - number * vectors) * WIDTH, count = lanes_in(p.hidden - unit);
        vec r[GATES];
        UNROLL for (uint gate = 0; gate < GATES; gate++) {
            ulong at = (number * GATES + gate) * p.hidden + unit;
            r[gate] = has_gate(p.phase, gate) ? load_lanes(F32, START(products), at, 1, count) : (vec)0.0f;
        }
        update_units(&p, &t, chain_at(&p, &t, number), step * PHASES + p.phase, unit, r, WEIGHTS_TYPE);
    }
}
