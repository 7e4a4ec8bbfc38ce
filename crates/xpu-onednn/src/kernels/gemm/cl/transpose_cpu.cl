// Transposes 8 x 8 values in a CPU's registers. Needs loaders.cl, with chunks of 8.

// Three rounds of taking the even elements and then the odd ones do it.
INLINE void transpose_chunks(floats_t *lines) {
    UNROLL for (int round = 0; round < 3; round++) {
        floats_t dealt[CHUNK];
        UNROLL for (int i = 0; i < CHUNK / 2; i++) {
            dealt[i] = (floats_t)(lines[2 * i].even, lines[2 * i + 1].even);
            dealt[CHUNK / 2 + i] = (floats_t)(lines[2 * i].odd, lines[2 * i + 1].odd);
        }
        UNROLL for (int i = 0; i < CHUNK; i++) lines[i] = dealt[i];
    }
}
