// Reads and writes the rows of a tensor, for kernels that reduce a row and then rewrite it. A row
// is cut into chunks of one `vec`. A team of work-items shares it: with a team of 2, one takes the
// even chunks and the other the odd. Needs every header of `cl/` but post_ops.cl.
//
// Defines, from `RowKernel`:
// - GENERAL: any layout and type. Each work-item has a row to itself, and a chunk is one element.
// - SRC_TYPE and DST_TYPE, and those of types.cl: in all other modes.
// - TEAMS, and those of team.cl: a team may have several members. Otherwise it has one.
// - HELD: a work-item keeps its chunks, at most this many, in registers, so that memory is read
//   once. Otherwise every pass reads the row again.
//
// With TEAMS there is a second, faster kernel for rows that are "whole": contiguous, aligned, and a
// multiple of WIDTH long. Both are in one program, so that a new length needs no build.

// A result must not depend on which of the two kernels ran. NVIDIA's compiler would fuse different
// multiplications and additions in each, and so round differently.
#pragma OPENCL FP_CONTRACT OFF

#if GENERAL

typedef ulong Position;
typedef struct {
    // Every axis but the row's. In the layouts, that one comes last, as axis `outer.rank`.
    Shape outer;
    Layout dst, src;
    ulong length;
} Rows;

#define FOR_EACH_ROW(index, rows) FOR_EACH_ITEM(index, (rows).outer.count)

#else

typedef uint Position;
typedef struct {
    Loops outer;
    ulong dst_stride, src_stride;
    // The elements in a row, the number of rows, and the logarithm of a team's size.
    uint length, count, team_log2, unused;
} Rows;

// No loop: the grid has a team for every row.
#define FOR_EACH_ROW(index, rows) uint index = get_global_id(0) >> (rows).team_log2;

#endif

// One work-item's view of its row.
typedef struct {
    const Rows *rows;
    Input src;
    Output dst;
    // 0 for a spare work-item past the last row. It cannot return early, because the whole
    // work-group must reach each barrier.
    Position length;
    // How many chunks this work-item has.
    Position chunks;
    // The team's size, and this work-item's index in it.
    uint team, member;
    bool whole;
    // What lanes past the row's end read as: a value that does not affect the reduction.
    float filler;
#if HELD
    vec held[HELD];
#else
    // What `scale_row` has multiplied the row by.
    float unit;
#endif
} Row;

// Where in the row this work-item's chunk number `chunk` starts.
INLINE Position chunk_start(const Row *row, Position chunk) { return (chunk * row->team + row->member) * WIDTH; }

INLINE bool has_chunk(const Row *row, Position chunk) { return chunk < row->chunks; }

// `x` in the lanes that are inside the row, and `other` in the rest.
INLINE vec mask_to_row(const Row *row, Position chunk, vec x, float other) {
    if (!has_chunk(row, chunk)) return other;
    return row->whole ? x : first_lanes(x, lanes_in(row->length - chunk_start(row, chunk)), other);
}

// Loads a chunk of any array as long as the row, such as a norm's scale. `has_chunk` must hold.
INLINE vec load_chunk(const Row *row, Position chunk, int type, Input p, ulong stride) {
    Position at = chunk_start(row, chunk);
    return row->whole ? load_vector(type, p, at) : load_lanes(type, p, at * stride, stride, lanes_in(row->length - at));
}

#if HELD
#define FOR_EACH_CHUNK(chunk, row) UNROLL for (uint chunk = 0; chunk < HELD; chunk++)
#elif TEAMS
// Unrolled, so that several loads are in flight.
#define FOR_EACH_CHUNK(chunk, row) _Pragma("unroll 4") for (uint chunk = 0; chunk < (row).chunks; chunk++)
#else
#define FOR_EACH_CHUNK(chunk, row) for (Position chunk = 0; chunk < (row).chunks; chunk++)
#endif

// Loads a chunk of the row from memory. Lanes past the row's end get the filler.
INLINE vec load_src_chunk(const Row *row, Position chunk) {
#if GENERAL
    return load(row->rows->src.type, row->src, axis_offset(&row->rows->src, row->rows->outer.rank, chunk));
#else
    // A branch around each load would make it wait for the one before. So for a chunk past the end
    // of a whole row, load chunk 0 instead, which every member has, and discard the value.
    if (!row->whole && !has_chunk(row, chunk)) return row->filler;
    vec x = load_chunk(row, has_chunk(row, chunk) ? chunk : 0, SRC_TYPE, row->src, row->rows->src_stride);
    return mask_to_row(row, chunk, x, row->filler);
#endif
}

