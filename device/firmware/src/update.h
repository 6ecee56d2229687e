/* A training task: its steps, the state that it leaves, and the update that it sends. */
#ifndef EFL_UPDATE_H
#define EFL_UPDATE_H

#include "program.h"

/* Forget all that earlier tasks left. */
void efl_update_clear(void);
/* The personal weights that the task starts from, or NULL. */
const float *efl_update_own_weights(const efl_task *task);

/* These fill in the reply. The last returns what is wrong, or NULL. */
void efl_update_begin(const efl_task *task, efl_reply *reply);
bool efl_update_advance(bool late, efl_reply *reply); /* takes one sample; false after the last */
const char *efl_update_end(efl_reply *reply);
void efl_update_write(efl_writer *out);

#endif
