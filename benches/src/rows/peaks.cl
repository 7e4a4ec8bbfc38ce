// The most that a device can do: arithmetic on registers alone, and a plain copy.
//
// Defines: MATRIX, which is NONE, XMX or MMA; SIMD, the sub-group size of XMX; `sums_t`, the sums
// that one instruction adds to; CHAINS and UNROLLED.

#define NONE 0
#define XMX 1
#define MMA 2
#define UNROLL _Pragma("unroll")

// STEP adds a product of factors that are all 1. They come from arguments, so the compiler
// cannot know that: `one` is a float, and `ones` is two bf16.
#if MATRIX == XMX
#define ATTRIBUTES __attribute__((intel_reqd_sub_group_size(SIMD)))
#if SIMD == 8
typedef int8 rows_t;
#else
typedef short8 rows_t;
#endif
// Older compilers know the built-in but do not declare it.
float8 __attribute__((overloadable)) intel_sub_group_bf16_bf16_matrix_mad_k16(rows_t, int8, float8);
#define STEP(sums) sums = intel_sub_group_bf16_bf16_matrix_mad_k16(rows, columns, sums)
#elif MATRIX == MMA
#define ATTRIBUTES
#define STEP(sums)                                                                         \
    do {                                                                                   \
        float x = sums.s0, y = sums.s1, z = sums.s2, w = sums.s3;                          \
        __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "            \
                         "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};" \
                         : "+f"(x), "+f"(y), "+f"(z), "+f"(w) : "r"(ones));                \
        sums = (float4)(x, y, z, w);                                                       \
    } while (0)
#else
#define ATTRIBUTES __attribute__((vec_type_hint(sums_t)))
#define STEP(sums) sums = mad(sums, (sums_t)one, (sums_t)one)
#endif

// An instruction must wait for the last one that added to its sums, so several chains take turns.
// Each starts from other values, or the compiler would compute one and copy it.
kernel ATTRIBUTES void multiply(global sums_t *totals, float one, uint ones, uint rounds) {
    size_t item = get_global_id(0);
#if MATRIX == XMX
    // The shifts give 0, but might differ between lanes. Of a value that cannot, Intel's compiler
    // keeps one copy, and spreads it over the lanes again before each instruction.
    rows_t rows = (rows_t)(ones | (uint)(item >> 40));
    int8 columns = (int8)(ones | (uint)(item >> 41));
#endif
    sums_t chains[CHAINS];
    UNROLL for (int chain = 0; chain < CHAINS; chain++) chains[chain] = totals[item] + (float)chain;
    _Pragma("unroll 1") for (uint round = 0; round < rounds; round += UNROLLED)
        UNROLL for (int repeat = 0; repeat < UNROLLED; repeat++)
            UNROLL for (int chain = 0; chain < CHAINS; chain++) STEP(chains[chain]);
    UNROLL for (int chain = 1; chain < CHAINS; chain++) chains[0] += chains[chain];
    totals[item + get_global_size(0)] = chains[0];
}

kernel void copy(global const uint4 *src, global uint4 *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)];
}
