// Exponentials, activations, and sums over a row.
#pragma once

#include "simd.h"

#define LOG2_E 1.44269504f

// factor * 2^x, for x up to 100: a polynomial in x's fraction, whose exponent then takes the whole part.
// It is within 3 parts in 10^7, or 1 in 10^4 if `rough`. Far below zero it stays a tiny normal number.
INLINE Floats power_of_two(Floats x, const float factor, const bool rough) {
    static const float CUBIC[] = {0.05517167f, 0.24261113f, 0.69326097f, 0.99992806f};
    static const float QUINTIC[] = {0.00132765f, 0.00967554f, 0.05550713f,
                                    0.24022120f, 0.69314697f, 1.00000007f};
    const float *terms = rough ? CUBIC : QUINTIC;
    const int count = rough ? 4 : 6;
    x = larger(splat(-100), x);
    const Floats whole = x + ROUNDER, fraction = x - (whole - ROUNDER);
    Floats power = splat(factor * terms[0]);
    UNROLLED for (int i = 1; i < count; i++) power = multiply_add(power, fraction, splat(factor * terms[i]));
    return (Floats)((Words)power + ((Words)whole << 23));
}

// x / (1 + 2^exponent)
INLINE Floats gated(Floats x, Floats exponent) {
    return x / (1.0f + power_of_two(smaller(splat(60), exponent), 1, false));
}

// GELU is the one with tanh, written as the sigmoid that it is.
INLINE Floats activate(Floats x, Operation operation, float slope) {
    const float linear = -2 * LOG2_E * 0.7978845608f, cubic = linear * 0.044715f;
    if (operation == GELU) return gated(x, x * multiply_add(x * x, splat(cubic), splat(linear)));
    if (operation == QUICK_GELU) return gated(x, x * (-LOG2_E * slope));
    return operation == RELU ? larger(splat(0), x) : x;
}

typedef enum { SUM, SUM_OF_SQUARES, LARGEST, LARGEST_MAGNITUDE } Fold;

INLINE Floats fold_in(Floats total, Floats x, Fold fold, float centre) {
    if (fold == SUM) return total + x;
    if (fold == SUM_OF_SQUARES) return multiply_add(x - centre, x - centre, total);
    return larger(total, fold == LARGEST ? x : magnitude(x));
}

// One number for a row. Only squares are taken about `centre`; give the others 0.
INLINE float fold_row(const float *x, Size count, Fold fold, float centre) {
    const float neutral = fold == LARGEST ? -INFINITY : 0;
    Floats totals[4] = {splat(neutral), splat(neutral), splat(neutral),
                        splat(neutral)};  // four hide the latency
    Size i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        UNROLLED for (int j = 0; j < 4; j++) totals[j] =
            fold_in(totals[j], load(x + i + j * LANES), fold, centre);
    }
    for (; i < count; i += LANES) {
        totals[0] = fold_in(totals[0], load_some(x + i, count - i, neutral + centre), fold, centre);
    }
    if (fold == SUM || fold == SUM_OF_SQUARES)
        return lane_sum((totals[0] + totals[1]) + (totals[2] + totals[3]));
    return lane_max(larger(larger(totals[0], totals[1]), larger(totals[2], totals[3])));
}

// A row becomes (x - centre) * gain.
typedef struct {
    float centre, gain;
} Rescaling;

INLINE Rescaling layer_norm(const float *x, Size count, float epsilon) {
    float mean = fold_row(x, count, SUM, 0) / (float)count;
    return (Rescaling){mean, 1 / sqrtf(fold_row(x, count, SUM_OF_SQUARES, mean) / (float)count + epsilon)};
}
