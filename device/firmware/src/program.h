/* What `edgefl firmware` writes for a job: job.c and graphs.c. */
#ifndef EFL_PROGRAM_H
#define EFL_PROGRAM_H

#include "edgefl.h"
#include "wire.h"

extern const uint8_t efl_program_digest[EFL_DIGEST], efl_classes_digest[EFL_DIGEST], efl_columns_digest[EFL_DIGEST];
extern const uint32_t efl_shape[EFL_AXES];
extern const float efl_frozen[]; /* EFL_FROZEN_VALUES: the constants after the means and deviations */

typedef struct {
    const float *weights;
    const float *scaling; /* each channel's mean, then each one's deviation */
} efl_values;

typedef struct {
    const float *x, *prototype;
    uint32_t label, key;
    float pull;
} efl_example;

void efl_forward(efl_values values, const float *x, float *scores, float *features);

/* Adds scale · ∂loss/∂weights to `total`, and returns the loss. No weight is read after its gradient has been added,
 * so `total` may be the weights themselves. */
float efl_gradient(efl_values values, const efl_example *example, float scale, float *total);

#endif
