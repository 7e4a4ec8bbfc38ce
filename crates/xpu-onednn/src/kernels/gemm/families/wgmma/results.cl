// Stores a warp's sums. Needs tiles.cl and output.cl.
//
// A lane's sums are pairs that lie far apart. So each warp passes them through a slab of its own, 16
// rows by 64 columns at a time, and reads them back as runs along the destination's contiguous axis.
//
// Settings: with DST_VECTORS, ACCESS_OF followed by each binary post-op's number.

#define SLAB_FLOATS (WARP_ROWS * PANEL)
#define PIECES DIV_CEIL(TILE_N, PANEL)
#define ROUNDS (SLAB_FLOATS / 32 / WIDTH)
#define AT_ONCE (WIDTH == 1 ? 8 : ROUNDS)

// The XORs spread what a warp writes or reads at once over all memory banks.
INLINE int slab_index(int row, int column) {
    if (DST_ALONG_M) return (column * WARP_ROWS + row) ^ column / 2 % 4 * 8;
    return row * PANEL + (column ^ row % 4 * 8 ^ column / 32 * 4);
}

// The row and column in the slab of the WIDTH results that this lane stores in a round.
INLINE int2 slab_place(int round) {
    uint in_line = (DST_ALONG_M ? WARP_ROWS : PANEL) / WIDTH, number = round * 32;
    int2 place = (int2)(number / in_line + LANE / in_line, (number % in_line + LANE % in_line) * WIDTH);
    return DST_ALONG_M ? place.yx : place;
}

INLINE vec slab_read(const local float *slab, int2 place) {
#if WIDTH == 1
    return slab[slab_index(place.x, place.y)];
#else
    int2 further = place + (DST_ALONG_M ? (int2)(4, 0) : (int2)(0, 4));
    return (vec)(*(const local float4 *)(slab + slab_index(place.x, place.y)),
                 *(const local float4 *)(slab + slab_index(further.x, further.y)));
#endif
}

// Registers cannot be indexed at run time, so this has code for each piece, and runs that of one.
INLINE void slab_write(local float *slab, const Sums *sums, int wanted) {
    // If the compiler saw `piece == wanted`, it would index by `wanted`, and move the sums to memory.
    uint wanted_bit = 1 << wanted;
    __asm__("" : "+r"(wanted_bit));
    UNROLL for (int piece = 0; piece < BLOCKS * PIECES; piece++) {
        if ((wanted_bit & 1 << piece) == 0) continue;
        UNROLL for (int pair = 0; pair < PANEL / 4; pair++) {
            int first = piece % PIECES * PANEL / 2 + 2 * pair, row = LANE / 4 + pair % 2 * 8, column = pair / 2 * 8 + LANE % 4 * 2;
            if (first >= BLOCK_SUMS) continue;
            float2 both = (float2)(sums->at[piece / PIECES][first], sums->at[piece / PIECES][first + 1]);
            if (DST_ALONG_M) slab[slab_index(row, column)] = both.x, slab[slab_index(row, column + 1)] = both.y;
            else *(local float2 *)(slab + slab_index(row, column)) = both;
        }
        // Otherwise the compiler would merge these stores, and pick each value with a chain of selects.
        __asm__ volatile("// %0" :: "n"(0) : "memory");
    }
}

// How an operand's elements for one vector of results lie: see `Epilogue::define_accesses`.
enum { SAME_ELEMENT, ALIGNED_VECTOR, ANY_STRIDE };

#if DST_VECTORS
typedef uint8 Fetched;

// Loads WIDTH values, but leaves 16-bit ones for `widen`, since converting would wait for memory.
INLINE Fetched fetch(int type, int access, Input data, long at, long stride) {
    if (access == SAME_ELEMENT) return as_uint(load(type, data, at));
    if (access == ANY_STRIDE) return as_uint8(load_lanes(type, data, at, stride, WIDTH));
    const global uint4 *from = (const global uint4 *)(data + at * size_of(type));
    return (uint8)(from[0], type == F32 ? from[1] : (uint4)0);
}

INLINE vec widen(int type, int access, Fetched fetched) {
    if (access != ALIGNED_VECTOR || type == F32) return as_float8(fetched);
    if (type == F16) return widen_f16(as_ushort8(fetched.lo));
    vec x;
    x.even = as_float4(fetched.lo << 16), x.odd = as_float4(fetched.lo & 0xffff0000);
    return x;
}

