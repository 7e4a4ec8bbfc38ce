// A copy whose source is dense along "x" and whose destination is dense along "y". A work-group
// passes a square tile through local memory, so that both sides see whole cache lines.
//
// Settings: TYPE_0 (destination), TYPE_1 (source), TILE, and GROUP, which divides TILE * SPAN.

#define SPAN (TILE / WIDTH)
#define STEPS (TILE * SPAN / GROUP)

typedef struct {
    Loops outer;
    ulong src_y_stride, dst_x_stride;
    uint x_size, y_size, x_tiles, y_tiles;
} Transpose;

VECTOR_KERNEL void transpose(OUTPUT(dst), INPUT(src), Transpose p) {
    // The odd row length spreads a column over the banks.
    local float tile[TILE][TILE + 1];
    uint group = get_group_id(0), id = get_local_id(0);
    uint y0 = group % p.y_tiles * TILE, x0 = group / p.y_tiles % p.x_tiles * TILE;
    uint width = min(p.x_size - x0, (uint)TILE), height = min(p.y_size - y0, (uint)TILE);
    Offsets matrix = loop_offsets(&p.outer, group / p.y_tiles / p.x_tiles);
    ulong from = matrix.of[1] + y0 * p.src_y_stride + x0, to = matrix.of[0] + x0 * p.dst_x_stride + y0;

    if (!WIDE_ITEMS && width == TILE && height == TILE && p.src_y_stride % WIDTH == 0
        && is_vector_aligned(TYPE_1, START(src), from)) {
        // With no branch between them, all of a work-item's loads are in flight together.
        vec held[STEPS];
        UNROLL for (uint step = 0; step < STEPS; step++) {
            uint y = (step * GROUP + id) / SPAN, x = (step * GROUP + id) % SPAN * WIDTH;
            held[step] = load_vector(TYPE_1, START(src), from + y * p.src_y_stride + x);
        }
        UNROLL for (uint step = 0; step < STEPS; step++)
            VEC(vstore)(held[step], (step * GROUP + id) % SPAN, tile[(step * GROUP + id) / SPAN]);
    } else {
        for (uint slot = id; slot < TILE * SPAN; slot += GROUP) {
            uint y = slot / SPAN, x = slot % SPAN * WIDTH;
            vec part = 0.0f;
            if (y < height && x < width)
                part = load_lanes(TYPE_1, START(src), from + y * p.src_y_stride + x, 1, lanes_in(width - x));
            VEC(vstore)(part, 0, &tile[y][x]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint slot = id; slot < TILE * SPAN; slot += GROUP) {
        uint x = slot / SPAN, y = slot % SPAN * WIDTH;
        if (x < width && y < height) {
            Lanes column;
            UNROLL for (uint lane = 0; lane < WIDTH; lane++) column.each[lane] = tile[y + lane][x];
            ulong at = to + x * p.dst_x_stride + y;
            store_lanes(TYPE_0, START(dst), at, 1, lanes_in(height - y), column.all);
        }
    }
}
