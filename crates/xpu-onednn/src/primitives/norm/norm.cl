// Layer and RMS normalisation, in passes over a row: its mean (for layer norm), its variance, and
// the results. rows.cl divides the work.
//
// Defines: those of rows.cl; CENTRED, 1 to subtract the mean; and, unless GENERAL is set,
// SCALE_TYPE and SHIFT_TYPE.

typedef struct {
    ulong stride;
    int type, present;
} ScaleOrShift;

typedef struct {
    Rows rows;
    ScaleOrShift scale, shift;
    float epsilon, length;
} NormParams;

#if GENERAL
#define SCALE_TYPE p->scale.type
#define SHIFT_TYPE p->shift.type
#endif

INLINE void norm_rows(Input src, Output dst, const NormParams *p, Input scale, Input shift, bool whole,
                      local float *exchange) {
    FOR_EACH_ROW(index, p->rows) {
        Row row;
        open_row(&row, &p->rows, index, src, dst, whole, 0.0f);

        float mean = 0.0f, mean_error = 0.0f;
#if CENTRED
        vec total = 0.0f;
        FOR_EACH_CHUNK(chunk, row) total += read_chunk(&row, chunk);
        mean = REDUCE_ROW(0, ADD, row, total) / p->length;
#endif

        // The corrected two-pass algorithm. With an exact mean the deviations would sum to 0, so
        // their average is the rounding error of `mean`. That matters for a row such as 10000 +-
        // 0.01.
        Sum squares = {0.0f, 0.0f}, deviations = {0.0f, 0.0f};
        FOR_EACH_CHUNK(chunk, row) {
            if (has_chunk(&row, chunk)) {
                vec deviation = mask_to_row(&row, chunk, read_chunk(&row, chunk) - mean, 0.0f);
                add_to_sum(&squares, deviation * deviation);
                add_to_sum(&deviations, deviation);
            }
        }
#if CENTRED
        mean_error = REDUCE_ROW(1, ADD, row, deviations.total) / p->length;
#endif
        float variance = REDUCE_ROW(2, ADD, row, squares.total) / p->length - mean_error * mean_error;
        float factor = 1.0f / sqrt((variance < 0.0f ? 0.0f : variance) + p->epsilon);

        FOR_EACH_CHUNK(chunk, row) {
            if (has_chunk(&row, chunk)) {
                vec times = 1.0f, plus = 0.0f;
                if (p->scale.present) times = load_chunk(&row, chunk, SCALE_TYPE, scale, p->scale.stride);
                if (p->shift.present) plus = load_chunk(&row, chunk, SHIFT_TYPE, shift, p->shift.stride);
                write_chunk(&row, chunk, fma((read_chunk(&row, chunk) - mean - mean_error) * factor, times, plus));
            }
        }
    }
}

#define ROW_PARAMETERS INPUT(src), OUTPUT(dst), NormParams p, INPUT(scale), INPUT(shift)
#define ROW_CALL(whole, exchange) \
    norm_rows(START(src), START(dst), &p, START(scale), START(shift), whole, exchange)
ROW_KERNELS(norm)
