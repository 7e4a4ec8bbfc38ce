// A merge sort for GPUs. `sort_tiles` cuts each line into sorted runs, and each launch of
// `merge_runs` joins several runs into one. No run keeps more keys than are wanted in the end, which
// is what makes top-k cheap.
//
// Needs layout.cl and keys.cl. Defines:
// - TILE: the keys that a work-group sorts in local memory, a power of two.

// A line's keys in scratch memory: `keys` of them, in sorted runs of `run`. The last may be shorter.
typedef struct { uint keys, run; } Runs;

typedef struct {
    Sorting sorting;
    Runs from, to;
    // How many elements or keys become one run. In `sort_tiles` it is a power of two, from 2 to TILE.
    uint span;
    // Whether one run results. It then goes to the real destination, as positions.
    uint is_last;
} MergeParams;

// Writes key number `place` of run `run`, if that run keeps it.
INLINE void store_key(const MergeParams *p, Output dst, uint line, uint run, uint place, ulong key) {
    if (place >= p->to.run) return;
    if (p->is_last) {
        store_position(&p->sorting, dst, loop_offsets(&p->sorting.starts, line).of[0], place, key);
    } else {
        ((global ulong *)dst)[(ulong)line * p->to.keys + run * p->to.run + place] = key;
    }
}

// A bitonic sort. A tile holds one span of a long line, or the spans of several short lines.
kernel void sort_tiles(INPUT(src), OUTPUT(dst), MergeParams p) {
    local ulong tile[TILE];
    uint id = get_local_id(0), items = get_local_size(0);
    uint span_bits = 31 - clz(p.span), spans_per_line = (p.sorting.length + p.span - 1) >> span_bits;
    ulong first_span = (ulong)get_group_id(0) * (TILE >> span_bits);
    ulong keys_left = ((ulong)p.sorting.lines * spans_per_line - first_span) << span_bits;
    uint used = keys_left < TILE ? keys_left : TILE;

    for (uint i = id; i < used; i += items) {
        ulong line = first_span + (i >> span_bits);
        uint position = (peel(&line, spans_per_line) << span_bits) + (i & (p.span - 1));
        // Padding sorts after every real key.
        ulong key = ULONG_MAX;
        if (position < p.sorting.length)
            key = load_key(&p.sorting, START(src), loop_offsets(&p.sorting.starts, line).of[1], position);
        tile[i] = key;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Sorted halves are merged into blocks of `size`. The first step compares each key with its
    // mirror image in the block, and the others with the key that is `distance` away.
    uint size = 2, distance = 1;
    do {
        uint partner = 2 * distance == size ? size - 1 : distance;
        for (uint pair = id; pair < used / 2; pair += items) {
            uint low = 2 * pair - (pair & (distance - 1)), high = low ^ partner;
            ulong a = tile[low], b = tile[high];
            if (a > b) {
                tile[low] = b;
                tile[high] = a;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        uint next_distance = distance > 1 ? distance / 2 : size;
        size = distance > 1 ? size : 2 * size;
        distance = next_distance;
    } while (size <= p.span);

    for (uint i = id; i < used; i += items) {
        ulong line = first_span + (i >> span_bits), key = tile[i];
        uint run = peel(&line, spans_per_line);
        if (key != ULONG_MAX) store_key(&p, START(dst), line, run, i & (p.span - 1), key);
    }
}

// This many binary searches go side by side, so that their loads wait for memory together.
#define SEARCHES 4

// A work-item takes one key. Its place in the merged run is the number of smaller keys in the span.
kernel void merge_runs(INPUT(src), OUTPUT(dst), MergeParams p) {
    FOR_EACH_ITEM(item, (ulong)p.sorting.lines * p.from.keys) {
        ulong line = item;
        uint own = peel(&line, p.from.keys), merged = own / p.span;
        global const ulong *keys = (global const ulong *)START(src) + line * p.from.keys;
        ulong key = keys[own];
        uint next = merged * p.span, span_end = min(next + p.span, p.from.keys), place = 0;
        while (next < span_end && place < p.to.run) {
            // In each run, the keys before `at` are known to be smaller.
            uint at[SEARCHES], end[SEARCHES];
            UNROLL for (uint search = 0; search < SEARCHES; search++) {
                at[search] = next;
                place -= next;
                end[search] = next = min(next + p.from.run, span_end);
            }
            for (uint step = SIGN >> clz(p.from.run); step > 0; step /= 2) {
                UNROLL for (uint search = 0; search < SEARCHES; search++) {
                    uint probe = min(at[search] + step, end[search]);
                    at[search] = keys[probe - 1] < key ? probe : at[search];
                }
            }
            UNROLL for (uint search = 0; search < SEARCHES; search++) place += at[search];
        }
        store_key(&p, START(dst), line, merged, place, key);
    }
}
