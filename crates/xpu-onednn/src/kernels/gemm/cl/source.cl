// Where a factor's chunks come from: a matrix, or the windows of a convolution's source.

// The work-items spread along a line first, then over the lines.
INLINE int line_items(Tile tile) { return LESSER(tile_line_length(tile) / CHUNK, GROUP_SIZE); }
INLINE int item_line(Tile tile, int i) {
    return (uint)ITEM / line_items(tile) + i * (GROUP_SIZE / line_items(tile));
}
INLINE int item_position(Tile tile) { return (uint)ITEM % line_items(tile) * CHUNK; }
INLINE int item_lines(Tile tile) { return PIECES(tile_lines(tile) * line_items(tile), GROUP_SIZE); }

#define A_LINES PIECES(TILE_M * LESSER(TILE_K / CHUNK, GROUP_SIZE), GROUP_SIZE)

typedef struct {
    // Addresses are in bytes and start at this work-item's first chunk, so that finding another
    // is one addition.
    Input data;
    long k_bytes, line_bytes;
    int count;   // rows of A or columns of B from the tile's first to the matrix's last
#if WINDOWS
    const Windows *windows;
    Place corners[A_LINES];
#endif
} Source;

// The part of a matrix that starts at row or column `first` of `count`.
INLINE void source_of_matrix(Source *source, Tile tile, const global input_t *data, long pitch,
                             int first, int count) {
    long line = item_line(tile, 0) + (tile.along_k ? first : 0), position = item_position(tile) + (tile.along_k ? 0 : first);
    source->data = (Input)(data + line * pitch + position);
    source->k_bytes = (tile.along_k ? 1 : pitch) * sizeof(input_t);
    source->line_bytes = GROUP_SIZE / line_items(tile) * pitch * sizeof(input_t);
    source->count = count - first;
}

#if WINDOWS
INLINE void source_of_windows(Source *source, Tile tile, const global input_t *data,
                              const Windows *windows, int first, int count) {
    source->data = (Input)data;
    source->count = count - first;
    source->windows = windows;
#if GROUP_SIZE > 1
    UNROLL
#endif
    // Rows past the end repeat the last one, and are never stored.
    for (int i = 0; i < A_LINES; i++)
        source->corners[i] = window_corner(windows, min(first + item_line(tile, i), count - 1));
}
#endif

// Finds the chunk that is `along` from this work-item's first in its line `i`, of the tile that
// starts at `k`. Returns false where zeros belong.
INLINE bool source_locate(const Source *source, Tile tile, int i, int along, int k, int k_end,
                          const global input_t **chunk) {
    int position = item_position(tile) + along;
#if WINDOWS
    if (!tile.is_b) {
        const Windows *windows = source->windows;
        Place corner = source->corners[i], tap = window_tap(windows, k + position);
        *chunk = (const global input_t *)source->data + corner.offset + tap.offset;
        return (k + position < k_end) & is_inside(windows, corner, tap);
    }
#endif
    *chunk = (const global input_t *)(source->data + k * source->k_bytes + i * source->line_bytes) + along;
    int lines = tile.along_k ? source->count : k_end - k, length = tile.along_k ? k_end - k : source->count;
    return (i * (GROUP_SIZE / line_items(tile)) < lines - item_line(tile, 0)) & (position < length);
}

// Stores a chunk at `position` in `line` of a tile, in the product's layout and type.
INLINE void tile_store(Tile tile, SHARED tile_t *data, int line, int position, chunk_t chunk) {
    int outer = tile.along_k ? line : position, k = tile.along_k ? position : line;
    SHARED tile_t *first = data + tile_index(tile, outer, k);
    tile_t values[CHUNK];
#if MATRIX_INSTRUCTION
    if (tile_keeps_chunks(tile)) {
        *(SHARED uint4 *)first = as_uint4(chunk);
        return;
    }
    vstore8(chunk, 0, values);
#else
    if (tile_keeps_chunks(tile)) {
        *(SHARED floats_t *)first = widen(chunk);
        return;
    }
    store_floats(widen(chunk), 0, values);
#endif
    UNROLL for (int e = 0; e < CHUNK; e++)
        first[tile.along_k ? tile_index(tile, 0, e) : tile_index(tile, e, 0)] = values[e];
}

#define A_SIZE TILE_SIZE(TILE_M, TILE_K)
#define STAGE_SIZE (A_SIZE + TILE_SIZE(TILE_N, TILE_K))
