#ifndef EFL_OBJECTION_H
#define EFL_OBJECTION_H

#include "wire.h"

/* Why this firmware cannot do the task, or NULL. */
const char *efl_objection(const efl_task *task);

#endif
