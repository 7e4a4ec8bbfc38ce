// Zeroes the padding of one axis: positions `start .. start + width`, at every position of the
// other axes. A work-item writes one element at a time. No defines.

typedef struct {
    // The padded dimensions, with 1 for `axis`.
    Shape others;
    Layout layout;
    ulong axis, start, width;
} PaddingParams;

kernel void clear_padding(OUTPUT(dst), PaddingParams p) {
    FOR_EACH_ITEM(item, p.others.count * p.width) {
        ulong rest = item;
        ulong offset = axis_offset(&p.layout, p.axis, p.start + peel(&rest, p.width));
        store(p.layout.type, START(dst), offset + element_offset(&p.layout, &p.others, rest), 0.0f);
    }
}
