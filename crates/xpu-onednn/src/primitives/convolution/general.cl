// One work-item per result, on any layouts and types. Needs layout.cl, post_ops.cl and sum.cl.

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

kernel void convolution(INPUT(src), INPUT(weights), OUTPUT(dst), Parameters p POST_OP_PARAMETERS) {
    ulong pixels = p.axes[0].output * p.axes[1].output * p.axes[2].output;
    ulong taps = p.axes[0].window * p.axes[1].window * p.axes[2].window;
    FOR_EACH_ITEM(item, p.count) {
        ulong image = item, pixel = peel(&image, pixels), channel = peel(&image, p.outputs);
        ulong group = channel, member = peel(&group, p.group_outputs), rest = pixel;
        ulong dst_at = axis_offset(&p.dst, 0, image) + axis_offset(&p.dst, 1, channel);
        long corner[3];
        for (uint index = 0; index < 3; index++) {
            ulong at = peel(&rest, p.axes[index].output);
            corner[index] = at * p.axes[index].step - p.axes[index].padding;
            dst_at += SPATIAL(p.dst, index, at, 0);
        }
        ulong filter = p.grouped ? axis_offset(&p.weights, 0, group) + axis_offset(&p.weights, 1, member)
                                 : axis_offset(&p.weights, 0, channel);
        Sum sum = {0.0f, 0.0f};
        for (ulong tap = 0; tap < taps; tap++) {
            ulong src_at = axis_offset(&p.src, 0, image), weights_at = filter;
            bool inside = true;
            rest = tap;
            for (uint index = 0; index < 3; index++) {
                ulong within = peel(&rest, p.axes[index].window), at = corner[index] + within * p.axes[index].dilation;
                inside &= at < (ulong)p.axes[index].input;
                src_at += SPATIAL(p.src, index, at, 0);
                weights_at += SPATIAL(p.weights, index, within, p.grouped);
            }
            for (ulong input = 0; inside && input < p.group_inputs; input++)
                add_compensated(&sum, load(p.src.type, START(src), src_at + axis_offset(&p.src, 1, group * p.group_inputs + input)) *
                                      load(p.weights.type, START(weights), weights_at + axis_offset(&p.weights, 1 + p.grouped, input)));
        }
        float x = sum.total;
        float old = POST_OPS_READ_DST ? load(p.dst.type, START(dst), dst_at) : 0.0f;
        APPLY_POST_OPS(x, old, image, channel, pixel, 2, 1);
        store(p.dst.type, START(dst), dst_at, x);
    }
}
