// Softmax and log-softmax, in three passes over a row: its maximum, the sum of exp(x - maximum),
// and the results. Subtracting the maximum keeps `exp` from overflowing.
//
// rows.cl divides the work, and lists the defines.

typedef struct {
    Rows rows;
    ulong logarithm;
} SoftmaxParams;

INLINE void softmax_rows(Input src, Output dst, const SoftmaxParams *p, bool whole, local float *exchange) {
    FOR_EACH_ROW(index, p->rows) {
        Row row;
        open_row(&row, &p->rows, index, src, dst, whole, -INFINITY);

        // `fmax` ignores a NaN, but exp(NaN) makes the sum NaN, so the whole row still comes out
        // NaN.
        vec largest = -INFINITY;
        FOR_EACH_CHUNK(chunk, row) largest = fmax(largest, read_chunk(&row, chunk));
        float row_max = REDUCE_ROW(0, FMAX, row, largest);

        Sum sum = {0.0f, 0.0f};
        FOR_EACH_CHUNK(chunk, row) {
            vec shifted = read_chunk(&row, chunk) - row_max, power = exp(shifted);
            add_to_sum(&sum, power);
#if HELD
            // Keep what the last pass needs, so that it does not compute `exp` again.
            row.held[chunk] = p->logarithm ? shifted : power;
#endif
        }
        float total = REDUCE_ROW(1, ADD, row, sum.total);

        float factor = p->logarithm ? 1.0f : 1.0f / total, offset = p->logarithm ? -log(total) : 0.0f;
        FOR_EACH_CHUNK(chunk, row) {
            vec x = read_chunk(&row, chunk);
#if !HELD
            x = p->logarithm ? x - row_max : exp(x - row_max);
#endif
            if (has_chunk(&row, chunk)) write_chunk(&row, chunk, x * factor + offset);
        }
    }
}

#define ROW_PARAMETERS INPUT(src), OUTPUT(dst), SoftmaxParams p
#define ROW_CALL(whole, exchange) softmax_rows(START(src), START(dst), &p, whole, exchange)
ROW_KERNELS(softmax)
