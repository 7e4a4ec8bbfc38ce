// What mma.cl and wgmma.cl have in common: both multiply quantised weights on NVIDIA's tensor cores.
// Needs packets.cl, async_copy.cl, mma_sync.cl, output.cl and share.cl.
//
// The weights are dequantised in registers, into fragments of the instruction's first operand: 16
// columns each. Its second operand is rows of A, in blocks of 8, so the instruction computes the
// result's transpose. A's tiles pass through a ring of stages in local memory.
//
// The warps form a grid: PARTS_M of them divide up a step of k, and PARTS_N divide up the columns. In
// a step, a lane fetches 16 bytes of codes from each of its columns, and four lanes share a column.
//
// Settings: WHOLE_GROUPS, whether the group is a multiple of 32; and WGMMA, for that file's layout.

#define LANE_K (128 / CODE_BITS)
#define WARP_K (4 * LANE_K)
#define STEP_K (PARTS_M * WARP_K)
#define LANE_GROUPS (WHOLE_GROUPS ? 1 : LANE_K / PACKET_K)
#define PART (PARTS_M == 1 ? 0 : WARP / PARTS_N)
// Where this lane's codes start within a step.
#define OWN_K (PART * WARP_K + LANE % 4 * LANE_K)

// A lane has every eighth column of its warp.
#define WARP_N (TILE_N / PARTS_N)
#define COLUMNS (WARP_N / 8)
#define FIRST_COLUMN (WARP % PARTS_N * WARP_N + LANE / 4)
#define BLOCKS (TILE_M / 8)

typedef struct {
    float at[COLUMNS / 2][BLOCKS * 4];
} Sums;

INLINE void sums_clear(Sums *sums) {
    UNROLL for (int j = 0; j < COLUMNS / 2; j++)
        UNROLL for (int i = 0; i < BLOCKS * 4; i++) sums->at[j][i] = 0.0f;
}

// A's tile is TILE_M rows of ROW_CHUNKS chunks.
#define ROW_CHUNKS (STEP_K / CHUNK)
#define TILE_CHUNKS (TILE_M * ROW_CHUNKS)
#if WGMMA
// The layout that the PTX manual calls K-major with a 128-byte swizzle: panels of 8 chunks a row.
#define ROW_PITCH 8
INLINE uint chunk_index(uint row, uint chunk) { return (chunk / 8 * TILE_M + row) * 8 + (chunk ^ row) % 8; }
#else
// Eight lanes read chunks that are LANE_K values apart, in two rows. This swizzle spreads those over
// all memory banks.
#define ROW_PITCH ROW_CHUNKS
INLINE uint chunk_index(uint row, uint chunk) { return row * ROW_CHUNKS + (chunk ^ (chunk >> 2 & 2) ^ row % 2); }
#endif

// The work-group copies ROWS_PER_COPY rows at once, a chunk for each work-item.
#define ROWS_PER_COPY (GROUP_SIZE / ROW_CHUNKS)
#define COPIES DIV_CEIL(TILE_M, ROWS_PER_COPY)
#define COPIED_ROW ((int)((uint)ITEM / ROW_CHUNKS))
#define COPIED_CHUNK ((int)((uint)ITEM % ROW_CHUNKS))

// A work-item's place in A.
typedef struct {
    Input next;  // the chunk that it copies next
    long pitch;
    int rows;  // from that chunk's row to the matrix's last
} Rows;

INLINE Rows rows_open(Input a, const Geometry *geometry, Share share) {
    long first = batch_offset(geometry, geometry->a_batch, share.batch) + (share.m + COPIED_ROW) * geometry->a_pitch;
    Rows rows = {element_at(FACTOR_A, a, first + share.k_begin + COPIED_CHUNK * CHUNK), geometry->a_pitch,
                 geometry->m - share.m - COPIED_ROW};
    return rows;
}

