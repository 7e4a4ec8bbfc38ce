// Quantised weights through mma.sync. Needs fragments.cl.
//
// A sum does not depend on the order of k, so a lane need not have the values of k that the PTX manual
// gives it, as long as it has the same ones of both factors. It therefore multiplies the very codes
// that it loads, which go from global memory straight to its registers.

#define LANE_CHUNKS (LANE_K / CHUNK)
// The blocks of A that are read from local memory together.
#define BLOCKS_AT_ONCE LESSER(BLOCKS, 4)

// `k` is where the lane's codes start. Past `k_end` it reads the last ones instead.
INLINE void codes_load(uint4 *codes, const Column *columns, int k, int k_end) {
    UNROLL for (int j = 0; j < COLUMNS; j++) {
        uint x, y, z, w;
        __asm__ volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"((ulong)codes_at(&columns[j], min(k, k_end - LANE_K))));
        codes[j] = (uint4)(x, y, z, w);
    }
}

// The weights of chunk number `chunk`, in A's type.
INLINE uint4 chunk_of_weights(uint4 codes, const Scaling *scalings, int chunk) {
#if CODE_BITS == 4
    uint bits = chunk == 0 ? codes.x : chunk == 1 ? codes.y : chunk == 2 ? codes.z : codes.w;
#else
    uint2 bits = chunk == 0 ? codes.lo : codes.hi;
#endif
    float8 x = dequantize(bits, scalings[chunk * LANE_GROUPS / LANE_CHUNKS]);
    return (uint4)(narrow_pair(x.s0, x.s1), narrow_pair(x.s2, x.s3), narrow_pair(x.s4, x.s5), narrow_pair(x.s6, x.s7));
}

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry QUANTIZATION_PARAMETERS POST_OP_PARAMETERS) {
    local uint4 stages[GREATER(STAGES * TILE_CHUNKS, SLAB_CHUNKS)] __attribute__((aligned(128)));
    Share share = share_of_group(&geometry, TILE_M, TILE_N);
    DECLARE_WEIGHTS(weights, share.batch);
    Column columns[COLUMNS];
    UNROLL for (int j = 0; j < COLUMNS; j++) columns[j] = column_at(&weights, share.n + FIRST_COLUMN + 8 * j);
    uint4 next_codes[COLUMNS];
    Groups next_groups;
    codes_load(next_codes, columns, share.k_begin + OWN_K, share.k_end);
    groups_load(&next_groups, &weights, columns, share.k_begin + OWN_K, share.k_end);
    Rows rows = rows_open(START(a), &geometry, share);
    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) {
        rows_copy(&rows, stages + stage * TILE_CHUNKS, share.k_begin + stage * STEP_K, share.k_end, 0, 1);
        async_commit();
    }
    Sums sums;
    sums_clear(&sums);

    // The offsets of the stage that is being multiplied, and of the one that is being filled.
    uint reading = 0, writing = (STAGES - 1) * TILE_CHUNKS;
    ROLLED for (int k = share.k_begin; k < share.k_end; k += STEP_K) {
        uint4 codes[COLUMNS];
        Scaling scalings[COLUMNS][LANE_GROUPS];
        UNROLL for (int j = 0; j < COLUMNS; j++) codes[j] = next_codes[j];
        groups_convert(scalings, &next_groups, k + OWN_K < share.k_end);
        // The compiler cannot move these loads past the barrier, and would otherwise delay them until
        // their values are needed.
        codes_load(next_codes, columns, k + STEP_K + OWN_K, share.k_end);
        groups_load(&next_groups, &weights, columns, k + STEP_K + OWN_K, share.k_end);
        async_wait(STAGES - 2);
        group_barrier();

        UNROLL for (int chunk = 0; chunk < LANE_CHUNKS; chunk++) {
            rows_copy(&rows, stages + writing, k + (STAGES - 1) * STEP_K, share.k_end, chunk, LANE_CHUNKS / 2);
            uint4 w[COLUMNS];
            UNROLL for (int j = 0; j < COLUMNS; j++) w[j] = chunk_of_weights(codes[j], scalings[j], chunk);
            const local uint4 *from = stages + reading + chunk_index(LANE / 4, OWN_K / CHUNK + chunk);
            UNROLL for (int first = 0; first < BLOCKS; first += BLOCKS_AT_ONCE) {
                uint4 blocks[BLOCKS_AT_ONCE];
                UNROLL for (int i = 0; i < BLOCKS_AT_ONCE; i++) blocks[i] = from[(first + i) * 8 * ROW_PITCH];
#define FOR_EACH_FRAGMENT(i, j) UNROLL for (int j = 0; j < COLUMNS; j += 2) UNROLL for (int i = 0; i < BLOCKS_AT_ONCE; i++)
                FOR_EACH_FRAGMENT(i, j) mma(sums.at[j / 2] + (first + i) * 4, (uint4)(w[j].x, w[j + 1].x, w[j].y, w[j + 1].y), blocks[i].xy);
                FOR_EACH_FRAGMENT(i, j) mma(sums.at[j / 2] + (first + i) * 4, (uint4)(w[j].z, w[j + 1].z, w[j].w, w[j + 1].w), blocks[i].zw);
            }
        }
        async_commit();
        writing = reading;
        reading = reading == (STAGES - 1) * TILE_CHUNKS ? 0 : reading + TILE_CHUNKS;
    }
    async_wait(0);
    group_barrier();
    sums_store(&sums, stages, &geometry, share, START(dst) POST_OP_ARGUMENTS);
}
