// Zeroes positions `start .. start + width` of one axis, at every position of the others.

typedef struct {
    Shape others;
    Layout layout;
    ulong axis, start, width;
} Padding;

kernel void clear_padding(OUTPUT(dst), Padding p) {
    FOR_EACH_ITEM(item, p.others.count * p.width) {
        ulong rest = item;
        ulong offset = axis_offset(&p.layout, p.axis, p.start + peel(&rest, p.width));
        store(p.layout.type, START(dst), offset + element_offset(&p.layout, &p.others, rest), 0.0f);
    }
}
