/* What `edgefl firmware` writes for a job: job.c and graphs.c. */
#ifndef EFL_PROGRAM_H
#define EFL_PROGRAM_H

#include "edgefl.h"
#include "wire.h"

#define EFL_LABELLED (EDGEFL_OBJECTIVE == EDGEFL_CLASSIFICATION)
#define EFL_HIDDEN (EFL_FROZEN ? 1 : EDGEFL_FEATURES) /* the features of a network */
#define EFL_DETECTS (EDGEFL_OBJECTIVE == EDGEFL_ANOMALY)

extern const uint8_t efl_program_digest[EFL_DIGEST], efl_classes_digest[EFL_DIGEST], efl_columns_digest[EFL_DIGEST];
extern const uint32_t efl_shape[EFL_AXES];
extern const uint32_t efl_last_values[]; /* of a forecast: for each output, where its last value is in a sample */
extern const float efl_frozen[]; /* EFL_FROZEN_VALUES: the other constants, or under ridge their digest */

typedef struct {
    const float *weights;
    const float *given; /* EFL_GIVEN_VALUES: the channels' means and deviations, the objective's, a detector's own */
} efl_values;

typedef struct {
    const float *x, *targets, *prototype; /* a classifier has a label in place of targets */
    const int16_t *readings;              /* where x is NULL */
    uint32_t label, key;
    float pull;
} efl_example;

/* A network's. */
void efl_forward(efl_values values, const float *x, float *scores, float *features);
/* One sample's EFL_METRICS sums, in a program that does not classify. */
void efl_metrics(efl_values values, const efl_example *example, const float *scores, float *sums);

/* Adds scale · ∂loss/∂weights to `total`, and returns the loss. No weight is read after its gradient has been added,
 * so `total` may be the weights themselves. */
float efl_gradient(efl_values values, const efl_example *example, float scale, float *total);

#endif
