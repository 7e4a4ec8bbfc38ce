// Decoding on any GPU, with plain multiply-adds. Needs share.cl. Both depths must be at most DEPTH.
//
// A float4 has one value for each of the four rows. A step has STEP keys and three stages, in each
// of which the work-items divide the work differently:
//
//   scores    four neighbours share a key, and take its chunks in turn
//   weights   each has one row's score for one key
//   values    each has one chunk of columns, for every TEAMS-th key

#define STEP (GROUP_SIZE / ROWS)
#define TEAM (DEPTH / CHUNK)
#define TEAMS (GROUP_SIZE / TEAM)

typedef union { floats_t all; float each[CHUNK]; } Values;

// A chunk of a key or of its value. It is zeros if that does not exist, or is not `depth` long.
INLINE Values read_chunk(int factor, Input line, bool exists, int column, int depth) {
    Chunk chunk;
    chunk_load(&chunk, factor, element_at(factor, line, column), exists & (column < depth));
    Values values = {chunk_as_floats(&chunk, factor)};
    return values;
}

// Where a column of the queries lies in local memory. Four neighbouring chunks are interleaved, so
// that the work-items which share a key read different memory banks.
INLINE int query_index(uint chunk, uint element) { return (chunk / 4 * CHUNK + element) * 4 + chunk % 4; }

GROUP_KERNEL void decode(DECODE_PARAMETERS) {
    local float4 queries[DEPTH], products[GROUP_SIZE], weights[STEP], rescales;
    local float4 scores[ROWS][STEP / 4];
    local float totals[ROWS][STEP], shifts[ROWS], sums[TEAMS][DEPTH];
    const Heads *heads = &job.heads;
    Share share = OWN_SHARE;
    if (share.is_idle) return;

    uint own_row = (uint)ITEM / STEP, own_key = (uint)ITEM % STEP;
    Row row = row_of(&job, &share, own_row);
    Input own_query = element_at(FACTOR_QUERY, START(query), row_offset(heads->query, &share, row));
    ROLLED for (int chunk = own_key; chunk < TEAM; chunk += STEP) {
        Values values = read_chunk(FACTOR_QUERY, own_query, true, chunk * CHUNK, heads->depth);
        UNROLL for (int e = 0; e < CHUNK; e++) ((local float *)&queries[query_index(chunk, e)])[own_row] = values.each[e];
    }
    group_barrier();

    float4 out[CHUNK];
    UNROLL for (int e = 0; e < CHUNK; e++) out[e] = 0.0f;
    float shift = FIRST_SHIFT, total = 0.0f, unit = unit_of(&share);
    int key = share.key_begin;
    // At least one step, even without keys: PoCL is slow to compile barriers that may be skipped.
    // Mesa cannot build a `do` loop that is marked ROLLED.
    do {
        KeyPlace place = place_before(&share.sequence, key + (uint)ITEM / 4, share.key_end);
        Input line = line_at(FACTOR_KEY, share.key, heads->key, place);
        float4 product = 0.0f;
        _Pragma("unroll 2") for (int i = 0; i < TEAM / 4; i++) {
            int chunk = 4 * i + (uint)ITEM % 4;
            Values values = read_chunk(FACTOR_KEY, line, place.exists, chunk * CHUNK, heads->depth);
            UNROLL for (int e = 0; e < CHUNK; e++) product += values.each[e] * queries[query_index(chunk, e)];
        }
        products[ITEM] = product;
        group_barrier();

        const local float *quarters = (const local float *)&products[4 * own_key] + own_row;
        float score = score_of(&job, &share, START(mask), row, key + own_key, (quarters[0] + quarters[4]) + (quarters[8] + quarters[12]));
        ((local float *)scores)[ITEM] = score;
        group_barrier();
        float4 tops = shift;
        UNROLL for (int i = 0; i < STEP / 4; i++) tops = fmax(tops, scores[own_row][i]);
        float rescale = raise_shift(&shift, fmax(fmax(tops.x, tops.y), fmax(tops.z, tops.w)), heads);
        float weight = exp((score - shift) * heads->stretch) * unit;
        total = total * rescale + weight;
        ((local float *)&weights[own_key])[own_row] = weight;
        if (own_key == 0) ((local float *)&rescales)[own_row] = rescale;
        group_barrier();

        UNROLL for (int e = 0; e < CHUNK; e++) out[e] *= rescales;
        _Pragma("unroll 2") for (int i = 0; i < STEP / TEAMS; i++) {
            int at = i * TEAMS + (uint)ITEM / TEAM;
            place = place_before(&share.sequence, key + at, share.key_end);
            Values values = read_chunk(FACTOR_VALUE, line_at(FACTOR_VALUE, share.value, heads->value, place), place.exists,
                                       (uint)ITEM % TEAM * CHUNK, heads->value_depth);
            UNROLL for (int e = 0; e < CHUNK; e++) out[e] += values.each[e] * weights[at];
        }
    } while ((key += STEP) < share.key_end);

    // Add up the teams' sums, a row at a time.
    totals[own_row][own_key] = total;
    if (own_key == 0) shifts[own_row] = shift;
    int index = 0;
    do {
        UNROLL for (int e = 0; e < CHUNK; e++) {
            sums[(uint)ITEM / TEAM][(uint)ITEM % TEAM * CHUNK + e] = out[e].x;
            out[e] = out[e].yzwx;
        }
        group_barrier();
        ROLLED for (int column = ITEM; column < heads->value_depth; column += GROUP_SIZE) {
            float sum = 0.0f, whole = 0.0f;
            _Pragma("unroll 2") for (int team = 0; team < TEAMS; team++) sum += sums[team][column];
            _Pragma("unroll 4") for (int i = 0; i < STEP; i++) whole += totals[index][i];
            finish(&job, &share, START(dst), START(partials), row_of(&job, &share, index), column, sum, whole, shifts[index], unit);
        }
        group_barrier();
    } while (++index < share.rows);
}
