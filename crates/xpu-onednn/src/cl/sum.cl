// Kahan's compensated summation, whose rounding error does not grow with the number of terms.
// Needs types.cl. No defines.

// `lost` is the rounding error of the last addition, which the next one corrects.
typedef struct { vec total, lost; } Sum;

INLINE void add_compensated(Sum *sum, vec x) {
    vec term = x - sum->lost, total = sum->total + term;
    // An infinite total would make the error NaN, and then the total too.
    sum->lost = isfinite(total) ? (total - sum->total) - term : (vec)0.0f;
    sum->total = total;
}
