// The shared main loop's tiles, and the map of its files. Needs integers.cl, group.cl and loaders.cl.
//
// A work-group computes TILE_M x TILE_N results. Each step along k copies a TILE_M x TILE_K tile of
// A and a TILE_K x TILE_N tile of B to shared memory, and multiplies them. A pair of tiles is a
// stage, and there is room for STAGES, so that later steps load while this one multiplies.
//
//   loaders.cl     reads a chunk of a factor, and converts it
//   packets*.cl    the same for quantised weights
//   families/*.cl  a tile's layout in shared memory, and the instruction that multiplies
//   cursor.cl      finds a work-item's chunks in a matrix, or in a convolution's source
//   tile_copy.cl   copies a tile to local memory, on a GPU, perhaps through async_copy.cl
//   pipeline*.cl   the loop over k, `multiply`
//   output.cl      bias, post-ops and the store
//   share.cl       which tile a work-group has
//   gemm.cl        the kernel
//
// A family that uses this loop defines:
//
//   MATRIX_INSTRUCTION   1 if tiles hold 16-bit values for a matrix instruction, 0 if they hold floats
//   tile_t, TILE_SIZE    a tile's element, and how many of them it takes, padding included
//   tile_index           where element (outer, k) lies in a tile
//   tile_keeps_chunks    whether a chunk's elements stay neighbours there, so that one store does
//   Sums                 a work-item's accumulators: its register tile
//   sums_clear           zeroes them
//   sums_write_rows      writes some of the tile's rows to the slab (see below)
//   sums_scale_rows      multiplies each row by a factor, for attention's tiled.cl
//   Slice, slice_read    on a GPU: the registers that hold SLICE_K values of k from both tiles
//   sums_add             on a GPU: adds a slice's product to the sums
//   sums_carry           on a CPU: ends a run of a long sum (see runs.rs)
//   CARRY_IN_REGISTERS   on a GPU, optionally: 1 if the registers have room for such a sum

// Describes one factor's tile. It is always a constant, so it costs nothing after inlining.
typedef struct {
    int outer;    // rows of A, or columns of B
    int depth;    // extent along k
    int along_k;  // whether k is the contiguous axis in global memory
    int factor;   // FACTOR_A, FACTOR_B or FACTOR_SECOND_B
} Tile;

INLINE Tile tile_of(int outer, int depth, int along_k, int factor) {
    Tile tile = {outer, depth, along_k, factor};
    return tile;
}

#define IS_B(tile) ((tile).factor != FACTOR_A)
#define IS_QUANTIZED(tile) (QUANTIZED && IS_B(tile))

// A line is a row or a column of the tile, whichever is contiguous in global memory.
INLINE int tile_lines(Tile tile) { return tile.along_k ? tile.outer : tile.depth; }
INLINE int tile_line_length(Tile tile) { return tile.along_k ? tile.depth : tile.outer; }

#define A_TILE tile_of(TILE_M, TILE_K, A_ALONG_K, FACTOR_A)
#define B_TILE tile_of(TILE_N, TILE_K, B_ALONG_K, FACTOR_B)

// A long sum has a second set of accumulators, `carried`, into which `multiply` carries each run.
// These two go before its first `multiply` and after its last, which leaves the result in `sums`.
#define BEGIN_SUMS(sums, carried, extent)        \
    do {                                         \
        sums_clear(&sums, extent);               \
        if (RUN_K) sums_clear(&carried, extent); \
    } while (0)
#define END_SUMS(sums, carried, extent) \
    if (RUN_K) sums_carry(&carried, &sums, extent), sums = carried

// Each family spreads the sums over registers in its own way. So finished sums are written to the
// slab, a row-major array of floats in shared memory, where common code can read them. Its rows
// are padded, so that a column does not fall into one memory bank or cache set.
#define SLAB_PITCH (TILE_N + (GROUP_SIZE == 1 ? 16 : MATRIX_INSTRUCTION ? 8 : 4))

INLINE vec slab_read(const SHARED float *from) {
#if WIDTH == 8 && GROUP_SIZE > 1
    // The slab is only sure to be aligned to four floats.
    return (vec)(((const SHARED float4 *)from)[0], ((const SHARED float4 *)from)[1]);
#else
    return *(const SHARED vec *)from;
#endif
}
