// A float product of a single row, as in a tower's head. It has float_product.c's fields and result.
// Each weight is used once, so the time is that of reading them, and they are read in order.

#include "functions.h"

enum { WIDEST = 1024, DEPTHS_A_PASS = 8 };

static Size slabs_of(const Step *step, int threads) {
    const Size width = step->out.shape[3];
    return most(divide_up(width, WIDEST),
                least(divide_up(threads, step->out.shape[0]), divide_up(width, 64)));
}

INLINE Floats load_weights(const char *from, Size count, bool halves) {
    uint16_t some[LANES] = {0};
    if (!halves) return load_some(from, count, 0);
    return load_halves(count >= LANES ? from : memcpy(some, from, 2 * count));
}

// Adds `depths` rows of weights, each times its input, to `sums`.
INLINE void add_rows(const float *x, const char *weights, Size stride, int depths, Size width, bool halves,
                     float *sums) {
    for (Size i = 0; i < width; i += LANES) {
        Floats sum = load(sums + i);
        UNROLLED for (int k = 0; k < depths; k++) {
            sum = multiply_add(splat(x[k]),
                               load_weights(weights + k * stride + i * (halves ? 2 : 4), width - i, halves),
                               sum);
        }
        store(sums + i, sum);
    }
}

static void run(const Step *step, Size task, Worker *worker) {
    const Size slabs = slabs_of(step, worker->threads), image = task / slabs, width = step->out.shape[3];
    const Size first = part_start(width, slabs, task % slabs),
               count = part_start(width, slabs, task % slabs + 1) - first;
    const Size depth = step->x.shape[3], stride = step->y.strides[2];
    const float *x = row_at(&step->x, image, 0, 0), *bias = (float *)step->bias.data,
                *residual = (float *)step->residual.data;
    const char *weights = (char *)row_at(&step->y, 0, image, 0) + first * step->y.strides[3];
    const bool halves = step->y.type == FLOAT16;
    float sums[WIDEST] = {0};
    Size k = 0;
    for (; k + DEPTHS_A_PASS <= depth; k += DEPTHS_A_PASS) {
        halves ? add_rows(x + k, weights + k * stride, stride, DEPTHS_A_PASS, count, true, sums)
               : add_rows(x + k, weights + k * stride, stride, DEPTHS_A_PASS, count, false, sums);
    }
    for (; k < depth; k++) add_rows(x + k, weights + k * stride, stride, 1, count, halves, sums);
    for (Size i = 0, place = image * width + first; i < count; i += LANES) {
        Floats value = load(sums + i);
        if (bias) value += load_some(bias + first + i, count - i, 0);
        if (residual) value += load_some(residual + place + i, count - i, 0);
        store_some((float *)step->out.data + place + i, activate(value, step->operation, step->slope),
                   count - i);
    }
}

static Needs needs(const Step *step, int threads) {
    return (Needs){step->out.shape[0] * slabs_of(step, threads), 0};
}

const Layer row_product = {needs, run};
