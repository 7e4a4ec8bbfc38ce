// How gemm.cl divides a product. Needs roles.cl and share.cl.
//
// There is one work-group for each core, and each takes one share after another (a persistent
// kernel), so the producer fetches the next tile while the consumers store the last. PARTS_M
// consumers share a tile's rows. If that is 1, two take turns, and one stores while the other
// multiplies (ping-pong).

#define TURNS (CONSUMERS / PARTS_M)
// A consumer's sums are blocks of 64 rows, of which each warp has 16.
#define BLOCKS (TILE_M / PARTS_M / PANEL)
#define BLOCK_SUMS (TILE_N / 2)
#define WARP_ROWS 16

typedef struct {
    float at[BLOCKS][BLOCK_SUMS];
} Sums;

// A stage is a tile of A followed by a tile of B. A tile that lies along k is its lines. Any other is
// a panel for each 64 rows of A or columns of B. Either way, 64 of those take PANEL_CHUNKS.
#define PANEL_CHUNKS (PANEL * LINE_BYTES / 16)
#define A_CHUNKS (TILE_M * LINE_BYTES / 16)
#define STAGE_CHUNKS (A_CHUNKS + DIV_CEIL(TILE_N, PANEL) * PANEL_CHUNKS)

#define FOR_EACH_SHARE(index, geometry) \
    ROLLED for (uint index = get_group_id(0); index < (geometry)->shares; index += get_num_groups(0))
