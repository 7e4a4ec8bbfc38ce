// What a pointwise kernel computes from up to three inputs. Needs types.cl and maths.cl.
//
// Defines: FORMULA, one of the enum below, and INPUTS, how many inputs it uses.
//
// A kernel declares INPUT_PARAMETERS, and calls COMPUTE with its own macro READ(name, operand),
// which loads one input. Operand 0 is the destination, so the inputs are 1 to 3.

enum { COPY, ELTWISE, BINARY, RESCALE, SELECT };

typedef struct {
    // The operation, for ELTWISE and BINARY.
    int op;
    float alpha, beta;
    int unused;
} FormulaParams;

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

INLINE vec compute(FormulaParams formula, vec a, vec b, vec c) {
    switch (FORMULA) {
    case COPY: return a;
    case ELTWISE: return eltwise(formula.op, a, formula.alpha, formula.beta);
    case BINARY: return binary(formula.op, a, b);
    case RESCALE: return a * b / c;
    default: /* SELECT */ return c != 0.0f ? a : b;
    }
}
