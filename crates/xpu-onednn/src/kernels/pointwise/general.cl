// The general pointwise kernel, for any layouts and types. A work-item computes one element at a
// time. Operand 0 is the destination.
//
// Defines: those of formula.cl.

typedef struct {
    Shape shape;
    // The destination's index along `shifted_axis` is the inputs' plus `shift`, for concatenation.
    ulong shifted_axis, shift;
    FormulaParams formula;
    Layout layouts[1 + INPUTS];
} GeneralPointwiseParams;

#define READ(name, operand) load(p.layouts[operand].type, START(name), offsets[operand])

kernel void pointwise(OUTPUT(dst), INPUT_PARAMETERS, GeneralPointwiseParams p) {
    FOR_EACH_ITEM(item, p.shape.count) {
        ulong rest = item, offsets[4] = {0, 0, 0, 0};
        for (uint axis = p.shape.rank; axis-- > 0;) {
            ulong at = peel(&rest, p.shape.dims[axis]);
            offsets[0] += axis_offset(&p.layouts[0], axis, axis == p.shifted_axis ? at + p.shift : at);
            UNROLL for (uint operand = 1; operand <= INPUTS; operand++)
                offsets[operand] += axis_offset(&p.layouts[operand], axis, at);
        }
        store(p.layouts[0].type, START(dst), offsets[0], COMPUTE(p.formula, READ));
    }
}
