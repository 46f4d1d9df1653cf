// Attention, a head and a few queries at a time, so that the scores never leave the cache.
//
//   x, out     (1, queries, heads, depth)
//   y, values  (1, keys, heads, depth)
//   bias       (keys), added to every query's scores; it may be left out
//
// On x86 a long sequence is multiplied in 16-bit integers, scaled so that no 32-bit sum can overflow:
// - Each query, and the longest key, has a length of at most LONGEST. A score is at most their product.
// - A weight is at most HEAVIEST. Over a run of RUN keys, a column of values has magnitudes that add up to
//   at most 65535, and 32767 x 65535 < 2^31. Each run is then added up in floats.
// That keeps 9 to 12 bits of each number, where the int8 product that follows keeps 7.

#include "functions.h"
#include "tile_words.h"

enum { RUN = 128, LONGEST = 32000, HEAVIEST = 32000, FEWEST_KEYS_FOR_PAIRS = 65, STRIPS_A_BLOCK = 4 };

// A thread's scratch. Along the axis that is summed over, it holds words: floats, or pairs of integers.
typedef struct {
    Size keys, depth;     // rounded up to whole tiles
    float *key_panels;    // (keys / COLUMNS, words of depth, COLUMNS)
    float *value_panels;  // (depth / COLUMNS, words of keys, COLUMNS)
    float *value_steps;   // (runs, depth)
    float *key_step;
    float *bias;     // (keys), in powers of two; a key that is only padding gets no weight
    float *queries;  // (ROWS, depth)
    float *scores;   // (ROWS, keys); each row's weights then take its place
    Size bytes;
} Room;

static Room room_in(char *scratch, const Step *step) {
    const Size keys = round_up(step->y.shape[1], COLUMNS), depth = round_up(step->y.shape[3], COLUMNS);
    Room room = {.keys = keys, .depth = depth};
    room.key_panels = carve(scratch, &room.bytes, 4 * keys * depth);
    room.value_panels = carve(scratch, &room.bytes, 4 * keys * depth);
    room.value_steps = carve(scratch, &room.bytes, 4 * divide_up(keys, RUN) * depth);
    room.key_step = carve(scratch, &room.bytes, 4);
    room.bias = carve(scratch, &room.bytes, 4 * keys);
    room.queries = carve(scratch, &room.bytes, 4 * ROWS * depth);
    room.scores = carve(scratch, &room.bytes, 4 * ROWS * keys);
    return room;
}

INLINE Size words_for(Size count, bool pairs) { return pairs ? count / 2 : count; }

// Any two places may share a word, if both operands agree. Place i shares with i + LANES, which needs no
// shuffle.
INLINE Floats paired(Floats low, Floats high) {
    return (Floats)(((Words)nearest_ints(low) & 0xFFFF) | (Words)nearest_ints(high) << 16);
}

// Writes a row of `count` floats, times `gain`, as the words of `padded` numbers.
INLINE void write_words(float *words, const float *row, Size count, Size padded, float gain, bool pairs) {
    for (Size i = 0; i < padded; i += 2 * LANES) {
        Floats low = load_some(row + i, count - i, 0) * gain;
        Floats high = load_some(row + i + LANES, count - i - LANES, 0) * gain;
        if (pairs) {
            store(words + i / 2, paired(low, high));
        } else {
            store(words + i, low);
            store(words + i + LANES, high);
        }
    }
}

INLINE float step_for_length(float squared_length) { return fmaxf(sqrtf(squared_length), 1e-15f) / LONGEST; }

INLINE void fetch_token(const Array *array, Size token, Size head) {
    if (token < array->shape[1]) fetch(row_at(array, 0, token, head), 4 * array->shape[3]);
}

