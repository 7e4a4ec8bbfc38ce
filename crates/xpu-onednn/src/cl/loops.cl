// Turns a flat index into each operand's offset, for a loop nest that `cl::Nest` has simplified.
// Fast kernels run their inner axis themselves, and find the outer position with this.
// Needs types.cl. No defines.

#define MAX_LEVELS 5
#define MAX_OPERANDS 4

// Mirrors `cl::Loops`. A level is one loop, and they run inner to outer.
typedef struct {
    ulong strides[MAX_LEVELS][MAX_OPERANDS];
    uint sizes[MAX_LEVELS];
    uint levels;
} Loops;

typedef struct { ulong of[MAX_OPERANDS]; } Offsets;

// Each operand's offset in iteration number `index`.
INLINE Offsets loop_offsets(const Loops *loops, uint index) {
    Offsets offsets = {{0, 0, 0, 0}};
    UNROLL for (uint level = 0; level < MAX_LEVELS; level++) {
        if (level < loops->levels) {
            uint at = index;
            if (level + 1 < loops->levels) {
                index /= loops->sizes[level];
                at -= index * loops->sizes[level];
            }
            UNROLL for (uint operand = 0; operand < MAX_OPERANDS; operand++)
                offsets.of[operand] += at * loops->strides[level][operand];
        }
    }
    return offsets;
}
