/* Keeps a detector from learning a fault. As each task begins, the kept model scores the samples that have no label. */
#ifndef EFL_SCREEN_H
#define EFL_SCREEN_H

#include "samples.h"

/* Whether there is a detector to judge by. */
bool efl_screen_judges(void);
/* Call once the parts are made. */
void efl_screen_begin(void);
/* Take one sample, and out of the training part if it is a fault, raises the alarm or lies among alarms. */
bool efl_screen_advance(void);

#endif
