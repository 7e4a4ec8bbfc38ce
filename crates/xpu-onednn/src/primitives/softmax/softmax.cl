// Softmax and log-softmax. They first measure a row: its maximum, and the sum of exp(x - maximum).
// Subtracting the maximum keeps `exp` from overflowing. Then they write the results.
//
// rows.cl divides the work, and lists the defines. One more is STAGE, for rows that are cut into
// pieces: 1 only measures each piece, and 2 combines those measures and writes the results.

typedef struct {
    Rows rows;
    ulong logarithm;
} SoftmaxParams;

typedef struct { float largest, sum; } Measure;

// exp(x) of a row's element. The product adds an error of x times 2^-24, which a result of 16 bits
// does not show, and `exp2` is one instruction where `exp` is ten.
INLINE vec element_exp(vec x) {
#if TEAMS
    if (size_of(DST_TYPE) == 2) return exp2(x * M_LOG2E_F);
#endif
    return exp(x);
}

#if TEAMS && !HELD

// How far a value may exceed the one that a work-item subtracts, before it takes a new one. Each
// change rounds the sum so far, but also shrinks it by e^SLACK, so those errors do not add up.
#define SLACK 4.0f

// In one pass (online softmax). Starting from -FLT_MAX keeps a piece of minus infinities from
// giving NaN. A whole row of them still does, when it is divided by its sum of 0.
INLINE Measure measure(Row *row, bool logarithm, local float *exchange) {
    float largest = -FLT_MAX, subtracted = -FLT_MAX;
    Sum sum = {0.0f, 0.0f};
    for (uint first = 0; first < row->chunks; first += BATCH) {
        vec x[BATCH], top = largest, powers = 0.0f;
        UNROLL for (uint i = 0; i < BATCH; i++) x[i] = load_src_chunk(row, first + i);
        UNROLL for (uint i = 0; i < BATCH; i++) top = fmax(top, x[i]);
        largest = reduce_lanes(FMAX, top);
        if (largest - subtracted > SLACK) {
            float shrink = exp(subtracted - largest);
            sum.total *= shrink;
            sum.lost *= shrink;
            subtracted = largest;
        }
        UNROLL for (uint i = 0; i < BATCH; i++) powers += element_exp(x[i] - subtracted);
        add_compensated(&sum, powers);
    }
    Measure own;
    own.largest = REDUCE_ROW(0, FMAX, *row, (vec)largest);
    own.sum = REDUCE_ROW(1, ADD, *row, sum.total * exp(subtracted - own.largest));
    return own;
}

#else

INLINE Measure measure(Row *row, bool logarithm, local float *exchange) {
    // `fmax` ignores a NaN, but exp(NaN) makes the sum NaN, so the whole row still comes out NaN.
    vec largest = -INFINITY;
    FOR_EACH_CHUNK(chunk, *row) largest = fmax(largest, read_chunk(row, chunk));
    Measure own;
    own.largest = REDUCE_ROW(0, FMAX, *row, largest);

    Sum sum = {0.0f, 0.0f};
    FOR_EACH_CHUNK(chunk, *row) {
        vec shifted = read_chunk(row, chunk) - own.largest, power = element_exp(shifted);
        add_to_sum(&sum, power);
#if HELD
        // Keep what the last pass needs, so that it does not compute `exp` again.
        row->held[chunk] = logarithm ? shifted : power;
#endif
    }
    own.sum = REDUCE_ROW(1, ADD, *row, in_row_order(row, sum.total, exchange));
    return own;
}

#endif

#if STAGE == 2
// The measure of the whole row. A team has a member for each piece.
INLINE Measure combine(const Row *row, uint index, global const Measure *pieces, local float *exchange) {
    uint count = 1u << row->rows->pieces_log2;
    Measure piece = {-FLT_MAX, 0.0f}, whole;
    if (row->member < count && index < row->rows->count) piece = pieces[(index & ~(count - 1)) + row->member];
    whole.largest = reduce_team_once(FMAX, piece.largest, row->team, exchange);
    whole.sum = reduce_team_once(ADD, piece.sum * exp(piece.largest - whole.largest), row->team, exchange + EXCHANGE_SIZE);
    return whole;
}
#endif

INLINE void write_results(const Row *row, Measure own, bool logarithm) {
    float factor = logarithm ? 1.0f : 1.0f / own.sum, offset = logarithm ? -log(own.sum) : 0.0f;
#if TEAMS && !HELD
    // Backwards, since the cache is likeliest to have what was read last. A batch is loaded before any
    // of it is stored: src may be dst, so the compiler would not move a load above a store.
    for (int first = (row->chunks + BATCH - 1) / BATCH * BATCH - BATCH; first >= 0; first -= BATCH) {
        vec x[BATCH];
        UNROLL for (uint i = 0; i < BATCH; i++) x[i] = load_src_chunk(row, first + i) - own.largest;
        UNROLL for (uint i = 0; i < BATCH; i++) {
            vec y = logarithm ? x[i] + offset : element_exp(x[i]) * factor;
            if (has_chunk(row, first + i)) write_chunk(row, first + i, y);
        }
    }
#else
    FOR_EACH_CHUNK(chunk, *row) {
        vec x = read_chunk(row, chunk);
#if HELD
        x = fma(x, (vec)factor, (vec)offset);
#else
        x = logarithm ? x - own.largest + offset : exp(x - own.largest) * factor;
#endif
        if (has_chunk(row, chunk)) write_chunk(row, chunk, x);
    }
#endif
}

INLINE void softmax_rows(Input src, Output dst, const SoftmaxParams *p, global Measure *pieces, enum Form form,
                         local float *exchange) {
    FOR_EACH_ROW(index, p->rows) {
        Row row;
        open_row(&row, &p->rows, index, src, dst, form, -INFINITY);
#if STAGE == 1
        Measure own = measure(&row, p->logarithm, exchange);
        if (row.member == 0 && index < p->rows.count) pieces[index] = own;
#elif STAGE == 2
        write_results(&row, combine(&row, index, pieces, exchange), p->logarithm);
#elif FULL_CHUNKS
        // With a choice for each element, the compiler would keep both of its values, and spill.
        if (p->logarithm) write_results(&row, measure(&row, true, exchange), true);
        else write_results(&row, measure(&row, false, exchange), false);
#else
        write_results(&row, measure(&row, p->logarithm, exchange), p->logarithm);
#endif
    }
}

#if STAGE
#define ROW_PARAMETERS INPUT(src), OUTPUT(dst), SoftmaxParams p, OUTPUT(pieces)
#define PIECES (global Measure *)START(pieces)
#else
#define ROW_PARAMETERS INPUT(src), OUTPUT(dst), SoftmaxParams p
#define PIECES 0
#endif
#define ROW_CALL(form, exchange) softmax_rows(START(src), START(dst), &p, PIECES, form, exchange)
ROW_KERNELS(softmax)
