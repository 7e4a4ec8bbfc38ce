// What a pointwise kernel computes from up to three inputs.
//
// Settings: FORMULA, and INPUTS to match it.

enum { COPY, ELTWISE, BINARY, RESCALE, SELECT };

typedef struct {
    int op;
    float alpha, beta;
    int unused;
} Formula;

#if INPUTS == 1
#define INPUT_PARAMETERS INPUT(a)
#define COMPUTE(formula, READ) compute(formula, READ(a, 1), 0.0f, 0.0f)
#elif INPUTS == 2
#define INPUT_PARAMETERS INPUT(a), INPUT(b)
#define COMPUTE(formula, READ) compute(formula, READ(a, 1), READ(b, 2), 0.0f)
#else
#define INPUT_PARAMETERS INPUT(a), INPUT(b), INPUT(c)
#define COMPUTE(formula, READ) compute(formula, READ(a, 1), READ(b, 2), READ(c, 3))
#endif

INLINE vec compute(Formula formula, vec a, vec b, vec c) {
    switch (FORMULA) {
    case COPY: return a;
    case ELTWISE: return eltwise(formula.op, a, formula.alpha, formula.beta);
    case BINARY: return binary(formula.op, a, b);
    case RESCALE: return a * b / c;
    default: return c != 0.0f ? a : b;
    }
}
