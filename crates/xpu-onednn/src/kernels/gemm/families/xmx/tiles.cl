// XMX with tiles in local memory, as a family of the shared main loop (see tile.cl). Needs
// built_ins.cl. The sub-groups form a PARTS_M x PARTS_N grid.

typedef ushort tile_t;
#define PART_M (TILE_M / PARTS_M)
#define PART_N (TILE_N / PARTS_N)
#define PART_ROW ((int)get_sub_group_id() / PARTS_N * PART_M)
#define PART_COLUMN ((int)get_sub_group_id() % PARTS_N * PART_N)

// A tile is stored as slices of 16 values of k, so that each operand of the instruction is contiguous.
// A B that lies along k has two consecutive values of k in each word already. Any other is
// interleaved as it is stored.
#define TILE_SIZE(outer, depth) ((outer) * (depth))
INLINE bool is_in_rows(Tile tile) { return !IS_B(tile) || tile.along_k; }
INLINE int tile_index(Tile tile, int outer, int k) {
    uint o = outer, slice = (uint)k / 16 * 16 * tile.outer, within = (uint)k % 16;
    if (is_in_rows(tile)) return slice + o * 16 + within;
    return slice + o / SIMD * SIMD * 16 + (within / 2 * SIMD + o % SIMD) * 2 + within % 2;
}
INLINE bool tile_keeps_chunks(Tile tile) { return tile.along_k; }

INLINE int8 read_columns(Tile tile, const local ushort *from) {
    return is_in_rows(tile) ? ((const local int8 *)from)[LANE] : read_words(from);
}

typedef struct {
    float8 at[PART_M / 8][PART_N / SIMD];
} Sums;

INLINE void sums_clear(Sums *sums, int2 extent) {
    UNROLL for (int i = 0; i < PART_M / 8; i++)
        UNROLL for (int j = 0; j < PART_N / SIMD; j++) sums->at[i][j] = 0.0f;
}

#define SLICE_K 16
typedef struct {
    rows_t rows[PART_M / 8];
    int8 columns[PART_N / SIMD];
} Slice;

INLINE void slice_read(Slice *slice, Tile a_tile, const local ushort *a, Tile b_tile, const local ushort *b, int k) {
    a += tile_index(a_tile, PART_ROW, 0);
    b += tile_index(b_tile, PART_COLUMN, 0);
    UNROLL for (int j = 0; j < PART_N / SIMD; j++)
        slice->columns[j] = read_columns(b_tile, b + tile_index(b_tile, j * SIMD, k));
    UNROLL for (int i = 0; i < PART_M / 8; i++) slice->rows[i] = read_rows(a + tile_index(a_tile, i * 8, k));
}

INLINE void sums_add(Sums *sums, const Slice *slice) {
    UNROLL for (int i = 0; i < PART_M / 8; i++)
        UNROLL for (int j = 0; j < PART_N / SIMD; j++)
            sums->at[i][j] = matrix_mad(slice->rows[i], slice->columns[j], sums->at[i][j]);
}

INLINE void sums_scale_rows(Sums *sums, const local float *factors, int2 extent) {
    UNROLL for (int i = 0; i < PART_M / 8; i++)
        UNROLL for (int j = 0; j < PART_N / SIMD; j++) sums->at[i][j] *= vload8(i, factors + PART_ROW);
}

INLINE void sums_write_rows(const Sums *sums, local float *slab, int first_row, int rows, int2 extent) {
    slab += PART_COLUMN + LANE;
    UNROLL for (int i = 0; i < PART_M / 8; i++) {
        int row = PART_ROW + i * 8 - first_row;
        if (row < 0 || row >= rows) continue;
        UNROLL for (int j = 0; j < PART_N / SIMD; j++) {
            float8 column = sums->at[i][j];
            float values[8] = {column.s0, column.s1, column.s2, column.s3,
                               column.s4, column.s5, column.s6, column.s7};
            UNROLL for (int r = 0; r < 8; r++) slab[(row + r) * SLAB_PITCH + j * SIMD] = values[r];
        }
    }
}
