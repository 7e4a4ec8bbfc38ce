// The built-ins of built_ins.cl in plain OpenCL C, for tests on a device that has only sub-groups.
// Each follows its extension's specification:
//
//   cl_intel_subgroup_matrix_multiply_accumulate, cl_intel_subgroup_local_block_io,
//   cl_intel_subgroup_2d_block_io (whose layouts are in SPV_INTEL_2d_block_io),
//   cl_intel_split_work_group_barrier and cl_intel_bfloat16_conversions
//
// A call that the specification leaves undefined turns results into NaN, or leaves them unwritten.
// PLANTED names a built-in that gets a wrong layout on purpose, to test that this is noticed.

#if EMULATE_XMX

enum { NOTHING, DPAS, READ, READ_TRANSFORM, READ_TRANSPOSE, WRITE, LOCAL_READ, LOCAL_WRITE };
#define OUT_OF_LINE static __attribute__((noinline))
// Unrolling is only for the registers of a GPU, and would make these kernels slow to build.
#undef UNROLL
#define UNROLL ROLLED
// Two NaNs of either 16-bit type.
#define TWO_NANS 0x7fff7fffu

// Whether all SIMD lanes of a full sub-group are here, and have the same `value`.
INLINE bool is_uniform(ulong value) {
    return get_max_sub_group_size() == SIMD && sub_group_reduce_add(1) == SIMD &&
           sub_group_reduce_min(value) == sub_group_reduce_max(value);
}

INLINE float8 widen(ushort8 bits) { return MATRIX_BF16 ? widen_bf16(bits) : widen_f16(bits); }

// The instruction on eight rows, of which lane l has the values `first` and, at SIMD 8, `second`.
OUT_OF_LINE float8 multiply_rows(ushort8 first, ushort8 second, int8 b, float8 sums) {
    float column[16];
    vstore8(widen(as_ushort8(b.lo)), 0, column);
    vstore8(widen(as_ushort8(b.hi)), 1, column);
    ROLLED for (int k = 0; k < 16; k++) {
        int4 rows = SIMD == 8 && k % 2 ? as_int4(second) : as_int4(first);
        sums = fma(widen(as_ushort8(intel_sub_group_shuffle(rows, k * SIMD / 16))), column[k], sums);
    }
    if (!is_uniform(0)) return NAN;
    return PLANTED == DPAS ? sums.s10234567 : sums;
}

#if DPAS_ROWS == 8
#define EIGHT_ROWS(type, x) (x)
#define OWN_ROWS(x) (x)
#else
#define EIGHT_ROWS(type, x) (type##8)(x, x)
#define OWN_ROWS(x) (x).lo
#endif

INLINE sums_t matrix_mad(rows_t a, int8 b, sums_t sums) {
#if SIMD == 8
    ushort16 pairs = as_ushort16(EIGHT_ROWS(int, a));
    return OWN_ROWS(multiply_rows(pairs.even, pairs.odd, b, EIGHT_ROWS(float, sums)));
#else
    return OWN_ROWS(multiply_rows(as_ushort8(EIGHT_ROWS(short, a)), 0, b, EIGHT_ROWS(float, sums)));
#endif
}

INLINE bool is_local_block(const local void *address) { return is_uniform((size_t)address) && (size_t)address % 16 == 0; }

// Reads `count` elements of `bits` bits for each lane.
OUT_OF_LINE uint8 read_local(const local ushort *from, int bits, int count) {
    if (!is_local_block(from)) return TWO_NANS;
    uint values[8] = {0};
    for (int i = 0; i < count; i++)
        values[PLANTED == LOCAL_READ ? i ^ 1 : i] = bits == 16 ? from[i * SIMD + LANE] : ((const local uint *)from)[i * SIMD + LANE];
    return vload8(0, values);
}

#if SIMD == 8
#define read_rows(from) as_rows(OWN_ROWS(read_local(from, 32, DPAS_ROWS)))
#else
#define read_rows(from) as_rows(OWN_ROWS(convert_ushort8(read_local(from, 16, DPAS_ROWS))))
#endif
#define read_words(from) as_int8(read_local(from, 32, 8))

OUT_OF_LINE void write_words(local ushort *to, uint8 words) {
    uint values[8];
    vstore8(is_local_block(to) ? words : (uint8)TWO_NANS, 0, values);
    for (int i = 0; i < 8; i++) ((local uint *)to)[(PLANTED == LOCAL_WRITE ? i ^ 1 : i) * SIMD + LANE] = values[i];
}

// Checks a 2D block operation's arguments, and notes it if they are undefined.
OUT_OF_LINE bool is_defined(const Surface *surface, int bytes, int2 at) {
    int width = surface->width, height = surface->height, pitch = surface->pitch;
    bool defined = SIMD == 16;
    defined &= is_uniform((size_t)surface->base);
    defined &= is_uniform(as_ulong((int2)(width, height)));
    defined &= is_uniform(pitch);
    defined &= is_uniform(as_ulong(at));
    defined &= at.x * bytes % 4 == 0 && (size_t)surface->base % 64 == 0;
    defined &= width >= 64 && width <= 1 << 24 && width % 4 == 0;
    defined &= height > 0 && height <= 1 << 24;
    defined &= pitch >= width && pitch % 16 == 0;
    surface->watch->undefined |= !defined;
    return defined;
}

