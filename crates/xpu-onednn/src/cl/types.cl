// Loads every data type as float, and stores it back, one element or one `vec` at a time. It does
// not need cl_khr_fp16.
//
// Functions take the type as an argument. A fast kernel passes a constant, and the switch folds
// away; a general kernel passes a run-time value, and one build serves every type.
//
// Defines, from `Target::vector_defines`:
// - WIDTH: the lanes in `vec`: 1 (the default), 4, 8 or 16.
// - WIDE_ITEMS: 1 on a CPU, where one work-item's `vec` fills the SIMD unit, so the compiler should
//   not also vectorise across work-items.

#ifndef WIDTH
#define WIDTH 1
#endif

// The values of `DataType::code`. U16 is no `DataType`: a copy of f16 or bf16 uses it so that every
// bit survives, a NaN's payload too. Only packed.cl handles S4 and U4.
enum { F32, F16, BF16, S32, S8, U8, U16, S4, U4 };

INLINE uint size_of(int type) { return type == F32 || type == S32 ? 4 : type == S8 || type == U8 ? 1 : 2; }

// Turns a float's bits into a bf16's, in the low 16 bits, rounding to nearest even. A NaN gets its
// quiet bit set, because cutting off the rest of its payload could leave an infinity.
#define BF16_BITS(bits) \
    (((bits) & 0x7fffffffu) > 0x7f800000u ? (bits) >> 16 | 0x40u : ((bits) + 0x7fffu + ((bits) >> 16 & 1u)) >> 16)

// Saturating conversions should give 0 for NaN, but not every driver's do.
#define ZERO_IF_NAN(x) ((x) == (x) ? (x) : 0.0f)

// Element `i` of the array at `p`.
INLINE float load(int type, Input p, ulong i) {
    switch (type) {
    case F32: return ((global const float *)p)[i];
    case F16: return vload_half(i, (global const half *)p);
    case BF16: return as_float((uint)((global const ushort *)p)[i] << 16);
    case S32: return ((global const int *)p)[i];
    case S8: return ((global const char *)p)[i];
    case U8: return p[i];
    default: /* U16 */ return ((global const ushort *)p)[i];
    }
}

// Sets element `i` of the array at `p`. Rounds to nearest even, and integers saturate.
INLINE void store(int type, Output p, ulong i, float x) {
    switch (type) {
    case F32: ((global float *)p)[i] = x; break;
    case F16: vstore_half_rte(x, i, (global half *)p); break;
    case BF16: ((global ushort *)p)[i] = BF16_BITS(as_uint(x)); break;
    case S32: ((global int *)p)[i] = convert_int_sat_rte(ZERO_IF_NAN(x)); break;
    case S8: ((global char *)p)[i] = convert_char_sat_rte(ZERO_IF_NAN(x)); break;
    case U8: p[i] = convert_uchar_sat_rte(ZERO_IF_NAN(x)); break;
    default: /* U16 */ ((global ushort *)p)[i] = x;
    }
}

#if WIDTH == 1

typedef float vec;
#define VECTOR_KERNEL kernel
#define LANE_INDICES 0

INLINE bool is_vector_aligned(int type, Input p, ulong i) { return true; }
INLINE vec load_vector(int type, Input p, ulong i) { return load(type, p, i); }
INLINE void store_vector(int type, Output p, ulong i, vec x) { store(type, p, i, x); }
INLINE vec load_lanes(int type, Input p, ulong i, ulong stride, uint count) { return load(type, p, i); }
INLINE void store_lanes(int type, Output p, ulong i, ulong stride, uint count, vec x) { store(type, p, i, x); }

#else

#define VEC(scalar) PASTE(scalar, WIDTH)
typedef VEC(float) vec;
typedef union { vec all; float each[WIDTH]; } Lanes;

#if WIDTH == 4
#define LANE_INDICES (int4)(0, 1, 2, 3)
#elif WIDTH == 8
#define LANE_INDICES (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#else
#define LANE_INDICES (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#endif

