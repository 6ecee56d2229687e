/* Convolution over one or two axes, in ONNX's layouts:
 *   x[batch][groups · channels][size…]
 *   weights[groups · filters][channels][kernel…]
 *   y[batch][groups · filters][outputs…] */
#ifndef EFL_CONVOLUTION_H
#define EFL_CONVOLUTION_H

#include <stdint.h>

typedef struct {
    int32_t size, outputs, kernel, stride, dilation, padding;
} efl_axis;

typedef struct {
    int32_t batch, groups, channels, filters;
    efl_axis rows, columns;
} efl_convolution;

/* `bias` may be NULL. `room` takes one window's values, and then one for each filter. */
void efl_convolve(const efl_convolution *shape, float *y, const float *x, const float *weights, const float *bias,
                  float *room);
/* The transposed convolution, which is the gradient of the input. */
void efl_convolve_back(const efl_convolution *shape, float *x, const float *y, const float *weights, float *room);

#endif
