// Resizes spatial axes. A work-item takes WIDTH channels of one pixel, which share their neighbours in
// the source and the weights of those. Needs layout.cl and post_ops.cl.
//
// Defines: RANK, SRC_TYPE, DST_TYPE, and INTERPOLATES, which is 0 for the nearest element.

typedef struct { ulong input, output, src_stride, dst_stride; } Axis;

// Mirrors `Parameters`. The axes are the batch, the channels, and the spatial ones.
typedef struct {
    Axis axes[5];
    ulong pixels, items;
} Parameters;

// Along one axis: the offset and weight of the element before a position, and the weight of the next.
typedef struct {
    ulong offset;
    float weights[2];
} Neighbours;

// Positions are counted in integers, in steps of 1 / (2 * output), so a long axis loses no accuracy.
INLINE Neighbours neighbours_of(Axis axis, ulong at) {
    ulong steps = 2 * axis.output, position = (2 * at + 1) * axis.input;
    // Signed, because the unsigned form compiles to a saturating subtraction that Oclgrind lacks.
    if (INTERPOLATES) position = max((long)(position - axis.output), (long)0);
    ulong past = peel(&position, steps);
    if (!INTERPOLATES || position + 1 == axis.input) past = 0;
    Neighbours neighbours = {position * axis.src_stride, {1.0f, 0.0f}};
    if (past > 0) {
        neighbours.weights[0] = (float)(steps - past) / (float)steps;
        neighbours.weights[1] = (float)past / (float)steps;
    }
    return neighbours;
}

VECTOR_KERNEL void resampling(INPUT(src), OUTPUT(dst), Parameters p POST_OP_PARAMETERS) {
    Axis batch = p.axes[0], channels = p.axes[1];
    ulong vectors = (channels.output + WIDTH - 1) / WIDTH;
    // Neighbouring work-items follow the destination's contiguous axis.
    bool follows_channels = channels.dst_stride == 1;
    FOR_EACH_ITEM(item, p.items) {
        ulong image = item, inner = peel(&image, follows_channels ? vectors : p.pixels);
        ulong outer = peel(&image, follows_channels ? p.pixels : vectors);
        ulong pixel = follows_channels ? outer : inner, channel = (follows_channels ? inner : outer) * WIDTH;
        uint count = lanes_in(channels.output - channel);

        ulong src_at = image * batch.src_stride + channel * channels.src_stride;
        ulong dst_at = image * batch.dst_stride + channel * channels.dst_stride, rest = pixel;
        Neighbours along[RANK];
        UNROLL for (int axis = RANK - 1; axis >= 2; axis--) {
            ulong at = peel(&rest, p.axes[axis].output);
            along[axis] = neighbours_of(p.axes[axis], at);
            src_at += along[axis].offset;
            dst_at += at * p.axes[axis].dst_stride;
        }

        // Adding -0 changes no value, so a lone neighbour of -0 keeps its sign.
        vec x = -0.0f;
        ROLLED for (uint corner = 0; corner < (INTERPOLATES ? 1 << (RANK - 2) : 1); corner++) {
            ulong at = src_at;
            float weight = 1.0f;
            UNROLL for (int axis = 2; axis < RANK; axis++) {
                bool is_next = corner >> (axis - 2) & 1;
                weight *= is_next ? along[axis].weights[1] : along[axis].weights[0];
                // The element after the last has weight 0, and no address of it is ever formed.
                at += is_next && along[axis].weights[1] > 0.0f ? p.axes[axis].src_stride : 0;
            }
            if (weight > 0.0f) x += weight * load_lanes(SRC_TYPE, START(src), at, channels.src_stride, count);
        }
        vec old = POST_OPS_READ_DST ? load_lanes(DST_TYPE, START(dst), dst_at, channels.dst_stride, count) : (vec)0.0f;
        APPLY_POST_OPS(x, old, image, channel, pixel, 1, count);
        store_lanes(DST_TYPE, START(dst), dst_at, channels.dst_stride, count, x);
    }
}
