// Reads a quantised B, whose weights are scale * (code - zero point). Needs loaders.cl.
//
// It is read in packets: PACKET_K neighbouring codes of one column, with their scale and zero point.
// The host makes sure that k is a multiple of 32 and the group one of PACKET_K, that each column is
// contiguous, and on a GPU that it starts on 16 bytes. As with chunks, loading and converting are
// separate steps.
//
// Settings: CODE_BITS (4 or 8), SIGNED_CODES, SCALE_TYPE, ZERO_POINT_TYPE if there are any, and PTX.

#if !QUANTIZED
#define QUANTIZATION_PARAMETERS
#else

#define PACKET_K 16

// Mirror the structs of quantized.rs. Strides are in elements, and 0 where an axis repeats.
typedef struct {
    uint group, column, batch[BATCH_LEVELS];
} GroupStrides;

typedef struct {
    GroupStrides scales, zero_points;
    Divisor group;
} Quantization;

#ifdef ZERO_POINT_TYPE
#define QUANTIZATION_PARAMETERS , INPUT(scales), INPUT(zero_points), Quantization quantization
#define ZERO_POINTS START(zero_points)
#else
#define QUANTIZATION_PARAMETERS , INPUT(scales), Quantization quantization
#define ZERO_POINTS 0
#endif

// Where a column starts: the address of its codes, and the indices of its scales and zero points.
typedef struct {
    Input codes;
    uint scale, zero_point;
} Column;

// One batch's weights.
typedef struct {
    Input scales, zero_points;
    Quantization quantization;
    Column first;
    long pitch;  // in bytes
    int columns;
} Weights;

// Declares `weights` for batch number `batch_number`, in a kernel that has `b`, `geometry` and
// QUANTIZATION_PARAMETERS.
#define DECLARE_WEIGHTS(weights, batch_number)                                                             \
    Weights weights = {START(scales), ZERO_POINTS, quantization};                                          \
    weights.first.codes = START(b) + batch_offset(&geometry, geometry.b_batch, batch_number) / (8 / CODE_BITS); \
    weights.first.scale = group_batch_offset(geometry.batch, &quantization.scales, batch_number);          \
    weights.first.zero_point = group_batch_offset(geometry.batch, &quantization.zero_points, batch_number); \
    weights.pitch = geometry.b_pitch / (8 / CODE_BITS), weights.columns = geometry.n

// As `batch_offset` of output.cl.
INLINE uint group_batch_offset(const Divisor *sizes, const GroupStrides *strides, uint batch) {
    uint offset = 0;
    UNROLL for (int level = 0; level < BATCH_LEVELS - 1; level++)
        offset += take_remainder(&batch, sizes[level]) * strides->batch[level];
    return offset + batch * strides->batch[BATCH_LEVELS - 1];
}

// Columns past the end repeat the last one, so reading them is safe. Their results are not stored.
INLINE Column column_at(const Weights *weights, int index) {
    uint existing = min(index, weights->columns - 1);
    Column column = weights->first;
    column.codes += existing * weights->pitch;
    column.scale += existing * weights->quantization.scales.column;
    column.zero_point += existing * weights->quantization.zero_points.column;
    return column;
}

INLINE uint group_of(const Weights *weights, uint k) {
    take_remainder(&k, weights->quantization.group);
    return k;
}

INLINE Input codes_at(const Column *column, uint k) { return column->codes + k / (8 / CODE_BITS); }

// Element `i` of an array of any type, not yet converted.
INLINE uint load_bits(int type, Input p, uint i) {
    if (type == S4 || type == U4) return p[i / 2] >> (i % 2 * 4) & 15;
    if (size_of(type) == 1) return p[i];
    return size_of(type) == 2 ? ((const global ushort *)p)[i] : ((const global uint *)p)[i];
}

INLINE float value_of_bits(int type, uint bits) {
    ushort low = bits;
    switch (type) {
    case F32: return as_float(bits);
    case F16: return vload_half(0, (const private half *)&low);
    case BF16: return as_float(bits << 16);
    case S8: return (char)bits;
    case S4: return (int)(bits ^ 8) - 8;
    default: return (int)bits;
    }
}

