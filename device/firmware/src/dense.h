/* What a dense layer does to one sample. Matrices are rows × columns, row by row. */
#ifndef EFL_DENSE_H
#define EFL_DENSE_H

#include <stddef.h>

/* y = matrix · x + bias, which may be NULL */
void efl_dense(float *y, const float *matrix, const float *x, const float *bias, size_t rows, size_t columns);
/* x = y · matrix */
void efl_dense_back(float *x, const float *matrix, const float *y, size_t rows, size_t columns);
/* matrix += y ⊗ x */
void efl_add_outer(float *matrix, const float *y, const float *x, size_t rows, size_t columns);
/* total += factor · x */
void efl_add_scaled(float *total, const float *x, float factor, size_t count);

#endif