// Starts part number `part`, of `parts`, of copying the next tile, which is the one at `k`.
INLINE void rows_copy(Rows *rows, local uint4 *tile, int k, int k_end, int part, int parts) {
    int existing = k + COPIED_CHUNK * CHUNK < k_end ? rows->rows : 0;
    UNROLL for (int i = 0; i < COPIES; i++) {
        if (i * parts / COPIES != part) continue;
        int row = i * ROWS_PER_COPY;
        if (row + ROWS_PER_COPY <= TILE_M || row + COPIED_ROW < TILE_M)
            async_copy_chunk(tile + chunk_index(COPIED_ROW, COPIED_CHUNK) + row * ROW_PITCH, rows->next, row < existing);
        rows->next = element_at(FACTOR_A, rows->next, i + 1 < COPIES ? ROWS_PER_COPY * rows->pitch : STEP_K - row * rows->pitch);
    }
}

// The groups of a lane's codes in one step.
typedef struct {
    Group of[COLUMNS][LANE_GROUPS];
} Groups;

// `k` is where the lane's codes start. Past `k_end` it reads the last groups instead.
INLINE void groups_load(Groups *groups, const Weights *weights, const Column *columns, int k, int k_end) {
    UNROLL for (int i = 0; i < LANE_GROUPS; i++) {
        uint index = group_of(weights, min(k, k_end - LANE_K) + i * PACKET_K);
        UNROLL for (int j = 0; j < COLUMNS; j++) groups->of[j][i] = group_load(weights, &columns[j], index);
    }
}

INLINE void groups_convert(Scaling scalings[COLUMNS][LANE_GROUPS], const Groups *groups, bool inside) {
    UNROLL for (int j = 0; j < COLUMNS; j++)
        UNROLL for (int i = 0; i < LANE_GROUPS; i++) scalings[j][i] = scaling_of(groups->of[j][i], inside);
}

// After the main loop, the stages' memory holds each part's sums: a slab, with padded rows.
#define SLAB_PITCH (TILE_N + 4)
#define SLAB_SIZE (TILE_M * SLAB_PITCH)
#define SLAB_CHUNKS (PARTS_M * SLAB_SIZE / 4)

// Adds up the parts, applies the post-ops and stores the results. No work-item may be using `memory`.
INLINE void sums_store(const Sums *sums, local uint4 *memory, const Geometry *geometry, Share share, Output dst POST_OP_PARAMETERS) {
    local float *slab = (local float *)memory, *own = slab + PART * SLAB_SIZE + LANE % 4 * 2 * SLAB_PITCH + FIRST_COLUMN;
    UNROLL for (int j = 0; j < COLUMNS / 2; j++)
        UNROLL for (int i = 0; i < BLOCKS * 4; i++) own[(i / 4 * 8 + i % 2) * SLAB_PITCH + j * 16 + i / 2 % 2 * 8] = sums->at[j][i];
    group_barrier();

    long start = batch_offset(geometry, geometry->dst_batch, share.batch) + share.split * geometry->dst_split;
    int column = (uint)ITEM % (TILE_N / WIDTH) * WIDTH, rows = min(geometry->m - share.m, TILE_M);
    if (share.n + column >= geometry->n) return;
    _Pragma("unroll 2") for (int row = (uint)ITEM / (TILE_N / WIDTH); row < rows; row += GROUP_SIZE * WIDTH / TILE_N) {
        vec x = -0.0f;
        UNROLL for (int part = 0; part < PARTS_M; part++) {
            const local float4 *from = (const local float4 *)(slab + part * SLAB_SIZE + row * SLAB_PITCH + column);
#if WIDTH == 8
            x += (vec)(from[0], from[1]);
#else
            x += *from;
#endif
        }
        store_results(x, min(geometry->n - share.n - column, WIDTH), geometry, dst, start, share.batch, share.m + row,
                      share.n + column POST_OP_ARGUMENTS);
    }
}
