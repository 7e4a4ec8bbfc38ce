// A reduction as three steps: a function of each element, a way to combine them, and a finish.

enum { FINISH_NOTHING, FINISH_DIVIDE, FINISH_ADD, FINISH_MAX };

typedef struct {
    // Each element becomes |x|^power, unless that is 0.
    float power;
    int combine, finish;
    float operand;
    // The result is raised to 1 / root, unless that is 0.
    float root;
    int unused;
} Recipe;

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

INLINE vec finish(Recipe recipe, vec x) {
    if (recipe.finish == FINISH_DIVIDE) x /= recipe.operand;
    if (recipe.finish == FINISH_ADD) x += recipe.operand;
    if (recipe.finish == FINISH_MAX) x = binary(MAX, x, (vec)recipe.operand);
    if (recipe.root == 0.0f || recipe.root == 1.0f) return x;
    return recipe.root == 2.0f ? sqrt(x) : pow(x, (vec)(1.0f / recipe.root));
}
