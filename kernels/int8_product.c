// A linear layer or a convolution with int8 weights.
//
//   x         (1, height, width, channels): codes about `zero`, or floats that `rounding` makes codes of
//   y         the weights, from fewclip_pack
//   out       (1, 1, places, columns); `residual`, if given, is like it
//   scales    (columns), as is `bias`
//
// Floats out:  activate(sum * step of the row * scale + bias + residual)
// Codes out:   round((sum + bias) * scale) + out_zero, where the bias is int32. With a residual, that code
//              then gives code * factor + residual * residual_factor + shift.

#include "functions.h"
#include "packed.h"
#include "window.h"

#if SHORT_SUMS
#include "tile_short_sums.h"
#else
#include "tile_dot_product.h"
#endif

// A task multiplies a block of strips, which its thread packs for itself, by a band of panels.
typedef struct {
    Size chunks, strips, panels;
    Size blocks, bands, band;  // `band` is in panels
    Size block_bytes;
} Split;

static Split split_of(const Step *step, int threads) {
    enum { IN_FIRST_CACHE = 24 * KB, IN_SECOND_CACHE = 320 * KB, FEWEST_ROWS = 48 };
    const Size rows = step->out.shape[2], chunks = divide_up(window_depth(step), CHUNK);
    const Size strips = divide_up(rows, ROWS), panels = divide_up(step->out.shape[3], COLUMNS);
    // Every block reads all the weights. Where those are few, blocks can be small.
    const Size room = panels * panel_bytes(chunks) <= IN_SECOND_CACHE / 2 ? IN_FIRST_CACHE : IN_SECOND_CACHE;
    const Size sharers = most(1, least(threads, rows / FEWEST_ROWS));
    const Size blocks = least(strips, round_up(divide_up(strips * strip_bytes(chunks), room), sharers));
    const Size band = most(1, IN_FIRST_CACHE / panel_bytes(chunks));
    return (Split){chunks,
                   strips,
                   panels,
                   blocks,
                   divide_up(panels, band),
                   band,
                   divide_up(strips, blocks) * strip_bytes(chunks)};
}

// Where a tile's results go. `columns` may be more than a tile's.
typedef struct {
    Size row, column, columns;
    int rows;
} Corner;

INLINE void finish_floats(const Step *step, Ints sums[ROWS][VECTORS], const float *steps, Corner at,
                          Size columns, Operation activation) {
    Floats scales[VECTORS], bias[VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        scales[v] = load_some((float *)step->scales.data + at.column + v * LANES, columns - v * LANES, 0);
        bias[v] = load_some((float *)step->bias.data + at.column + v * LANES, columns - v * LANES, 0);
    }
    const Size stride = step->out.shape[3], start = at.row * stride + at.column;
    const float *residual = (float *)step->residual.data, slope = step->slope;
    float *out = (float *)step->out.data;
    for (int r = 0; r < at.rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const Size place = start + r * stride + v * LANES, count = columns - v * LANES;
            Floats value = multiply_add(to_floats(sums[r][v]), scales[v] * steps[r], bias[v]);
            if (residual) value += load_some(residual + place, count, 0);
            store_some(out + place, activate(value, activation, slope), count);
        }
    }
}

INLINE void finish_codes(const Step *step, Ints sums[ROWS][VECTORS], Corner at, Size columns) {
    Floats scales[VECTORS];
    Ints bias[VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        scales[v] = load_some((float *)step->scales.data + at.column + v * LANES, columns - v * LANES, 0);
        bias[v] = (Ints)load_some((int32_t *)step->bias.data + at.column + v * LANES, columns - v * LANES, 0);
    }
    const Size stride = step->out.shape[3], start = at.row * stride + at.column;
    const uint8_t *residual = (uint8_t *)step->residual.data;
    uint8_t *out = (uint8_t *)step->out.data;
    const Floats factor = splat(step->factor), residual_factor = splat(step->residual_factor);
    const Floats shift = splat(step->shift), unrounder = splat(ROUNDER - (float)step->out_zero);
    for (int r = 0; r < at.rows; r++) {
        Floats codes[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            codes[v] = to_floats(sums[r][v] + bias[v]) * scales[v] + ROUNDER - unrounder;
            if (!residual) continue;
            Floats other =
                to_floats(load_some_bytes(residual + start + r * stride + v * LANES, columns - v * LANES));
            codes[v] = smaller(larger(codes[v], splat(0)), splat(255));
            codes[v] = multiply_add(codes[v], factor, multiply_add(other, residual_factor, shift));
        }
        UNROLLED for (int v = 0; v < VECTORS; v += 2) {
            store_codes(out + start + r * stride + v * LANES, codes[v], codes[v + 1], columns - v * LANES);
        }
    }
}

