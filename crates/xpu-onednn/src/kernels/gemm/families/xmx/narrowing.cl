
// Rounds quantised weights to A's type. Needs packets.cl, and built_ins.cl or its emulation.

#if QUANTIZED
INLINE uint pair_as_halves(float2 x) {
    int type = MATRIX_BF16 ? BF16 : F16;
    return as_uint((ushort2)(narrow(type, x.s0), narrow(type, x.s1)));
}

// One lane's part of the instruction's B.
INLINE uint8 packet_as_halves(const Packet *packet) {
    float16 x = packet_as_floats(packet);
    return (uint8)(pair_as_halves(x.s01), pair_as_halves(x.s23), pair_as_halves(x.s45), pair_as_halves(x.s67),
                   pair_as_halves(x.s89), pair_as_halves(x.sab), pair_as_halves(x.scd), pair_as_halves(x.sef));
}
#endif
