// Copies a tile from global to local memory in two steps, so that a kernel can multiply while the
// loads are in flight: `copy_begin` loads chunks into registers, and `copy_end` stores them.
//
// With ASYNC_COPY (NVIDIA's cp.async), a tile that needs neither converting nor transposing skips
// the registers. `copy_begin` then starts the whole copy, and `async_wait` completes it.

// The most lines that a work-item has in either tile. The loops below run to this constant, so that
// a compiler can unroll them before inlining has told it which tile they are for.
#define MAX_LINES DIV_CEIL(GREATER(TILE_M, TILE_N) * TILE_K, CHUNK * GROUP_SIZE)

typedef struct {
    Chunk chunks[MAX_LINES];
#if QUANTIZED
    Packet packets[ITEM_PACKETS];
#endif
} TileCopy;

#if ASYNC_COPY
INLINE bool is_async(Tile tile) {
    return !IS_QUANTIZED(tile) && tile_keeps_chunks(tile) && sizeof(tile_t) == element_bytes(tile.factor);
}
#else
#define is_async(tile) false
#endif

// Whether this work-item has a line number `i`. Some have none if the tile has fewer chunks than
// the group has work-items.
INLINE bool has_line(Tile tile, int i) {
    bool even = tile_lines(tile) * items_per_line(tile) % GROUP_SIZE == 0;
    return i < lines_per_item(tile) && (even || item_line(tile, i) < tile_lines(tile));
}

#if QUANTIZED
// Dequantises this work-item's packet number `i` into the tile.
INLINE void packet_store(Tile tile, local tile_t *data, int i, const Packet *packet) {
    if (TILE_PACKETS % GROUP_SIZE != 0 && ITEM_PACKET(i) >= TILE_PACKETS) return;
    local tile_t *first = data + tile_index(tile, packet_column(i), packet_k(i));
#if MATRIX_INSTRUCTION
    *(local uint8 *)first = packet_as_halves(packet);
#else
    float values[PACKET_K];
    vstore16(packet_as_floats(packet), 0, values);
    UNROLL for (int e = 0; e < PACKET_K; e++) first[tile_index(tile, 0, e)] = values[e];
#endif
}
#endif

// Begins to copy the tile that starts at `k`: only part number `part`, if it is cut into `parts`.
// An asynchronous copy does not use `copy`, and the other kind does not use `data`.
INLINE void copy_begin(TileCopy *copy, Tile tile, local tile_t *data, const Cursor *cursor, int k, int k_end,
                       int part, int parts) {
#if QUANTIZED
    if (IS_B(tile)) {
        UNROLL for (int i = 0; i < ITEM_PACKETS; i++)
            copy->packets[i] = packet_load_before(&cursor->weights, &cursor->columns[i], k + packet_k(i), k_end);
        return;
    }
#endif
    UNROLL for (int i = 0; i < MAX_LINES; i++) {
        if (!has_line(tile, i) || i * parts / lines_per_item(tile) != part) continue;
        Input from;
        bool inside = cursor_locate(cursor, tile, i, 0, k, k_end, &from);
        if (is_async(tile)) {
            int line = item_line(tile, i), position = item_position(tile);
            async_copy_chunk(data + (tile.along_k ? tile_index(tile, line, position) : tile_index(tile, position, line)), from, inside);
        } else {
            chunk_load(&copy->chunks[i], tile.factor, from, inside);
        }
    }
}

INLINE void copy_end(const TileCopy *copy, Tile tile, local tile_t *data) {
#if QUANTIZED
    if (IS_B(tile)) {
        UNROLL for (int i = 0; i < ITEM_PACKETS; i++) packet_store(tile, data, i, &copy->packets[i]);
        return;
    }
#endif
    UNROLL for (int i = 0; i < MAX_LINES; i++)
        if (has_line(tile, i)) tile_store(tile, data, item_line(tile, i), item_position(tile), &copy->chunks[i]);
}
