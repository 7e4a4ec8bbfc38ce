// Depthwise convolution of floats over one or two axes. A work-item computes a run of RUN results along
// one axis, for WIDTH neighbouring channels. For each line of the window along that axis, it loads the
// source and the weights once, and slides the window over them in registers.
//
// Defines: SRC_TYPE, WEIGHTS_TYPE, DST_TYPE, those of pairs.cl and post_ops.cl, and these:
// - RUN.
// - TAPS and STEP: the window's size and stride along the run. Where windows share no loads, both are
//   1, and a run-time loop takes the taps.
// - DST_VECTORS: the channels of dst are contiguous and aligned. With a WIDTH above 1, those of the
//   source and the weights always are.
// - QUADS: WIDTH is 1, and each four results of a run are one aligned vector of dst, or past its end.

// Mirrors the struct of the same name in sliding.rs, which describes the fields.
typedef struct {
    int input, output, step, dilation, before, taps;
    uint src_stride, dst_stride, weights_stride, pixel_stride;
} SlidingAxis;

typedef struct {
    ulong src_image, src_channel, dst_image, dst_channel, weights_channel;
    SlidingAxis along, across;
    Divisor inner_vectors, lines, runs, outer_vectors;
    int run_pitch, spread;
    uint items, unused;
} SlidingParams;

#define INPUTS ((RUN - 1) * STEP + TAPS)

// Adds one line of the window to each result. Its inputs lie `gap` apart, from `first` on.
INLINE void add_line(vec *sums, const SlidingAxis *along, Input line, int first, int gap, Input weights) {
    vec factors[TAPS];
    UNROLL for (int tap = 0; tap < TAPS; tap++) factors[tap] = load_whole(WEIGHTS_TYPE, weights, tap * along->weights_stride);
    UNROLL for (int input = 0; input < INPUTS; input++) {
        int at = first + input * gap;
        bool is_inside = (uint)at < (uint)along->input;
        vec x = load_whole_if(is_inside, SRC_TYPE, line, is_inside ? at * along->src_stride : 0);
        UNROLL for (int result = 0; result < RUN; result++) {
            int tap = input - result * STEP;
            if (tap >= 0 && tap < TAPS) sums[result] += x * factors[tap];
        }
    }
}

// As `add_line` for a window of any length, but a tap in the padding is skipped, not multiplied by 0.
INLINE void add_line_without_padding(vec *sums, const SlidingAxis *along, Input line, int first, int gap, Input weights) {
    ROLLED for (int tap = 0; tap < along->taps; tap++) {
        vec factor = load_whole(WEIGHTS_TYPE, weights, tap * along->weights_stride);
        UNROLL for (int result = 0; result < RUN; result++) {
            int at = first + tap * along->dilation + result * gap;
            if ((uint)at < (uint)along->input) sums[result] += load_whole(SRC_TYPE, line, at * along->src_stride) * factor;
        }
    }
}

// The sums of a run, whose first window begins at `start` along the run, and at `top` across it.
INLINE void sum_windows(vec *sums, const SlidingParams *p, Input plane, Input filter, int start, int top, bool skips_padding) {
    UNROLL for (int result = 0; result < RUN; result++) sums[result] = 0.0f;
    int gap = p->spread * p->along.step;
    ROLLED for (int tap = 0; tap < p->across.taps; tap++) {
        int at = top + tap * p->across.dilation;
        if ((uint)at >= (uint)p->across.input) continue;
        Input from = plane + (ulong)(at * p->across.src_stride) * size_of(SRC_TYPE);
        Input factors = filter + (ulong)(tap * p->across.weights_stride) * size_of(WEIGHTS_TYPE);
        if (skips_padding) {
            add_line_without_padding(sums, &p->along, from, start, gap, factors);
        } else if (TAPS > 1) {
            add_line(sums, &p->along, from, start, 1, factors);
        } else {
            for (int inner = 0; inner < p->along.taps; inner++) {
                add_line(sums, &p->along, from, start + inner * p->along.dilation, gap,
                         factors + (ulong)(inner * p->along.weights_stride) * size_of(WEIGHTS_TYPE));
            }
        }
    }
}

#if QUADS
INLINE void store_quad(Output p, uint i, const float *x) {
    float4 four = (float4)(x[0], x[1], x[2], x[3]);
    if (DST_TYPE == F16) vstorea_half4_rte(four, 0, (global half *)p + i);
    else if (DST_TYPE == BF16) *(global ushort4 *)((global ushort *)p + i) = convert_ushort4(BF16_BITS(as_uint4(four)));
    else *(global float4 *)((global float *)p + i) = four;
}
#endif

VECTOR_KERNEL void depthwise(INPUT(src), INPUT(weights), OUTPUT(dst), SlidingParams p POST_OP_PARAMETERS) {
    uint image = get_global_id(0);
    if (image >= p.items) return;
    uint channel = take_remainder(&image, p.inner_vectors);
    int line = take_remainder(&image, p.lines), first = take_remainder(&image, p.runs) * p.run_pitch;
    channel = (channel + take_remainder(&image, p.outer_vectors)) * WIDTH;
    Input plane = START(src) + (image * p.src_image + channel * p.src_channel) * size_of(SRC_TYPE);
    Input filter = START(weights) + channel * p.weights_channel * size_of(WEIGHTS_TYPE);

    vec sums[RUN];
    int start = first * p.along.step - p.along.before, top = line * p.across.step - p.across.before;
    sum_windows(sums, &p, plane, filter, start, top, false);
    // That took the padding along the run as zeros, and 0 times an infinite or NaN weight is NaN. Such
    // a weight leaves no sum of the run finite, so testing one sum finds it, outside the loops.
    if (!all_finite(sums[0])) sum_windows(sums, &p, plane, filter, start, top, true);

    // All post-ops come before any store, so that the compiler may load a bias once. A result past the
    // end takes the place of the run's first for them, and is then dropped.
    Output to = START(dst) + (image * p.dst_image + channel * p.dst_channel + line * p.across.dst_stride) * size_of(DST_TYPE);
    UNROLL for (int result = 0; result < RUN; result++) {
        uint at = first + result * p.spread;
        at = at < p.along.output ? at : first;
        vec old = POST_OPS_READ_DST ? load_lanes(DST_TYPE, to, at * p.along.dst_stride, p.dst_channel, WIDTH) : (vec)0.0f;
        APPLY_POST_OPS(sums[result], old, image, channel, at * p.along.pixel_stride + line * p.across.pixel_stride, 1, WIDTH);
    }
#if QUADS
    UNROLL for (int result = 0; result < RUN; result += 4) {
        if (first + result < p.along.output) store_quad(to, first + result, sums + result);
    }
#else
    UNROLL for (int result = 0; result < RUN; result++) {
        uint at = first + result * p.spread;
        if (at >= p.along.output) continue;
        if (DST_VECTORS) store_whole(DST_TYPE, to, at * p.along.dst_stride, sums[result]);
        else store_lanes(DST_TYPE, to, at * p.along.dst_stride, p.dst_channel, WIDTH, sums[result]);
    }
#endif
}
