/* The loops take several values at a time: with one, counting and branching are a third of the instructions. */
#include "dense.h"

#include <string.h>

/* Compilers load one float at a time, where a Cortex-M's FPU loads eight in 9 cycles rather than 16. */
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_FMA)
#define RUN 8
#define EIGHT(step) step(0, 8) step(1, 9) step(2, 10) step(3, 11) step(4, 12) step(5, 13) step(6, 14) step(7, 15)
#define SIXTEEN "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "s12", "s13", "s14", "s15"
#define TO_A(i, j) "vfma.f32 %[sum_a], s" #i ", s" #j "\n"
#define TO_B(i, j) "vfma.f32 %[sum_b], s" #i ", s" #j "\n"
#define TO_C(i, j) "vfma.f32 %[sum_c], s" #i ", s" #j "\n"
#define TO_D(i, j) "vfma.f32 %[sum_d], s" #i ", s" #j "\n"
#define SCALED(i, j) "vfma.f32 s" #i ", %[factor], s" #j "\n"
#define ROW(name) "vldmia %[" #name "]!, {s0-s7}\n"
#define ADD_RUN_TO_FOUR_SUMS() \
    __asm__("vldmia %[x]!, {s8-s15}\n" ROW(a) EIGHT(TO_A) ROW(b) EIGHT(TO_B) ROW(c) EIGHT(TO_C) ROW(d) EIGHT(TO_D) \
            : [x] "+r"(value), [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [sum_a] "+t"(sum_a), \
              [sum_b] "+t"(sum_b), [sum_c] "+t"(sum_c), [sum_d] "+t"(sum_d) \
            : \
            : SIXTEEN, "memory")
#define ADD_SCALED_RUN() \
    __asm__ volatile("vldmia %[total], {s0-s7}\n vldmia %[x]!, {s8-s15}\n" EIGHT(SCALED) "vstmia %[total]!, {s0-s7}" \
                     : [total] "+r"(total), [x] "+r"(x) \
                     : [factor] "t"(factor) \
                     : SIXTEEN, "memory")
#else
#define RUN 4
#define ADD_RUN_TO_FOUR_SUMS() \
    for (unsigned n = 0; n < RUN; n++) ADD_TO_FOUR_SUMS()
#define ADD_SCALED_RUN() \
    (total[0] += factor * x[0], total[1] += factor * x[1], total[2] += factor * x[2], total[3] += factor * x[3], \
     total += RUN, x += RUN)
#endif
#define ADD_TO_FOUR_SUMS() \
    (sum_a += *a++ * *value, sum_b += *b++ * *value, sum_c += *c++ * *value, sum_d += *d++ * *value, value++)

void efl_dense(float *y, const float *matrix, const float *x, const float *bias, size_t rows, size_t columns) {
    size_t row = 0;
    for (; row + 4 <= rows; row += 4) {
        const float *a = matrix + row * columns, *b = a + columns, *c = b + columns, *d = c + columns, *value = x;
        float sum_a = 0, sum_b = 0, sum_c = 0, sum_d = 0;
        while (value != x + columns / RUN * RUN) ADD_RUN_TO_FOUR_SUMS();
        while (value != x + columns) ADD_TO_FOUR_SUMS();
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
    for (const float *end = x + count / RUN * RUN; x != end;) ADD_SCALED_RUN();
    for (size_t i = 0; i < count % RUN; i++) total[i] += factor * x[i];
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
