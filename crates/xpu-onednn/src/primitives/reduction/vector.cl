// One pass of a reduction, with vectors along whichever axis of src is densest. If that axis is
// reduced, a team of work-items shares each result; if it is kept ("across"), each lane is a result
// of its own. The steps are cut into splits, whose results lie `split_stride` apart in dst.
//
// Settings: SRC_TYPE, DST_TYPE, TEAMS. Operand 0 of the loops is src, and 1 is dst.

#define BATCH 4

typedef struct {
    Loops kept, reduced;
    ulong step_stride, src_lane_stride, dst_lane_stride, split_stride;
    // The length of the vectors' axis, and into how many results' worth of lanes it is cut.
    uint length, pieces;
    uint results, splits, steps, steps_per_row, steps_per_split;
    uint across, team_log2, unused;
    Recipe recipe;
} Vector;

TEAM_KERNEL void reduce(INPUT(src), OUTPUT(dst), Vector p) {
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
    uint step = split * p.steps_per_split + member;
#if TEAMS
    // Where the steps are whole, evenly spaced vectors, keep several loads in flight. The order of
    // the arithmetic stays the same.
    if (p.reduced.levels == 0 && p.src_lane_stride == 1 && p.step_stride % WIDTH == 0
        && is_vector_aligned(SRC_TYPE, START(src), from) && is_cheap(p.recipe)) {
        uint whole = !p.across ? min(end, p.length / WIDTH) : first_lane + WIDTH <= p.length ? end : 0;
        for (; step + (BATCH - 1) * team < whole; step += BATCH * team) {
            vec x[BATCH];
            UNROLL for (uint i = 0; i < BATCH; i++)
                x[i] = load_vector(SRC_TYPE, START(src), from + (step + i * team) * p.step_stride);
            UNROLL for (uint i = 0; i < BATCH; i++) accumulate(p.recipe, &sum, prepare_cheaply(p.recipe, x[i]));
        }
    }
#endif
    for (; step < end; step += team) {
        uint row = p.reduced.levels > 0 ? step / p.steps_per_row : 0, at = step - row * p.steps_per_row;
        uint count = lanes_in(p.length - (p.across ? first_lane : at * WIDTH));
        ulong offset = from + loop_offsets(&p.reduced, row).of[0] + at * p.step_stride;
        vec x = prepare(p.recipe, load_lanes(SRC_TYPE, START(src), offset, p.src_lane_stride, count));
        accumulate(p.recipe, &sum, first_lanes(x, count, identity));
    }

    float joint = reduce_lanes(p.recipe.combine, sum.total);
#if TEAMS
    local float exchange[EXCHANGE_SIZE];
    joint = reduce_team_once(p.recipe.combine, joint, team, exchange);
#endif
    if (active && member == 0) {
        vec x = finish(p.recipe, p.across ? sum.total : (vec)joint);
        store_lanes(DST_TYPE, START(dst), to, p.dst_lane_stride, p.across ? lanes_in(p.length - first_lane) : 1, x);
    }
}
