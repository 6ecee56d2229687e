/* Which samples ridge sums, and in which part. No sum, and no difference of two, is of only a few (docs/privacy.md).
 *
 * A class's summed samples are one stretch of those that it has, and its validation part is the end of that stretch.
 * Those three edges only ever move by whole multiples of EDGEFL_MIN_SUMMED. */
#ifndef EFL_FLOOR_H
#define EFL_FLOOR_H

#include "samples.h"

/* Forget what was summed. */
void efl_floor_clear(void);
/* Call once the screen has run. A detector's faults can be `scored` with the validation part. */
void efl_floor_begin(bool scored);
/* Take one sample. False once the parts are made. */
bool efl_floor_advance(void);

/* The samples that wait until there are more. */
uint32_t efl_floor_held_back(void);
/* Equal for parts that are the same. */
uint32_t efl_floor_signature(void);

#endif
