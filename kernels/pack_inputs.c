// Pack a few rows of an int8 product's input: gather a map's windows, or round floats to codes.

#include "functions.h"
#include "packed.h"
#include "window.h"

// Returns what one code stands for.
static float round_row(const Step *step, const float *x, Size count, uint8_t *codes) {
    float unit = step->step;
    Rescaling rescaling = {0, 1};
    if (step->rounding == BY_NORM) {
        rescaling = layer_norm(x, count, step->epsilon);
    } else if (step->rounding == BY_PEAK) {
        unit = fmaxf(fold_row(x, count, LARGEST, 0) * step->factor, unit);
    } else {
        unit = fmaxf(fold_row(x, count, LARGEST_MAGNITUDE, 0) * step->factor, unit);
    }
    const Floats gain = splat(rescaling.gain / unit), zero = splat((float)step->zero);
    for (Size i = 0; i < count; i += 2 * LANES) {
        Floats low = load_some(x + i, count - i, 0) - rescaling.centre;
        Floats high = load_some(x + i + LANES, count - i - LANES, 0) - rescaling.centre;
        store_codes(codes + i, multiply_add(low, gain, zero), multiply_add(high, gain, zero), count - i);
    }
    return unit;
}

#if SHORT_SUMS
// Half the squares of a chunk's codes about `zero`, rounded up and summed in neighbouring pairs. It is too
// small only for a distance of 255 or where it saturates, and is over LONGEST_MEASURED in both cases.
INLINE __m256i paired_squares(const uint8_t *codes, int zero) {
    const __m256i zeros = _mm256_set1_epi8((char)zero);
    __m256i distance = _mm256_loadu_si256((const void *)codes);
    if (zero)
        distance = _mm256_or_si256(_mm256_subs_epu8(distance, zeros), _mm256_subs_epu8(zeros, distance));
    __m256i half = _mm256_min_epu8(_mm256_avg_epu8(distance, _mm256_setzero_si256()), _mm256_set1_epi8(127));
    return _mm256_maddubs_epi16(distance, half);
}

// Both halves of each vector are folded in two, and the results lie side by side.
INLINE __m256i fold_groups(__m256i a, __m256i b) {
    return _mm256_adds_epu16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
}

// Of each row, 16 codes meet in an even 16-bit lane and 16 in an odd one. The longest of them.
INLINE int32_t longest_lane(const InputChunk *chunk, int zero) {
    __m128i longest = _mm_setzero_si128();
    UNROLLED for (int r = 0; r < ROWS; r += 4) {
        __m256i a =
            fold_groups(paired_squares(chunk->codes[r], zero), paired_squares(chunk->codes[r + 1], zero));
        __m256i b = a;
        if (r + 2 < ROWS) {
            b = fold_groups(paired_squares(chunk->codes[r + 2], zero),
                            paired_squares(chunk->codes[r + 3], zero));
        }
        __m256i halves = _mm256_adds_epu16(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
        __m128i lanes = _mm_adds_epu16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
        longest = _mm_max_epu16(longest, lanes);
    }
    __m128i inverted =
        _mm_xor_si128(longest, _mm_set1_epi16(-1));  // there is an instruction only for the least
    return ~_mm_cvtsi128_si32(_mm_minpos_epu16(inverted)) & 0xFFFF;
}
#endif

void pack_strip(const Step *step, Size first, int count, Size chunks, Strip strip, uint8_t *staging) {
    typedef uint8_t Bytes __attribute__((vector_size(CHUNK)));
    const Size depth = window_depth(step), padded = chunks * CHUNK;
    const int zero = step->zero;
    const uint8_t *rows[ROWS];
    Place place = place_of(&step->window, first);
    for (int r = 0; r < count; r++, place = next_place(&step->window, place)) {
        uint8_t *room = staging + r * padded;
        if (depth < padded) memset(room + padded - CHUNK, zero, CHUNK);
        if (step->rounding == ALREADY_CODES) {
            strip.steps[r] = step->step;
            rows[r] = gather_window(step, 0, place.y, place.x, zero, room);
            if (rows[r] != room && depth < padded) rows[r] = memcpy(room, rows[r], depth);
        } else {
            strip.steps[r] = round_row(step, row_at(&step->x, 0, place.y, place.x), depth, room);
            rows[r] = room;
        }
    }
    for (int r = count; r < ROWS; r++) rows[r] = rows[0];
    for (Size c = 0; c < chunks; c++) {
        UNROLLED for (int r = 0; r < ROWS; r++) {
            Bytes codes;
            memcpy(&codes, rows[r] + c * CHUNK, CHUNK);
            codes ^= (uint8_t)CODE_SHIFT;
            memcpy(strip.chunks[c].codes[r], &codes, CHUNK);
        }
#if SHORT_SUMS
        strip.lengths[c] = zero ? longest_lane(strip.chunks + c, zero) : longest_lane(strip.chunks + c, 0);
#endif
    }
}
