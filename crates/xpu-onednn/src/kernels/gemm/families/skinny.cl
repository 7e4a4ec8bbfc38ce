// GEMV: a product with few rows, whose time all goes into reading B once. No element of B is used by
// two work-items of a group, so B goes straight to registers, in a main loop of this file's own.
//
// A work-group takes TILE_M rows by TILE_N columns. If there are more rows, the next work-group takes
// them, and finds B in the cache. Its work-items form a grid: PARTS_N of them divide up the
// columns, and PARTS_M divide up k. At the end, the sums over each part of k are added up through
// shared memory. A must be contiguous along k.

// How many columns one chunk of B spans, and how many such spans a work-item has.
#define SPAN (B_ALONG_K ? 1 : CHUNK)
#define SPANS (TILE_N / PARTS_N / SPAN)
// Several rows of long chunks have sums that fill up to half of a GPU's registers.
#define CROWDED (GROUP_SIZE > 1 && TILE_M * CHUNK > 16)
// How many chunks of each row of A one round of the loop takes. A GPU needs several loads in flight,
// which a crowded tile has with one.
#define DEPTH (GROUP_SIZE > 1 && !CROWDED ? 2 : 1)
#define K_STEP (PARTS_M * CHUNK)
// How many chunks of B, in each span, cover the values of k in one chunk of A.
#define LINES (B_ALONG_K ? 1 : CHUNK)
// A round adds at most 16 terms to each sum. Carrying costs little beside waiting for B, so this
// kernel's runs are shorter than RUN_K.
#define ROUNDS_PER_RUN 16

// One round: multiplies `depth` chunks of each row of A, starting at `k`. A is padded to whole chunks,
// but a B that does not lie along k is not, so only `lines` of its rows are read for a chunk. Every
// load comes before any arithmetic, so that all are in flight together.
INLINE void add_round(floats_t sums[TILE_M][SPANS], const Input *rows, const Input *columns,
                      long pitch, int k, int depth, int lines) {
    Chunk left[DEPTH][TILE_M], right[DEPTH][LINES][SPANS];
    UNROLL for (int d = 0; d < DEPTH; d++) {
        if (d >= depth) continue;
        int at = k + d * K_STEP;
        UNROLL for (int i = 0; i < TILE_M; i++) chunk_load(&left[d][i], FACTOR_A, element_at(FACTOR_A, rows[i], at), true);
        UNROLL for (int e = 0; e < LINES; e++)
            UNROLL for (int j = 0; j < SPANS; j++)
                chunk_load(&right[d][e][j], FACTOR_B, element_at(FACTOR_B, columns[j], B_ALONG_K ? at : (at + e) * pitch), e < lines);
    }
    UNROLL for (int d = 0; d < DEPTH; d++)
        UNROLL for (int step = 0; step < TILE_M * LINES; step++) {
            if (d >= depth) continue;
            // If all rows use a line of B before the next is widened, only one is held as floats.
            int i = CROWDED ? step % TILE_M : step / LINES, e = CROWDED ? step / TILE_M : step % LINES;
            float factors[CHUNK];
            store_floats(chunk_as_floats(&left[d][i], FACTOR_A), 0, factors);
            UNROLL for (int j = 0; j < SPANS; j++)
                sums[i][j] += (B_ALONG_K ? chunk_as_floats(&left[d][i], FACTOR_A) : (floats_t)factors[e]) *
                              chunk_as_floats(&right[d][e][j], FACTOR_B);
        }
}

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry POST_OP_PARAMETERS) {
    SHARED float partial[PARTS_M][TILE_M * TILE_N + 1];
    Share share = share_of_group(&geometry, TILE_M, TILE_N);
    uint batch = share.batch;
    // Tiles of one row are only for products of one row, which a constant here makes faster.
    int m = TILE_M == 1 ? 0 : share.m, n = share.n, k_end = share.k_end;
    int k_item = B_ALONG_K ? (uint)ITEM % PARTS_M : (uint)ITEM / PARTS_N;
    int n_item = B_ALONG_K ? (uint)ITEM / PARTS_M : (uint)ITEM % PARTS_N;

    // Rows and columns past the end repeat one that exists, so reading them is safe. Their results
    // are not stored.
    Input rows[TILE_M], columns[SPANS];
    UNROLL for (int i = 0; i < TILE_M; i++)
        rows[i] = element_at(FACTOR_A, element_at(FACTOR_A, START(a), batch_offset(&geometry, geometry.a_batch, batch)),
                             min(m + i, geometry.m - 1) * geometry.a_pitch);
    floats_t sums[TILE_M][SPANS];
    // For a long sum: see runs.rs. `volatile` keeps it out of the registers.
    volatile floats_t carried[TILE_M][SPANS];
    UNROLL for (int j = 0; j < SPANS; j++) {
        int column = n + (j * PARTS_N + n_item) * SPAN;
        columns[j] = element_at(FACTOR_B, element_at(FACTOR_B, START(b), batch_offset(&geometry, geometry.b_batch, batch)),
                                (column < geometry.n ? column : n) * (B_ALONG_K ? geometry.b_pitch : 1));
        UNROLL for (int i = 0; i < TILE_M; i++) {
            sums[i][j] = 0.0f;
            if (RUN_K) carried[i][j] = 0.0f;
        }
    }

    // Whole rounds first, then what is left of k, one chunk at a time. A crowded tile has no registers
    // for two loops, so its last round may be a part of one.
    int k = share.k_begin + k_item * CHUNK;
    ROLLED for (int round = 1; CROWDED ? k < k_end : k + (DEPTH - 1) * K_STEP + CHUNK <= k_end; k += DEPTH * K_STEP, round++) {
        add_round(sums, rows, columns, geometry.b_pitch, k, DEPTH, CROWDED ? k_end - k : CHUNK);
        if (RUN_K && round % ROUNDS_PER_RUN == 0)
            UNROLL for (int i = 0; i < TILE_M; i++)
                UNROLL for (int j = 0; j < SPANS; j++) CARRY(floats_t, carried[i][j], sums[i][j]);
    }
    ROLLED for (; !CROWDED && k < k_end; k += K_STEP) add_round(sums, rows, columns, geometry.b_pitch, k, 1, k_end - k);

    UNROLL for (int i = 0; i < TILE_M; i++)
        UNROLL for (int j = 0; j < SPANS; j++) {
            float values[CHUNK];
            store_floats(RUN_K ? sums[i][j] + carried[i][j] : sums[i][j], 0, values);
            // If B lies along k, a vector's lanes are parts of one column's sum.
            UNROLL for (int e = SPAN; e < CHUNK; e++) values[0] += values[e];
            UNROLL for (int e = 0; e < SPAN; e++)
                partial[k_item][i * TILE_N + (j * PARTS_N + n_item) * SPAN + e] = values[e];
        }
    group_barrier();
    long start = batch_offset(&geometry, geometry.dst_batch, batch) + share.split * geometry.dst_split;
    ROLLED for (int result = ITEM; result < min(geometry.m - m, TILE_M) * TILE_N; result += GROUP_SIZE) {
        int column = n + result % TILE_N;
        if (column >= geometry.n) continue;
        float x = 0.0f;
        for (int part = 0; part < PARTS_M; part++) x += partial[part][result];
        store_results(x, 1, &geometry, START(dst), start, batch, m + result / TILE_N, column POST_OP_ARGUMENTS);
    }
}
