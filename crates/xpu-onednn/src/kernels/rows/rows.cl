// Reads and writes the rows of a tensor, for kernels that reduce a row and then rewrite it. A row
// is cut into chunks of one `vec`. A team of work-items shares it: with a team of 2, one takes the
// even chunks and the other the odd. Needs every header of `cl/` but post_ops.cl.
//
// Defines, from `RowKernel`:
// - GENERAL: any layout and type. Each work-item has a row to itself, and a chunk is one element.
// - SRC_TYPE and DST_TYPE, and those of types.cl: in all other modes.
// - TEAMS, SPREAD and those of team.cl: a team may have several members. Otherwise it has one.
// - HELD: a work-item keeps its chunks, at most this many, in registers, so that memory is read
//   once. Otherwise every pass reads the row again.
// - FULL_CHUNKS: the team is a whole LARGE_GROUP, and so many of each member's chunks lie inside the
//   row. Their addresses are then constants apart, and take no registers.
// - IN_PIECES: each row is cut into pieces, and everything here treats a piece as a row.
//
// With TEAMS there is a kernel for each `Form` of row. All are in one program, so that a new length
// needs no build, unless ONLY_FORM names one. That kernel then has no suffix.

enum Form {
    ANY_STRIDE,
    // Contiguous, aligned, and a multiple of WIDTH long, so that a chunk is one access.
    WHOLE,
    // Contiguous, but of another length, and so mostly starting between two vectors. It is accessed
    // an element at a time. The lanes of a chunk lie SPREAD apart, and SPREAD neighbouring work-items
    // take the elements between, so those accesses coalesce. A team has at least that many members.
    INTERLEAVED,
    // Contiguous and of any length, with FULL_CHUNKS. The row is taken to start at the vector boundary
    // before it, which is as far back in src as in dst. Only chunks at its ends are then accessed an
    // element at a time. Only `read_chunk`, `write_chunk` and `in_row_order` know of this form.
    SHIFTED
};

// A result must not depend on whether its row was aligned. NVIDIA's compiler would fuse different
// multiplications and additions in each kernel, and so round differently.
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
    // The elements in a row, the number of rows or pieces, and the logarithm of a team's size.
    uint length, count, team_log2, unused;
    // The logarithm of the pieces in a row, and the elements in each but the last.
    uint pieces_log2, piece_length;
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
    enum Form form;
    // How many elements a shifted row was extended by at its start. `length` includes them.
    uint lead;
    // What lanes past the row's end read as, so that they do not affect the reduction: 0 or -INFINITY.
    float filler;
#if HELD
    vec held[HELD];
#else
    // What `scale_row` has multiplied the row by.
    float unit;
#endif
} Row;

#if !TEAMS
#define SPREAD 1
#endif
#ifndef FULL_CHUNKS
#define FULL_CHUNKS 0
#endif

// The distance between a chunk's lanes.
INLINE uint lane_step(const Row *row) { return row->form == INTERLEAVED ? SPREAD : 1; }

// Where in the row this work-item's chunk number `chunk` starts.
INLINE Position chunk_start(const Row *row, Position chunk) {
    uint between = row->member % lane_step(row);
    return (chunk * row->team + row->member - between) * WIDTH + between;
}

// The same in 64 bits. A sum that cannot wrap lets the compiler put the second term into an access.
INLINE ulong chunk_offset(const Row *row, Position chunk) { return chunk_start(row, 0) + (ulong)(chunk * row->team * WIDTH); }

INLINE bool has_chunk(const Row *row, Position chunk) { return chunk < FULL_CHUNKS || chunk < row->chunks; }

#if TEAMS
// The elements from a chunk's start to the row's end. It is 0 or less for a chunk past that.
INLINE int rest_of_row(const Row *row, uint chunk) {
    return chunk < FULL_CHUNKS ? INT_MAX : (int)row->length - (int)chunk_start(row, chunk);
}
#endif

// `x` in the lanes that are inside the row, and `other` in the rest.
INLINE vec mask_to_row(const Row *row, Position chunk, vec x, float other) {
#if TEAMS
    if (row->form == WHOLE) return has_chunk(row, chunk) ? x : (vec)other;
    return LANE_INDICES * (int)lane_step(row) < rest_of_row(row, chunk) ? x : (vec)other;
#else
    return first_lanes(x, lanes_in(row->length - chunk_start(row, chunk)), other);
#endif
}

