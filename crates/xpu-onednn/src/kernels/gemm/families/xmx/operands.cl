// Reads the matrix instruction's operands straight from global memory, and writes its sums there,
// with 2D block I/O (Xe2, Xe3 and Data Center GPU Max). Needs built_ins.cl, at SIMD 16.
//
// Every function takes a matrix of 16-bit values. `along_k` says whether k is its contiguous axis,
// and `outer` counts along its other axis. A read covers BLOCK_K values of k: two instructions' worth.

#define BLOCK_K 32

INLINE Surface factor_surface(Input base, bool along_k, int outer, int k, long pitch, Watch *watch) {
    // The host pads each line with zeros to whole chunks.
    int length = ((along_k ? k : outer) + CHUNK - 1) & -CHUNK;
    return surface_of(base, length * sizeof(ushort), along_k ? outer : k, pitch * sizeof(ushort), watch);
}

// The instruction's A, for `count` rows from `outer`: 8 if the matrix lies along k, 16 or 32.
// `to` gets them for the first half of BLOCK_K, and then for the second.
INLINE void read_row_blocks(rows_t *to, const Surface *matrix, bool along_k, int count, int outer, int k) {
    if (along_k) {
        if (count == 8) BLOCK_2D(read, 16, 8, 16, 2, matrix, k, outer, (ushort *)to);
        if (count == 16) BLOCK_2D(read, 16, 16, 16, 2, matrix, k, outer, (ushort *)to);
        if (count == 32) BLOCK_2D(read, 16, 32, 16, 2, matrix, k, outer, (ushort *)to);
        return;
    }
    // The hardware transposes only words. That gives each lane one k, and two rows in each word.
    UNROLL for (int slice = 0; slice < 2; slice++)
        UNROLL for (int i = 0; i < 2; i++) {
            if (i * 16 >= count) continue;
            uint8 words;
            BLOCK_2D(read_transpose, 32, 16, 8, 1, matrix, (int)((uint)outer / 2) + i * 8, k + slice * 16, (uint *)&words);
            to[slice * count / 8 + 2 * i] = as_short8(words.lo);
            to[slice * count / 8 + 2 * i + 1] = as_short8(words.hi);
        }
}

// The instruction's B, for 32 columns from `outer`, as to[16 columns][half of BLOCK_K]. It starts at
// k = 2 * `word`. Callers count in words, since the compiler updates a read's descriptor with one
// addition only if its coordinates grow evenly with the loop's counter, which a quotient hides.
INLINE void read_column_blocks(int8 to[2][2], const Surface *matrix, bool along_k, int outer, int word) {
    if (!along_k) {
        BLOCK_2D(read_transform, 16, 32, 16, 2, matrix, outer, 2 * word, (uint *)to);
        return;
    }
    UNROLL for (int slice = 0; slice < 2; slice++)
        UNROLL for (int j = 0; j < 2; j++)
            BLOCK_2D(read_transpose, 32, 16, 8, 1, matrix, word + slice * 8, outer + j * 16, (uint *)&to[j][slice]);
}

// Starts to bring `lines` x `length` values into the cache, from line `y` and position `x`. This is
// number `rank` of `count` sub-groups that divide that up, in pieces of 8 or 16 lines by one cache line.
#define MAX_PREFETCHES 8
INLINE void prefetch_tile(const Surface *matrix, int x, int y, int length, int lines, uint rank, uint count) {
    uint across = length / 32, height = across * lines >= 16 * count ? 16 : 8, pieces = across * lines / height;
    uint first = rank % pieces;
    x += first % across * 32, y += first / across * height;
    UNROLL for (uint i = 0; i < MAX_PREFETCHES; i++) {
        uint piece = i * count;
        if (piece >= pieces) continue;
        if (height == 8) PREFETCH_2D(16, 8, 16, 2, matrix, x + piece % across * 32, y + piece / across * height);
        else PREFETCH_2D(16, 16, 16, 2, matrix, x + piece % across * 32, y + piece / across * height);
    }
}

// Writes 8 rows by 16 columns of sums as `type`, which is F32, F16 or BF16.
INLINE void write_sums_block(int type, const Surface *dst, int row, int column, float8 sums) {
    if (type == F32) {
        BLOCK_2D(write, 32, 8, 16, 1, dst, column, row, (uint *)&sums);
        return;
    }
    ushort8 bits = (ushort8)(narrow(type, sums.s0), narrow(type, sums.s1), narrow(type, sums.s2), narrow(type, sums.s3),
                             narrow(type, sums.s4), narrow(type, sums.s5), narrow(type, sums.s6), narrow(type, sums.s7));
    BLOCK_2D(write, 16, 8, 16, 1, dst, column, row, (ushort *)&bits);
}