INLINE void pack_keys(const Step *step, Size head, const Room *room, bool pairs) {
    const Size keys = step->y.shape[1], depth = step->y.shape[3], words = words_for(room->depth, pairs);
    const float *bias = (float *)step->bias.data;
    float longest = 0;
    for (Size key = 0; pairs && key < keys; key++) {
        fetch_token(&step->y, key + ROWS, head);
        float length = fold_row(row_at(&step->y, 0, key, head), depth, SUM_OF_SQUARES, 0);
        longest = length > longest ? length : longest;
    }
    *room->key_step = pairs ? step_for_length(longest) : 1;
    const float gain = 1 / *room->key_step;
    for (Size key = 0; key < room->keys; key++) {
        float *column = room->key_panels + key / COLUMNS * words * COLUMNS + key % COLUMNS;
        write_words(room->queries, row_at(&step->y, 0, least(key, keys - 1), head), depth, room->depth, gain,
                    pairs);
        UNROLLED for (Size i = 0; i < words; i++) memcpy(column + i * COLUMNS, room->queries + i, 4);
        fetch_token(&step->values, key, head);
        room->bias[key] = key >= keys ? -1e30f : bias ? bias[key] * LOG2_E : 0;
    }
}

// LANES numbers of one key's value, or zeros for a key that is only padding.
INLINE Floats load_value(const Array *values, Size key, Size head, Size column) {
    if (key >= values->shape[1]) return splat(0);
    return load_some((float *)row_at(values, 0, key, head) + column, values->shape[3] - column, 0);
}

INLINE void pack_values(const Step *step, Size head, const Room *room, bool pairs) {
    const Array values = step->values;
    for (Size start = 0; start < room->keys; start += RUN) {
        const Size end = least(start + RUN, room->keys);
        for (Size column = 0; column < room->depth; column += LANES) {
            Floats total = splat(1e-15f), peak = splat(0);
            for (Size key = start; pairs && key < end; key++) {
                Floats size = magnitude(load_value(&values, key, head, column));
                total += size;
                peak = larger(peak, size);
            }
            // Rounding adds at most RUN / 2 to the total. No single value may pass half of it.
            const Floats steps = pairs ? larger(total, peak * 2.0f) / 65400.0f : splat(1),
                         gains = 1.0f / steps;
            store(room->value_steps + start / RUN * room->depth + column, steps);
            float *panel = room->value_panels + column / COLUMNS * words_for(room->keys, pairs) * COLUMNS;
            for (Size group = start; group < end; group += 2 * LANES) {
                float *to = panel + words_for(group, pairs) * COLUMNS + column % COLUMNS;
                for (Size i = 0; i < LANES; i++) {
                    Floats low = load_value(&values, group + i, head, column) * gains;
                    Floats high = load_value(&values, group + LANES + i, head, column) * gains;
                    store(to + i * COLUMNS, pairs ? paired(low, high) : low);
                    if (!pairs) store(to + (LANES + i) * COLUMNS, high);
                }
            }
        }
    }
}

// Turns a row of scores into weights whose largest is HEAVIEST, in place, and returns their sum.
INLINE float weigh(float *scores, Size count, float peak, bool pairs) {
    Floats totals[2] = {splat(0), splat(0)};
    for (Size i = 0; i < count; i += 2 * LANES) {
        Floats low = power_of_two(load(scores + i) - peak, pairs ? HEAVIEST : 1, pairs);
        Floats high = power_of_two(load(scores + i + LANES) - peak, pairs ? HEAVIEST : 1, pairs);
        totals[0] += low;
        totals[1] += high;
        if (pairs) {
            store(scores + i / 2, (Floats)((Words)nearest_ints(low) | (Words)nearest_ints(high) << 16));
        } else {
            store(scores + i, low);
            store(scores + i + LANES, high);
        }
    }
    return lane_sum(totals[0] + totals[1]);
}

__attribute__((noinline)) static void multiply(int rows, bool pairs, const float *const inputs[ROWS],
                                               const float *panel, Size depth, Floats sums[ROWS][VECTORS]) {
#define PAIRS(constant) pair_tile(constant, inputs, panel, depth, sums)
#define FLOATS(constant) float_tile(constant, inputs, panel, depth, sums)
    HAS_PAIR_PRODUCTS &&pairs ? WITH_CONSTANT_ROWS(rows, PAIRS) : WITH_CONSTANT_ROWS(rows, FLOATS);
}

