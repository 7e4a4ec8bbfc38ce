// Intel's matrix instruction (dpas), for f16 and bf16, on the shared main loop (see tile.cl).
//
// The sub-groups, of SIMD = 8 or 16 lanes, form a PARTS_M x PARTS_N grid. One instruction adds
// 8 x 16 of A times 16 x SIMD of B to the sums. A lane holds one column of B and of the sums, and
// 16 / SIMD consecutive elements of each row of A.

#define MATRIX_INSTRUCTION 1
typedef ushort tile_t;
#define PART_M (TILE_M / PARTS_M)
#define PART_N (TILE_N / PARTS_N)
#define PART_ROW ((int)get_sub_group_id() / PARTS_N * PART_M)
#define PART_COLUMN ((int)get_sub_group_id() % PARTS_N * PART_N)

#undef GROUP_KERNEL
#define GROUP_KERNEL                                               \
    kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) \
    __attribute__((intel_reqd_sub_group_size(SIMD)))

#if SIMD == 8
typedef int8 rows_t;
#define read_rows(from) as_int8(intel_sub_group_block_read8((const local uint *)(from)))
#else
typedef short8 rows_t;
#define read_rows(from) as_short8(intel_sub_group_block_read_us8(from))
#endif

#if EMULATE_XMX
#if MATRIX_BF16
#define widen widen_bf16
#else
#define widen widen_f16
#endif

// The built-in as cl_intel_subgroup_matrix_multiply_accumulate specifies it.
__attribute__((noinline)) float8 matrix_mad(rows_t a, int8 b, float8 sums) {
    float column[16];
    vstore8(widen(as_ushort8(b.lo)), 0, column);
    vstore8(widen(as_ushort8(b.hi)), 1, column);
    ROLLED for (int k = 0; k < 16; k++) {
#if SIMD == 8
        ushort16 pairs = as_ushort16(intel_sub_group_shuffle(a, k / 2));
        ushort8 rows = k % 2 ? pairs.odd : pairs.even;
#else
        ushort8 rows = as_ushort8(intel_sub_group_shuffle(as_int4(a), k));
#endif
        sums = fma(widen(rows), column[k], sums);
    }
    // EMULATE_XMX = 2 swaps two rows on purpose, to test that the self-check notices.
    return EMULATE_XMX == 2 ? sums.s10234567 : sums;
}
#else
#if MATRIX_BF16
#define matrix_mad intel_sub_group_bf16_bf16_matrix_mad_k16
#else
#define matrix_mad intel_sub_group_f16_f16_matrix_mad_k16
#endif
// Older compilers know the built-in but do not declare it.
float8 __attribute__((overloadable)) matrix_mad(rows_t a, int8 b, float8 sums);
#endif

// A tile is stored as slices of 16 values of k, so that each operand of the instruction is contiguous.
// The instruction wants B with two consecutive values of k in each word (the VNNI layout). A B that
// lies along k has them so already. Any other is interleaved as it is stored.
#define TILE_SIZE(outer, depth) ((outer) * (depth))
INLINE int tile_index(Tile tile, int outer, int k) {
    uint o = outer, slice = (uint)k / 16 * 16 * tile.outer, within = (uint)k % 16;
    if (tile.along_k || !IS_B(tile)) return slice + o * 16 + within;
    return slice + o / SIMD * SIMD * 16 + (within / 2 * SIMD + o % SIMD) * 2 + within % 2;
}
INLINE bool tile_keeps_chunks(Tile tile) { return tile.along_k; }

INLINE int8 read_columns(Tile tile, const local ushort *from) {
    if (tile.along_k) return ((const local int8 *)from)[get_sub_group_local_id()];
    return as_int8(intel_sub_group_block_read8((const local uint *)from));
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
    slab += PART_COLUMN + get_sub_group_local_id();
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
