// Attention on mma.sync. That instruction leaves its sums in the lanes where it wants its next A, so
// the scores become the weights of the second product without leaving the registers. Each warp has
// its own queries. Both depths must be at most TILE_K, and the scale must be positive.

#define QUERY_TILE tile_of(TILE_M, TILE_K, 1, FACTOR_QUERY)
#define KEY_TILE tile_of(TILE_N, TILE_K, 1, FACTOR_KEY)
#define VALUE_TILE tile_of(TILE_K, TILE_N, 0, FACTOR_VALUE)
#define KEYS_SIZE TILE_SIZE(TILE_N, TILE_K)

// Four neighbouring lanes share each row of sums. A lane's element e of fragment j is this column.
#define COLUMN(j, e) ((j) * 8 + LANE % 4 * 2 + (e))
#define FOR_EACH_ROW(i, lower) \
    UNROLL for (int i = 0; i < WARP_M / 16; i++) UNROLL for (int lower = 0; lower < 2; lower++)

// The sums have one more fragment than the values have columns for: the weights times a matrix of
// ones. That gives every lane its rows' total weight, rounded as the weights of the values are.
#define TOTAL (TILE_K / 8)
#define FOR_EACH_SUM(j, e) FOR_EACH_COLUMN(j, e, TILE_K + 8)

// `load_keys` for a step that is on several pages. A work-item has the same lines and the same
// position in both tiles.
INLINE void load_each_key(const Heads *heads, const Head *head, int key, local ushort *stage) {
    int position = item_position(KEY_TILE);
    _Pragma("unroll 4") for (int i = 0; i < TILE_N * TILE_K / (CHUNK * GROUP_SIZE); i++) {
        int line = item_line(KEY_TILE, i), at = tile_index(KEY_TILE, line, position);
        KeyPlace place = place_before(&head->sequence, key + line, head->key_end);
        async_copy_chunk(stage + at, element_at(FACTOR_KEY, line_at(FACTOR_KEY, head->key, heads->key, place), position),
                         place.exists & (position < heads->depth));
        async_copy_chunk(stage + KEYS_SIZE + at, element_at(FACTOR_VALUE, line_at(FACTOR_VALUE, head->value, heads->value, place), position),
                         place.exists & (position < heads->value_depth));
    }
}

// Starts to copy TILE_N keys, from number `key`, and their values into a stage.
INLINE void load_keys(const Heads *heads, const Head *head, int key, local ushort *stage) {
    Cursor keys, values;
#if PAGED
    KeyPlace place = place_before(&head->sequence, key, head->key_end);
    int count = min(head->key_end - key, TILE_N);
    if (keys_in_page(&head->sequence, place, count) < count) {
        load_each_key(heads, head, key, stage);
        async_commit();
        return;
    }
    int first = 0, end = place.exists ? count : 0;
    Input key_data = line_at(FACTOR_KEY, head->key, heads->key, place), value_data = line_at(FACTOR_VALUE, head->value, heads->value, place);
#else
    int first = key, end = head->key_end;
    Input key_data = head->key, value_data = head->value;
#endif
    cursor_in_matrix(&keys, KEY_TILE, key_data, heads->key[2], first, end);
    cursor_in_matrix(&values, VALUE_TILE, value_data, heads->value[2], 0, heads->value_depth);
    copy_begin(0, KEY_TILE, stage, &keys, 0, heads->depth, 0, 1);
    copy_begin(0, VALUE_TILE, stage + KEYS_SIZE, &values, first, end, 0, 1);
    async_commit();
}

