// Attention as two calls of GEMM's shared main loop, with the softmax between them in shared memory.
// It takes any depths. The first product loops over the keys' depth as its k. The values' depth is
// cut into parts of TILE_N columns, and each part has a work-group, which computes the scores anew.
// That loop reads evenly spaced keys, so a step ends where a page does.

#define QUERY_TILE tile_of(TILE_M, TILE_K, 1, FACTOR_QUERY)
#define KEY_TILE tile_of(TILE_N, TILE_K, 1, FACTOR_KEY)
#define VALUE_TILE tile_of(TILE_N, TILE_K, 0, FACTOR_VALUE)

// For the softmax, each row of scores belongs to a team of TEAM work-items on a GPU. On a CPU the one
// work-item has all rows. `slot` numbers a work-item's own rows.
#define TEAM GREATER(GROUP_SIZE / TILE_M, 1)
#define ITEM_ROWS DIV_CEIL(TILE_M, GROUP_SIZE)
#define FOR_EACH_ROW(slot, row) \
    for (int slot = 0, row = (uint)ITEM / TEAM; slot < (GROUP_SIZE == 1 ? head.rows : 1); slot++, row++)
#define FOR_EACH_VECTOR(column, columns) \
    ROLLED for (int column = (uint)ITEM % TEAM * WIDTH; column < (columns); column += TEAM * WIDTH)
#if GROUP_SIZE == 1
#define across_team(op, x) (x)
#define across_group(op, x) (x)
#else
#define across_team(op, x) reduce_team(op, x, TEAM, exchange)
#define across_group(op, x) reduce_team(op, x, GROUP_SIZE, exchange)
#endif

// Writes softmax weights where the second product reads its A: in tiles laid out like the queries'.
// Returns them as they were rounded there, so that their total matches that product.
INLINE vec store_weights(SHARED tile_t *tiles, int row, int column, vec x) {
    SHARED tile_t *tile = tiles + column / TILE_K * A_SIZE;
    SHARED tile_t *first = tile + tile_index(QUERY_TILE, row, column % TILE_K);
#if MATRIX_INSTRUCTION && MATRIX_BF16
    uint4 bits = BF16_BITS(as_uint4(x));
    vstore4(convert_ushort4(bits), 0, first);
    x = as_float4(bits << 16);
#elif MATRIX_INSTRUCTION
    vstore_half4_rte(x, 0, (local half *)first);
    x = vload_half4(0, (local half *)first);
#elif GROUP_SIZE == 1
    VEC(vstore)(x, 0, first);
#else
    int step = tile_index(QUERY_TILE, 0, 1);
    first[0] = x.x, first[step] = x.y, first[2 * step] = x.z, first[3 * step] = x.w;
#endif
    return x;
}

// Whether the values' cursor is set for each step, which takes more registers. Pages need that. So
// does RUN_K: `multiply` must not carry the results, and carries nothing if k stays within one step.
#define EACH_STEP_STARTS_ANEW (PAGED || RUN_K)

