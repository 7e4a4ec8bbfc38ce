// Layer and RMS normalisation.
//
// Settings: CENTRED (layer norm), and outside GENERAL mode SCALE_TYPE and SHIFT_TYPE.

// A scale or a shift.
typedef struct {
    ulong stride;
    int type, present;
} Factor;

typedef struct {
    Rows rows;
    Factor scale, shift;
    float epsilon, length;
} Norm;

#if GENERAL
#define SCALE_TYPE p->scale.type
#define SHIFT_TYPE p->shift.type
#endif

INLINE void norm_rows(Input src, Output dst, const Norm *p, Input scale, Input shift, bool whole,
                      local float *exchange) {
    FOR_EACH_ROW(index, p->rows) {
        Row row;
        open_row(&row, &p->rows, index, src, dst, whole, 0.0f);

        float mean = 0.0f, residue = 0.0f;
#if CENTRED
        vec total = 0.0f;
        FOR_EACH_CHUNK(chunk, row) total += get(&row, chunk);
        mean = REDUCE_ROW(0, ADD, row, total) / p->length;
#endif

        // The corrected two-pass algorithm: the deviations' own mean is the rounding error of
        // `mean`, which matters when that is large against their spread.
        Sum squares = {0.0f, 0.0f}, deviations = {0.0f, 0.0f};
        FOR_EACH_CHUNK(chunk, row) {
            if (exists(&row, chunk)) {
                vec deviation = inside(&row, chunk, get(&row, chunk) - mean, 0.0f);
                add(&squares, deviation * deviation);
                add(&deviations, deviation);
            }
        }
#if CENTRED
        residue = REDUCE_ROW(1, ADD, row, deviations.total) / p->length;
#endif
        float variance = REDUCE_ROW(2, ADD, row, squares.total) / p->length - residue * residue;
        float factor = 1.0f / sqrt((variance < 0.0f ? 0.0f : variance) + p->epsilon);

        FOR_EACH_CHUNK(chunk, row) {
            if (exists(&row, chunk)) {
                vec times = 1.0f, plus = 0.0f;
                if (p->scale.present) times = load_chunk(&row, chunk, SCALE_TYPE, scale, p->scale.stride);
                if (p->shift.present) plus = load_chunk(&row, chunk, SHIFT_TYPE, shift, p->shift.stride);
                put(&row, chunk, fma((get(&row, chunk) - mean - residue) * factor, times, plus));
            }
        }
    }
}

#define ROW_PARAMETERS INPUT(src), OUTPUT(dst), Norm p, INPUT(scale), INPUT(shift)
#define ROW_CALL(whole, exchange) \
    norm_rows(START(src), START(dst), &p, START(scale), START(shift), whole, exchange)
ROW_KERNELS(norm)
