// Layer and RMS normalisation, in passes over a row: its mean (for layer norm), its variance, and
// the results. A row for which that is not accurate is measured again. rows.cl divides the work.
//
// Defines: those of rows.cl; CENTRED, 1 to subtract the mean; and, unless GENERAL is set,
// SCALE_TYPE and SHIFT_TYPE. HAS_BOTH promises a scale and a shift, which saves filling in for them.

typedef struct {
    ulong stride;
    int type, present;
} ScaleOrShift;

typedef struct {
    Rows rows;
    ScaleOrShift scale, shift;
    float epsilon, inverse_length;
} NormParams;

#if GENERAL
#define SCALE_TYPE p->scale.type
#define SHIFT_TYPE p->shift.type
#endif

#define HAS_SCALE (HAS_BOTH || p->scale.present)
#define HAS_SHIFT (HAS_BOTH || p->shift.present)

// Below this, squares that underflowed may matter to a variance.
#define SMALLEST_VARIANCE 0x1p-100f

// How often `norm_rows` may measure a row again.
#define ROUNDS (CENTRED ? 3 : 1)

typedef struct {
    float mean, mean_error, variance, epsilon;
} Moments;

// The second pass of the corrected two-pass algorithm. With an exact mean the deviations would sum
// to 0, so their average is the error of `mean`. That matters for a row such as 10000 +- 0.01.
INLINE void measure_spread(Moments *moments, const Row *row, float inverse_length, local float *exchange) {
    Sum squares = {0.0f, 0.0f}, deviations = {0.0f, 0.0f};
    FOR_EACH_CHUNK(chunk, *row) {
        if (has_chunk(row, chunk)) {
            vec deviation = mask_to_row(row, chunk, read_chunk(row, chunk) - moments->mean, 0.0f);
#if HELD
            squares.total = fma(deviation, deviation, squares.total);
#else
            add_to_sum(&squares, deviation * deviation);
#endif
            add_to_sum(&deviations, deviation);
        }
    }
#if CENTRED
    moments->mean_error = REDUCE_ROW(1, ADD, *row, deviations.total) * inverse_length;
#endif
    moments->variance = REDUCE_ROW(2, ADD, *row, squares.total) * inverse_length - moments->mean_error * moments->mean_error;
}

// False if a sum overflowed or underflowed, or if the mean was so far off that correcting for it
// cancelled most of the variance, as in a row of equal values.
INLINE bool is_reliable(const Moments *moments) {
    float padded = moments->variance + moments->epsilon, error = moments->mean_error;
    return padded >= SMALLEST_VARIANCE && padded <= FLT_MAX && (error == 0.0f || error * error < moments->variance);
}

// Starts again with the row scaled so that `largest` is about 1. That changes no result, if epsilon
// is scaled too.
INLINE void restart_scaled(Moments *moments, Row *row, float largest) {
    float unit = ldexp(1.0f, -ilogb(clamp(fmax(largest, sqrt(moments->epsilon)), 0x1p-126f, 0x1p126f)));
    scale_row(row, unit);
    moments->mean = 0.0f;
    // An epsilon that became 0 would make 0 / 0 of a row of equal values.
    if (moments->epsilon > 0.0f) moments->epsilon = fmax(moments->epsilon * unit * unit, FLT_MIN);
}

INLINE void norm_rows(Input src, Output dst, const NormParams *p, Input scale, Input shift, enum Form form,
                      local float *exchange) {
    FOR_EACH_ROW(index, p->rows) {
        Row row;
        open_row(&row, &p->rows, index, src, dst, form, 0.0f);

        Moments moments = {0.0f, 0.0f, 0.0f, p->epsilon};
#if CENTRED
        vec total = 0.0f;
        FOR_EACH_CHUNK(chunk, row) total += read_chunk(&row, chunk);
        moments.mean = REDUCE_ROW(0, ADD, row, total) * p->inverse_length;
#endif
        measure_spread(&moments, &row, p->inverse_length, exchange);

        // Nearly every row is done by now. For any other, round 0 scales it and finds its mean,
        // round 1 corrects that to the nearest float, and round 2 measures from there. A row that
        // only waits for its neighbours measures the same again.
        //
        // The rounds are counted first: with barriers in the loop's condition too, PoCL's compiler
        // takes minutes and gives wrong results.
        int rounds = ANY_ROW(3, row, !is_reliable(&moments)) ? ROUNDS : 0;
        ROLLED for (int round = 0; round < rounds; round++) {
            vec magnitudes = 0.0f;
            FOR_EACH_CHUNK(chunk, row) magnitudes = fmax(magnitudes, fabs(read_chunk(&row, chunk)));
            float largest = REDUCE_ROW(0, FMAX, row, magnitudes);
            if (!is_reliable(&moments)) {
                if (round == 0) restart_scaled(&moments, &row, largest);
                else moments.mean += moments.mean_error;
            }
            measure_spread(&moments, &row, p->inverse_length, exchange);
        }
        float factor = rsqrt((moments.variance < 0.0f ? 0.0f : moments.variance) + moments.epsilon);

        FOR_EACH_CHUNK(chunk, row) {
            if (has_chunk(&row, chunk)) {
                vec x = fma(read_chunk(&row, chunk) - moments.mean, (vec)factor, (vec)(-moments.mean_error * factor));
                vec times = HAS_SCALE ? load_chunk(&row, chunk, SCALE_TYPE, scale, p->scale.stride) : (vec)1.0f;
                vec plus = HAS_SHIFT ? load_chunk(&row, chunk, SHIFT_TYPE, shift, p->shift.stride) : (vec)0.0f;
                write_chunk(&row, chunk, fma(x, times, plus));
            }
        }
    }
}

#define ROW_PARAMETERS INPUT(src), OUTPUT(dst), NormParams p, INPUT(scale), INPUT(shift)
#define ROW_CALL(form, exchange) \
    norm_rows(START(src), START(dst), &p, START(scale), START(shift), form, exchange)
ROW_KERNELS(norm)
