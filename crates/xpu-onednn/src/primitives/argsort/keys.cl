// Turns elements into keys. A key's upper half is the element's grade: an unsigned number that is
// in the wanted order. Its lower half is the element's position, which breaks ties. Only integer
// instructions are used, so a device that flushes subnormals still tells them apart.
//
// Needs types.cl and loops.cl. No defines.

typedef struct {
    // Of dst, then of src.
    Loops starts;
    ulong src_stride, dst_stride;
    // Each of the `lines` has `length` elements, and the first `kept` in sorted order are wanted.
    uint lines, length, kept;
    uint element_bytes;
    // The bits of infinity, moved to the top of a word. 0 for an integer type.
    uint infinity;
    // Xored with every grade: the sign bit for a signed integer, and all bits more to descend.
    uint flip;
} Sorting;

#define SIGN 0x80000000u

// The grade of a float whose bits are at the top of `bits`, a `type` of one or more words. A float
// is a sign and a magnitude, so both zeros land on SIGN.
#define FLOAT_GRADE(type, bits, infinity)            \
    (((bits) & ~SIGN) > (infinity) ? (type)UINT_MAX \
     : (bits) >= SIGN              ? SIGN - ((bits) & ~SIGN) : SIGN + (bits))

// The key of the element at `position` of the line that starts at element `start`.
INLINE ulong load_key(const Sorting *s, Input src, ulong start, uint position) {
    ulong i = start + position * s->src_stride;
    uint bits = s->element_bytes == 4   ? ((global const uint *)src)[i]
                : s->element_bytes == 2 ? (uint)((global const ushort *)src)[i] << 16
                                        : (uint)src[i] << 24;
    uint grade = s->infinity ? FLOAT_GRADE(uint, bits, s->infinity) : bits;
    return (ulong)(grade ^ s->flip) << 32 | position;
}

// Writes a key's position as result number `place` of the line that starts at element `start`.
INLINE void store_position(const Sorting *s, Output dst, ulong start, uint place, ulong key) {
    ((global uint *)dst)[start + place * s->dst_stride] = (uint)key;
}
