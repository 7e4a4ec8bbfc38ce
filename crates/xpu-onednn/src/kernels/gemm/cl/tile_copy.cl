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
} TileCopy;

#if ASYNC_COPY
INLINE bool is_async(Tile tile) { return tile_keeps_chunks(tile) && sizeof(tile_t) == element_bytes(tile.factor); }

// Copies 16 bytes, or writes zeros and reads nothing if they are not `inside`.
INLINE void async_copy_chunk(local tile_t *to, Input from, bool inside) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"((uint)(size_t)to), "l"((ulong)from), "r"(inside ? 16 : 0) : "memory");
}

// `async_commit` makes one set of the copies started since the last commit. `async_wait` returns
// when all but the latest `sets` sets are complete.
#define async_commit() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define async_wait(sets) __asm__ volatile("cp.async.wait_group %0;" :: "n"(sets) : "memory")
#else
#define is_async(tile) false
#define async_copy_chunk(to, from, inside)
#define async_commit()
#define async_wait(sets)
#endif

// Whether this work-item has a line number `i`. Some have none if the tile has fewer chunks than
// the group has work-items.
INLINE bool has_line(Tile tile, int i) {
    bool even = tile_lines(tile) * items_per_line(tile) % GROUP_SIZE == 0;
    return i < lines_per_item(tile) && (even || item_line(tile, i) < tile_lines(tile));
}

// Begins to copy the tile that starts at `k`: only part number `part`, if it is cut into `parts`.
// An asynchronous copy does not use `copy`, and the other kind does not use `data`.
INLINE void copy_begin(TileCopy *copy, Tile tile, local tile_t *data, const Cursor *cursor, int k, int k_end,
                       int part, int parts) {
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
    UNROLL for (int i = 0; i < MAX_LINES; i++)
        if (has_line(tile, i)) tile_store(tile, data, item_line(tile, i), item_position(tile), &copy->chunks[i]);
}
