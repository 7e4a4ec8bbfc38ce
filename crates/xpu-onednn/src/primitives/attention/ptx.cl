// What both attention kernels on NVIDIA's tensor cores share.

// Two ones of the factors' type, in one word.
#define TWO_ONES (MATRIX_BF16 ? 0x3f803f80u : 0x3c003c00u)

INLINE float power_of_two(float x) {
    float y;
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}
