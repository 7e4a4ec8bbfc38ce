// Split-K in one launch. Each warp leaves its sums in global memory, and counts itself in. The last
// of the warps that have the same results adds them all up, always in the same order. Needs tiles.cl.

#if SPLIT_K
#define SPLIT_PARAMETERS , OUTPUT(partial), OUTPUT(counters)
#define WARP_VECTORS (BLOCKS * BLOCK_SUMS / 4)
// Small tiles have registers left to load two splits at once.
#if WARP_VECTORS <= 16
#define SPLITS_AT_ONCE _Pragma("unroll 2")
#else
#define SPLITS_AT_ONCE ROLLED
#endif

// Whether this warp was the last, and so has the whole sums. `warp` counts those of one tile.
INLINE bool merge_splits(Sums *sums, const Geometry *geometry, Share share, int warp, Output partial, Output counters) {
    uint splits = geometry->splits.value, tiles_m = DIV_CEIL(geometry->m, TILE_M), tiles_n = DIV_CEIL(geometry->n, TILE_N);
    uint part = ((share.batch * tiles_m + share.m / TILE_M) * tiles_n + share.n / TILE_N) * 4 * PARTS_M + warp;
    global float4 *all = (global float4 *)partial + (ulong)part * splits * WARP_VECTORS * 32 + LANE;
    float *own = (float *)sums->at;
    UNROLL for (int i = 0; i < WARP_VECTORS; i++) all[(share.split * WARP_VECTORS + i) * 32] = vload4(i, own);
    warp_barrier();
    // The last to come wraps the counter round to 0.
    uint earlier = 0;
    if (LANE == 0)
        __asm__ volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                         : "=r"(earlier) : "l"((ulong)((global uint *)counters + part)), "r"(splits - 1) : "memory");
    warp_barrier();
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, 0xffffffff;" : "+r"(earlier) :: "memory");
    if (earlier != splits - 1) return false;

    UNROLL for (int i = 0; i < 4 * WARP_VECTORS; i++) own[i] = 0.0f;
    SPLITS_AT_ONCE for (uint split = 0; split < splits; split++)
        UNROLL for (int i = 0; i < WARP_VECTORS; i++) vstore4(vload4(i, own) + all[(split * WARP_VECTORS + i) * 32], i, own);
    return true;
}
#else
#define SPLIT_PARAMETERS
#endif
