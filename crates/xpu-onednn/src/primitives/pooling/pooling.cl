// Each work-item pools one window, for WIDTH neighbouring channels. Axes are (image, channel, three
// spatial ones); spatial axes that the problem lacks come last, with size 1.
//
// Settings: GENERAL for any layouts and types. Otherwise SRC_TYPE and DST_TYPE are fixed, only the
// channels may be blocked, and a vector's channels are evenly spaced.

enum { POOL_MAX, POOL_AVERAGE_INCLUDE_PADDING, POOL_AVERAGE_EXCLUDE_PADDING };

// `step` is the distance between taps.
typedef struct { ulong input, output, taps, stride, step, before; } Slide;

typedef struct {
    Layout src, dst;
    Slide slides[3];
    ulong channels, items;
    int op, channels_last;
    // The result of a window that holds only padding.
    float empty, taps;
} Pooling;

#if GENERAL
#define SRC_TYPE p.src.type
#define DST_TYPE p.dst.type
#define OFFSET(layout, axis, at) axis_offset(&(layout), axis, at)
#else
#define OFFSET(layout, axis, at) ((at) * (layout).strides[axis])
#endif

// How many of a window's taps lie below `distance` from its start.
INLINE uint taps_below(const Slide *slide, long distance) {
    ulong taps = max(distance, 0l);
    if (slide->step > 1) {
        taps += slide->step - 1;
        peel(&taps, slide->step);
    }
    return min(taps, slide->taps);
}

VECTOR_KERNEL void pooling(INPUT(src), OUTPUT(dst), Pooling p) {
    FOR_EACH_ITEM(item, p.items) {
        ulong rest = item, pieces = (p.channels + WIDTH - 1) / WIDTH, channel = 0, to = 0, first[3];
        uint taps[3];
        if (p.channels_last) channel = peel(&rest, pieces) * WIDTH;
        UNROLL for (int axis = 2; axis >= 0; axis--) {
            const Slide *slide = &p.slides[axis];
            ulong at = slide->output > 1 ? peel(&rest, slide->output) : 0;
            long start = at * slide->stride - slide->before;
            uint skipped = taps_below(slide, -start);
            first[axis] = start + skipped * slide->step;
            taps[axis] = taps_below(slide, slide->input - start) - skipped;
            to += OFFSET(p.dst, 2 + axis, at);
        }
        if (!p.channels_last) channel = peel(&rest, pieces) * WIDTH;
        ulong plane = OFFSET(p.src, 0, rest) + axis_offset(&p.src, 1, channel);
        to += OFFSET(p.dst, 0, rest) + axis_offset(&p.dst, 1, channel);
        ulong src_lane_stride = axis_offset(&p.src, 1, 1);
        uint count = lanes_in(p.channels - channel);

        vec largest = -INFINITY;
        Sum sum = {0.0f, 0.0f};
        for (uint i = 0; i < taps[0]; i++) {
            for (uint j = 0; j < taps[1]; j++) {
                ulong line = plane + OFFSET(p.src, 2, first[0] + i * p.slides[0].step)
                                   + OFFSET(p.src, 3, first[1] + j * p.slides[1].step);
                for (uint k = 0; k < taps[2]; k++) {
                    ulong from = line + OFFSET(p.src, 4, first[2] + k * p.slides[2].step);
                    vec x = load_lanes(SRC_TYPE, START(src), from, src_lane_stride, count);
                    if (p.op == POOL_MAX) largest = MAX_OR_NAN(largest, x);
                    else add_compensated(&sum, x);
                }
            }
        }

        float inside = (float)taps[0] * taps[1] * taps[2];
        vec x = largest;
        if (p.op != POOL_MAX) x = sum.total / (p.op == POOL_AVERAGE_EXCLUDE_PADDING ? inside : p.taps);
        if (inside == 0.0f) x = p.empty;
        store_lanes(DST_TYPE, START(dst), to, axis_offset(&p.dst, 1, 1), count, x);
    }
}
