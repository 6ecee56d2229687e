/* The constants that a board works out from its own training part: its scaling, and its alarm's threshold. */
#ifndef EFL_OWN_H
#define EFL_OWN_H

#include <stdbool.h>

/* Work out those that the program has. Training needs no threshold. It uses efl_scratch. */
void efl_own_begin(bool with_threshold, bool judged);
/* Take one sample. False once they are set. */
bool efl_own_advance(void);

#endif
