// The kernel around the shared main loop. Needs share.cl.

// After the main loop, the stages' memory serves as the slab, for as many rows at a time as fit.
// Reading the sums back from there gives every family the same short loop of post-ops, and lets
// neighbouring work-items store neighbouring results.
#define SLAB_FITS(rows) ((rows) * SLAB_PITCH * sizeof(float) <= STAGES * STAGE_SIZE * sizeof(tile_t))
#define SLAB_ROWS \
    (SLAB_FITS(TILE_M) ? TILE_M : SLAB_FITS(TILE_M / 2) ? TILE_M / 2 : SLAB_FITS(TILE_M / 4) ? TILE_M / 4 : TILE_M / 8)

// Visits this work-item's share of the slab, WIDTH columns at a time. Neighbouring work-items follow
// the destination's contiguous axis, so that their stores coalesce.
#if GROUP_SIZE == 1
#define FOR_EACH_RESULT(row, rows, column, columns) \
    ROLLED for (int row = 0; row < rows; row++) ROLLED for (int column = 0; column < columns; column += WIDTH)
#else
#define ROW_ITEMS (DST_ALONG_M ? GROUP_SIZE / 8 : LESSER(TILE_N / WIDTH, GROUP_SIZE))
#define COLUMN_ITEMS (GROUP_SIZE / ROW_ITEMS)
#define FIRST_ROW (DST_ALONG_M ? (uint)ITEM % COLUMN_ITEMS : (uint)ITEM / ROW_ITEMS)
#define FIRST_COLUMN (DST_ALONG_M ? (uint)ITEM / COLUMN_ITEMS : (uint)ITEM % ROW_ITEMS)
#define FOR_EACH_RESULT(row, rows, column, columns)                                               \
    ROLLED for (int column = FIRST_COLUMN * WIDTH; column < columns; column += ROW_ITEMS * WIDTH) \
        _Pragma("unroll 2") for (int row = FIRST_ROW; row < rows; row += COLUMN_ITEMS)
#endif

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry
#if WINDOWS
                       , Windows windows
#endif
                       QUANTIZATION_PARAMETERS POST_OP_PARAMETERS) {
    SHARED tile_t stages[STAGES * STAGE_SIZE] __attribute__((aligned(128)));

    // On a CPU the host may choose a smaller tile than the kernel was built for, to keep all cores busy.
    int tile_m = GROUP_SIZE == 1 ? geometry.tile_m : TILE_M, tile_n = GROUP_SIZE == 1 ? geometry.tile_n : TILE_N;
    Share share = share_of_group(&geometry, tile_m, tile_n);
    int m = share.m, n = share.n;
    uint batch = share.batch;
    int2 extent = (int2)(min(geometry.m - m, tile_m), min(geometry.n - n, tile_n));

    Input a_data = element_at(FACTOR_A, START(a), batch_offset(&geometry, geometry.a_batch, batch));
    Cursor a, b;
#if WINDOWS
    cursor_in_windows(&a, A_TILE, a_data, &windows, m, geometry.m);
#else
    cursor_in_matrix(&a, A_TILE, a_data, geometry.a_pitch, m, geometry.m);
#endif
#if QUANTIZED
    DECLARE_WEIGHTS(weights, batch);
    cursor_in_weights(&b, &weights, n);
#else
    Input b_data = element_at(FACTOR_B, START(b), batch_offset(&geometry, geometry.b_batch, batch));
    cursor_in_matrix(&b, B_TILE, b_data, geometry.b_pitch, n, geometry.n);
#endif
    Sums sums, carried;
    BEGIN_SUMS(sums, carried, extent);
    multiply(&sums, &carried, A_TILE, &a, false, stages, B_TILE, &b, extent, share.k_begin, share.k_end, stages);
    END_SUMS(sums, carried, extent);

    SHARED float *slab = (SHARED float *)stages;
    long start = batch_offset(&geometry, geometry.dst_batch, batch) + share.split * geometry.dst_split;
    ROLLED for (int first = 0; first < (SLAB_ROWS == TILE_M ? 1 : extent.x); first += SLAB_ROWS) {
        if (first > 0) group_barrier();
        sums_write_rows(&sums, slab, first, SLAB_ROWS, extent);
        group_barrier();
        int rows = min(extent.x - first, SLAB_ROWS);
        FOR_EACH_RESULT(row, rows, column, extent.y)
            store_results(slab_read(slab + row * SLAB_PITCH + column), min(extent.y - column, WIDTH), &geometry,
                          START(dst), start, batch, m + first + row, n + column POST_OP_ARGUMENTS);
    }
}
