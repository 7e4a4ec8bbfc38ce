// The general reduction, for any layouts and types. One work-item computes each result. No defines.

typedef struct {
    // Both have src's rank. Summing the rows of a 4x5 matrix keeps 4x1, and reduces 1x5.
    Shape kept, reduced;
    Layout src, dst;
    Recipe recipe;
} GeneralReductionParams;

// Reduces the elements that start at `from`. Each is multiplied by `unit`, once it is prepared.
INLINE float reduce_elements(const GeneralReductionParams *p, Input src, ulong from, float unit) {
    Sum sum = {identity_of(p->recipe.combine), 0.0f};
    for (ulong step = 0; step < p->reduced.count; step++) {
        float x = load(p->src.type, src, from + element_offset(&p->src, &p->reduced, step));
        accumulate(p->recipe, &sum, prepare(p->recipe, x) * unit);
    }
    return sum.total;
}

kernel void reduce(INPUT(src), OUTPUT(dst), GeneralReductionParams p) {
    FOR_EACH_ITEM(item, p.kept.count) {
        ulong from = element_offset(&p.src, &p.kept, item);
        float total = reduce_elements(&p, START(src), from, 1.0f);
        SHRINK(total, p.recipe, reduce_elements(&p, START(src), from, p.recipe.shrink))
        store(p.dst.type, START(dst), element_offset(&p.dst, &p.kept, item), finish(p.recipe, total));
    }
}
