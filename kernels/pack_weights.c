// Pack a matrix of int8 weights into panels. It happens once, when a graph is loaded.

#include "packed.h"

// Rows k to k + 3 of LANES columns, a column to a lane. Past the matrix's edges it is zero.
INLINE Words load_group(const Array *matrix, Size k, Size column) {
    const Size depth = matrix->shape[2], width = matrix->shape[3];
    const Size down = matrix->strides[2], across = matrix->strides[3];
    Words words = {0};
    if (k >= depth || column >= width) return words;
    const char *corner = matrix->data + k * down + column * across;
    const bool whole = k + GROUP <= depth && column + LANES <= width;
    if (whole && across == 1) {
        UNROLLED for (int i = 0; i < GROUP; i++) words |= (Words)load_bytes(corner + i * down) << 8 * i;
        return words;
    }
    int8_t codes[LANES][GROUP] = {{0}};
    if (whole && down == 1) {
        UNROLLED for (int lane = 0; lane < LANES; lane++) memcpy(codes[lane], corner + lane * across, GROUP);
    } else {
        for (Size lane = 0; lane < least(LANES, width - column); lane++) {
            for (Size i = 0; i < least(GROUP, depth - k); i++)
                codes[lane][i] = corner[i * down + lane * across];
        }
    }
    return (Words)load(codes);
}

#if SHORT_SUMS
// A lane's sum is at most |inputs| x |weights| (Cauchy-Schwarz), and has to stay within 32767.
static int32_t limit_for(int32_t squared_length) {
    return (int32_t)least(INT16_MAX * INT16_MAX / 2 / most(squared_length, 1), LONGEST_MEASURED);
}
#endif

static void pack_chunk(const Array *matrix, Size index, Size column, Panel panel) {
    WeightChunk *chunk = panel.chunks + index;
    Floats longest = {0}, longest_of_one_sign = {0}, heaviest_pair = {0};
    for (int v = 0; v < VECTORS; v++) {
        Ints sums[2] = {{0}};
        Floats squares[2] = {{0}}, signed_squares[2] = {{0}};
        for (int g = 0; g < GROUPS; g++) {
            Words words = load_group(matrix, index * CHUNK + g * GROUP, column + v * LANES);
            store(chunk->codes[g][v * LANES], (Floats)words);
            UNROLLED for (int half = 0; half < 2; half++) {
                Ints even = (Ints)(words << (24 - 16 * half)) >> 24,
                     odd = (Ints)(words << (16 - 16 * half)) >> 24;
                Floats first = to_floats(even), second = to_floats(odd);
                sums[half] += even + odd;
                squares[half] = multiply_add(first, first, multiply_add(second, second, squares[half]));
                signed_squares[half] += multiply_add(first, magnitude(first), second * magnitude(second));
                heaviest_pair = larger(heaviest_pair, magnitude(first + second));
            }
        }
        Ints before = index ? load_ints(panel.sums + v * LANES) : (Ints){0};
        store(panel.sums + v * LANES, (Floats)(before + sums[0] + sums[1]));
        UNROLLED for (int half = 0; half < 2; half++) {
            longest = larger(longest, squares[half]);
            longest_of_one_sign =
                larger(longest_of_one_sign, (squares[half] + magnitude(signed_squares[half])) / 2.0f);
        }
#if SHORT_SUMS
        store(chunk->sums[v * LANES], (Floats)(((Words)sums[0] & 0xFFFF) | (Words)sums[1] << 16));
#endif
    }
#if SHORT_SUMS
    // Codes of up to 255, times two weights whose sum is within 128, stay within 32640.
    const bool unsafe = lane_max(heaviest_pair) > 128;
    int32_t *limits = panel.limits + index;
    limits[0] = unsafe ? UNSAFE_PAIRS : limit_for((int32_t)lane_max(longest));
    limits[divide_up(matrix->shape[2], CHUNK)] =
        unsafe ? UNSAFE_PAIRS : limit_for((int32_t)lane_max(longest_of_one_sign));
#endif
}

EXPORT Size fewclip_packed_bytes(Size depth, Size width) {
    return divide_up(width, COLUMNS) * panel_bytes(divide_up(depth, CHUNK));
}

// `matrix` is (1, 1, depth, width), with any strides.
EXPORT void fewclip_pack(const Array *matrix, char *packed) {
    enum { PANELS_A_PASS = 256 / COLUMNS };  // so that reads use whole cache lines, whichever way it lies
    const Size chunks = divide_up(matrix->shape[2], CHUNK), panels = divide_up(matrix->shape[3], COLUMNS);
    for (Size first = 0; first < panels; first += PANELS_A_PASS) {
        for (Size chunk = 0; chunk < chunks; chunk++) {
            for (Size panel = first; panel < least(first + PANELS_A_PASS, panels); panel++) {
                pack_chunk(matrix, chunk, panel * COLUMNS, panel_at(packed, chunks, panel));
            }
        }
    }
}
