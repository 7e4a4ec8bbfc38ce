// Finds the chunks that a work-item copies: in a matrix, or in the windows of a convolution's source.

// Neighbouring work-items take neighbouring chunks of a line, so that their reads coalesce. With
// lines of 4 chunks and 64 work-items, item 5 has chunk 1 of lines 1, 17, 33 and so on.
INLINE int items_per_line(Tile tile) { return LESSER(tile_line_length(tile) / CHUNK, GROUP_SIZE); }
INLINE int lines_per_item(Tile tile) { return DIV_CEIL(tile_lines(tile) * items_per_line(tile), GROUP_SIZE); }
// This work-item's line number `i`, and the element of each line at which its chunk starts.
INLINE int item_line(Tile tile, int i) {
    return (uint)ITEM / items_per_line(tile) + i * (GROUP_SIZE / items_per_line(tile));
}
INLINE int item_position(Tile tile) { return (uint)ITEM % items_per_line(tile) * CHUNK; }

// `lines_per_item` for an A that lies along k, as a constant that can size an array.
#define A_LINES DIV_CEIL(TILE_M * LESSER(TILE_K / CHUNK, GROUP_SIZE), GROUP_SIZE)

#if QUANTIZED && GROUP_SIZE > 1
// The work-items take a quantised tile's packets in turn, column by column.
#define TILE_PACKETS (TILE_N * TILE_K / PACKET_K)
#define ITEM_PACKETS DIV_CEIL(TILE_PACKETS, GROUP_SIZE)
#define ITEM_PACKET(i) ((uint)ITEM + (i) * GROUP_SIZE)
INLINE int packet_column(int i) { return ITEM_PACKET(i) / (TILE_K / PACKET_K); }
INLINE int packet_k(int i) { return ITEM_PACKET(i) % (TILE_K / PACKET_K) * PACKET_K; }
#endif

// A work-item's place in a factor.
typedef struct {
    // The address of its first chunk at k = 0, and the bytes from there to the next k and to its next
    // line. Working these out once keeps the address arithmetic in the main loop short.
    Input data;
    long k_bytes, line_bytes;
    int count;  // rows of A or columns of B, from the tile's first to the matrix's last
#if WINDOWS
    const Windows *windows;
    Place corners[A_LINES];
#endif
#if QUANTIZED && GROUP_SIZE > 1
    Weights weights;
    Column columns[ITEM_PACKETS];
#elif QUANTIZED
    Weights weights;
    int first_column;
#endif
} Cursor;

#if QUANTIZED
// For the tiles of quantised weights that start at column `first`.
INLINE void cursor_in_weights(Cursor *cursor, const Weights *weights, int first) {
    cursor->weights = *weights;
#if GROUP_SIZE > 1
    UNROLL for (int i = 0; i < ITEM_PACKETS; i++) cursor->columns[i] = column_at(weights, first + packet_column(i));
#else
    cursor->first_column = first;
#endif
}
#endif

// For the tiles that start at row or column `first` of a matrix that has `count`.
INLINE void cursor_in_matrix(Cursor *cursor, Tile tile, Input data, long pitch, int first, int count) {
    long line = item_line(tile, 0) + (tile.along_k ? first : 0), position = item_position(tile) + (tile.along_k ? 0 : first);
    cursor->data = element_at(tile.factor, element_at(tile.factor, data, line * pitch), position);
    cursor->k_bytes = (tile.along_k ? 1 : pitch) * element_bytes(tile.factor);
    cursor->line_bytes = GROUP_SIZE / items_per_line(tile) * pitch * element_bytes(tile.factor);
    cursor->count = count - first;
}

#if WINDOWS
// For the tiles that start at output pixel `first` of `count`.
INLINE void cursor_in_windows(Cursor *cursor, Tile tile, Input data, const Windows *windows, int first, int count) {
    cursor->data = data;
    cursor->count = count - first;
    cursor->windows = windows;
#if GROUP_SIZE > 1
    UNROLL
#endif
    // Rows past the end repeat the last one, so reading them is safe. Their results are not stored.
    for (int i = 0; i < A_LINES; i++)
        cursor->corners[i] = window_corner(windows, min(first + item_line(tile, i), count - 1));
}
#endif

// Finds a chunk of the tile that starts at `k`: in this work-item's line number `i`, `along`
// elements after its own position. Returns false if the chunk is past an edge or in a convolution's
// padding, where it counts as zeros and must not be read.
INLINE bool cursor_locate(const Cursor *cursor, Tile tile, int i, int along, int k, int k_end, Input *chunk) {
    int position = item_position(tile) + along;
#if WINDOWS
    if (!IS_B(tile)) {
        const Windows *windows = cursor->windows;
        Place corner = cursor->corners[i], tap = window_tap(windows, k + position);
        *chunk = element_at(tile.factor, element_at(tile.factor, cursor->data, corner.offset), tap.offset);
        return (k + position < k_end) & is_inside(windows, corner, tap);
    }
#endif
    *chunk = element_at(tile.factor, cursor->data + k * cursor->k_bytes + i * cursor->line_bytes, along);
    int lines = tile.along_k ? cursor->count : k_end - k, length = tile.along_k ? k_end - k : cursor->count;
    return (i * (GROUP_SIZE / items_per_line(tile)) < lines - item_line(tile, 0)) & (position < length);
}

// Stores a chunk at `position` in `line` of a tile, in the family's layout and type.
INLINE void tile_store(Tile tile, SHARED tile_t *data, int line, int position, const Chunk *chunk) {
    int outer = tile.along_k ? line : position, k = tile.along_k ? position : line;
    SHARED tile_t *first = data + tile_index(tile, outer, k);
    tile_t values[CHUNK];
#if MATRIX_INSTRUCTION
    halves_t converted = chunk_as_halves(chunk, tile.factor);
    if (tile_keeps_chunks(tile)) {
        *(SHARED uint4 *)first = as_uint4(converted);
        return;
    }
    vstore8(converted, 0, values);
#else
    if (tile_keeps_chunks(tile)) {
        *(SHARED floats_t *)first = chunk_as_floats(chunk, tile.factor);
        return;
    }
    store_floats(chunk_as_floats(chunk, tile.factor), 0, values);
#endif
    UNROLL for (int e = 0; e < CHUNK; e++)
        first[tile.along_k ? tile_index(tile, 0, e) : tile_index(tile, e, 0)] = values[e];
}

// A stage is a tile of A followed by a tile of B.
#define A_SIZE TILE_SIZE(TILE_M, TILE_K)
#define STAGE_SIZE (A_SIZE + TILE_SIZE(TILE_N, TILE_K))
