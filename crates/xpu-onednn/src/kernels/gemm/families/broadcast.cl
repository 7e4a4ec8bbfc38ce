// Plain multiply-adds for Intel's GPUs, on the shared main loop (see tile.cl).
//
// There a sub-group is one thread, and one lane of a register can be an operand of all lanes at no
// cost. So a sub-group holds its rows of A once, spread over its lanes, where fma.cl would hold them
// in every lane. That leaves more registers for sums, and reads less local memory.
//
// The sub-groups, of SIMD lanes, form a PARTS_M x PARTS_N grid. A lane has the sums of all PART_M rows,
// for four neighbouring columns.

#define MATRIX_INSTRUCTION 0
#define CARRY_IN_REGISTERS 1
typedef float tile_t;
#define PART_M (TILE_M / PARTS_M)
#define PART_ROW ((int)get_sub_group_id() / PARTS_N * PART_M)
#define LANE_COLUMN (((int)get_sub_group_id() % PARTS_N * SIMD + LANE) * 4)

// A tile is stored as in fma.cl.
#define TILE_SIZE(outer, depth) (((outer) + 4) * (depth))
INLINE int tile_index(Tile tile, int outer, int k) { return k * (tile.outer + (tile.along_k ? 4 : 0)) + outer; }
INLINE bool tile_keeps_chunks(Tile tile) { return !tile.along_k; }

typedef struct {
    float4 at[PART_M];
} Sums;

INLINE void sums_clear(Sums *sums, int2 extent) {
    UNROLL for (int i = 0; i < PART_M; i++) sums->at[i] = 0.0f;
}

#define SLICE_K 4
#define ROWS_PER_LANE DIV_CEIL(PART_M, SIMD)
typedef struct {
    float rows[SLICE_K][ROWS_PER_LANE];
    float4 columns[SLICE_K];
} Slice;

INLINE void slice_read(Slice *slice, Tile a_tile, const local float *a, Tile b_tile, const local float *b, int k) {
    a += PART_ROW + LANE * ROWS_PER_LANE % PART_M + tile_index(a_tile, 0, k);
    b += LANE_COLUMN + tile_index(b_tile, 0, k);
    UNROLL for (int step = 0; step < SLICE_K; step++) {
        UNROLL for (int i = 0; i < ROWS_PER_LANE; i++) slice->rows[step][i] = a[tile_index(a_tile, i, step)];
        slice->columns[step] = *(const local float4 *)(b + tile_index(b_tile, 0, step));
    }
}

INLINE void sums_add(Sums *sums, const Slice *slice) {
    UNROLL for (int step = 0; step < SLICE_K; step++)
        UNROLL for (int i = 0; i < PART_M; i++) {
            float row = intel_sub_group_shuffle(slice->rows[step][i % ROWS_PER_LANE], i / ROWS_PER_LANE);
            sums->at[i] = fma(row, slice->columns[step], sums->at[i]);
        }
}

INLINE void sums_write_rows(const Sums *sums, local float *slab, int first_row, int rows, int2 extent) {
    UNROLL for (int i = 0; i < PART_M; i++) {
        int row = PART_ROW + i - first_row;
        if (row >= 0 && row < rows) *(local float4 *)(slab + row * SLAB_PITCH + LANE_COLUMN) = sums->at[i];
    }
}
