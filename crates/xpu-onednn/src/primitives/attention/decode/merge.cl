// Combines the parts of each sequence that has several. A work-item has one result. It treats the
// parts as the other kernels treat keys, with a part's shift as its score. Needs parts.cl.
//
// Settings: AT_ONCE, how many parts' loads are in flight together.

// Mirrors `Results`: the destination's dimensions, and its elements.
typedef struct {
    Divisor columns, queries, heads;
    uint count;
} Results;

kernel void merge(INPUT(partials), INPUT(lengths), OUTPUT(dst), Decoding job, Results results) {
    const Heads *heads = &job.heads;
    if (get_global_id(0) >= results.count) return;
    uint row = get_global_id(0), column = take_remainder(&row, results.columns);
    uint batch = row, query = take_remainder(&batch, results.queries), head = take_remainder(&batch, results.heads);
    Sequence sequence = sequence_of(heads, batch, START(lengths), 0, &job.sequences);
    Parts parts = parts_of(&job, &sequence);
    if (is_one_part(parts)) return;

    uint count = DIV_CEIL((uint)(parts.end - parts.begin), (uint)parts.size);
    const global float *own = (const global float *)START(partials) + first_partial(&job, row);
    // A key's weight has had headroom twice: in its part, and here.
    float unit = weight_unit(parts.end - parts.begin, 2 * HEADROOM), shift = FIRST_SHIFT;
    Sum sum = {0.0f, 0.0f}, total = {0.0f, 0.0f};
    ROLLED for (uint first = 0; first < count; first += AT_ONCE) {
        float shifts[AT_ONCE], totals[AT_ONCE], means[AT_ONCE], top = shift;
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            // The last part is repeated with a weight of 0. A branch would keep the loads from overlapping.
            const global float *partial = own + min(first + i, count - 1) * partial_size(&job);
            shifts[i] = partial[0], means[i] = partial[PARTIAL_HEADER + column];
            totals[i] = partial[1] * (first + i < count ? unit : 0.0f);
            top = fmax(top, shifts[i]);
        }
        float rescale = raise_shift(&shift, top, heads), new_sum = 0.0f, new_total = 0.0f;
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            float weight = exp2((shifts[i] - shift) * (heads->stretch * M_LOG2E_F)) * totals[i];
            new_sum += weight * means[i], new_total += weight;
        }
        sum.total *= rescale, sum.lost *= rescale, total.total *= rescale, total.lost *= rescale;
        add_compensated(&sum, new_sum);
        add_compensated(&total, new_total);
    }
    store_result(&job, START(dst), batch, head, query, column, weighted_mean(sum.total, total.total));
}
