// Quantised weights through Hopper's wgmma. Needs fragments.cl, and instructions.cl of the wgmma family.
//
// Four warps, a warpgroup, multiply their fragments of weights by all TILE_M rows of A, which the
// instruction reads from local memory by itself. It runs in the background, so the warps dequantise
// the next slice of k meanwhile.
//
// That fixes which values of k a lane must have: two of every eight. So the codes pass through the
// stages too, and a lane picks its own from there. The four lanes of a column pass the scales round.

// A slice is the 16 bytes of a column that one of its lanes fetches.
#define SLICES 4
#define SLICE_PACKETS (LANE_K / PACKET_K)
#define STAGE_CHUNKS (TILE_CHUNKS + GROUP_SIZE * COLUMNS)

// Adds a fragment of weights times the 16 values of k that start at chunk `first` of A's first row.
INLINE void wgmma(float *sums, uint4 weights, uint first) {
    uint words[4] = {weights.x, weights.y, weights.z, weights.w};
    WGMMA_ON_REGISTERS(sums, words, descriptor(first, 1), true, 0);
}

// Where a stage has a slice of this lane's column number `j`. The swizzle spreads the same slice of eight
// columns over all memory banks.
INLINE uint codes_index(int j, uint slice) { return TILE_CHUNKS + j * GROUP_SIZE + ((uint)ITEM & ~3) + (slice ^ LANE / 8); }

INLINE void codes_copy(local uint4 *stage, const Column *columns, int k, int k_end) {
    UNROLL for (int j = 0; j < COLUMNS; j++) async_copy_chunk(stage + codes_index(j, LANE % 4), codes_at(&columns[j], k), k < k_end);
}

// `value` of the lane that fetched this slice.
INLINE float of_slice(float value, int slice) {
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 0x1c1f, 0xffffffff;" : "+f"(value) : "r"(slice));
    return value;
}

// The bytes of the two `words` that the digits of `order` name.
INLINE uint pick_bytes(uint2 words, uint order) {
    uint picked;
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(words.x), "r"(words.y), "r"(order));
    return picked;
}

// A lane's four weights of a packet, in A's type: from 2 * (LANE % 4) on, and from 8 further on.
INLINE uint2 own_weights(packet_codes_t packet, Scaling scaling) {
#if CODE_BITS == 4
    uint own = pick_bytes(packet, 0x40 + LANE % 4 * 0x11);
    float4 codes = (float4)(LOW_CODES(own));
#else
    uint first = pick_bytes(packet.lo, 0x10 + LANE % 4 * 0x22), second = pick_bytes(packet.hi, 0x10 + LANE % 4 * 0x22);
    float4 codes = (float4)(LOW_CODES(first), LOW_CODES(second));
#endif
    float4 x = SCALED(codes, scaling.scale, scaling.offset);
    return (uint2)(narrow_pair(x.s0, x.s1), narrow_pair(x.s2, x.s3));
}

// What a lane needs to dequantise one slice.
typedef struct {
    uint4 codes[COLUMNS];
    Scaling scalings[COLUMNS][LANE_GROUPS];
} Slice;

INLINE void slice_read(Slice *to, const local uint4 *stage, Scaling fetched[COLUMNS][LANE_GROUPS], int slice) {
    UNROLL for (int j = 0; j < COLUMNS; j++) {
        to->codes[j] = stage[codes_index(j, slice)];
        UNROLL for (int i = 0; i < LANE_GROUPS; i++) {
            to->scalings[j][i].scale = of_slice(fetched[j][i].scale, slice);
#ifdef ZERO_POINT_TYPE
            to->scalings[j][i].offset = of_slice(fetched[j][i].offset, slice);
#endif
        }
    }
}

