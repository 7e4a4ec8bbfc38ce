// One work-item per result, on any layouts and types. Needs layout.cl, post_ops.cl and sum.cl.

// Mirrors `Parameters`. The factors are broadcast to the destination's batch.
typedef struct {
    Shape shape;
    Layout src, weights, dst;
    ulong k;
} Parameters;

kernel void matmul(INPUT(src), INPUT(weights), OUTPUT(dst), Parameters p POST_OP_PARAMETERS) {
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
        Sum sum = {0.0f, 0.0f};
        for (ulong k = 0; k < p.k; k++)
            add_compensated(&sum, load(p.src.type, START(src), src_at + axis_offset(&p.src, column_axis, k)) *
                                  load(p.weights.type, START(weights), weights_at + axis_offset(&p.weights, row_axis, k)));
        float x = sum.total;
        ulong dst_at = element_offset(&p.dst, &p.shape, item);
        float old = POST_OPS_READ_DST ? load(p.dst.type, START(dst), dst_at) : 0.0f;
        APPLY_POST_OPS(x, old, batch, row, column, 2, 1);
        store(p.dst.type, START(dst), dst_at, x);
    }
}
