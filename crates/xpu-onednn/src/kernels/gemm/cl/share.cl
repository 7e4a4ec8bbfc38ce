// Which part of a product a work-group computes: one tile of one batch's results, over all of k or,
// with split-K, over one part of it. Needs output.cl.

// Tiles are numbered column by column within bands that are this many tiles high (a swizzle).
// Work-groups that run at the same time then cover a compact block of the result, and find each
// other's rows of A and columns of B in the cache.
#define BAND 8

typedef struct {
    int m, n;  // the tile's first row and column
    uint batch;
    int split, k_begin, k_end;
} Share;

INLINE Share share_number(const Geometry *geometry, uint number, int tile_m, int tile_n) {
    uint tiles_m = DIV_CEIL(geometry->m, tile_m), tiles_n = DIV_CEIL(geometry->n, tile_n);
    uint batch = number / (tiles_m * tiles_n), tile = number - batch * tiles_m * tiles_n;
    uint band = tile / (BAND * tiles_n), within = tile - band * BAND * tiles_n;
    uint height = min(tiles_m - band * BAND, (uint)BAND);
    Share share;
    share.m = (band * BAND + within % height) * tile_m, share.n = within / height * tile_n;
    share.split = take_remainder(&batch, geometry->splits), share.batch = batch;
    share.k_begin = share.split * geometry->k_per_split;
    share.k_end = min(share.k_begin + geometry->k_per_split, geometry->k);
    return share;
}

// For a kernel that has a work-group for each share.
INLINE Share share_of_group(const Geometry *geometry, int tile_m, int tile_n) {
    return share_number(geometry, get_group_id(0), tile_m, tile_n);
}
