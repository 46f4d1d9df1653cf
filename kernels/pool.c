// Layers in which each channel of a map stays apart. `x` and `out` are (1, height, width, channels).
//
//   MAX        the largest in each window, of floats or codes
//   MEAN       the mean of the window's places that lie inside the map
//   DEPTHWISE  a convolution with y (1, 1, places of a window, channels), as floats. Codes give
//              round((sum + bias) * scale) + out_zero. Their sums are whole numbers under 2^24, so exact.
//   BILINEAR   x resized to the shape of out

#include "simd.h"

// One pixel that an output pixel reads.
typedef struct {
    const char *pixel;
    const float *weights;  // one for each channel, or
    float weight;          // one for all
} Tap;

static int window_taps(const Step *step, Size y, Size x, Tap *taps) {
    const Window *window = &step->window;
    int count = 0;
    for (Size i = 0; i < window->size[0]; i++) {
        for (Size j = 0; j < window->size[1]; j++) {
            const Size row = y * window->stride[0] - window->pad[0] + i * window->dilation[0];
            const Size column = x * window->stride[1] - window->pad[1] + j * window->dilation[1];
            if (row < 0 || row >= step->x.shape[1] || column < 0 || column >= step->x.shape[2]) continue;
            const float *weights = step->y.data ? row_at(&step->y, 0, 0, i * window->size[1] + j) : NULL;
            taps[count++] = (Tap){row_at(&step->x, 0, row, column), weights, 0};
        }
    }
    for (int t = 0; step->operation == MEAN && t < count; t++) taps[t].weight = 1 / (float)count;
    return count;
}

static int bilinear_taps(const Step *step, Size y, Size x, Tap *taps) {
    Size places[2][2];
    float shares[2][2];
    for (int axis = 0; axis < 2; axis++) {
        const Size length = step->x.shape[1 + axis];
        const float centre =
            ((float)(axis ? x : y) + 0.5f) * (float)length / (float)step->out.shape[1 + axis] - 0.5f;
        places[axis][0] = least(most((Size)centre, 0), length - 1);
        places[axis][1] = least(places[axis][0] + 1, length - 1);
        shares[axis][1] = centre < 0 ? 0 : centre - (float)places[axis][0];
        shares[axis][0] = 1 - shares[axis][1];
    }
    for (int t = 0; t < 4; t++) {
        taps[t] = (Tap){row_at(&step->x, 0, places[0][t / 2], places[1][t % 2]), NULL,
                        shares[0][t / 2] * shares[1][t % 2]};
    }
    return 4;
}

// Two vectors of the output pixel, from `channel` on, of which `left` channels exist.
INLINE void combine(const Step *step, const Tap *taps, int count, Operation operation, bool codes,
                    Size channel, Size left, char *out) {
    Floats totals[2];
    UNROLLED for (int v = 0; v < 2; v++) totals[v] = splat(operation == MAX ? -INFINITY : 0);
    for (const Tap *tap = taps; tap < taps + count; tap++) {
        UNROLLED for (int v = 0; v < 2; v++) {
            const Size at = channel + v * LANES, some = left - v * LANES;
            Floats value = codes ? to_floats(load_some_bytes(tap->pixel + at, some) - step->zero)
                                 : load_some(tap->pixel + 4 * at, some, 0);
            Floats weights =
                operation == DEPTHWISE ? load_some(tap->weights + at, some, 0) : splat(tap->weight);
            totals[v] = operation == MAX ? larger(totals[v], value) : multiply_add(value, weights, totals[v]);
        }
    }
    UNROLLED for (int v = 0; v < 2; v++) {
        const Size at = channel + v * LANES, some = left - v * LANES;
        if (operation == DEPTHWISE) totals[v] += load_some((float *)step->bias.data + at, some, 0);
        if (!codes) {
            store_some(out + 4 * at, totals[v], some);
        } else if (operation == DEPTHWISE) {
            totals[v] = rounded(totals[v] * load_some((float *)step->scales.data + at, some, 0)) +
                        (float)step->out_zero;
        }
    }
    if (codes) store_codes((uint8_t *)out + channel, totals[0], totals[1], left);
}

// The largest of codes needs no floats, and a vector holds four times as many.
static void largest_codes(const Tap *taps, int count, Size channels, uint8_t *restrict out) {
    memset(out, 0, channels);
    for (int t = 0; t < count; t++) {
        const uint8_t *restrict codes = (const uint8_t *)taps[t].pixel;
        for (Size c = 0; c < channels; c++) out[c] = codes[c] > out[c] ? codes[c] : out[c];
    }
}

INLINE void combine_all(const Step *step, const Tap *taps, int count, Operation operation, bool codes,
                        char *out) {
    const Size channels = step->out.shape[3];
    Size c = 0;
    for (; c + 2 * LANES <= channels; c += 2 * LANES)
        combine(step, taps, count, operation, codes, c, 2 * LANES, out);
    if (c < channels) combine(step, taps, count, operation, codes, c, channels - c, out);
}

// A task is one row of the output.
static void run(const Step *step, Size y, Worker *worker) {
    Tap *taps = (Tap *)worker->scratch;
    const bool codes = step->x.type == UINT8;
    for (Size x = 0; x < step->out.shape[2]; x++) {
        const int count =
            step->operation == BILINEAR ? bilinear_taps(step, y, x, taps) : window_taps(step, y, x, taps);
        char *out = row_at(&step->out, 0, y, x);
        if (step->operation == MAX) {
            codes ? largest_codes(taps, count, step->out.shape[3], (uint8_t *)out)
                  : combine_all(step, taps, count, MAX, false, out);
        } else if (step->operation == DEPTHWISE) {
            codes ? combine_all(step, taps, count, DEPTHWISE, true, out)
                  : combine_all(step, taps, count, DEPTHWISE, false, out);
        } else {
            combine_all(step, taps, count, MEAN, false, out);
        }
    }
}

static Needs needs(const Step *step, int threads) {
    (void)threads;
    return (Needs){step->out.shape[1],
                   (Size)sizeof(Tap) * most(4, step->window.size[0] * step->window.size[1])};
}

const Layer pool = {needs, run};
