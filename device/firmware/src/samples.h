/* The board's samples, in a training and a validation part. */
#ifndef EFL_SAMPLES_H
#define EFL_SAMPLES_H

#include "program.h"

typedef enum { EFL_TRAINING, EFL_VALIDATION } efl_part;

/* Forget which classes had to be spared from validation. */
void efl_samples_clear(void);
/* Count the samples and, if `hold_out`, begin to set the validation share aside. Returns what is wrong, or NULL. */
const char *efl_samples_open(const edgefl_config *config, bool hold_out);
/* Take one sample. False once the parts are made. */
bool efl_samples_advance(void);
/* Then take what is labelled as a fault out of a detector's training part. Returns what is wrong, or NULL. */
const char *efl_samples_drop_faults(void);
uint32_t efl_samples_in(efl_part part);

/* A part's sample: its values, and its label or targets. They last until the next call. */
efl_example efl_sample(efl_part part, uint32_t position);
/* How many of the training part's samples have that label. */
uint32_t efl_samples_of(uint32_t label);

#endif
