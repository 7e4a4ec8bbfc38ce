// How the tiled kernels divide the work: a work-group takes TILE_M queries of one head, and walks
// over their keys TILE_N at a time. Needs heads.cl and sequence.cl.
//
// Settings: KEY_RUN, which is to the sums over keys what RUN_K is to those over the depth (see runs.rs).

// A work-group's part of the problem.
typedef struct {
    Sequence sequence;
    Input query, key, value;  // where its head starts in each
    long mask, dst;           // the same, as offsets in elements
    int first, rows;          // its first query, and how many it has
    int key_begin, key_end;   // they see no key outside this range
} Head;

// `index` counts the tiles of queries in a head, then the heads, then the batch. Pass
// SEQUENCE_ARGUMENTS after `value`.
INLINE Head head_of(const Heads *heads, uint index, Input query, Input key, Input value, Input lengths, Input page_table,
                    const Sequences *sequences) {
    uint tiles = DIV_CEIL(heads->queries, TILE_M), flat = index / tiles;
    uint batch = flat / heads->heads, query_head = flat - batch * heads->heads, key_head = query_head / heads->heads_per_key;
    Head head;
    head.sequence = sequence_of(heads, batch, lengths, page_table, sequences);
    head.query = element_at(FACTOR_QUERY, element_at(FACTOR_QUERY, query, batch * heads->query[0]), query_head * heads->query[1]);
    head.key = head_start(FACTOR_KEY, key, heads->key, batch, key_head);
    head.value = head_start(FACTOR_VALUE, value, heads->value, batch, key_head);
    head.mask = batch * heads->mask[0] + query_head * heads->mask[1];
    head.dst = batch * heads->dst[0] + query_head * heads->dst[1];
    // Under a causal mask the last queries have the most work, so they start first.
    head.first = (tiles - 1 - (index - flat * tiles)) * TILE_M;
    head.rows = min(heads->queries - head.first, TILE_M);
    int2 keys = keys_of_queries(&head.sequence, head.first, head.first + head.rows - 1);
    head.key_begin = keys.x, head.key_end = keys.y;
    return head;
}

// Query `row` of the tile sees the keys from `row_begin` up to, but not including, `row_end`.
INLINE int row_begin(const Head *head, int row) { return first_seen(&head->sequence, head->first + row); }
INLINE int row_end(const Head *head, int row) { return end_seen(&head->sequence, head->first + row); }

// Whether a window hides `key` from that query.
INLINE bool is_before_window(const Head *head, int row, int key) { return RAGGED && key < row_begin(head, row); }

// Whether a run of a long sum ends with the step at `key`. With a window or pages, a step may start
// at any key.
INLINE bool step_ends_run(int key) { return KEY_RUN && (((RAGGED ? key & -TILE_N : key) + TILE_N) & (KEY_RUN - 1)) == 0; }

// Where the mask of query `row` starts. Rows past the last query repeat its mask, so reading is safe.
INLINE long mask_row(const Heads *heads, const Head *head, int row) {
    return head->mask + (head->first + min(row, head->rows - 1)) * heads->mask[2];
}
