/* The loops take four values at a time: with one, counting and branching are a third of the instructions. */
#include "dense.h"

#include <string.h>

void efl_dense(float *y, const float *matrix, const float *x, const float *bias, size_t rows, size_t columns) {
    size_t row = 0;
    for (; row + 4 <= rows; row += 4) {
        const float *a = matrix + row * columns, *b = a + columns, *c = b + columns, *d = c + columns;
        float sum_a = 0, sum_b = 0, sum_c = 0, sum_d = 0;
        for (const float *value = x; value != x + columns; value++) {
            sum_a += *a++ * *value;
            sum_b += *b++ * *value;
            sum_c += *c++ * *value;
            sum_d += *d++ * *value;
        }
        y[row] = sum_a, y[row + 1] = sum_b, y[row + 2] = sum_c, y[row + 3] = sum_d;
    }
    for (; row < rows; row++) {
        float sum = 0;
        for (size_t i = 0; i < columns; i++) sum += matrix[row * columns + i] * x[i];
        y[row] = sum;
    }
    if (bias) efl_add_scaled(y, bias, 1, rows);
}

void efl_add_scaled(float *total, const float *x, float factor, size_t count) {
    for (const float *end = x + count / 4 * 4; x != end; x += 4, total += 4) {
        total[0] += factor * x[0];
        total[1] += factor * x[1];
        total[2] += factor * x[2];
        total[3] += factor * x[3];
    }
    for (size_t i = 0; i < count % 4; i++) total[i] += factor * x[i];
}

/* Behind a ReLU about half of y is zero, so these two skip those rows. */

void efl_dense_back(float *x, const float *matrix, const float *y, size_t rows, size_t columns) {
    memset(x, 0, columns * sizeof *x);
    for (size_t row = 0; row < rows; row++)
        if (y[row] != 0) efl_add_scaled(x, matrix + row * columns, y[row], columns);
}

void efl_add_outer(float *matrix, const float *y, const float *x, size_t rows, size_t columns) {
    for (size_t row = 0; row < rows; row++)
        if (y[row] != 0) efl_add_scaled(matrix + row * columns, x, y[row], columns);
}
