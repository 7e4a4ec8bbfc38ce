// The exact product of two 8-bit factors, less their zero points. Needs group.cl, windows.cl,
// zero_points.cl and output.cl.
//
// A work-group computes TILE_M by TILE_N results. For every TILE_K values of k, it copies a tile of
// each factor, subtracting the zero points. Each work-item then multiplies blocks (register tiles) of
// BLOCK_M rows by BLOCK_VECTORS vectors: one on a GPU, and all of them on a CPU.
//
// Devices multiply floats faster than 32-bit integers. With SMALL_TERMS, a factor's magnitude is at
// most 383, so a sum of TILE_K products is below 2^24, and a float holds it exactly. Only the running
// totals then need to be integers.

#if SMALL_TERMS
#if TILE_K * 383 * 383 > 1 << 24
#error A float would round the sum of one tile.
#endif
#define TERM float
#define AS_TERMS(x) VEC(convert_float)(VEC(as_int)(x))
#define AS_TOTALS(x) VEC(as_uint)(VEC(convert_int)(x))
#else
#define TERM uint
#define AS_TERMS(x) (x)
#define AS_TOTALS(x) (x)
#endif
typedef VEC(TERM) Terms;
typedef VEC(uint) Integers;

#define BLOCK_N (BLOCK_VECTORS * WIDTH)
#define BLOCKS_ACROSS (TILE_N / BLOCK_N)
#define OWN_BLOCKS (TILE_M / BLOCK_M * BLOCKS_ACROSS / GROUP_SIZE)
// The vectors in a row of each tile. A's rows have one to spare, so that they start in different banks.
#define A_VECTORS (TILE_K / WIDTH)
#define A_PITCH (A_VECTORS + 1)
#define B_VECTORS (TILE_N / WIDTH)

// A GPU unrolls its loops over a work-item's share, so that the loads overlap and the totals stay in
// registers. It copies whole tiles, without a branch. A CPU copies only what its blocks will read.
#if GROUP_SIZE == 1
#define OVER_SHARE ROLLED
#define USED(count, block, tile) (DIV_CEIL(count, block) * (block))
#else
#define OVER_SHARE UNROLL
#define USED(count, block, tile) (tile)
#endif

// The coordinates of post_ops.cl for one row or column. A convolution's zero points differ only by channel.
#if WINDOWS
#define ROW_ZERO_POINT(row) SRC_ZERO_POINT(0, 0, 0)
#define COLUMN_ZERO_POINT(column) WEIGHTS_ZERO_POINT(0, batch * geometry.n + (column), 0)
#else
#define ROW_ZERO_POINT(row) SRC_ZERO_POINT(batch, row, 0)
#define COLUMN_ZERO_POINT(column) WEIGHTS_ZERO_POINT(batch, 0, column)
#endif

INLINE Integers load_chunk(int type, Input p, long i) {
    if (type == S8) return VEC(as_uint)(VEC(convert_int)(READ_VECTOR(char, p, i)));
    return VEC(convert_uint)(READ_VECTOR(uchar, p, i));
}

