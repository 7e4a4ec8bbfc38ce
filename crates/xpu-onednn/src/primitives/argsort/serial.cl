// Sorts in which one work-item does whole lines, as suits a CPU. Each work-item has its own part of
// the scratch memory, and uses it again for each of its lines.
//
// Needs keys.cl. The defines are those of types.cl, with a WIDTH of 16.

typedef struct {
    Sorting sorting;
    ulong lines_per_item, keys_per_item;
} SerialParams;

#define FOR_EACH_OWN_LINE(line, p)                                                           \
    for (ulong line = get_global_id(0) * (p).lines_per_item, last = line + (p).lines_per_item; \
         line < last && line < (p).sorting.lines; line++)

#define OWN_KEYS(scratch, p) ((global ulong *)START(scratch) + get_global_id(0) * (p).keys_per_item)

// Whether any of the 16 neighbouring elements from `i` has a grade below `limit`.
INLINE bool any_grade_below(const Sorting *s, Input src, ulong i, uint limit) {
    uint16 bits = s->element_bytes == 4   ? vload16(0, (global const uint *)src + i)
                  : s->element_bytes == 2 ? convert_uint16(vload16(0, (global const ushort *)src + i)) << 16
                                          : convert_uint16(vload16(0, src + i)) << 24;
    uint16 grades = s->infinity ? FLOAT_GRADE(uint16, bits, s->infinity) : bits;
    return any((grades ^ s->flip) < limit);
}

// Puts `key` in the place of the root at `at`, in a heap of `size` keys with the largest on top.
INLINE void sift_down(global ulong *heap, uint size, uint at, ulong key) {
    for (uint child = 2 * at + 1; child < size; child = 2 * at + 1) {
        child += heap[child + (child + 1 < size)] > heap[child];
        if (heap[child] < key) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = key;
}

// Keeps the smallest keys so far in a heap. Few elements of a long line ever enter it, so most are
// dismissed a vector at a time.
VECTOR_KERNEL void heap_sort(INPUT(src), OUTPUT(dst), OUTPUT(scratch), SerialParams p) {
    const Sorting *s = &p.sorting;
    global ulong *heap = OWN_KEYS(scratch, p);
    FOR_EACH_OWN_LINE(line, p) {
        Offsets starts = loop_offsets(&s->starts, line);
        for (uint at = s->kept; at-- > 0;) sift_down(heap, s->kept, at, load_key(s, START(src), starts.of[1], at));
        for (uint first = s->kept; first < s->length; first += WIDTH) {
            uint end = first + lanes_in(s->length - first);
            bool is_vector = s->src_stride == 1 && end - first == WIDTH;
            if (is_vector && !any_grade_below(s, START(src), starts.of[1] + first, heap[0] >> 32)) continue;
            for (uint position = first; position < end; position++) {
                ulong key = load_key(s, START(src), starts.of[1], position);
                if (key < heap[0]) sift_down(heap, s->kept, 0, key);
            }
        }
        for (uint size = s->kept; size-- > 0;) {
            store_position(s, START(dst), starts.of[0], size, heap[0]);
            sift_down(heap, size, 0, heap[size]);
        }
    }
}

#define DIGITS 4
#define DIGIT(key, digit) ((uchar)((key) >> (32 + 8 * (digit))))

// A radix sort by the bytes of the grade, lowest first. The scratch memory holds two lines of keys.
VECTOR_KERNEL void radix_sort(INPUT(src), OUTPUT(dst), OUTPUT(scratch), SerialParams p) {
    local uint counts[DIGITS][256];
    const Sorting *s = &p.sorting;
    FOR_EACH_OWN_LINE(line, p) {
        Offsets starts = loop_offsets(&s->starts, line);
        global ulong *from = OWN_KEYS(scratch, p), *to = from + s->length;
        for (uint i = 0; i < DIGITS * 256; i++) counts[i / 256][i % 256] = 0;
        for (uint position = 0; position < s->length; position++) {
            ulong key = from[position] = load_key(s, START(src), starts.of[1], position);
            UNROLL for (uint digit = 0; digit < DIGITS; digit++) counts[digit][DIGIT(key, digit)]++;
        }
        for (uint digit = 0; digit < DIGITS; digit++) {
            local uint *next = counts[digit];
            // A byte that is the same in all keys, as two are for bf16, would move nothing.
            if (next[DIGIT(from[0], digit)] == s->length) continue;
            for (uint value = 0, before = 0; value < 256; value++) {
                uint count = next[value];
                next[value] = before;
                before += count;
            }
            for (uint i = 0; i < s->length; i++) {
                ulong key = from[i];
                to[next[DIGIT(key, digit)]++] = key;
            }
            global ulong *sorted = to;
            to = from;
            from = sorted;
        }
        for (uint place = 0; place < s->kept; place++) store_position(s, START(dst), starts.of[0], place, from[place]);
    }
}
