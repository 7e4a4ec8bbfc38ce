// NVIDIA's tensor cores, for f16 and bf16 on sm_80 and later, on the shared main loop (see tile.cl).
// Needs mma_sync.cl. The warps form a PARTS_M x PARTS_N grid.

#define MATRIX_INSTRUCTION 1
typedef ushort tile_t;
#define WARP_M (TILE_M / PARTS_M)
#define WARP_N (TILE_N / PARTS_N)

// Tiles keep the orientation that they have in global memory, since ldmatrix can transpose for free.
// It reads the same chunk of eight lines at once, which would all lie in the same memory banks, so
// each line's chunks are permuted (an XOR swizzle). Padding the lines would avoid the conflict too,
// but cp.async is much slower into lines that do not start on 128 bytes.
#define TILE_SIZE(outer, depth) ((outer) * (depth))
INLINE int tile_index(Tile tile, int outer, int k) {
    uint line = tile.along_k ? outer : k, length = tile_line_length(tile);
    uint span = LESSER(length, 64), permutation = line * span / 64 % (span / 8) * 8;
    return line * length + ((tile.along_k ? k : outer) ^ permutation);
}
INLINE bool tile_keeps_chunks(Tile tile) { return true; }

// The address that this lane gives to ldmatrix for the 16 x 16 block at (outer, 0). Eight lanes
// address the lines of each 8 x 8 quarter. mma wants A's second quarter to be the next one along
// `outer`, and B's to be the next one along k.
INLINE uint lane_address(Tile tile, const local ushort *data, int outer) {
    int line = LANE % 8, minor = LANE / 8 % 2 * 8, major = LANE / 16 * 8;
    outer += (IS_B(tile) ? major : minor) + (tile.along_k ? line : 0);
    int k = (IS_B(tile) ? minor : major) + (tile.along_k ? 0 : line);
    return (uint)(size_t)data + 2 * tile_index(tile, outer, k);
}

// Reads the 16 x 16 block that is (outer, k) further on than `address`, a `lane_address`: one
// fragment of A, or two of B (xy and zw). It need not work out the swizzle again: that repeats every
// eight lines, and `outer` and `k` are multiples of 16. The XOR can be applied to the address itself
// because tiles start on 128 bytes.
INLINE uint4 read_block(Tile tile, uint address, int outer, int k) {
    uint x, y, z, w;
    uint line = tile.along_k ? outer : k, position = tile.along_k ? k : outer;
    address = (address ^ position % 64 * 2) + 2 * (line * tile_line_length(tile) + position / 64 * 64);
    if (tile.along_k)
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address) : "memory");
    else
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address) : "memory");
    return (uint4)(x, y, z, w);
}

typedef struct {
    float at[WARP_M / 16][WARP_N / 8][4];
} Sums;

// The tile's row that sums->at[i][..][2 * lower] belongs to. `lower` is 0 or 1.
INLINE int lane_row(int i, int lower) { return WARP / PARTS_N * WARP_M + i * 16 + lower * 8 + LANE / 4; }

INLINE void sums_clear(Sums *sums, int2 extent) {
    UNROLL for (int i = 0; i < WARP_M / 16; i++)
        UNROLL for (int j = 0; j < WARP_N / 8; j++)
            UNROLL for (int e = 0; e < 4; e++) sums->at[i][j][e] = 0.0f;
}

#define SLICE_K 16
typedef struct {
    uint4 rows[WARP_M / 16], columns[WARP_N / 16];
} Slice;

INLINE void slice_read(Slice *slice, Tile a_tile, const local ushort *a, Tile b_tile, const local ushort *b, int k) {
    uint a_address = lane_address(a_tile, a, WARP / PARTS_N * WARP_M);
    uint b_address = lane_address(b_tile, b, WARP % PARTS_N * WARP_N);
    UNROLL for (int i = 0; i < WARP_M / 16; i++) slice->rows[i] = read_block(a_tile, a_address, i * 16, k);
    UNROLL for (int j = 0; j < WARP_N / 16; j++) slice->columns[j] = read_block(b_tile, b_address, j * 16, k);
}

INLINE void sums_add(Sums *sums, const Slice *slice) {
    UNROLL for (int j = 0; j < WARP_N / 8; j++)
        UNROLL for (int step = 0; step < WARP_M / 16; step++) {
            // Odd columns run backwards, so each instruction shares an operand with the one before it.
            int i = j % 2 ? WARP_M / 16 - 1 - step : step;
            mma(sums->at[i][j], slice->rows[i], j % 2 ? slice->columns[j / 2].zw : slice->columns[j / 2].xy);
        }
}

INLINE void sums_write_rows(const Sums *sums, local float *slab, int first_row, int rows, int2 extent) {
    slab += WARP % PARTS_N * WARP_N + LANE % 4 * 2;
    UNROLL for (int i = 0; i < WARP_M / 16; i++)
        UNROLL for (int lower = 0; lower < 2; lower++) {
            int row = lane_row(i, lower) - first_row;
            if (row < 0 || row >= rows) continue;
            UNROLL for (int j = 0; j < WARP_N / 8; j++)
                *(local float2 *)(slab + row * SLAB_PITCH + j * 8) =
                    (float2)(sums->at[i][j][2 * lower], sums->at[i][j][2 * lower + 1]);
        }
}
