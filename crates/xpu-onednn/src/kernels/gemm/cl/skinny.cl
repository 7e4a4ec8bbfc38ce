// A product with at most TILE_M rows, where all the time goes into reading B once. B streams
// through registers. A work-group takes TILE_N columns: PARTS_N work-items share those out,
// PARTS_M share out k, and local memory adds up the latter. A is contiguous along k.

// The columns in one chunk of B, and the chunks that a work-item has side by side.
#define SPAN (B_ALONG_K ? 1 : CHUNK)
#define REPEATS (TILE_N / PARTS_N / SPAN)
// Chunks of A in one round: enough that several loads of B are in flight.
#define DEPTH (GROUP_SIZE > 1 ? 2 : 1)
#define K_STEP (PARTS_M * CHUNK)
// The loads of B that go with one chunk of A.
#define LINES (B_ALONG_K ? 1 : CHUNK)

// Multiplies `depth` chunks of A, from `k`, of which B has the first `lines` rows. Every load
// comes before any arithmetic, so that all are in flight together.
INLINE void add_round(floats_t sums[TILE_M][REPEATS], const global input_t **rows, const global input_t **columns,
                      long pitch, int k, int depth, int lines) {
    chunk_t left[DEPTH][TILE_M], right[DEPTH][LINES][REPEATS];
    UNROLL for (int d = 0; d < DEPTH; d++) {
        if (d >= depth) continue;
        int at = k + d * K_STEP;
        UNROLL for (int i = 0; i < TILE_M; i++) left[d][i] = load_chunk(rows[i] + at);
        UNROLL for (int e = 0; e < LINES; e++)
            UNROLL for (int j = 0; j < REPEATS; j++)
                right[d][e][j] = e < lines ? load_chunk(columns[j] + (B_ALONG_K ? at : (at + e) * pitch)) : (chunk_t)0;
    }
    UNROLL for (int d = 0; d < DEPTH; d++)
        UNROLL for (int i = 0; i < TILE_M; i++) {
            if (d >= depth) continue;
            float factors[CHUNK];
            store_floats(widen(left[d][i]), 0, factors);
            UNROLL for (int e = 0; e < LINES; e++)
                UNROLL for (int j = 0; j < REPEATS; j++)
                    sums[i][j] += (B_ALONG_K ? widen(left[d][i]) : (floats_t)factors[e]) * widen(right[d][e][j]);
        }
}

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry POST_OP_PARAMETERS) {
    SHARED float partial[PARTS_M][TILE_M * TILE_N + 1];
    uint tiles = PIECES(geometry.n, TILE_N), batch = (uint)get_group_id(0) / tiles;
    int n = (get_group_id(0) - batch * tiles) * TILE_N, split = take_remainder(&batch, geometry.splits);
    int k_begin = split * geometry.split_k, k_end = min(k_begin + geometry.split_k, geometry.k);
    int k_item = B_ALONG_K ? (uint)ITEM % PARTS_M : (uint)ITEM / PARTS_N;
    int n_item = B_ALONG_K ? (uint)ITEM / PARTS_M : (uint)ITEM % PARTS_N;

    // Rows and columns past the end repeat one that exists, and are never stored.
    const global input_t *rows[TILE_M], *columns[REPEATS];
    UNROLL for (int i = 0; i < TILE_M; i++)
        rows[i] = (const global input_t *)START(a) + batch_offset(&geometry, geometry.a_batch, batch) +
                  min(i, geometry.m - 1) * geometry.a_pitch;
    floats_t sums[TILE_M][REPEATS];
    UNROLL for (int j = 0; j < REPEATS; j++) {
        int column = n + (j * PARTS_N + n_item) * SPAN;
        columns[j] = (const global input_t *)START(b) + batch_offset(&geometry, geometry.b_batch, batch) +
                     (column < geometry.n ? column : n) * (B_ALONG_K ? geometry.b_pitch : 1);
        UNROLL for (int i = 0; i < TILE_M; i++) sums[i][j] = 0.0f;
    }

    int k = k_begin + k_item * CHUNK;
    ROLLED for (; k + (DEPTH - 1) * K_STEP + CHUNK <= k_end; k += DEPTH * K_STEP)
        add_round(sums, rows, columns, geometry.b_pitch, k, DEPTH, CHUNK);
    ROLLED for (; k < k_end; k += K_STEP) add_round(sums, rows, columns, geometry.b_pitch, k, 1, k_end - k);

    UNROLL for (int i = 0; i < TILE_M; i++)
        UNROLL for (int j = 0; j < REPEATS; j++) {
            float values[CHUNK];
            store_floats(sums[i][j], 0, values);
            UNROLL for (int e = SPAN; e < CHUNK; e++) values[0] += values[e];
            UNROLL for (int e = 0; e < SPAN; e++)
                partial[k_item][i * TILE_N + (j * PARTS_N + n_item) * SPAN + e] = values[e];
        }
    group_barrier();
    long start = batch_offset(&geometry, geometry.dst_batch, batch) + split * geometry.dst_split;
    ROLLED for (int result = ITEM; result < geometry.m * TILE_N; result += GROUP_SIZE) {
        int column = n + result % TILE_N;
        if (column >= geometry.n) continue;
        float x = 0.0f;
        for (int part = 0; part < PARTS_M; part++) x += partial[part][result];
        finish(x, 1, &geometry, START(dst), start, batch, result / TILE_N, column POST_OP_ARGUMENTS);
    }
}
