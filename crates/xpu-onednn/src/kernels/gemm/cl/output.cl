// The end of every fast matmul and convolution: post-ops (the bias is the first) and the store.
// Needs post_ops.cl and integers.cl.

// Mirrors `Geometry` of geometry.rs, which describes the fields.
typedef struct {
    long a_pitch, b_pitch;
    long a_batch[BATCH_LEVELS], b_batch[BATCH_LEVELS], dst_batch[BATCH_LEVELS];
    long dst_row, dst_column, dst_image, dst_split;
    int m, n, k, k_per_split;
    int tile_m, tile_n;
    Divisor batch[BATCH_LEVELS - 1], splits, pixels;
} Geometry;

// The element at which batch number `batch` starts, in the operand that has these batch strides.
INLINE long batch_offset(const Geometry *geometry, const long *strides, uint batch) {
    long offset = 0;
    UNROLL for (int level = 0; level < BATCH_LEVELS - 1; level++)
        offset += take_remainder(&batch, geometry->batch[level]) * strides[level];
    return offset + batch * strides[BATCH_LEVELS - 1];
}

// Applies the post-ops to `count` neighbours in a row, and stores them. `start` is where their batch
// begins in `dst`. DST_VECTORS promises that they are WIDTH contiguous, aligned elements.
INLINE void store_results(vec x, uint count, const Geometry *geometry, Output dst, long start, uint batch,
                          uint row, uint column POST_OP_PARAMETERS) {
#if WINDOWS
    // A convolution's rows are the pixels of all images, and its batches are its groups of channels.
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
#if defined(HAS_NARROW_PAIR) && DST_VECTORS && WIDTH == 8
    // `narrow_pair` rounds two values at once, to the factors' type. The host asks for a width of 8
    // only if the destination has that type too.
    *(global uint4 *)((global ushort *)dst + at) = (uint4)(narrow_pair(x.s0, x.s1), narrow_pair(x.s2, x.s3),
                                                           narrow_pair(x.s4, x.s5), narrow_pair(x.s6, x.s7));
#else
    if (DST_VECTORS) store_vector(DST_TYPE, dst, at, x);
    else store_lanes(DST_TYPE, dst, at, step, count, x);
#endif
}
