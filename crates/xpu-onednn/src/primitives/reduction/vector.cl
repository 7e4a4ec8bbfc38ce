// One pass of the fast reduction. Vectors lie along the axis of src that has the smallest stride,
// and a step loads and accumulates one vector. In a row-major matrix:
//
// - Summing each row reduces that axis. A team of work-items shares each result, and at the end
//   combines its lanes and its members.
// - Summing each column keeps it (`lanes_kept`). One work-item sums WIDTH columns, one in each
//   lane.
//
// To occupy more work-items, the steps can be cut into splits, each with its own partial result. A
// later pass combines those.
//
// Defines: SRC_TYPE, DST_TYPE, and those of `Target::team_defines`.

#define LOADS_AT_ONCE 4

typedef struct {
    // The kept and the reduced axes, without those that lanes and steps run along. Operand 0 is
    // src, and operand 1 is dst.
    Loops kept, reduced;
    // `split_stride` is the distance in dst between the partial results of two splits.
    ulong step_stride, src_lane_stride, dst_lane_stride, split_stride;
    // The length of the vectors' axis. With `lanes_kept` it is cut into `pieces` vectors; else that
    // is 1.
    uint length, pieces;
    // `results` counts a vector of kept lanes as one. A row is one run of the innermost reduced
    // loop.
    uint results, splits, steps, steps_per_row, steps_per_split;
    uint lanes_kept, team_log2, unused;
    Recipe recipe;
} VectorReductionParams;

// Loads step number `step` of the result whose elements start at `from`. Spare lanes get `filler`.
INLINE vec load_step(const VectorReductionParams *p, Input src, ulong from, uint first_lane, uint step, float filler) {
    uint row = p->reduced.levels > 0 ? step / p->steps_per_row : 0, at = step - row * p->steps_per_row;
    uint count = lanes_in(p->length - (p->lanes_kept ? first_lane : at * WIDTH));
    ulong offset = from + loop_offsets(&p->reduced, row).of[0] + at * p->step_stride;
    return first_lanes(load_lanes(SRC_TYPE, src, offset, p->src_lane_stride, count), count, filler);
}

// A member's sum of its steps, each times `shrink`. It seldom runs, so it is kept small.
INLINE vec sum_shrunk(const VectorReductionParams *p, Input src, ulong from, uint first_lane, uint step, uint end) {
    Sum sum = {0.0f, 0.0f};
    ROLLED for (; step < end; step += 1u << p->team_log2)
        add_compensated(&sum, load_step(p, src, from, first_lane, step, 0.0f) * p->recipe.shrink);
    return sum.total;
}

TEAM_KERNEL void reduce(INPUT(src), OUTPUT(dst), VectorReductionParams p) {
    uint team = 1u << p.team_log2, member = get_local_id(0) & (team - 1);
    uint item = get_global_id(0) >> p.team_log2, split = item / p.results, result = item % p.results;
    bool active = split < p.splits;
    uint first_lane = result % p.pieces * WIDTH;
    Offsets start = loop_offsets(&p.kept, result / p.pieces);
    ulong from = start.of[0] + first_lane * p.src_lane_stride;
    ulong to = start.of[1] + first_lane * p.dst_lane_stride + split * p.split_stride;

    float identity = identity_of(p.recipe.combine);
    Sum sum = {identity, 0.0f};
    uint end = active ? min((split + 1) * p.steps_per_split, p.steps) : 0;
    uint first_step = split * p.steps_per_split + member, step = first_step;
#if TEAMS
    // While the steps are full, aligned and evenly spaced vectors, issue several loads at once to
    // hide their latency. They are accumulated in the same order as below, so the result is the
    // same.
    if (p.reduced.levels == 0 && p.src_lane_stride == 1 && p.step_stride % WIDTH == 0
        && is_vector_aligned(SRC_TYPE, START(src), from) && is_cheap(p.recipe)) {
        uint full_steps = !p.lanes_kept ? min(end, p.length / WIDTH) : first_lane + WIDTH <= p.length ? end : 0;
        for (; step + (LOADS_AT_ONCE - 1) * team < full_steps; step += LOADS_AT_ONCE * team) {
            vec x[LOADS_AT_ONCE];
            UNROLL for (uint i = 0; i < LOADS_AT_ONCE; i++)
                x[i] = load_vector(SRC_TYPE, START(src), from + (step + i * team) * p.step_stride);
            UNROLL for (uint i = 0; i < LOADS_AT_ONCE; i++) accumulate(p.recipe, &sum, prepare_cheaply(p.recipe, x[i]));
        }
    }
#endif
    for (; step < end; step += team)
        accumulate(p.recipe, &sum, prepare(p.recipe, load_step(&p, START(src), from, first_lane, step, identity)));
    SHRINK(sum.total, p.recipe, sum_shrunk(&p, START(src), from, first_lane, first_step, end))

    float team_total = reduce_lanes(p.recipe.combine, sum.total);
#if TEAMS
    local float exchange[EXCHANGE_SIZE];
    team_total = reduce_team_once(p.recipe.combine, team_total, team, exchange);
#endif
    if (active && member == 0) {
        vec x = finish(p.recipe, p.lanes_kept ? sum.total : (vec)team_total);
        store_lanes(DST_TYPE, START(dst), to, p.dst_lane_stride, p.lanes_kept ? lanes_in(p.length - first_lane) : 1, x);
    }
}
