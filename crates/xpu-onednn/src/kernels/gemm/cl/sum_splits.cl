// The second launch of split-K: adds up the partial sums, which are dense f32 [split][batch][m][n],
// applies the post-ops and stores the results. A work-item takes WIDTH columns of one row.

kernel void sum_splits(INPUT(partial), OUTPUT(dst), Geometry geometry POST_OP_PARAMETERS) {
    uint vectors_per_row = DIV_CEIL(geometry.n, WIDTH), index = get_global_id(0);
    uint line = index / vectors_per_row, column = (index - line * vectors_per_row) * WIDTH, batch = line / geometry.m;
    if (batch >= geometry.batches) return;
    uint count = min(geometry.n - column, (uint)WIDTH);
    Sum sum = {0.0f, 0.0f};
    for (uint split = 0; split < geometry.splits.value; split++)
        add_compensated(&sum, load_lanes(F32, START(partial), ((ulong)split * geometry.batches * geometry.m + line) * geometry.n + column, 1, count));
    store_results(sum.total, count, &geometry, START(dst), batch_offset(&geometry, geometry.dst_batch, batch), batch,
                  line - batch * geometry.m, column POST_OP_ARGUMENTS);
}
