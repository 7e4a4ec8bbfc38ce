// Max and average pooling of small, dense windows on a GPU. A work-item computes ROWS results of one column,
// for WIDTH neighbouring channels. It issues all its loads before it needs any, and reduces each line of
// the source once, however many of its windows share that. A 1D problem has a height of 1.
//
// Defines: SRC_TYPE, DST_TYPE, those of pairs.cl, and these:
// - TAPS_W and TAPS_H, the window; STEP_H, the distance between two of them; ROWS.
// - AVERAGE: 0 for the maximum.
// With a WIDTH above 1, the channels are contiguous, aligned and a multiple of it.

typedef struct { ulong image, channel; uint row, column; } Strides;

typedef struct {
    Strides src, dst;
    // Each is (width, height).
    int input[2], output[2], before[2];
    int step_w, unused;
    // An item's number splits into these, innermost first. Its vector of channels is in `inner_vectors`
    // if the channels are contiguous, and otherwise in `outer_vectors`. The other one is 1.
    Divisor inner_vectors, columns, bands, outer_vectors;
    uint items;
    int counts_padding;
    // The result of a window that holds only padding.
    float empty_result;
    // A power of two that keeps the sum of a window's elements finite, if it multiplies each.
    float shrink;
} UnrolledParams;

#define LINES ((ROWS - 1) * STEP_H + TAPS_H)

INLINE vec join(vec a, vec b) {
#if AVERAGE
    return a + b;
#elif PTX_PAIRS && WIDTH == 1
    __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#elif PTX_PAIRS
    Lanes own = {a}, other = {b};
    FOR_EACH_LANE(lane) __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(own.each[lane]) : "f"(other.each[lane]));
    return own.all;
#else
    return MAX_OR_NAN(a, b);
#endif
}

// The maximum or the sum of each window.
INLINE void reduce_windows(vec *results, const UnrolledParams *p, Input plane, int left, int top) {
    // A tap in the padding reads the nearest element. That is in the window too, so only a sum must
    // leave it out.
    Input columns[TAPS_W];
    UNROLL for (int tap = 0; tap < TAPS_W; tap++)
        columns[tap] = plane + (ulong)(clamp(left + tap, 0, p->input[0] - 1) * p->src.column) * size_of(SRC_TYPE);
    UNROLL for (int line = 0; line < LINES; line++) {
        // Windows may have gaps between them.
        if (line % STEP_H >= TAPS_H) continue;
        uint start = clamp(top + line, 0, p->input[1] - 1) * p->src.row;
        vec across;
        UNROLL for (int tap = 0; tap < TAPS_W; tap++) {
            bool is_inside = ((uint)(top + line) < (uint)p->input[1]) & ((uint)(left + tap) < (uint)p->input[0]);
            vec x = load_whole_if(!AVERAGE || is_inside, SRC_TYPE, columns[tap], start);
            across = tap == 0 ? x : join(across, x);
        }
        UNROLL for (int row = 0; row < ROWS; row++) {
            int tap = line - row * STEP_H;
            if (tap >= 0 && tap < TAPS_H) results[row] = tap == 0 ? across : join(results[row], across);
        }
    }
}

// The sum of one window's elements, each times `shrink`. Unrolled, it would share the loads of
// `reduce_windows`, which would then keep every element in a register.
INLINE vec shrunk_sum(const UnrolledParams *p, Input plane, int left, int top) {
    vec sum = 0.0f;
    ROLLED for (int row = max(top, 0); row < min(top + TAPS_H, p->input[1]); row++) {
        ROLLED for (int column = max(left, 0); column < min(left + TAPS_W, p->input[0]); column++)
            sum += load_whole(SRC_TYPE, plane, row * p->src.row + column * p->src.column) * p->shrink;
    }
    return sum;
}

INLINE int taps_inside(int start, int taps, int size) { return max(min(start + taps, size) - max(start, 0), 0); }

kernel void pooling(INPUT(src), OUTPUT(dst), UnrolledParams p) {
    uint rest = get_global_id(0);
    if (rest >= p.items) return;
    uint channel = take_remainder(&rest, p.inner_vectors);
    int column = take_remainder(&rest, p.columns), first_row = take_remainder(&rest, p.bands) * ROWS;
    channel = (channel + take_remainder(&rest, p.outer_vectors)) * WIDTH;
    Input from = START(src) + (rest * p.src.image + channel * p.src.channel) * size_of(SRC_TYPE);
    Output to = START(dst) + (rest * p.dst.image + channel * p.dst.channel) * size_of(DST_TYPE);
    int left = column * p.step_w - p.before[0], top = first_row * STEP_H - p.before[1];

    vec results[ROWS];
    reduce_windows(results, &p, from, left, top);
    int columns = taps_inside(left, TAPS_W, p.input[0]), inside[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) inside[row] = columns * taps_inside(top + row * STEP_H, TAPS_H, p.input[1]);
#if AVERAGE
    UNROLL for (int row = 0; row < ROWS; row++) {
        float divisor = p.counts_padding ? TAPS_W * TAPS_H : max(inside[row], 1);
        vec x = results[row] /= divisor;
        if (!all_finite(x)) {
            // The sum may have overflowed where the average would not.
            vec sum = shrunk_sum(&p, from, left, top + row * STEP_H);
            results[row] = isfinite(x) ? x : LIMIT_MEAN(sum / (divisor * p.shrink), sum, FLT_MAX);
        }
    }
#endif
    UNROLL for (int row = 0; row < ROWS; row++) {
        vec x = inside[row] > 0 ? results[row] : (vec)p.empty_result;
        if (first_row + row < p.output[1]) store_whole(DST_TYPE, to, (first_row + row) * p.dst.row + column * p.dst.column, x);
    }
}
