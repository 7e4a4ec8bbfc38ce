// Adds up what the splits of k produced, as dense f32 [split][batch][m][n], and finishes it.

kernel void sum_splits(INPUT(partial), OUTPUT(dst), Geometry geometry, uint batches POST_OP_PARAMETERS) {
    uint runs = PIECES(geometry.n, WIDTH), index = get_global_id(0);
    uint line = index / runs, column = (index - line * runs) * WIDTH, batch = line / geometry.m;
    if (batch >= batches) return;
    uint count = min(geometry.n - column, (uint)WIDTH);
    vec x = 0.0f;
    for (uint split = 0; split < geometry.splits.value; split++)
        x += load_lanes(F32, START(partial), ((ulong)split * batches * geometry.m + line) * geometry.n + column, 1, count);
    finish(x, count, &geometry, START(dst), batch_offset(&geometry, geometry.dst_batch, batch), batch,
           line - batch * geometry.m, column POST_OP_ARGUMENTS);
}
