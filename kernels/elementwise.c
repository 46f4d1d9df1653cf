// out = operation(x, y) * factor + shift, for arrays of one shape and any strides. `y` may be left out.
// Each may hold floats or codes, so this also copies, transposes, quantises and dequantises.

#include "simd.h"

enum { PIECE = 512, ITEMS_A_TASK = 16 * KB };

// `count` items as floats: in place if they lie so already, and otherwise in `room`.
static const float *read_piece(const Array *array, const char *from, Size count, float *room) {
    const Size stride = array->strides[3];
    if (array->type == FLOAT32 && stride == 4) return (const float *)from;
    if (array->type == UINT8 && stride == 1) {
        for (Size i = 0; i < count; i += LANES)
            store(room + i, to_floats(load_some_bytes(from + i, count - i)));
    } else if (stride == 0) {
        const Floats value = splat(array->type == UINT8 ? *(const uint8_t *)from : *(const float *)from);
        for (Size i = 0; i < count; i += LANES) store(room + i, value);
    } else {
        for (Size i = 0; i < count; i++, from += stride) {
            room[i] = array->type == UINT8 ? *(const uint8_t *)from : *(const float *)from;
        }
    }
    return room;
}

static void write_piece(const Array *array, char *to, Size count, const float *values) {
    const Size stride = array->strides[3];
    uint8_t codes[PIECE];
    for (Size i = 0; array->type == UINT8 && i < count; i += 2 * LANES) {
        Floats high = load_some(values + i + LANES, count - i - LANES, 0);
        store_codes(stride == 1 ? (uint8_t *)to + i : codes + i, load_some(values + i, count - i, 0), high,
                    count - i);
    }
    for (Size i = 0; stride != item_size(array->type) && i < count; i++) {
        array->type == UINT8 ? memcpy(to + i * stride, codes + i, 1) : memcpy(to + i * stride, values + i, 4);
    }
}

static void apply(const Step *step, const float *x, const float *y, Size count, float *restrict out) {
    const float factor = step->factor, shift = step->shift;
#define EACH(value)                                                   \
    for (Size i = 0; i < count; i++) out[i] = (value)*factor + shift; \
    break
    switch (step->operation) {
        case ADD:
            EACH(x[i] + y[i]);
        case SUBTRACT:
            EACH(x[i] - y[i]);
        case MULTIPLY:
            EACH(x[i] * y[i]);
        case DIVIDE:
            EACH(x[i] / y[i]);
        case MAX:
            EACH(y[i] > x[i] ? y[i] : x[i]);
        case MIN:
            EACH(y[i] < x[i] ? y[i] : x[i]);
        case SQRT:
            EACH(sqrtf(x[i]));
        case LOG:
            EACH(logf(x[i]));
        default:
            EACH(x[i]);
    }
}

// Items `start` to `end` of one row.
static void run_row(const Step *step, const Size index[3], Size start, Size end) {
    const Array *x = &step->x, *y = step->y.data ? &step->y : x, *out = &step->out;
    const char *x_row = row_at(x, index[0], index[1], index[2]),
               *y_row = row_at(y, index[0], index[1], index[2]);
    char *out_row = row_at(out, index[0], index[1], index[2]);
    const Size size = item_size(out->type);
    const bool packed = out->strides[3] == size, copies = step->operation == PLAIN && x->type == out->type;
    if (copies && step->factor == 1 && step->shift == 0 && packed && x->strides[3] == size) {
        memcpy(out_row + start * size, x_row + start * size, (end - start) * size);
        return;
    }
    for (Size i = start; i < end; i += PIECE) {
        float x_room[PIECE], y_room[PIECE], out_room[PIECE];
        const Size count = least(PIECE, end - i);
        const float *first = read_piece(x, x_row + i * x->strides[3], count, x_room);
        const float *second = y == x ? first : read_piece(y, y_row + i * y->strides[3], count, y_room);
        char *to = out_row + i * out->strides[3];
        apply(step, first, second, count, packed && out->type == FLOAT32 ? (float *)to : out_room);
        write_piece(out, to, count, out_room);
    }
}

// Joins the last axis with those before it wherever all the arrays allow, since short rows are slow.
static Step with_long_rows(Step step) {
    Array *arrays[] = {&step.out, &step.x, &step.y};
    const int count = step.y.data ? 3 : 2;
    for (int axis = 2; axis >= 0; axis--) {
        for (int a = 0; a < count && step.out.shape[axis] > 1; a++) {
            if (arrays[a]->strides[axis] != arrays[a]->strides[3] * step.out.shape[3]) return step;
        }
        step.out.shape[3] *= step.out.shape[axis];
        step.out.shape[axis] = 1;
    }
    return step;
}

static Size items_of(const Array *array) {
    return array->shape[0] * array->shape[1] * array->shape[2] * array->shape[3];
}

static void run(const Step *given, Size task, Worker *worker) {
    (void)worker;
    const Step step = with_long_rows(*given);
    const Size *shape = step.out.shape, first = task * ITEMS_A_TASK, row = first / shape[3];
    Size index[3] = {row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]};
    for (Size start = first % shape[3], left = least(ITEMS_A_TASK, items_of(&step.out) - first); left;
         start = 0) {
        const Size count = least(left, shape[3] - start);
        run_row(&step, index, start, start + count);
        left -= count;
        for (int axis = 2; axis >= 0 && ++index[axis] == shape[axis]; axis--) index[axis] = 0;
    }
}

static Needs needs(const Step *step, int threads) {
    (void)threads;
    return (Needs){divide_up(items_of(&step->out), ITEMS_A_TASK), 0};
}

const Layer elementwise = {needs, run};