#if WIDE_ITEMS
// A CPU needs no alignment for vectors, so `vload` and `vstore` are one access at any address.
#define VECTOR_KERNEL kernel __attribute__((vec_type_hint(vec)))
#define READ_VECTOR(scalar, p, i) VEC(vload)(0, (global const scalar *)(p) + (i))
#define WRITE_VECTOR(scalar, p, i, x) VEC(vstore)(x, 0, (global scalar *)(p) + (i))
#define READ_HALVES VEC(vload_half)
#define WRITE_HALVES PASTE(VEC(vstore_half), _rte)
INLINE bool is_vector_aligned(int type, Input p, ulong i) { return true; }
#else
// A GPU may split `vload` into scalar loads. One wide access needs a vector pointer, which faults
// if it is misaligned, so callers must check `is_vector_aligned`.
#define VECTOR_KERNEL kernel
#define READ_VECTOR(scalar, p, i) (*(global const VEC(scalar) *)((global const scalar *)(p) + (i)))
#define WRITE_VECTOR(scalar, p, i, x) (*(global VEC(scalar) *)((global scalar *)(p) + (i)) = (x))
#define READ_HALVES VEC(vloada_half)
#define WRITE_HALVES PASTE(VEC(vstorea_half), _rte)
INLINE bool is_vector_aligned(int type, Input p, ulong i) {
    return ((uint)(size_t)p + (uint)i * size_of(type)) % (WIDTH * size_of(type)) == 0;
}
#endif

#define SATURATE(scalar, x) PASTE(VEC(convert_##scalar), _sat_rte)(ZERO_IF_NAN(x))

// The WIDTH elements that start at element `i`. `is_vector_aligned` must hold.
INLINE vec load_vector(int type, Input p, ulong i) {
    switch (type) {
    case F32: return READ_VECTOR(float, p, i);
    case F16: return READ_HALVES(0, (global const half *)p + i);
    case BF16: return VEC(as_float)(VEC(convert_uint)(READ_VECTOR(ushort, p, i)) << 16);
    case S32: return VEC(convert_float)(READ_VECTOR(int, p, i));
    case S8: return VEC(convert_float)(READ_VECTOR(char, p, i));
    case U8: return VEC(convert_float)(READ_VECTOR(uchar, p, i));
    default: /* U16 */ return VEC(convert_float)(READ_VECTOR(ushort, p, i));
    }
}

INLINE void store_vector(int type, Output p, ulong i, vec x) {
    switch (type) {
    case F32: WRITE_VECTOR(float, p, i, x); break;
    case F16: WRITE_HALVES(x, 0, (global half *)p + i); break;
    case BF16: WRITE_VECTOR(ushort, p, i, VEC(convert_ushort)(BF16_BITS(VEC(as_uint)(x)))); break;
    case S32: WRITE_VECTOR(int, p, i, SATURATE(int, x)); break;
    case S8: WRITE_VECTOR(char, p, i, SATURATE(char, x)); break;
    case U8: WRITE_VECTOR(uchar, p, i, SATURATE(uchar, x)); break;
    default: /* U16 */ WRITE_VECTOR(ushort, p, i, VEC(convert_ushort)(x));
    }
}

// Unrolled on a GPU, which keeps an array in registers only if every index is a constant. A CPU
// keeps the loop.
#if WIDE_ITEMS
#define FOR_EACH_LANE(lane) _Pragma("unroll 1") for (uint lane = 0; lane < WIDTH; lane++)
#else
#define FOR_EACH_LANE(lane) UNROLL for (uint lane = 0; lane < WIDTH; lane++)
#endif

// Gathers `count` elements (at least 1) that start at element `i` and lie `stride` apart, at any
// alignment. The lanes past `count` repeat the last element, so nothing is read out of bounds.
INLINE vec load_lanes(int type, Input p, ulong i, ulong stride, uint count) {
    if (stride == 1 && count >= WIDTH && is_vector_aligned(type, p, i)) return load_vector(type, p, i);
    if (stride == 0) return load(type, p, i);
    Lanes lanes;
    FOR_EACH_LANE(lane) {
        lanes.each[lane] = load(type, p, i);
        i += lane + 1 < count ? stride : 0;
    }
    return lanes.all;
}

// Scatters the first `count` lanes of `x` in the same way.
INLINE void store_lanes(int type, Output p, ulong i, ulong stride, uint count, vec x) {
    if (stride == 1 && count >= WIDTH && is_vector_aligned(type, p, i)) {
        store_vector(type, p, i, x);
        return;
    }
    Lanes lanes = {x};
    FOR_EACH_LANE(lane) if (lane < count) store(type, p, i + lane * stride, lanes.each[lane]);
}

#endif

// How many lanes of the next vector are used, when `left` elements remain.
INLINE uint lanes_in(ulong left) { return left < WIDTH ? left : WIDTH; }

// The first `count` lanes of `x`, and `other` in the rest.
INLINE vec first_lanes(vec x, uint count, float other) { return LANE_INDICES < (int)count ? x : (vec)other; }
