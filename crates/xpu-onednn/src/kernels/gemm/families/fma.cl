// Plain multiply-adds for any GPU, on the shared main loop (see tile.cl).
//
// The work-items form a PARTS_M x PARTS_N grid, and each has a register tile of ITEM_M x ITEM_N
// sums. Its rows and columns come in runs of four, interleaved with the other work-items' runs, so
// that neighbouring work-items read neighbouring float4s of local memory.

#define MATRIX_INSTRUCTION 0
typedef float tile_t;
#define ITEM_M (TILE_M / PARTS_M)
#define ITEM_N (TILE_N / PARTS_N)

// A tile is stored as [k][outer]. A factor that lies along k is transposed as it is stored, and four
// floats of padding for each k keep those stores from landing in the same memory bank.
#define TILE_SIZE(outer, depth) (((outer) + 4) * (depth))
INLINE int tile_index(Tile tile, int outer, int k) { return k * (tile.outer + (tile.along_k ? 4 : 0)) + outer; }
INLINE bool tile_keeps_chunks(Tile tile) { return !tile.along_k; }

typedef struct {
    float at[ITEM_M][ITEM_N];
} Sums;

// The tile's row for row `i` of this work-item's sums. 32 consecutive work-items cover 4 x 8 of the
// grid, so that together they read only 4 + 8 different vectors, where 1 x 32 would read 33.
INLINE int item_row(int i) {
    int part = get_local_id(0) / (4 * PARTS_N) * 4 + get_local_id(0) / 8 % 4;
    return (i / 4 * PARTS_M + part) * 4 + i % 4;
}

INLINE int item_column(int j) {
    int part = get_local_id(0) / 32 % (PARTS_N / 8) * 8 + get_local_id(0) % 8;
    return (j / 4 * PARTS_N + part) * 4 + j % 4;
}

INLINE void sums_clear(Sums *sums, int2 extent) {
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < ITEM_N; j++) sums->at[i][j] = 0.0f;
}

INLINE void read_run(float *to, const local float *from) {
    float4 run = *(const local float4 *)from;
    to[0] = run.x, to[1] = run.y, to[2] = run.z, to[3] = run.w;
}

#define SLICE_K 1
typedef struct {
    float rows[ITEM_M], columns[ITEM_N];
} Slice;

INLINE void slice_read(Slice *slice, Tile a_tile, const local float *a, Tile b_tile, const local float *b, int k) {
    a = a + (uint)item_row(0) + tile_index(a_tile, 0, k);
    b = b + (uint)item_column(0) + tile_index(b_tile, 0, k);
    UNROLL for (int i = 0; i < ITEM_M; i += 4) read_run(slice->rows + i, a + i * PARTS_M);
    UNROLL for (int j = 0; j < ITEM_N; j += 4) read_run(slice->columns + j, b + j * PARTS_N);
}

INLINE void sums_add(Sums *sums, const Slice *slice) {
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int step = 0; step < ITEM_N; step++) {
            // Odd rows run backwards, so each multiply-add shares an operand with the one before it,
            // and the GPU need not read that register again.
            int j = i % 2 ? ITEM_N - 1 - step : step;
            sums->at[i][j] = fma(slice->rows[i], slice->columns[j], sums->at[i][j]);
        }
}

INLINE void sums_scale_rows(Sums *sums, const local float *factors, int2 extent) {
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < ITEM_N; j++) sums->at[i][j] *= factors[item_row(i)];
}

INLINE void sums_write_rows(const Sums *sums, local float *slab, int first_row, int rows, int2 extent) {
    UNROLL for (int i = 0; i < ITEM_M; i++) {
        int row = item_row(i) - first_row;
        if (row < 0 || row >= rows) continue;
        UNROLL for (int j = 0; j < ITEM_N; j += 4)
            *(local float4 *)(slab + row * SLAB_PITCH + item_column(j)) = (float4)(
                sums->at[i][j], sums->at[i][j + 1], sums->at[i][j + 2], sums->at[i][j + 3]);
    }
}
