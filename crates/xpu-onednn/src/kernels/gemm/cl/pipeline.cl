// The main loop on a GPU, a software pipeline. The stages form a ring: while one step's tiles are
// multiplied, the tiles for STAGES - 1 steps later are copied in. Each step has one barrier.
//
// A step multiplies its tiles one slice at a time. With READ_AHEAD, each slice is read from local
// memory while the one before it multiplies. ASYNC_COPY needs READ_AHEAD, since only that form of
// the loop starts asynchronous copies.

#define SLICES (TILE_K / SLICE_K)
// Starting a whole tile's asynchronous copies at once would hold up the matrix instructions, so a
// part is started with each slice.
#define COPY_PARTS (MATRIX_INSTRUCTION ? SLICES - 1 : 1)

// For a tile that is copied asynchronously: starts a part of the one at `k`, into `data`.
INLINE void copy_async_part(Tile tile, local tile_t *data, const Cursor *cursor, int k, int k_end, int part, int parts) {
    if (is_async(tile)) copy_begin(0, tile, data, cursor, k, k_end, part, parts);
}

// For any other tile: stores the one at `k` from the registers, and loads the next into them. Call
// it just before a barrier. The compiler cannot move a load past one, and would otherwise delay
// these loads until their values are needed, so that nothing overlaps them.
INLINE void copy_through_registers(TileCopy *copy, Tile tile, local tile_t *data, const Cursor *cursor, int k, int k_end) {
    if (is_async(tile)) return;
    copy_end(copy, tile, data);
    copy_begin(copy, tile, data, cursor, k + TILE_K, k_end, 0, 1);
}

// Ends a run of a long sum. `carried` is seldom used, so `volatile` keeps it in memory, unless the
// family leaves room for it in the registers.
#if CARRY_IN_REGISTERS
#define CARRIED
#else
#define CARRIED volatile
#endif
INLINE void sums_carry(CARRIED Sums *carried, Sums *sums, int2 extent) {
    UNROLL for (int i = 0; i < sizeof(Sums) / sizeof(float); i++)
        CARRY(float, ((CARRIED float *)carried)[i], ((float *)sums)[i]);
}

// Adds A times B over k_begin..k_end to the first `extent` rows and columns of `sums`. With
// `a_preloaded`, `a` is not used: A's tiles are already in local memory, one after another at
// `a_tiles`. No work-item may be using the stages on entry, and none is on return.
INLINE void multiply(Sums *sums, Sums *carried, Tile a_tile, const Cursor *a, bool a_preloaded, const local tile_t *a_tiles,
                     Tile b_tile, const Cursor *b, int2 extent, int k_begin, int k_end, local tile_t *stages) {
    // Fill every stage but the last.
    TileCopy a_copy, b_copy;
    if (!a_preloaded && !is_async(a_tile)) copy_begin(&a_copy, a_tile, stages, a, k_begin, k_end, 0, 1);
    if (!is_async(b_tile)) copy_begin(&b_copy, b_tile, stages, b, k_begin, k_end, 0, 1);
    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) {
        local tile_t *next = stages + stage * STAGE_SIZE;
        int ahead = k_begin + stage * TILE_K;
        if (!a_preloaded) copy_async_part(a_tile, next, a, ahead, k_end, 0, 1);
        copy_async_part(b_tile, next + A_SIZE, b, ahead, k_end, 0, 1);
        async_commit();
        if (!a_preloaded) copy_through_registers(&a_copy, a_tile, next, a, ahead, k_end);
        copy_through_registers(&b_copy, b_tile, next + A_SIZE, b, ahead, k_end);
    }
    async_wait(STAGES - 2);
    group_barrier();

    // The offsets of the stage that is being multiplied, and of the one that is being filled.
    uint reading = 0, writing = (STAGES - 1) * STAGE_SIZE;
    Slice slices[2];
#define READ_SLICE(slot, index) \
    slice_read(&slices[slot], a_tile, a_preloaded ? a_tiles : stages + reading, \
               b_tile, stages + reading + A_SIZE, (index) * SLICE_K)
    if (READ_AHEAD) READ_SLICE(0, 0);
    ROLLED for (int k = k_begin; k < k_end; k += TILE_K) {
        local tile_t *next = stages + writing;
        int ahead = k + (STAGES - 1) * TILE_K;
#if READ_AHEAD
        UNROLL for (int index = 0; index < SLICES - 1; index++) {
            READ_SLICE((index + 1) % 2, index + 1);
            if (!a_preloaded) copy_async_part(a_tile, next, a, ahead, k_end, index, COPY_PARTS);
            copy_async_part(b_tile, next + A_SIZE, b, ahead, k_end, index, COPY_PARTS);
            sums_add(sums, &slices[index % 2]);
        }
#else
        ROLLED for (int index = 0; index < SLICES; index++) {
            READ_SLICE(0, index);
            sums_add(sums, &slices[0]);
        }
#endif
        async_commit();
        if (!a_preloaded) copy_through_registers(&a_copy, a_tile, next, a, ahead, k_end);
        copy_through_registers(&b_copy, b_tile, next + A_SIZE, b, ahead, k_end);
        async_wait(STAGES - 2);
        group_barrier();
        writing = reading;
        reading = reading == (STAGES - 1) * STAGE_SIZE ? 0 : reading + STAGE_SIZE;
        if (a_preloaded && k + TILE_K < k_end) a_tiles += A_SIZE;
#if READ_AHEAD
        // This step's last slice multiplies while the next step's first is read.
        READ_SLICE(0, 0);
        sums_add(sums, &slices[1]);
#endif
        if (ENDS_RUN(k + TILE_K)) sums_carry(carried, sums, extent);
    }
    async_wait(0);
    group_barrier();
}
