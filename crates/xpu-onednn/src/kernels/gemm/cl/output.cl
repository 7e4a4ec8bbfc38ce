// The end of every fast matmul and convolution: post-ops (the bias is the first) and the store.
// Needs post_ops.cl and integers.cl.

#define BATCH_LEVELS 3

// Mirrors `Geometry`. Strides are in elements. A convolution's batches are its groups.
typedef struct {
    long a_pitch, b_pitch;
    long a_batch[BATCH_LEVELS], b_batch[BATCH_LEVELS], dst_batch[BATCH_LEVELS];
    long dst_row, dst_column, dst_image, dst_split;
    int m, n, k, split_k;
    int tile_m, tile_n;
    Divisor batch[BATCH_LEVELS - 1], splits, pixels;
} Geometry;

INLINE long batch_offset(const Geometry *geometry, const long *strides, uint batch) {
    long offset = 0;
    UNROLL for (int level = 0; level < BATCH_LEVELS - 1; level++)
        offset += take_remainder(&batch, geometry->batch[level]) * strides[level];
    return offset + batch * strides[BATCH_LEVELS - 1];
}

// Finishes `count` results that run along a row. `start` is where their batch begins in `dst`.
INLINE void finish(vec x, uint count, const Geometry *geometry, Output dst, long start, uint batch,
                   uint row, uint column POST_OP_PARAMETERS) {
#if WINDOWS
    uint image = row;
    row = take_remainder(&image, geometry->pixels);
    start += image * geometry->dst_image;
#endif
    long step = DST_VECTORS ? 1 : geometry->dst_column, at = start + row * geometry->dst_row + column * step;
    if (DST_VECTORS) count = WIDTH;
    vec old = POST_OPS_READ_DST ? load_lanes(DST_TYPE, dst, at, step, count) : (vec)0.0f;
#if WINDOWS
    APPLY_POST_OPS(x, old, image, batch * geometry->n + column, row, 1, count);
#elif TRANSPOSED
    APPLY_POST_OPS(x, old, batch, column, row, 1, count);
#else
    APPLY_POST_OPS(x, old, batch, row, column, 2, count);
#endif
#if defined(PTX_TYPE) && DST_VECTORS && WIDTH == 8
    // One instruction rounds two values. This width means that the types are the same.
    *(global uint4 *)((global ushort *)dst + at) = (uint4)(narrow_pair(x.s0, x.s1), narrow_pair(x.s2, x.s3),
                                                           narrow_pair(x.s4, x.s5), narrow_pair(x.s6, x.s7));
#else
    if (DST_VECTORS) store_vector(DST_TYPE, dst, at, x);
    else store_lanes(DST_TYPE, dst, at, step, count, x);
#endif
}
