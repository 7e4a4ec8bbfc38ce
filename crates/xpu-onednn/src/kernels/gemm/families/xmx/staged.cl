// The loop over k of GEMM on Arc A. It stands in for cursor.cl and pipeline.cl, whose checks of every
// chunk would take more instructions than the multiplying does. Needs tiles.cl, for its sums, and
// pairs.cl.
//
// It needs no checks because rows and columns past the edge repeat ones that exist, and because the
// one step in which k may end is taken first, before the loop.

#define A_SIZE TILE_SIZE(TILE_M, TILE_K)
#define STAGE_SIZE (A_SIZE + TILE_SIZE(TILE_N, TILE_K))
#define MAX_PAIRS DIV_CEIL(GREATER(TILE_M, TILE_N) * TILE_K, BLOCK_SIZE * SUB_GROUPS)
#define FOR_EACH_PAIR(tile, i) UNROLL for (int i = 0; i < MAX_PAIRS; i++) if (has_block(tile, i))

// Using only one of the two stages costs a second barrier. But addresses in local memory then never
// change, which saves an addition for each read, if there are registers to keep them in. Windows take
// those, and so does a sub-group's larger share of the copying in a smaller group.
#define ONE_STAGE (!WINDOWS && TILE_M >= 256)

// A work-item's place in a factor.
typedef struct {
    Input pairs[MAX_PAIRS];  // where each of its pairs is in the next step
    long pitch;
#if WINDOWS
    const Windows *windows;
    Place corners[MAX_PAIRS];
#endif
#if QUANTIZED
    Weights weights;
    Column columns[MAX_PAIRS];
#endif
} Cursor;

#if QUANTIZED
// A pair of a quantised B is a packet, which is dequantised as it is stored.
typedef Packet b_pair_t;

// For the tiles of quantised weights that start at column `first`.
INLINE void cursor_in_weights(Cursor *cursor, const Weights *weights, int first) {
    cursor->weights = *weights;
    UNROLL for (int i = 0; i < MAX_PAIRS; i++) cursor->columns[i] = column_at(weights, first + pair_place(B_TILE, i).x);
}

INLINE void load_b_pairs(Packet *packets, const Cursor *cursor, int k, bool ragged, int k_end) {
    FOR_EACH_PAIR(B_TILE, i) {
        int at = k + pair_place(B_TILE, i).y;
        if (ragged) packets[i] = packet_load_before(&cursor->weights, &cursor->columns[i], at, k_end);
        else packets[i] = packet_load(&cursor->weights, &cursor->columns[i], at);
    }
}
#define B_PAIR_BITS(packet) packet_as_halves(&(packet))
#else
typedef uint8 b_pair_t;
#define load_b_pairs(pairs, cursor, k, ragged, k_end) load_pairs(pairs, B_TILE, cursor, k, ragged, k_end)
#define B_PAIR_BITS(pair) (pair)
#endif

// For the tiles that start at row or column `first` of a matrix that has `count`.
INLINE void cursor_in_matrix(Cursor *cursor, Tile tile, Input data, long pitch, int first, int count) {
    cursor->pitch = pitch;
    UNROLL for (int i = 0; i < MAX_PAIRS; i++) {
        int2 place = pair_place(tile, i);
        int outer = min(first + place.x, tile.along_k ? count - 1 : (count - 1) & -CHUNK);
        cursor->pairs[i] = element_at(tile.factor, data, tile.along_k ? outer * pitch + place.y : place.y * pitch + outer);
    }
}

#if WINDOWS
// For the tiles that start at output pixel `first` of `count`.
INLINE void cursor_in_windows(Cursor *cursor, Tile tile, Input data, const Windows *windows, int first, int count) {
    cursor->windows = windows;
    UNROLL for (int i = 0; i < MAX_PAIRS; i++) {
        cursor->corners[i] = window_corner(windows, min(first + pair_place(tile, i).x, count - 1));
        cursor->pairs[i] = element_at(tile.factor, data, cursor->corners[i].offset);
    }
}
#endif

// Moves `distance` along k. Windows and packets are found from k itself, so their cursors stay.
INLINE void cursor_advance(Cursor *cursor, Tile tile, int distance) {
    if (WINDOWS && !IS_B(tile) || IS_QUANTIZED(tile)) return;
    UNROLL for (int i = 0; i < MAX_PAIRS; i++)
        cursor->pairs[i] = element_at(tile.factor, cursor->pairs[i], tile.along_k ? distance : distance * cursor->pitch);
}

