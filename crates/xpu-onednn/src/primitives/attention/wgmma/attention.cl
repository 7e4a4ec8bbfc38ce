// Attention on Hopper's wgmma, with a producer and consumers as roles.cl describes. Each consumer has 64
// of a share's queries. While the tensor cores multiply one step's weights by its values, it works out
// the softmax of the next step.
//
// Settings: DEPTH, a multiple of 16 that holds both depths. The scale must be positive.

// Both start a product, as one set for `wgmma_wait`. `queries`, `keys` and `values` are descriptors' starts.
INLINE void start_scores(float *scores, uint queries, uint keys) {
    wgmma_begin();
    UNROLL for (int slice = 0; slice < DEPTH / 16; slice++)
        WGMMA(scores, descriptor(queries, 1) + (slice / 4 * CHUNKS_OF_LINES(TILE_M) + slice % 4 * 2),
              descriptor(keys, 1) + (slice / 4 * CHUNKS_OF_LINES(TILE_N) + slice % 4 * 2), slice > 0, 0, 0);
    wgmma_commit();
}

INLINE void start_values(float *out, const uint *weights, uint values) {
    wgmma_begin();
    UNROLL for (int slice = 0; slice < TILE_N / 16; slice++)
        WGMMA_ON_REGISTERS(out, weights + 4 * slice, descriptor(values, CHUNKS_OF_LINES(TILE_N)) + slice * CHUNKS_OF_LINES(16), 1, 1);
    wgmma_commit();
}

GROUP_KERNEL void attention(INPUT(query), INPUT(key), INPUT(value), INPUT(mask), OUTPUT(dst), Heads heads SEQUENCE_PARAMETERS,
                            Shares shares, OUTPUT(counter)) {
    local uint4 queries[QUERY_STAGES * QUERY_CHUNKS] __attribute__((aligned(1024)));
    local uint4 stages[STAGES * KEY_CHUNKS] __attribute__((aligned(1024)));
    local ulong mbarriers[2 * (QUERY_STAGES + STAGES)];
    local uint claims[QUERY_STAGES];
    Ring query_ring = ring_of(mbarriers, QUERY_STAGES), ring = ring_of(mbarriers + 2 * QUERY_STAGES, STAGES);
    ring_init(query_ring, WARPGROUP + 1, 4 * CONSUMERS);
    ring_init(ring, WARPGROUP, 4 * CONSUMERS);
    group_barrier();

    int consumer = consumer_index();
    if (consumer < 0) {
        give_registers(PRODUCER_REGISTERS);
        produce(query_ring, queries, claims, ring, stages, &heads, shares, START(counter), START(query), START(key), START(value),
                SEQUENCE_ARGUMENTS);
        return;
    }
    take_registers(PRODUCER_REGISTERS);
#define STAGE(step) (descriptor_start(stages) + (step) % STAGES * KEY_CHUNKS)
    // `step` is that of the latest keys. Their values have the next.
    ROLLED for (uint claimed = 0, step = 0;; claimed++, step += 2) {
        ring_await_copies(query_ring, claimed);
        uint share = claims[claimed % QUERY_STAGES];
        __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, 0xffffffff;" : "+r"(share));
        if (share >= shares.count) break;
        uint own_queries = descriptor_start(queries) + claimed % QUERY_STAGES * QUERY_CHUNKS + consumer * CHUNKS_OF_LINES(64);
        float scores[TILE_N / 2], out[DEPTH / 2];
        uint weights[TILE_N / 4];

        ring_await_copies(ring, step);
        start_scores(scores, own_queries, STAGE(step));
        Head head = head_of(&heads, head_index(&heads, shares, share), 0, 0, 0, SEQUENCE_ARGUMENTS);
        Rows rows = {(WARP - 4) * 16 + LANE / 4, {FIRST_SHIFT, FIRST_SHIFT}};
        wgmma_wait(0);
        PIN(scores, TILE_N / 2);
        ring_release(ring, step);
        weigh(scores, &rows, &heads, &head, head.key_begin, START(mask));
        narrow_weights(weights, scores);
        UNROLL for (int at = 0; at < DEPTH / 2; at++) out[at] = 0.0f;
        ring_await_full(ring, step + 1);

        ROLLED for (int key = head.key_begin + TILE_N; key < head.key_end; key += TILE_N) {
            step += 2;
            float scores[TILE_N / 2];
            ring_await_copies(ring, step);
            PIN(out, DEPTH / 2);
            start_scores(scores, own_queries, STAGE(step));
            start_values(out, weights, STAGE(step - 1));
            wgmma_wait(1);
            PIN(scores, TILE_N / 2);
            ring_release(ring, step);
            weigh(scores, &rows, &heads, &head, key, START(mask));
            PIN(scores, TILE_N / 2);
            // Only the next step needs these values. But the wait is a loop, which also keeps the compiler
            // from moving the next line to before the softmax.
            ring_await_full(ring, step + 1);
            wgmma_wait(0);
            PIN(out, DEPTH / 2);
            ring_release(ring, step - 1);
            FOR_EACH_ROW(lower) FOR_EACH_COLUMN(j, e, DEPTH) SUM(out, lower, j, e) *= rows.rescale[lower];
            narrow_weights(weights, scores);
        }
        ring_release(query_ring, claimed);
        ring_await_copies(ring, step + 1);
        PIN(out, DEPTH / 2);
        start_values(out, weights, STAGE(step + 1));
        wgmma_wait(0);
        PIN(out, DEPTH / 2);
        ring_release(ring, step + 1);
        store_rows(out, &rows, &heads, &head, START(dst));
    }
}
