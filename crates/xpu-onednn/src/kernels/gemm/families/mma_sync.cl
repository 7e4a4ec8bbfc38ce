// NVIDIA's matrix instruction, for f16 and bf16 on sm_80 and later. Settings: MATRIX_BF16.
//
// A fragment is one operand of one instruction, spread over a warp's registers as the PTX manual
// describes for mma.m16n8k16.

#define LANE ((int)(get_local_id(0) % 32))
#define WARP ((int)(get_local_id(0) / 32))
#if MATRIX_BF16
#define PTX_TYPE "bf16"
#else
#define PTX_TYPE "f16"
#endif

// Adds 16 x 16 times 16 x 8. A lane's four `sums` are columns 2 * (LANE % 4) and the next, first of
// row LANE / 4 and then of the row that is 8 lower.
INLINE void mma(float *sums, uint4 a, uint2 b) {
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32." PTX_TYPE "." PTX_TYPE ".f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Rounds two floats to the factors' type, and packs them into one word.
#define HAS_NARROW_PAIR
INLINE uint narrow_pair(float low, float high) {
    uint pair;
    __asm__("cvt.rn." PTX_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