// Leaves the weights of `rows` queries in `scores`, and their sums in `totals`.
INLINE void score(const Step *step, Size head, Size first, int rows, const Room *room, bool pairs,
                  float *totals) {
    const Size depth = step->x.shape[3], words = words_for(room->depth, pairs), keys = room->keys;
    const float *inputs[ROWS];
    Floats gains[ROWS], peaks[ROWS], sums[ROWS][VECTORS];
    for (int r = 0; r < ROWS; r++) inputs[r] = room->queries + least(r, rows - 1) * room->depth;
    for (int r = 0; r < rows; r++) {
        const float *query = row_at(&step->x, 0, first + r, head);
        fetch_token(&step->x, first + r + ROWS, head);
        fetch_token(&step->out, first + r, head);
        const float unit = pairs ? step_for_length(fold_row(query, depth, SUM_OF_SQUARES, 0)) : 1;
        write_words(room->queries + r * room->depth, query, depth, room->depth, 1 / unit, pairs);
        gains[r] = splat(unit * *room->key_step * step->factor * LOG2_E);
        peaks[r] = splat(-INFINITY);
    }
    for (Size key = 0; key < keys; key += COLUMNS) {
        multiply(rows, pairs, inputs, room->key_panels + key * words, words, sums);
        for (int r = 0; r < rows; r++) {
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                Floats scores = multiply_add(sums[r][v], gains[r], load(room->bias + key + v * LANES));
                peaks[r] = larger(peaks[r], scores);
                store(room->scores + r * keys + key + v * LANES, scores);
            }
        }
    }
    for (int r = 0; r < rows; r++)
        totals[r] = weigh(room->scores + r * keys, keys, lane_max(peaks[r]), pairs);
}

// Writes the weighted means of the values.
INLINE void blend(const Step *step, Size head, Size first, int rows, const Room *room, bool pairs,
                  const float *totals) {
    for (Size column = 0; column < room->depth; column += COLUMNS) {
        Floats means[ROWS][VECTORS] = {{{0}}}, sums[ROWS][VECTORS];
        for (Size start = 0; start < room->keys; start += RUN) {
            const Size word = words_for(start, pairs);
            const float *inputs[ROWS], *panel = room->value_panels + column * words_for(room->keys, pairs);
            for (int r = 0; r < ROWS; r++) inputs[r] = room->scores + least(r, rows - 1) * room->keys + word;
            multiply(rows, pairs, inputs, panel + word * COLUMNS,
                     words_for(least(RUN, room->keys - start), pairs), sums);
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                Floats steps = load(room->value_steps + start / RUN * room->depth + column + v * LANES);
                for (int r = 0; r < rows; r++) means[r][v] = multiply_add(sums[r][v], steps, means[r][v]);
            }
        }
        for (int r = 0; r < rows; r++) {
            float *out = (float *)row_at(&step->out, 0, first + r, head) + column;
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                store_some(out + v * LANES, means[r][v] / totals[r], step->out.shape[3] - column - v * LANES);
            }
        }
    }
}

static Size blocks_of(const Step *step) { return divide_up(step->x.shape[1], STRIPS_A_BLOCK * ROWS); }

INLINE void attend(const Step *step, Size task, Worker *worker, bool pairs) {
    const Size head = task / blocks_of(step), start = task % blocks_of(step) * STRIPS_A_BLOCK * ROWS;
    const Size end = least(start + STRIPS_A_BLOCK * ROWS, step->x.shape[1]);
    const Room room = room_in(worker->scratch, step);
    if (worker->prepared != head) {
        worker->prepared = head;
        pack_keys(step, head, &room, pairs);
        pack_values(step, head, &room, pairs);
    }
    for (Size first = start; first < end; first += ROWS) {
        float totals[ROWS];
        score(step, head, first, (int)least(ROWS, end - first), &room, pairs, totals);
        blend(step, head, first, (int)least(ROWS, end - first), &room, pairs, totals);
    }
}

static void run(const Step *step, Size task, Worker *worker) {
    if (HAS_PAIR_PRODUCTS && step->y.shape[1] >= FEWEST_KEYS_FOR_PAIRS) {
        attend(step, task, worker, true);
    } else {
        attend(step, task, worker, false);
    }
}

static Needs needs(const Step *step, int threads) {
    (void)threads;
    return (Needs){step->x.shape[2] * blocks_of(step), room_in(NULL, step).bytes};
}

const Layer attention = {needs, run};
