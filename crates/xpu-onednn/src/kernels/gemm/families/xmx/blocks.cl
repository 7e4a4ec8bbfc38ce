// GEMM on 2D block loads, without local memory. Needs operands.cl, windows.cl and output.cl.
//
// The sub-groups form a PARTS_M x PARTS_N grid, and each reads its own operands into registers. They
// share them only through the cache: together they prefetch the tiles of a later step, and a barrier
// keeps them close enough to use those. Post-ops are applied in registers too.
//
// A convolution's windows are no matrix, so each lane reads those of its own pixel. That is the
// layout of the instruction's B, so the two factors swap roles: the instruction's rows are then the
// result's columns. Settings: DST_BLOCKS, whether the destination is a surface.
//
// Only quantised weights pass through local memory: see shared_weights.cl.

#define PART_M (TILE_M / PARTS_M)
#define PART_N (TILE_N / PARTS_N)
// A sub-group's part, as the instruction sees it.
#define ROWS (WINDOWS ? PART_N : PART_M)
#define COLUMNS (WINDOWS ? PART_M : PART_N)
#define ROWS_PER_READ LESSER(ROWS, 32)
#define FOR_EACH_SUM(i, j) UNROLL for (int j = 0; j < COLUMNS / 16; j++) UNROLL for (int i = 0; i < ROWS / 8; i++)

// How far ahead along k the prefetches run.
#define PREFETCH_K (STAGES * TILE_K)

INLINE void prefetch_factor(const Surface *factor, bool along_k, int first, int outer, int k) {
    if (along_k) prefetch_tile(factor, k, first, TILE_K, outer, get_sub_group_id(), SUB_GROUPS);
    else prefetch_tile(factor, first, k, GREATER(outer, 32), TILE_K, get_sub_group_id(), SUB_GROUPS);
}

#if WINDOWS
// The 32 values from `k` in the window at `corner`. The host makes sure that one tap has them all.
INLINE void read_window(int8 to[2], Input src, const Windows *windows, Place corner, Place tap, bool exists) {
    to[0] = to[1] = 0;
    if (!(exists & is_inside(windows, corner, tap))) return;
    const global int4 *from = (const global int4 *)element_at(FACTOR_A, src, corner.offset + tap.offset);
    to[0] = (int8)(from[0], from[1]), to[1] = (int8)(from[2], from[3]);
}
#endif

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry
#if WINDOWS
                       , Windows windows
