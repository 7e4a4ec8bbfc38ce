// What both attention kernels on XMX share: the softmax in registers, and the results. Needs
// built_ins.cl and head.cl. Both depths must be at most TILE_K, and the scale must be positive.
//
// Each sub-group has ROWS queries, and all of their results. The instruction leaves scores with a key
// in each lane, which is also how it wants its next A, so they become the weights of the second
// product without leaving the registers.
//
// Settings: MASK_HAS_ROWS, 0 if all queries have the same mask, which is then read only once.

#define ROWS (TILE_M / PARTS_M)
#define ROW_BLOCKS (ROWS / DPAS_ROWS)
#define FOR_EACH_ROW_BLOCK(i) UNROLL for (int i = 0; i < ROW_BLOCKS; i++)
#define FOR_EACH_SCORE(i, j) FOR_EACH_ROW_BLOCK(i) UNROLL for (int j = 0; j < TILE_N / SIMD; j++)
#define FOR_EACH_ROW(r) UNROLL for (int r = 0; r < DPAS_ROWS; r++)

// Which key of a step this lane has in scores[i][j]. At SIMD 8 a lane must give the second product two
// consecutive keys, so of each 16 keys one block has the even ones, and the next the odd ones.
#define KEY_OF_LANE(j) (SIMD == 16 ? (j) * 16 + LANE : (j) / 2 * 16 + 2 * LANE + (j) % 2)

// A weight is 2 to the power of (score - shift) * GAIN + WEIGHT_EXPONENT + HEADROOM. Here the shift
// includes the headroom, so it must rise exactly when a score passes it.
#ifdef MASK_TYPE
// The scores are already scaled and masked.
#define GAIN (heads->stretch * M_LOG2E_F)
#else
// The scale is part of GAIN. The highest unscaled score is also the highest scaled one only because
// the scale is positive.
#define GAIN (heads->scale * M_LOG2E_F)
#endif
#if F16_WEIGHTS
#define WEIGHT_TYPE F16
#define WEIGHT_EXPONENT F16_WEIGHT_EXPONENT
#define TWO_ONES 0x3c003c00
#else
#define WEIGHT_TYPE BF16
#define WEIGHT_EXPONENT safe_weight_exponent(heads)
#define TWO_ONES 0x3f803f80
#endif

// The sums have one more block than the values have columns for: the weights times a matrix of ones.
// That gives every lane its rows' total weight, rounded as the weights of the values are.
#define TOTAL (TILE_K / SIMD)
#define FOR_EACH_SUM(i, j) FOR_EACH_ROW_BLOCK(i) UNROLL for (int j = 0; j <= TOTAL; j++)

typedef sums_t Scores[ROW_BLOCKS][TILE_N / SIMD];
typedef rows_t Weights[ROW_BLOCKS][TILE_N / 16];

// A sub-group's queries.
typedef struct {
    int first_row;           // within the work-group's tile
    int key_begin, key_end;  // they see no key outside this range
    int step_end;            // where a page cuts the current step short, if the kernel does that
    sums_t shift[ROW_BLOCKS], out[ROW_BLOCKS][TOTAL + 1];
} Queries;

// For very many keys: see runs.rs. `volatile` keeps it out of the registers.
typedef volatile sums_t Carried[ROW_BLOCKS][TOTAL + 1];

INLINE void queries_begin(Queries *queries, Carried carried, const Heads *heads, const Head *head) {
    queries->first_row = get_sub_group_id() * ROWS;
    int last_row = min(queries->first_row + ROWS, head->rows) - 1;
    queries->key_begin = row_begin(head, queries->first_row);
    queries->key_end = last_row < queries->first_row ? 0 : row_end(head, last_row);
    queries->step_end = INT_MAX;
    FOR_EACH_ROW_BLOCK(i) queries->shift[i] = FIRST_SHIFT;
    FOR_EACH_SUM(i, j) {
        queries->out[i][j] = 0.0f;
        if (KEY_RUN) carried[i][j] = 0.0f;
    }
}

INLINE void add_mask(Scores scores, const Queries *queries, const Heads *heads, const Head *head, Input mask, int key) {
#ifdef MASK_TYPE
    FOR_EACH_SCORE(i, j) {
        // This branch also keeps the compiler from working out every address at once, which would spill.
        int row = queries->first_row + i * DPAS_ROWS;
        if (row >= head->rows || key + j / (16 / SIMD) * 16 >= heads->keys) continue;
        // Rows and keys past the end repeat the last, so reading them is safe.
        long at = (MASK_HAS_ROWS ? mask_row(heads, head, row) : head->mask) + min(key + KEY_OF_LANE(j), heads->keys - 1) * heads->mask[3];
        sums_t terms;
        FOR_EACH_ROW(r) {
            terms[r] = load(MASK_TYPE, mask, at);
            at += MASK_HAS_ROWS && row + r + 1 < head->rows ? heads->mask[2] : 0;
        }
        scores[i][j] = fma(scores[i][j], heads->scale * heads->shrink, terms * heads->shrink);
    }
#endif
}

INLINE void subtract_shifts(Scores shifted, Scores scores, const Queries *queries) {
    FOR_EACH_SCORE(i, j) shifted[i][j] = scores[i][j] - queries->shift[i];
}

// `row_end` for one of the sub-group's rows, in the current step.
INLINE int end_in_step(const Queries *queries, const Head *head, int row) {
    int end = row_end(head, queries->first_row + row);
    return PAGED ? min(end, queries->step_end) : end;
}

