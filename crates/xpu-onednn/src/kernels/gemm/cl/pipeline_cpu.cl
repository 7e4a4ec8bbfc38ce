// The main loop on a CPU. It has one stage and no software pipeline, since the CPU prefetches by
// itself. `multiply` has the same contract as in pipeline.cl.

// Copies 8 columns of a B that lies along k, and transposes them in registers, 8 values of k at a time.
INLINE void copy_transposing(Tile tile, float *data, const Cursor *cursor, int k, int k_end, int first_line, int depth) {
    ROLLED for (int position = 0; position < depth; position += CHUNK) {
        floats_t lines[CHUNK];
        UNROLL for (int i = 0; i < CHUNK; i++) {
            Input from;
            bool inside = cursor_locate(cursor, tile, first_line + i, position, k, k_end, &from);
            Chunk chunk;
            chunk_load(&chunk, tile.factor, from, inside);
            lines[i] = chunk_as_floats(&chunk, tile.factor);
        }
        transpose_chunks(lines);
        UNROLL for (int i = 0; i < CHUNK; i++) *(floats_t *)(data + tile_index(tile, first_line, position + i)) = lines[i];
    }
}

// Copies the first `outer` rows or columns, and `depth` values of k, of the tile that starts at `k`.
INLINE void copy_tile(Tile tile, float *data, const Cursor *cursor, int k, int k_end, int outer, int depth) {
    outer = tile_used(tile, outer);
    if (!tile_keeps_chunks(tile)) {
        ROLLED for (int line = 0; line < outer; line += CHUNK) copy_transposing(tile, data, cursor, k, k_end, line, depth);
        return;
    }
    for (int line = 0; line < (tile.along_k ? outer : depth); line++)
        for (int position = 0; position < (tile.along_k ? depth : outer); position += CHUNK) {
            Input from;
            bool inside = cursor_locate(cursor, tile, line, position, k, k_end, &from);
            Chunk chunk;
            chunk_load(&chunk, tile.factor, from, inside);
            tile_store(tile, data, line, position, &chunk);
        }
}

#if QUANTIZED
// The same for a quantised B.
INLINE void dequantize_tile(Tile tile, float *data, const Cursor *cursor, int k, int outer, int depth) {
    ROLLED for (int column = 0; column < tile_used(tile, outer); column += VECTOR_LANES) {
        Strip strip;
        strip_open(&strip, &cursor->weights, cursor->first_column + column);
        float *to = data + tile_index(tile, column, 0);
        ROLLED for (int at = k; at < k + depth; at += STRIP_K) {
            words_t words[4];
            strip_read(words, &strip, at);
            UNROLL for (int word = 0; word < 4; word++) {
                if (word % PACKET_WORDS == 0) strip_scale_for(&strip, &cursor->weights, at + word * WORD_K);
                UNROLL for (int code = 0; code < WORD_K; code++, to += tile_index(tile, 0, 1))
                    *(weights_t *)to = strip_weights(&strip, words[word], code);
            }
        }
    }
}
#endif

INLINE void multiply(Sums *sums, Sums *carried, Tile a_tile, const Cursor *a, bool a_preloaded, const float *a_tiles,
                     Tile b_tile, const Cursor *b, int2 extent, int k_begin, int k_end, float *stage) {
    for (int k = k_begin; k < k_end; k += TILE_K, a_tiles += a_preloaded ? A_SIZE : 0) {
        int depth = DIV_CEIL(min(k_end - k, TILE_K), CHUNK) * CHUNK;
        if (!a_preloaded) copy_tile(a_tile, stage, a, k, k_end, extent.x, depth);
#if QUANTIZED
        dequantize_tile(b_tile, stage + A_SIZE, b, k, extent.y, depth);
#else
        copy_tile(b_tile, stage + A_SIZE, b, k, k_end, extent.y, depth);
#endif
        sums_add_product(sums, a_tile, a_preloaded ? a_tiles : stage, b_tile, stage + A_SIZE, extent, depth);
        if (ENDS_RUN(k + TILE_K)) sums_carry(carried, sums, extent);
    }
}
