/* Ridge's detector: the distance from the board's own mean, over its own thresholds. The fleet gives the axes along
 * which features vary together, and the board finds its own variance along each. */
#ifndef EFL_DETECTOR_H
#define EFL_DETECTOR_H

#include "frozen.h"

#define EFL_SQUARES ((EDGEFL_WEIGHTS - EDGEFL_FEATURES) / 2) /* the entries of a matrix for each block */

float efl_detector_score(efl_values values, const int32_t *features);

/* Fit the task's model to the board's normal samples; to be `judged`, to the training part. It uses efl_scratch. */
void efl_detector_begin(bool judged);
/* Take one sample. False once it is fitted. */
bool efl_detector_advance(void);
/* For each block, what the fleet's own detector needs to find this board normal. */
void efl_detector_write(efl_writer *out);

#endif
