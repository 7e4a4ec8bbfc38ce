// The producer of attention.cl. It claims one share after another: TILE_M queries of one head. It copies
// those into one ring, and then tiles of their keys and values, in turn, into another.

#define PRODUCER_REGISTERS (CONSUMERS > 2 ? 32 : 56)
#define PRODUCERS_BARRIER 1
#define QUERY_STAGES 2

// A tile is a panel for each 64 values of the depth.
#define PANELS DIV_CEIL(DEPTH, PANEL)
#define CHUNKS_OF_LINES(lines) ((lines) * LINE_BYTES / 16)
#define QUERY_CHUNKS (PANELS * CHUNKS_OF_LINES(TILE_M))
#define KEY_CHUNKS (PANELS * CHUNKS_OF_LINES(TILE_N))

// Mirrors `Shares`.
typedef struct {
    uint count, heads_in_section;
} Shares;

// The index for `head_of` of a share. Under a causal mask, shares differ in length, and the longest must
// be claimed first, or a core would end with one. That order spans only a section of the heads, whose
// keys fit in the cache together.
INLINE uint head_index(const Heads *heads, Shares shares, uint share) {
    uint tiles = DIV_CEIL(heads->queries, TILE_M), first = share / (shares.heads_in_section * tiles) * shares.heads_in_section;
    uint within = share - first * tiles, width = min(shares.heads_in_section, shares.count / tiles - first);
    return (first + within % width) * tiles + within / width;
}

// Copies this work-item's chunks of one line, or zeros if that does not exist.
INLINE void copy_line(local uint4 *to, int lines, Input line, bool exists, int depth) {
    UNROLL for (int panel = 0; panel < PANELS; panel++)
        async_copy_chunk(to + panel * CHUNKS_OF_LINES(lines), element_at(FACTOR_KEY, line, panel * PANEL + OWN_POSITION),
                         exists & (panel * PANEL + OWN_POSITION < depth));
}

// Copies the tile of keys, or of values, that starts at number `key`.
INLINE void copy_keys(Ring ring, uint step, local uint4 *stages, const Head *head, int key, Input data, const long *strides, int depth) {
    KeyPlace places[TILE_N / BAND_LINES];
    UNROLL for (int band = 0; band < TILE_N / BAND_LINES; band++)
        places[band] = place_before(&head->sequence, key + band * BAND_LINES + OWN_LINE, head->key_end);
    ring_await_free(ring, step);
    UNROLL for (int band = 0; band < TILE_N / BAND_LINES; band++)
        copy_line(stages + step % STAGES * KEY_CHUNKS + band * BAND_CHUNKS + OWN_CHUNK, TILE_N,
                  line_at(FACTOR_KEY, data, strides, places[band]), places[band].exists, depth);
    ring_fill_after_copies(ring, step);
}

// A work-group's first share is its own number, and a counter hands out the rest. Each share is
// followed by one claim, so the last claim wraps the counter round to 0.
INLINE uint claim_share(Shares shares, uint claimed, Output counter) {
    if (claimed == 0) return get_group_id(0);
    uint earlier;
    __asm__ volatile("atom.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"((ulong)counter), "r"(shares.count - 1) : "memory");
    return get_num_groups(0) + earlier;
}

// `claims` tells the consumers which share each stage of queries is for. The last is past the end.
INLINE void produce(Ring query_ring, local uint4 *queries, local uint *claims, Ring ring, local uint4 *stages, const Heads *heads,
                    Shares shares, Output counter, Input query, Input key, Input value, Input lengths, Input page_table,
                    const Sequences *sequences) {
    ROLLED for (uint claimed = 0, step = 0;; claimed++) {
        ring_await_free(query_ring, claimed);
        if (ITEM == 0) {
            claims[claimed % QUERY_STAGES] = claim_share(shares, claimed, counter);
            mbarrier_arrive(ring_full(query_ring, claimed));
        }
        partial_barrier(PRODUCERS_BARRIER, WARPGROUP);
        uint share = claims[claimed % QUERY_STAGES];
        if (share >= shares.count) {
            mbarrier_arrive(ring_full(query_ring, claimed));
            break;
        }
        Head head = head_of(heads, head_index(heads, shares, share), query, key, value, lengths, page_table, sequences);
        UNROLL for (int band = 0; band < TILE_M / BAND_LINES; band++) {
            int row = band * BAND_LINES + OWN_LINE;
            copy_line(queries + claimed % QUERY_STAGES * QUERY_CHUNKS + band * BAND_CHUNKS + OWN_CHUNK, TILE_M,
                      element_at(FACTOR_QUERY, head.query, (head.first + row) * heads->query[2]), row < head.rows, heads->depth);
        }
        ring_fill_after_copies(query_ring, claimed);
        // A share whose queries see no key still takes one step, of zeros.
        int first = head.key_begin;
        ROLLED do {
            copy_keys(ring, step++, stages, &head, first, head.key, heads->key, heads->depth);
            copy_keys(ring, step++, stages, &head, first, head.value, heads->value, heads->value_depth);
        } while ((first += TILE_N) < head.key_end);
    }
    async_commit();
    async_wait(0);
}
