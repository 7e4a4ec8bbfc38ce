// Which keys a query sees, and where they lie. Needs integers.cl, loaders.cl and heads.cl.
//
// Lengths and page numbers come from device memory, so only this file reads them, and it makes any
// value safe: a length is clamped, and a page that does not exist holds zeros.
//
// Settings: RAGGED, whether the kernel has SEQUENCE_PARAMETERS, without which every sequence has all
// the keys, and no window; and PAGED, whether it has a page table, which is never empty.

// Mirrors `Sequences`. Strides are in elements.
typedef struct {
    long lengths_stride, table_strides[2];
    Divisor page_size;
    uint pages;
    int has_lengths;
    int ends_at_length;  // whether the last query is at the sequence's last key
    int window, pages_for_each;
} Sequences;

// One sequence of the batch.
typedef struct {
    int length;
    int diagonal;  // query i sees the keys up to i + diagonal
    int window;    // and at most this many
    Input table;   // its row of the page table
    long table_stride;
    Divisor page_size;
    uint pages;
} Sequence;

#if RAGGED
#define SEQUENCE_PARAMETERS , INPUT(lengths), INPUT(page_table), Sequences sequences
#define SEQUENCE_ARGUMENTS START(lengths), START(page_table), &sequences
#else
#define SEQUENCE_PARAMETERS
#define SEQUENCE_ARGUMENTS 0, 0, 0
#endif

// Pass SEQUENCE_ARGUMENTS after `batch`.
INLINE Sequence sequence_of(const Heads *heads, uint batch, Input lengths, Input page_table, const Sequences *all) {
    Sequence sequence;
    sequence.length = heads->keys, sequence.diagonal = heads->diagonal;
#if RAGGED
    if (all->has_lengths) sequence.length = clamp(((const global int *)lengths)[batch * all->lengths_stride], 0, heads->keys);
    if (all->ends_at_length) sequence.diagonal -= heads->keys - sequence.length;
    sequence.window = all->window;
#endif
#if PAGED
    sequence.table = page_table + batch * all->table_strides[0] * sizeof(int);
    sequence.table_stride = all->table_strides[1];
    sequence.page_size = all->page_size, sequence.pages = all->pages;
#endif
    return sequence;
}

// A query sees the keys from `first_seen` up to, but not including, `end_seen`. That may be none.
INLINE int first_seen(const Sequence *sequence, int query) {
    return RAGGED ? max(query + sequence->diagonal + 1 - sequence->window, 0) : 0;
}
INLINE int end_seen(const Sequence *sequence, int query) { return min(query + sequence->diagonal + 1, sequence->length); }

// The keys that any of the queries from `first` to `last` sees, as (begin, end), with begin <= end.
INLINE int2 keys_of_queries(const Sequence *sequence, int first, int last) {
    int end = max(end_seen(sequence, last), 0);
    return (int2)(RAGGED ? min(first_seen(sequence, first), end) : 0, end);
}

// Where a head starts in the keys or the values, given their strides. With pages, that is in page 0.
INLINE Input head_start(int factor, Input data, const long *strides, uint batch, uint key_head) {
    return element_at(factor, element_at(factor, data, PAGED ? 0 : batch * strides[0]), key_head * strides[1]);
}

// Where a key and its value lie. Without a page table, a sequence is one page.
typedef struct {
    uint page;
    int slot;
    bool exists;  // if not, it counts as zeros, and must not be read
} KeyPlace;

// `key` must be less than the sequence's capacity.
INLINE KeyPlace place_of(const Sequence *sequence, int key) {
    KeyPlace place = {0, key, true};
#if PAGED
    uint entry = key;
    place.slot = take_remainder(&entry, sequence->page_size);
    uint page = ((const global uint *)sequence->table)[entry * sequence->table_stride];
    place.exists = page < sequence->pages;
    place.page = place.exists ? page : 0;
#endif
    return place;
}

// The same for any key: one at `end` or past it does not exist.
INLINE KeyPlace place_before(const Sequence *sequence, int key, int end) {
    // A table has at least one entry, so this needs no branch, which would keep loads from overlapping.
    KeyPlace place = place_of(sequence, PAGED ? max(min(key, end - 1), 0) : key);
    place.exists &= key < end;
    return place;
}

// Its first element, from the `head_start` of the keys or the values, and their strides.
INLINE Input line_at(int factor, Input head, const long *strides, KeyPlace place) {
    return element_at(factor, head, (PAGED ? place.page * strides[0] : 0) + place.slot * strides[2]);
}

// How many keys from that one lie in the same page, up to `most`.
INLINE int keys_in_page(const Sequence *sequence, KeyPlace place, int most) {
    return PAGED ? min((int)sequence->page_size.value - place.slot, most) : most;
}
