// Attention on Arc A, with the queries and each step's keys and values in local memory. Needs
// pairs.cl and softmax.cl.

#define QUERY_TILE tile_of(TILE_M, TILE_K, 1, FACTOR_QUERY)
#define KEY_TILE tile_of(TILE_N, TILE_K, 1, FACTOR_KEY)
#define VALUE_TILE tile_of(TILE_K, TILE_N, 0, FACTOR_VALUE)
#define KEYS_SIZE (TILE_N * TILE_K)

// Copies a tile of `matrix` from row `first`. Rows from `end`, and columns from `depth`, become zeros.
INLINE void copy_tile(Tile tile, local ushort *data, const Head *head, Input matrix, const long *strides, int first, int end, int depth) {
    _Pragma("unroll 2") for (int i = 0; has_block(tile, i); i++) {
        int2 place = pair_place(tile, i);
        if (tile.factor == FACTOR_KEY) place.x = place.x / 16 * 16 + KEY_OF_LANE(place.x / 8 % 2);
        int row = first + (tile.along_k ? place.x : place.y), column = tile.along_k ? place.y : place.x;
        long pitch = strides[2];
        Input from = element_at(tile.factor, matrix, row * pitch + column);
        bool has_row = row < end, has_next_row = row + 1 < end;
        if (PAGED && IS_B(tile)) {
            KeyPlace own = place_before(&head->sequence, row, end), next = place_before(&head->sequence, row + 1, end);
            from = element_at(tile.factor, line_at(tile.factor, matrix, strides, own), column);
            pitch = ((long)next.page - own.page) * strides[0] + (next.slot - own.slot) * pitch;
            has_row = own.exists, has_next_row = next.exists;
        }
        bool has_second = tile.along_k ? has_row & (column + CHUNK < depth) : has_next_row & (column < depth);
        pair_store(tile, data, i, pair_load(tile, from, pitch, has_row & (column < depth), has_second));
    }
}

INLINE void copy_keys(local ushort *stage, const Heads *heads, const Head *head, int key) {
    copy_tile(KEY_TILE, stage, head, head->key, heads->key, key, head->key_end, heads->depth);
    copy_tile(VALUE_TILE, stage + KEYS_SIZE, head, head->value, heads->value, key, head->key_end, heads->value_depth);
}

INLINE void score(Scores scores, const Queries *queries, const local ushort *query_tile, const local ushort *stage) {
    // A block has 8 rows, of which an instruction may take only half.
    const local int8 *block = lane_in_block(query_tile + block_index(QUERY_TILE, queries->first_row, 0));
    const local rows_t *rows = (const local rows_t *)block + queries->first_row % 8 / DPAS_ROWS;
    const local int8 *keys = lane_in_block(stage);
    FOR_EACH_SCORE(i, j) scores[i][j] = 0.0f;
    UNROLL for (int k = 0; k < TILE_K; k += 16) {
        rows_t own[ROW_BLOCKS];
        FOR_EACH_ROW_BLOCK(i) own[i] = rows[block_index(QUERY_TILE, i * 8, k) / (2 * DPAS_ROWS)];
        UNROLL for (int j = 0; j < TILE_N / 8; j++) {
            int8 columns = keys[block_index(KEY_TILE, j * 8, k) / 16];
            FOR_EACH_ROW_BLOCK(i) scores[i][j] = matrix_mad(own[i], columns, scores[i][j]);
        }
    }
}

INLINE void add_values(Queries *queries, Weights weights, const local ushort *stage) {
    const local int8 *values = lane_in_block(stage + KEYS_SIZE);
    UNROLL for (int slice = 0; slice < TILE_N / 16; slice++)
        UNROLL for (int j = 0; j < TOTAL; j++) {
            int8 columns = values[block_index(VALUE_TILE, j * 8, slice * 16) / 16];
            FOR_EACH_ROW_BLOCK(i) queries->out[i][j] = matrix_mad(weights[i][slice], columns, queries->out[i][j]);
        }
}

GROUP_KERNEL void attention(INPUT(query), INPUT(key), INPUT(value), INPUT(mask), OUTPUT(dst), Heads heads SEQUENCE_PARAMETERS) {
    local ushort query_tile[TILE_M * TILE_K] __attribute__((aligned(128)));
    // Two stages, each a tile of keys and a tile of values.
    local ushort stages[4 * KEYS_SIZE] __attribute__((aligned(128)));
    Head head = head_of(&heads, get_group_id(0), START(query), START(key), START(value), SEQUENCE_ARGUMENTS);
    copy_tile(QUERY_TILE, query_tile, &head, head.query, heads.query, head.first, heads.queries, heads.depth);
    copy_keys(stages, &heads, &head, head.key_begin);
    Queries queries;
    Carried carried;
    queries_begin(&queries, carried, &heads, &head);

    ROLLED for (int key = head.key_begin, stage = 0; key < head.key_end; key += TILE_N, stage = 2 * KEYS_SIZE - stage) {
        group_barrier();
        // The registers have no room to hold these loads while multiplying. A core has other
        // sub-groups to run while they wait.
        copy_keys(stages + (2 * KEYS_SIZE - stage), &heads, &head, key + TILE_N);
        if (key >= queries.key_end || (RAGGED && key + TILE_N <= queries.key_begin)) continue;
        Scores scores, shifted;
        Weights weights;
        score(scores, &queries, query_tile, stages + stage);
        add_mask(scores, &queries, &heads, &head, START(mask), key);
        subtract_shifts(shifted, scores, &queries);
        if (needs_adjusting(shifted, &queries, &heads, &head, key)) {
            adjust(scores, &queries, carried, &heads, &head, key);
            subtract_shifts(shifted, scores, &queries);
        }
        weigh(weights, shifted, &queries, &heads);
        add_values(&queries, weights, stages + stage);
        carry_runs(&queries, carried, key);
    }
    normalise(&queries, carried);
    store_each(&queries, &heads, &head, START(dst));
}
