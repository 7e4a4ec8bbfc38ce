// Loads a tile in two halves, so that a product can run between them: `load_begin` issues the
// reads and `load_end` stores what they returned. With ASYNC_COPY (NVIDIA's cp.async), chunks that
// need no rearranging bypass the registers, and `loads_wait` completes them instead.

// Loops run to this constant, so that they unroll even before their tile is known.
#define MAX_LINES PIECES(GREATER(TILE_M, TILE_N) * TILE_K, CHUNK * GROUP_SIZE)

typedef struct {
    chunk_t chunks[MAX_LINES];
} Load;

#if ASYNC_COPY
INLINE bool is_async(Tile tile) { return tile_keeps_chunks(tile) && sizeof(tile_t) == sizeof(input_t); }

INLINE void copy_async(local tile_t *to, const global input_t *from, bool inside) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"((uint)(size_t)to), "l"((ulong)from), "r"(inside ? 16 : 0) : "memory");
}

// Closes a set of loads, and waits until at most `sets` of the latest are in flight.
#define loads_close() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define loads_wait(sets) __asm__ volatile("cp.async.wait_group %0;" :: "n"(sets) : "memory")
#else
#define is_async(tile) false
#define copy_async(to, from, inside)
#define loads_close()
#define loads_wait(sets)
#endif

// A small tile has fewer chunks than the group has work-items.
INLINE bool has_line(Tile tile, int i) {
    bool even = tile_lines(tile) * line_items(tile) % GROUP_SIZE == 0;
    return i < item_lines(tile) && (even || item_line(tile, i) < tile_lines(tile));
}

// Begins one of `parts` shares of the tile that starts at `k`.
INLINE void load_begin(Load *load, Tile tile, local tile_t *data, const Source *source, int k, int k_end,
                       int part, int parts) {
    UNROLL for (int i = 0; i < MAX_LINES; i++) {
        if (!has_line(tile, i) || i * parts / item_lines(tile) != part) continue;
        const global input_t *from;
        bool inside = source_locate(source, tile, i, 0, k, k_end, &from);
        if (is_async(tile)) {
            int line = item_line(tile, i), position = item_position(tile);
            copy_async(data + (tile.along_k ? tile_index(tile, line, position) : tile_index(tile, position, line)), from, inside);
        } else {
            load->chunks[i] = inside ? load_chunk(from) : (chunk_t)0;
        }
    }
}

INLINE void load_end(const Load *load, Tile tile, local tile_t *data) {
    UNROLL for (int i = 0; i < MAX_LINES; i++)
        if (has_line(tile, i)) tile_store(tile, data, item_line(tile, i), item_position(tile), load->chunks[i]);
}
