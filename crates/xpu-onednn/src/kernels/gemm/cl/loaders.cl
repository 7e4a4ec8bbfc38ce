// How each factor is read from global memory. Only this file knows a factor's element type.
//
// A factor is read in chunks of CHUNK neighbouring elements. The host makes sure that a chunk lies
// wholly inside its matrix or wholly outside, and on a GPU that it is aligned.
//
// Loading and converting are separate steps. A load does not wait for memory but a conversion
// does, so a kernel can multiply between the two.
//
// Settings: A_LOADER and B_LOADER. Attention has two products, so it also sets SECOND_B_LOADER.

// The variants of `Loader`.
#define LOADER_F32 1
#define LOADER_F16 2
#define LOADER_BF16 3
#define LOADER_QUANTIZED 4

// Only B can be quantised. It is then read through packets.cl, and not in chunks.
#define QUANTIZED (B_LOADER == LOADER_QUANTIZED)

#ifndef SECOND_B_LOADER
#define SECOND_B_LOADER B_LOADER
#endif

// Callers pass `factor` as a constant, so each switch below folds to one case.
enum { FACTOR_A, FACTOR_B, FACTOR_SECOND_B };
#define LOADER_OF(factor) ((factor) == FACTOR_A ? A_LOADER : (factor) == FACTOR_B ? B_LOADER : SECOND_B_LOADER)
#define USES_LOADER(loader) (A_LOADER == (loader) || B_LOADER == (loader) || SECOND_B_LOADER == (loader))
#define READS_FLOATS USES_LOADER(LOADER_F32)
#define READS_HALVES (USES_LOADER(LOADER_F16) || USES_LOADER(LOADER_BF16))

typedef PASTE(float, CHUNK) floats_t;
typedef PASTE(ushort, CHUNK) halves_t;  // the bits of f16 or bf16 values
#define store_floats PASTE(vstore, CHUNK)

// A chunk in registers, not yet converted. A loader uses only its own member, and the compiler
// drops the others.
typedef struct {
#if READS_FLOATS
    floats_t floats;
#endif
#if READS_HALVES
    halves_t halves;
#endif
} Chunk;

INLINE size_t element_bytes(int factor) { return LOADER_OF(factor) == LOADER_F32 ? sizeof(float) : sizeof(ushort); }

// The address of the element that is `count` after the one at `start`.
INLINE Input element_at(int factor, Input start, long count) {
    if (LOADER_OF(factor) == LOADER_F32) return (Input)((const global float *)start + count);
    return (Input)((const global ushort *)start + count);
}

INLINE floats_t read_floats(const global float *from) {
#if GROUP_SIZE == 1
    // A CPU's chunks need not be aligned.
    return PASTE(vload, CHUNK)(0, from);
#elif CHUNK == 8
    // Memories are only sure to start on 16 bytes.
    return (float8)(((const global float4 *)from)[0], ((const global float4 *)from)[1]);
#else
    return *(const global floats_t *)from;
#endif
}

INLINE halves_t read_halves(const global ushort *from) {
#if GROUP_SIZE == 1
    return PASTE(vload, CHUNK)(0, from);
#elif CHUNK == 8
    // NVIDIA's compiler splits a load of eight shorts into several, but keeps four words as one.
    return as_ushort8(*(const global uint4 *)from);
#else
    return *(const global halves_t *)from;
#endif
}

// Loads the chunk at `from` if it is `inside` the matrix. Otherwise the chunk is zeros, and `from`
// is not read.
INLINE void chunk_load(Chunk *chunk, int factor, Input from, bool inside) {
    switch (LOADER_OF(factor)) {
#if READS_FLOATS
    case LOADER_F32: chunk->floats = inside ? read_floats((const global float *)from) : (floats_t)0; break;
#endif
#if READS_HALVES
    case LOADER_F16:
    case LOADER_BF16: chunk->halves = inside ? read_halves((const global ushort *)from) : (halves_t)0; break;
#endif
    }
}

INLINE floats_t widen_f16(halves_t bits) { return PASTE(vload_half, CHUNK)(0, (const private half *)&bits); }
INLINE floats_t widen_bf16(halves_t bits) { return PASTE(as_float, CHUNK)(PASTE(convert_uint, CHUNK)(bits) << 16); }

// The chunk's values, for plain multiply-adds.
INLINE floats_t chunk_as_floats(const Chunk *chunk, int factor) {
    floats_t values = 0.0f;
    switch (LOADER_OF(factor)) {
#if READS_FLOATS
    case LOADER_F32: values = chunk->floats; break;
#endif
#if READS_HALVES
    case LOADER_F16: values = widen_f16(chunk->halves); break;
    case LOADER_BF16: values = widen_bf16(chunk->halves); break;
#endif
    }
    return values;
}

#if READS_HALVES
// The chunk's values, for a matrix instruction. The host uses one only on factors that have the
// instruction's own 16-bit type.
INLINE halves_t chunk_as_halves(const Chunk *chunk, int factor) { return chunk->halves; }
#endif
