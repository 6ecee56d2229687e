/* The board's samples, in a training and a validation part. */
#ifndef EFL_SAMPLES_H
#define EFL_SAMPLES_H

#include "program.h"

typedef enum { EFL_TRAINING, EFL_VALIDATION } efl_part;

/* Forget which classes had to be spared from validation. */
void efl_samples_clear(void);
/* Count the samples and, if `hold_out`, begin to set the validation share aside. Returns what is wrong, or NULL. */
const char *efl_samples_open(const edgefl_config *config, bool hold_out, bool screened);
/* Take one sample. False once the parts are made. */
bool efl_samples_advance(void);
uint32_t efl_samples_in(efl_part part);

/* For a detector, by the board's own index: how many there are, one's label or NAN, and its values. */
uint32_t efl_samples_count(void);
float efl_samples_verdict(uint32_t index);
const float *efl_samples_values(uint32_t index);
/* Take it out of the training part, if it is there. */
void efl_samples_drop(uint32_t index);

/* A part's sample: its values, and its label or targets. They last until the next call. */
efl_example efl_sample(efl_part part, uint32_t position);
/* How many of the training part's samples have that label. */
uint32_t efl_samples_of(uint32_t label);

#endif
