// Whole, aligned vectors for kernels that run at the speed of memory. With 16-bit types the
// conversions are much of their work, so where an instruction rounds two values at once, this uses it.
// Needs types.cl.
//
// Defines, from `Target::pair_defines`:
// - PTX_PAIRS: NVIDIA's inline PTX can convert pairs. A NaN then loses its payload and its sign.

#if PTX_PAIRS && WIDTH > 1

#if WIDTH == 4
typedef uint2 Pairs;
#else
typedef uint4 Pairs;
#endif
typedef union { Pairs all; uint each[WIDTH / 2]; } PairLanes;

INLINE float2 split_pair(int type, uint pair) {
    if (type == BF16) return (float2)(as_float(pair << 16), as_float(pair & 0xffff0000u));
    float low, high;
    __asm__("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
            : "=f"(low), "=f"(high) : "r"(pair));
    return (float2)(low, high);
}

INLINE uint join_pair(int type, float low, float high) {
    uint pair;
    if (type == BF16) __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

#endif

// `load_vector`, or zeros unless it is `wanted`. The elements are read in either case, since a branch
// around a load would make it wait for the one before.
INLINE vec load_whole_if(bool wanted, int type, Input p, ulong i) {
#if PTX_PAIRS && WIDTH > 1
    if (type == F16 || type == BF16) {
        PairLanes pairs = {*(global const Pairs *)((global const ushort *)p + i)};
        Lanes lanes;
        UNROLL for (int at = 0; at < WIDTH / 2; at++) {
            float2 two = split_pair(type, wanted ? pairs.each[at] : 0);
            lanes.each[2 * at] = two.x;
            lanes.each[2 * at + 1] = two.y;
        }
        return lanes.all;
    }
#endif
#if WIDTH == 8 && !WIDE_ITEMS
    // Beside tensors of 16 bits, a wider one is aligned only for the widest load: half a vector.
    if (size_of(type) == 4) {
        global const uint4 *halves = (global const uint4 *)((global const uint *)p + i);
        uint8 bits = (uint8)(halves[0], halves[1]);
        return !wanted ? (vec)0.0f : type == F32 ? as_float8(bits) : convert_float8(as_int8(bits));
    }
#endif
    vec x = load_vector(type, p, i);
    return wanted ? x : (vec)0.0f;
}

INLINE vec load_whole(int type, Input p, ulong i) { return load_whole_if(true, type, p, i); }

// The value of an F16 or a BF16.
INLINE float widen(int type, ushort bits) {
    if (type == BF16) return as_float((uint)bits << 16);
#if PTX_PAIRS && WIDTH > 1
    return split_pair(type, bits).x;
#else
    return vload_half(0, (const half *)&bits);
#endif
}

// `store`, with the same bits as `store_whole` gives.
INLINE void store_one(int type, Output p, ulong i, float x) {
#if PTX_PAIRS
    if (type == BF16) {
        ushort bits;
        __asm__("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
        ((global ushort *)p)[i] = bits;
        return;
    }
#endif
    store(type, p, i, x);
}

INLINE void store_whole(int type, Output p, ulong i, vec x) {
#if WIDTH == 1
    store_one(type, p, i, x);
#else
#if PTX_PAIRS
    if (type == F16 || type == BF16) {
        Lanes lanes = {x};
        PairLanes pairs;
        UNROLL for (int at = 0; at < WIDTH / 2; at++)
            pairs.each[at] = join_pair(type, lanes.each[2 * at], lanes.each[2 * at + 1]);
        *(global Pairs *)((global ushort *)p + i) = pairs.all;
        return;
    }
#endif
    store_vector(type, p, i, x);
#endif
}
