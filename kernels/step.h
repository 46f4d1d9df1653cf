// What Python hands over: a list of steps, each one layer on arrays whose shapes Python has checked.
// runtime/encoder/engines/library.py mirrors these types. Raise INTERFACE in both when one changes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))

enum { INTERFACE = 2 };

typedef ptrdiff_t Size;

typedef enum { FLOAT32, FLOAT16, UINT8, INT8, INT32 } Type;

typedef struct {
    char *data;  // NULL for an operand that is left out
    Size shape[4];
    Size strides[4];  // in bytes
    Size offset;      // from the start of the arena, or -1 for a constant, whose `data` is set already
    Type type;
} Array;

typedef enum {
    INT8_PRODUCT,
    FLOAT_PRODUCT,
    ATTENTION,
    POOL,
    ELEMENTWISE,
    ROWWISE,
    MATCH_TOKENS,
    ROW_PRODUCT,
    STATISTICS
} Kind;

typedef enum {
    PLAIN,
    // What follows a product.
    RELU,
    GELU,
    QUICK_GELU,
    // On each element. MAX is also a pool.
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    MAX,
    MIN,
    SQRT,
    LOG,
    // On each row.
    NORM,
    SOFTMAX,
    UNIT,
    // Pools.
    MEAN,
    DEPTHWISE,
    BILINEAR,
} Operation;

// How an int8 product turns a row of its input into codes.
typedef enum {
    ALREADY_CODES,
    BY_NORM,       // a layer norm, and then the constant `step`
    BY_MAGNITUDE,  // the row's own step: `factor` times its largest magnitude, and at least `step`
    BY_PEAK,       // likewise, from its largest value
} Rounding;

// How a kernel moves over a map. Each pair is down, then across. A plain matrix product is 1 x 1.
typedef struct {
    int size[2], stride[2], pad[2], dilation[2];
    int out_width;
} Window;

// Each layer's file says which fields it reads.
typedef struct {
    Kind kind;
    Operation operation;
    Rounding rounding;
    Array out, x, y, values, scales, bias, residual;
    Window window;
    int zero, out_zero;  // the codes that stand for 0
    float epsilon, step, slope;
    float factor, residual_factor, shift;
} Step;

// One thread's state during a step.
typedef struct {
    int threads;
    char *scratch;  // aligned to a cache line
    Size prepared;  // names what an earlier task left in `scratch`; -1 when the step begins
} Worker;

// A step is cut into tasks that write apart. What a task computes never depends on how the step was cut.
typedef struct {
    Size tasks;
    Size scratch_bytes;
} Needs;

typedef struct {
    Needs (*needs)(const Step *step, int threads);
    void (*run)(const Step *step, Size task, Worker *worker);
} Layer;

extern const Layer int8_product, float_product, attention, pool, elementwise, rowwise, match_tokens,
    row_product, statistics;

enum { CACHE_LINE = 64, KB = 1024 };

INLINE Size least(Size a, Size b) { return a < b ? a : b; }
INLINE Size most(Size a, Size b) { return a > b ? a : b; }
INLINE Size divide_up(Size a, Size b) { return (a + b - 1) / b; }
INLINE Size round_up(Size a, Size b) { return divide_up(a, b) * b; }

// Where the `index`th of `parts` nearly equal parts of `count` things begins.
INLINE Size part_start(Size count, Size parts, Size index) { return divide_up(count * index, parts); }

INLINE Size item_size(Type type) { return type == FLOAT16 ? 2 : type == UINT8 || type == INT8 ? 1 : 4; }

INLINE void *row_at(const Array *array, Size i, Size j, Size k) {
    return array->data + i * array->strides[0] + j * array->strides[1] + k * array->strides[2];
}

// Asks for memory that will soon be needed. The processor foresees only reads that go in order.
INLINE void fetch(const void *start, Size bytes) {
    for (Size i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch((const char *)start + i);
}

// Carves the next piece from a worker's scratch. From a NULL `scratch` it only counts the bytes.
INLINE void *carve(char *scratch, Size *used, Size bytes) {
    Size start = *used;
    *used += round_up(bytes, CACHE_LINE);
    return scratch ? scratch + start : NULL;
}
