// Makes one call of an emulated built-in, and says for each work-item whether it counted as undefined.

#define READ_AT(x) BLOCK_2D(read, 16, 8, 16, 2, &surface, x, 0, data)

GROUP_KERNEL void call(global uchar *memory, global int *undefined, int which) {
    local ushort tile[512] __attribute__((aligned(64)));
    for (int i = ITEM; i < 512; i += GROUP_SIZE) tile[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    Watch watch = {0, 0, 0};
    Surface surface = {memory + (-(size_t)memory & 63), 64, 8, 64, &watch};
    ushort data[64] = {0};
    float8 sums = 0.0f;
    bool is_odd = LANE % 2;
    switch (which) {
    case DEFINED:
        READ_AT(-2);
        BLOCK_2D(read_transform, 16, 32, 16, 2, &surface, 30, 7, (uint *)data);
        BLOCK_2D(read_transpose, 32, 16, 8, 1, &surface, 1, -3, (uint *)data);
        BLOCK_2D(write, 16, 8, 16, 1, &surface, 24, 4, data);
        PREFETCH_2D(16, 8, 16, 2, &surface, 1000, 1000);
        barrier_arrive(&watch), barrier_wait(&watch);
        sums = matrix_mad(read_rows(tile + 8), read_words(tile), sums);
        break;
    case BASE_OFF_A_CACHE_LINE: surface.base += 32, READ_AT(0); break;
    case WIDTH_TOO_SMALL: surface.width = 60, READ_AT(0); break;
    case WIDTH_TOO_LARGE: surface.width = (1 << 24) + 4, surface.pitch = 1 << 25, surface.height = 1, READ_AT(0); break;
    case WIDTH_NOT_IN_WORDS: surface.width = 66, surface.pitch = 80, READ_AT(0); break;
    case NO_HEIGHT: surface.height = 0, READ_AT(0); break;
    case HEIGHT_TOO_LARGE: surface.height = (1 << 24) + 1, READ_AT(0); break;
    case PITCH_BELOW_WIDTH: surface.pitch = 48, READ_AT(0); break;
    case PITCH_UNALIGNED: surface.pitch = 72, READ_AT(0); break;
    case ODD_COLUMN: READ_AT(1); break;
    case ODD_COLUMN_IN_TRANSFORM: BLOCK_2D(read_transform, 16, 32, 16, 2, &surface, 1, 0, (uint *)data); break;
    case ODD_COLUMN_IN_WRITE: BLOCK_2D(write, 16, 8, 16, 1, &surface, 1, 0, data); break;
    case ODD_COLUMN_IN_PREFETCH: PREFETCH_2D(16, 8, 16, 2, &surface, 1, 0); break;
    case BAD_PITCH_IN_TRANSPOSE: surface.pitch = 72, BLOCK_2D(read_transpose, 32, 16, 8, 1, &surface, 0, 0, (uint *)data); break;
    case NO_SUCH_SHAPE: BLOCK_2D(write, 16, 16, 16, 1, &surface, 0, 0, data); break;
    case BASE_DIFFERS: surface.base += 64 * is_odd, READ_AT(0); break;
    case WIDTH_DIFFERS: surface.width += 4 * is_odd, surface.pitch = 80, READ_AT(0); break;
    case HEIGHT_DIFFERS: surface.height -= is_odd, READ_AT(0); break;
    case PITCH_DIFFERS: surface.pitch += 16 * is_odd, READ_AT(0); break;
    case COLUMN_DIFFERS: READ_AT(2 * is_odd); break;
    case BLOCK_WITHOUT_A_LANE: if (LANE > 0) READ_AT(0); break;
    case DPAS_WITHOUT_A_LANE: if (LANE > 0) sums = matrix_mad((rows_t)0, (int8)0, sums); break;
    case LOCAL_READ_UNALIGNED: sums = matrix_mad((rows_t)0, read_words(tile + 2), sums); break;
    case LOCAL_READ_DIFFERS: sums = matrix_mad(read_rows(tile + 8 * is_odd), (int8)0, sums); break;
    case LOCAL_WRITE_UNALIGNED: write_words(tile + 2, (uint8)0); break;
    case WAIT_BEFORE_ARRIVING: barrier_wait(&watch), barrier_arrive(&watch); break;
    case ARRIVE_TWICE: barrier_arrive(&watch), barrier_arrive(&watch), barrier_wait(&watch), barrier_wait(&watch); break;
    case NEVER_WAIT: barrier_arrive(&watch); break;
    case ONE_SUB_GROUP_ARRIVES: if (get_sub_group_id() == 0) barrier_arrive(&watch), barrier_wait(&watch); break;
    }
    CHECK_BARRIERS(&watch);
    sums = matrix_mad((rows_t)0, read_words(tile), sums);
    undefined[ITEM] = any(isnan(WATCHED(&watch, sums)));
}
