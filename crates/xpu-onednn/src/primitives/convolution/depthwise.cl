// Depthwise convolution. Each group has one input and one output channel, so there is no matrix
// product to tile, and a work-item takes WIDTH channels of one pixel. Needs windows.cl,
// zero_points.cl and output.cl.
//
// In `geometry`, m counts the pixels, n the channels and k the taps of a window. a_pitch and b_pitch
// are the strides between channels in the source and in the weights.

VECTOR_KERNEL void depthwise(INPUT(src), INPUT(weights), OUTPUT(dst), Geometry geometry, Windows windows,
                             long tap_stride ZERO_POINT_PARAMETERS POST_OP_PARAMETERS) {
    uint item = get_global_id(0), vectors = DIV_CEIL(geometry.n, WIDTH), pixels = geometry.m;
    if (item >= vectors * pixels) return;
    // Neighbouring work-items follow the source's contiguous axis.
    uint pixel = geometry.a_pitch == 1 ? item / vectors : item % pixels;
    uint channel = (geometry.a_pitch == 1 ? item % vectors : item / pixels) * WIDTH;
    uint count = lanes_in(geometry.n - channel);
    Place corner = window_corner(&windows, pixel);
#if INTEGER_SUMS
    uint src_zero = SRC_ZERO_POINT(0, 0, 0);
    union { VEC(uint) all; uint each[WIDTH]; } weights_zero;
    FOR_EACH_LANE(lane) weights_zero.each[lane] = WEIGHTS_ZERO_POINT(0, channel + min(lane, count - 1), 0);
    VEC(uint) sum = 0;
#else
    vec x = 0.0f, carried = 0.0f;
#endif
    for (int index = 0; index < geometry.k; index++) {
        Place tap = window_tap(&windows, index);
        if (is_inside(&windows, corner, tap)) {
            vec value = load_lanes(SRC_TYPE, START(src), corner.offset + tap.offset + channel * geometry.a_pitch, geometry.a_pitch, count);
            vec weight = load_lanes(WEIGHTS_TYPE, START(weights), index * tap_stride + channel * geometry.b_pitch, geometry.b_pitch, count);
#if INTEGER_SUMS
            sum += (VEC(as_uint)(VEC(convert_int)(value)) - src_zero) * (VEC(as_uint)(VEC(convert_int)(weight)) - weights_zero.all);
#else
            x += value * weight;
#endif
        }
#if !INTEGER_SUMS
        if (ENDS_RUN(index + 1)) CARRY(vec, carried, x);
#endif
    }
#if INTEGER_SUMS
    vec x = SUM_AS_FLOAT(sum);
#else
    if (RUN_K) x += carried;
#endif
    store_results(x, count, &geometry, START(dst), 0, 0, pixel, channel POST_OP_ARGUMENTS);
}