#endif
                       QUANTIZATION_PARAMETERS POST_OP_PARAMETERS) {
    Share share = share_of_group(&geometry, TILE_M, TILE_N);
    int m = share.m + get_sub_group_id() / PARTS_N * PART_M, n = share.n + get_sub_group_id() % PARTS_N * PART_N;
    Watch watch = {0, 0, 0};
    Input a_data = element_at(FACTOR_A, START(a), batch_offset(&geometry, geometry.a_batch, share.batch));
#if QUANTIZED
    local ushort stages[2 * WEIGHTS_STAGE_SIZE] __attribute__((aligned(64)));
    uint stage = 0;
    DECLARE_WEIGHTS(weights, share.batch);
    WeightsCopy copy;
    weights_copy_open(&copy, &weights, share.n);
    weights_copy_load(&copy, &weights, share.k_begin, share.k_end);
    weights_copy_store(&copy, stages);
    weights_copy_load(&copy, &weights, share.k_begin + TILE_K, share.k_end);
#else
    Input b_data = element_at(FACTOR_B, START(b), batch_offset(&geometry, geometry.b_batch, share.batch));
    Surface b = factor_surface(b_data, B_ALONG_K, geometry.n, geometry.k, geometry.b_pitch, &watch);
#endif
#if WINDOWS
    // Pixels past the end repeat the last one, so reading them is safe. Their results are not stored.
    Place corners[COLUMNS / 16];
    UNROLL for (int j = 0; j < COLUMNS / 16; j++) corners[j] = window_corner(&windows, min(m + j * 16 + LANE, geometry.m - 1));
#define PREFETCH(k) prefetch_factor(&b, B_ALONG_K, share.n, TILE_N, k)
#else
    Surface a = factor_surface(a_data, A_ALONG_K, geometry.m, geometry.k, geometry.a_pitch, &watch);
#if QUANTIZED
#define PREFETCH(k) prefetch_factor(&a, A_ALONG_K, share.m, TILE_M, k)
#else
#define PREFETCH(k) prefetch_factor(&a, A_ALONG_K, share.m, TILE_M, k), prefetch_factor(&b, B_ALONG_K, share.n, TILE_N, k)
#endif
#endif

    // `carried` is for a long sum: see runs.rs.
    float8 sums[COLUMNS / 16][ROWS / 8], carried[COLUMNS / 16][ROWS / 8];
    FOR_EACH_SUM(i, j) sums[j][i] = carried[j][i] = 0.0f;
    UNROLL for (int ahead = 0; ahead < PREFETCH_K; ahead += TILE_K) PREFETCH(share.k_begin + ahead);

    // Each split's k is whole steps, and past the end of k the factors read as zeros.
    ROLLED for (int word = share.k_begin / 2; 2 * word < share.k_end; word += TILE_K / 2) {
        int step = 2 * word;
#if QUANTIZED
        group_barrier();
        const local ushort *operands = weights_operand(stages + stage, n - share.n, 0);
        stage = WEIGHTS_STAGE_SIZE - stage;
        weights_copy_store(&copy, stages + stage);
        weights_copy_load(&copy, &weights, step + 2 * TILE_K, share.k_end);
#else
        barrier_arrive(&watch);
#endif
        UNROLL for (int offset = 0; offset < TILE_K; offset += BLOCK_K) {
            int k = step + offset;
            rows_t rows[ROWS / ROWS_PER_READ][2][ROWS_PER_READ / 8];
            int8 columns[GREATER(COLUMNS / 16, 2)][2];
#if WINDOWS
            Place tap = window_tap(&windows, k);
            UNROLL for (int j = 0; j < COLUMNS / 16; j++)
                read_window(columns[j], a_data, &windows, corners[j], tap, offset == 0 || k < share.k_end);
            UNROLL for (int i = 0; i < ROWS; i += 32) read_row_blocks(rows[i / 32][0], &b, B_ALONG_K, ROWS_PER_READ, n + i, k);
#elif QUANTIZED
            read_row_blocks(rows[0][0], &a, A_ALONG_K, ROWS, m, k);
            UNROLL for (int slice = 0; slice < 2; slice++)
                UNROLL for (int j = 0; j < COLUMNS / 16; j++)
                    columns[j][slice] = read_words(weights_operand(operands, j * 16, offset + slice * 16));
#else
            read_row_blocks(rows[0][0], &a, A_ALONG_K, ROWS, m, k);
            UNROLL for (int j = 0; j < COLUMNS / 16; j += 2) read_column_blocks(columns + j, &b, B_ALONG_K, n + j * 16, word + offset / 2);
#endif
            if (offset == 0) PREFETCH(step + PREFETCH_K);
            UNROLL for (int slice = 0; slice < 2; slice++)
                FOR_EACH_SUM(i, j) sums[j][i] = matrix_mad(rows[i / 4][slice][i % 4], columns[j][slice], sums[j][i]);
        }
        if (!QUANTIZED) barrier_wait(&watch);
        if (ENDS_RUN(step + TILE_K)) FOR_EACH_SUM(i, j) CARRY(float8, carried[j][i], sums[j][i]);
    }
    CHECK_BARRIERS(&watch);
    FOR_EACH_SUM(i, j) sums[j][i] = WATCHED(&watch, RUN_K ? sums[j][i] + carried[j][i] : sums[j][i]);

    long start = batch_offset(&geometry, geometry.dst_batch, share.batch) + share.split * geometry.dst_split;
#if DST_BLOCKS
    Surface results = surface_of(START(dst) + start * size_of(DST_TYPE), geometry.n * size_of(DST_TYPE), geometry.m,
                                 geometry.dst_row * size_of(DST_TYPE), &watch);
#endif
    FOR_EACH_SUM(i, j) {
        float8 x = sums[j][i];
#if WINDOWS
        int row = m + j * 16 + LANE, column = n + i * 8;
        if (row < geometry.m && column < geometry.n)
            store_results(x, min(geometry.n - column, 8), &geometry, START(dst), start, share.batch, row, column POST_OP_ARGUMENTS);
#else
        int row = m + i * 8, first_column = n + j * 16, column = first_column + LANE;
        if (row >= geometry.m || first_column >= geometry.n) continue;
        // A lane's results go down a column. Lanes past the last column take its post-ops' operands.
        uint count = min(geometry.m - row, 8), existing = min(column, geometry.n - 1);
        long at = start + row * geometry.dst_row + existing * (DST_BLOCKS ? 1 : geometry.dst_column);
        float8 old = POST_OPS_READ_DST && column < geometry.n ? load_lanes(DST_TYPE, START(dst), at, geometry.dst_row, count) : 0.0f;
        APPLY_POST_OPS(x, old, share.batch, row, existing, 1, count);
#if DST_BLOCKS
        write_sums_block(DST_TYPE, &results, row, first_column, x);
#else
        if (column < geometry.n) store_lanes(DST_TYPE, START(dst), at, geometry.dst_row, count, x);
#endif
#endif
    }
}
