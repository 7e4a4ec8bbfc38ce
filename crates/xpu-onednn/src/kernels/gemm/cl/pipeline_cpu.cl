// The main loop of a CPU, which overlaps loads by itself. See pipeline.cl for the contract.

INLINE void load_tile(Tile tile, float *data, const Source *source, int k, int k_end, int outer, int depth) {
    outer = tile_used(tile, outer);
    for (int line = 0; line < (tile.along_k ? outer : depth); line++)
        for (int position = 0; position < (tile.along_k ? depth : outer); position += CHUNK) {
            const global input_t *from;
            bool inside = source_locate(source, tile, line, position, k, k_end, &from);
            tile_store(tile, data, line, position, inside ? load_chunk(from) : (chunk_t)0);
        }
}

INLINE void multiply(Sums *sums, Tile a_tile, const Source *a, bool a_loaded, const float *a_tiles,
                     Tile b_tile, const Source *b, int2 extent, int k_begin, int k_end, float *stage) {
    for (int k = k_begin; k < k_end; k += TILE_K, a_tiles += a_loaded ? A_SIZE : 0) {
        int depth = PIECES(min(k_end - k, TILE_K), CHUNK) * CHUNK;
        if (!a_loaded) load_tile(a_tile, stage, a, k, k_end, extent.x, depth);
        load_tile(b_tile, stage + A_SIZE, b, k, k_end, extent.y, depth);
        sums_add_product(sums, a_tile, a_loaded ? a_tiles : stage, b_tile, stage + A_SIZE, extent, depth);
    }
}
