// Combines the parts of a sequence that has several. It treats them as the other kernels treat keys,
// with a part's shift as its score. Needs parts.cl.
//
// Settings: AT_ONCE, how many parts' loads are in flight together.

// Stores WIDTH columns of one row of the results, or as many as there are from `column` on.
INLINE void merge_columns(const Decoding *job, Parts parts, Input partials, Output dst, uint batch, uint head, uint query,
                          uint column) {
    const Heads *heads = &job->heads;
    const global float *own = (const global float *)partials + first_partial(job, batch, head, query);
    // A key's weight has had headroom twice: in its part, and here.
    float unit = weight_unit(parts.end - parts.begin, 2 * HEADROOM), shift = FIRST_SHIFT;
    Sum sum = {0.0f, 0.0f}, total = {0.0f, 0.0f};
    uint count = part_count(parts);
    ROLLED for (uint first = 0; first < count; first += AT_ONCE) {
        float shifts[AT_ONCE], totals[AT_ONCE], top = shift;
        vec means[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            // The last part is repeated with a weight of 0. A branch would keep the loads from overlapping.
            const global float *partial = own + min(first + i, count - 1) * partial_size(job);
            float2 header = *(const global float2 *)partial;
            means[i] = *(const global vec *)(partial + PARTIAL_HEADER + column);
            shifts[i] = header.x, totals[i] = header.y * (first + i < count ? unit : 0.0f);
            top = fmax(top, shifts[i]);
        }
        float rescale = raise_shift(&shift, top, heads), new_total = 0.0f;
        vec new_sum = 0.0f;
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            float weight = exp2((shifts[i] - shift) * (heads->stretch * M_LOG2E_F)) * totals[i];
            new_sum += weight * means[i], new_total += weight;
        }
        sum.total *= rescale, sum.lost *= rescale, total.total *= rescale, total.lost *= rescale;
        add_compensated(&sum, new_sum);
        add_compensated(&total, (vec)new_total);
    }
    union { vec all; float each[WIDTH]; } sums = {sum.total}, wholes = {total.total};
    UNROLL for (int e = 0; e < WIDTH; e++)
        if (column + e < heads->value_depth)
            store_result(job, dst, batch, head, query, column + e, weighted_mean(sums.each[e], wholes.each[0]));
}