// Each call has its own constants, and so becomes a loop of its own with no tests in it.
static void finish(const Step *step, Ints sums[ROWS][VECTORS], const float *steps, Corner at) {
    if (step->out.type == UINT8) {
        at.columns < COLUMNS ? finish_codes(step, sums, at, at.columns)
                             : finish_codes(step, sums, at, COLUMNS);
    } else if (at.columns >= COLUMNS && step->operation == PLAIN) {
        finish_floats(step, sums, steps, at, COLUMNS, PLAIN);
    } else if (at.columns >= COLUMNS && step->operation == GELU) {
        finish_floats(step, sums, steps, at, COLUMNS, GELU);
    } else {
        finish_floats(step, sums, steps, at, at.columns, step->operation);
    }
}

// A tile's floats lie in as many cache lines as it has rows, which can come while it is summed.
INLINE void fetch_results(const Step *step, Corner at) {
    for (int r = 0; step->out.type == FLOAT32 && r < at.rows; r++) {
        const Size start = 4 * ((at.row + r) * step->out.shape[3] + at.column);
        fetch(step->out.data + start, 4 * COLUMNS);
        if (step->residual.data) fetch(step->residual.data + start, 4 * COLUMNS);
    }
}

__attribute__((noinline)) static void multiply(int rows, const Strip *strip, const Panel *panel, Size chunks,
                                               int zero, const char *ahead, Ints sums[ROWS][VECTORS]) {
#define TILE(constant) int8_tile(constant, *strip, *panel, chunks, zero, ahead, sums)
    WITH_CONSTANT_ROWS(rows, TILE);
}

static void run(const Step *step, Size task, Worker *worker) {
    const Split split = split_of(step, worker->threads);
    const Size block = task / split.bands, chunks = split.chunks, rows = step->out.shape[2];
    const Size first_strip = part_start(split.strips, split.blocks, block);
    const Size strips = part_start(split.strips, split.blocks, block + 1) - first_strip;
    if (worker->prepared != block) {
        worker->prepared = block;
        for (Size s = 0; s < strips; s++) {
            const Size row = (first_strip + s) * ROWS;
            pack_strip(step, row, (int)least(ROWS, rows - row), chunks, strip_at(worker->scratch, chunks, s),
                       (uint8_t *)worker->scratch + split.block_bytes);
        }
    }
    const Size first_panel = task % split.bands * split.band;
    const Size end_panel = least(first_panel + split.band, split.panels);
    // The next band comes from memory while this one is at work.
    Size ahead = end_panel * panel_bytes(chunks);
    const Size end_ahead = least(end_panel + split.band, split.panels) * panel_bytes(chunks);
    for (Size s = 0; s < strips; s++) {
        const Strip strip = strip_at(worker->scratch, chunks, s);
        const Size row = (first_strip + s) * ROWS;
        for (Size p = first_panel; p < end_panel; p++, ahead += chunks * CACHE_LINE) {
            const Corner at = {row, p * COLUMNS, step->out.shape[3] - p * COLUMNS,
                               (int)least(ROWS, rows - row)};
            const Panel panel = panel_at(step->y.data, chunks, p);
            const char *wanted = step->y.data + least(ahead, end_ahead - chunks * CACHE_LINE);
            Ints sums[ROWS][VECTORS];
            fetch_results(step, at);
            multiply(at.rows, &strip, &panel, chunks, step->zero, wanted, sums);
            finish(step, sums, strip.steps, at);
        }
    }
}

static Needs needs(const Step *step, int threads) {
    const Split split = split_of(step, threads);
    return (Needs){split.blocks * split.bands, split.block_bytes + ROWS * split.chunks * CHUNK};
}

const Layer int8_product = {needs, run};
