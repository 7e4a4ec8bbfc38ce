// Multiply-adds on explicit vectors, for CPUs, on the shared main loop (see tile.cl).
//
// One work-item owns the whole tile, which is sized for the level 2 cache. It computes one block
// (register tile) at a time: BLOCK_M rows by two vectors of VECTOR_LANES floats. It visits only the
// blocks within `extent`, so a small problem does not pay for a large tile.

#define MATRIX_INSTRUCTION 0
typedef float tile_t;
#define vector_t PASTE(float, VECTOR_LANES)
#define BLOCK_M (VECTOR_LANES == 16 ? 12 : 6)
#define BLOCK_N (2 * VECTOR_LANES)

// A keeps the orientation that it has in global memory, with its lines padded so that they do not
// share a cache set. B is packed into panels, [k][BLOCK_N] each, which a block reads in order.
#define TILE_SIZE(outer, depth) ((outer) * (depth) + 16 * GREATER(outer, depth))
INLINE int tile_index(Tile tile, int outer, int k) {
    if (IS_B(tile)) return ((uint)outer / BLOCK_N * tile.depth + k) * BLOCK_N + (uint)outer % BLOCK_N;
    return tile.along_k ? outer * (tile.depth + 16) + k : k * (tile.outer + 16) + outer;
}
INLINE bool tile_keeps_chunks(Tile tile) { return !(IS_B(tile) && tile.along_k); }

// `count` rows or columns, rounded up to whole blocks: how many the multiplication will read.
INLINE int tile_used(Tile tile, int count) {
    int block = IS_B(tile) ? BLOCK_N : BLOCK_M;
    return DIV_CEIL(min(count, tile.outer), block) * block;
}

typedef struct {
    vector_t at[TILE_N / BLOCK_N][TILE_M][2];
} Sums;

INLINE void sums_clear(Sums *sums, int2 extent) {
    for (int panel = 0; panel < DIV_CEIL(extent.y, BLOCK_N); panel++)
        for (int row = 0; row < DIV_CEIL(extent.x, BLOCK_M) * BLOCK_M; row++)
            sums->at[panel][row][0] = sums->at[panel][row][1] = 0.0f;
}

INLINE void sums_add_product(Sums *sums, Tile a_tile, const float *a, Tile b_tile, const float *b,
                             int2 extent, int depth) {
    long a_step = tile_index(a_tile, 0, 1);
    for (int panel = 0; panel < DIV_CEIL(extent.y, BLOCK_N); panel++)
        for (int row = 0; row < extent.x; row += BLOCK_M) {
            // Each step is summed from zero and added at the end, which rounds less than adding
            // every term to the larger total.
            vector_t left[BLOCK_M], right[BLOCK_M];
            UNROLL for (int i = 0; i < BLOCK_M; i++) left[i] = right[i] = 0.0f;
            const float *rows = a + tile_index(a_tile, row, 0);
            const vector_t *columns = (const vector_t *)(b + tile_index(b_tile, panel * BLOCK_N, 0));
            // `depth` is a whole number of chunks, padded with zeros, so steps of 4 leave no remainder.
            ROLLED for (int k = 0; k < depth; k += 4)
                UNROLL for (int step = 0; step < 4; step++, rows += a_step, columns += 2)
                    UNROLL for (int i = 0; i < BLOCK_M; i++) {
                        vector_t factor = rows[tile_index(a_tile, i, 0)];
                        left[i] += factor * columns[0];
                        right[i] += factor * columns[1];
                    }
            UNROLL for (int i = 0; i < BLOCK_M; i++) {
                sums->at[panel][row + i][0] += left[i];
                sums->at[panel][row + i][1] += right[i];
            }
        }
}

INLINE void sums_carry(Sums *carried, Sums *sums, int2 extent) {
    for (int panel = 0; panel < DIV_CEIL(extent.y, BLOCK_N); panel++)
        for (int row = 0; row < extent.x; row++)
            UNROLL for (int side = 0; side < 2; side++)
                CARRY(vector_t, carried->at[panel][row][side], sums->at[panel][row][side]);
}

INLINE void sums_scale_rows(Sums *sums, const float *factors, int2 extent) {
    for (int panel = 0; panel < DIV_CEIL(extent.y, BLOCK_N); panel++)
        for (int row = 0; row < extent.x; row++) {
            sums->at[panel][row][0] *= factors[row];
            sums->at[panel][row][1] *= factors[row];
        }
}

INLINE void sums_write_rows(const Sums *sums, float *slab, int first_row, int rows, int2 extent) {
    for (int row = 0; row < min(rows, extent.x - first_row); row++)
        for (int panel = 0; panel < DIV_CEIL(extent.y, BLOCK_N); panel++)
            UNROLL for (int side = 0; side < 2; side++)
                PASTE(vstore, VECTOR_LANES)(sums->at[panel][first_row + row][side], 2 * panel + side,
                                            slab + row * SLAB_PITCH);
}
