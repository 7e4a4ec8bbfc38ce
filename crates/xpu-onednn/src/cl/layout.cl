// Finds an element's offset in any layout, blocked or strided, in 64 bits. This is the slow,
// general way; fast kernels use loops.cl. Needs types.cl.
//
// Defines:
// - UNROLLED_BLOCKS, which may be left out: no layout has more blocks than this, and the loop over
//   them is unrolled, so that every index into a `Layout`'s blocks is a constant.

#define MAX_RANK 12
#define MAX_BLOCKS 8

// Mirrors `cl::Shape`.
typedef struct {
    ulong dims[MAX_RANK];
    ulong count;
    ulong rank;
} Shape;

// Mirrors `cl::Layout`. Blocks run inner to outer.
typedef struct {
    ulong strides[MAX_RANK];
    ushort block_sizes[MAX_BLOCKS];
    uchar block_axes[MAX_BLOCKS];
    uint blocks;
    int type;
} Layout;

// Takes the innermost coordinate off a flat index: returns `*index % size`, and divides `*index` by
// `size`. With rows of 10, 37 gives column 7 and becomes row 3. 64-bit division is slow, so it is
// used only if a value needs it.
INLINE ulong peel(ulong *index, ulong size) {
    ulong whole = *index;
    *index = (whole | size) >> 32 ? whole / size : (uint)whole / (uint)size;
    return whole - *index * size;
}

// What position `at` along `axis` adds to an element's offset, which is the sum of this over the
// axes.
INLINE ulong axis_offset(const Layout *layout, uint axis, ulong at) {
    ulong offset = 0;
    uint step = 1;
#ifdef UNROLLED_BLOCKS
    UNROLL for (uint block = 0; block < UNROLLED_BLOCKS; block++) {
        if (block >= layout->blocks) continue;
#else
    for (uint block = 0; block < layout->blocks; block++) {
#endif
        if (layout->block_axes[block] == axis) offset += peel(&at, layout->block_sizes[block]) * step;
        step *= layout->block_sizes[block];
    }
    return offset + at * layout->strides[axis];
}

// The offset of the element whose flat, row-major index in `shape` is `index`.
INLINE ulong element_offset(const Layout *layout, const Shape *shape, ulong index) {
    ulong offset = 0;
    for (uint axis = shape->rank; axis-- > 0;)
        offset += axis_offset(layout, axis, peel(&index, shape->dims[axis]));
    return offset;
}
