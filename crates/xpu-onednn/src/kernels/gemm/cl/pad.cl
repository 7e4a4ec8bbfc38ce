// Copies lines to a dense tensor, and pads each with zeros to a whole number of chunks. A work-item
// writes one chunk, of WIDTH elements. Needs loops.cl.

// Mirrors `Pad`. Operand 0 of the loops is the destination.
typedef struct {
    Loops lines;
    ulong length, stride;
    uint chunks_per_line, items;
} Pad;

VECTOR_KERNEL void pad(INPUT(src), OUTPUT(dst), Pad p) {
    uint item = get_global_id(0), line = item / p.chunks_per_line;
    if (item >= p.items) return;
    Offsets start = loop_offsets(&p.lines, line);
    ulong at = (ulong)(item - line * p.chunks_per_line) * WIDTH;
    uint count = lanes_in(p.length - at);
    vec x = load_lanes(SRC_TYPE, START(src), start.of[1] + at * p.stride, p.stride, count);
    store_vector(DST_TYPE, START(dst), start.of[0] + at, first_lanes(x, count, 0.0f));
}
