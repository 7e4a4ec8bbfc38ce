// Multiply-adds on a CPU, with a main loop of its own. Needs share.cl and transpose_cpu.cl.
//
// One work-item owns a tile. It packs B's columns for all of k, once, into panels that stay in the level 2
// cache. Then it passes A over them a sliver of rows at a time, which stays in level 1. A sliver's
// results are whole after one pass, so they go straight to the post-ops.
//
// Settings: VECTOR_LANES; SLIVER, its rows; and PACKED_FLOATS, which must hold one panel.

#define vector_t PASTE(float, VECTOR_LANES)
// A register tile is a sliver by a panel. It takes three quarters of the registers.
#define PANEL_VECTORS (VECTOR_LANES == 16 ? 4 : 2)
#define PANEL (PANEL_VECTORS * VECTOR_LANES)
// The most columns that are packed at once.
#define MOST_COLUMNS 256
// A step is TILE_K values of k. The padding keeps the rows of a sliver in different cache sets.
#define SLIVER_PITCH (TILE_K + 16)

INLINE floats_t read_chunk(int factor, Input data, long at, bool inside) {
    Chunk chunk;
    chunk_load(&chunk, factor, element_at(factor, data, at), inside);
    return chunk_as_floats(&chunk, factor);
}

// Packs `columns` columns from `first` as [panel][k][PANEL], with zeros up to `depth` and to whole panels.
INLINE void pack(float *packed, Input b, const Geometry *geometry, int first, int columns, int depth) {
    int padded = DIV_CEIL(columns, PANEL) * PANEL;
#if B_ALONG_K
    ROLLED for (int column = 0; column < padded; column += CHUNK) {
        float *to = packed + column / PANEL * depth * PANEL + column % PANEL;
        ROLLED for (int k = 0; k < depth; k += CHUNK) {
            floats_t lines[CHUNK];
            UNROLL for (int i = 0; i < CHUNK; i++)
                lines[i] = read_chunk(FACTOR_B, b, (first + min(column + i, columns - 1)) * geometry->b_pitch + k, true);
            transpose_chunks(lines);
            UNROLL for (int i = 0; i < CHUNK; i++) *(floats_t *)(to + (k + i) * PANEL) = lines[i];
        }
    }
#else
    ROLLED for (int k = 0; k < depth; k++)
        ROLLED for (int column = 0; column < padded; column += PANEL) {
            floats_t *to = (floats_t *)(packed + column * depth + k * PANEL);
            long at = k * geometry->b_pitch + first + column;
            int inside = k < geometry->k ? columns - column : 0;
            UNROLL for (int i = 0; i < PANEL / CHUNK; i++) to[i] = read_chunk(FACTOR_B, b, at + i * CHUNK, i * CHUNK < inside);
        }
#endif
}

// Copies `length` values of a row of A, or zeros.
INLINE void copy_run(float *to, Input from, int length, bool inside) {
    if (inside) _Pragma("unroll 4") for (int k = 0; k < length; k += CHUNK) *(floats_t *)(to + k) = read_chunk(FACTOR_A, from, k, true);
    else ROLLED for (int k = 0; k < length; k += CHUNK) *(floats_t *)(to + k) = 0.0f;
}

// The sums of a sliver by all packed columns.
typedef vector_t Totals[SLIVER][MOST_COLUMNS / VECTOR_LANES];

// Multiplies a step of the sliver by the first `vectors` vectors of a panel, whose totals start at number `first`.
// Each step is summed from zero, which rounds less than adding every term to the larger total.
INLINE void multiply_panel(Totals totals, int first, bool adds, const float *sliver, const vector_t *panel, int length, int vectors) {
    vector_t sums[SLIVER][PANEL_VECTORS];
    UNROLL for (int i = 0; i < SLIVER; i++) UNROLL for (int j = 0; j < PANEL_VECTORS; j++) sums[i][j] = 0.0f;
    ROLLED for (const float *end = sliver + length; sliver < end;)
        UNROLL for (int k = 0; k < 4; k++, sliver++, panel += PANEL_VECTORS)
            UNROLL for (int i = 0; i < SLIVER; i++)
                UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
                    if (j < vectors) sums[i][j] += sliver[i * SLIVER_PITCH] * panel[j];
    UNROLL for (int i = 0; i < SLIVER; i++)
        UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
            if (j < vectors) totals[i][first + j] = adds ? totals[i][first + j] + sums[i][j] : sums[i][j];
}

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry
#if WINDOWS
                       , Windows windows
