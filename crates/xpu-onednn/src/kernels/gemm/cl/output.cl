// The end of every fast matmul and convolution: post-ops (the bias is the first) and the store.
// Needs post_ops.cl and integers.cl.

// Mirrors `Geometry` of geometry.rs, which describes the fields.
typedef struct {
    long a_pitch, b_pitch;
    long a_batch[BATCH_LEVELS], b_batch[BATCH_LEVELS], dst_batch[BATCH_LEVELS];
    long dst_row, dst_column, dst_image, dst_split;
    int m, n, k, k_per_split;
    int tile_m, tile_n;
    uint batches, shares;
    Divisor batch[BATCH_LEVELS - 1], splits, pixels;
} Geometry;

// The element at which batch number `batch` starts, in the operand that has these batch strides.
INLINE long batch_offset(const Geometry *geometry, const long *strides, uint batch) {
    long offset = 0;
    UNROLL for (int level = 0; level < BATCH_LEVELS - 1; level++)
        offset += take_remainder(&batch, geometry->batch[level]) * strides[level];
    return offset + batch * strides[BATCH_LEVELS - 1];
}

// Where a result goes in `dst`, and its three coordinates for the post-ops.
typedef struct {
    long at;
    uint i, j, k;
} Spot;

// The coordinates that a product's rows and columns run along.
#define COLUMN_AXIS (WINDOWS || TRANSPOSED ? 1 : 2)
#define ROW_AXIS (3 - COLUMN_AXIS)

#ifndef DST_ALONG_M
#define DST_ALONG_M 0
#endif

// `start` is where the batch begins in `dst`.
INLINE Spot spot_of(const Geometry *geometry, long start, uint batch, uint row, uint column) {
#if WINDOWS
    // A convolution's rows are the pixels of all images, and its batches are its groups of channels.
    uint image = row;
    row = take_remainder(&image, geometry->pixels);
    Spot spot = {start + image * geometry->dst_image, image, batch * geometry->n + column, row};
#else
    Spot spot = {start, batch, TRANSPOSED ? column : row, TRANSPOSED ? row : column};
#endif
    spot.at += row * geometry->dst_row + column * (DST_VECTORS && !DST_ALONG_M ? 1 : geometry->dst_column);
    return spot;
}

#if defined(HAS_NARROW_PAIR) && WIDTH == 8
// Rounds to the factors' type, two values at once.
INLINE uint4 narrow_vector(vec x) {
    return (uint4)(narrow_pair(x.s0, x.s1), narrow_pair(x.s2, x.s3), narrow_pair(x.s4, x.s5), narrow_pair(x.s6, x.s7));
}
#endif

// Applies the post-ops to `count` neighbours in a row, and stores them. DST_VECTORS promises that they
// are WIDTH contiguous, aligned elements.
INLINE void store_results(vec x, uint count, const Geometry *geometry, Output dst, long start, uint batch,
                          uint row, uint column POST_OP_PARAMETERS) {
    Spot spot = spot_of(geometry, start, batch, row, column);
    long step = DST_VECTORS ? 1 : geometry->dst_column, at = spot.at;
    if (DST_VECTORS) count = WIDTH;
    vec old = POST_OPS_READ_DST ? load_lanes(DST_TYPE, dst, at, step, count) : (vec)0.0f;
    APPLY_POST_OPS(x, old, spot.i, spot.j, spot.k, COLUMN_AXIS, count);
#if defined(HAS_NARROW_PAIR) && DST_VECTORS && WIDTH == 8
    // Kernels that store through this function get a width of 8 only if `dst` has the factors' type.
    *(global uint4 *)((global ushort *)dst + at) = narrow_vector(x);
#else
    if (DST_VECTORS) store_vector(DST_TYPE, dst, at, x);
    else store_lanes(DST_TYPE, dst, at, step, count, x);
#endif
}
