// A convolution is a matrix product whose rows are the windows of a map (n, height, width, channels).
#pragma once

#include <string.h>

#include "step.h"

// The length of a window's row.
INLINE Size window_depth(const Step *step) {
    return step->window.size[0] * step->window.size[1] * step->x.shape[3];
}

// For short runs, which are most of them, two or three moves beat a call to memcpy.
INLINE void copy_run(char *to, const char *from, Size bytes) {
    if (bytes >= 32) {
        for (Size i = 0; i < bytes - 32; i += 32) memcpy(to + i, from + i, 32);
        memcpy(to + bytes - 32, from + bytes - 32, 32);
    } else if (bytes >= 16) {
        memcpy(to, from, 16);
        memcpy(to + bytes - 16, from + bytes - 16, 16);
    } else {
        memcpy(to, from, bytes);
    }
}

// The window at place (y, x) of the output, row by row. Bytes outside the map are `filler`.
// It is copied to `room`, unless it lies in one piece already.
INLINE const void *gather_window(const Step *step, Size image, Size y, Size x, int filler, void *room) {
    const Array *map = &step->x;
    const Window *window = &step->window;
    const Size pixel = map->shape[3] * item_size(map->type), run = window->size[1] * pixel;
    const Size top = y * window->stride[0] - window->pad[0], left = x * window->stride[1] - window->pad[1];
    const bool unbroken = left >= 0 && left + window->size[1] <= map->shape[2] &&
                          (window->size[1] == 1 || (window->dilation[1] == 1 && map->strides[2] == pixel));
    const Size rows = window->size[0], down = window->dilation[0] * map->strides[1];
    char *to = room;
    if (unbroken && top >= 0 && top + (rows - 1) * window->dilation[0] < map->shape[1]) {
        const char *from = row_at(map, image, top, left);
        if (rows == 1) return from;
        for (Size i = 0; i < rows; i++) copy_run(to + i * run, from + i * down, run);
        return room;
    }
    for (Size i = 0; i < rows; i++, to += run) {
        const Size row = top + i * window->dilation[0];
        for (Size j = 0; j < window->size[1]; j++) {
            const Size column = left + j * window->dilation[1];
            if (row < 0 || row >= map->shape[1] || column < 0 || column >= map->shape[2]) {
                memset(to + j * pixel, filler, pixel);
            } else {
                copy_run(to + j * pixel, row_at(map, image, row, column), pixel);
            }
        }
    }
    return room;
}

// A place in the output, which is read row by row.
typedef struct {
    Size y, x;
} Place;

INLINE Place place_of(const Window *window, Size index) {
    return (Place){index / window->out_width, index % window->out_width};
}

INLINE Place next_place(const Window *window, Place place) {
    return place.x + 1 < window->out_width ? (Place){place.y, place.x + 1} : (Place){place.y + 1, 0};
}