// Loads this work-item's pairs of the tile at the cursor, which starts at `k`. Only a `ragged` tile
// may reach `k_end`.
INLINE void load_pairs(uint8 *pairs, Tile tile, const Cursor *cursor, int k, bool ragged, int k_end) {
    FOR_EACH_PAIR(tile, i) {
        int at = k + pair_place(tile, i).y;
        bool has_first = !ragged || at < k_end, has_second = !ragged || at + second_k(tile) < k_end;
#if WINDOWS
        if (!IS_B(tile)) {
            const Windows *windows = cursor->windows;
            Place corner = cursor->corners[i], tap = window_tap(windows, at), next = window_tap(windows, at + CHUNK);
            pairs[i].lo = read_chunk_if(has_first & is_inside(windows, corner, tap), element_at(FACTOR_A, cursor->pairs[i], tap.offset));
            pairs[i].hi = read_chunk_if(has_second & is_inside(windows, corner, next), element_at(FACTOR_A, cursor->pairs[i], next.offset));
            continue;
        }
#endif
        pairs[i] = ragged ? pair_load(tile, cursor->pairs[i], cursor->pitch, has_first, has_second)
                          : whole_pair_load(tile, cursor->pairs[i], cursor->pitch);
    }
}

INLINE void store_pairs(const uint8 *a_pairs, const b_pair_t *b_pairs, local ushort *stage) {
    FOR_EACH_PAIR(A_TILE, i) pair_store(A_TILE, stage, i, a_pairs[i]);
    FOR_EACH_PAIR(B_TILE, i) pair_store(B_TILE, stage + A_SIZE, i, B_PAIR_BITS(b_pairs[i]));
    group_barrier();
}

// Ends a run of a long sum. The host leaves room for `carried` in the registers.
INLINE void sums_carry(Sums *carried, Sums *sums, int2 extent) {
    UNROLL for (int i = 0; i < PART_M / 8; i++)
        UNROLL for (int j = 0; j < PART_N / 8; j++) CARRY(float8, carried->at[i][j], sums->at[i][j]);
}

INLINE void add_stage(Sums *sums, const local ushort *stage) {
    const local int8 *a = lane_in_block(stage + block_index(A_TILE, PART_ROW, 0));
    const local int8 *b = lane_in_block(stage + A_SIZE + block_index(B_TILE, PART_COLUMN, 0));
    UNROLL for (int k = 0; k < TILE_K; k += 16) {
        Slice slice;
        UNROLL for (int j = 0; j < PART_N / 8; j++) slice.columns[j] = b[block_index(B_TILE, j * 8, k) / 16];
        UNROLL for (int i = 0; i < PART_M / 8; i++) slice.rows[i] = a[block_index(A_TILE, i * 8, k) / 16];
        sums_add(sums, &slice);
    }
}

// As pipeline.cl's, but for gemm.cl alone, so the tiles are A_TILE and B_TILE.
// Each step multiplies one stage while the next step's loads are in flight.
INLINE void multiply(Sums *sums, Sums *carried, Tile a_tile, Cursor *a, bool a_preloaded, const local tile_t *a_tiles,
                     Tile b_tile, Cursor *b, int2 extent, int k_begin, int k_end, local tile_t *stages) {
    int last = k_begin + (max(k_end - k_begin - 1, 0) & -TILE_K);
    uint8 a_pairs[MAX_PAIRS];
    b_pair_t b_pairs[MAX_PAIRS];
    cursor_advance(a, A_TILE, last), cursor_advance(b, B_TILE, last);
    load_pairs(a_pairs, A_TILE, a, last, true, k_end);
    load_b_pairs(b_pairs, b, last, true, k_end);
    cursor_advance(a, A_TILE, k_begin - last), cursor_advance(b, B_TILE, k_begin - last);
    store_pairs(a_pairs, b_pairs, stages);

    uint stage = 0;
    ROLLED for (int k = k_begin; k < last; k += TILE_K) {
        load_pairs(a_pairs, A_TILE, a, k, false, k_end);
        load_b_pairs(b_pairs, b, k, false, k_end);
        cursor_advance(a, A_TILE, TILE_K), cursor_advance(b, B_TILE, TILE_K);
        add_stage(sums, stages + stage);
        if (ONE_STAGE) group_barrier();
        else stage = STAGE_SIZE - stage;
        store_pairs(a_pairs, b_pairs, stages + stage);
        if (ENDS_RUN(k + TILE_K)) sums_carry(carried, sums, extent);
    }
    add_stage(sums, stages + stage);
    group_barrier();
}
