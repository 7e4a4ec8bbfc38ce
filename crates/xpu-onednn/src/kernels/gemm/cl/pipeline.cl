// The main loop of a GPU: tiles load STAGES - 1 steps ahead of the product, with one barrier a
// step. With READ_AHEAD, which ASYNC_COPY needs, each slice is also read while the one before it
// multiplies.

#define SLICES (TILE_K / SLICE_K)
// Asynchronous copies are spread over the step, so that they never hold up a matrix instruction.
#define COPY_PARTS (MATRIX_INSTRUCTION ? SLICES - 1 : 1)

// Starts a share of the asynchronous copy of the tile at `k` into `data`.
INLINE void copy_share(Tile tile, local tile_t *data, const Source *source, int k, int k_end, int part, int parts) {
    if (is_async(tile)) load_begin(0, tile, data, source, k, k_end, part, parts);
}

// Stores the tile at `k` from the registers, and starts to load the next into them. A barrier
// follows, which stops the compiler from putting those loads off until they are needed.
INLINE void pass_on(Load *load, Tile tile, local tile_t *data, const Source *source, int k, int k_end) {
    if (is_async(tile)) return;
    load_end(load, tile, data);
    load_begin(load, tile, data, source, k + TILE_K, k_end, 0, 1);
}

// Adds A times B over k_begin..k_end to the first `extent` rows and columns of `sums`. With
// `a_loaded`, A is not read from `a`: its tiles lie one after another at `a_tiles`.
// The stages must be free on entry, and are free again on return.
INLINE void multiply(Sums *sums, Tile a_tile, const Source *a, bool a_loaded, const local tile_t *a_tiles,
                     Tile b_tile, const Source *b, int2 extent, int k_begin, int k_end, local tile_t *stages) {
    Load a_load, b_load;
    if (!a_loaded && !is_async(a_tile)) load_begin(&a_load, a_tile, stages, a, k_begin, k_end, 0, 1);
    if (!is_async(b_tile)) load_begin(&b_load, b_tile, stages, b, k_begin, k_end, 0, 1);
    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) {
        local tile_t *next = stages + stage * STAGE_SIZE;
        int ahead = k_begin + stage * TILE_K;
        if (!a_loaded) copy_share(a_tile, next, a, ahead, k_end, 0, 1);
        copy_share(b_tile, next + A_SIZE, b, ahead, k_end, 0, 1);
        loads_close();
        if (!a_loaded) pass_on(&a_load, a_tile, next, a, ahead, k_end);
        pass_on(&b_load, b_tile, next + A_SIZE, b, ahead, k_end);
    }
    loads_wait(STAGES - 2);
    group_barrier();

    uint reading = 0, writing = (STAGES - 1) * STAGE_SIZE;
    Slice slices[2];
#define READ_SLICE(slot, index) \
    slice_read(&slices[slot], a_tile, a_loaded ? a_tiles : stages + reading, \
               b_tile, stages + reading + A_SIZE, (index) * SLICE_K)
    if (READ_AHEAD) READ_SLICE(0, 0);
    ROLLED for (int k = k_begin; k < k_end; k += TILE_K) {
        local tile_t *next = stages + writing;
        int ahead = k + (STAGES - 1) * TILE_K;
#if READ_AHEAD
        UNROLL for (int index = 0; index < SLICES - 1; index++) {
            READ_SLICE((index + 1) % 2, index + 1);
            if (!a_loaded) copy_share(a_tile, next, a, ahead, k_end, index, COPY_PARTS);
            copy_share(b_tile, next + A_SIZE, b, ahead, k_end, index, COPY_PARTS);
            sums_add(sums, &slices[index % 2]);
        }
#else
        ROLLED for (int index = 0; index < SLICES; index++) {
            READ_SLICE(0, index);
            sums_add(sums, &slices[0]);
        }
#endif
        loads_close();
        if (!a_loaded) pass_on(&a_load, a_tile, next, a, ahead, k_end);
        pass_on(&b_load, b_tile, next + A_SIZE, b, ahead, k_end);
        loads_wait(STAGES - 2);
        group_barrier();
        writing = reading;
        reading = reading == (STAGES - 1) * STAGE_SIZE ? 0 : reading + STAGE_SIZE;
        if (a_loaded && k + TILE_K < k_end) a_tiles += A_SIZE;
#if READ_AHEAD
        READ_SLICE(0, 0);
        sums_add(sums, &slices[1]);
#endif
    }
    loads_wait(0);
    group_barrier();
}
