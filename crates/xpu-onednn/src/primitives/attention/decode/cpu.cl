// Decoding on a CPU: one work-item, with vectors along the depth. Needs share.cl. Both depths must be
// at most DEPTH, and `vec` is a chunk.
//
// A step has STEP keys. Their scores lie key by key, so a `vec` has the four rows of WIDTH / 4 keys.

#define STEP 64
#define KEYS_IN_VEC (WIDTH / ROWS)
// How many vectors of each row's results are summed at once: as many as leave some registers free.
#define RESULT_VECTORS (WIDTH / 4)
#ifdef MASK_TYPE
#define HAS_MASK true
#else
#define HAS_MASK false
#endif
#define FOR_EACH_ROW(r) UNROLL for (int r = 0; r < ROWS; r++)

INLINE vec read_vector(int factor, Input line, int column) {
    Chunk chunk;
    chunk_load(&chunk, factor, element_at(factor, line, column), true);
    return chunk_as_floats(&chunk, factor);
}

// A head's values are short pieces between those of other heads, which a CPU's own prefetcher follows
// badly. OpenCL's `prefetch` does nothing there. Clang's does, but only where it generates machine
// code itself, as it does in PoCL and in Intel's runtime for CPUs, which alone has this extension.
INLINE void prefetch_value(Input line, int depth) {
#if defined(__x86_64__) || defined(cl_intel_vec_len_hint)
    ROLLED for (int byte = 0; byte < depth * element_bytes(FACTOR_VALUE); byte += 64) __builtin_prefetch(line + byte);
#endif
}

// Lane i of the result is the sum of the lanes of x[i].
INLINE vec sum_each(vec x[WIDTH]) {
#define HALVE(count) \
    UNROLL for (int i = 0; i < (count); i++) x[i] = (vec)(x[2 * i].even, x[2 * i + 1].even) + (vec)(x[2 * i].odd, x[2 * i + 1].odd)
    HALVE(WIDTH / 2);
    HALVE(WIDTH / 4);
    HALVE(WIDTH / 8);
    HALVE(WIDTH / 16);
    return x[0];
}

// The dot products of the rows with KEYS_IN_VEC keys.
INLINE vec products_of(const vec queries[][ROWS], const Input *lines, int depth) {
    vec sums[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) sums[i] = 0.0f;
    ROLLED for (int column = 0; column < depth; column += WIDTH, queries++)
        UNROLL for (int k = 0; k < KEYS_IN_VEC; k++) {
            vec key = read_vector(FACTOR_KEY, lines[k], column);
            FOR_EACH_ROW(r) sums[k * ROWS + r] += key * (*queries)[r];
        }
    return sum_each(sums);
}

// Rescales the results, and adds `count` weighted values. A null line is zeros. The step is summed
// from zero and added at the end, which rounds less than adding every term to the larger total.
INLINE void add_values(vec out[ROWS][DEPTH / WIDTH], const float *rescales, const float *weights, const Input *lines, int count, int depth) {
    ROLLED for (int first = 0; first < depth; first += RESULT_VECTORS * WIDTH) {
        vec sums[ROWS][RESULT_VECTORS];
        FOR_EACH_ROW(r) UNROLL for (int j = 0; j < RESULT_VECTORS; j++) sums[r][j] = 0.0f;
        ROLLED for (int k = 0; k < count; k++) {
            if (PAGED && !lines[k]) continue;
            UNROLL for (int j = 0; j < RESULT_VECTORS; j++) {
                // Past the depth it reads the last vector again, for results that are never stored.
                vec value = read_vector(FACTOR_VALUE, lines[k], min(first + j * WIDTH, (depth - 1) & -WIDTH));
                FOR_EACH_ROW(r) sums[r][j] += value * weights[k * ROWS + r];
            }
        }
        FOR_EACH_ROW(r) UNROLL for (int j = 0; j < RESULT_VECTORS; j++) {
            vec *result = &out[r][first / WIDTH + j];
            *result = *result * rescales[r] + sums[r][j];
        }
    }
}

INLINE vec for_each_key(float4 rows) {
#if WIDTH == 16
    return (vec)(rows, rows, rows, rows);
#else
    return (vec)(rows, rows);
#endif
}

