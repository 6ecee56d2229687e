/* The board's samples, in a training and a validation part. */
#ifndef EFL_SAMPLES_H
#define EFL_SAMPLES_H

#include "program.h"

/* Only ridge has the last three: all that it sums beside the training part, all that it sums, and none. */
typedef enum { EFL_TRAINING, EFL_VALIDATION, EFL_OTHERS, EFL_SUMMED, EFL_NO_PART } efl_part;

/* Forget which classes had to be spared from validation. */
void efl_samples_clear(void);
/* Count the samples and, if `hold_out`, begin to set the validation share aside. Returns what is wrong, or NULL. */
const char *efl_samples_open(const edgefl_config *config, bool hold_out, bool screened);
/* Take one sample. False once the parts are made. */
bool efl_samples_advance(void);
uint32_t efl_samples_in(efl_part part);

/* By the board's own index: how many there are, one as it is stored, and a detector's label of it or NAN. */
uint32_t efl_samples_count(void);
efl_example efl_sample_at(uint32_t index);
float efl_samples_verdict(uint32_t index);
/* Take it out of the training part, if it is there. */
void efl_samples_drop(uint32_t index);
bool efl_samples_is_dropped(uint32_t index);
/* Under ridge, from the training part or none. EFL_OTHERS here means that it is not scored. */
void efl_samples_move(uint32_t index, efl_part part);

/* A part's sample: its values, and its label or targets. They last until the next call. */
efl_example efl_sample(efl_part part, uint32_t position);
/* The same, but with its readings if the board has those. */
efl_example efl_sample_as_stored(efl_part part, uint32_t position);
/* A sample's readings as values, which last as long. */
const float *efl_samples_values(const efl_example *example);
/* How many of the training part's samples have that label. */
uint32_t efl_samples_of(uint32_t label);

#endif
