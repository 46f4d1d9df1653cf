// The int8 tile for VNNI and for NEON. One instruction adds four products to a 32-bit lane, exactly.
#pragma once

#include "packed.h"

#ifdef NEON
// `sdot` takes its group from a lane of a register, so one load serves four groups of a row.
INLINE void add_chunk(const int rows, const InputChunk *input, const WeightChunk *weights,
                      Register totals[ROWS][VECTORS]) {
    _Pragma("GCC unroll 1") for (int g = 0; g < GROUPS; g += 4) {
        int8x16_t codes[ROWS];
        UNROLLED for (int r = 0; r < rows; r++) codes[r] =
            vld1q_s8((const int8_t *)input->codes[r] + g * GROUP);
#define ADD_GROUP(lane)                                                            \
    UNROLLED for (int v = 0; v < VECTORS; v++) {                                   \
        int8x16_t columns = vld1q_s8(weights->codes[g + lane][v * LANES]);         \
        UNROLLED for (int r = 0; r < rows; r++) {                                  \
            totals[r][v] = vdotq_laneq_s32(totals[r][v], columns, codes[r], lane); \
        }                                                                          \
    }
        ADD_GROUP(0)
        ADD_GROUP(1)
        ADD_GROUP(2)
        ADD_GROUP(3)
    }
}
#else
INLINE void add_chunk(const int rows, const InputChunk *input, const WeightChunk *weights,
                      Register totals[ROWS][VECTORS]) {
    _Pragma("GCC unroll 2") for (int g = 0; g < GROUPS; g++) {
        Register columns[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            columns[v] = (Register)load(weights->codes[g][v * LANES]);
            PIN(columns[v]);
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            const Register codes = splat_word(input->codes[r] + g * GROUP);
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                totals[r][v] = DOT(dpbusd)(totals[r][v], codes, columns[v]);
                PIN(totals[r][v]);
            }
        }
    }
}
#endif

// sums = (codes - zero) x weights, for `rows` rows. It also fetches one cache line a chunk, from `ahead` on.
INLINE void int8_tile(const int rows, Strip strip, Panel panel, Size chunks, int zero, const char *ahead,
                      Ints sums[ROWS][VECTORS]) {
    Register totals[ROWS][VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        Ints share = load_ints(panel.sums + v * LANES) * (CODE_SHIFT - zero);
        UNROLLED for (int r = 0; r < rows; r++) totals[r][v] = (Register)share;
    }
    for (Size c = 0; c < chunks; c++) {
        __builtin_prefetch(ahead + c * CACHE_LINE, 0, 2);
        add_chunk(rows, strip.chunks + c, panel.chunks + c, totals);
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = (Ints)totals[r][v];
    }
}
