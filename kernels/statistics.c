// The mean and the standard deviation of each channel of a map of codes, from exact sums.
//
//   x    (1, 1, places, channels), about `zero`, in units of `step`
//   out  (1, 1, 2, channels)

#include "simd.h"

enum { WIDTH = 4 * LANES, PLACES_A_RUN = 32768 };  // 32768 x 255^2 < 2^31

INLINE void add_run(const Array *x, Size start, Size first, Size channels, double *sums, double *squares) {
    Ints totals[4] = {{0}}, squared[4] = {{0}};
    for (Size place = start; place < least(start + PLACES_A_RUN, x->shape[2]); place++) {
        UNROLLED for (int v = 0; v < 4; v++) {
            Ints codes =
                load_some_bytes((char *)row_at(x, 0, 0, place) + first + v * LANES, channels - v * LANES);
            totals[v] += codes;
            squared[v] += codes * codes;
        }
    }
    for (int i = 0; i < WIDTH; i++) {
        sums[i] += totals[i / LANES][i % LANES];
        squares[i] += squared[i / LANES][i % LANES];
    }
}

static void run(const Step *step, Size task, Worker *worker) {
    (void)worker;
    const Size first = task * WIDTH, channels = least(WIDTH, step->x.shape[3] - first),
               places = step->x.shape[2];
    double sums[WIDTH] = {0}, squares[WIDTH] = {0};
    for (Size start = 0; start < places; start += PLACES_A_RUN) {
        channels == WIDTH ? add_run(&step->x, start, first, WIDTH, sums, squares)
                          : add_run(&step->x, start, first, channels, sums, squares);
    }
    float *means = row_at(&step->out, 0, 0, 0), *deviations = row_at(&step->out, 0, 0, 1);
    for (Size i = 0; i < channels; i++) {
        const double mean = sums[i] / (double)places, variance = squares[i] / (double)places - mean * mean;
        means[first + i] = (float)((mean - step->zero) * step->step);
        deviations[first + i] = variance > 0 ? (float)(sqrt(variance) * step->step) : 0;
    }
}

static Needs needs(const Step *step, int threads) {
    (void)threads;
    return (Needs){divide_up(step->x.shape[3], WIDTH), 0};
}

const Layer statistics = {needs, run};
