// Fills the stages of gemm.cl. The TMA copies both factors, unless GATHERS is set: A is then a
// convolution's windows, and all of the producer's work-items copy, with cp.async. They copy B so too,
// since a warp that also drove the TMA would hold up the others.

#define FILLERS (GATHERS ? WARPGROUP : 2)
#define PRODUCER_REGISTERS (GATHERS ? 88 : CONSUMERS > 2 ? 24 : 40)

// Visits the steps of a share. All have as many: past the end of k, the copies give zeros.
#define FOR_EACH_STEP(k, step, share, geometry) \
    ROLLED for (int k = (share).k_begin; k < (share).k_begin + (geometry)->k_per_split; k += TILE_K, step++)

#if GATHERS
// Copies this work-item's chunks of the tile of B that starts at `k` and at column `first`.
INLINE void copy_weights(local uint4 *to, Input b, const Geometry *geometry, int first, int k) {
    int line = (B_ALONG_K ? first : k) + OWN_LINE, position = (B_ALONG_K ? k : first) + OWN_POSITION;
    int lines_left = (B_ALONG_K ? geometry->n : geometry->k) - line;
    int length_left = (B_ALONG_K ? geometry->k : min(geometry->n, first + TILE_N)) - position;
    Input from = element_at(FACTOR_B, b, line * geometry->b_pitch + position);
    UNROLL for (int band = 0; band < (B_ALONG_K ? TILE_N : TILE_K) / BAND_LINES; band++) {
        UNROLL for (int panel = 0; panel < (B_ALONG_K ? 1 : DIV_CEIL(TILE_N, PANEL)); panel++)
            async_copy_chunk(to + panel * PANEL_CHUNKS + band * BAND_CHUNKS, element_at(FACTOR_B, from, panel * PANEL),
                             (band * BAND_LINES < lines_left) & (panel * PANEL < length_left));
        from = element_at(FACTOR_B, from, BAND_LINES * geometry->b_pitch);
    }
}

INLINE void produce(Ring ring, local uint4 *stages, Input a, Input b, const Geometry *geometry, const Windows *windows) {
    uint step = 0;
    FOR_EACH_SHARE(index, geometry) {
        Share share = share_number(geometry, index, TILE_M, TILE_N);
        Input source = element_at(FACTOR_A, a, batch_offset(geometry, geometry->a_batch, share.batch));
        Input weights = element_at(FACTOR_B, b, batch_offset(geometry, geometry->b_batch, share.batch));
        // Rows past the end repeat the last one, so reading them is safe. Their results are not stored.
        Place corners[TILE_M / BAND_LINES];
        UNROLL for (int band = 0; band < TILE_M / BAND_LINES; band++)
            corners[band] = window_corner(windows, min(share.m + band * BAND_LINES + OWN_LINE, geometry->m - 1));
        FOR_EACH_STEP(k, step, share, geometry) {
            local uint4 *own = stages + step % STAGES * STAGE_CHUNKS + OWN_CHUNK;
            Place tap = window_tap(windows, k + OWN_POSITION);
            Input tapped = element_at(FACTOR_A, source, tap.offset);
            ring_await_free(ring, step);
            UNROLL for (int band = 0; band < TILE_M / BAND_LINES; band++)
                async_copy_chunk(own + band * BAND_CHUNKS, element_at(FACTOR_A, tapped, corners[band].offset),
                                 (k + OWN_POSITION < geometry->k) & is_inside(windows, corners[band], tap));
            copy_weights(own + A_CHUNKS, weights, geometry, share.n, k);
            ring_fill_after_copies(ring, step);
        }
    }
    async_commit();
    async_wait(0);
}
#else
// One warp's work: all the tiles of one factor. `maps` has room for two maps of each work-group, and one
// more, so that they can be aligned.
INLINE void produce_factor(Ring ring, local uint4 *stages, Input data, bool is_b, const Geometry *geometry, Output maps, local uint *room) {
    Mapped factor = {maps + -(size_t)maps % MAP_BYTES + (2 * get_group_id(0) + is_b) * MAP_BYTES,
                     is_b ? B_ALONG_K : A_ALONG_K, is_b ? TILE_N : TILE_M, is_b ? geometry->n : geometry->m};
    write_map(factor, room, data, is_b ? geometry->b_pitch : geometry->a_pitch, geometry->k);
    if (LANE != 0) return;
    uint step = 0;
    FOR_EACH_SHARE(index, geometry) {
        Share share = share_number(geometry, index, TILE_M, TILE_N);
        long start = batch_offset(geometry, is_b ? geometry->b_batch : geometry->a_batch, share.batch);
        FOR_EACH_STEP(k, step, share, geometry) {
            ring_await_free(ring, step);
            copy_tile(stages + step % STAGES * STAGE_CHUNKS, factor, start, is_b ? share.n : share.m, k, ring_full(ring, step));
        }
    }
}

INLINE void produce(Ring ring, local uint4 *stages, Input a, Input b, const Geometry *geometry, Output maps, local uint *drafts) {
    if (WARP == 0) produce_factor(ring, stages, a, false, geometry, maps, drafts);
    if (WARP == 1) produce_factor(ring, stages + A_CHUNKS, b, true, geometry, maps, drafts + MAP_BYTES / sizeof(uint));
}
#endif
