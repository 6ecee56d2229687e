/* The model that ridge solves for, on the board's features. edgefl/fleet/boards.py lays its weights out. */
#ifndef EFL_SOLVED_H
#define EFL_SOLVED_H

#include "frozen.h"

void efl_solved_scores(efl_values values, const efl_example *example, float *scores);
/* What a number's model adds its own output to: the targets' mean, or a forecast's last value. */
float efl_trivial(const float *given, const efl_example *example, uint32_t output);

#endif
