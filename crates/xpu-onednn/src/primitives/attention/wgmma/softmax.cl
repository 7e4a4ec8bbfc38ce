// A lane's part of the online softmax (see heads.cl), on the sums of wgmma. It has two rows, 8 apart,
// and two neighbours in every 8 columns of each. Four neighbouring lanes share those rows.
//
// The shift follows every rise here, so the heaviest weight is a power of two, which is not rounded
// for the second product. The total can then be taken from the weights before they are rounded.

#define FOR_EACH_ROW(lower) UNROLL for (int lower = 0; lower < 2; lower++)
#define SUM(sums, lower, j, e) (sums)[4 * (j) + 2 * (lower) + (e)]
#define FIRST_COLUMN (LANE % 4 * 2)

typedef struct {
    int first;  // the upper row's place in the tile
    float shift[2];
    float total[2];    // of this lane's weights alone
    float rescale[2];  // what the last step's rise asks the results to be multiplied by
} Rows;

#ifdef MASK_TYPE
// Two neighbours of the mask, of which the first is at an even and aligned place.
INLINE float2 load_mask_pair(Input mask, long at) {
    if (MASK_TYPE == F32) return *(const global float2 *)((const global float *)mask + at);
    uint both = *(const global uint *)((const global ushort *)mask + at);
    return MASK_TYPE == F16 ? vload_half2(0, (const private half *)&both) : as_float2((uint2)(both << 16, both & 0xffff0000));
}

// Scales the scores, and adds the mask. MASK_HAS_ROWS is 0 if all queries have the same. With MASK_PAIRS it
// is of a float type, its rows are contiguous and aligned, and every step starts at an even key.
INLINE void add_mask(float *scores, const Heads *heads, const Head *head, int row, int key, Input mask) {
    float scale = heads->scale * heads->shrink;
#define ADD_MASK(value)                                                                               \
    FOR_EACH_ROW(lower) FOR_EACH_COLUMN(j, e, TILE_N) {                                               \
        long start = MASK_HAS_ROWS ? mask_row(heads, head, row + 8 * lower) : head->mask;             \
        SUM(scores, lower, j, e) = fma(SUM(scores, lower, j, e), scale, (value) * heads->shrink);     \
    }
    // In the usual case, the loads' addresses differ by constants.
    long first = key + FIRST_COLUMN;
    if (heads->mask[3] != 1 || key + TILE_N > heads->keys)
        ADD_MASK(load(MASK_TYPE, mask, start + min(key + FIRST_COLUMN + 8 * j + e, heads->keys - 1) * heads->mask[3]))
    else if (MASK_PAIRS)
        ADD_MASK(e ? load_mask_pair(mask, start + first + 8 * j).y : load_mask_pair(mask, start + first + 8 * j).x)
    else
        ADD_MASK(load(MASK_TYPE, mask, start + first + (8 * j + e)))
}
#endif

// Turns the scores of the keys from number `key` into weights.
INLINE void weigh(float *scores, Rows *rows, const Heads *heads, const Head *head, int key, Input mask) {
#ifdef MASK_TYPE
    add_mask(scores, heads, head, rows->first, key, mask);
#endif
    // If the first row and the last see all of these keys, there are none to hide.
    if (key + TILE_N > row_end(head, 0) || is_before_window(head, head->rows - 1, key))
        FOR_EACH_ROW(lower) {
            int row = rows->first + 8 * lower;
            int begin = row_begin(head, row) - key - FIRST_COLUMN, end = row_end(head, row) - key - FIRST_COLUMN;
            FOR_EACH_COLUMN(j, e, TILE_N)
                if (8 * j + e >= end || (RAGGED && 8 * j + e < begin)) SUM(scores, lower, j, e) = -INFINITY;
        }
    float gain = GAIN(heads), exponent = WEIGHT_EXPONENT(heads);
    FOR_EACH_ROW(lower) {
        float top = rows->shift[lower];
        FOR_EACH_COLUMN(j, e, TILE_N) top = fmax(top, SUM(scores, lower, j, e));
        top = fmax(top, swap_lanes(top, 1));
        top = fmax(top, swap_lanes(top, 2));
        rows->rescale[lower] = power_of_two((rows->shift[lower] - top) * gain);
        rows->shift[lower] = top;
        float totals[2] = {rows->total[lower] * rows->rescale[lower], 0.0f};
        FOR_EACH_COLUMN(j, e, TILE_N) {
            SUM(scores, lower, j, e) = power_of_two(fma(SUM(scores, lower, j, e) - top, gain, exponent));
            totals[e] += SUM(scores, lower, j, e);
        }
        rows->total[lower] = totals[0] + totals[1];
    }
}