// Combines the lanes of each row with ADD or FMAX.
INLINE float4 over_keys(int op, vec x) {
#if WIDTH == 16
    float8 two = COMBINE(op, x.lo, x.hi);
#else
    float8 two = x;
#endif
    return COMBINE(op, two.lo, two.hi);
}

GROUP_KERNEL void decode(DECODE_PARAMETERS) {
    const Heads *heads = &job.heads;
    Share share = OWN_SHARE;
    if (share.is_idle) return;

    Row rows[ROWS];
    vec queries[DEPTH / WIDTH][ROWS], out[ROWS][DEPTH / WIDTH];
    float shifts[ROWS], rescales[ROWS], unit = unit_of(&share);
    ROLLED for (int r = 0; r < ROWS; r++) {
        rows[r] = row_of(&job, &share, r);
        Input line = element_at(FACTOR_QUERY, START(query), row_offset(heads->query, &share, rows[r]));
        ROLLED for (int column = 0; column < heads->depth; column += WIDTH) queries[column / WIDTH][r] = read_vector(FACTOR_QUERY, line, column);
        for (int j = 0; j < DEPTH / WIDTH; j++) out[r][j] = 0.0f;
        shifts[r] = FIRST_SHIFT;
    }
    float4 totals = 0.0f;

    ROLLED for (int key = share.key_begin; key < share.key_end; key += STEP) {
        int count = min(share.key_end - key, STEP), vectors = DIV_CEIL(count, KEYS_IN_VEC);
        Input keys[STEP], values[STEP];
        // The last vector is filled with repeats of the last key, which no row sees.
        ROLLED for (int k = 0; k < vectors * KEYS_IN_VEC; k++) {
            KeyPlace place = place_of(&share.sequence, key + min(k, count - 1));
            keys[k] = line_at(FACTOR_KEY, share.key, heads->key, place);
            values[k] = place.exists ? line_at(FACTOR_VALUE, share.value, heads->value, place) : 0;
        }
        union { vec vectors[STEP / KEYS_IN_VEC]; float each[STEP * ROWS]; } scores;
        vec tops = FIRST_SHIFT;
        ROLLED for (int i = 0; i < vectors; i++) {
            int first = i * KEYS_IN_VEC;
            UNROLL for (int k = 0; k < KEYS_IN_VEC; k++)
                if (!PAGED || values[first + k]) prefetch_value(values[first + k], heads->value_depth);
            vec products = products_of(queries, keys + first, heads->depth);
            // The rows are in the order of their queries, so the first ends first and the last begins last.
            bool is_plain = !HAS_MASK && key + first >= rows[ROWS - 1].begin && key + first + KEYS_IN_VEC <= rows[0].end;
            UNROLL for (int k = 0; k < KEYS_IN_VEC; k++) is_plain &= !PAGED || values[first + k] != 0;
            scores.vectors[i] = is_plain ? products * (heads->scale * heads->shrink) : products;
            if (!is_plain)
                ROLLED for (int at = first * ROWS; at < first * ROWS + WIDTH; at++) {
                    // For a page that does not exist, the product was with page 0, and may be NaN.
                    float product = !PAGED || values[at / ROWS] ? scores.each[at] : 0.0f;
                    scores.each[at] = score_of(&job, &share, START(mask), rows[at % ROWS], key + at / ROWS, product);
                }
            tops = fmax(tops, scores.vectors[i]);
        }

        float4 top = over_keys(FMAX, tops);
        ROLLED for (int r = 0; r < ROWS; r++, top = top.yzwx) rescales[r] = raise_shift(&shifts[r], top.x, heads);
        vec shift = for_each_key(vload4(0, shifts)), sums = 0.0f;
        ROLLED for (int i = 0; i < vectors; i++) sums += scores.vectors[i] = exp((scores.vectors[i] - shift) * heads->stretch) * unit;
        totals = totals * vload4(0, rescales) + over_keys(ADD, sums);
        add_values(out, rescales, scores.each, values, count, heads->value_depth);
    }

    ROLLED for (int r = 0; r < share.rows; r++, totals = totals.yzwx)
        ROLLED for (int column = 0; column < heads->value_depth; column++)
            finish(&job, &share, START(dst), START(partials), rows[r], column, ((const float *)out[r])[column], totals.x, shifts[r], unit);
}
