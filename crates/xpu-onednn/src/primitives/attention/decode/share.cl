// A work-group's share of a step of decoding: one part of one key head's keys, for up to ROWS rows.
// A row is one query of one of the heads that use this key head, so they all share each read of the
// keys and values. Needs parts.cl.
//
// Settings: ROWS; DEPTH, which neither depth exceeds; and MASK_TYPE, if there is a mask.

#define DECODE_PARAMETERS \
    INPUT(query), INPUT(key), INPUT(value), INPUT(mask), INPUT(lengths), INPUT(page_table), OUTPUT(dst), OUTPUT(partials), Decoding job
#define OWN_SHARE share_of(&job, START(key), START(value), START(lengths), START(page_table))

typedef struct {
    Sequence sequence;
    Input key, value;  // where its key head starts in each
    uint batch, key_head;
    int first_row, rows;
    int part;
    bool is_idle, is_whole;  // whether the sequence has fewer parts, or only this one
    int key_begin, key_end;
} Share;

// Neighbouring work-groups read the same keys, or the same keys' other heads.
INLINE Share share_of(const Decoding *job, Input key, Input value, Input lengths, Input page_table) {
    const Heads *heads = &job->heads;
    Share share;
    uint index = get_group_id(0);
    share.first_row = take_remainder(&index, job->split.tiles) * ROWS;
    share.key_head = take_remainder(&index, job->split.key_heads);
    share.part = take_remainder(&index, job->split.most_parts);
    share.batch = index;
    share.rows = min(heads->queries * heads->heads_per_key - share.first_row, ROWS);
    share.sequence = sequence_of(heads, share.batch, lengths, page_table, &job->sequences);
    share.key = head_start(FACTOR_KEY, key, heads->key, share.batch, share.key_head);
    share.value = head_start(FACTOR_VALUE, value, heads->value, share.batch, share.key_head);
    Parts parts = parts_of(job, &share.sequence);
    share.key_begin = parts.begin + share.part * parts.size;
    share.key_end = min(share.key_begin + parts.size, parts.end);
    share.is_idle = share.part > 0 && share.key_begin >= parts.end;
    share.is_whole = is_one_part(parts);
    return share;
}

typedef struct {
    uint head, query;
    int begin, end;  // the keys of this part that it sees
} Row;

// Rows past the share's last repeat that one, so reading their query and mask is safe.
INLINE Row row_of(const Decoding *job, const Share *share, int index) {
    Row row;
    row.query = share->first_row + min(index, share->rows - 1);
    row.head = share->key_head * job->heads.heads_per_key + take_remainder(&row.query, job->split.heads_per_key);
    row.begin = first_seen(&share->sequence, row.query);
    row.end = min(end_seen(&share->sequence, row.query), share->key_end);
    return row;
}

// The offset of a row, given the strides of the query or the mask.
INLINE long row_offset(const long *strides, const Share *share, Row row) {
    return share->batch * strides[0] + row.head * strides[1] + row.query * strides[2];
}

// A row's score for a key, times `shrink`, given their dot product.
INLINE float score_of(const Decoding *job, const Share *share, Input mask, Row row, int key, float product) {
    const Heads *heads = &job->heads;
    bool is_seen = (key >= row.begin) & (key < row.end);
    float score = product * (heads->scale * heads->shrink);
#ifdef MASK_TYPE
    if (is_seen) score += load(MASK_TYPE, mask, row_offset(heads->mask, share, row) + key * heads->mask[3]) * heads->shrink;
#endif
    return is_seen ? score : -INFINITY;
}

// What this part's weights are multiplied by.
INLINE float unit_of(const Share *share) { return weight_unit(share->key_end - share->key_begin, HEADROOM); }

// Ends one column of a row. `sum` and `total` are those of weights that were multiplied by `unit`.
INLINE void finish(const Decoding *job, const Share *share, Output dst, Output partials, Row row, int column, float sum,
                   float total, float shift, float unit) {
    float mean = weighted_mean(sum, total);
    if (share->is_whole) {
        store_result(job, dst, share->batch, row.head, row.query, column, mean);
        return;
    }
    long first = first_partial(job, share->batch, row.head, row.query);
    global float *partial = (global float *)partials + first + share->part * partial_size(job);
    // `unit` is a power of two, so negating its exponent inverts it.
    if (column == 0) partial[0] = shift, partial[1] = total * as_float((254 << 23) - as_int(unit));
    partial[PARTIAL_HEADER + column] = mean;
}
