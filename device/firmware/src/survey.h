/* One pass over a part of the samples, a sample at a time, for the figures that a task asks for. */
#ifndef EFL_SURVEY_H
#define EFL_SURVEY_H

#include "samples.h"
#include "wire.h"

typedef enum { EFL_LABELS, EFL_CHANNEL_SUMS, EFL_SCORE, EFL_CLASS_MEANS } efl_question;

void efl_survey_begin(efl_question question, efl_part part);
/* Take one sample. False once there is none left. */
bool efl_survey_advance(void);
float efl_survey_loss(void);
const double *efl_survey_channel_sums(void); /* [2][EDGEFL_CHANNELS] */
/* The reply's sections, by the task's options. */
void efl_survey_write(efl_writer *out, unsigned options);

#endif
