// The tiles for operands of 32-bit words: floats, or on x86 pairs of 16-bit integers, which go faster.
// Each gives sums = inputs x panel. `inputs` has `depth` words in each row, and `panel` COLUMNS at each
// depth.
#pragma once

#include "simd.h"

INLINE void float_tile(const int rows, const float *const inputs[ROWS], const float *panel, Size depth,
                       Floats sums[ROWS][VECTORS]) {
    Floats totals[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) totals[r][v] = splat(0);
    }
    _Pragma("GCC unroll 2") for (Size k = 0; k < depth; k++) {
        Floats columns[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            columns[v] = load(panel + k * COLUMNS + v * LANES);
            PIN(columns[v]);
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            const Floats input = splat(inputs[r][k]);
            UNROLLED for (int v = 0; v < VECTORS; v++) totals[r][v] =
                multiply_add(input, columns[v], totals[r][v]);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = totals[r][v];
    }
}

#if HAS_PAIR_PRODUCTS
// `depth` is a multiple of 8, and the caller sees to it that every sum fits 32 bits.
INLINE void pair_tile(const int rows, const float *const inputs[ROWS], const float *panel, Size depth,
                      Floats sums[ROWS][VECTORS]) {
    Register totals[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) totals[r][v] = (Register){0};
    }
    for (Size start = 0; start < depth; start += 8) {
        UNROLLED for (Size i = 0; i < 8; i++) {
            const float *words = panel + (start + i) * COLUMNS;
            const Register first = (Register)load(words), second = (Register)load(words + LANES);
            UNROLLED for (int r = 0; r < rows; r++)
                add_pair_products(totals[r], inputs[r] + start + i, first, second);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = to_floats((Ints)totals[r][v]);
    }
}
#else
#define pair_tile float_tile  // it is never called
#endif
