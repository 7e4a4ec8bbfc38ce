// Each work-item takes a piece of the innermost loop: one vector on a GPU, a long run on a CPU.
// Operand 0 is the destination.
//
// Settings: TYPE_0 to TYPE_3, and PIECE in elements.

typedef struct {
    Loops outer;
    ulong length, strides[MAX_OPERANDS];
    uint pieces, items;
    Formula formula;
} Vector;

#define READ(name, operand) \
    load_lanes(TYPE_##operand, START(name), row.of[operand] + at * p.strides[operand], p.strides[operand], count)

VECTOR_KERNEL void pointwise(OUTPUT(dst), INPUT_PARAMETERS, Vector p) {
    uint item = get_global_id(0);
    if (item >= p.items) return;
    uint row_index = p.outer.levels > 0 ? item / p.pieces : 0;
    Offsets row = loop_offsets(&p.outer, row_index);
    ulong at = (ulong)(item - row_index * p.pieces) * PIECE, end = min(at + PIECE, p.length);
    do {
        uint count = lanes_in(end - at);
        vec x = COMPUTE(p.formula, READ);
        store_lanes(TYPE_0, START(dst), row.of[0] + at * p.strides[0], p.strides[0], count, x);
        at += WIDTH;
    } while (PIECE > WIDTH && at < end);
}
