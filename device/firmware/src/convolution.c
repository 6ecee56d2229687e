/* Each window is copied into one run, so that all the filters are one dense layer on it. */
#include "convolution.h"

#include <string.h>

#include "dense.h"

/* The part of a window that lies inside the input. */
typedef struct {
    int32_t first, count, position; /* its first tap, how many it has, and where in the input that first one falls */
} taps;

static taps clip(const efl_axis *axis, int32_t output) {
    const int32_t start = output * axis->stride - axis->padding, step = axis->dilation;
    const int32_t first = start < 0 ? (step - 1 - start) / step : 0, inside = (axis->size - start + step - 1) / step;
    return (taps){first, (inside < axis->kernel ? inside : axis->kernel) - first, start + first * step};
}

static size_t window_size(const efl_convolution *shape) {
    return (size_t)(shape->channels * shape->rows.kernel * shape->columns.kernel);
}

/* Copy the window at that place out of `x`, or else add it to `totals`. */
static inline void move(const efl_convolution *shape, int32_t place, float *window, const float *x, float *totals) {
    const efl_axis rows = shape->rows, columns = shape->columns;
    const taps down = clip(&rows, place / columns.outputs), across = clip(&columns, place % columns.outputs);
    if (x && (down.count < rows.kernel || across.count < columns.kernel)) memset(window, 0, 4 * window_size(shape));
    for (int32_t row = 0; row < down.count && across.count > 0; row++) {
        int32_t source = (down.position + row * rows.dilation) * columns.size + across.position;
        int32_t tap = (down.first + row) * columns.kernel + across.first;
        for (int32_t left = shape->channels; left; left--) {
            float *own = window + tap, *const end = own + across.count;
            if (x)
                for (const float *value = x + source; *own++ = *value, own != end;) value += columns.dilation;
            else
                for (float *total = totals + source; *total += *own++, own != end;) total += columns.dilation;
            source += rows.size * columns.size, tap += rows.kernel * columns.kernel;
        }
    }
}

void efl_convolve(const efl_convolution *shape, float *y, const float *x, const float *weights, const float *bias,
                  float *room) {
    const size_t size = window_size(shape), filters = (size_t)shape->filters;
    const int32_t places = shape->rows.outputs * shape->columns.outputs;
    for (int32_t image = 0; image < shape->batch * shape->groups; image++) {
        const size_t first = (size_t)(image % shape->groups) * filters;
        for (int32_t place = 0; place < places; place++) {
            move(shape, place, room, x, NULL);
            efl_dense(room + size, weights + first * size, room, bias ? bias + first : NULL, filters, size);
            for (size_t i = 0; i < filters; i++) y[i * (size_t)places + (size_t)place] = room[size + i];
        }
        x += shape->channels * shape->rows.size * shape->columns.size, y += shape->filters * places;
    }
}

void efl_convolve_back(const efl_convolution *shape, float *x, const float *y, const float *weights, float *room) {
    const size_t size = window_size(shape), filters = (size_t)shape->filters;
    const int32_t places = shape->rows.outputs * shape->columns.outputs;
    const int32_t values = shape->channels * shape->rows.size * shape->columns.size;
    memset(x, 0, sizeof *x * (size_t)(shape->batch * shape->groups * values));
    for (int32_t image = 0; image < shape->batch * shape->groups; image++, x += values, y += shape->filters * places) {
        for (int32_t place = 0; place < places; place++) {
            for (size_t i = 0; i < filters; i++) room[size + i] = y[i * (size_t)places + (size_t)place];
            efl_dense_back(room, weights + (size_t)(image % shape->groups) * filters * size, room + size, filters,
                           size);
            move(shape, place, room, NULL, x);
        }
    }
}
