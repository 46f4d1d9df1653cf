// The int8 tile for AVX2, and for AVX-512 without VNNI.
//
// `maddubs` multiplies bytes and adds neighbours into 16-bit lanes. Widening each result to 32 bits would
// take a second multiplication, and halve the speed. So a lane adds up a whole chunk's 16 products first.
// It starts from minus the zero point's share and may wrap on the way, but ends on the true sum of
// (code - zero) x weight whenever that fits 16 bits. Where the lengths of the two vectors do not prove that
// it fits, the chunk is widened at every step.
#pragma once

#include "packed.h"

INLINE Register widened(Register shorts) { return MM(madd_epi16)(shorts, MM(set1_epi16)(1)); }

INLINE void add_in_16_bits(const int rows, const bool has_zero, const InputChunk *input,
                           const WeightChunk *weights, Register minus_zero, Ints sums[ROWS][VECTORS]) {
    Register lanes[ROWS][VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        Register start = MM(mullo_epi16)((Register)load(weights->sums[v * LANES]), minus_zero);
        UNROLLED for (int r = 0; r < rows; r++) lanes[r][v] = start;
    }
    UNROLLED for (int g = 0; g < GROUPS; g++) {
        Register columns[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            columns[v] = (Register)load(weights->codes[g][v * LANES]);
            PIN(columns[v]);
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            const Register codes = splat_word(input->codes[r] + g * GROUP);
            Register products[VECTORS];  // all before any is added, which spreads better over the units
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                products[v] = MM(maddubs_epi16)(codes, columns[v]);
                PIN(products[v]);
            }
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                lanes[r][v] = g || has_zero ? MM(add_epi16)(lanes[r][v], products[v]) : products[v];
                PIN(lanes[r][v]);
            }
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] += (Ints)widened(lanes[r][v]);
    }
    __asm__ volatile(""
                     :
                     :
                     : "memory");  // no register is left for these sums, so keep the compiler from trying
}

// Adds the products with those weights whose bytes are set in `mask`, with no share for the zero point.
INLINE void add_in_32_bits(const int rows, const InputChunk *input, const WeightChunk *weights, int32_t mask,
                           Ints sums[ROWS][VECTORS]) {
    _Pragma("GCC unroll 1") for (int v = 0; v < VECTORS; v++) {
        Register columns[GROUPS];
        UNROLLED for (int g = 0; g < GROUPS; g++) columns[g] =
            (Register)(load_ints(weights->codes[g][v * LANES]) & mask);
        _Pragma("GCC unroll 2") for (int r = 0; r < rows; r++) {
            Ints total = sums[r][v];
            UNROLLED for (int g = 0; g < GROUPS; g++) {
                total +=
                    (Ints)widened(MM(maddubs_epi16)(splat_word(input->codes[r] + g * GROUP), columns[g]));
            }
            sums[r][v] = total;
        }
    }
}

INLINE void add_chunks(const int rows, const bool has_zero, Strip strip, Panel panel, Size chunks, int zero,
                       const char *ahead, Ints sums[ROWS][VECTORS]) {
    const int32_t *limits = panel.limits + (has_zero ? 0 : chunks);
    const Register minus_zero = MM(set1_epi16)((int16_t)-zero);
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = (Ints){0};
    }
    for (Size c = 0; c < chunks; c++) {
        const WeightChunk *weights = panel.chunks + c;
        __builtin_prefetch(ahead + c * CACHE_LINE, 0, 2);
        if (__builtin_expect(strip.lengths[c] <= limits[c], 1)) {
            add_in_16_bits(rows, has_zero, strip.chunks + c, weights, minus_zero, sums);
            continue;
        }
        const bool apart = limits[c] == UNSAFE_PAIRS;  // then even and odd weights go in a pass each
        for (int pass = 0; pass <= apart; pass++) {
            add_in_32_bits(rows, strip.chunks + c, weights,
                           !apart ? -1
                           : pass ? 0x00FF00FF
                                  : ~0x00FF00FF,
                           sums);
        }
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            Ints share = (Ints)MM(madd_epi16)((Register)load(weights->sums[v * LANES]), minus_zero);
            UNROLLED for (int r = 0; r < rows; r++) sums[r][v] += share;
        }
    }
}

// sums = (codes - zero) x weights, for `rows` rows. It also fetches one cache line a chunk, from `ahead` on.
INLINE void int8_tile(const int rows, Strip strip, Panel panel, Size chunks, int zero, const char *ahead,
                      Ints sums[ROWS][VECTORS]) {
    zero ? add_chunks(rows, true, strip, panel, chunks, zero, ahead, sums)
         : add_chunks(rows, false, strip, panel, chunks, 0, ahead, sums);
}
