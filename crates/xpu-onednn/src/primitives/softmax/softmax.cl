// Softmax and log-softmax, shifted by each row's maximum so that nothing overflows.

typedef struct {
    Rows rows;
    ulong logarithm;
} Softmax;

INLINE void softmax_rows(Input src, Output dst, const Softmax *p, bool whole, local float *exchange) {
    FOR_EACH_ROW(index, p->rows) {
        Row row;
        open_row(&row, &p->rows, index, src, dst, whole, -INFINITY);

        // The maximum drops a NaN, but its exponential still spoils the sum, as it should.
        vec largest = -INFINITY;
        FOR_EACH_CHUNK(chunk, row) largest = fmax(largest, get(&row, chunk));
        float top = REDUCE_ROW(0, LARGEST, row, largest);

        Sum sum = {0.0f, 0.0f};
        FOR_EACH_CHUNK(chunk, row) {
            vec shifted = get(&row, chunk) - top, power = exp(shifted);
            add(&sum, power);
#if HELD
            row.held[chunk] = p->logarithm ? shifted : power;
#endif
        }
        float total = REDUCE_ROW(1, ADD, row, sum.total);

        float factor = p->logarithm ? 1.0f : 1.0f / total, offset = p->logarithm ? -log(total) : 0.0f;
        FOR_EACH_CHUNK(chunk, row) {
            vec x = get(&row, chunk);
#if !HELD
            x = p->logarithm ? x - top : exp(x - top);
#endif
            if (exists(&row, chunk)) put(&row, chunk, x * factor + offset);
        }
    }
}

#define ROW_PARAMETERS INPUT(src), OUTPUT(dst), Softmax p
#define ROW_CALL(whole, exchange) softmax_rows(START(src), START(dst), &p, whole, exchange)
ROW_KERNELS(softmax)
