// What all attention kernels share. They walk over the keys a step at a time, so no score reaches
// global memory (flash attention).
//
// The softmax is online. Each query keeps a shift, which is one of its scores so far, and a key's
// weight is exp(score - shift). When a score is so much higher that its weight would pass
// 2^HEADROOM, it becomes the shift, and what was summed before is scaled down to match. Following
// every small rise instead would take time, and round the sums again at each.
//
// The shift is always subtracted before anything multiplies a score. Large scores that are
// multiplied first round differently, and an error of 200 in an exponent is an overflow.

#define FACTOR_QUERY FACTOR_A
#define FACTOR_KEY FACTOR_B
#define FACTOR_VALUE FACTOR_SECOND_B

#define HEADROOM 4
// The shift before any key is seen. With -inf, a hidden key's score - shift would be NaN.
#define FIRST_SHIFT (-FLT_MAX)

#if SECOND_B_LOADER == LOADER_F16
#define LARGEST_VALUE 65504.0f
#elif SECOND_B_LOADER == LOADER_BF16
#define LARGEST_VALUE 0x1.fep127f
#else
#define LARGEST_VALUE FLT_MAX
#endif

// A factor that all weights share cancels in the end, so it can be chosen to suit their type. f16
// weights are multiplied by 2 to this power, which takes the largest to 2^15, and keeps small ones
// from rounding to 0.
#define F16_WEIGHTS (MATRIX_INSTRUCTION && !MATRIX_BF16)
#define F16_WEIGHT_EXPONENT (15 - HEADROOM)

// Mirrors `Heads`. Strides are in elements, along (batch, head, row, column).
typedef struct {
    long query[3], key[3], value[3], mask[4], dst[4];
    int heads, heads_per_key, queries, keys, depth, value_depth;  // `keys` is the most that a sequence has
    int diagonal;  // in such a sequence, query i sees the keys up to i + diagonal
    float scale;
    // A score times the scale, plus the mask, may overflow. So kernels keep all that times `shrink`,
    // a power of two, and multiply by its inverse `stretch` once they have subtracted the shift.
    float shrink, stretch;
} Heads;

// Weights times 2 to this power add up to at most 1/2, so their products with the values cannot add
// up to an overflow.
INLINE int safe_weight_exponent(const Heads *heads) { return (int)clz(heads->keys) - 32 - HEADROOM - 1; }

// What to multiply a row by, given the sum of its weights. A query that sees no key gives zeros.
INLINE float normaliser(float total) { return total == 0.0f ? 0.0f : 1.0f / total; }
