// Reads a quantised B on a CPU, a strip at a time: VECTOR_LANES neighbouring columns, one in each
// lane of a vector. Needs packets.cl.
//
// Codes are transposed while they are still packed, which is 4 or 8 times less work than
// transposing weights would be. Each vector of weights then takes a few instructions.

#if QUANTIZED

#define LANES_OF(type) PASTE(type, VECTOR_LANES)
typedef LANES_OF(float) weights_t;
typedef LANES_OF(uint) words_t;
#define WORD_K (32 / CODE_BITS)
// One read takes four words of each column.
#define STRIP_K (4 * WORD_K)
#define PACKET_WORDS (PACKET_K / WORD_K)

typedef struct {
    Column columns[VECTOR_LANES];
    // Of the group that was read last, and the first k after it.
    weights_t scale, offset;
    int group_end;
} Strip;

INLINE void strip_open(Strip *strip, const Weights *weights, int first_column) {
    UNROLL for (int lane = 0; lane < VECTOR_LANES; lane++) strip->columns[lane] = column_at(weights, first_column + lane);
    strip->scale = strip->offset = 0.0f, strip->group_end = 0;
}

#if VECTOR_LANES == 16
#define QUARTER(of, first) (words_t)(of(first), of(first + 1), of(first + 2), of(first + 3))
#define EACH_LANE(of) of(0), of(1), of(2), of(3), of(4), of(5), of(6), of(7), of(8), of(9), of(10), of(11), of(12), of(13), of(14), of(15)
#else
#define QUARTER(of, first) (words_t)(of(first), of(first + 1))
#define EACH_LANE(of) of(0), of(1), of(2), of(3), of(4), of(5), of(6), of(7)
#endif

// Reads STRIP_K codes of each column, from `k`. Lane l of words[i] is word i of column l.
INLINE void strip_read(words_t words[4], const Strip *strip, int k) {
#define COLUMN_WORDS(lane) as_uint4(vload16(0, codes_at(&strip->columns[lane], k)))
    words_t a = QUARTER(COLUMN_WORDS, 0), b = QUARTER(COLUMN_WORDS, VECTOR_LANES / 4);
    words_t c = QUARTER(COLUMN_WORDS, VECTOR_LANES / 2), d = QUARTER(COLUMN_WORDS, 3 * VECTOR_LANES / 4);
    words_t low_even = (words_t)(a.even, b.even), low_odd = (words_t)(a.odd, b.odd);
    words_t high_even = (words_t)(c.even, d.even), high_odd = (words_t)(c.odd, d.odd);
    words[0] = (words_t)(low_even.even, high_even.even), words[1] = (words_t)(low_odd.even, high_odd.even);
    words[2] = (words_t)(low_even.odd, high_even.odd), words[3] = (words_t)(low_odd.odd, high_odd.odd);
}

// `value_of_bits` for each lane. One conversion serves all lanes of an f16.
#define LANE_VALUES(values, type, bits_of)                                         \
    do {                                                                           \
        LANES_OF(ushort) halves = (LANES_OF(ushort))(EACH_LANE((ushort)bits_of));  \
        words_t bits = (words_t)(EACH_LANE(bits_of));                              \
        uint sign = type == S8 ? 128 : type == S4 ? 8 : 0;                         \
        if (type == F16) values = LANES_OF(vload_half)(0, (const private half *)&halves); \
        else if (type == BF16) values = LANES_OF(as_float)(LANES_OF(convert_uint)(halves) << 16); \
        else if (type == F32) values = LANES_OF(as_float)(bits);                   \
        else values = LANES_OF(convert_float)(LANES_OF(as_int)((bits ^ sign) - sign)); \
    } while (0)

// Call it at the start of each packet, in the order of k.
INLINE void strip_scale_for(Strip *strip, const Weights *weights, int k) {
    if (k < strip->group_end) return;
    uint index = group_of(weights, k);
    strip->group_end = (index + 1) * weights->quantization.group.value;
#define SCALE_BITS(lane) group_load(weights, &strip->columns[lane], index).scale
    LANE_VALUES(strip->scale, SCALE_TYPE, SCALE_BITS);
#ifdef ZERO_POINT_TYPE
#define ZERO_POINT_BITS(lane) group_load(weights, &strip->columns[lane], index).zero_point
    LANE_VALUES(strip->offset, ZERO_POINT_TYPE, ZERO_POINT_BITS);
    strip->offset *= -strip->scale;
#endif
}

// The weights of code number `index` in each lane's word.
INLINE weights_t strip_weights(const Strip *strip, words_t word, int index) {
    uint shift = index * CODE_BITS % 16, rest = FLOAT_AROUND_CODE(shift);
    words_t bits = (word >> (index * CODE_BITS - shift) & CODE_MASK(shift)) ^ rest;
    return SCALED(LANES_OF(as_float)(bits) - as_float(rest), strip->scale, strip->offset);
}

#endif
