// Eltwise and binary operations on `vec`. NaN in gives NaN out, except in comparisons.
// Needs types.cl. No defines.

// The values of `EltwiseOp::code`.
enum {
    RELU, LEAKY_RELU, TANH, ELU, SQUARE, ABS, SQRT, LINEAR, SOFT_RELU, LOGISTIC, EXP, GELU_TANH,
    GELU_ERF, SWISH, LOG, CLIP, POW, ROUND, MISH, HARD_SIGMOID, HARD_SWISH
};

// The values of `BinaryOp::code`.
enum { ADD, SUB, MUL, DIV, MAX, MIN, GE, GT, LE, LT, EQ, NE };

// Unlike `fmax` and `fmin`, these keep a NaN.
#define MAX_OR_NAN(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define MIN_OR_NAN(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

// Unlike `clamp`, this keeps a NaN.
INLINE vec clip(vec x, float low, float high) { return x < low ? (vec)low : x > high ? (vec)high : x; }
INLINE vec logistic(vec x) { return 1.0f / (1.0f + exp(-x)); }
// log(1 + exp(x)), rearranged so that `exp` cannot overflow.
INLINE vec softplus(vec x) { return fmax(x, 0.0f) + log1p(exp(-fabs(x))); }

// (1 + erf(x / sqrt(2))) / 2, in a third of the instructions of `erf`, which keeps a relative accuracy that
// adding 1 would throw away. The polynomial is a fit to log2 of the tail beyond |x|. It is within
// 1.1 * 2^-24 of the tail before exp2 rounds, and falls without end, so large values need no test.
INLINE vec normal_cdf(vec x) {
    vec a = fabs(x), p = -9.89190994e-7f * a + 1.75144232e-5f;
    p = ((p * a - 8.63627647e-5f) * a - 3.61846032e-4f) * a + 7.32852053e-3f;
    p = ((p * a - 5.26550449e-2f) * a - 0.459165365f) * a - 1.15110886f;
    vec tail = exp2(p * a - 1.0f);
    return x > 0.0f ? 1.0f - tail : tail;
}

INLINE vec eltwise(int op, vec x, float alpha, float beta) {
    switch (op) {
    case RELU: return x < 0.0f ? (vec)0.0f : x;
    case LEAKY_RELU: return x < 0.0f ? alpha * x : x;
    case TANH: return tanh(x);
    case ELU: return x < 0.0f ? alpha * expm1(x) : x;
    case SQUARE: return x * x;
    case ABS: return fabs(x);
    case SQRT: return sqrt(x);
    case LINEAR: return alpha * x + beta;
    // Where alpha * x overflows, the result is x itself.
    case SOFT_RELU: return alpha * x == INFINITY ? x : softplus(alpha * x) / alpha;
    case LOGISTIC: return logistic(x);
    case EXP: return exp(x);
    // (1 + tanh(u)) / 2 equals logistic(2u), which stays accurate where tanh(u) is close to -1.
    case GELU_TANH: return x * logistic(1.5957691216f * x * (1.0f + 0.044715f * x * x));
    case GELU_ERF: return x * normal_cdf(x);
    case SWISH: return x * logistic(alpha * x);
    case LOG: return log(x);
    case CLIP: return clip(x, alpha, beta);
    case POW: return alpha * pow(x, (vec)beta);
    case ROUND: return rint(x);
    case MISH: return x * tanh(softplus(x));
    case HARD_SIGMOID: return clip(alpha * x + beta, 0.0f, 1.0f);
    default: /* HARD_SWISH */ return x * clip(alpha * x + beta, 0.0f, 1.0f);
    }
}

#define ONE_IF(condition) ((condition) ? (vec)1.0f : (vec)0.0f)

INLINE vec binary(int op, vec a, vec b) {
    switch (op) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return a / b;
    case MAX: return MAX_OR_NAN(a, b);
    case MIN: return MIN_OR_NAN(a, b);
    case GE: return ONE_IF(a >= b);
    case GT: return ONE_IF(a > b);
    case LE: return ONE_IF(a <= b);
    case LT: return ONE_IF(a < b);
    case EQ: return ONE_IF(a == b);
    default: /* NE */ return ONE_IF(a != b);
    }
}