GROUP_KERNEL void attention(INPUT(query), INPUT(key), INPUT(value), INPUT(mask), OUTPUT(dst), Heads heads SEQUENCE_PARAMETERS) {
    SHARED tile_t stages[GREATER(STAGES * STAGE_SIZE, TILE_M * SLAB_PITCH * sizeof(float) / sizeof(tile_t))]
        __attribute__((aligned(128)));
    SHARED tile_t weights[TILE_N / TILE_K * A_SIZE] __attribute__((aligned(128)));
    SHARED float rescales[TILE_M], exchange[GROUP_SIZE];
    SHARED float *slab = (SHARED float *)stages;
    CARRIED_SPACE Carried carried_out;

    uint parts = DIV_CEIL(heads.value_depth, TILE_N), index = (uint)get_group_id(0) / parts;
    int first_column = (get_group_id(0) - index * parts) * TILE_N;
    Head head = head_of(&heads, index, START(query), START(key), START(value), SEQUENCE_ARGUMENTS);
    int2 extent = (int2)(head.rows, min(heads.value_depth - first_column, TILE_N));
    Cursor queries, keys, values;
    cursor_in_matrix(&queries, QUERY_TILE, head.query, heads.query[2], head.first, heads.queries);
    if (!EACH_STEP_STARTS_ANEW) cursor_in_matrix(&values, VALUE_TILE, head.value, heads.value[2], first_column, heads.value_depth);

    // The sums of weights times values may overflow where their mean would not. If one is not
    // finite, a second attempt has smaller weights. The first has not, since tiny values would
    // underflow. With f16 neither can happen.
    float total[ITEM_ROWS];
    ROLLED for (int attempt = 0;; attempt++) {
#if F16_WEIGHTS
        float unit = 1 << F16_WEIGHT_EXPONENT;
#else
        float unit = attempt == 0 ? 1.0f : ldexp(1.0f, safe_weight_exponent(&heads));
#endif
        Sums out, scores, carried_scores;
        sums_clear(&out, extent);
        if (KEY_RUN) carried_clear(&carried_out, extent);
        float shifts[ITEM_ROWS], carried_total[ITEM_ROWS];
        FOR_EACH_ROW(slot, row) shifts[slot] = FIRST_SHIFT, total[slot] = carried_total[slot] = 0.0f;

        ROLLED for (int key = head.key_begin, step; key < head.key_end; key += step) {
            KeyPlace place = place_of(&head.sequence, key);
            step = keys_in_page(&head.sequence, place, TILE_N);
            int2 block = (int2)(head.rows, min(head.key_end - key, step));
            if (PAGED) cursor_in_matrix(&keys, KEY_TILE, line_at(FACTOR_KEY, head.key, heads.key, place), heads.key[2], 0, place.exists ? block.y : 0);
            else cursor_in_matrix(&keys, KEY_TILE, head.key, heads.key[2], key, head.key_end);
            BEGIN_SUMS(scores, carried_scores, block);
            multiply(&scores, &carried_scores, QUERY_TILE, &queries, false, stages, KEY_TILE, &keys, block, 0, heads.depth, stages);
            END_SUMS(scores, carried_scores, block);
            sums_write_rows(&scores, slab, 0, TILE_M, block);
            group_barrier();

            // Two passes over each row: scale, mask and find the highest score, then compute the weights.
            int columns = GROUP_SIZE == 1 ? block.y : TILE_N;
            FOR_EACH_ROW(slot, row) {
                SHARED float *line = slab + row * SLAB_PITCH;
                int seen = PAGED ? min(row_end(&head, row) - key, step) : row_end(&head, row) - key;
                vec peaks = shifts[slot], sums = 0.0f;
                FOR_EACH_VECTOR(column, columns) {
                    vec x = slab_read(line + column) * (heads.scale * heads.shrink);
#ifdef MASK_TYPE
                    if (column < seen)
                        x += load_lanes(MASK_TYPE, START(mask), mask_row(&heads, &head, row) + (key + column) * heads.mask[3],
                                        heads.mask[3], lanes_in(seen - column)) * heads.shrink;
#endif
                    x = first_lanes(x, max(seen - column, 0), -INFINITY);
                    if (RAGGED) x = LANE_INDICES < row_begin(&head, row) - key - column ? (vec)-INFINITY : x;
                    *(SHARED vec *)(line + column) = x;
                    peaks = fmax(peaks, x);
                }
                float top = across_team(MAX, reduce_lanes(MAX, peaks));
                float rise = (top - shifts[slot]) * heads.stretch, rescale = 1.0f;
                if (rise > HEADROOM * M_LN2_F) shifts[slot] = top, rescale = exp(-rise);
                FOR_EACH_VECTOR(column, columns)
                    sums += store_weights(weights, row, column, exp((slab_read(line + column) - shifts[slot]) * heads.stretch) * unit);
                total[slot] = total[slot] * rescale + reduce_lanes(ADD, sums);
                if (KEY_RUN) {
                    carried_total[slot] *= rescale;
                    CARRY(float, carried_total[slot], total[slot]);
                }
                if (ITEM % TEAM == 0) rescales[row] = rescale;
            }
            group_barrier();
            sums_scale_rows(&out, rescales, extent);
            if (KEY_RUN) carried_scale_rows(&carried_out, rescales, extent);
            if (EACH_STEP_STARTS_ANEW)
                cursor_in_matrix(&values, VALUE_TILE, line_at(FACTOR_VALUE, head.value, heads.value, place), heads.value[2],
                                 first_column, place.exists ? heads.value_depth : 0);
            int first = EACH_STEP_STARTS_ANEW ? 0 : key;
            multiply(&out, &carried_scores, QUERY_TILE, &queries, true, weights, VALUE_TILE, &values, extent, first, first + block.y, stages);
            if (step_ends_run(key)) carry_run(&carried_out, &out, extent);
        }

        if (KEY_RUN) add_carried(&out, &carried_out, extent);
        sums_write_rows(&out, slab, 0, TILE_M, extent);
        group_barrier();
        float overflowed = 0.0f;
        FOR_EACH_ROW(slot, row) {
            total[slot] += carried_total[slot];
            FOR_EACH_VECTOR(column, row < head.rows ? extent.y : 0)
                if (!all_finite(first_lanes(slab_read(slab + row * SLAB_PITCH + column), lanes_in(extent.y - column), 0.0f)))
                    overflowed = 1.0f;
        }
        if (across_group(MAX, attempt == 0 ? overflowed : 0.0f) == 0.0f) break;
    }

    FOR_EACH_ROW(slot, row) {
        float factor = normaliser(across_team(ADD, total[slot]));
        long start = head.dst + (head.first + row) * heads.dst[2] + first_column * heads.dst[3];
        FOR_EACH_VECTOR(column, row < head.rows ? extent.y : 0) {
            vec sum = slab_read(slab + row * SLAB_PITCH + column);
            store_lanes(DST_TYPE, START(dst), start + column * heads.dst[3], heads.dst[3],
                        lanes_in(extent.y - column), LIMIT_MEAN(sum * factor, sum, LARGEST_VALUE));
        }
    }
}
