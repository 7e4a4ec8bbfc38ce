// Copies lines to a dense tensor, and pads each with zeros to a whole number of chunks. A work-item
// writes WIDTH elements. Needs loops.cl.

// Mirrors `Pad`. Operand 0 of the loops is the destination.
typedef struct {
    Loops lines;
    ulong length, stride;
    uint vectors_per_line, items;
} Pad;

VECTOR_KERNEL void pad(INPUT(src), OUTPUT(dst), Pad p) {
    uint item = get_global_id(0), line = item / p.vectors_per_line;
    if (item >= p.items) return;
    Offsets start = loop_offsets(&p.lines, line);
    ulong at = (ulong)(item - line * p.vectors_per_line) * WIDTH;
    vec x = 0.0f;
    if (at < p.length) {
        uint count = lanes_in(p.length - at);
        x = first_lanes(load_lanes(SRC_TYPE, START(src), start.of[1] + at * p.stride, p.stride, count), count, 0.0f);
    }
    store_vector(DST_TYPE, START(dst), start.of[0] + at, x);
}
