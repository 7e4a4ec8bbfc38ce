// The general pointwise kernel, for any layouts and types. A work-item computes one element at a
// time. Operand 0 is the destination.
//
// Defines: those of formula.cl; PACKED, whether any operand has 4-bit elements; and WRITES_PAIRS,
// whether the destination has. A work-item then computes the two elements of a byte.

typedef struct {
    Shape shape;
    // The destination's index along `shifted_axis` is the inputs' plus `shift`, for concatenation.
    ulong shifted_axis, shift;
    FormulaParams formula;
    Layout layouts[1 + INPUTS];
} GeneralPointwiseParams;

#if PACKED
#define READ(name, operand) load_any(p.layouts[operand].type, START(name), offsets[operand])
#else
#define READ(name, operand) load(p.layouts[operand].type, START(name), offsets[operand])
#endif
#define ELEMENTS (WRITES_PAIRS ? 2 : 1)

kernel void pointwise(OUTPUT(dst), INPUT_PARAMETERS, GeneralPointwiseParams p) {
    FOR_EACH_ITEM(item, p.shape.count / ELEMENTS) {
        float x[ELEMENTS];
        ulong dst_at;
        UNROLL for (uint element = 0; element < ELEMENTS; element++) {
            ulong rest = item * ELEMENTS + element, offsets[4] = {0, 0, 0, 0};
            for (uint axis = p.shape.rank; axis-- > 0;) {
                ulong at = peel(&rest, p.shape.dims[axis]);
                offsets[0] += axis_offset(&p.layouts[0], axis, axis == p.shifted_axis ? at + p.shift : at);
                UNROLL for (uint operand = 1; operand <= INPUTS; operand++)
                    offsets[operand] += axis_offset(&p.layouts[operand], axis, at);
            }
            x[element] = COMPUTE(p.formula, READ), dst_at = offsets[0];
        }
        if (WRITES_PAIRS) store_pair(p.layouts[0].type, START(dst), dst_at / 2, x[0], x[ELEMENTS - 1]);
        else store(p.layouts[0].type, START(dst), dst_at, x[0]);
    }
}
