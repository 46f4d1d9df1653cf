// Vectors of LANES numbers, on which C's operators work. The layers are written once, on these.
// The build defines NEON, or AVX512 and VNNI in any mix; with none of them it is AVX2.
#pragma once

#include <math.h>
#include <string.h>

#include "step.h"

#ifdef NEON
#include "neon.h"
#else
#include "x86.h"
#endif

// A tile of a product is ROWS x COLUMNS sums, which stay in registers.
enum { COLUMNS = VECTORS * LANES };

typedef uint32_t Words __attribute__((vector_size(4 * LANES)));

// For a loop whose count is a small constant.
#define UNROLLED _Pragma("GCC unroll 16")

// Runs `call(rows)` with a constant that is at least `count`, so that a last, short tile costs less.
#define WITH_CONSTANT_ROWS(count, call) \
    ((count) > ROWS * 2 / 3 ? call(ROWS) : (count) > ROWS / 3 ? call(ROWS * 2 / 3) : call(ROWS / 3))

INLINE Floats load(const void *from) {
    Floats value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE Ints load_ints(const void *from) { return (Ints)load(from); }
INLINE void store(void *to, Floats value) { memcpy(to, &value, sizeof value); }
INLINE Floats to_floats(Ints value) { return __builtin_convertvector(value, Floats); }
INLINE Floats magnitude(Floats value) { return (Floats)((Ints)value & INT32_MAX); }

// The ragged end of a row: these touch only `count` items, which may be more than a vector's, or none.

INLINE Floats load_some(const void *from, Size count, float filler) {
    if (count >= LANES) return load(from);
    Floats value = splat(filler);
    if (count > 0) memcpy(&value, from, 4 * count);
    return value;
}

INLINE void store_some(void *to, Floats value, Size count) {
    if (count >= LANES) {
        store(to, value);
    } else if (count > 0) {
        Floats copy = value;  // so that `value` itself needs no place in memory
        memcpy(to, &copy, 4 * count);
    }
}

INLINE Ints load_some_bytes(const void *from, Size count) {
    if (count >= LANES) return load_bytes(from);
    uint8_t bytes[LANES] = {0};
    if (count > 0) memcpy(bytes, from, count);
    return load_bytes(bytes);
}

// Rounds two vectors to the nearest codes from 0 to 255.
INLINE void store_codes(uint8_t *to, Floats low, Floats high, Size count) {
    uint8_t bytes[2 * LANES];
    Ints first = nearest_ints(smaller(low, splat(255))), second = nearest_ints(smaller(high, splat(255)));
    if (count >= 2 * LANES) {
        store_bytes(to, first, second);
    } else if (count > 0) {
        store_bytes(bytes, first, second);
        memcpy(to, bytes, count);
    }
}

// Adding this to a float under 2^22 rounds it, and leaves the integer in its low bits.
#define ROUNDER 12582912.0f

INLINE Floats rounded(Floats value) { return value + ROUNDER - ROUNDER; }

INLINE float lane_sum(Floats value) {
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLLED for (int i = 0; i < half; i++) value[i] += value[i + half];
    }
    return value[0];
}

INLINE float lane_max(Floats value) {
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLLED for (int i = 0; i < half; i++) value[i] =
            value[i] > value[i + half] ? value[i] : value[i + half];
    }
    return value[0];
}
