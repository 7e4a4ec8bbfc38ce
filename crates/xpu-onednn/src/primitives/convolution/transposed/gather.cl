// Adds up the terms that land on each result of a transposed convolution (col2im). A work-item takes
// WIDTH channels of one pixel, so nothing is written twice. Needs output.cl.
//
// Defines: SPATIAL_AXES, VALUES_TYPE, and WEIGHTS_TYPE if the values must still be multiplied by
// depthwise weights. In `geometry`, m counts the pixels and n a group's channels.

// Mirrors `Reach`: one of (w, h, d). Tap t of source pixel i lands on output o if
//
//     i * stride + t * dilation == o + padding.
//
// Dividing that by `common`, the greatest common divisor of stride and dilation, turns them into
// `tap_step` and `pixel_step`. From one solution to the next, t grows by the first and i falls by the
// second. `inverse` times `pixel_step` is 1 modulo `tap_step`, which gives the least t.
typedef struct {
    Divisor output, common, tap_step;
    int pixel_step, inverse, input, window, padding;
} Reach;

// Mirrors `Gather`.
typedef struct {
    long image, group, channel, pixel, tap, weights_channel, weights_tap;
    Reach axes[3];
    uint items;
    // Neighbouring work-items follow the destination's contiguous axis, whose length is `inner`.
    Divisor inner, outer;
    uint follows_channels;
} Gather;

typedef struct { int tap, pixel; } Term;

// Takes this axis's coordinate off `*index`, and gives the first term that lands there. If there is
// none, its pixel is negative.
INLINE Term first_term(Reach axis, uint *index) {
    uint place = take_remainder(index, axis.output) + axis.padding;
    bool is_reached = take_remainder(&place, axis.common) == 0;
    uint rest = place, product = take_remainder(&rest, axis.tap_step) * axis.inverse;
    uint tap = take_remainder(&product, axis.tap_step), back = tap * axis.pixel_step, pixel = place - back;
    take_remainder(&pixel, axis.tap_step);
    Term term = {tap, is_reached && tap < axis.window && back <= place ? pixel : -1};
    return term;
}

#define FOR_EACH_TERM(term, first, axis)                                 \
    for (Term term = first; term.pixel >= 0 && term.tap < axis.window;   \
         term.tap += axis.tap_step.value, term.pixel -= axis.pixel_step) \
        if (term.pixel < axis.input)

VECTOR_KERNEL void gather_windows(INPUT(values), INPUT(weights), OUTPUT(dst), Geometry geometry,
                                  Gather gather POST_OP_PARAMETERS) {
    uint group = get_global_id(0);
    if (group >= gather.items) return;
    uint inner = take_remainder(&group, gather.inner), outer = take_remainder(&group, gather.outer);
    uint row = gather.follows_channels ? outer : inner, channel = (gather.follows_channels ? inner : outer) * WIDTH;
    uint count = lanes_in(geometry.n - channel), image = row;

    Term first_w = first_term(gather.axes[0], &image), h = {0, 0}, d = {0, 0};
#if SPATIAL_AXES >= 2
    Term first_h = first_term(gather.axes[1], &image);
#endif
#if SPATIAL_AXES == 3
    Term first_d = first_term(gather.axes[2], &image);
#endif
    long start = image * gather.image + group * gather.group + channel * gather.channel;
    Sum sum = {(vec)0.0f, (vec)0.0f};
#if SPATIAL_AXES == 3
    FOR_EACH_TERM(d, first_d, gather.axes[2])
#endif
#if SPATIAL_AXES >= 2
    FOR_EACH_TERM(h, first_h, gather.axes[1])
#endif
    FOR_EACH_TERM(w, first_w, gather.axes[0]) {
        long pixel = ((long)d.pixel * gather.axes[1].input + h.pixel) * gather.axes[0].input + w.pixel;
        long tap = ((long)d.tap * gather.axes[1].window + h.tap) * gather.axes[0].window + w.tap;
        vec x = load_lanes(VALUES_TYPE, START(values), start + pixel * gather.pixel + tap * gather.tap, gather.channel, count);
#ifdef WEIGHTS_TYPE
        x *= load_lanes(WEIGHTS_TYPE, START(weights), channel * gather.weights_channel + tap * gather.weights_tap,
                        gather.weights_channel, count);
#endif
        add_compensated(&sum, x);
    }
    store_results(sum.total, count, &geometry, START(dst), (long)group * geometry.n * geometry.dst_column, group, row,
                  channel POST_OP_ARGUMENTS);
}
