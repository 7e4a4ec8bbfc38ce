// The launch that merges the parts, where the first cannot. A work-item has one result. Needs merging.cl.

// Mirrors `Results`: the destination's dimensions, and its elements.
typedef struct {
    Divisor columns, queries, heads;
    uint count;
} Results;

kernel void merge(INPUT(partials), INPUT(lengths), OUTPUT(dst), Decoding job, Results results) {
    const Heads *heads = &job.heads;
    if (get_global_id(0) >= results.count) return;
    uint batch = get_global_id(0), column = take_remainder(&batch, results.columns);
    uint query = take_remainder(&batch, results.queries), head = take_remainder(&batch, results.heads);
    Sequence sequence = sequence_of(heads, batch, START(lengths), 0, &job.sequences);
    Parts parts = parts_of(&job, &sequence);
    if (!is_one_part(parts)) merge_columns(&job, parts, START(partials), START(dst), batch, head, query, column);
}
