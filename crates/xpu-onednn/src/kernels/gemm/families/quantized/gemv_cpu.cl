// GEMV on quantised weights, for CPUs. Needs packets_cpu.cl, output.cl and share.cl.
//
// A work-item takes TILE_M rows by one strip of columns. Each vector of weights is multiplied by one
// element of each row. A must be contiguous along k.

// A multiply-add waits for the last one into the same sum, so few rows need several sums each.
#define CHAINS (TILE_M <= 2 ? 4 : TILE_M <= 4 ? 2 : 1)
// The sums start from zero after this much of k, which rounds less than adding every term to the total.
#define SPAN_K 256

GROUP_KERNEL void gemm(INPUT(a), INPUT(b), OUTPUT(dst), Geometry geometry QUANTIZATION_PARAMETERS POST_OP_PARAMETERS) {
    Share share = share_of_group(&geometry, TILE_M, TILE_N);
    DECLARE_WEIGHTS(weights, share.batch);
    Strip strip;
    strip_open(&strip, &weights, share.n);
    // Rows past the end repeat the last one, so reading them is safe. Their results are not stored.
    Input a_data = element_at(FACTOR_A, START(a), batch_offset(&geometry, geometry.a_batch, share.batch)), rows[TILE_M];
    weights_t totals[TILE_M];
    UNROLL for (int i = 0; i < TILE_M; i++) {
        rows[i] = element_at(FACTOR_A, a_data, min(share.m + i, geometry.m - 1) * geometry.a_pitch);
        totals[i] = 0.0f;
    }

    ROLLED for (int first = share.k_begin; first < share.k_end; first += SPAN_K) {
        int depth = min(share.k_end - first, SPAN_K);
        float factors[TILE_M][SPAN_K];
        weights_t sums[TILE_M][CHAINS];
        UNROLL for (int i = 0; i < TILE_M; i++) {
            ROLLED for (int k = 0; k < depth; k += CHUNK) {
                Chunk chunk;
                chunk_load(&chunk, FACTOR_A, element_at(FACTOR_A, rows[i], first + k), true);
                store_floats(chunk_as_floats(&chunk, FACTOR_A), 0, factors[i] + k);
            }
            UNROLL for (int chain = 0; chain < CHAINS; chain++) sums[i][chain] = 0.0f;
        }
        ROLLED for (int k = 0; k < depth; k += STRIP_K) {
            words_t words[4];
            strip_read(words, &strip, first + k);
            const float *step = factors[0] + k;
            UNROLL for (int word = 0; word < 4; word++) {
                if (word % PACKET_WORDS == 0) strip_scale_for(&strip, &weights, first + k + word * WORD_K);
                UNROLL for (int code = 0; code < WORD_K; code++) {
                    weights_t values = strip_weights(&strip, words[word], code);
                    UNROLL for (int i = 0; i < TILE_M; i++) sums[i][code % CHAINS] += step[i * SPAN_K + word * WORD_K + code] * values;
                }
            }
        }
        UNROLL for (int i = 0; i < TILE_M; i++) {
            UNROLL for (int chain = 1; chain < CHAINS; chain++) sums[i][0] += sums[i][chain];
            totals[i] += sums[i][0];
        }
    }

    long start = batch_offset(&geometry, geometry.dst_batch, share.batch) + share.split * geometry.dst_split;
    ROLLED for (int i = 0; i < min(geometry.m - share.m, TILE_M); i++)
        store_results(totals[i], min(geometry.n - share.n, TILE_N), &geometry, START(dst), start, share.batch, share.m + i,
                      share.n POST_OP_ARGUMENTS);
}