#endif
                       POST_OP_PARAMETERS) {
    float packed[PACKED_FLOATS] __attribute__((aligned(128))), sliver[SLIVER * SLIVER_PITCH] __attribute__((aligned(128)));
    Totals totals __attribute__((aligned(128)));
    Share share = share_of_group(&geometry, geometry.tile_m, geometry.tile_n);
    Input a = element_at(FACTOR_A, START(a), batch_offset(&geometry, geometry.a_batch, share.batch));
    Input b = element_at(FACTOR_B, START(b), batch_offset(&geometry, geometry.b_batch, share.batch));
    long start = batch_offset(&geometry, geometry.dst_batch, share.batch);
    int m_end = min(share.m + geometry.tile_m, geometry.m), n_end = min(share.n + geometry.tile_n, geometry.n);
    int depth = DIV_CEIL(geometry.k, CHUNK) * CHUNK, at_once = min(PACKED_FLOATS / depth / PANEL * PANEL, MOST_COLUMNS);

    ROLLED for (int n = share.n; n < n_end; n += at_once) {
        int columns = min(n_end - n, at_once), vectors = DIV_CEIL(columns, VECTOR_LANES);
        pack(packed, b, &geometry, n, columns, depth);
        ROLLED for (int m = share.m; m < m_end; m += SLIVER) {
            // Rows past the end repeat the last one. Their results are not stored.
#if WINDOWS
            Place corners[SLIVER];
            ROLLED for (int i = 0; i < SLIVER; i++) corners[i] = window_corner(&windows, min(m + i, m_end - 1));
#endif
            ROLLED for (int k = 0; k < depth; k += TILE_K) {
                int length = min(depth - k, TILE_K);
#if WINDOWS
                ROLLED for (int done = 0, run; done < length; done += run) {
                    // A tap's channels are neighbours in the source.
                    uint number = k + done;
                    run = min((int)(windows.channels.value - take_remainder(&number, windows.channels)), length - done);
                    Place tap = window_tap(&windows, k + done);
                    ROLLED for (int i = 0; i < SLIVER; i++)
                        copy_run(sliver + i * SLIVER_PITCH + done, element_at(FACTOR_A, a, corners[i].offset + tap.offset), run,
                                 is_inside(&windows, corners[i], tap));
                }
#else
                ROLLED for (int i = 0; i < SLIVER; i++)
                    copy_run(sliver + i * SLIVER_PITCH, element_at(FACTOR_A, a, min(m + i, m_end - 1) * geometry.a_pitch + k), length, true);
#endif
                ROLLED for (int first = 0; first < vectors; first += PANEL_VECTORS) {
                    const vector_t *panel = (const vector_t *)packed + first * depth + k * PANEL_VECTORS;
                    if (PANEL_VECTORS > 2 && vectors - first <= 2) multiply_panel(totals, first, k > 0, sliver, panel, length, 2);
                    else multiply_panel(totals, first, k > 0, sliver, panel, length, PANEL_VECTORS);
                }
            }
            ROLLED for (int i = 0; i < min(m_end - m, SLIVER); i++)
                ROLLED for (int column = 0; column < columns; column += WIDTH)
                    store_results(*(const vec *)((const float *)totals[i] + column), min(columns - column, WIDTH),
                                  &geometry, START(dst), start, share.batch, m + i, n + column POST_OP_ARGUMENTS);
        }
    }
}
