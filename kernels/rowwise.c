// Layers on each row of x (1, 1, rows, width): a layer norm with no gain or bias, softmax, and unit length.

#include "functions.h"

enum { ROWS_A_TASK = 16 };

static void run_row(const Step *step, const float *x, Size width, float *out) {
    Rescaling rescaling = {0, 1};
    if (step->operation == NORM) {
        rescaling = layer_norm(x, width, step->epsilon);
    } else if (step->operation == UNIT) {
        rescaling.gain = 1 / sqrtf(fold_row(x, width, SUM_OF_SQUARES, 0));
    } else {
        const float peak = fold_row(x, width, LARGEST, 0);
        for (Size i = 0; i < width; i += LANES) {
            store_some(out + i, power_of_two((load_some(x + i, width - i, 0) - peak) * LOG2_E, 1, false),
                       width - i);
        }
        x = out;
        rescaling.gain = 1 / fold_row(x, width, SUM, 0);
    }
    for (Size i = 0; i < width; i += LANES) {
        store_some(out + i, (load_some(x + i, width - i, 0) - rescaling.centre) * rescaling.gain, width - i);
    }
}

static void run(const Step *step, Size task, Worker *worker) {
    (void)worker;
    for (Size row = task * ROWS_A_TASK; row < least((task + 1) * ROWS_A_TASK, step->x.shape[2]); row++) {
        run_row(step, row_at(&step->x, 0, 0, row), step->x.shape[3], row_at(&step->out, 0, 0, row));
    }
}

static Needs needs(const Step *step, int threads) {
    (void)threads;
    return (Needs){divide_up(step->x.shape[2], ROWS_A_TASK), 0};
}

const Layer rowwise = {needs, run};
