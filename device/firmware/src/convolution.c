/* Each window is clipped once, not at every value, and serves four filters at a time. */
#include "convolution.h"

#include <string.h>

#define AT_ONCE 4

/* The part of a window that lies inside the input. */
typedef struct {
    int32_t first, count, position; /* its first tap, how many it has, and where in the input that first one falls */
} taps;

static taps clip(const efl_axis *axis, int32_t output) {
    const int32_t start = output * axis->stride - axis->padding, step = axis->dilation;
    const int32_t first = start < 0 ? (step - 1 - start) / step : 0, inside = (axis->size - start + step - 1) / step;
    return (taps){first, (inside < axis->kernel ? inside : axis->kernel) - first, start + first * step};
}

/* Up to four filters of one group, and the offsets of their data. A missing filter repeats the last. */
typedef struct {
    int32_t count, first, x, y[AT_ONCE];
    const float *weights[AT_ONCE];
} bundle;

static bundle bundle_at(const efl_convolution *shape, const float *weights, int32_t image, int32_t filter) {
    bundle at = {.count = shape->filters - filter < AT_ONCE ? shape->filters - filter : AT_ONCE};
    at.first = image % shape->groups * shape->filters + filter;
    at.x = image * shape->channels * shape->rows.size * shape->columns.size;
    for (int32_t i = 0; i < AT_ONCE; i++) {
        const int32_t further = i < at.count ? i : at.count - 1;
        at.y[i] = (image * shape->filters + filter + further) * shape->rows.outputs * shape->columns.outputs;
        at.weights[i] = weights + (at.first + further) * shape->channels * shape->rows.kernel * shape->columns.kernel;
    }
    return at;
}

static void gather(const efl_convolution *shape, const bundle *at, taps down, taps across, const float *x, float *y) {
    const efl_axis rows = shape->rows, columns = shape->columns;
    float sum_a = 0, sum_b = 0, sum_c = 0, sum_d = 0;
    for (int32_t row = 0; row < down.count && across.count > 0; row++) {
        int32_t source = at->x + (down.position + row * rows.dilation) * columns.size + across.position;
        int32_t tap = (down.first + row) * columns.kernel + across.first;
        for (int32_t left = shape->channels; left; left--) {
            const float *a = at->weights[0] + tap, *b = at->weights[1] + tap;
            const float *c = at->weights[2] + tap, *d = at->weights[3] + tap, *end = a + across.count;
            for (int32_t i = source; a != end; i += columns.dilation) {
                sum_a += *a++ * x[i];
                sum_b += *b++ * x[i];
                sum_c += *c++ * x[i];
                sum_d += *d++ * x[i];
            }
            source += rows.size * columns.size;
            tap += rows.kernel * columns.kernel;
        }
    }
    y[0] = sum_a, y[1] = sum_b, y[2] = sum_c, y[3] = sum_d;
}

static void scatter(const efl_convolution *shape, const bundle *at, taps down, taps across, float *x, const float *y) {
    const efl_axis rows = shape->rows, columns = shape->columns;
    const float y_a = y[0], y_b = y[1], y_c = y[2], y_d = y[3];
    for (int32_t row = 0; row < down.count && across.count > 0; row++) {
        int32_t target = at->x + (down.position + row * rows.dilation) * columns.size + across.position;
        int32_t tap = (down.first + row) * columns.kernel + across.first;
        for (int32_t left = shape->channels; left; left--) {
            const float *a = at->weights[0] + tap, *b = at->weights[1] + tap;
            const float *c = at->weights[2] + tap, *d = at->weights[3] + tap, *end = a + across.count;
            for (int32_t i = target; a != end; i += columns.dilation)
                x[i] = x[i] + *a++ * y_a + *b++ * y_b + *c++ * y_c + *d++ * y_d;
            target += rows.size * columns.size;
            tap += rows.kernel * columns.kernel;
        }
    }
}

void efl_convolve(const efl_convolution *shape, float *y, const float *x, const float *weights, const float *bias) {
    const int32_t width = shape->columns.outputs;
    for (int32_t image = 0; image < shape->batch * shape->groups; image++) {
        for (int32_t filter = 0; filter < shape->filters; filter += AT_ONCE) {
            const bundle at = bundle_at(shape, weights, image, filter);
            for (int32_t place = 0; place < shape->rows.outputs * width; place++) {
                float sums[AT_ONCE];
                gather(shape, &at, clip(&shape->rows, place / width), clip(&shape->columns, place % width), x, sums);
                for (int32_t i = 0; i < at.count; i++) y[at.y[i] + place] = sums[i] + (bias ? bias[at.first + i] : 0);
            }
        }
    }
}

void efl_convolve_back(const efl_convolution *shape, float *x, const float *y, const float *weights) {
    const int32_t images = shape->batch * shape->groups, width = shape->columns.outputs;
    memset(x, 0, sizeof *x * (size_t)(images * shape->channels * shape->rows.size * shape->columns.size));
    for (int32_t image = 0; image < images; image++) {
        for (int32_t filter = 0; filter < shape->filters; filter += AT_ONCE) {
            const bundle at = bundle_at(shape, weights, image, filter);
            for (int32_t place = 0; place < shape->rows.outputs * width; place++) {
                float values[AT_ONCE] = {0};
                for (int32_t i = 0; i < at.count; i++) values[i] = y[at.y[i] + place];
                scatter(shape, &at, clip(&shape->rows, place / width), clip(&shape->columns, place % width), x, values);
            }
        }
    }
}
