// Intel's built-ins for XMX kernels. Needs types.cl and loaders.cl. With EMULATE_XMX, emulation.cl
// follows and stands in for them.
//
// Settings: SIMD, the lanes of a sub-group (8 or 16); MATRIX_BF16; DPAS_ROWS (8, or 4); and
// SPLIT_BARRIER, whether the device has cl_intel_split_work_group_barrier.

#define MATRIX_INSTRUCTION 1

// The matrix instruction (dpas) adds DPAS_ROWS x 16 of A times 16 x SIMD of B to the sums.
// - `rows_t` is A. Each component is a row, of which a lane has 16 / SIMD consecutive values.
// - `int8` is B. A lane has one column, with two consecutive values of k in each word (VNNI).
// - `sums_t`: a lane has one column here too, and each component is a row.
#ifndef DPAS_ROWS
#define DPAS_ROWS 8
#endif
#define PER_ROW(name) PASTE(name, DPAS_ROWS)
typedef PER_ROW(float) sums_t;
#if SIMD == 8
typedef PER_ROW(int) rows_t;
#define as_rows PER_ROW(as_int)
#else
typedef PER_ROW(short) rows_t;
#define as_rows PER_ROW(as_short)
#endif

// What the emulation has seen one work-item do. The real built-ins ignore it.
typedef struct {
    int undefined;  // whether it made a call that the specification leaves undefined
    int arrivals, waits;
} Watch;

// A matrix for 2D block I/O. `width` and `pitch` are in bytes. Outside it, reads give zeros and
// writes do nothing. The host checks the rules for one: see surface.rs.
typedef struct {
    Input base;
    int width, height, pitch;
    Watch *watch;
} Surface;

INLINE Surface surface_of(Input base, int width, int height, long pitch, Watch *watch) {
    // A matrix of one row may have any stride, but the pitch must not be less than the width.
    Surface surface = {base, width, height, height == 1 ? (width + 15) & ~15 : (int)pitch, watch};
    return surface;
}

#if !EMULATE_XMX

#if MATRIX_BF16
#define matrix_mad intel_sub_group_bf16_bf16_matrix_mad_k16
#else
#define matrix_mad intel_sub_group_f16_f16_matrix_mad_k16
#endif
// Older compilers know the built-in but do not declare it.
sums_t __attribute__((overloadable)) matrix_mad(rows_t a, int8 b, sums_t sums);

// Block reads and writes of local memory, in which lane l has elements l, l + SIMD and so on. The
// address must be the same in all lanes, and a multiple of 16 bytes.
#if SIMD == 8
#define read_rows(from) as_rows(PER_ROW(intel_sub_group_block_read)((const local uint *)(from)))
#else
#define read_rows(from) as_rows(PER_ROW(intel_sub_group_block_read_us)(from))
#endif
#define read_words(from) as_int8(intel_sub_group_block_read8((const local uint *)(from)))
#define write_words(to, words) intel_sub_group_block_write8((local uint *)(to), words)

// Calls intel_sub_group_2d_block_<operation>_<bits>b_<rows>r<columns>x<count>c at column `x` and
// row `y`. `x` counts elements of `bits` bits.
#define BLOCK_NAME(operation, bits, rows, columns, count) \
    intel_sub_group_2d_block_##operation##_##bits##b_##rows##r##columns##x##count##c
#define BLOCK_PLACE(surface, x, y) \
    (global void *)(surface)->base, (surface)->width, (surface)->height, (surface)->pitch, (int2)(x, y)
#define BLOCK_2D(operation, bits, rows, columns, count, surface, x, y, data) \
    BLOCK_NAME(operation, bits, rows, columns, count)(BLOCK_PLACE(surface, x, y), data)
#define PREFETCH_2D(bits, rows, columns, count, surface, x, y) \
    BLOCK_NAME(prefetch, bits, rows, columns, count)(BLOCK_PLACE(surface, x, y))

// The two halves of a barrier that orders no memory.
#if SPLIT_BARRIER
#define barrier_arrive(watch) intel_work_group_barrier_arrive(0)
#define barrier_wait(watch) intel_work_group_barrier_wait(0)
#else
#define barrier_arrive(watch)
#define barrier_wait(watch)
#endif

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define narrow_f16(x) as_ushort((half)(x))
#ifdef cl_intel_bfloat16_conversions
#define narrow_bf16(x) intel_convert_bfloat16_as_ushort(x)
#else
#define narrow_bf16(x) ((ushort)BF16_BITS(as_uint(x)))
#endif

// A kernel calls CHECK_BARRIERS once, after its last barrier, and passes its sums through WATCHED.
#define CHECK_BARRIERS(watch)
#define WATCHED(watch, sums) (sums)

#endif

// Rounds a float to the bits of `type`, which is F16 or BF16.
#define narrow(type, x) ((type) == BF16 ? narrow_bf16(x) : narrow_f16(x))