// A group's scale and zero point, not yet converted.
typedef struct {
    uint scale, zero_point;
} Group;

INLINE Group group_load(const Weights *weights, const Column *column, uint index) {
    const Quantization *strides = &weights->quantization;
    Group group = {load_bits(SCALE_TYPE, weights->scales, column->scale + index * strides->scales.group), 0};
#ifdef ZERO_POINT_TYPE
    group.zero_point = load_bits(ZERO_POINT_TYPE, weights->zero_points, column->zero_point + index * strides->zero_points.group);
#endif
    return group;
}

// A weight is code * scale + offset.
typedef struct {
    float scale, offset;
} Scaling;

// Gives zeros for a group that is not `inside` the matrix.
INLINE Scaling scaling_of(Group group, bool inside) {
    Scaling scaling = {inside ? value_of_bits(SCALE_TYPE, group.scale) : 0.0f, 0.0f};
#ifdef ZERO_POINT_TYPE
    scaling.offset = inside ? -value_of_bits(ZERO_POINT_TYPE, group.zero_point) * scaling.scale : 0.0f;
#endif
    return scaling;
}

#ifdef ZERO_POINT_TYPE
#define SCALED(codes, scale, offset) ((codes) * (scale) + (offset))
#else
#define SCALED(codes, scale, offset) ((codes) * (scale))
#endif

// Extracting a code and converting it is slower than this: the code that starts at bit `shift` of a word
// becomes bits of a float's mantissa, and subtracting the rest of that float leaves it. For a signed code,
// that rest also flips its top bit, which makes it unsigned by adding 8 or 128.
#define CODE_MASK(shift) (((1u << CODE_BITS) - 1) << (shift))
#define FLOAT_AROUND_CODE(shift) ((150u - (shift)) << 23 | SIGNED_CODES << (CODE_BITS - 1 + (shift)))

// `shift` is less than 16.
INLINE float code_at(uint word, int shift) {
    uint mask = CODE_MASK(shift), rest = FLOAT_AROUND_CODE(shift), bits = (word & mask) ^ rest;
#if PTX
    // The same in one instruction, where the compiler would take two.
    __asm__("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(bits) : "r"(word), "r"(mask), "r"(rest));
#endif
    return as_float(bits) - as_float(rest);
}

// The bits of eight codes and of a packet's, and the codes in the low 16 bits of a word.
#if CODE_BITS == 4
typedef uint eight_codes_t;
typedef uint2 packet_codes_t;
#define LOW_CODES(word) code_at(word, 0), code_at(word, 4), code_at(word, 8), code_at(word, 12)
#else
typedef uint2 eight_codes_t;
typedef uint4 packet_codes_t;
#define LOW_CODES(word) code_at(word, 0), code_at(word, 8)
#endif

INLINE float8 dequantize(eight_codes_t bits, Scaling scaling) {
#if CODE_BITS == 4
    float8 codes = (float8)(LOW_CODES(bits), LOW_CODES(bits >> 16));
#else
    float8 codes = (float8)(LOW_CODES(bits.x), LOW_CODES(bits.x >> 16), LOW_CODES(bits.y), LOW_CODES(bits.y >> 16));
#endif
    return SCALED(codes, scaling.scale, scaling.offset);
}

typedef struct {
    packet_codes_t codes;
    Group group;
    bool inside;
} Packet;

// Loads the packet that starts at `k`, which must exist. For a GPU only.
INLINE Packet packet_load(const Weights *weights, const Column *column, int k) {
    Packet packet = {*(const global packet_codes_t *)codes_at(column, k), group_load(weights, column, group_of(weights, k)), true};
    return packet;
}

// The same, but a packet from `k_end` on counts as zeros. The last one is read in its place.
INLINE Packet packet_load_before(const Weights *weights, const Column *column, int k, int k_end) {
    Packet packet = packet_load(weights, column, min(k, k_end - PACKET_K));
    packet.inside = k < k_end;
    return packet;
}

INLINE float16 packet_as_floats(const Packet *packet) {
    Scaling scaling = scaling_of(packet->group, packet->inside);
    return (float16)(dequantize(packet->codes.lo, scaling), dequantize(packet->codes.hi, scaling));
}

#endif
