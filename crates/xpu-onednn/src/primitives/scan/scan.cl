// Running sums along lines, in an order of additions that is the same on every device.
//
// Level 0 is the line, and each entry of a higher level is the total of BLOCK entries of the level
// below. `total_blocks` makes one level from the last, until one is a single block. `scan_blocks`
// then gives a work-item one block of the line. What precedes that block is, on each level, less
// than a block of totals: before element 321, with blocks of 10, lie 3 hundreds and 2 tens.
//
// Needs types.cl, layout.cl and loops.cl. Defines, beside a WIDTH of 4:
// - BLOCK_BITS: the binary logarithm of BLOCK.
// - INTEGERS: the floats hold the bits of 32-bit integers, which are added as such.
// - MULTIPLY, MINIMUM or MAXIMUM: that operation takes the place of every addition.
// - SEGMENTS: a sum starts afresh at each element whose flag is not 0.

#define BLOCK (1u << BLOCK_BITS)
#define MAX_HEIGHT ((31 + BLOCK_BITS - 1) / BLOCK_BITS)

// PLUS is the operation, and NOTHING its identity.
#if INTEGERS && MULTIPLY
#define PLUS(a, b) as_float(as_uint(a) * as_uint(b))
#define NOTHING as_float(1u)
#elif INTEGERS && MINIMUM
#define PLUS(a, b) as_float(min(as_int(a), as_int(b)))
#define NOTHING as_float(INT_MAX)
#elif INTEGERS && MAXIMUM
#define PLUS(a, b) as_float(max(as_int(a), as_int(b)))
#define NOTHING as_float(INT_MIN)
#elif INTEGERS
#define PLUS(a, b) as_float(as_uint(a) + as_uint(b))
#define NOTHING 0.0f
#elif MULTIPLY
#define PLUS(a, b) ((a) * (b))
#define NOTHING 1.0f
#elif MINIMUM
// `fmin` and `fmax` would drop a NaN.
#define PLUS(a, b) ((a) < (b) || isnan(a) ? (a) : (b))
#define NOTHING INFINITY
#elif MAXIMUM
#define PLUS(a, b) ((a) > (b) || isnan(a) ? (a) : (b))
#define NOTHING (-INFINITY)
#else
#define PLUS(a, b) ((a) + (b))
// Adding 0.0 would turn -0.0 into 0.0.
#define NOTHING (-0.0f)
#endif

typedef struct {
    // Of dst, src and the flags.
    Loops starts;
    ulong dst_stride, src_stride, flag_stride;
    int dst_type, src_type, flag_type;
    uint lines, length;
    // The scratch memory that a line has for all its levels above 0, in entries.
    uint scratch_entries;
    // The level that the launch works on: for `scan_blocks`, the top one.
    uint level;
    // Whether neighbouring work-items take neighbouring lines, because those are closer in memory.
    uint across_lines;
} ScanParams;

// One level of one line: its values, and the flags that say where a segment starts.
typedef struct {
    Input values, flags;
    ulong start, stride, flag_start, flag_stride;
    int type, flag_type;
} Level;

// The sum since the last flag, and whether there was one.
typedef struct { float sum; bool restarted; } Running;

INLINE uint entries_of(const ScanParams *p, uint level) { return ((p->length - 1) >> (BLOCK_BITS * level)) + 1; }

// Where a level above 0 starts in scratch memory. Each starts on a vector.
INLINE ulong scratch_start(const ScanParams *p, uint line, uint level) {
    ulong start = (ulong)line * p->scratch_entries;
    UNROLL for (uint below = 1; below < MAX_HEIGHT; below++)
        start += below < level ? (entries_of(p, below) + WIDTH - 1) / WIDTH * WIDTH : 0;
    return start;
}

INLINE Level line_itself(const ScanParams *p, Input src, Input flags, Offsets starts) {
    return (Level){src, flags, starts.of[1], p->src_stride, starts.of[2], p->flag_stride, p->src_type, p->flag_type};
}

INLINE Level level_above(const ScanParams *p, Input totals, Input total_flags, uint line, uint level) {
    ulong start = scratch_start(p, line, level);
    return (Level){totals, total_flags, start, 1, start, 1, F32, U8};
}

INLINE float after(float sum, bool restarts, float x) { return restarts ? x : PLUS(sum, x); }

