// Attention on 2D block loads, without local memory. Needs operands.cl and softmax.cl. Sub-groups
// share keys and values only through the cache, into which they prefetch them together. A block has
// evenly spaced keys, so a step ends where a page does.
//
// Settings: DST_BLOCKS, whether each head of the destination is a surface.

// How many keys ahead the prefetches run.
#define PREFETCH_KEYS (STAGES * TILE_N)

typedef struct {
    Surface query, key, value;
    Surface ahead;  // what this sub-group prefetches: odd ones take the values, and even ones the keys
} Matrices;

#if PAGED
// Points `surface` at the page of `head` that has `key`, and returns the key's row there. The surface
// ends where the page or the keys do. If the page does not exist, the row is past that, and so zeros.
INLINE int turn_to_page(Surface *surface, Input head, long page_stride, const Sequence *sequence, int key, int key_end) {
    KeyPlace place = place_of(sequence, key);
    surface->base = element_at(FACTOR_KEY, head, place.page * page_stride);
    surface->height = place.slot + keys_in_page(sequence, place, key_end - key);
    return place.exists ? place.slot : surface->height;
}
#endif

// Prepares the step at `key`, and returns its first row in the keys' and the values' surfaces.
INLINE int begin_step(Matrices *matrices, Queries *queries, const Heads *heads, const Head *head, int key) {
#if PAGED
    queries->step_end = key + keys_in_page(&head->sequence, place_of(&head->sequence, key), TILE_N);
    turn_to_page(&matrices->key, head->key, heads->key[0], &head->sequence, key, queries->key_end);
    return turn_to_page(&matrices->value, head->value, heads->value[0], &head->sequence, key, queries->key_end);
#else
    return key;
#endif
}

INLINE void prefetch_keys(Matrices *matrices, const Queries *queries, const Heads *heads, const Head *head, int key) {
#if PAGED
    bool values = get_sub_group_id() % 2;
    key = turn_to_page(&matrices->ahead, values ? head->value : head->key, values ? heads->value[0] : heads->key[0],
                       &head->sequence, min(key, queries->key_end - 1), queries->key_end);
#endif
    prefetch_tile(&matrices->ahead, 0, key, TILE_K, TILE_N, get_sub_group_id() / 2, SUB_GROUPS / 2);
}

// The queries are read again for every step. They stay in the cache, and the registers are full.
INLINE void score(Scores scores, const Matrices *matrices, int query, int key) {
    FOR_EACH_SCORE(i, j) scores[i][j] = 0.0f;
    UNROLL for (int k = 0; k < TILE_K; k += BLOCK_K) {
        rows_t rows[2][ROW_BLOCKS];
        int8 columns[TILE_N / 16][2];
        read_row_blocks(rows[0], &matrices->query, true, ROWS, query, k);
        UNROLL for (int j = 0; j < TILE_N / 16; j += 2) read_column_blocks(columns + j, &matrices->key, true, key + j * 16, k / 2);
        UNROLL for (int slice = 0; slice < 2; slice++)
            FOR_EACH_SCORE(i, j) scores[i][j] = matrix_mad(rows[slice][i], columns[j][slice], scores[i][j]);
    }
}

INLINE void add_values(Queries *queries, Weights weights, const Matrices *matrices, int key) {
    UNROLL for (int k = 0; k < TILE_N; k += BLOCK_K)
        UNROLL for (int column = 0; column < TILE_K; column += 32) {
            int8 values[2][2];
            BLOCK_2D(read_transform, 16, 32, 16, 2, &matrices->value, column, key + k, (uint *)values);
            UNROLL for (int slice = 0; slice < 2; slice++)
                UNROLL for (int j = 0; j < 2; j++) FOR_EACH_ROW_BLOCK(i) {
                    sums_t *sum = &queries->out[i][column / 16 + j];
                    *sum = matrix_mad(weights[i][k / 16 + slice], values[j][slice], *sum);
                }
        }
}

GROUP_KERNEL void attention(INPUT(query), INPUT(key), INPUT(value), INPUT(mask), OUTPUT(dst), Heads heads SEQUENCE_PARAMETERS) {
    Head head = head_of(&heads, get_group_id(0), START(query), START(key), START(value), SEQUENCE_ARGUMENTS);
    Watch watch = {0, 0, 0};
    Queries queries;
    Carried carried;
    queries_begin(&queries, carried, &heads, &head);
    int first_query = head.first + queries.first_row;

    if (queries.key_end > queries.key_begin) {
        // Keys that this sub-group cannot see read as zeros, whatever they hold. A line is at least
        // BLOCK_K long: the host pads a shorter one.
        int depth = max(heads.depth, BLOCK_K), value_depth = max(heads.value_depth, BLOCK_K);
#if PAGED
        int keys = head.sequence.page_size.value;
#else
        int keys = queries.key_end;
#endif
        Matrices matrices = {factor_surface(head.query, true, heads.queries, depth, heads.query[2], &watch),
                             factor_surface(head.key, true, keys, depth, heads.key[2], &watch),
                             factor_surface(head.value, false, value_depth, keys, heads.value[2], &watch)};
        matrices.ahead = get_sub_group_id() % 2 ? matrices.value : matrices.key;
        // The sub-groups start at one key, since each prefetches a part of every step for all.
        int key = head.key_begin;
        UNROLL for (int ahead = 0; ahead < PREFETCH_KEYS; ahead += TILE_N) prefetch_keys(&matrices, &queries, &heads, &head, key + ahead);
        Scores scores;
        int row = begin_step(&matrices, &queries, &heads, &head, key);
        score(scores, &matrices, first_query, row);
        add_mask(scores, &queries, &heads, &head, START(mask), key);
        // Most steps need no adjusting, so those have a loop of their own.
        ROLLED do {
            adjust(scores, &queries, carried, &heads, &head, key);
            int adjusted = key;
            ROLLED while (true) {
                Scores shifted;
                Weights weights;
                subtract_shifts(shifted, scores, &queries);
                if (needs_adjusting(shifted, &queries, &heads, &head, key) & (key != adjusted)) break;
                prefetch_keys(&matrices, &queries, &heads, &head, key + PREFETCH_KEYS);
                weigh(weights, shifted, &queries, &heads);
                add_values(&queries, weights, &matrices, PAGED ? row : key);
                carry_runs(&queries, carried, key);
                key = PAGED ? queries.step_end : key + TILE_N;
                if (key >= queries.key_end) break;
                row = begin_step(&matrices, &queries, &heads, &head, key);
                score(scores, &matrices, first_query, row);
                add_mask(scores, &queries, &heads, &head, START(mask), key);
            }
        } while (key < queries.key_end);
    }

    normalise(&queries, carried);
    FOR_EACH_SUM(i, j) queries.out[i][j] = WATCHED(&watch, queries.out[i][j]);
#if DST_BLOCKS
    Surface results = surface_of(START(dst) + head.dst * size_of(DST_TYPE), heads.value_depth * size_of(DST_TYPE),
                                 heads.queries, heads.dst[2] * size_of(DST_TYPE), &watch);
    FOR_EACH_SUM(i, j) if (j < TOTAL) write_sums_block(DST_TYPE, &results, first_query + i * 8, j * 16, queries.out[i][j]);
#else
    store_each(&queries, &heads, &head, START(dst));
#endif
}
