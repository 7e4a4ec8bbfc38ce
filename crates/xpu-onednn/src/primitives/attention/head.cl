// What both attention kernels share: a work-group takes TILE_M queries of one head, and walks
// over the keys TILE_N at a time with a running softmax, so no score reaches global memory.

// Mirrors `Heads`. Strides are in elements, along (batch, head, row, column).
typedef struct {
    long query[3], key[3], value[3], mask[4], dst[4];
    int heads, heads_per_key, queries, keys, depth, value_depth;
    int diagonal;  // query i sees the keys up to i + diagonal
    float scale;
} Heads;

typedef struct {
    const global input_t *query, *key, *value;
    long mask, dst;  // offsets
    int first, rows, key_end;
} Head;

INLINE Head head_of(const Heads *heads, uint index, Input query, Input key, Input value) {
    uint tiles = PIECES(heads->queries, TILE_M), flat = index / tiles;
    uint batch = flat / heads->heads, own = flat - batch * heads->heads, shared = own / heads->heads_per_key;
    Head head;
    head.query = (const global input_t *)query + batch * heads->query[0] + own * heads->query[1];
    head.key = (const global input_t *)key + batch * heads->key[0] + shared * heads->key[1];
    head.value = (const global input_t *)value + batch * heads->value[0] + shared * heads->value[1];
    head.mask = batch * heads->mask[0] + own * heads->mask[1];
    head.dst = batch * heads->dst[0] + own * heads->dst[1];
    // Under a causal mask the last queries have the most work, so they start first.
    head.first = (tiles - 1 - (index - flat * tiles)) * TILE_M;
    head.rows = min(heads->queries - head.first, TILE_M);
    head.key_end = clamp(head.first + head.rows + heads->diagonal, 0, heads->keys);
    return head;
}

// Where the keys that query `row` of the tile sees end.
INLINE int keys_seen(const Heads *heads, const Head *head, int row) {
    return min(head->first + row + heads->diagonal + 1, heads->keys);
}

// Rows past the last query repeat it, and are never stored.
INLINE long mask_row(const Heads *heads, const Head *head, int row) {
    return head->mask + (head->first + min(row, head->rows - 1)) * heads->mask[2];
}

// What to subtract from scores whose highest is `top`. While all are masked, weights stay 0.
INLINE float shift_of(float top) { return top == -INFINITY ? 0.0f : top; }
INLINE float normaliser(float total) { return total == 0.0f ? 0.0f : 1.0f / total; }
