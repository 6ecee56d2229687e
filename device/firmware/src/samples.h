/* The board's samples, in a training and a validation part. */
#ifndef EFL_SAMPLES_H
#define EFL_SAMPLES_H

#include "edgefl.h"

typedef enum { EFL_TRAINING, EFL_VALIDATION } efl_part;

/* Count the samples and, if `hold_out`, set the job's validation share aside. Returns what is wrong, or NULL. */
const char *efl_samples_open(const edgefl_config *config, bool hold_out);
uint32_t efl_samples_in(efl_part part);

/* The values of a part's sample, until the next call. */
const float *efl_sample(efl_part part, uint32_t position, uint32_t *label);

#endif
