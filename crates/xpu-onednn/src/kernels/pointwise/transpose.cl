// A tiled transpose: a copy whose source is contiguous along one axis, x, and whose destination is
// contiguous along another, y. Each work-group reads one square tile along x into local memory, and
// writes it out along y, so that both reads and writes are coalesced.
//
// Defines: those of types.cl; TYPE_0 and TYPE_1, the types of dst and src; TILE, a tile's side; and
// GROUP, the work-group size, which must divide the number of vectors in a tile.

#define ROW_VECTORS (TILE / WIDTH)
// The vectors that each work-item moves.
#define STEPS (TILE * ROW_VECTORS / GROUP)

typedef struct {
    // The other axes: each iteration is one matrix to transpose.
    Loops outer;
    ulong src_y_stride, dst_x_stride;
    uint x_size, y_size, x_tiles, y_tiles;
} TransposeParams;

VECTOR_KERNEL void transpose(OUTPUT(dst), INPUT(src), TransposeParams p) {
    // The extra element puts each row of a column in another bank, which avoids bank conflicts.
    local float tile[TILE][TILE + 1];
    uint group = get_group_id(0), id = get_local_id(0);
    uint y0 = group % p.y_tiles * TILE, x0 = group / p.y_tiles % p.x_tiles * TILE;
    uint width = min(p.x_size - x0, (uint)TILE), height = min(p.y_size - y0, (uint)TILE);
    Offsets matrix = loop_offsets(&p.outer, group / p.y_tiles / p.x_tiles);
    ulong from = matrix.of[1] + y0 * p.src_y_stride + x0, to = matrix.of[0] + x0 * p.dst_x_stride + y0;

    if (!WIDE_ITEMS && width == TILE && height == TILE && p.src_y_stride % WIDTH == 0
        && is_vector_aligned(TYPE_1, START(src), from)) {
        // A full, aligned tile on a GPU. Issue all loads before the first store, with no branch
        // between them, so that their latencies overlap.
        vec held[STEPS];
        UNROLL for (uint step = 0; step < STEPS; step++) {
            uint y = (step * GROUP + id) / ROW_VECTORS, x = (step * GROUP + id) % ROW_VECTORS * WIDTH;
            held[step] = load_vector(TYPE_1, START(src), from + y * p.src_y_stride + x);
        }
        UNROLL for (uint step = 0; step < STEPS; step++)
            VEC(vstore)(held[step], (step * GROUP + id) % ROW_VECTORS, tile[(step * GROUP + id) / ROW_VECTORS]);
    } else {
        for (uint slot = id; slot < TILE * ROW_VECTORS; slot += GROUP) {
            uint y = slot / ROW_VECTORS, x = slot % ROW_VECTORS * WIDTH;
            vec part = 0.0f;
            if (y < height && x < width)
                part = load_lanes(TYPE_1, START(src), from + y * p.src_y_stride + x, 1, lanes_in(width - x));
            VEC(vstore)(part, 0, &tile[y][x]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint slot = id; slot < TILE * ROW_VECTORS; slot += GROUP) {
        uint x = slot / ROW_VECTORS, y = slot % ROW_VECTORS * WIDTH;
        if (x < width && y < height) {
            Lanes column;
            UNROLL for (uint lane = 0; lane < WIDTH; lane++) column.each[lane] = tile[y + lane][x];
            ulong at = to + x * p.dst_x_stride + y;
            store_lanes(TYPE_0, START(dst), at, 1, lanes_in(height - y), column.all);
        }
    }
}
