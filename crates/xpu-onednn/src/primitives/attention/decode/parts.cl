// What the kernels for decoding share: how a sequence's keys are split into parts (split-K), and how
// a part's results are stored. Needs heads.cl and sequence.cl.
//
// With a few queries there are too few heads to fill a device, so each part has its own work-groups.
// A sequence with one part gets its results at once. Otherwise each part leaves its own softmax in
// `partials`, and merging.cl combines them in a fixed order.
//
// The launch has room for the most parts that a sequence could need. Each work-group works out from
// the real length whether its part exists, so the split depends on nothing else in the batch.
//
// Settings: DST_TYPE.

// Mirrors `Split`.
typedef struct {
    Divisor tiles;          // work-groups for the rows of one key head
    Divisor key_heads;
    Divisor most_parts;
    Divisor heads_per_key;
    Divisor wanted_parts;   // enough to fill the device
    int granule;            // a part is a multiple of this many keys: a power of two
    int shortest, longest;  // the bounds on its keys
    int unsplit, unused;    // this many keys stay one part
} Split;

// Mirrors `Decoding`.
typedef struct {
    Heads heads;
    Sequences sequences;
    Split split;
} Decoding;

// The keys that a sequence's queries see, in parts of `size`. The last may be shorter.
typedef struct {
    int begin, end, size;
} Parts;

INLINE Parts parts_of(const Decoding *job, const Sequence *sequence) {
    const Split *split = &job->split;
    int2 keys = keys_of_queries(sequence, 0, job->heads.queries - 1);
    uint even = keys.y - keys.x + split->wanted_parts.value - 1;
    take_remainder(&even, split->wanted_parts);
    int size = clamp(((int)even + split->granule - 1) & -split->granule, split->shortest, split->longest);
    Parts parts = {keys.x, keys.y, keys.y - keys.x <= split->unsplit ? split->unsplit : size};
    return parts;
}

INLINE bool is_one_part(Parts parts) { return parts.end - parts.begin <= parts.size; }
INLINE uint part_count(Parts parts) { return DIV_CEIL((uint)(parts.end - parts.begin), (uint)parts.size); }

// For each row of the results, each part has a header with its shift and its total weight, and then
// its own results. Both are padded to whole vectors of four.
#define PARTIAL_HEADER 4
INLINE int partial_columns(const Decoding *job) { return (job->heads.value_depth + 3) & -4; }
INLINE int partial_size(const Decoding *job) { return PARTIAL_HEADER + partial_columns(job); }

INLINE long first_partial(const Decoding *job, uint batch, uint head, uint query) {
    uint row = (batch * job->heads.heads + head) * job->heads.queries + query;
    return (long)row * (job->split.most_parts.value * partial_size(job));
}

// Weights times this add up to at most 1/2, if there are `count` of at most 2^`exponent`. So their
// products with the values cannot add up to an overflow.
INLINE float weight_unit(int count, int exponent) { return as_float((127 + (int)clz(count) - 32 - exponent - 1) << 23); }

// Raises `shift` to `top` if that is too far above it. Returns what to multiply the sums so far by.
INLINE float raise_shift(float *shift, float top, const Heads *heads) {
    float fall = (*shift - top) * heads->stretch;
    if (!(fall < -HEADROOM * M_LN2_F)) return 1.0f;
    *shift = top;
    return exp(fall);
}

INLINE float weighted_mean(float sum, float total) { return LIMIT_MEAN(sum * normaliser(total), sum, LARGEST_VALUE); }

INLINE void store_result(const Decoding *job, Output dst, uint batch, uint head, uint query, uint column, float x) {
    const long *strides = job->heads.dst;
    store(DST_TYPE, dst, batch * strides[0] + head * strides[1] + query * strides[2] + column * strides[3], x);
}
