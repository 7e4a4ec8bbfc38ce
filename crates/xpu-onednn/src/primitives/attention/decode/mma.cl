// Decoding on NVIDIA's tensor cores. Needs GEMM's mma.cl, ptx.cl, share.cl and merging.cl.
//
// mma.m16n8k16 multiplies 16 x 16 by 16 x 8. The eight rows are its narrow side, so it computes the
// transposes: scores = keys * queries, and results = values * weights. Each warp takes 16 keys of a
// step, and has a softmax of its own until the end.
//
// Keys and values go straight from global memory into the operands, 16 bytes at a time. That permutes
// the columns, which is harmless: the queries' are permuted alike, and the results' are put back.
// The lanes form 8 quads. In the terms of the PTX manual, QUAD is groupID and IN_QUAD threadID_in_group.

#define WARPS (GROUP_SIZE / 32)
#define STEP (16 * WARPS)
#define QUAD ((int)(get_local_id(0) % 32 / 4))
#define IN_QUAD ((int)(get_local_id(0) % 4))
// A quad reads 32 columns of a key at once, and a warp 64 columns of four values.
#define KEY_CHUNKS (DEPTH / 32)
#define VALUE_CHUNKS (DEPTH / 64)

// Zeros if `line` is 0, or is not that deep. It is volatile so that the compiler does not delay it.
// A KV cache is read once a token, so the load asks not to push other kernels' data out of the caches.
INLINE uint4 read_chunk(ulong line, int column, int depth) {
    bool inside = (line != 0) & (column < depth);
    uint x = 0, y = 0, z = 0, w = 0;
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                     : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "l"(line + 2 * (ulong)column), "r"((uint)inside));
    return (uint4)(x, y, z, w);
}

// Transposes an 8 x 8 matrix of 16-bit values, of which a quad has one row.
INLINE uint transpose(uint pair) {
    uint other;
    __asm__ volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(other) : "r"(pair));
    return other;
}

// The low halves of two words, and then their high halves.
INLINE uint2 interleave(uint a, uint b) {
    uint low, high;
    __asm__("prmt.b32 %0, %2, %3, 0x5410; prmt.b32 %1, %2, %3, 0x7632;" : "=&r"(low), "=&r"(high) : "r"(a), "r"(b));
    return (uint2)(low, high);
}

// A warp's 16 keys from `key`, as one address in each lane: those of the keys, and then those of their
// values. One that does not exist is 0.
INLINE ulong find_lines(const Heads *heads, const Share *share, int key) {
    KeyPlace place = place_before(&share->sequence, key + LANE % 16, share->key_end);
    long strides[3] = {LANE < 16 ? heads->key[0] : heads->value[0], 0, LANE < 16 ? heads->key[2] : heads->value[2]};
    Input line = line_at(FACTOR_KEY, LANE < 16 ? share->key : share->value, strides, place);
    return place.exists ? (ulong)line : 0;
}

INLINE ulong line_of_lane(ulong lines, int lane) {
    uint2 words = as_uint2(lines);
    uint low, high;
    __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 0x1f, 0xffffffff;" : "=r"(low) : "r"(words.x), "r"(lane));
    __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 0x1f, 0xffffffff;" : "=r"(high) : "r"(words.y), "r"(lane));
    return as_ulong((uint2)(low, high));
}

// A lane has chunks of keys QUAD and QUAD + 8.
INLINE void read_keys(uint4 keys[2][KEY_CHUNKS], const Heads *heads, ulong lines) {
    UNROLL for (int i = 0; i < 2; i++) {
        ulong line = line_of_lane(lines, QUAD + 8 * i);
        UNROLL for (int c = 0; c < KEY_CHUNKS; c++) keys[i][c] = read_chunk(line, 32 * c + 8 * IN_QUAD, heads->depth);
    }
}

// A lane has chunks of values 2 * IN_QUAD and the next, and of the two that are 8 further on.
INLINE void read_values(uint4 values[4][VALUE_CHUNKS], const Heads *heads, ulong lines) {
    UNROLL for (int i = 0; i < 4; i++) {
        ulong line = line_of_lane(lines, 16 + 2 * IN_QUAD + i % 2 + i / 2 * 8);
        UNROLL for (int c = 0; c < VALUE_CHUNKS; c++) values[i][c] = read_chunk(line, 64 * c + 8 * QUAD, heads->value_depth);
    }
}

