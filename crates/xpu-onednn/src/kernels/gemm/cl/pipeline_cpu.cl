// The main loop on a CPU. It has one stage and no software pipeline, since the CPU prefetches by
// itself. `multiply` has the same contract as in pipeline.cl.

// Copies the first `outer` rows or columns, and `depth` values of k, of the tile that starts at `k`.
INLINE void copy_tile(Tile tile, float *data, const Cursor *cursor, int k, int k_end, int outer, int depth) {
    outer = tile_used(tile, outer);
    for (int line = 0; line < (tile.along_k ? outer : depth); line++)
        for (int position = 0; position < (tile.along_k ? depth : outer); position += CHUNK) {
            Input from;
            bool inside = cursor_locate(cursor, tile, line, position, k, k_end, &from);
            Chunk chunk;
            chunk_load(&chunk, tile.factor, from, inside);
            tile_store(tile, data, line, position, &chunk);
        }
}

INLINE void multiply(Sums *sums, Sums *carried, Tile a_tile, const Cursor *a, bool a_preloaded, const float *a_tiles,
                     Tile b_tile, const Cursor *b, int2 extent, int k_begin, int k_end, float *stage) {
    for (int k = k_begin; k < k_end; k += TILE_K, a_tiles += a_preloaded ? A_SIZE : 0) {
        int depth = DIV_CEIL(min(k_end - k, TILE_K), CHUNK) * CHUNK;
        if (!a_preloaded) copy_tile(a_tile, stage, a, k, k_end, extent.x, depth);
        copy_tile(b_tile, stage + A_SIZE, b, k, k_end, extent.y, depth);
        sums_add_product(sums, a_tile, a_preloaded ? a_tiles : stage, b_tile, stage + A_SIZE, extent, depth);
        if (ENDS_RUN(k + TILE_K)) sums_carry(carried, sums, extent);
    }
}
