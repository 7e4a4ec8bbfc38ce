// Quantised weights for blocks.cl. Needs packets.cl and built_ins.cl.
//
// Dequantising a weight takes more instructions than a sub-group spends multiplying it. So the
// work-group dequantises each step's tile of B once, into local memory, a step before it multiplies
// that, and loads the packets a step earlier still. A tile there is a grid of operands of the instruction: 16 columns by one packet each.

#if QUANTIZED

#define OPERAND_SIZE (SIMD * PACKET_K)
#define COLUMN_PACKETS (TILE_K / PACKET_K)
#define TILE_OPERANDS (TILE_N / SIMD * COLUMN_PACKETS)
#define WEIGHTS_STAGE_SIZE (TILE_OPERANDS * OPERAND_SIZE)
// A sub-group dequantises neighbouring operands. Some have none if there are few.
#define OWN_OPERANDS DIV_CEIL(TILE_OPERANDS, SUB_GROUPS)
#define OWN_OPERAND(i) (get_sub_group_id() * OWN_OPERANDS + (i))
#define HAS_OPERANDS (TILE_OPERANDS >= SUB_GROUPS || get_sub_group_id() < TILE_OPERANDS)

// What a work-item has of the next tile.
typedef struct {
    Column columns[DIV_CEIL(OWN_OPERANDS, COLUMN_PACKETS)];
    Packet packets[OWN_OPERANDS];
} WeightsCopy;

// For the tiles that start at column `first`.
INLINE void weights_copy_open(WeightsCopy *copy, const Weights *weights, int first) {
    UNROLL for (int i = 0; i < OWN_OPERANDS; i += COLUMN_PACKETS)
        copy->columns[i / COLUMN_PACKETS] = column_at(weights, first + OWN_OPERAND(i) / COLUMN_PACKETS * SIMD + LANE);
}

INLINE void weights_copy_load(WeightsCopy *copy, const Weights *weights, int k, int k_end) {
    UNROLL for (int i = 0; i < OWN_OPERANDS; i++)
        copy->packets[i] = packet_load_before(weights, &copy->columns[i / COLUMN_PACKETS], k + OWN_OPERAND(i) % COLUMN_PACKETS * PACKET_K, k_end);
}

INLINE void weights_copy_store(const WeightsCopy *copy, local ushort *stage) {
    if (!HAS_OPERANDS) return;
    UNROLL for (int i = 0; i < OWN_OPERANDS; i++) write_words(stage + OWN_OPERAND(i) * OPERAND_SIZE, packet_as_halves(&copy->packets[i]));
}

// The operand that is `column` and `k` further on than `first`.
INLINE const local ushort *weights_operand(const local ushort *first, uint column, uint k) {
    return first + (column / SIMD * COLUMN_PACKETS + k / PACKET_K) * OPERAND_SIZE;
}

#endif
