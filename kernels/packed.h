// How an int8 product's operands lie in memory, in the order in which a tile reads them.
//
// The inner axis is cut into chunks of 32, and a chunk into 8 groups of 4: one instruction multiplies a
// row's group by that group of LANES columns. docs/kernels.md has the picture.
#pragma once

#include "simd.h"

// Without a dot-product instruction, a chunk is summed in 16 bits wherever that is provably safe.
#if defined(VNNI) || defined(NEON)
#define SHORT_SUMS 0
#else
#define SHORT_SUMS 1
#endif

enum { CHUNK = 32, GROUP = 4, GROUPS = CHUNK / GROUP };

// What is taken from every input code. NEON multiplies signed by signed; x86, unsigned by signed.
#ifdef NEON
enum { CODE_SHIFT = 128 };
#else
enum { CODE_SHIFT = 0 };
#endif

typedef struct {
    uint8_t codes[ROWS][CHUNK];
} InputChunk;

typedef struct {
#if SHORT_SUMS
    int16_t sums[COLUMNS][2];  // of the 16 weights that meet in each 16-bit lane
#endif
    int8_t codes[GROUPS][COLUMNS][GROUP];
} WeightChunk;

// The length of inputs is kept as half its square, in 16 bits. Past this it is known only to be too long.
enum { LONGEST_MEASURED = 255 * 127 - 1 };

// The limit of a chunk in which even two products can saturate 16 bits. No export makes one.
enum { UNSAFE_PAIRS = -1 };

// COLUMNS columns of a packed matrix.
typedef struct {
    WeightChunk *chunks;
    int32_t *sums;  // of each column
    // For each chunk, the greatest length of inputs that short sums can take. Then the same for
    // inputs that are never negative, of which the positive weights and the negative ones each take only a
    // part.
    int32_t *limits;
} Panel;

// ROWS rows of a packed input.
typedef struct {
    InputChunk *chunks;
    int32_t *lengths;  // for each chunk, the greatest length of the codes that meet in a 16-bit lane
    float *steps;      // what one code stands for in each row
} Strip;

INLINE Size panel_bytes(Size chunks) {
    return chunks * (Size)sizeof(WeightChunk) + round_up(4 * (COLUMNS + 2 * chunks), CACHE_LINE);
}

INLINE Panel panel_at(char *packed, Size chunks, Size index) {
    int32_t *sums = (int32_t *)(packed + index * panel_bytes(chunks));
    char *first = (char *)sums + round_up(4 * (COLUMNS + 2 * chunks), CACHE_LINE);
    return (Panel){(WeightChunk *)first, sums, sums + COLUMNS};
}

INLINE Size strip_bytes(Size chunks) {
    return round_up(chunks * (Size)sizeof(InputChunk) + 4 * (ROWS + chunks), CACHE_LINE);
}

INLINE Strip strip_at(char *packed, Size chunks, Size index) {
    InputChunk *first = (InputChunk *)(packed + index * strip_bytes(chunks));
    int32_t *lengths = (int32_t *)(first + chunks);
    return (Strip){first, lengths, (float *)(lengths + chunks)};
}

// Packs `count` rows of the step's input, from row `first`. `staging` has room for ROWS rows of whole chunks.
void pack_strip(const Step *step, Size first, int count, Size chunks, Strip strip, uint8_t *staging);