// `depth` is how many values of k are not padding: in all, or in each tap of a window.
GROUP_KERNEL void integer_product(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry, int depth
#if WINDOWS
                                  , Windows windows
#endif
                                  ZERO_POINT_PARAMETERS POST_OP_PARAMETERS) {
    SHARED Terms a_tile[TILE_M * A_PITCH], b_tile[TILE_K * B_VECTORS];
    SHARED uint a_zeros[TILE_M];
    SHARED Integers b_zeros[B_VECTORS];

    uint tiles_m = DIV_CEIL(geometry.m, TILE_M), tiles_n = DIV_CEIL(geometry.n, TILE_N), group = get_group_id(0);
    int n = group % tiles_n * TILE_N, m = group / tiles_n % tiles_m * TILE_M;
    uint batch = group / tiles_n / tiles_m;
    int rows = min(geometry.m - m, TILE_M), columns = min(geometry.n - n, TILE_N);
    Input a = START(a) + batch_offset(&geometry, geometry.a_batch, batch);
    Input b = START(b) + batch_offset(&geometry, geometry.b_batch, batch);

    // Rows and columns past the edge repeat the last one, and their results are not stored.
    for (int row = ITEM; row < TILE_M; row += GROUP_SIZE) a_zeros[row] = ROW_ZERO_POINT(m + min(row, rows - 1));
    for (int column = ITEM; column < TILE_N; column += GROUP_SIZE)
        ((SHARED uint *)b_zeros)[column] = COLUMN_ZERO_POINT(n + min(column, columns - 1));

    Integers totals[OWN_BLOCKS][BLOCK_M][BLOCK_VECTORS];
#define FOR_EACH_BLOCK(own, row, vector)                                                             \
    OVER_SHARE for (int own = 0, row, vector; own < OWN_BLOCKS; own++)                               \
        if (row = (uint)(own * GROUP_SIZE + ITEM) / BLOCKS_ACROSS * BLOCK_M,                         \
            vector = (uint)(own * GROUP_SIZE + ITEM) % BLOCKS_ACROSS * BLOCK_VECTORS,                \
            GROUP_SIZE > 1 || (row < rows && vector * WIDTH < columns))
#define FOR_EACH_SUM(i, j) UNROLL for (int i = 0; i < BLOCK_M; i++) UNROLL for (int j = 0; j < BLOCK_VECTORS; j++)
    FOR_EACH_BLOCK(own, row, vector) FOR_EACH_SUM(i, j) totals[own][i][j] = 0;

    ROLLED for (int first = 0; first < geometry.k; first += TILE_K) {
        group_barrier();
        // Where A has no element, because of padding or the edge, its tile is 0, so B's may be anything.
        OVER_SHARE for (uint share = 0; share < USED(rows, BLOCK_M, TILE_M) * A_VECTORS / GROUP_SIZE; share++) {
            uint index = share * GROUP_SIZE + ITEM, row = index / A_VECTORS, vector = index % A_VECTORS;
            int k = first + vector * WIDTH, own_row = m + min((int)row, rows - 1);
#if WINDOWS
            Place corner = window_corner(&windows, own_row), tap = window_tap(&windows, k);
            uint taps = k;
            int left = depth - take_remainder(&taps, windows.channels);
            left = ((k < geometry.k) & is_inside(&windows, corner, tap)) ? left : 0;
            long at = corner.offset + tap.offset;
#else
            int left = depth - k;
            long at = own_row * geometry.a_pitch + k;
#endif
            Integers x = load_chunk(A_TYPE, a, left > 0 ? at : 0) - a_zeros[row];
            a_tile[row * A_PITCH + vector] = AS_TERMS(x & VEC(as_uint)(LANE_INDICES < left));
        }
        int steps = USED(min(geometry.k - first, TILE_K), 4, TILE_K);
        OVER_SHARE for (uint share = 0; share < steps * B_VECTORS / GROUP_SIZE; share++) {
            uint index = share * GROUP_SIZE + ITEM, vector = index % B_VECTORS;
            int k = min(first + (int)(index / B_VECTORS), geometry.k - 1), column = vector * WIDTH;
            b_tile[index] = AS_TERMS(load_chunk(B_TYPE, b, k * geometry.b_pitch + n + (column < columns ? column : 0)) - b_zeros[vector]);
        }
        group_barrier();

        FOR_EACH_BLOCK(own, row, vector) {
            Terms sums[BLOCK_M][BLOCK_VECTORS];
            FOR_EACH_SUM(i, j) sums[i][j] = 0;
            SHARED const TERM *factors = (SHARED const TERM *)(a_tile + row * A_PITCH);
            SHARED const Terms *line = b_tile + vector;
            ROLLED for (int k = 0; k < steps; k += 4)
                UNROLL for (int step = 0; step < 4; step++, factors++, line += B_VECTORS)
                    FOR_EACH_SUM(i, j) sums[i][j] += factors[i * A_PITCH * WIDTH] * line[j];
            FOR_EACH_SUM(i, j) totals[own][i][j] += AS_TOTALS(sums[i][j]);
        }
    }

    // The post-ops run in a rolled loop, so that they are compiled once. That would put a GPU's totals
    // in private memory, so there they pass through B's tile.
#if GROUP_SIZE == 1
#define TOTALS(row, vector) totals[row / BLOCK_M * BLOCKS_ACROSS + vector / BLOCK_VECTORS][row % BLOCK_M][vector % BLOCK_VECTORS]
#else
#if TILE_M > TILE_K
#error The results do not fit in the tile of B.
#endif
#define TOTALS(row, vector) VEC(as_uint)(b_tile[row * B_VECTORS + vector])
    group_barrier();
    FOR_EACH_BLOCK(own, row, vector) FOR_EACH_SUM(i, j)
        b_tile[(row + i) * B_VECTORS + vector + j] = PASTE(as_, VEC(TERM))(totals[own][i][j]);
    group_barrier();
#endif
    long start = batch_offset(&geometry, geometry.dst_batch, batch);
    ROLLED for (uint index = ITEM; index < rows * B_VECTORS; index += GROUP_SIZE) {
        uint row = index / B_VECTORS, vector = index % B_VECTORS;
        int left = columns - (int)(vector * WIDTH);
        if (left > 0)
            store_results(SUM_AS_FLOAT(TOTALS(row, vector)), min(left, WIDTH), &geometry, START(dst), start, batch,
                          m + row, n + vector * WIDTH POST_OP_ARGUMENTS);
    }
}
