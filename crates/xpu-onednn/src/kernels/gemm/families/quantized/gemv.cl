// GEMV on quantised weights, for any GPU. Needs packets.cl, output.cl and share.cl.
//
// A work-group takes TILE_M rows by TILE_N columns. Its work-items form a grid: PARTS_M of them
// divide up k, a packet each, and PARTS_N divide up the columns. At the end, the sums over each part
// of k are added up through local memory. A must be contiguous along k.

#define COLUMNS (TILE_N / PARTS_N)
#define FOR_EACH_SUM(i, j) UNROLL for (int i = 0; i < TILE_M; i++) UNROLL for (int j = 0; j < COLUMNS; j++)

INLINE float add_products(float sum, float8 a, float8 b) {
    sum += a.s0 * b.s0, sum += a.s1 * b.s1, sum += a.s2 * b.s2, sum += a.s3 * b.s3;
    sum += a.s4 * b.s4, sum += a.s5 * b.s5, sum += a.s6 * b.s6, sum += a.s7 * b.s7;
    return sum;
}

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry QUANTIZATION_PARAMETERS POST_OP_PARAMETERS) {
    local float partial[PARTS_M][TILE_M * TILE_N + 1];
    Share share = share_of_group(&geometry, TILE_M, TILE_N);
    int k_item = (uint)ITEM % PARTS_M, first_column = (uint)ITEM / PARTS_M * COLUMNS;
    DECLARE_WEIGHTS(weights, share.batch);
    Column columns[COLUMNS];
    UNROLL for (int j = 0; j < COLUMNS; j++) columns[j] = column_at(&weights, share.n + first_column + j);
    // Rows past the end repeat the last one, so reading them is safe. Their results are not stored.
    Input a_data = element_at(FACTOR_A, START(a), batch_offset(&geometry, geometry.a_batch, share.batch)), rows[TILE_M];
    UNROLL for (int i = 0; i < TILE_M; i++) rows[i] = element_at(FACTOR_A, a_data, min(share.m + i, geometry.m - 1) * geometry.a_pitch);

    float sums[TILE_M][COLUMNS];
    FOR_EACH_SUM(i, j) sums[i][j] = 0.0f;
    ROLLED for (int k = share.k_begin + k_item * PACKET_K; k < share.k_end; k += TILE_K) {
        Packet packets[COLUMNS];
        UNROLL for (int j = 0; j < COLUMNS; j++) packets[j] = packet_load(&weights, &columns[j], k);
        UNROLL for (int part = 0; part < PACKET_K / CHUNK; part++) {
            Chunk chunks[TILE_M];
            UNROLL for (int i = 0; i < TILE_M; i++) chunk_load(&chunks[i], FACTOR_A, element_at(FACTOR_A, rows[i], k + part * CHUNK), true);
            UNROLL for (int j = 0; j < COLUMNS; j++) {
                float8 values = dequantize(part ? packets[j].codes.hi : packets[j].codes.lo, scaling_of(packets[j].group, true));
                // Each chunk is summed from zero, which rounds less than adding every term to the total.
                UNROLL for (int i = 0; i < TILE_M; i++) sums[i][j] += add_products(-0.0f, chunk_as_floats(&chunks[i], FACTOR_A), values);
            }
        }
    }

    FOR_EACH_SUM(i, j) partial[k_item][i * TILE_N + first_column + j] = sums[i][j];
    group_barrier();
    long start = batch_offset(&geometry, geometry.dst_batch, share.batch) + share.split * geometry.dst_split;
    ROLLED for (int result = ITEM; result < TILE_M * TILE_N; result += GROUP_SIZE) {
        int row = share.m + result / TILE_N, column = share.n + result % TILE_N;
        if (row >= geometry.m || column >= geometry.n) continue;
        float x = 0.0f;
        for (int part = 0; part < PARTS_M; part++) x += partial[part][result];
        store_results(x, 1, &geometry, START(dst), start, share.batch, row, column POST_OP_ARGUMENTS);
    }
}
