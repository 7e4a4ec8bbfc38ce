// Combines the parts of each sequence that has several. A work-item has one result. It treats the
// parts as the other kernels treat keys, with a part's shift as its score. Needs parts.cl.
//
// Settings: AT_ONCE, how many parts' loads are in flight together.

kernel void merge(INPUT(partials), INPUT(lengths), OUTPUT(dst), Decoding job, uint results) {
    const Heads *heads = &job.heads;
    if (get_global_id(0) >= results) return;
    uint index = get_global_id(0), column = index % heads->value_depth;
    index /= heads->value_depth;
    uint query = index % heads->queries;
    index /= heads->queries;
    uint head = index % heads->heads, batch = index / heads->heads;
    Sequence sequence = sequence_of(heads, batch, START(lengths), 0, &job.sequences);
    Parts parts = parts_of(&job, &sequence);
    if (parts.count == 1) return;

    const global float *own = (const global float *)START(partials) + partial_at(&job, batch, head, query, 0);
    // A key's weight has had headroom twice: in its part, and here.
    float unit = weight_unit(parts.end - parts.begin, 2 * HEADROOM), shift = FIRST_SHIFT;
    Sum sum = {0.0f, 0.0f}, total = {0.0f, 0.0f};
    ROLLED for (int first = 0; first < parts.count; first += AT_ONCE) {
        float shifts[AT_ONCE], totals[AT_ONCE], means[AT_ONCE], top = shift;
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            const global float *partial = own + (long)min(first + i, parts.count - 1) * (PARTIAL_HEADER + heads->value_depth);
            shifts[i] = partial[0], totals[i] = partial[1], means[i] = partial[PARTIAL_HEADER + column];
            top = fmax(top, shifts[i]);
        }
        float rescale = raise_shift(&shift, top, heads), new_sum = 0.0f, new_total = 0.0f;
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            float weight = exp((shifts[i] - shift) * heads->stretch) * (totals[i] * unit);
            if (first + i < parts.count) new_sum += weight * means[i], new_total += weight;
        }
        sum.total *= rescale, sum.lost *= rescale, total.total *= rescale, total.lost *= rescale;
        add_compensated(&sum, new_sum);
        add_compensated(&total, new_total);
    }
    store_result(&job, START(dst), batch, head, query, column, weighted_mean(sum.total, total.total));
}
