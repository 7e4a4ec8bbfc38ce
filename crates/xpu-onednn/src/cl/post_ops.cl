// Applies a chain of post-ops to a kernel's results. `Epilogue` is the host's side.
// Needs types.cl and maths.cl.
//
//     kernel void k(INPUT(a), OUTPUT(dst), Params p POST_OP_PARAMETERS) {
//         vec old = POST_OPS_READ_DST ? load_lanes(DST_TYPE, ...) : 0.0f;
//         APPLY_POST_OPS(x, old, i, j, k, 2, count);
//
// (i, j, k) are the coordinates of x's first lane, such as (batch, row, column). Its `count` lanes
// run along the coordinate `lane_axis`: 2 above, for columns. To pass the chain to a function,
// declare it with POST_OP_PARAMETERS and call it with POST_OP_ARGUMENTS. Both start with their own
// comma.
//
// Defines, from `Epilogue::define`:
// - POST_OPS(ELTWISE, BINARY, SUM): the chain as an X macro, such as `ELTWISE(0, 2) SUM(1)` for
//   tanh and a sum. It is expanded three times below: into parameters, arguments and statements.
// - POST_OPS_READ_DST: whether the chain has a sum, and so needs `old`.

typedef struct { float alpha, beta; } PostOpFactors;
typedef struct { ulong along[3]; } PostOpStrides;

#define ELTWISE_PARAMETERS(n, op) , PostOpFactors post##n
#define BINARY_PARAMETERS(n, op, type) , INPUT(post##n), PostOpStrides post##n
#define SUM_PARAMETERS(n) , float post##n
#define POST_OP_PARAMETERS POST_OPS(ELTWISE_PARAMETERS, BINARY_PARAMETERS, SUM_PARAMETERS)

#define ELTWISE_ARGUMENTS(n, op) , post##n
#define BINARY_ARGUMENTS(n, op, type) , post##n##_base, post##n##_offset, post##n
#define SUM_ARGUMENTS(n) , post##n
#define POST_OP_ARGUMENTS POST_OPS(ELTWISE_ARGUMENTS, BINARY_ARGUMENTS, SUM_ARGUMENTS)

#define ELTWISE_STEP(n, op) x = eltwise(op, x, post##n.alpha, post##n.beta);
#define BINARY_STEP(n, op, type)                                                                 \
    x = binary(op, x, load_lanes(type, START(post##n),                                           \
                                 i * post##n.along[0] + j * post##n.along[1] + k * post##n.along[2], \
                                 post##n.along[lane_axis], count));
#define SUM_STEP(n) x += post##n * old;

INLINE vec post_ops(vec x, vec old, ulong i, ulong j, ulong k, uint lane_axis, uint count POST_OP_PARAMETERS) {
    POST_OPS(ELTWISE_STEP, BINARY_STEP, SUM_STEP)
    return x;
}

#define APPLY_POST_OPS(x, old, i, j, k, lane_axis, count) \
    ((x) = post_ops(x, old, i, j, k, lane_axis, count POST_OP_ARGUMENTS))