INLINE bool is_on_surface(const Surface *surface, int bytes, int x, int y) {
    return x >= 0 && x < surface->width / bytes && y >= 0 && y < surface->height;
}

INLINE uint surface_element(const Surface *surface, int bytes, int x, int y) {
    if (!is_on_surface(surface, bytes, x, y)) return 0;
    Input row = surface->base + (long)y * surface->pitch;
    return bytes == 2 ? ((const global ushort *)row)[x] : ((const global uint *)row)[x];
}

// The kernels use only blocks that give each lane one column, or one row before a transpose. Those
// shapes are all that is emulated, and any other counts as undefined.
INLINE bool has_shape(const Surface *surface, bool is_emulated) {
    surface->watch->undefined |= !is_emulated;
    return is_emulated;
}

#define BLOCK_PARAMETERS const Surface *surface, int bytes, int rows, int columns, int count, int2 at
#define IS_PLAIN_BLOCK (bytes == 2 && columns == 16 && popcount(rows) == 1 && rows <= 32 && (count == 1 || count == 2))

OUT_OF_LINE void emulated_prefetch(BLOCK_PARAMETERS) {
    if (is_defined(surface, bytes, at)) has_shape(surface, IS_PLAIN_BLOCK);
}

OUT_OF_LINE void emulated_read(BLOCK_PARAMETERS, ushort *to) {
    if (!is_defined(surface, bytes, at) || !has_shape(surface, IS_PLAIN_BLOCK)) return;
    for (int block = 0; block < count; block++)
        for (int row = 0; row < rows; row++)
            to[PLANTED == READ ? row * count + block : block * rows + row] =
                surface_element(surface, 2, at.x + block * 16 + LANE, at.y + row);
}

OUT_OF_LINE void emulated_read_transform(BLOCK_PARAMETERS, uint *to) {
    if (!is_defined(surface, bytes, at) || !has_shape(surface, IS_PLAIN_BLOCK && rows >= 16)) return;
    for (int block = 0; block < count; block++)
        for (int pair = 0; pair < rows / 2; pair++) {
            int x = at.x + block * 16 + LANE, y = at.y + 2 * pair;
            uint low = surface_element(surface, 2, x, y), high = surface_element(surface, 2, x, y + 1);
            to[block * rows / 2 + pair] = PLANTED == READ_TRANSFORM ? low << 16 | high : high << 16 | low;
        }
}

OUT_OF_LINE void emulated_read_transpose(BLOCK_PARAMETERS, uint *to) {
    if (!is_defined(surface, bytes, at) || !has_shape(surface, bytes == 4 && rows == 16 && columns == 8 && count == 1)) return;
    for (int column = 0; column < 8; column++)
        to[PLANTED == READ_TRANSPOSE ? column ^ 1 : column] = surface_element(surface, 4, at.x + column, at.y + LANE);
}

OUT_OF_LINE void emulated_write(BLOCK_PARAMETERS, const void *from) {
    bool is_emulated = (bytes == 2 || bytes == 4) && columns == 16 && popcount(rows) == 1 && rows <= 8 && count == 1;
    if (!is_defined(surface, bytes, at) || !has_shape(surface, is_emulated)) return;
    for (int row = 0; row < rows; row++) {
        int x = at.x + LANE, y = at.y + row, source = PLANTED == WRITE ? row ^ 1 : row;
        if (!is_on_surface(surface, bytes, x, y)) continue;
        Output line = (Output)surface->base + (long)y * surface->pitch;
        if (bytes == 2) ((global ushort *)line)[x] = ((const ushort *)from)[source];
        else ((global uint *)line)[x] = ((const uint *)from)[source];
    }
}

#define BLOCK_2D(operation, bits, rows, columns, count, surface, x, y, data) \
    emulated_##operation(surface, bits / 8, rows, columns, count, (int2)(x, y), data)
#define PREFETCH_2D(bits, rows, columns, count, surface, x, y) \
    emulated_prefetch(surface, bits / 8, rows, columns, count, (int2)(x, y))

// These barriers order no memory, so only their rules need emulating: a work-item arrives and waits
// in turn, and as often as every other in its group.
INLINE void barrier_arrive(Watch *watch) { watch->undefined |= watch->arrivals++ != watch->waits; }
INLINE void barrier_wait(Watch *watch) { watch->undefined |= ++watch->waits != watch->arrivals; }

#define CHECK_BARRIERS(watch)                                                                                  \
    local int arrivals_of[GROUP_SIZE];                                                                         \
    arrivals_of[ITEM] = (watch)->arrivals;                                                                     \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                              \
    (watch)->undefined |= (watch)->arrivals != arrivals_of[(ITEM + 1) % GROUP_SIZE] || (watch)->waits != (watch)->arrivals; \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                              \
    arrivals_of[ITEM] = (watch)->undefined;                                                                    \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                              \
    for (int item = 0; item < GROUP_SIZE; item++) (watch)->undefined |= arrivals_of[item]

#define WATCHED(watch, sums) ((watch)->undefined ? (sums_t)NAN : (sums))

#define narrow_bf16(x) ((ushort)BF16_BITS(as_uint(x)))
INLINE ushort narrow_f16(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (private half *)&bits);
    return bits;
}

#endif