#if TEAMS
// A chunk of an interleaved row, with `other` in the lanes past its end. The lanes' addresses differ by
// constants, and the values are widened only after all are loaded, so no load waits for another.
INLINE vec load_interleaved(const Row *row, uint chunk, int type, Input p, float other) {
    p += chunk_offset(row, chunk) * size_of(type);
    int rest = rest_of_row(row, chunk);
    if (size_of(type) == 2) {
        ushort bits[WIDTH], filler;
        if (type == BF16) filler = as_uint(other) >> 16;
        else filler = other == 0.0f ? 0 : 0xfc00;
        FOR_EACH_LANE(lane) bits[lane] = (int)lane * SPREAD < rest ? ((global const ushort *)p)[lane * SPREAD] : filler;
        Lanes lanes;
        FOR_EACH_LANE(lane) lanes.each[lane] = widen(type, bits[lane]);
        return lanes.all;
    }
    Lanes lanes;
    FOR_EACH_LANE(lane) lanes.each[lane] = (int)lane * SPREAD < rest ? load(type, p, lane * SPREAD) : other;
    return lanes.all;
}
#endif

// Loads a chunk of any array as long as the row, such as a norm's scale. `has_chunk` must hold.
INLINE vec load_chunk(const Row *row, Position chunk, int type, Input p, ulong stride) {
    Position at = chunk_start(row, chunk);
#if TEAMS
    if (row->form == INTERLEAVED) return load_interleaved(row, chunk, type, p, 0.0f);
    if (row->form == WHOLE) return load_whole(type, p, at);
    // Lanes past the end repeat the last element.
    Lanes lanes;
    FOR_EACH_LANE(lane) lanes.each[lane] = load(type, p, min(at + lane, row->length - 1) * stride);
    return lanes.all;
#else
    return load_lanes(type, p, at * stride, stride, lanes_in(row->length - at));
#endif
}

// The chunks that a work-item of a team loads before it uses any, where it does not hold its row.
#if defined(LARGE_GROUP) && LARGE_GROUP > 512
// Such a group is alone on its core, so no other's loads fill the wait.
#define BATCH (32 / WIDTH)
#else
#define BATCH (16 / WIDTH)
#endif

#if HELD
#define FOR_EACH_CHUNK(chunk, row) UNROLL for (uint chunk = 0; chunk < HELD; chunk++)
#elif TEAMS
// Unrolled, so that several loads are in flight.
#define FOR_EACH_CHUNK(chunk, row) _Pragma("unroll 4") for (uint chunk = 0; chunk < (row).chunks; chunk++)
#else
#define FOR_EACH_CHUNK(chunk, row) for (Position chunk = 0; chunk < (row).chunks; chunk++)
#endif

#if FULL_CHUNKS
INLINE bool is_inner(uint chunk) { return chunk > 0 && chunk < FULL_CHUNKS; }

INLINE bool is_in_row(const Row *row, uint at) { return at >= row->lead && at < row->length; }

INLINE vec load_shifted(const Row *row, uint chunk) {
    if (is_inner(chunk)) return load_whole(SRC_TYPE, row->src, chunk_offset(row, chunk));
    uint at = chunk_start(row, chunk);
    Lanes lanes;
    FOR_EACH_LANE(lane) {
        float x = load(SRC_TYPE, row->src, clamp(at + lane, row->lead, row->length - 1));
        lanes.each[lane] = is_in_row(row, at + lane) ? x : row->filler;
    }
    return lanes.all;
}

INLINE void store_shifted(const Row *row, uint chunk, vec x) {
    uint at = chunk_start(row, chunk);
    if (is_inner(chunk) || (at >= row->lead && at + WIDTH <= row->length)) {
        store_whole(DST_TYPE, row->dst, chunk_offset(row, chunk), x);
        return;
    }
    Lanes lanes = {x};
    FOR_EACH_LANE(lane) if (is_in_row(row, at + lane)) store_one(DST_TYPE, row->dst, at + lane, lanes.each[lane]);
}
#endif

// Moves each lane's sum to the lane that would have it if the row were not shifted. Reducing them then
// rounds the same wherever the row starts. It takes the part of `exchange` after those of reductions.
INLINE vec in_row_order(const Row *row, vec sums, local float *exchange) {
#if FULL_CHUNKS
    if (row->form == SHIFTED) {
        local float *all = exchange + 4 * EXCHANGE_SIZE;
        Lanes lanes = {sums};
        FOR_EACH_LANE(lane) all[(row->member * WIDTH + lane - row->lead) % (LARGE_GROUP * WIDTH)] = lanes.each[lane];
        barrier(CLK_LOCAL_MEM_FENCE);
        return VEC(vload)(row->member, all);
    }
#endif
    return sums;
}

