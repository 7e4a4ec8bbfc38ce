// Small integer helpers. Needs types.cl.

// Unlike min and max, these are constant expressions, and can size an array.
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define DIV_CEIL(whole, piece) (((whole) + (piece) - 1) / (piece))

// How many nested loops there are over the axes of a batch.
#define BATCH_LEVELS 3

// Whether a run of a long sum ends after this many terms: see runs.rs. Never, if RUN_K is 0.
#define ENDS_RUN(terms) (RUN_K && ((terms) & (RUN_K - 1)) == 0)

// Mirrors `Divisor`: division by a multiplication, for dividends below 2^31.
typedef struct {
    uint value, multiplier, shift;
} Divisor;

// Returns `*index % divisor`, and replaces `*index` by the quotient.
INLINE uint take_remainder(uint *index, Divisor divisor) {
    uint whole = *index;
    *index = (mul_hi(whole, divisor.multiplier) + whole) >> divisor.shift;
    return whole - *index * divisor.value;
}
