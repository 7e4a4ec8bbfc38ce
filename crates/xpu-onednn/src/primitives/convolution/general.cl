// One work-item per result, on any layouts and types. Needs layout.cl, post_ops.cl, sum.cl and
// zero_points.cl. With DECONVOLUTION it is transposed: the window slides over the destination.

// Mirrors `Axis`: one of (w, h, d). A missing axis has size 1.
typedef struct {
    long input, output, window, step, dilation, padding;
} Axis;

// Mirrors `Parameters`.
typedef struct {
    Layout src, weights, dst;
    Axis axes[3];
    ulong count, rank, grouped;  // `grouped`: the weights start with an axis of groups
    ulong outputs, group_outputs, group_inputs;
} Parameters;

// The offset of position `at` along spatial axis `index` of (w, h, d), or 0 if there is no such axis.
// The spatial axes are a tensor's last. It has `p.rank` axes, and `extra` more if it has one of groups.
#define SPATIAL(layout, index, at, extra) \
    ((index) + 2 < p.rank ? axis_offset(&(layout), p.rank + (extra) - 1 - (index), at) : 0)

kernel void convolution(INPUT(src), INPUT(weights), OUTPUT(dst), Parameters p ZERO_POINT_PARAMETERS POST_OP_PARAMETERS) {
    ulong pixels = p.axes[0].output * p.axes[1].output * p.axes[2].output;
    ulong taps = p.axes[0].window * p.axes[1].window * p.axes[2].window;
    FOR_EACH_ITEM(item, p.count) {
        ulong image = item, pixel = peel(&image, pixels), channel = peel(&image, p.outputs);
        ulong group = channel, member = peel(&group, p.group_outputs), rest = pixel;
        ulong dst_at = axis_offset(&p.dst, 0, image) + axis_offset(&p.dst, 1, channel);
        long corner[3];
        for (uint index = 0; index < 3; index++) {
            ulong at = peel(&rest, p.axes[index].output);
            corner[index] = DECONVOLUTION ? at + p.axes[index].padding : at * p.axes[index].step - p.axes[index].padding;
            dst_at += SPATIAL(p.dst, index, at, 0);
        }
        ulong filter = p.grouped ? axis_offset(&p.weights, 0, group) + axis_offset(&p.weights, 1, member)
                                 : axis_offset(&p.weights, 0, channel);
#if INTEGER_SUMS
        uint src_zero = SRC_ZERO_POINT(image, channel, pixel), weights_zero = WEIGHTS_ZERO_POINT(image, channel, pixel), sum = 0;
#else
        Sum sum = {0.0f, 0.0f};
#endif
        for (ulong tap = 0; tap < taps; tap++) {
            ulong src_at = axis_offset(&p.src, 0, image), weights_at = filter;
            bool inside = true;
            rest = tap;
            for (uint index = 0; index < 3; index++) {
                ulong within = peel(&rest, p.axes[index].window), reach = within * p.axes[index].dilation;
#if DECONVOLUTION
                // The tap belongs to a window only if that would start at a multiple of the stride.
                ulong at = corner[index] - reach;
                inside &= reach <= (ulong)corner[index] && peel(&at, p.axes[index].step) == 0;
#else
                ulong at = corner[index] + reach;
#endif
                inside &= at < (ulong)p.axes[index].input;
                src_at += SPATIAL(p.src, index, at, 0);
                weights_at += SPATIAL(p.weights, index, within, p.grouped);
            }
            for (ulong input = 0; inside && input < p.group_inputs; input++) {
                ulong value = src_at + axis_offset(&p.src, 1, group * p.group_inputs + input);
                ulong weight = weights_at + axis_offset(&p.weights, 1 + p.grouped, input);
#if INTEGER_SUMS
                sum += (load_integer(p.src.type, START(src), value) - src_zero) *
                       (load_integer(p.weights.type, START(weights), weight) - weights_zero);
#else
                add_compensated(&sum, load(p.src.type, START(src), value) * load(p.weights.type, START(weights), weight));
#endif
            }
        }
#if INTEGER_SUMS
        float x = SUM_AS_FLOAT(sum);
#else
        float x = sum.total;
#endif
        float old = POST_OPS_READ_DST ? load(p.dst.type, START(dst), dst_at) : 0.0f;
        APPLY_POST_OPS(x, old, image, channel, pixel, 2, 1);
        store(STORED_TYPE(p.dst.type), START(dst), dst_at, x);
    }
}
