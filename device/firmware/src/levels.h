/* A sample as whole numbers: each value's distance from its channel's mean, in deviations, as Q14. */
#ifndef EFL_LEVELS_H
#define EFL_LEVELS_H

#include "program.h"

#define EFL_LENGTH (EDGEFL_SAMPLE_VALUES / EDGEFL_CHANNELS)

/* The config must stay where it is. */
void efl_levels_clear(const edgefl_config *config);
/* None lies beyond EDGEFL_REACH deviations, from which it follows that nothing after them can overflow. They last until
 * the next call. */
const int32_t *efl_levels(const float *given, const efl_example *example);
/* How many values have been clipped to that. */
uint32_t efl_levels_clipped(void);

/* One of a sample's values, in the data's own units. */
float efl_value_of(const efl_example *example, uint32_t place);

#endif
