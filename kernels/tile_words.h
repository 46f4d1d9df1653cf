// The tile for operands of 32-bit words: floats, or on x86 pairs of 16-bit integers, which go twice as fast.
#pragma once

#include "simd.h"

// sums = rows x panel. `inputs` has `depth` words in each row, and `panel` COLUMNS words at each depth.
// The caller sees to it that a sum of pairs fits 32 bits.
INLINE void word_tile(const int rows, const bool pairs, const float *const inputs[ROWS], const float *panel,
                      Size depth, Floats sums[ROWS][VECTORS]) {
    Floats floats[ROWS][VECTORS];
    Ints ints[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) floats[r][v] = splat(0), ints[r][v] = (Ints){0};
    }
    _Pragma("GCC unroll 4") for (Size k = 0; k < depth; k++) {
        Floats columns[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            columns[v] = load(panel + k * COLUMNS + v * LANES);
            PIN(columns[v]);
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            Floats word = splat_word(inputs[r] + k);
            PIN(word);
            UNROLLED for (int v = 0; v < VECTORS; v++) {
#if HAS_PAIR_PRODUCTS
                if (pairs) {
                    ints[r][v] = add_pair_products(ints[r][v], (Ints)word, (Ints)columns[v]);
                    PIN(ints[r][v]);
                    continue;
                }
#endif
                floats[r][v] = multiply_add(word, columns[v], floats[r][v]);
            }
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = pairs ? to_floats(ints[r][v]) : floats[r][v];
    }
}