INLINE void slice_dequantize(uint2 to[SLICE_PACKETS][COLUMNS], const Slice *slice) {
    UNROLL for (int packet = 0; packet < SLICE_PACKETS; packet++)
        UNROLL for (int j = 0; j < COLUMNS; j++) {
#if CODE_BITS == 4
            uint2 codes = packet == 0 ? slice->codes[j].lo : slice->codes[j].hi;
#else
            uint4 codes = slice->codes[j];
#endif
            to[packet][j] = own_weights(codes, slice->scalings[j][packet * LANE_GROUPS / SLICE_PACKETS]);
            // Keeps the compiler from moving this work in among the instructions that use it.
            uint first = to[packet][j].x, second = to[packet][j].y;
            __asm__ volatile("" : "+r"(first), "+r"(second));
            to[packet][j] = (uint2)(first, second);
        }
}

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry QUANTIZATION_PARAMETERS POST_OP_PARAMETERS) {
    local uint4 stages[GREATER(STAGES * STAGE_CHUNKS, SLAB_CHUNKS)] __attribute__((aligned(1024)));
    Share share = share_of_group(&geometry, TILE_M, TILE_N);
    DECLARE_WEIGHTS(weights, share.batch);
    Column columns[COLUMNS];
    UNROLL for (int j = 0; j < COLUMNS; j++) columns[j] = column_at(&weights, share.n + FIRST_COLUMN + 8 * j);
    Groups next_groups;
    groups_load(&next_groups, &weights, columns, share.k_begin + OWN_K, share.k_end);
    // The last step's instructions may still be reading their stage after the barrier, so the copies run
    // only STAGES - 2 steps ahead.
    Rows rows = rows_open(START(a), &geometry, share);
    UNROLL for (int stage = 0; stage < STAGES - 2; stage++) {
        int k = share.k_begin + stage * STEP_K;
        codes_copy(stages + stage * STAGE_CHUNKS, columns, k + OWN_K, share.k_end);
        rows_copy(&rows, stages + stage * STAGE_CHUNKS, k, share.k_end, 0, 1);
        async_commit();
    }
    Sums sums;
    sums_clear(&sums);

    // The offsets of the stage that is being multiplied, and of the one that is being filled.
    uint reading = 0, writing = (STAGES - 2) * STAGE_CHUNKS;
    uint own_panels = descriptor_start(stages) + chunk_index(0, PART * WARP_K / CHUNK);
    ROLLED for (int k = share.k_begin; k < share.k_end; k += STEP_K) {
        Scaling fetched[COLUMNS][LANE_GROUPS];
        groups_convert(fetched, &next_groups, k + OWN_K < share.k_end);
        async_wait(STAGES - 3);
        wgmma_publish();
        // After the fence, which would wait for these loads, and before the barrier, which keeps the
        // compiler from delaying them.
        groups_load(&next_groups, &weights, columns, k + STEP_K + OWN_K, share.k_end);
        group_barrier();

        Slice slices[2];
        slice_read(&slices[0], stages + reading, fetched, 0);
        UNROLL for (int slice = 0; slice < SLICES; slice++) {
            uint2 w[SLICE_PACKETS][COLUMNS];
            slice_dequantize(w, &slices[slice % 2]);
            wgmma_begin();
            UNROLL for (int packet = 0; packet < SLICE_PACKETS; packet++)
                UNROLL for (int j = 0; j < COLUMNS; j += 2)
                    wgmma(sums.at[j / 2], (uint4)(w[packet][j].x, w[packet][j + 1].x, w[packet][j].y, w[packet][j + 1].y),
                          own_panels + reading + chunk_index(0, (slice * LANE_K + packet * PACKET_K) / CHUNK));
            wgmma_commit();
            if (slice + 1 < SLICES) slice_read(&slices[(slice + 1) % 2], stages + reading, fetched, slice + 1);
            int ahead = k + (STAGES - 2) * STEP_K;
            if (slice == 0) codes_copy(stages + writing, columns, ahead + OWN_K, share.k_end);
            rows_copy(&rows, stages + writing, ahead, share.k_end, slice, SLICES / 2);
            // That frees the registers of the slice before this one.
            wgmma_wait(1);
        }
        async_commit();
        reading = reading == (STAGES - 1) * STAGE_CHUNKS ? 0 : reading + STAGE_CHUNKS;
        writing = writing == (STAGES - 1) * STAGE_CHUNKS ? 0 : writing + STAGE_CHUNKS;
    }
    wgmma_wait(0);
    UNROLL for (int j = 0; j < COLUMNS / 2; j++) PIN(sums.at[j], TILE_M / 2);
    async_wait(0);
    group_barrier();
    sums_store(&sums, stages, &geometry, share, START(dst) POST_OP_ARGUMENTS);
}
