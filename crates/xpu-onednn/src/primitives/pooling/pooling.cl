// Max and average pooling. Each work-item computes one output pixel, for WIDTH neighbouring
// channels. The axes are image, channel and three spatial ones; a 1D or 2D problem's last ones have
// size 1. A tap is one position in the window.
//
// Defines: GENERAL, for any layouts and types. Otherwise SRC_TYPE, DST_TYPE and those of types.cl:
// only the channels may then be blocked, and a vector's channels must be evenly spaced. In either
// case, those of layout.cl.

enum { POOL_MAX, POOL_AVERAGE_INCLUDE_PADDING, POOL_AVERAGE_EXCLUDE_PADDING };

// One spatial axis: the sizes of src, dst and the window, the distance between windows, the
// distance between taps, and the padding before src.
typedef struct { ulong input, output, taps, stride, step, before; } WindowAxis;

typedef struct {
    Layout src, dst;
    WindowAxis axes[3];
    ulong channels, items;
    // `channels_last` says that dst's channels are contiguous. Neighbouring work-items then take
    // neighbouring channels, and otherwise neighbouring pixels, so that writes are coalesced.
    int op, channels_last;
    // The result of a window that holds only padding, and the number of taps in a window.
    float empty_result, window_size;
    // A power of two that keeps the sum of a window's elements finite, if it multiplies each.
    float shrink;
    int unused;
} PoolingParams;

#if GENERAL
#define SRC_TYPE p->src.type
#define DST_TYPE p.dst.type
#define OFFSET(layout, axis, at) axis_offset(&(layout), axis, at)
#else
#define OFFSET(layout, axis, at) ((at) * (layout).strides[axis])
#endif

// How many of a window's taps are less than `distance` from its start.
INLINE uint taps_below(const WindowAxis *along, long distance) {
    ulong taps = max(distance, 0l);
    if (along->step > 1) {
        taps += along->step - 1;
        peel(&taps, along->step);
    }
    return min(taps, along->taps);
}

// The maximum of a clipped window, or the sum of its elements times `unit`, for `count` channels.
INLINE vec reduce_window(const PoolingParams *p, Input src, ulong plane, const ulong *first, const uint *taps,
                         uint count, float unit) {
    ulong lane_stride = axis_offset(&p->src, 1, 1);
    vec largest = -INFINITY;
    Sum sum = {0.0f, 0.0f};
    for (uint i = 0; i < taps[0]; i++) {
        for (uint j = 0; j < taps[1]; j++) {
            ulong line = plane + OFFSET(p->src, 2, first[0] + i * p->axes[0].step)
                               + OFFSET(p->src, 3, first[1] + j * p->axes[1].step);
            for (uint k = 0; k < taps[2]; k++) {
                ulong from = line + OFFSET(p->src, 4, first[2] + k * p->axes[2].step);
                vec x = load_lanes(SRC_TYPE, src, from, lane_stride, count);
                if (p->op == POOL_MAX) largest = MAX_OR_NAN(largest, x);
                else add_compensated(&sum, x * unit);
            }
        }
    }
    return p->op == POOL_MAX ? largest : sum.total;
}

VECTOR_KERNEL void pooling(INPUT(src), OUTPUT(dst), PoolingParams p) {
    FOR_EACH_ITEM(item, p.items) {
        ulong rest = item, pieces = (p.channels + WIDTH - 1) / WIDTH, channel = 0, to = 0, first[3];
        uint taps[3];
        if (p.channels_last) channel = peel(&rest, pieces) * WIDTH;
        UNROLL for (int axis = 2; axis >= 0; axis--) {
            const WindowAxis *along = &p.axes[axis];
            ulong at = along->output > 1 ? peel(&rest, along->output) : 0;
            // Clip the window to src: `first` is its first tap inside, and `taps` how many are.
            long start = at * along->stride - along->before;
            uint skipped = taps_below(along, -start);
            first[axis] = start + skipped * along->step;
            taps[axis] = taps_below(along, along->input - start) - skipped;
            to += OFFSET(p.dst, 2 + axis, at);
        }
        if (!p.channels_last) channel = peel(&rest, pieces) * WIDTH;
        ulong plane = OFFSET(p.src, 0, rest) + axis_offset(&p.src, 1, channel);
        to += OFFSET(p.dst, 0, rest) + axis_offset(&p.dst, 1, channel);
        uint count = lanes_in(p.channels - channel);

        float inside = (float)taps[0] * taps[1] * taps[2];
        vec x = reduce_window(&p, START(src), plane, first, taps, count, 1.0f);
        if (p.op != POOL_MAX) {
            float divisor = p.op == POOL_AVERAGE_EXCLUDE_PADDING ? inside : p.window_size;
            x /= divisor;
            if (!all_finite(x)) {
                // The sum may have overflowed where the average would not.
                vec sum = reduce_window(&p, START(src), plane, first, taps, count, p.shrink);
                x = isfinite(x) ? x : LIMIT_MEAN(sum / (divisor * p.shrink), sum, FLT_MAX);
            }
        }
        if (inside == 0.0f) x = p.empty_result;
        store_lanes(DST_TYPE, START(dst), to, axis_offset(&p.dst, 1, 1), count, x);
    }
}