GROUP_KERNEL void attention(INPUT(query), INPUT(key), INPUT(value), INPUT(mask), OUTPUT(dst), Heads heads SEQUENCE_PARAMETERS) {
    local ushort query_tile[A_SIZE] __attribute__((aligned(128)));
    // Two stages, each a tile of keys and a tile of values.
    local ushort stages[4 * KEYS_SIZE] __attribute__((aligned(128)));
    Head head = head_of(&heads, get_group_id(0), START(query), START(key), START(value), SEQUENCE_ARGUMENTS);
    Cursor queries;
    cursor_in_matrix(&queries, QUERY_TILE, head.query, heads.query[2], head.first, heads.queries);
    copy_begin(0, QUERY_TILE, query_tile, &queries, 0, heads.depth, 0, 1);
    load_keys(&heads, &head, head.key_begin, stages);

    float out[WARP_M / 16][TOTAL + 1][4], shift[WARP_M / 16][2];
    // For very many keys: see runs.rs. `volatile` keeps it out of the registers.
    volatile float carried[WARP_M / 16][TOTAL + 1][4];
    FOR_EACH_ROW(i, lower) {
        shift[i][lower] = FIRST_SHIFT;
        FOR_EACH_SUM(j, e) {
            out[i][j][2 * lower + e] = 0.0f;
            if (KEY_RUN) carried[i][j][2 * lower + e] = 0.0f;
        }
    }
    float gain = GAIN(&heads), exponent = WEIGHT_EXPONENT(&heads);

    ROLLED for (int key = head.key_begin, stage = 0; key < head.key_end; key += TILE_N, stage = 2 * KEYS_SIZE - stage) {
        async_wait(0);
        group_barrier();
        load_keys(&heads, &head, key + TILE_N, stages + (2 * KEYS_SIZE - stage));
        Sums scores;
        sums_clear(&scores, 0);
        UNROLL for (int k = 0; k < TILE_K; k += SLICE_K) {
            Slice slice;
            slice_read(&slice, QUERY_TILE, query_tile, KEY_TILE, stages + stage, k);
            sums_add(&scores, &slice);
        }
#ifdef MASK_TYPE
        FOR_EACH_ROW(i, lower) FOR_EACH_COLUMN(j, e, TILE_N) {
            long at = mask_row(&heads, &head, lane_row(i, lower)) + min(key + COLUMN(j, e), heads.keys - 1) * heads.mask[3];
            float *score = &scores.at[i][j][2 * lower + e];
            *score = fma(*score, heads.scale * heads.shrink, load(MASK_TYPE, START(mask), at) * heads.shrink);
        }
#endif
        // If the first row and the last see all of these keys, there are none to hide.
        if (key + TILE_N > row_end(&head, 0) || is_before_window(&head, head.rows - 1, key))
            FOR_EACH_ROW(i, lower) FOR_EACH_COLUMN(j, e, TILE_N)
                if (key + COLUMN(j, e) >= row_end(&head, lane_row(i, lower)) || is_before_window(&head, lane_row(i, lower), key + COLUMN(j, e)))
                    scores.at[i][j][2 * lower + e] = -INFINITY;

        float highest[WARP_M / 16][2];
        bool rises = false;
        FOR_EACH_ROW(i, lower) {
            float top = shift[i][lower];
            FOR_EACH_COLUMN(j, e, TILE_N) top = fmax(top, scores.at[i][j][2 * lower + e]);
            highest[i][lower] = top;
            rises |= (top - shift[i][lower]) * gain > HEADROOM;
        }
        if (any_in_sub_group(rises))
            FOR_EACH_ROW(i, lower) {
                float top = fmax(highest[i][lower], swap_lanes(highest[i][lower], 1));
                top = fmax(top, swap_lanes(top, 2));
                float rise = (top - shift[i][lower]) * gain, rescale = rise > HEADROOM ? power_of_two(-rise) : 1.0f;
                if (rise > HEADROOM) shift[i][lower] = top;
                FOR_EACH_SUM(j, e) {
                    out[i][j][2 * lower + e] *= rescale;
                    if (KEY_RUN) carried[i][j][2 * lower + e] *= rescale;
                }
            }
        FOR_EACH_ROW(i, lower) FOR_EACH_COLUMN(j, e, TILE_N) {
            float *score = &scores.at[i][j][2 * lower + e];
            *score = power_of_two(fma(*score - shift[i][lower], gain, exponent));
        }

        // out += weights * values
        uint address = lane_address(VALUE_TILE, stages + stage + KEYS_SIZE, 0);
        UNROLL for (int k = 0; k < TILE_N; k += SLICE_K) {
            uint4 weights[WARP_M / 16];
            UNROLL for (int i = 0; i < WARP_M / 16; i++) {
                const float *left = scores.at[i][k / 8], *right = scores.at[i][k / 8 + 1];
                weights[i] = (uint4)(narrow_pair(left[0], left[1]), narrow_pair(left[2], left[3]),
                                     narrow_pair(right[0], right[1]), narrow_pair(right[2], right[3]));
                mma(out[i][TOTAL], weights[i], (uint2)TWO_ONES);
            }
            UNROLL for (int j = 0; j < TILE_K / 8; j += 2) {
                uint4 values = read_block(VALUE_TILE, address, j * 8, k);
                UNROLL for (int i = 0; i < WARP_M / 16; i++) {
                    mma(out[i][j], weights[i], values.xy);
                    mma(out[i][j + 1], weights[i], values.zw);
                }
            }
        }
        if (step_ends_run(key))
            FOR_EACH_ROW(i, lower) FOR_EACH_SUM(j, e) CARRY(float, carried[i][j][2 * lower + e], out[i][j][2 * lower + e]);
    }
    async_wait(0);

    FOR_EACH_ROW(i, lower) {
        if (KEY_RUN) FOR_EACH_SUM(j, e) out[i][j][2 * lower + e] += carried[i][j][2 * lower + e];
        float factor = normaliser(out[i][TOTAL][2 * lower]);
        FOR_EACH_COLUMN(j, e, TILE_K) {
            float *sum = &out[i][j][2 * lower + e];
            // The sums err by far less than the half step that would round a bf16 up to infinity.
            *sum = F16_WEIGHTS ? LIMIT_MEAN(*sum * factor, *sum, LARGEST_VALUE) : *sum * factor;
        }
        int row = lane_row(i, lower);
        long start = head.dst + (head.first + row) * heads.dst[2];
        int columns = row < head.rows ? heads.value_depth : 0;
#if DST_VECTORS
        UNROLL for (int j = 0; j < TILE_K / 8; j++)
            if (j * 8 < columns)
                *(global uint *)((global ushort *)START(dst) + start + COLUMN(j, 0)) =
                    narrow_pair(out[i][j][2 * lower], out[i][j][2 * lower + 1]);
#else
        FOR_EACH_COLUMN(j, e, TILE_K)
            if (COLUMN(j, e) < columns)
                store(DST_TYPE, START(dst), start + COLUMN(j, e) * heads.dst[3], out[i][j][2 * lower + e]);
#endif
    }
}
