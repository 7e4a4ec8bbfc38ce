// Access to the rows of a tensor, for kernels that reduce a row and then rewrite it. The same
// kernel text serves every mode:
//
// - GENERAL: any layout and type, a work-item per row, an element at a time.
// - Otherwise SRC_TYPE and DST_TYPE are fixed, and a row is cut into chunks of one `vec`:
//   - with TEAMS, neighbouring work-items share a row; without, each has its own;
//   - with HELD, a work-item keeps its (at most HELD) chunks in registers, so that memory is read
//     once; without, every pass reads the row again.
//
// With TEAMS there is a second, leaner kernel for rows that are "whole": dense, aligned, and a
// multiple of WIDTH long. Both are in one program, so that a new length needs no build.

// The two must give the same bits, and NVIDIA's compiler would contract each in its own way.
#pragma OPENCL FP_CONTRACT OFF

#if GENERAL

typedef ulong Position;
typedef struct {
    // The other axes. The row's is the one after them.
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
    uint length, count, team_log2, unused;
} Rows;

#define FOR_EACH_ROW(index, rows) uint index = get_global_id(0) >> (rows).team_log2;

#endif

typedef struct {
    const Rows *rows;
    Input src;
    Output dst;
    // 0 past the last row: such a work-item still takes part in its group's barriers.
    Position length;
    // How many chunks this work-item has.
    Position chunks;
    uint team, member;
    bool whole;
    // What the lanes past the row's end hold.
    float filler;
#if HELD
    vec held[HELD];
#endif
} Row;

// The position in the row of this work-item's chunk.
INLINE Position position(const Row *row, Position chunk) { return (chunk * row->team + row->member) * WIDTH; }

INLINE bool exists(const Row *row, Position chunk) { return chunk < row->chunks; }

// `x` in the lanes that are inside the row, and `other` in the rest.
INLINE vec inside(const Row *row, Position chunk, vec x, float other) {
    if (!exists(row, chunk)) return other;
    return row->whole ? x : first_lanes(x, lanes_in(row->length - position(row, chunk)), other);
}

// An existing chunk of anything as long as the row.
INLINE vec load_chunk(const Row *row, Position chunk, int type, Input p, ulong stride) {
    Position at = position(row, chunk);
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

INLINE vec fetch(const Row *row, Position chunk) {
#if GENERAL
    return load(row->rows->src.type, row->src, axis_offset(&row->rows->src, row->rows->outer.rank, chunk));
#else
    // In place of a chunk past the end, a whole row's work-item loads its first again, which it has. No branch
    // then separates its loads, and all are in flight together.
    if (!row->whole && !exists(row, chunk)) return row->filler;
    vec x = load_chunk(row, exists(row, chunk) ? chunk : 0, SRC_TYPE, row->src, row->rows->src_stride);
    return inside(row, chunk, x, row->filler);
#endif
}

INLINE vec get(const Row *row, Position chunk) {
#if HELD
    return row->held[chunk];
#else
    return fetch(row, chunk);
#endif
}

// Stores an existing chunk.
INLINE void put(const Row *row, Position chunk, vec x) {
    Position at = position(row, chunk);
#if GENERAL
    store(row->rows->dst.type, row->dst, axis_offset(&row->rows->dst, row->rows->outer.rank, at), x);
#else
    ulong stride = row->rows->dst_stride;
    if (row->whole) store_vector(DST_TYPE, row->dst, at, x);
    else store_lanes(DST_TYPE, row->dst, at * stride, stride, lanes_in(row->length - at), x);
#endif
}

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
        FOR_EACH_CHUNK(chunk, *row) row->held[chunk] = fetch(row, chunk);
    } else {
        FOR_EACH_CHUNK(chunk, *row) row->held[chunk] = 0.0f;
    }
#endif
}

// A work-item that holds its chunks has too few to need compensation.
INLINE void add(Sum *sum, vec x) {
#if HELD
    sum->total += x;
#else
    add_compensated(sum, x);
#endif
}

// REDUCE_ROW combines a row's lanes. `number` counts a kernel's reductions from 0.
#if TEAMS
#define ROW_KERNEL TEAM_KERNEL
#define REDUCE_ROW(number, op, row, x) \
    reduce_team_once(op, reduce_lanes(op, x), (row).team, exchange + (number) * EXCHANGE_SIZE)
#else
#define ROW_KERNEL VECTOR_KERNEL
#define REDUCE_ROW(number, op, row, x) reduce_lanes(op, x)
#endif

// Declares the kernels, from the macros ROW_PARAMETERS and ROW_CALL(whole, exchange).
#define ONE_ROW_KERNEL(name, whole)              \
    ROW_KERNEL void name(ROW_PARAMETERS) {       \
        local float exchange[3 * EXCHANGE_SIZE]; \
        ROW_CALL(whole, exchange);               \
    }
#if TEAMS
#define ROW_KERNELS(name) ONE_ROW_KERNEL(name, false) ONE_ROW_KERNEL(name##_whole, true)
#else
#define ROW_KERNELS(name) ONE_ROW_KERNEL(name, false)
#endif
