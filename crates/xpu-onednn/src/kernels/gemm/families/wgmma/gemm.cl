// The kernel, and the consumers' main loop. tiles.cl says how it divides the work.

// Where a slice of 16 values of k starts, after the start of its tile, for a descriptor.
INLINE uint slice_start(bool along_k, int slice) { return slice * 16 * (along_k ? sizeof(ushort) : LINE_BYTES) / 16; }

// Starts the products of `steps` steps from number `first`, and frees all their stages but the last.
INLINE void multiply(Sums *sums, Ring ring, uint a_start, uint b_start, uint first, uint steps) {
    uint step = first;
    ROLLED do {
        uint stage = step % STAGES * STAGE_CHUNKS;
        if (GATHERS) ring_await_copies(ring, step);
        else ring_await_full(ring, step);
        wgmma_begin();
        UNROLL for (int slice = 0; slice < TILE_K / 16; slice++)
            UNROLL for (int block = 0; block < BLOCKS; block++)
                WGMMA(sums->at[block], descriptor(a_start, PANEL_CHUNKS) + (stage + block * PANEL_CHUNKS + slice_start(A_ALONG_K, slice)),
                      descriptor(b_start, PANEL_CHUNKS) + (stage + slice_start(B_ALONG_K, slice)), slice > 0 || step != first,
                      !A_ALONG_K, !B_ALONG_K);
        wgmma_commit();
        wgmma_wait(1);
        if (step != first) ring_release(ring, step - 1);
    } while (++step != first + steps);
}

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry,
#if GATHERS
                       Windows windows
#else
                       OUTPUT(maps)
#endif
                       SPLIT_PARAMETERS POST_OP_PARAMETERS) {
    local uint4 stages[STAGES * STAGE_CHUNKS] __attribute__((aligned(1024)));
    local float slabs[4 * CONSUMERS * SLAB_FLOATS] __attribute__((aligned(128)));
    local uint drafts[2 * MAP_BYTES / sizeof(uint)] __attribute__((aligned(MAP_BYTES)));
    local ulong mbarriers[2 * STAGES];
    Ring ring = ring_of(mbarriers, STAGES);
    ring_init(ring, FILLERS, 4 * PARTS_M);
    // The TMA, like wgmma, sees ordinary writes only after this.
    if (!GATHERS) wgmma_publish();
    group_barrier();

    int consumer = consumer_index();
    if (consumer < 0) {
        give_registers(PRODUCER_REGISTERS);
#if GATHERS
        produce(ring, stages, START(a), START(b), &geometry, &windows);
#else
        produce(ring, stages, START(a), START(b), &geometry, START(maps), drafts);
#endif
        return;
    }
    take_registers(PRODUCER_REGISTERS);
    int part = consumer % PARTS_M, warp = WARP % 4;
    uint steps = geometry.k_per_split / TILE_K, taken = 0;
    uint a_start = descriptor_start(stages) + part * BLOCKS * PANEL_CHUNKS, b_start = descriptor_start(stages) + A_CHUNKS;
    FOR_EACH_SHARE(index, &geometry) {
        uint turn = taken++;
        if (turn % TURNS != consumer / PARTS_M) continue;
        Share share = share_number(&geometry, index, TILE_M, TILE_N);
        // A consumer that looked at its stages before its turn would take an earlier phase for its own.
        if (TURNS > 1 && turn > 0) partial_barrier(1 + consumer, 2 * WARPGROUP);
        Sums sums;
        multiply(&sums, ring, a_start, b_start, turn * steps, steps);
        if (TURNS > 1 && index + get_num_groups(0) < geometry.shares) partial_barrier_arrive(2 - consumer, 2 * WARPGROUP);
        wgmma_wait(0);
        UNROLL for (int block = 0; block < BLOCKS; block++) PIN(sums.at[block], BLOCK_SUMS);
        ring_release(ring, turn * steps + steps - 1);

        int row = share.m + part * BLOCKS * PANEL + warp * WARP_ROWS;
#if SPLIT_K
        if (row >= geometry.m || !merge_splits(&sums, &geometry, share, 4 * part + warp, START(partial), START(counters))) continue;
#endif
        sums_store(&sums, slabs + (WARP - 4) * SLAB_FLOATS, &geometry, share, row, START(dst) POST_OP_ARGUMENTS);
    }
}