// Whether the step at `key` needs `adjust`: if it has keys to hide, or a score has reached its shift.
// That is seldom, and finding out needs only signs, not any row's maximum.
INLINE bool needs_adjusting(Scores shifted, const Queries *queries, const Heads *heads, const Head *head, int key) {
    int signs = -1;
    FOR_EACH_SCORE(i, j) FOR_EACH_ROW(r) signs &= as_int(shifted[i][j][r]);
    // If the first row and the last see all of these keys, there are none to hide.
    return sub_group_any(signs >= 0) | (key + TILE_N > end_in_step(queries, head, 0)) |
           is_before_window(head, queries->first_row + ROWS - 1, key);
}

// Hides the keys that a row must not see, and raises the shifts that need it.
INLINE void adjust(Scores scores, Queries *queries, Carried carried, const Heads *heads, const Head *head, int key) {
    FOR_EACH_ROW_BLOCK(i) {
        sums_t top;
        FOR_EACH_ROW(r) {
            int row = i * DPAS_ROWS + r, seen = end_in_step(queries, head, row) - key;
            float highest = queries->shift[i][r];
            UNROLL for (int j = 0; j < TILE_N / SIMD; j++) {
                if ((KEY_OF_LANE(j) >= seen) | is_before_window(head, queries->first_row + row, key + KEY_OF_LANE(j)))
                    scores[i][j][r] = -INFINITY;
                highest = fmax(highest, scores[i][j][r]);
            }
            top[r] = sub_group_reduce_max(highest);
        }
        sums_t shift = top > queries->shift[i] ? top + HEADROOM / GAIN : queries->shift[i];
        sums_t rescale = top > queries->shift[i] ? native_exp2((queries->shift[i] - shift) * GAIN) : 1.0f;
        queries->shift[i] = shift;
        UNROLL for (int j = 0; j <= TOTAL; j++) {
            queries->out[i][j] *= rescale;
            if (KEY_RUN) carried[i][j] *= rescale;
        }
    }
}

INLINE int8 matrix_of_ones(sums_t scores, const Heads *heads) {
#if SIMD == 16
    // Here the compiler would fill eight registers anew for each use of a constant. So this one
    // seems to depend on the scores, through a mask that is always 0.
    return TWO_ONES | (as_int8(scores) & heads->keys >> 31);
#else
    return TWO_ONES;
#endif
}

// Turns a step's shifted scores into weights, and adds those to the totals.
INLINE void weigh(Weights weights, Scores scores, Queries *queries, const Heads *heads) {
    int8 ones = matrix_of_ones(scores[0][0], heads);
    float gain = GAIN, exponent = WEIGHT_EXPONENT + HEADROOM;
    FOR_EACH_SCORE(i, j) scores[i][j] = native_exp2(fma(scores[i][j], gain, exponent));
    FOR_EACH_ROW_BLOCK(i) UNROLL for (int slice = 0; slice < TILE_N / 16; slice++) {
        rows_t rows;
        FOR_EACH_ROW(r) {
#if SIMD == 16
            rows[r] = narrow(WEIGHT_TYPE, scores[i][slice][r]);
#else
            rows[r] = as_int((ushort2)(narrow(WEIGHT_TYPE, scores[i][2 * slice][r]), narrow(WEIGHT_TYPE, scores[i][2 * slice + 1][r])));
#endif
        }
        weights[i][slice] = rows;
        queries->out[i][TOTAL] = matrix_mad(rows, ones, queries->out[i][TOTAL]);
    }
}

// Call it after the step at `key`.
INLINE void carry_runs(Queries *queries, Carried carried, int key) {
    if (step_ends_run(key)) FOR_EACH_SUM(i, j) CARRY(sums_t, carried[i][j], queries->out[i][j]);
}

// Divides the sums by the totals, which makes them the results.
INLINE void normalise(Queries *queries, Carried carried) {
    if (KEY_RUN) FOR_EACH_SUM(i, j) queries->out[i][j] += carried[i][j];
    FOR_EACH_ROW_BLOCK(i) {
        sums_t factors;
        FOR_EACH_ROW(r) factors[r] = normaliser(queries->out[i][TOTAL][r]);
        UNROLL for (int j = 0; j < TOTAL; j++) {
            sums_t sum = queries->out[i][j];
            // The sums err by far less than the half step that would round a bf16 up to infinity.
            queries->out[i][j] = F16_WEIGHTS ? LIMIT_MEAN(sum * factors, sum, LARGEST_VALUE) : sum * factors;
        }
    }
}

// Stores the results in any layout.
INLINE void store_each(const Queries *queries, const Heads *heads, const Head *head, Output dst) {
    UNROLL for (int j = 0; j < TOTAL; j++) {
        int column = j * SIMD + LANE;
        if (column >= heads->value_depth) continue;
        Output to = dst + (head->dst + (head->first + queries->first_row) * heads->dst[2] + column * heads->dst[3]) * size_of(DST_TYPE);
        FOR_EACH_ROW_BLOCK(i) FOR_EACH_ROW(r) {
            float x = queries->out[i][j][r];
            if (queries->first_row + i * DPAS_ROWS + r >= head->rows) continue;
            if (DST_TYPE == BF16) *(global ushort *)to = narrow_bf16(x);
            else store(DST_TYPE, to, 0, x);
            to += heads->dst[2] * size_of(DST_TYPE);
        }
    }
}