INLINE void put(Output dst, long at, vec x) {
    global uint4 *to = (global uint4 *)(dst + at * size_of(DST_TYPE));
    if (DST_TYPE == F32) to[0] = as_uint4(x.lo), to[1] = as_uint4(x.hi);
    else to[0] = narrow_vector(x);
}
#else
typedef float Fetched;
#define fetch(type, access, data, at, stride) load(type, data, at)
#define widen(type, access, fetched) (fetched)
#define put(dst, at, x) store(DST_TYPE, dst, at, x)
#endif

#define NOTHING_FOR_ELTWISE(n, op)
#define NOTHING_FOR_SUM(n)
#define FETCH_OPERAND(n, op, type)                                                                           \
    Fetched operand##n[AT_ONCE];                                                                             \
    UNROLL for (int round = 0; round < AT_ONCE; round++)                                                     \
        operand##n[round] = fetch(type, ACCESS_OF##n, START(post##n), operand_offset(spots[round], post##n), \
                                  post##n.along[DST_ALONG_M ? ROW_AXIS : COLUMN_AXIS]);
#define APPLY_OPERAND(n, op, type) x = binary(op, x, widen(type, ACCESS_OF##n, operand##n[round]));

INLINE long operand_offset(Spot spot, PostOpStrides strides) {
    return spot.i * strides.along[0] + spot.j * strides.along[1] + spot.k * strides.along[2];
}

// A warp that waited for each operand in turn would spend most of its time so. This loads what several
// rounds need first, and for a place past an edge, what the last one inside needs.
INLINE void store_piece(local float *slab, const Sums *sums, int piece, int2 corner, int2 end, const Geometry *geometry,
                        Output dst, long start, uint batch POST_OP_PARAMETERS) {
    ROLLED for (int first = 0; first < ROUNDS; first += AT_ONCE) {
        Spot spots[AT_ONCE];
        Fetched olds[AT_ONCE];
        bool is_inside[AT_ONCE];
        UNROLL for (int round = 0; round < AT_ONCE; round++) {
            int2 place = corner + slab_place(first + round);
            is_inside[round] = (place.x < end.x) & (place.y < end.y);
            place = min(place, end - (DST_ALONG_M ? (int2)(WIDTH, 1) : (int2)(1, WIDTH)));
            spots[round] = spot_of(geometry, start, batch, place.x, place.y);
            olds[round] = POST_OPS_READ_DST && is_inside[round] ? fetch(DST_TYPE, ALIGNED_VECTOR, dst, spots[round].at, 1) : (Fetched)0;
        }
        POST_OPS(NOTHING_FOR_ELTWISE, FETCH_OPERAND, NOTHING_FOR_SUM)
        if (first == 0) {
            slab_write(slab, sums, piece);
            warp_barrier();
        }
        vec results[AT_ONCE];
        UNROLL for (int round = 0; round < AT_ONCE; round++) {
            vec x = slab_read(slab, slab_place(first + round)), old = widen(DST_TYPE, ALIGNED_VECTOR, olds[round]);
            POST_OPS(ELTWISE_STEP, APPLY_OPERAND, SUM_STEP)
            results[round] = x;
        }
        // The compiler would move each round's work under its test below, where no two could overlap.
        PIN((float *)results, AT_ONCE * WIDTH);
        UNROLL for (int round = 0; round < AT_ONCE; round++)
            if (is_inside[round]) put(dst, spots[round].at, results[round]);
    }
}

// `row` is the warp's first.
INLINE void sums_store(const Sums *sums, local float *slab, const Geometry *geometry, Share share, int row,
                       Output dst POST_OP_PARAMETERS) {
    long start = batch_offset(geometry, geometry->dst_batch, share.batch);
    int2 end = (int2)(geometry->m, min(geometry->n, share.n + TILE_N));
    ROLLED for (int piece = 0; piece < BLOCKS * PIECES; piece++) {
        int2 corner = (int2)(row + piece / PIECES * PANEL, share.n + piece % PIECES * PANEL);
        if (!all(corner < end)) continue;
        store_piece(slab, sums, piece, corner, end, geometry, dst, start, share.batch POST_OP_ARGUMENTS);
        warp_barrier();
    }
}
