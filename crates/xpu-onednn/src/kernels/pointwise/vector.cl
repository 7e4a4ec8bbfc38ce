// The fast pointwise kernel. A row is one run of the innermost loop, and each work-item takes one
// piece of a row: a single vector on a GPU, a long run on a CPU. Operand 0 is the destination.
//
// Defines: those of types.cl and formula.cl; TYPE_0 to TYPE_3, the operands' types; and PIECE, the
// elements in a piece.

typedef struct {
    Loops outer;
    // A row's length, and each operand's stride along it.
    ulong length, strides[MAX_OPERANDS];
    // The pieces in a row, and in all rows together.
    uint pieces, items;
    FormulaParams formula;
} VectorPointwiseParams;

#define READ(name, operand) \
    load_lanes(TYPE_##operand, START(name), row.of[operand] + at * p.strides[operand], p.strides[operand], count)

VECTOR_KERNEL void pointwise(OUTPUT(dst), INPUT_PARAMETERS, VectorPointwiseParams p) {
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
