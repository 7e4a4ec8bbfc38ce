// Brings tiles into local memory on Arc A, whose sub-groups have 8 lanes. Needs tile.cl and
// built_ins.cl.
//
// A tile is stored as blocks of 8 rows or columns by 16 values of k, each one operand of the
// instruction. Within a block a lane's eight words are contiguous, so that one message reads it: the
// compiler would split a block read in two.
//
// A sub-group copies a block at a time, and each of its lanes two chunks: a pair. If the factor lies
// along k, a pair is one line's 16 values. If not, it is the same eight places in two neighbouring
// lines, which are interleaved so that each word has two consecutive values of k.

#define BLOCK_SIZE (8 * 16)

INLINE int block_index(Tile tile, uint outer, uint k) { return (k / 16 * (tile.outer / 8) + outer / 8) * BLOCK_SIZE; }

// This lane's part of the block at `block`.
INLINE const local int8 *lane_in_block(const local ushort *block) { return (const local int8 *)block + LANE; }

// Whether this sub-group has a block number `i`. Some have none if there are few.
INLINE bool has_block(Tile tile, int i) {
    int blocks = tile.outer * tile.depth / BLOCK_SIZE;
    return (i + 1) * SUB_GROUPS <= blocks || (i * SUB_GROUPS < blocks && i * SUB_GROUPS + get_sub_group_id() < blocks);
}

// Where that block starts in the tile, as (outer, k). Neighbouring sub-groups read the same lines,
// and so the same cache lines.
INLINE int2 block_place(Tile tile, int i) {
    uint block = i * SUB_GROUPS + get_sub_group_id(), slices = tile.depth / 16, groups = tile.outer / 8;
    return tile.along_k ? (int2)(block / slices * 8, block % slices * 16) : (int2)(block % groups * 8, block / groups * 16);
}

// Where this lane's pair of it starts.
INLINE int2 pair_place(Tile tile, int i) { return block_place(tile, i) + (tile.along_k ? (int2)(LANE, 0) : (int2)(0, 2 * LANE)); }

// How far along k a pair's second chunk is from its first.
INLINE int second_k(Tile tile) { return tile.along_k ? CHUNK : 1; }

INLINE uint4 read_chunk_if(bool inside, Input from) { return inside ? *(const global uint4 *)from : (uint4)0; }

// A chunk that is not inside the matrix is zeros, and is not read.
INLINE uint8 pair_load(Tile tile, Input from, long pitch, bool has_first, bool has_second) {
    return (uint8)(read_chunk_if(has_first, from), read_chunk_if(has_second, element_at(tile.factor, from, tile.along_k ? CHUNK : pitch)));
}

// The same for a pair that is wholly inside.
INLINE uint8 whole_pair_load(Tile tile, Input from, long pitch) {
    return tile.along_k ? vload8(0, (const global uint *)from) : pair_load(tile, from, pitch, true, true);
}

INLINE void pair_store(Tile tile, local ushort *data, int i, uint8 pair) {
    int2 place = block_place(tile, i);
    local ushort *block = data + block_index(tile, place.x, place.y);
    if (!tile.along_k) {
        ushort16 woven;
        woven.even = as_ushort8(pair.lo), woven.odd = as_ushort8(pair.hi);
        pair = as_uint8(woven);
    }
    // The instruction's lanes go along k in A, and across it in B. Where the pairs' lanes go the
    // other way, a block write transposes the words.
    if (tile.along_k == IS_B(tile)) ((local uint8 *)block)[LANE] = pair;
    else write_words(block, pair);
}
