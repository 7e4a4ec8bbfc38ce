// What kernels need for integer factors: their zero points, and a way to store an exact sum.
// Needs types.cl. `IntegerSums` is the host's side.
//
// Defines, from `IntegerSums::define`:
// - INTEGER_SUMS: whether the factors are integers. Their sums are `uint`, whose overflow wraps.
// - SRC_ZERO_TYPE, WEIGHTS_ZERO_TYPE: left out for a factor that has no zero points.
// - KEEPS_BITS: the destination is S32, and there is no post-op.

#if INTEGER_SUMS

// Zero points are found by the three coordinates of post_ops.cl.
typedef struct { ulong src[3], weights[3]; } ZeroPointStrides;
#define ZERO_POINT_PARAMETERS , INPUT(src_zeros), INPUT(weights_zeros), ZeroPointStrides zero_strides

// Element `i` of an array of S32, S8 or U8, which `load` could round.
INLINE uint load_integer(int type, Input p, ulong i) {
    return type == S32 ? ((global const int *)p)[i] : type == S8 ? ((global const char *)p)[i] : p[i];
}

#define ZERO_POINT(type, name, along, i, j, k) load_integer(type, START(name), (i) * along[0] + (j) * along[1] + (k) * along[2])
#ifdef SRC_ZERO_TYPE
#define SRC_ZERO_POINT(i, j, k) ZERO_POINT(SRC_ZERO_TYPE, src_zeros, zero_strides.src, i, j, k)
#else
#define SRC_ZERO_POINT(i, j, k) 0u
#endif
#ifdef WEIGHTS_ZERO_TYPE
#define WEIGHTS_ZERO_POINT(i, j, k) ZERO_POINT(WEIGHTS_ZERO_TYPE, weights_zeros, zero_strides.weights, i, j, k)
#else
#define WEIGHTS_ZERO_POINT(i, j, k) 0u
#endif

#else
#define ZERO_POINT_PARAMETERS
#endif

#if WIDTH == 1
#define VEC(scalar) scalar
#endif

// Results are stored from floats, which hold only 24 bits of a sum. So with KEEPS_BITS, the float
// has the sum's own bits, and is stored as F32, unchanged.
#if KEEPS_BITS
#define SUM_AS_FLOAT(sum) VEC(as_float)(sum)
#define STORED_TYPE(type) F32
#undef DST_TYPE
#define DST_TYPE F32
#else
#define SUM_AS_FLOAT(sum) VEC(convert_float)(VEC(as_int)(sum))
#define STORED_TYPE(type) (type)
#endif