// Loads a chunk of the row from memory. Lanes past the row's end get the filler.
INLINE vec load_src_chunk(const Row *row, Position chunk) {
#if GENERAL
    return load(row->rows->src.type, row->src, axis_offset(&row->rows->src, row->rows->outer.rank, chunk));
#else
#if FULL_CHUNKS
    if (row->form == SHIFTED) return load_shifted(row, chunk);
#endif
#if TEAMS
    if (row->form == INTERLEAVED) return load_interleaved(row, chunk, SRC_TYPE, row->src, row->filler);
#endif
    // A branch around each load would make it wait for the one before. So for a chunk past the end,
    // load chunk 0 instead, which every member of a whole row has, and discard the value.
    if (row->form == WHOLE && row->filler == 0.0f)
        return load_whole_if(has_chunk(row, chunk), SRC_TYPE, row->src, chunk_start(row, has_chunk(row, chunk) ? chunk : 0));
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
#if FULL_CHUNKS
    if (row->form == SHIFTED) {
        store_shifted(row, chunk, x);
        return;
    }
#endif
#if TEAMS
    if (row->form == WHOLE) {
        store_whole(DST_TYPE, row->dst, at, x);
        return;
    }
    if (row->form == INTERLEAVED) stride = 1;
    Lanes lanes = {x};
    Output start = row->dst + chunk_offset(row, chunk) * stride * size_of(DST_TYPE);
    FOR_EACH_LANE(lane) {
        int step = lane * lane_step(row);
        if (step < rest_of_row(row, chunk)) store_one(DST_TYPE, start, step * stride, lanes.each[lane]);
    }
#else
    store_lanes(DST_TYPE, row->dst, at * stride, stride, lanes_in(row->length - at), x);
#endif
#endif
}

// Points `row` at row number `index`. With HELD, it also loads this work-item's chunks.
INLINE void open_row(Row *row, const Rows *rows, Position index, Input src, Output dst, enum Form form, float filler) {
    row->rows = rows;
    row->form = form;
    row->filler = filler;
#if TEAMS
#if FULL_CHUNKS
    row->team = LARGE_GROUP;
#else
    row->team = 1u << rows->team_log2;
#endif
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
    uint number = min(index, rows->count - 1), start = 0, length = rows->length;
#if IN_PIECES
    start = (number & ((1u << rows->pieces_log2) - 1)) * rows->piece_length;
    length = min(length - start, rows->piece_length);
    number >>= rows->pieces_log2;
#endif
    Offsets offsets = loop_offsets(&rows->outer, number);
    row->lead = form == SHIFTED ? offsets.of[1] % WIDTH : 0;
    offsets.of[0] -= row->lead;
    offsets.of[1] -= row->lead;
    row->length = index < rows->count ? length + row->lead : 0;
    row->chunks = ((row->length + row->team * WIDTH - 1 - chunk_start(row, 0)) / WIDTH) >> rows->team_log2;
    row->dst = dst + (offsets.of[0] + start * rows->dst_stride) * size_of(DST_TYPE);
    row->src = src + (offsets.of[1] + start * rows->src_stride) * size_of(SRC_TYPE);
#endif
#if HELD
    if (FULL_CHUNKS || row->length > 0) {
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

// ROW_KERNELS(name) declares the kernel `name`, and with TEAMS also `name_whole` and `name_interleaved`.
// First define ROW_PARAMETERS as their parameters, and ROW_CALL(form, exchange) as their body.
#define ONE_ROW_KERNEL(name, form)                            \
    ROW_KERNEL void name(ROW_PARAMETERS) {                    \
        local float exchange[4 * EXCHANGE_SIZE + ORDER_SIZE]; \
        ROW_CALL(form, exchange);                             \
    }
#if FULL_CHUNKS
#define ORDER_SIZE (LARGE_GROUP * WIDTH)
#else
#define ORDER_SIZE 0
#endif
#ifdef ONLY_FORM
#define ROW_KERNELS(name) ONE_ROW_KERNEL(name, ONLY_FORM)
#elif TEAMS
#define ROW_KERNELS(name) \
    ONE_ROW_KERNEL(name, ANY_STRIDE) ONE_ROW_KERNEL(name##_whole, WHOLE) ONE_ROW_KERNEL(name##_interleaved, INTERLEAVED)
#else
#define ROW_KERNELS(name) ONE_ROW_KERNEL(name, ANY_STRIDE)
#endif
