#if WINDOWS
// Implicit GEMM: reads a convolution's source as if it were a matrix (im2col, without the copy).
// Each row is the window of one output pixel, and k runs over its (depth, height, width, channel).
// WINDOWS is 3 if there is a depth, 2 for other convolutions, and 0 for a matmul.

// Mirrors `Windows` of geometry.rs, which describes the fields.
typedef struct {
    long stride[4];
    int input[3], step[3], dilation[3], padding[3];
    Divisor output[3], channels, window[2];
} Windows;

// Coordinates in the source, and their offset in elements. Element (row, k) of the matrix is at the
// sum of two places: the corner of that row's window, and tap k, a position within any window.
typedef struct {
    long offset;
    int w, h, d;
} Place;

INLINE Place place_at(const Windows *windows, int w, int h, int d, long offset) {
    Place place = {offset + w * windows->stride[0] + h * windows->stride[1], w, h, 0};
    if (WINDOWS == 3) place.offset += d * windows->stride[2], place.d = d;
    return place;
}

INLINE Place window_corner(const Windows *windows, uint row) {
    int w = take_remainder(&row, windows->output[0]) * windows->step[0] - windows->padding[0];
    int h = take_remainder(&row, windows->output[1]) * windows->step[1] - windows->padding[1];
    int d = take_remainder(&row, windows->output[2]) * windows->step[2] - windows->padding[2];
    return place_at(windows, w, h, d, row * windows->stride[3]);
}

INLINE Place window_tap(const Windows *windows, uint k) {
    int channel = take_remainder(&k, windows->channels);
    int w = take_remainder(&k, windows->window[0]) * windows->dilation[0];
    int h = (WINDOWS == 3 ? take_remainder(&k, windows->window[1]) : k) * windows->dilation[1];
    return place_at(windows, w, h, k * windows->dilation[2], channel);
}

// False in the padding. A negative coordinate becomes a huge uint, so one comparison tests both ends.
INLINE bool is_inside(const Windows *windows, Place corner, Place tap) {
    return ((uint)(corner.w + tap.w) < (uint)windows->input[0]) & ((uint)(corner.h + tap.h) < (uint)windows->input[1]) &
           (WINDOWS < 3 || (uint)(corner.d + tap.d) < (uint)windows->input[2]);
}
#endif
