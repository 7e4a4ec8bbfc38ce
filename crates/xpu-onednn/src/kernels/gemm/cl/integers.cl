// Small integer helpers. Needs types.cl.

// Keeps a loop from being unrolled.
#define ROLLED _Pragma("unroll 1")
// Unlike min and max, these are constant expressions, and can size an array.
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define DIV_CEIL(whole, piece) (((whole) + (piece) - 1) / (piece))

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
