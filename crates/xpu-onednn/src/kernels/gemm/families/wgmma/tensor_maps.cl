// Copies tiles with the tensor memory accelerator (TMA). One work-item asks for a whole tile, which
// arrives in the layout that wgmma reads, with zeros for what is past an edge.
//
// The TMA needs a tensor map of the factor, in global memory. The host does not know a buffer's
// address, so each work-group writes maps of its own. That takes less than a microsecond.
//
// Settings: MAP_BYTES, the size and alignment of a map.

#define SET_IN_MAP(field, value) \
    __asm__ volatile(HOPPER_MARK "tensormap.replace.tile." field ".shared::cta.b1024.b32 [%0], " value ";" :: "r"(draft) : "memory")
#define SET_AXIS(axis, size, box)                                                                                  \
    __asm__ volatile(HOPPER_MARK "tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], " #axis ", %1; "   \
                                 "tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], " #axis ", %2; "      \
                                 "tensormap.replace.tile.element_stride.shared::cta.b1024.b32 [%0], " #axis ", 1;" \
                     :: "r"(draft), "r"(size), "r"(box) : "memory")

// A factor as the TMA sees it.
typedef struct {
    Output map;
    bool along_k;
    int outer, count;  // the rows of A or columns of B in a tile, and in all
} Mapped;

// The lines that one copy, a box, has. Writing zeros is slow, so for a factor along k it has no more
// than the matrix. What the rest of its tile holds reaches only results that are not stored.
INLINE int box_lines(Mapped factor) { return factor.along_k ? min(factor.outer, factor.count) : TILE_K; }

// A whole warp writes the map, by way of `room`. Its third axis moves the whole matrix by a chunk, so that
// one coordinate reaches any batch.
INLINE void write_map(Mapped factor, local uint *room, Input data, long pitch, int k) {
    uint draft = (uint)(size_t)room;
    room[LANE] = 0;
    warp_barrier();
    if (LANE == 0) {
        __asm__ volatile(HOPPER_MARK "tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1; "
                                     "tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], 0, %2; "
                                     "tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], 1, %3;"
                         :: "r"(draft), "l"((ulong)data), "l"(pitch * sizeof(ushort)), "l"(CHUNK * sizeof(ushort)) : "memory");
        SET_IN_MAP("rank", "2");  // one less than the axes
        SET_AXIS(0, factor.along_k ? k : factor.count, PANEL);
        SET_AXIS(1, factor.along_k ? factor.count : k, box_lines(factor));
        SET_AXIS(2, INT_MAX, 1);
        SET_IN_MAP("elemtype", "1");  // u16
        SET_IN_MAP("interleave_layout", "0");
        SET_IN_MAP("swizzle_mode", "3");  // 128 bytes
        SET_IN_MAP("fill_mode", "0");     // zeros
    }
    warp_barrier();
    __asm__ volatile(HOPPER_MARK "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128; "
                                 "fence.proxy.tensormap::generic.acquire.gpu [%0], 128; "
                                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
                     :: "l"((ulong)factor.map), "r"(draft) : "memory");
    warp_barrier();
}

// Starts to copy the tile at `k` and at row or column `first`, of the batch that starts `batch_start` elements
// in. That is one arrival at `full`, whose phase then also waits for the bytes.
INLINE void copy_tile(local uint4 *to, Mapped factor, long batch_start, int first, int k, uint full) {
    int boxes = factor.along_k ? 1 : DIV_CEIL(factor.outer, PANEL), lines = boxes * box_lines(factor);
    __asm__ volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(full), "r"(lines * LINE_BYTES) : "memory");
    UNROLL for (int box = 0; box < DIV_CEIL(GREATER(TILE_M, TILE_N), PANEL); box++)
        if (box < boxes)
            __asm__ volatile(HOPPER_MARK "cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes "
                                         "[%0], [%1, {%2, %3, %4}], [%5];"
                             :: "r"((uint)(size_t)(to + box * PANEL_CHUNKS)), "l"((ulong)factor.map),
                                "r"(factor.along_k ? k : first + box * PANEL), "r"(factor.along_k ? first : k),
                                "r"((int)(batch_start / CHUNK)), "r"(full) : "memory");
}