// A chunk of the row, from registers if it is held there.
INLINE vec read_chunk(const Row *row, Position chunk) {
#if HELD
    return row->held[chunk];
#else
    return load_src_chunk(row, chunk) * row->unit;
#endif
}

// From now on, `read_chunk` gives the row times `unit`.
INLINE void scale_row(Row *row, float unit) {
#if HELD
    FOR_EACH_CHUNK(chunk, *row) row->held[chunk] *= unit;
#else
    row->unit *= unit;
#endif
}

// Stores a chunk of the result. `has_chunk` must hold.
INLINE void write_chunk(const Row *row, Position chunk, vec x) {
    Position at = chunk_start(row, chunk);
#if GENERAL
    store(row->rows->dst.type, row->dst, axis_offset(&row->rows->dst, row->rows->outer.rank, at), x);
#else
    ulong stride = row->rows->dst_stride;
    if (row->whole) store_vector(DST_TYPE, row->dst, at, x);
    else store_lanes(DST_TYPE, row->dst, at * stride, stride, lanes_in(row->length - at), x);
#endif
}

// Points `row` at row number `index`. With HELD, it also loads this work-item's chunks.
INLINE void open_row(Row *row, const Rows *rows, Position index, Input src, Output dst, bool whole, float filler) {
    row->rows = rows;
    row->whole = whole;
    row->filler = filler;
#if TEAMS
    row->team = 1u << rows->team_log2;
    row->member = get_local_id(0) & (row->team - 1);
#else
    row->team = 1;
    row->member = 0;
#endif
#if GENERAL
    row->chunks = row->length = rows->length;
    row->src = src + element_offset(&rows->src, &rows->outer, index) * size_of(rows->src.type);
    row->dst = dst + element_offset(&rows->dst, &rows->outer, index) * size_of(rows->dst.type);
#else
    Offsets offsets = loop_offsets(&rows->outer, min(index, rows->count - 1));
    row->length = index < rows->count ? rows->length : 0;
    row->chunks = ((row->length + WIDTH - 1) / WIDTH + row->team - 1 - row->member) >> rows->team_log2;
    row->dst = dst + offsets.of[0] * size_of(DST_TYPE);
    row->src = src + offsets.of[1] * size_of(SRC_TYPE);
#endif
#if HELD
    if (row->length > 0) {
        FOR_EACH_CHUNK(chunk, *row) row->held[chunk] = load_src_chunk(row, chunk);
    } else {
        FOR_EACH_CHUNK(chunk, *row) row->held[chunk] = 0.0f;
    }
#else
    row->unit = 1.0f;
#endif
}

// With HELD a work-item adds only a few terms, so a plain sum is as accurate as Kahan's.
INLINE void add_to_sum(Sum *sum, vec x) {
#if HELD
    sum->total += x;
#else
    add_compensated(sum, x);
#endif
}

// REDUCE_ROW reduces `x` over its lanes and over the team. Give each of a kernel's reductions its
// own `number`, 0 to 3: each then has its own part of `exchange`, which saves a barrier between
// them. A number is free again after a reduction with another.
//
// ANY_ROW is a reduction too. It tells whether `x` holds for this row, or for another whose team
// must take the same branches around reductions.
#if TEAMS
#define ROW_KERNEL TEAM_KERNEL
#define REDUCE_ROW(number, op, row, x) \
    reduce_team_once(op, reduce_lanes(op, x), (row).team, exchange + (number) * EXCHANGE_SIZE)
#define ANY_ROW(number, row, x) any_nearby(x, (row).team, exchange + (number) * EXCHANGE_SIZE)
#else
#define ROW_KERNEL VECTOR_KERNEL
#define REDUCE_ROW(number, op, row, x) reduce_lanes(op, x)
#define ANY_ROW(number, row, x) (x)
#endif

// ROW_KERNELS(name) declares the kernel `name`, and with TEAMS also `name_whole`. First define
// ROW_PARAMETERS as their parameters, and ROW_CALL(whole, exchange) as their body.
#define ONE_ROW_KERNEL(name, whole)              \
    ROW_KERNEL void name(ROW_PARAMETERS) {       \
        local float exchange[4 * EXCHANGE_SIZE]; \
        ROW_CALL(whole, exchange);               \
    }
#if TEAMS
#define ROW_KERNELS(name) ONE_ROW_KERNEL(name, false) ONE_ROW_KERNEL(name##_whole, true)
#else
#define ROW_KERNELS(name) ONE_ROW_KERNEL(name, false)
#endif
