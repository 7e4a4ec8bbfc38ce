// What all attention kernels share: a work-group takes TILE_M queries of one head, and walks
// over the keys TILE_N at a time, so no score reaches global memory (flash attention).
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
    int heads, heads_per_key, queries, keys, depth, value_depth;
    int diagonal;  // query i sees the keys up to i + diagonal
    float scale;
    // A score times the scale, plus the mask, may overflow. So kernels keep all that times `shrink`,
    // a power of two, and multiply by its inverse `stretch` once they have subtracted the shift.
    float shrink, stretch;
} Heads;

// Weights times 2 to this power add up to at most 1/2, so their products with the values cannot add
// up to an overflow.
INLINE int safe_weight_exponent(const Heads *heads) { return (int)clz(heads->keys) - 32 - HEADROOM - 1; }

// A work-group's part of the problem.
typedef struct {
    Input query, key, value;  // where its head starts in each
    long mask, dst;           // the same, as offsets in elements
    int first, rows;          // its first query, and how many it has
    int key_end;              // none of them sees this key or a later one
} Head;

// `index` counts the tiles of queries in a head, then the heads, then the batch.
INLINE Head head_of(const Heads *heads, uint index, Input query, Input key, Input value) {
    uint tiles = DIV_CEIL(heads->queries, TILE_M), flat = index / tiles;
    uint batch = flat / heads->heads, query_head = flat - batch * heads->heads, key_head = query_head / heads->heads_per_key;
    Head head;
    head.query = element_at(FACTOR_QUERY, element_at(FACTOR_QUERY, query, batch * heads->query[0]), query_head * heads->query[1]);
    head.key = element_at(FACTOR_KEY, element_at(FACTOR_KEY, key, batch * heads->key[0]), key_head * heads->key[1]);
    head.value = element_at(FACTOR_VALUE, element_at(FACTOR_VALUE, value, batch * heads->value[0]), key_head * heads->value[1]);
    head.mask = batch * heads->mask[0] + query_head * heads->mask[1];
    head.dst = batch * heads->dst[0] + query_head * heads->dst[1];
    // Under a causal mask the last queries have the most work, so they start first.
    head.first = (tiles - 1 - (index - flat * tiles)) * TILE_M;
    head.rows = min(heads->queries - head.first, TILE_M);
    head.key_end = clamp(head.first + head.rows + heads->diagonal, 0, heads->keys);
    return head;
}

// How many keys, from the first, query `row` of the tile may see.
INLINE int keys_seen(const Heads *heads, const Head *head, int row) {
    return min(head->first + row + heads->diagonal + 1, heads->keys);
}

// Where the mask of query `row` starts. Rows past the last query repeat its mask, so reading is safe.
INLINE long mask_row(const Heads *heads, const Head *head, int row) {
    return head->mask + (head->first + min(row, head->rows - 1)) * heads->mask[2];
}

// What to multiply a row by, given the sum of its weights. A query that sees no key gives zeros.
INLINE float normaliser(float total) { return total == 0.0f ? 0.0f : 1.0f / total; }
