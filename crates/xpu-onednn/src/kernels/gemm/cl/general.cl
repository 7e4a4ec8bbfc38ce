// One work-item per result, on any layouts and types. Needs packed.cl, layout.cl, post_ops.cl, sum.cl
// and zero_points.cl. SCALINGS is 1 for codes with scales, 2 if they have zero points too, and else 0.

// Mirrors `Parameters`. The factors are broadcast to the destination's batch.
typedef struct {
    Shape shape;
    Layout src, weights, dst;
    ulong k;
} Parameters;

// Mirrors `Grouped`: scales or zero points, each of which serves `group` values of k.
typedef struct {
    Layout layout;
    ulong group;
} Grouped;

// The one for row `k` of the weights, in the column that starts at element `start`.
INLINE float load_grouped(const Grouped *grouped, Input data, ulong start, uint row_axis, ulong k) {
    peel(&k, grouped->group);
    return load_any(grouped->layout.type, data, start + axis_offset(&grouped->layout, row_axis, k));
}

#if SCALINGS == 0
#define SCALING_PARAMETERS
#elif SCALINGS == 1
#define SCALING_PARAMETERS , INPUT(scales), Grouped scales
#else
#define SCALING_PARAMETERS , INPUT(scales), Grouped scales, INPUT(zero_points), Grouped zero_points
#endif

// Where a column of the weights' scales or zero points starts.
INLINE ulong column_start(const Grouped *grouped, const Shape *shape, ulong batch, ulong column) {
    ulong start = axis_offset(&grouped->layout, shape->rank - 1, column);
    for (uint axis = shape->rank - 2; axis-- > 0;) start += axis_offset(&grouped->layout, axis, peel(&batch, shape->dims[axis]));
    return start;
}

kernel void matmul(INPUT(src), INPUT(weights), OUTPUT(dst), Parameters p SCALING_PARAMETERS
                   ZERO_POINT_PARAMETERS POST_OP_PARAMETERS) {
    uint row_axis = p.shape.rank - 2, column_axis = p.shape.rank - 1;
    FOR_EACH_ITEM(item, p.shape.count) {
        ulong batch = item, column = peel(&batch, p.shape.dims[column_axis]), row = peel(&batch, p.shape.dims[row_axis]);
        ulong src_at = axis_offset(&p.src, row_axis, row), weights_at = axis_offset(&p.weights, column_axis, column);
        ulong rest = batch;
        for (uint axis = row_axis; axis-- > 0;) {
            ulong at = peel(&rest, p.shape.dims[axis]);
            src_at += axis_offset(&p.src, axis, at);
            weights_at += axis_offset(&p.weights, axis, at);
        }
#if SCALINGS >= 1
        ulong scales_at = column_start(&scales, &p.shape, batch, column);
#endif
#if SCALINGS == 2
        ulong zero_points_at = column_start(&zero_points, &p.shape, batch, column);
#endif
#if INTEGER_SUMS
        uint src_zero = SRC_ZERO_POINT(batch, row, column), weights_zero = WEIGHTS_ZERO_POINT(batch, row, column), sum = 0;
        for (ulong k = 0; k < p.k; k++)
            sum += (load_integer(p.src.type, START(src), src_at + axis_offset(&p.src, column_axis, k)) - src_zero) *
                   (load_integer(p.weights.type, START(weights), weights_at + axis_offset(&p.weights, row_axis, k)) - weights_zero);
        float x = SUM_AS_FLOAT(sum);
#else
        Sum sum = {0.0f, 0.0f};
        for (ulong k = 0; k < p.k; k++) {
            float weight = load_any(p.weights.type, START(weights), weights_at + axis_offset(&p.weights, row_axis, k));
#if SCALINGS == 2
            weight -= load_grouped(&zero_points, START(zero_points), zero_points_at, row_axis, k);
#endif
#if SCALINGS >= 1
            weight *= load_grouped(&scales, START(scales), scales_at, row_axis, k);
#endif
            add_compensated(&sum, load(p.src.type, START(src), src_at + axis_offset(&p.src, column_axis, k)) * weight);
        }
        float x = sum.total;
#endif
        ulong dst_at = element_offset(&p.dst, &p.shape, item);
        float old = POST_OPS_READ_DST ? load(p.dst.type, START(dst), dst_at) : 0.0f;
        APPLY_POST_OPS(x, old, batch, row, column, 2, 1);
        store(STORED_TYPE(p.dst.type), START(dst), dst_at, x);
    }
}
