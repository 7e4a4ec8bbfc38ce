// What the attention kernels on NVIDIA's tensor cores share.

// Two ones of the factors' type, in one word.
#define TWO_ONES (MATRIX_BF16 ? 0x3f803f80u : 0x3c003c00u)

INLINE float power_of_two(float x) {
    float y;
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

// A weight is 2 to the power of (score - shift) * GAIN + WEIGHT_EXPONENT.
#ifdef MASK_TYPE
// The scores are already scaled and masked.
#define GAIN(heads) ((heads)->stretch * M_LOG2E_F)
#else
// The scale is part of GAIN. The highest unscaled score is also the highest scaled one only because
// the scale is positive.
#define GAIN(heads) ((heads)->scale * M_LOG2E_F)
#endif
#if F16_WEIGHTS
#define WEIGHT_EXPONENT(heads) F16_WEIGHT_EXPONENT
#else
#define WEIGHT_EXPONENT(heads) safe_weight_exponent(heads)
#endif

// Visits the columns that a lane has of a row of sums: element e of each fragment j.
#define FOR_EACH_COLUMN(j, e, columns) UNROLL for (int j = 0; j < (columns) / 8; j++) UNROLL for (int e = 0; e < 2; e++)