// wgmma leaves its sums in the lanes where it wants its next A.
INLINE void narrow_weights(uint *weights, const float *scores) {
    UNROLL for (int pair = 0; pair < TILE_N / 4; pair++) weights[pair] = narrow_pair(scores[2 * pair], scores[2 * pair + 1]);
}

INLINE uint swap_words(uint word, uint mask) { return as_uint(swap_lanes(as_float(word), mask)); }

// Among four lanes, word w of lane l becomes word l of lane w.
INLINE uint4 transpose_words(uint4 words) {
    bool is_odd = LANE & 1, is_high = LANE & 2;
    uint2 sent = is_odd ? words.even : words.odd;
    uint2 taken = (uint2)(swap_words(sent.x, 1), swap_words(sent.y, 1));
    words = is_odd ? (uint4)(taken.x, words.y, taken.y, words.w) : (uint4)(words.x, taken.x, words.z, taken.y);
    sent = is_high ? words.lo : words.hi;
    taken = (uint2)(swap_words(sent.x, 2), swap_words(sent.y, 2));
    return is_high ? (uint4)(taken, words.hi) : (uint4)(words.lo, taken);
}

// Divides the results by their rows' totals, and stores them.
INLINE void store_rows(float *out, const Rows *rows, const Heads *heads, const Head *head, Output dst) {
    FOR_EACH_ROW(lower) {
        float total = rows->total[lower] + swap_lanes(rows->total[lower], 1), largest = 0.0f;
        float factor = normaliser(total + swap_lanes(total, 2));
        FOR_EACH_COLUMN(j, e, DEPTH) largest = fmax(largest, fabs(SUM(out, lower, j, e)));
        // As in `LIMIT_MEAN`, rounding must not take a mean of finite values past the largest one.
        if (largest * factor > LARGEST_VALUE)
            FOR_EACH_COLUMN(j, e, DEPTH) {
                float sum = SUM(out, lower, j, e);
                SUM(out, lower, j, e) = isfinite(sum) ? clamp(sum * factor, -LARGEST_VALUE, LARGEST_VALUE) : sum;
            }
        else
            FOR_EACH_COLUMN(j, e, DEPTH) SUM(out, lower, j, e) *= factor;
    }
#if DST_VECTORS
    // Four lanes trade their pairs of two rows by 16 columns, so that each stores eight neighbours.
    int row = rows->first + LANE % 4 / 2 * 8, column = LANE % 2 * 8;
    global ushort *to = (global ushort *)dst + head->dst + (head->first + row) * heads->dst[2] + column;
    int columns = row < head->rows ? heads->value_depth - column : 0;
#define PAIR(lower, j) narrow_pair(SUM(out, lower, j, 0), SUM(out, lower, j, 1))
    UNROLL for (int j = 0; j < DEPTH / 8; j += 2) {
        uint4 words = transpose_words((uint4)(PAIR(0, j), PAIR(0, j + 1), PAIR(1, j), PAIR(1, j + 1)));
        if (8 * j < columns) *(global uint4 *)(to + 8 * j) = words;
    }
#else
    FOR_EACH_ROW(lower) FOR_EACH_COLUMN(j, e, DEPTH) {
        int row = rows->first + 8 * lower, column = FIRST_COLUMN + 8 * j + e;
        if (row < head->rows && column < heads->value_depth)
            store(DST_TYPE, dst, head->dst + (head->first + row) * heads->dst[2] + column * heads->dst[3], SUM(out, lower, j, e));
    }
#endif
}
