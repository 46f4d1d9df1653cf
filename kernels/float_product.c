// A matrix product or a convolution in float32, for the layers that an export spares from int8.
//
//   x    (batch, height, width, channels)
//   y    (1, batch, depth, columns), float32 or float16, with any strides
//   out  (batch, 1, places, columns) = activate(windows of x * y + bias + residual). The last two may be left
//   out

#include "functions.h"
#include "tile_words.h"
#include "window.h"

// A task multiplies a block of rows by a band of panels, which its thread widens for itself.
typedef struct {
    Size depth, strips, panels;
    Size blocks, bands, band;  // `band` is in panels
} Split;

static Split split_of(const Step *step, int threads) {
    enum { IN_SECOND_CACHE = 192 * KB, STRIPS_A_BLOCK = 8 };
    const Size depth = window_depth(step), panels = divide_up(step->out.shape[3], COLUMNS);
    const Size strips = divide_up(step->out.shape[2], ROWS), blocks = divide_up(strips, STRIPS_A_BLOCK);
    const Size fewest_bands = divide_up(threads, blocks * step->out.shape[0]);
    const Size band = most(1, least(IN_SECOND_CACHE / (4 * COLUMNS * depth), panels / fewest_bands));
    return (Split){depth, strips, panels, blocks, divide_up(panels, band), band};
}

// Copies `count` panels of the weights, from `column` on, as floats. Columns past the last are zero.
static void widen_panels(const Array *weights, Size image, Size column, Size count, float *panels) {
    enum { ROWS_AHEAD = 16 };
    const Size depth = weights->shape[2], across = weights->strides[3], size = item_size(weights->type);
    const Size width = least(count * COLUMNS, weights->shape[3] - column);
    for (Size k = 0; k < depth; k++) {
        const char *row = (char *)row_at(weights, 0, image, k) + column * across;
        if (k + ROWS_AHEAD < depth && across == size)
            fetch(row + ROWS_AHEAD * weights->strides[2], width * size);
        for (Size i = 0; i < count * COLUMNS; i += LANES) {
            float *to = panels + (i / COLUMNS * depth + k) * COLUMNS + i % COLUMNS;
            if (across == size && i + LANES <= width) {
                store(to, size == 2 ? load_halves(row + i * size) : load(row + i * size));
                continue;
            }
            char items[4 * LANES] = {0};
            for (Size j = 0; j < least(LANES, width - i); j++) {
                const char *item = row + (i + j) * across;
                size == 2 ? memcpy(items + 2 * j, item, 2) : memcpy(items + 4 * j, item, 4);
            }
            store(to, size == 2 ? load_halves(items) : load(items));
        }
    }
}

__attribute__((noinline)) static void multiply(int rows, const float *const inputs[ROWS], const float *panel,
                                               Size depth, Floats sums[ROWS][VECTORS]) {
#define TILE(constant) float_tile(constant, inputs, panel, depth, sums)
    WITH_CONSTANT_ROWS(rows, TILE);
}

// `start` is the place in `out` of the tile's first sum.
INLINE void finish(const Step *step, Floats sums[ROWS][VECTORS], int rows, Size start, Size column,
                   Size columns) {
    const float *bias = (float *)step->bias.data, *residual = (float *)step->residual.data,
                slope = step->slope;
    const Operation activation = step->operation;
    const Size stride = step->out.shape[3];
    float *out = (float *)step->out.data;
    for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const Size place = start + r * stride + v * LANES, count = columns - v * LANES;
            Floats value = sums[r][v];
            if (bias) value += load_some(bias + column + v * LANES, count, 0);
            if (residual) value += load_some(residual + place, count, 0);
            store_some(out + place, activate(value, activation, slope), count);
        }
    }
}

static void run(const Step *step, Size task, Worker *worker) {
    const Split split = split_of(step, worker->threads);
    const Size block = task % split.blocks, band = task / split.blocks, image = band / split.bands;
    const Size first_panel = band % split.bands * split.band,
               panels = least(split.band, split.panels - first_panel);
    const Size places = step->out.shape[2], width = step->out.shape[3];
    float *weights = (float *)worker->scratch, *staging = weights + split.band * split.depth * COLUMNS;
    if (worker->prepared != band) {
        worker->prepared = band;
        widen_panels(&step->y, image, first_panel * COLUMNS, panels, weights);
    }
    const Size end = least(places, ROWS * part_start(split.strips, split.blocks, block + 1));
    for (Size row = ROWS * part_start(split.strips, split.blocks, block); row < end; row += ROWS) {
        const int rows = (int)least(ROWS, end - row);
        const float *inputs[ROWS];
        Place place = place_of(&step->window, row);
        for (int r = 0; r < ROWS; r++, place = next_place(&step->window, place)) {
            inputs[r] = r < rows ? gather_window(step, image, place.y, place.x, 0, staging + r * split.depth)
                                 : inputs[0];
        }
        for (Size p = 0; p < panels; p++) {
            const Size column = (first_panel + p) * COLUMNS, start = (image * places + row) * width + column;
            Floats sums[ROWS][VECTORS];
            multiply(rows, inputs, weights + p * split.depth * COLUMNS, split.depth, sums);
            width - column < COLUMNS ? finish(step, sums, rows, start, column, width - column)
                                     : finish(step, sums, rows, start, column, COLUMNS);
        }
    }
}

static Needs needs(const Step *step, int threads) {
    const Split split = split_of(step, threads);
    return (Needs){step->out.shape[0] * split.bands * split.blocks,
                   4 * split.depth * (split.band * COLUMNS + ROWS)};
}

const Layer float_product = {needs, run};
