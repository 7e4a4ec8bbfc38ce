// A reduction as three steps: `prepare` each element, `accumulate` them, and `finish` the total.
// Which ones is a run-time argument, so one build serves every operation.
// Needs types.cl, maths.cl, team.cl and sum.cl. No defines.

enum { FINISH_NOTHING, FINISH_DIVIDE, FINISH_ADD, FINISH_MAX };

typedef struct {
    // Each element becomes |x|^power. 0 means that it stays as it is.
    float power;
    // ADD, MUL, MAX or MIN, and one of the enum above.
    int combine, finish;
    float finish_operand;
    // The result is raised to 1 / root. 0 means that it stays as it is.
    float root;
    // A mean's sum may overflow, so each pass leaves its sums times this power of two. 1 for all
    // other operations.
    float shrink;
} Recipe;

// Whether preparing needs no `pow`, so that an unrolled loop can leave out its large code.
INLINE bool is_cheap(Recipe recipe) { return recipe.power <= 1.0f || recipe.power == 2.0f; }

INLINE vec prepare_cheaply(Recipe recipe, vec x) {
    if (recipe.power == 0.0f) return x;
    return recipe.power == 1.0f ? fabs(x) : x * x;
}

INLINE vec prepare(Recipe recipe, vec x) {
    if (is_cheap(recipe)) return prepare_cheaply(recipe, x);
    return pow(fabs(x), (vec)recipe.power);
}

INLINE void accumulate(Recipe recipe, Sum *sum, vec x) {
    if (recipe.combine == ADD) add_compensated(sum, x);
    else sum->total = COMBINE(recipe.combine, sum->total, x);
}

// Multiplies a work-item's `total` by `shrink`. Where it overflowed, it takes `again` instead: the
// sum of terms that were each multiplied first. Always doing that would make tiny ones underflow.
#define SHRINK(total, recipe, again)                                       \
    if ((recipe).shrink != 1.0f) {                                         \
        total *= (recipe).shrink;                                          \
        if (!all_finite(total)) total = isfinite(total) ? total : (again); \
    }

INLINE vec finish(Recipe recipe, vec x) {
    if (recipe.finish == FINISH_DIVIDE) x = LIMIT_MEAN(x / recipe.finish_operand, x, FLT_MAX);
    if (recipe.finish == FINISH_ADD) x += recipe.finish_operand;
    if (recipe.finish == FINISH_MAX) x = binary(MAX, x, (vec)recipe.finish_operand);
    if (recipe.root == 0.0f || recipe.root == 1.0f) return x;
    return recipe.root == 2.0f ? sqrt(x) : pow(x, (vec)(1.0f / recipe.root));
}