// Adds the next `count` entries, of 1 to 4, from `first`, and gives the running sum at each. They are
// first added among themselves, so that only one addition in four waits for the sum so far.
INLINE vec add_vector(Running *running, const Level *level, uint first, uint count) {
    vec x = load_lanes(level->type, level->values, level->start + first * level->stride, level->stride, count);
#if INTEGERS && MULTIPLY
    // Lane by lane: Oclgrind 21.10 spoils the low byte if a vector select's other side has the bits of 1.
    x = (vec)(x.x, count > 1 ? x.y : NOTHING, count > 2 ? x.z : NOTHING, count > 3 ? x.w : NOTHING);
#else
    x = first_lanes(x, count, NOTHING);
#endif
    int4 flag = 0;
#if SEGMENTS
    ulong at = level->flag_start + first * level->flag_stride;
    flag = first_lanes(load_lanes(level->flag_type, level->flags, at, level->flag_stride, count), count, 0.0f) != 0.0f;
#endif
    x.y = after(x.x, flag.y, x.y);
    x.z = after(x.y, flag.z, x.z);
    x.w = after(x.z, flag.w, x.w);
    flag.y |= flag.x;
    flag.z |= flag.y;
    flag.w |= flag.z;
    float sum = running->sum;
    x = (vec)(after(sum, flag.x, x.x), after(sum, flag.y, x.y), after(sum, flag.z, x.z), after(sum, flag.w, x.w));
    running->sum = x.w;
    running->restarted |= flag.w != 0;
    return x;
}

INLINE void add_entries(Running *running, const Level *level, uint first, uint end) {
    for (; first < end; first += WIDTH) add_vector(running, level, first, lanes_in(end - first));
}

// Splits the number of a work-item's task into a line, which is returned, and one of its `blocks`.
INLINE uint line_and_block(const ScanParams *p, ulong item, uint blocks, uint *block) {
    uint inner = peel(&item, p->across_lines ? p->lines : blocks);
    *block = p->across_lines ? item : inner;
    return p->across_lines ? inner : item;
}

INLINE uint end_of_block(uint block, uint entries) { return min((block + 1) * BLOCK, entries); }

VECTOR_KERNEL void total_blocks(INPUT(src), INPUT(flags), OUTPUT(totals), OUTPUT(total_flags), ScanParams p) {
    uint blocks = entries_of(&p, p.level + 1);
    FOR_EACH_ITEM(item, (ulong)p.lines * blocks) {
        uint block, line = line_and_block(&p, item, blocks, &block);
        uint end = end_of_block(block, entries_of(&p, p.level));
        Running running = {NOTHING, false};
        if (p.level == 0) {
            Level level = line_itself(&p, START(src), START(flags), loop_offsets(&p.starts, line));
            add_entries(&running, &level, block * BLOCK, end);
        } else {
            Level level = level_above(&p, START(totals), START(total_flags), line, p.level);
            add_entries(&running, &level, block * BLOCK, end);
        }
        ulong at = scratch_start(&p, line, p.level + 1) + block;
        store(F32, START(totals), at, running.sum);
        if (SEGMENTS) START(total_flags)[at] = running.restarted;
    }
}

VECTOR_KERNEL void scan_blocks(INPUT(src), INPUT(flags), INPUT(totals), INPUT(total_flags), OUTPUT(dst), ScanParams p) {
    uint blocks = entries_of(&p, 1);
    FOR_EACH_ITEM(item, (ulong)p.lines * blocks) {
        uint block, line = line_and_block(&p, item, blocks, &block);
        Running running = {NOTHING, false};
        for (uint height = p.level; height > 0; height--) {
            Level level = level_above(&p, START(totals), START(total_flags), line, height);
            uint own = block >> (BLOCK_BITS * (height - 1));
            add_entries(&running, &level, own & ~(BLOCK - 1), own);
        }
        Offsets starts = loop_offsets(&p.starts, line);
        Level level = line_itself(&p, START(src), START(flags), starts);
        for (uint first = block * BLOCK, end = end_of_block(block, p.length); first < end; first += WIDTH) {
            uint count = lanes_in(end - first);
            vec sums = add_vector(&running, &level, first, count);
            store_lanes(p.dst_type, START(dst), starts.of[0] + first * p.dst_stride, p.dst_stride, count, sums);
        }
    }
}
