// What both attention kernels share: a work-group takes TILE_M queries of one head, and walks
// over the keys TILE_N at a time, so no score reaches global memory (flash attention).
//
// The softmax is online. Each query keeps its highest score so far, and weights are exponentials
// relative to that. When the highest score rises, what was summed before is scaled down to match.

#define FACTOR_QUERY FACTOR_A
#define FACTOR_KEY FACTOR_B
#define FACTOR_VALUE FACTOR_SECOND_B

// Mirrors `Heads`. Strides are in elements, along (batch, head, row, column).
typedef struct {
    long query[3], key[3], value[3], mask[4], dst[4];
    int heads, heads_per_key, queries, keys, depth, value_depth;
    int diagonal;  // query i sees the keys up to i + diagonal
    float scale;
} Heads;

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

// What to subtract from scores before exp, given the highest. If every key so far is masked, that is
// -inf, and -inf - -inf would be NaN. Subtracting 0 instead gives weights of 0.
INLINE float shift_of(float top) { return top == -INFINITY ? 0.0f : top; }

// What to multiply a row by, given the sum of its weights. A query that sees no key gives zeros.
INLINE float normaliser(float total) { return total == 0.0f ? 0.0f : 1.0f / total; }
