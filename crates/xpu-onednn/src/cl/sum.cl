// Sums whose rounding error does not grow with the number of terms, and means that do not overflow.
// Needs types.cl. No defines.

// Kahan's summation. `lost` is the rounding error of the last addition, which the next one corrects.
typedef struct { vec total, lost; } Sum;

INLINE void add_compensated(Sum *sum, vec x) {
    vec term = x - sum->lost, total = sum->total + term;
    // An infinite total would make the error NaN, and then the total too.
    sum->lost = isfinite(total) ? (total - sum->total) - term : (vec)0.0f;
    sum->total = total;
}

// Kahan's summation for a loop that cannot afford it at every term. The loop adds to `run` as usual,
// and now and then carries that into `total`. What `total` rounds off stays in `run`, and so is not
// lost. Both are variables of `type`: float, or a vector.
#define CARRY(type, total, run)                                               \
    do {                                                                      \
        type old_total = (total), new_total = old_total + (run);              \
        (run) = isfinite(new_total) ? (run) - (new_total - old_total) : 0.0f; \
        (total) = new_total;                                                  \
    } while (0)

#if WIDTH == 1
INLINE bool all_finite(vec x) { return isfinite(x); }
#else
INLINE bool all_finite(vec x) { return all(isfinite(x)); }
#endif

// A mean of values up to `largest` is no larger, but rounding could make it so, and then infinite.
// So this limits `mean`, unless the `sum` that it came from shows that a value was not finite.
#define LIMIT_MEAN(mean, sum, largest) (isfinite(sum) && fabs(mean) > (largest) ? sign(mean) * (largest) : (mean))