// Adds one word of each of a lane's four values, which is two columns.
INLINE void add_columns(float *sums, uint a, uint b, uint c, uint d, uint2 weights) {
    mma(sums, (uint4)(interleave(a, b), interleave(c, d)), weights);
}

// Whether this is the last of `count` work-groups to come here. That one sees what all have written,
// and leaves `counter` at 0 again. None waits for another, so they need not run at the same time.
INLINE bool arrives_last(global uint *counter, uint count, local uint *earlier) {
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (ITEM == 0) {
        uint before;
        __asm__ volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"((ulong)counter), "r"(count - 1) : "memory");
        *earlier = before;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    return *earlier == count - 1;
}

GROUP_KERNEL void decode(DECODE_PARAMETERS, OUTPUT(counters)) {
    local uint arrivals;
    local float warp_sums[WARPS][ROWS][DEPTH + 4] __attribute__((aligned(16)));
    local float warp_shifts[ROWS][WARPS], warp_totals[ROWS][WARPS];
    const Heads *heads = &job.heads;
    Share share = OWN_SHARE;
    uint4 queries[KEY_CHUNKS], keys[2][KEY_CHUNKS], values[4][VALUE_CHUNKS];
    // With few keys, the time goes on waiting for the length, then the page table, then the keys.
    // So whatever does not depend on the length starts first.
#if PAGED
    long entry = min(8 * ITEM, job.sequences.pages_for_each - 1) * share.sequence.table_stride;
    __asm__ volatile("prefetch.global.L2 [%0];" :: "l"((ulong)(share.sequence.table + entry * sizeof(int))));
#endif
    Input line = element_at(FACTOR_QUERY, START(query), row_offset(heads->query, &share, row_of(&job, &share, QUAD)));
    UNROLL for (int c = 0; c < KEY_CHUNKS; c++) queries[c] = read_chunk((ulong)line, 32 * c + 8 * IN_QUAD, heads->depth);
    if (share.is_idle) return;

    int key = share.key_begin + 16 * WARP;
    ulong lines = find_lines(heads, &share, key), next_lines = find_lines(heads, &share, key + STEP);
    read_keys(keys, heads, lines);
    read_values(values, heads, lines);

    // In every result of the instruction, a lane's elements r and r + 2 belong to rows[r].
    Row rows[2] = {row_of(&job, &share, 2 * IN_QUAD), row_of(&job, &share, 2 * IN_QUAD + 1)};
    float shifts[2] = {FIRST_SHIFT, FIRST_SHIFT}, totals[4] = {0.0f, 0.0f, 0.0f, 0.0f}, out[4 * VALUE_CHUNKS][4];
    UNROLL for (int j = 0; j < 4 * VALUE_CHUNKS; j++) UNROLL for (int e = 0; e < 4; e++) out[j][e] = 0.0f;
    float unit = F16_WEIGHTS ? 1 << F16_WEIGHT_EXPONENT : unit_of(&share), gain = heads->stretch * M_LOG2E_F;

    // Each load is started as soon as its registers are free, a step before it is needed.
    ROLLED for (; key < share.key_end; key += STEP) {
        float scores[4] = {0.0f, 0.0f, 0.0f, 0.0f};
        UNROLL for (int c = 0; c < KEY_CHUNKS; c++) {
            mma(scores, (uint4)(keys[0][c].x, keys[1][c].x, keys[0][c].y, keys[1][c].y), queries[c].xy);
            mma(scores, (uint4)(keys[0][c].z, keys[1][c].z, keys[0][c].w, keys[1][c].w), queries[c].zw);
        }
        lines = next_lines;
        read_keys(keys, heads, lines);
        next_lines = find_lines(heads, &share, key + 2 * STEP);

        bool rises = false;
        UNROLL for (int e = 0; e < 4; e++) {
            scores[e] = score_of(&job, &share, START(mask), rows[e % 2], key + QUAD + e / 2 * 8, scores[e]);
            rises |= (scores[e] - shifts[e % 2]) * heads->stretch > HEADROOM * M_LN2_F;
        }
        if (any_in_sub_group(rises))
            UNROLL for (int r = 0; r < 2; r++) {
                float top = fmax(scores[r], scores[r + 2]);
                UNROLL for (uint mask = 4; mask < 32; mask *= 2) top = fmax(top, swap_lanes(top, mask));
                float rescale = raise_shift(&shifts[r], top, heads);
                totals[r] *= rescale;
                UNROLL for (int j = 0; j < 4 * VALUE_CHUNKS; j++) out[j][r] *= rescale, out[j][r + 2] *= rescale;
            }
        UNROLL for (int e = 0; e < 4; e++) scores[e] = power_of_two((scores[e] - shifts[e % 2]) * gain) * unit;

        uint2 weights = (uint2)(transpose(narrow_pair(scores[0], scores[1])), transpose(narrow_pair(scores[2], scores[3])));
        // Ones times the weights are the totals, rounded as the weights of the values are.
        mma(totals, (uint4)TWO_ONES, weights);
        UNROLL for (int c = 0; c < VALUE_CHUNKS; c++) {
            add_columns(out[4 * c], values[0][c].x, values[1][c].x, values[2][c].x, values[3][c].x, weights);
            add_columns(out[4 * c + 1], values[0][c].y, values[1][c].y, values[2][c].y, values[3][c].y, weights);
            add_columns(out[4 * c + 2], values[0][c].z, values[1][c].z, values[2][c].z, values[3][c].z, weights);
            add_columns(out[4 * c + 3], values[0][c].w, values[1][c].w, values[2][c].w, values[3][c].w, weights);
        }
        read_values(values, heads, lines);
    }

    // Combine the warps, on the highest of their shifts.
    UNROLL for (int r = 0; r < 2; r++) {
        int index = 2 * IN_QUAD + r;
        if (QUAD == 0) warp_shifts[index][WARP] = shifts[r], warp_totals[index][WARP] = totals[r];
        UNROLL for (int j = 0; j < 4 * VALUE_CHUNKS; j += 2)
            *(local float4 *)&warp_sums[WARP][index][j / 4 * 64 + 8 * QUAD + j % 4 * 2] =
                (float4)(out[j][r], out[j][r + 2], out[j + 1][r], out[j + 1][r + 2]);
    }
    group_barrier();
    ROLLED for (int at = 2 * ITEM; at < share.rows * DEPTH; at += 2 * GROUP_SIZE) {
        int index = (uint)at / DEPTH, column = (uint)at % DEPTH;
        float top = FIRST_SHIFT, total = 0.0f;
        float2 sums = 0.0f;
        UNROLL for (int warp = 0; warp < WARPS; warp++) top = fmax(top, warp_shifts[index][warp]);
        UNROLL for (int warp = 0; warp < WARPS; warp++) {
            float factor = power_of_two((warp_shifts[index][warp] - top) * gain);
            sums += *(local float2 *)&warp_sums[warp][index][column] * factor, total += warp_totals[index][warp] * factor;
        }
        Row row = row_of(&job, &share, index);
        UNROLL for (int e = 0; e < 2; e++)
            if (column + e < (share.is_whole ? heads->value_depth : partial_columns(&job)))
                finish(&job, &share, START(dst), START(partials), row, column + e, e ? sums.y : sums.x, total, top, unit);
    }
    if (share.is_whole) return;

    // Whichever part ends last merges them all, which saves a launch. The order of the sum stays the same.
    Parts parts = parts_of(&job, &share.sequence);
    uint tile = (share.batch * job.split.key_heads.value + share.key_head) * job.split.tiles.value + share.first_row / ROWS;
    if (!arrives_last((global uint *)START(counters) + tile, part_count(parts), &arrivals)) return;
    ROLLED for (int at = WIDTH * ITEM; at < share.rows * DEPTH; at += WIDTH * GROUP_SIZE) {
        Row row = row_of(&job, &share, (uint)at / DEPTH);
        int column = (uint)at % DEPTH;
        if (column < heads->value_depth)
            merge_columns(&job, parts, START(partials), START(dst), share.batch, row.head, row.query, column);
    }
}
