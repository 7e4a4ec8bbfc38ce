// The 4-bit types, S4 and U4. A byte holds two elements, the even one in its low four bits.
// Needs types.cl. No defines.

// The four bits of element `i` of the array at `p`.
INLINE int load_nibble(Input p, ulong i) { return p[i / 2] >> (i % 2 * 4) & 15; }

// As `load`, for the 4-bit types too.
INLINE float load_any(int type, Input p, ulong i) {
    switch (type) {
    case S4: return (load_nibble(p, i) ^ 8) - 8;
    case U4: return load_nibble(p, i);
    default: return load(type, p, i);
    }
}

// Sets both elements of byte `i`. Rounds to nearest even, and saturates.
INLINE void store_pair(int type, Output p, ulong i, float even, float odd) {
    float lowest = type == S4 ? -8.0f : 0.0f;
    int2 codes = convert_int2_rte(clamp((float2)(ZERO_IF_NAN(even), ZERO_IF_NAN(odd)), lowest, lowest + 15.0f)) & 15;
    p[i] = codes.x | codes.y << 4;
}
