// What every tiled kernel shares. A work-group multiplies a TILE_M x k panel of A by a
// k x TILE_N panel of B, TILE_K deep at a time, through STAGES buffers. Needs integers.cl.
//
//   product_*.cl   the inner product: a tile's layout, and the instruction that multiplies
//   source.cl      finds chunks of CHUNK elements in a matrix, or in a convolution's source
//   loader.cl      moves them to local memory
//   pipeline*.cl   overlaps loading and multiplying
//   output.cl      bias, post-ops and the store
//
// A product defines tile_t, TILE_SIZE, tile_index, tile_keeps_chunks, Sums and the sums_* functions.
// On a GPU it also defines a Slice, the registers that hold SLICE_K of both tiles.

#define GROUP_KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))

// A lone work-item shares nothing, and private memory has no 32 KiB limit on a CPU.
#if GROUP_SIZE == 1
#define SHARED
#define ITEM 0
#define group_barrier()
#else
#define SHARED local
#define ITEM ((int)get_local_id(0))
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#endif

// Both factors have one type. A chunk is the unit of loading: aligned, and wholly inside or
// outside its matrix.
#define floats_t PASTE(float, CHUNK)
#define load_floats PASTE(vload, CHUNK)
#define store_floats PASTE(vstore, CHUNK)
#if INPUT_F32
typedef float input_t;
typedef floats_t chunk_t;
#else
typedef ushort input_t;
typedef PASTE(ushort, CHUNK) chunk_t;
#endif

INLINE floats_t widen(chunk_t chunk) {
#if INPUT_F32
    return chunk;
#elif INPUT_BF16
    return PASTE(as_float, CHUNK)(PASTE(convert_uint, CHUNK)(chunk) << 16);
#else
    return PASTE(vload_half, CHUNK)(0, (const private half *)&chunk);
#endif
}

INLINE chunk_t load_chunk(const global input_t *from) {
#if GROUP_SIZE == 1
    // A CPU's chunks need not be aligned.
    return PASTE(vload, CHUNK)(0, from);
#elif !INPUT_F32 && CHUNK == 8
    // NVIDIA's compiler splits a load of eight shorts, but not one of four words.
    return as_ushort8(*(const global uint4 *)from);
#else
    return *(const global chunk_t *)from;
#endif
}

// One factor's tile. Always a constant, so that inlining leaves no trace of it.
typedef struct {
    int outer;    // rows of A, or columns of B
    int depth;    // extent along k
    int along_k;  // whether k is the contiguous axis in global memory
    int is_b;
} Tile;

INLINE Tile tile_of(int outer, int depth, int along_k, int is_b) {
    Tile tile = {outer, depth, along_k, is_b};
    return tile;
}

// A line runs along the contiguous axis.
INLINE int tile_lines(Tile tile) { return tile.along_k ? tile.outer : tile.depth; }
INLINE int tile_line_length(Tile tile) { return tile.along_k ? tile.depth : tile.outer; }

#define A_TILE tile_of(TILE_M, TILE_K, A_ALONG_K, 0)
#define B_TILE tile_of(TILE_N, TILE_K, B_ALONG_K, 1)

// Finished sums pass through a slab of floats with this row pitch.
#define SLAB_PITCH (TILE_N + (GROUP_SIZE == 1 ? 16 : MATRIX_INSTRUCTION ? 8 : 4))

INLINE vec slab_read(const SHARED float *from) {
#if WIDTH == 8 && GROUP_SIZE > 1
    // Rows are aligned only to four floats.
    return (vec)(((const SHARED float4 *)from)[0], ((const SHARED float4 *)from)[1]);
#else
    return *(const SHARED vec *)from;
#endif
}
