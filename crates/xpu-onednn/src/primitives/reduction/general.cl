// A work-item per result, in any layouts and types. Each shape has 1s along the other's axes.

typedef struct {
    Shape kept, reduced;
    Layout src, dst;
    Recipe recipe;
} General;

kernel void reduce(INPUT(src), OUTPUT(dst), General p) {
    FOR_EACH_ITEM(item, p.kept.count) {
        ulong from = element_offset(&p.src, &p.kept, item);
        Sum sum = {identity_of(p.recipe.combine), 0.0f};
        for (ulong step = 0; step < p.reduced.count; step++) {
            float x = load(p.src.type, START(src), from + element_offset(&p.src, &p.reduced, step));
            accumulate(p.recipe, &sum, prepare(p.recipe, x));
        }
        store(p.dst.type, START(dst), element_offset(&p.dst, &p.kept, item), finish(p.recipe, sum.total));
    }
}
