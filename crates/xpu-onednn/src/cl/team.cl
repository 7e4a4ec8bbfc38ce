// Reductions across a vector's lanes, and across a team. A team is the neighbouring work-items that
// share one reduction: a power of two of them, in a one-dimensional work-group. A group of 256 can
// be one team, or 8 teams of 32. Needs types.cl and maths.cl.
//
// Defines, from `Target::sub_group_defines`, which a kernel without teams can leave out:
// - MAX_GROUP: the largest work-group. It sets EXCHANGE_SIZE.
// - LARGE_GROUP: the kernel requires work-groups of this size instead, at most SUB_GROUP squared.
// - SUB_GROUP: how many work-items can read each other's registers by shuffles. Without it, every
//   value goes through local memory.
// - PTX: the shuffles are NVIDIA's inline PTX, and not those of cl_intel_subgroups.

#ifndef MAX_GROUP
#define MAX_GROUP 1
#endif

#ifndef SUB_GROUP
#define SUB_GROUP 1
#endif

// A kernel that reduces is declared with TEAM_KERNEL and has `local float exchange[EXCHANGE_SIZE]`.
#ifdef LARGE_GROUP
#define EXCHANGE_SIZE (LARGE_GROUP / SUB_GROUP)
#define TEAM_GROUP __attribute__((reqd_work_group_size(LARGE_GROUP, 1, 1)))
#else
#define EXCHANGE_SIZE (MAX_GROUP / SUB_GROUP)
#define TEAM_GROUP
#endif

// `swap_lanes` is a butterfly shuffle: it returns the `x` of the work-item whose id is ours ^ mask.
#if SUB_GROUP == 1
#define TEAM_KERNEL VECTOR_KERNEL
#elif PTX
#define TEAM_KERNEL kernel TEAM_GROUP
INLINE float swap_lanes(float x, uint mask) {
    float other;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 0x1f, 0xffffffff;" : "=f"(other) : "f"(x), "r"(mask));
    return other;
}
INLINE bool any_in_sub_group(bool x) {
    uint found;
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                     : "=r"(found) : "r"((uint)x));
    return found;
}
#else
#define TEAM_KERNEL kernel TEAM_GROUP __attribute__((intel_reqd_sub_group_size(SUB_GROUP)))
INLINE float swap_lanes(float x, uint mask) { return intel_sub_group_shuffle_xor(x, mask); }
INLINE bool any_in_sub_group(bool x) { return sub_group_any(x); }
#endif

// `op` is ADD, MUL, MAX, MIN, or FMAX: a cheaper MAX that drops NaN.
enum { FMAX = -1 };
#define COMBINE(op, a, b)                                                                  \
    ((op) == FMAX ? fmax(a, b) : (op) == ADD ? (a) + (b) : (op) == MUL ? (a) * (b) \
     : (op) == MAX ? MAX_OR_NAN(a, b) : MIN_OR_NAN(a, b))

INLINE float identity_of(int op) { return op == ADD ? 0.0f : op == MUL ? 1.0f : op == MIN ? INFINITY : -INFINITY; }

INLINE float reduce_lanes(int op, vec x) {
#if WIDTH == 1
    return x;
#else
#if WIDTH == 16
    float8 eight = COMBINE(op, x.lo, x.hi);
    float4 four = COMBINE(op, eight.lo, eight.hi);
#elif WIDTH == 8
    float4 four = COMBINE(op, x.lo, x.hi);
#else
    float4 four = x;
#endif
    float low = COMBINE(op, four.x, four.z), high = COMBINE(op, four.y, four.w);
    return COMBINE(op, low, high);
#endif
}

#if SUB_GROUP > 1
// Reduces each run of `count` neighbouring work-items by shuffles. `count` is a power of two, and
// `most` is a constant bound on it, so that the loop can be unrolled.
INLINE float reduce_neighbours(int op, float x, uint count, uint most) {
    UNROLL for (uint mask = most / 2; mask > 0; mask /= 2) {
        float other = swap_lanes(x, mask);
        x = mask < count ? COMBINE(op, x, other) : x;
    }
    return x;
}
#endif

// Gives every member its team's result. `team` is the team's size. The whole work-group must call
// it, with the same `team`. It does not end in a barrier, so others may still be reading `exchange`
// when it returns: give the next reduction another array, or use `reduce_team`.
INLINE float reduce_team_once(int op, float x, uint team, local float *exchange) {
    uint id = get_local_id(0), first = id & ~(team - 1);
#if SUB_GROUP == 1
    exchange[id] = x;
    barrier(CLK_LOCAL_MEM_FENCE);
    // At least one step, even for a team of 1. PoCL's compiler copies the rest of the kernel for
    // each barrier that may be skipped, and a few of those take it minutes.
    uint span = team / 2;
    do {
        if (id - first < span) {
            float other = exchange[id + span];
            exchange[id] = x = COMBINE(op, x, other);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((span /= 2) > 0);
    return exchange[first];
#else
    x = reduce_neighbours(op, x, team, SUB_GROUP);
    if (team > SUB_GROUP) {
        uint parts = team / SUB_GROUP;
        if (id % SUB_GROUP == 0) exchange[id / SUB_GROUP] = x;
        barrier(CLK_LOCAL_MEM_FENCE);
        x = reduce_neighbours(op, exchange[first / SUB_GROUP + (id & (parts - 1))], parts, EXCHANGE_SIZE);
    }
    return x;
#endif
}

// The same, with a final barrier where needed, so that `exchange` can be used again at once.
INLINE float reduce_team(int op, float x, uint team, local float *exchange) {
    x = reduce_team_once(op, x, team, exchange);
    if (SUB_GROUP == 1 || team > SUB_GROUP) barrier(CLK_LOCAL_MEM_FENCE);
    return x;
}

// Whether `x`, which is the same for a whole team, holds for any of the teams that must reduce
// together: the sub-group if shuffles are enough for `team`, else the work-group. They all get the
// same answer, so a branch on it may reduce. It uses `exchange` as `reduce_team_once` does.
INLINE bool any_nearby(bool x, uint team, local float *exchange) {
#if SUB_GROUP > 1
    if (team <= SUB_GROUP) return any_in_sub_group(x);
    if (team == get_local_size(0)) return x;
#endif
    return reduce_team_once(FMAX, x ? 1.0f : 0.0f, get_local_size(0), exchange) > 0.0f;
}
